"""A segmenter's training samples: a reference frame, and frames that follow each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.config.clip_settings import ClipSettings
from reelwright.config.settings import height_and_width
from reelwright.data.loader.augmentation import Augmentation
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.media.masks import VOID, Ids
from reelwright.media.picture import Pixels
from reelwright.tasks.segment.models.zoom import MOST_ZOOM, box_of, margin_of, whole_scale
from reelwright.tasks.segment.samples import pasting
from reelwright.tasks.segment.samples.annotated import Annotated, Pair
from reelwright.tasks.segment.samples.geometry import blotched, damaged, placing, warped

_CELL, _LEAST_CELLS = 4, 10
_STRICT_ATTEMPTS, _ATTEMPTS = 8, 200
_MOST_PASTED, _DRAWN_SHARE, _FOLLOWED_SHARE, _ELSEWHERE_SHARE = 2, 0.7, 0.65, 0.3
_TWIN_SHARE = 0.3
_DEGREES, _OFF_CENTRE = 10.0, 0.1


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The defaults are FEELVOS's. What is not explained here is a field of `ClipSettings`."""

    frames: int = 3
    strides: tuple[int, ...] = (1,)
    """Counted in annotated frames. Each sample takes one of them."""
    short_side: int = 480
    crop: tuple[int, int] | None = (465, 465)
    scale: tuple[float, float, float] = (1, 1.3, 0)
    zooms: bool = False
    """Crops are windows around objects, as in `Zoom`."""
    flip: bool = True
    reverse: bool = False
    jitter: float = 0
    damage: str = "none"
    synthetic: float = 0
    paste: float = 0
    most_objects: int = 255
    classes: tuple[int, ...] = ()
    """If any, these ids keep their places, whatever the reference holds."""
    seed: int = 0

    def changed_by(self, settings: ClipSettings, usual_size: Sequence[int]) -> Self:
        if settings.frames is not None and settings.frames < 3:
            raise UsageError(
                f"--frames is {settings.frames}. Give 3 or more: a reference, and two that follow each other."
            )
        if settings.reverse == "classes":
            raise UsageError("--reverse classes is for a classifier. Give --reverse clips.")
        given: dict[str, Any] = {
            name: getattr(settings, name)
            for name in ("frames", "flip", "jitter", "damage", "synthetic", "paste", "seed")
        } | {
            "strides": settings.stride and (settings.stride,),
            "short_side": settings.size and min(height_and_width(settings.size)),
            "scale": settings.scales,
            "reverse": settings.reverse and True,
        }
        changed = replace(self, **{name: value for name, value in given.items() if value is not None})
        if settings.crop is None:
            return changed.fitted_to(usual_size)
        return replace(changed, crop=None if settings.crop == "0" else height_and_width(settings.crop))

    def fitted_to(self, size: Sequence[int]) -> Self:
        """No more padding than frames of this size need."""
        if self.crop is None:
            return self
        if not self.zooms:
            scale = min(1, self.short_side / min(size))
            height, width = (min(most, math.ceil(side * scale)) for most, side in zip(self.crop, size, strict=True))
            return replace(self, crop=(height, width))
        side = 16 * math.ceil(min(size) * whole_scale(size, self.short_side) * 0.7 / 16)
        return replace(self, crop=(min(self.crop[0], side), min(self.crop[1], side)))


LIGHT_SAMPLING = Sampling(
    frames=5,
    strides=(1, 1, 2, 3),
    crop=(256, 256),
    scale=(0.8, 1.4, 0),
    zooms=True,
    reverse=True,
    jitter=0.25,
    damage="mixed",
    synthetic=0.15,
    paste=0.7,
    most_objects=3,
)
"""For the default model."""


class Sample(NamedTuple):
    frames: Pixels
    ids: Ids
    """(T, H, W). The reference's objects are numbered from 1, and any others are background."""
    previous: Ids
    """The second frame's, as the network is given them."""
    numbers: list[int]


class Samples:
    def __init__(self, videos: Sequence[Annotated], sampling: Sampling, references: Sequence[str] = ()) -> None:
        """`references` has each video's --reference."""
        self.videos, self.sampling, self._references = videos, sampling, references or ["any"] * len(videos)

    def make(self, row: int, epoch: int) -> Sample:
        how, rng = self.sampling, np.random.default_rng([self.sampling.seed, epoch, row])
        reference = self._references[row]
        for attempt in range(_ATTEMPTS):
            if reference == "any" and attempt == _ATTEMPTS // 4:
                reference = "first"  # the objects are seldom in sight, and there they are
            numbers, pairs = self._clip(self.videos[row], reference, rng)
            strict = attempt < _STRICT_ATTEMPTS and reference in ("any", "ordered")
            if (ids := self._renumbered(np.stack([pair.ids for pair in pairs]), strict, rng)) is not None:
                break
        else:
            raise ReelwrightError(
                f"{self.videos[row].name}: no object was in {_ATTEMPTS} random crops of its annotated frames. "
                "Give a larger --crop or --size, or leave the video out."
            )
        frames, previous = np.stack([pair.picture for pair in pairs]), ids[1]
        if how.jitter:
            Augmentation(jitter=how.jitter).recolour(frames, rng)
            Augmentation(jitter=how.jitter / 2).recolour(frames[:1], rng)
        if how.damage == "moved" or (how.damage == "mixed" and rng.random() < 0.3):
            previous = damaged(previous, rng)
        if how.damage == "mixed" and rng.random() < 0.6:
            previous = blotched(previous, rng)
        return Sample(frames, ids, previous, numbers)

    def _clip(self, video: Annotated, reference: str, rng: np.random.Generator) -> tuple[list[int], list[Pair]]:
        how, annotated = self.sampling, video.numbers()
        pastes = rng.random() < how.paste
        elsewhere = pastes and how.zooms and rng.random() < _ELSEWHERE_SHARE
        first = annotated[0 if reference != "any" else int(rng.integers(len(annotated)))]
        if reference == "only-first":
            numbers = [first] * how.frames
            pairs = [self._cropped([pair], elsewhere, rng)[0] for pair in video.read(numbers)]
        elif len(annotated) == 1 or rng.random() < how.synthetic:
            numbers = [first] * how.frames
            still, start = (self._cropped(video.read([first]), elsewhere, rng)[0] for _ in range(2))
            pairs = [still, *pasting.moving(start, how.frames - 1, rng)]
        else:
            numbers = [first, *self._run(annotated[reference == "ordered" :], reference == "ordered", rng)]
            still, *run = video.read(numbers)
            pairs = self._cropped([still], elsewhere, rng) + self._cropped(run, elsewhere, rng)
        pairs = padded(pairs)
        objects = np.unique(pairs[1].ids[pairs[1].ids > 0]) if pastes else ()
        sprite = pasting.cut_out(pairs[1], rng.choice(objects)) if len(objects) else None
        for number in range(rng.integers(1, _MOST_PASTED + 1) if pastes else 0):
            # A twin can be told only by where it was.
            if sprite is None or rng.random() > _TWIN_SHARE:
                sprite = self._sprite(rng)
            followed = not how.classes and (rng.random() < _FOLLOWED_SHARE or (elsewhere and not number))
            pasting.paste(sprite, pairs, (256 + number) * followed, rng)
        return numbers, pairs

    def _run(self, annotated: Sequence[int], in_order: bool, rng: np.random.Generator) -> list[int]:
        """A short video repeats its last frame."""
        count = self.sampling.frames - 1
        stride = 1 if in_order else max(1, min(rng.choice(self.sampling.strides), (len(annotated) - 1) // (count - 1)))
        start = 0 if in_order else rng.integers(max(1, len(annotated) - stride * (count - 1)))
        run = [annotated[min(len(annotated) - 1, int(start + step * stride))] for step in range(count)]
        return run[::-1] if self.sampling.reverse and not in_order and rng.random() < 0.5 else run

    def _cropped(self, pairs: Sequence[Pair], elsewhere: bool, rng: np.random.Generator) -> list[Pair]:
        """They share one scale, crop and mirror."""
        how, size = self.sampling, np.array(pairs[0].ids.shape[::-1])
        low, high, step = how.scale
        factor = low + step * rng.integers(int((high - low) / step + 1e-9) + 1) if step else rng.uniform(low, high)
        scale = whole_scale(size.tolist(), how.short_side) if how.zooms else min(1, how.short_side / size.min())
        box = _box_of_some_objects(pairs, rng) if how.zooms and how.crop and not elsewhere else None
        if box and how.crop:
            window = np.minimum(np.subtract(box[2:], box[:2]) + 2 * margin_of(box, size.min()), size)
            scale = min(MOST_ZOOM * scale, math.sqrt(math.prod(how.crop) / window.prod()))
        scale *= factor
        crop = np.array(how.crop[::-1]) if how.crop else np.maximum(1, np.round(size * scale).astype(int))
        half = np.minimum(crop / scale, size) / 2
        centre = rng.uniform(half, size - half)
        if box:
            centre = (np.add(box[:2], box[2:]) / 2 + rng.normal(0, _OFF_CENTRE * crop / scale)).clip(half, size - half)
        degrees = rng.normal(0, _DEGREES) if how.zooms and rng.random() < 0.5 else 0
        matrix = placing(centre - 0.5, crop / 2 - 0.5, scale, degrees, how.flip and rng.random() < 0.5)
        return [warped(pair, matrix, crop[::-1].tolist()) for pair in pairs]

    def _sprite(self, rng: np.random.Generator) -> pasting.Sprite:
        video = self.videos[int(rng.integers(len(self.videos)))]
        (pair,) = video.read([int(rng.choice(video.numbers()))])
        if rng.random() > _DRAWN_SHARE:
            (near,) = self._cropped([pair], False, rng)
            if len(objects := np.unique(near.ids[near.ids > 0])):
                picture = pasting.recoloured(near.picture, rng) if rng.random() < 0.5 else near.picture
                return pasting.cut_out(Pair(picture, near.ids), rng.choice(objects))
        return pasting.drawn(pair.picture, rng)

    def _renumbered(self, ids: Ids, strict: bool, rng: np.random.Generator) -> Ids | None:
        """None for a reference that is not worth learning from."""
        found, counts = np.unique(ids[0, ::_CELL, ::_CELL] if strict else ids[0], return_counts=True)
        objects = found[found > 0]
        if self.sampling.classes:
            objects = np.array(self.sampling.classes)
        elif not len(objects) or (strict and (0 not in found or counts[found >= 0].min() < _LEAST_CELLS)):
            return None
        elif len(objects) > self.sampling.most_objects:
            objects = np.sort(rng.choice(objects, self.sampling.most_objects, replace=False))
        table = np.zeros(256 + _MOST_PASTED + 1, np.int16)
        table[objects], table[VOID] = np.arange(1, len(objects) + 1), VOID
        return table[ids]


def padded(pairs: Sequence[Pair]) -> list[Pair]:
    """To the size of the largest."""
    size = np.max([pair.ids.shape for pair in pairs], 0).tolist()
    return [pair if list(pair.ids.shape) == size else warped(pair, np.eye(2, 3), size) for pair in pairs]


def _box_of_some_objects(pairs: Sequence[Pair], rng: np.random.Generator) -> tuple[int, int, int, int] | None:
    if not len(objects := np.flatnonzero(np.bincount(pairs[0].ids[::2, ::2].clip(0).ravel())[1:]) + 1):
        return None
    chosen = rng.choice(objects, 1 + (rng.random() < 0.5))
    masks: list[NDArray[np.bool_]] = [pair.ids == id_ for pair in pairs for id_ in set(chosen.tolist())]
    return box_of(np.logical_or.reduce(masks))
