"""Spends a probe's budget: first on richer encoders, and then, for a small data set, on more clips of each video."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch

from reelwright.data.loader.clips import ClipKey, ContentClips
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.encoders.features.extraction import FeatureExtractor
from reelwright.engine import budget
from reelwright.media.video_source import hash_parts
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware

_SHARE_PLANNED = 0.85
_FINISHING_SECONDS = 5.0
_FIT_SECONDS_PER_CLIP = 0.004
_FITS_IN_REPORT = 4
_CLIPS_IN_REPORT = 8
"""The report's pictures take about as long as this many clips."""
_MAX_VIEWS = 5
_ENOUGH_CLIPS = 256
_AUGMENTED_VIEWS = 2
_SAMPLED_CLIPS = 40
_NEARLY_ALL = 0.9
_OVERHEAD = "@overhead"


@dataclass(frozen=True)
class Timings:
    clip_seconds: dict[str, float]
    """Each encoder's time for one clip, on one process."""
    overhead: float
    """The seconds of the budget that had passed before any feature was computed."""
    cached: frozenset[str] = frozenset()
    """The encoders whose features the cache has for nearly all clips."""


@dataclass(frozen=True)
class Choice:
    encoders: Sequence[str]
    views: int
    """The random clips of each video, beside its fixed ones."""
    seconds: float
    """The whole run's expected time."""


def setting(spec: Preprocessing, hardware: Hardware) -> str:
    """Name all that the encoders' timings depend on, beside the encoders."""
    return f"{spec.sampling.frames} {spec.size} {hardware}"


def timings(
    extractor: FeatureExtractor, clips: ContentClips, keys: Sequence[ClipKey], setting: str, spent: Callable[[], float]
) -> Timings:
    """Time the encoders, or if most of these clips are in the cache, recall the timings of the run that put them there.

    So the same command makes the same choice, and then has nothing to compute.
    """
    key = hash_parts("timings", setting, *extractor.identities.values())
    sample = keys[:: math.ceil(len(keys) / _SAMPLED_CLIPS)]
    digests = [clips.digest(one) for one in sample]
    shares = {name: fmean(extractor.is_cached(digest, name) for digest in digests) for name in extractor.identities}
    if (stored := extractor.cache.get(key) if max(shares.values()) >= 0.5 else None) is None:
        # The first pass pays for memory and kernels.
        passes = [dict(extractor.timings(clips, part)) for part in (sample[:1], sample[::-1])]
        measured = {name: min(seconds[name] for seconds in passes) for name in passes[0]} | {_OVERHEAD: spent()}
        stored = {name: torch.tensor(seconds) for name, seconds in measured.items()}
        extractor.cache.put(key, stored)
    seconds = {name: float(value) for name, value in stored.items()}
    overhead = seconds.pop(_OVERHEAD)
    return Timings(seconds, overhead, frozenset(name for name, share in shares.items() if share >= _NEARLY_ALL))


def usual_minutes(
    tiers: Sequence[Sequence[str]], timed: Timings, clips: int, videos: int, fits: int, augmented: bool
) -> float:
    """Return the budget of a run that was given none. It does not depend on what the cache has."""
    richest = choose(tiers[-1:], replace(timed, cached=frozenset()), clips, videos, fits, 0, augmented)
    return budget.lengthened_minutes(videos, richest.seconds)


def choose(
    tiers: Sequence[Sequence[str]], timed: Timings, clips: int, videos: int, fits: int, minutes: float, augmented: bool
) -> Choice:
    """Return the richest choice that fits the minutes, or else the cheapest.

    A tier that is in the cache always fits, so that one more video cannot tip a run into a poorer one.
    `clips` counts the fixed clips. If augmentation was asked for, there are random ones at any price.
    """
    least = _AUGMENTED_VIEWS if augmented else 0
    most = _MAX_VIEWS if augmented else min(_MAX_VIEWS, _ENOUGH_CLIPS // videos - 1)
    options = itertools.chain(
        ((tier, least) for tier in tiers), ((tiers[-1], views) for views in range(least + 1, most + 1))
    )
    choices = []
    for tier, views in options:
        count = clips + views * videos
        work = _CLIPS_IN_REPORT + (0 if timed.cached >= set(tier) and not views else count / distributed.world_size())
        seconds = work * sum(timed.clip_seconds[name] for name in tier) / _SHARE_PLANNED
        seconds += (fits + _FITS_IN_REPORT) * count * _FIT_SECONDS_PER_CLIP
        choices.append(Choice(tier, views, timed.overhead + seconds + _FINISHING_SECONDS))
    fitting = [choice for choice in choices if choice.seconds <= minutes * 60]
    cached = [choice for choice in choices if timed.cached >= set(choice.encoders) and choice.views == least]
    return max([choices[0], *fitting, *cached], key=choices.index)
