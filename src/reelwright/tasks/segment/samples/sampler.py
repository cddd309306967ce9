"""Draws a segmenter's training samples, each of a reference frame and some consecutive frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.data.loader.augmentation import Augmentation
from reelwright.io.errors import ReelwrightError
from reelwright.media.conversion import Pixels
from reelwright.media.masks import VOID, Ids
from reelwright.tasks.segment.config import SampleConfig
from reelwright.tasks.segment.models.zoom import MAX_ZOOM, bounding_box, box_margin, full_frame_scale
from reelwright.tasks.segment.samples import pasting
from reelwright.tasks.segment.samples.annotated import AnnotatedFrame, AnnotatedVideo
from reelwright.tasks.segment.samples.geometry import add_blobs, affine_matrix, shift_objects, warp

_CELL = 4
_MIN_CELLS = 10
_STRICT_ATTEMPTS = 8
_ATTEMPTS = 200
_MAX_PASTED = 2
_DRAWN_SHARE = 0.7
_TRACKED_SHARE = 0.65
_ANYWHERE_SHARE = 0.3
"""The share of samples with pasted objects whose crops ignore the video's own objects."""
_TWIN_SHARE = 0.3
_DEGREES = 10.0
_OFF_CENTRE = 0.1


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Says how samples are drawn. The defaults are FEELVOS's, and `SampleConfig` explains most of the fields."""

    frames: int = 3
    strides: tuple[int, ...] = (1,)
    """Each sample takes one of these strides, which count annotated frames."""
    short_side: int = 480
    crop: tuple[int, int] | None = (465, 465)
    scale: tuple[float, float, float] = (1, 1.3, 0)
    zooms: bool = False
    """Whether crops are windows around objects, as in `Zoom`."""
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

    def changed_by(self, settings: SampleConfig, seed: int, usual_size: Sequence[int]) -> Self:
        given: dict[str, Any] = {
            name: getattr(settings, name) for name in ("frames", "flip", "jitter", "damage", "synthetic", "paste")
        } | {
            "strides": settings.stride and (settings.stride,),
            "short_side": settings.size and min(settings.size),
            "scale": settings.scale and (*settings.scale[:2], sum(settings.scale[2:])),
            "seed": seed,
            "reverse": settings.reverse and True,
        }
        changed = replace(self, **{name: value for name, value in given.items() if value is not None})
        if settings.crop is None:
            return changed.fitted_to(usual_size)
        return replace(changed, crop=settings.crop or None)

    def fitted_to(self, size: Sequence[int]) -> Self:
        """Shrinks the crop, so that frames of this size are padded no more than they need."""
        if self.crop is None:
            return self
        scale = full_frame_scale(size, self.short_side, self.zooms)
        if not self.zooms:
            height, width = (min(limit, math.ceil(side * scale)) for limit, side in zip(self.crop, size, strict=True))
            return replace(self, crop=(height, width))
        side = 16 * math.ceil(min(size) * scale * 0.7 / 16)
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
"""The default model's sampling."""


class Sample(NamedTuple):
    frames: Pixels
    ids: Ids
    """The masks (T, H, W). The reference's objects are numbered from 1, and any others are background."""
    previous: Ids
    """The second frame's mask (H, W), as the network is given it."""
    numbers: list[int]


class SampleGenerator:
    def __init__(self, videos: Sequence[AnnotatedVideo], sampling: Sampling, references: Sequence[str] = ()) -> None:
        """`references` has each video's --reference."""
        self.videos = videos
        self.sampling = sampling
        self._references = references or ["any"] * len(videos)

    def make(self, row: int, epoch: int) -> Sample:
        rng = np.random.default_rng([self.sampling.seed, epoch, row])
        reference = self._references[row]
        for attempt in range(_ATTEMPTS):
            if reference == "any" and attempt == _ATTEMPTS // 4:
                reference = "first"  # the objects are seldom in sight, and there they are
            numbers, pairs = self._sample_clip(self.videos[row], reference, rng)
            strict = attempt < _STRICT_ATTEMPTS and reference in ("any", "ordered")
            if (ids := self._renumber(np.stack([pair.ids for pair in pairs]), strict, rng)) is not None:
                break
        else:
            raise ReelwrightError(
                f"{self.videos[row].name}: no object was in {_ATTEMPTS} random crops of its annotated frames. "
                "Give a larger --crop or --size, or leave the video out."
            )
        frames = np.stack([pair.picture for pair in pairs])
        if jitter := self.sampling.jitter:
            Augmentation(jitter=jitter).recolour(frames, rng)
            Augmentation(jitter=jitter / 2).recolour(frames[:1], rng)
        return Sample(frames, ids, self._damage(ids[1], rng), numbers)

    def _damage(self, ids: Ids, rng: np.random.Generator) -> Ids:
        damage = self.sampling.damage
        if damage == "moved" or (damage == "mixed" and rng.random() < 0.3):
            ids = shift_objects(ids, rng)
        if damage == "mixed" and rng.random() < 0.6:
            ids = add_blobs(ids, rng)
        return ids

    def _sample_clip(
        self, video: AnnotatedVideo, reference: str, rng: np.random.Generator
    ) -> tuple[list[int], list[AnnotatedFrame]]:
        sampling = self.sampling
        annotated = video.numbers()
        pastes = rng.random() < sampling.paste
        anywhere = pastes and sampling.zooms and rng.random() < _ANYWHERE_SHARE
        first = annotated[0 if reference != "any" else int(rng.integers(len(annotated)))]
        if reference == "only-first":
            numbers = [first] * sampling.frames
            pairs = [self._random_crop([pair], anywhere, rng)[0] for pair in video.read(numbers)]
        elif len(annotated) == 1 or rng.random() < sampling.synthetic:
            numbers = [first] * sampling.frames
            still, start = (self._random_crop(video.read([first]), anywhere, rng)[0] for _ in range(2))
            pairs = [still, *pasting.animate(start, sampling.frames - 1, rng)]
        else:
            in_order = reference == "ordered"
            numbers = [first, *self._sample_numbers(annotated[1:] if in_order else annotated, in_order, rng)]
            still, *run = video.read(numbers)
            pairs = self._random_crop([still], anywhere, rng) + self._random_crop(run, anywhere, rng)
        pairs = _pad_to_largest(pairs)
        if pastes:
            self._paste_objects(pairs, anywhere, rng)
        return numbers, pairs

    def _paste_objects(self, pairs: Sequence[AnnotatedFrame], track_first: bool, rng: np.random.Generator) -> None:
        objects = np.unique(pairs[1].ids[pairs[1].ids > 0])
        sprite = pasting.cut_out(pairs[1], rng.choice(objects)) if len(objects) else None
        for number in range(rng.integers(1, _MAX_PASTED + 1)):
            # A twin can be told only by where it was.
            if sprite is None or rng.random() > _TWIN_SHARE:
                sprite = self._sample_sprite(rng)
            tracked = not self.sampling.classes and (rng.random() < _TRACKED_SHARE or (track_first and not number))
            pasting.paste(sprite, pairs, 256 + number if tracked else 0, rng)

    def _sample_numbers(self, annotated: Sequence[int], in_order: bool, rng: np.random.Generator) -> list[int]:
        """Chooses the frames that follow each other. A short video repeats its last frame."""
        count = self.sampling.frames - 1
        stride = 1 if in_order else max(1, min(rng.choice(self.sampling.strides), (len(annotated) - 1) // (count - 1)))
        start = 0 if in_order else rng.integers(max(1, len(annotated) - stride * (count - 1)))
        run = [annotated[min(len(annotated) - 1, int(start + step * stride))] for step in range(count)]
        return run[::-1] if self.sampling.reverse and not in_order and rng.random() < 0.5 else run

    def _random_crop(
        self, pairs: Sequence[AnnotatedFrame], anywhere: bool, rng: np.random.Generator
    ) -> list[AnnotatedFrame]:
        """Gives the frames one random scale, crop and mirroring. With `anywhere`, the crop ignores their objects."""
        sampling = self.sampling
        size = np.array(pairs[0].ids.shape[::-1])
        low, high, step = sampling.scale
        factor = low + step * rng.integers(int((high - low) / step + 1e-9) + 1) if step else rng.uniform(low, high)
        scale = full_frame_scale(size.tolist(), sampling.short_side, sampling.zooms)
        box = _random_objects_box(pairs, rng) if sampling.zooms and sampling.crop and not anywhere else None
        if box and sampling.crop:
            window = np.minimum(np.subtract(box[2:], box[:2]) + 2 * box_margin(box, size.min()), size)
            scale = min(MAX_ZOOM * scale, math.sqrt(math.prod(sampling.crop) / window.prod()))
        scale *= factor
        crop = np.array(sampling.crop[::-1]) if sampling.crop else np.maximum(1, np.round(size * scale).astype(int))
        half = np.minimum(crop / scale, size) / 2
        centre = rng.uniform(half, size - half)
        if box:
            centre = (np.add(box[:2], box[2:]) / 2 + rng.normal(0, _OFF_CENTRE * crop / scale)).clip(half, size - half)
        degrees = rng.normal(0, _DEGREES) if sampling.zooms and rng.random() < 0.5 else 0
        matrix = affine_matrix(centre - 0.5, crop / 2 - 0.5, scale, degrees, sampling.flip and rng.random() < 0.5)
        return [warp(pair, matrix, crop[::-1].tolist()) for pair in pairs]

    def _sample_sprite(self, rng: np.random.Generator) -> pasting.Sprite:
        video = self.videos[int(rng.integers(len(self.videos)))]
        (pair,) = video.read([int(rng.choice(video.numbers()))])
        if rng.random() > _DRAWN_SHARE:
            (crop,) = self._random_crop([pair], False, rng)
            if len(objects := np.unique(crop.ids[crop.ids > 0])):
                picture = pasting.random_recolour(crop.picture, rng) if rng.random() < 0.5 else crop.picture
                return pasting.cut_out(AnnotatedFrame(picture, crop.ids), rng.choice(objects))
        return pasting.random_sprite(pair.picture, rng)

    def _renumber(self, ids: Ids, strict: bool, rng: np.random.Generator) -> Ids | None:
        """Numbers the reference's objects from 1, or returns None if it is not worth learning from."""
        found, counts = np.unique(ids[0, ::_CELL, ::_CELL] if strict else ids[0], return_counts=True)
        objects = found[found > 0]
        if self.sampling.classes:
            objects = np.array(self.sampling.classes)
        elif not len(objects) or (strict and (0 not in found or counts[found >= 0].min() < _MIN_CELLS)):
            return None
        elif len(objects) > self.sampling.most_objects:
            objects = np.sort(rng.choice(objects, self.sampling.most_objects, replace=False))
        table = np.zeros(256 + _MAX_PASTED + 1, np.int16)
        table[objects] = np.arange(1, len(objects) + 1)
        table[VOID] = VOID
        return table[ids]


def _pad_to_largest(pairs: Sequence[AnnotatedFrame]) -> list[AnnotatedFrame]:
    size = np.max([pair.ids.shape for pair in pairs], 0).tolist()
    return [pair if list(pair.ids.shape) == size else warp(pair, np.eye(2, 3), size) for pair in pairs]


def _random_objects_box(pairs: Sequence[AnnotatedFrame], rng: np.random.Generator) -> tuple[int, int, int, int] | None:
    objects = np.flatnonzero(np.bincount(pairs[0].ids[::2, ::2].clip(0).ravel())[1:]) + 1
    if not len(objects):
        return None
    chosen = rng.choice(objects, 2 if rng.random() < 0.5 else 1)
    masks: list[NDArray[np.bool_]] = [pair.ids == id_ for pair in pairs for id_ in set(chosen.tolist())]
    return bounding_box(np.logical_or.reduce(masks))
