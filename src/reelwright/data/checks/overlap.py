"""Finds the videos that repeat known footage: the same file, an overlapping interval, or the same pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reelwright.data.checks import survey
from reelwright.data.checks.similar import copies_among, pauses
from reelwright.data.checks.steps import feature_keys, step_keys
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, InArray, Packed
from reelwright.media.fingerprint import Fingerprint

Matcher = Callable[[Sequence[Fingerprint], Sequence[Fingerprint]], dict[int, int]]
"""For each new footprint that matches, the place of a known one."""


class Overlap(NamedTuple):
    known: Fingerprint
    relation: str
    """The words that stand between the two names."""


def pack_fingerprints(pack: Pack) -> list[Fingerprint]:
    """One for each row. Features that came from a features file are known by the videos behind them."""
    signatures = pack.signatures() if len(pack) <= survey.MOST_COMPARED_QUICKLY else [None] * len(pack)
    columns = map(pack.column, ("source", "source_digest", "frames", "fps", "group"))
    sources = {name: source for read in pack.provenance.feature_sources for name, source in read().items()}
    fingerprints = []
    steps = feature_keys(pack, quick=True)
    for name, digest, frames, fps, group, signature, keys in zip(*columns, signatures, steps, strict=True):
        if source := sources.get(name):
            fingerprints.append(replace(source, name=name, digest=digest, group=group))
        else:
            region = pack.settings.region
            fingerprints.append(
                Fingerprint.of(
                    name, digest, frames, fps=fps, group=group, region=region, signature=signature, steps=keys
                )
            )
    return fingerprints


def range_fingerprints(stretches: Iterable[FrameRange]) -> dict[FrameRange, Fingerprint]:
    """Arrays are read once more for this."""
    fingerprints = {}
    of_packs: dict[int, list[Fingerprint]] = {}
    for stretch in dict.fromkeys(stretches):
        item, first, stop = stretch
        if isinstance(item, Packed):
            if id(item.pack) not in of_packs:
                of_packs[id(item.pack)] = pack_fingerprints(item.pack)
            fingerprints[stretch] = of_packs[id(item.pack)][item.row].part(first, stop)
        else:
            steps = step_keys(item, first, stop) if isinstance(item, InArray) else None
            fingerprints[stretch] = Fingerprint(
                item.name, item.digest, first, stop, item.digest, group=item.group, steps=steps
            )
    return fingerprints


def find_overlaps(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, Overlap]:
    """For the place of each new footprint that repeats known footage, what it repeats."""
    found = {}
    by_interval = _by_interval(new, known)
    for place, other in by_interval.items():
        same = (new[place].digest, new[place].first, new[place].stop) == (other.digest, other.first, other.stop)
        found[place] = Overlap(other, "is the same file as" if same else "overlaps")
    for matcher, relation in ((_by_pictures, "shows the same footage as"), (_by_steps, "shares steps with")):
        rest = [place for place in range(len(new)) if place not in found]
        matches = _in_other_recordings(matcher, [new[place] for place in rest], known)
        found |= {rest[at]: Overlap(other, relation) for at, other in matches.items()}
    # A pause that only looks like a known one counts where the rest of its recording shows that it is a copy.
    paused = pauses([one.signature for one in new], [one.recording for one in new]) - by_interval.keys()
    copied = {new[place].recording for place in found.keys() - by_interval.keys() - paused}
    return {place: found[place] for place in sorted(found) if place not in paused or new[place].recording in copied}


def _by_interval(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, Fingerprint]:
    wanted = {digest for fingerprint in new for digest, _, _ in fingerprint.intervals()}
    listed = defaultdict(list)
    for place, fingerprint in enumerate(known):
        for digest, first, stop in fingerprint.intervals():
            if digest in wanted:
                listed[digest].append((place, first, stop))
    tables = {digest: np.array(rows).T for digest, rows in listed.items()}
    found: dict[int, Fingerprint] = {}
    for place, fingerprint in enumerate(new):
        for digest, first, stop in fingerprint.intervals():
            if digest in tables and place not in found:
                places, firsts, stops = tables[digest]
                others = (known[at] for at in places[(firsts < stop) & (stops > first)])
                if other := next(filter(fingerprint.shares_pixels, others), None):
                    found[place] = other
    return found


def _in_other_recordings(
    matcher: Matcher, new: Sequence[Fingerprint], known: Sequence[Fingerprint]
) -> dict[int, Fingerprint]:
    """Within one recording the intervals are exact, so a motion that merely recurs there is no copy."""
    found = {place: known[other] for place, other in matcher(new, known).items()}
    recurring = defaultdict(list)
    for place in [place for place in found if found[place].recording == new[place].recording]:
        recurring[found.pop(place).recording].append(place)
    for recording, places in recurring.items():
        others = [fingerprint for fingerprint in known if fingerprint.recording != recording]
        found |= {places[at]: others[other] for at, other in matcher([new[at] for at in places], others).items()}
    return found


def _by_pictures(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, int]:
    ours, theirs = ([fingerprint.signature for fingerprint in side] for side in (new, known))
    if not any(ours) or not any(theirs):
        return {}
    return copies_among(ours, [one.fps for one in new], theirs, [one.fps for one in known])


def _by_steps(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, int]:
    keyed = {place: one.steps for place, one in enumerate(known) if one.steps is not None and len(one.steps)}
    if not keyed:
        return {}
    keys, places = np.unique(np.concatenate(list(keyed.values())), return_index=True)
    owners = np.repeat(list(keyed), list(map(len, keyed.values())))[places]
    found = {}
    for place, fingerprint in enumerate(new):
        if fingerprint.steps is not None:
            at = np.searchsorted(keys, fingerprint.steps).clip(max=len(keys) - 1)
            if len(shared := at[keys[at] == fingerprint.steps]):
                found[place] = int(owners[shared[0]])
    return found
