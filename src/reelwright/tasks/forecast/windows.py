"""Samples windows of past and future frames. None crosses the end of its frame range, and none is padded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from reelwright.data.loader.shuffling import epoch_order, fits_one_window
from reelwright.data.packs.recordings import (
    FrameRange,
    Frames,
    GeneratedRecording,
    Indices,
    PackedRecording,
    Recording,
    common_remote_pack,
    remote_pieces,
)
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import ProgressBar
from reelwright.tasks.forecast.config import WindowAugmentConfig
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.units import Units

MAX_UNCROPPED_PIXELS = 96 * 96

_SCARCE_FRAMES = 1000
_DEFAULT_CROP = 64
_DEFAULT_MOTION = 25.0
_CROPS_TRIED = 100
_MAX_GAP_SHARE = 0.9
_MAX_PRELOADED_BYTES = 2 * 2**30
_CROPS_PER_DECODED_WINDOW = 4
_SEQUENCES_PER_SEED = 2**40


class Window(NamedTuple):
    range_index: int
    start: int
    sample_index: int | None = None
    """Its place among all the windows of training, which decides its crop and distortion. In scoring it has none."""


@dataclass(frozen=True)
class WindowAugmentation:
    """The augmentation of training windows. One random draw holds for all the frames of a window."""

    crop: tuple[int, int] | None = None
    motion: float = 0
    flip: bool = False
    reverse: bool = False
    jitter: float = 0
    seed: int = 0
    turn: bool = False

    @classmethod
    def of(cls, config: WindowAugmentConfig, seed: int, spec: WindowSpec, items: Sequence[Recording]) -> Self:
        sizes = {spec.scaled_size(item.size): item for item in items}
        least = min(height for height, _ in sizes), min(width for _, width in sizes)
        crop = (min(least[0], _DEFAULT_CROP), min(least[1], _DEFAULT_CROP))
        crop = least if math.prod(least) <= MAX_UNCROPPED_PIXELS else crop
        crop = least if config.crop == 0 else config.crop or crop
        for (height, width), item in sizes.items():
            if height < crop[0] or width < crop[1]:
                raise ReelwrightError(
                    f"{item.name}: its frames are {width}x{height} for the model, too small for a crop of "
                    f"{crop[1]}x{crop[0]}. Lower --crop, or give a larger --size."
                )
        if set(sizes) == {crop} and config.motion:
            raise UsageError("--motion chooses among crops, and these frames are taken whole. Give a smaller --crop.")
        motion = config.motion
        if motion is None:
            motion = _DEFAULT_MOTION if spec.pictures else 0.0
        cropped = None if set(sizes) == {crop} else crop
        return cls(
            cropped, motion, bool(config.flip), bool(config.reverse), config.jitter or 0.0, seed, bool(config.turn)
        )

    def for_scarce_data(self, config: WindowAugmentConfig, spec: WindowSpec) -> Self:
        """Turn by default, unless the past cannot show a direction, or the channels may be the parts of a vector."""
        return replace(self, turn=spec.context > 1 and spec.channels == 1) if config.turn is None else self


def is_scarce(units: Units, ranges: Sequence[FrameRange]) -> bool:
    """Tell whether these frames hold so few storms that a large network would only memorise them."""
    return any(units.heavy_tails) and sum(stop - first for _, first, stop in ranges) < _SCARCE_FRAMES


class Windows:
    def __init__(
        self,
        ranges: Sequence[FrameRange],
        spec: WindowSpec,
        augmentation: WindowAugmentation = WindowAugmentation(),
        non_byte_units: Units | None = None,
    ) -> None:
        """`non_byte_units` are the units of pictures that are not stored as bytes."""
        self.ranges = ranges
        self.spec = spec
        self.augmentation = augmentation
        self._non_byte_units = non_byte_units or spec.units
        self._first_frames = [spec.starts(*frame_range) for frame_range in ranges]
        self._starts = np.array(list(map(len, self._first_frames)), np.int64)
        self._ends = np.cumsum(self._starts)
        self._preloaded: dict[int, Frames] = {}
        self._decoded_bytes = sum(
            (stop - first) * math.prod(spec.scaled_size(item.size)) * spec.channels
            for item, first, stop in ranges
            if isinstance(item, PackedRecording)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the preloaded frames. A forked worker shares them, and a spawned one decodes."""
        return vars(self) | {"_preloaded": {}}

    def preload(self) -> None:
        """Decode the packed frames once, if they fit in memory."""
        if self._decoded_bytes > _MAX_PRELOADED_BYTES or self._preloaded:
            return
        with ProgressBar("Decoding", len(self.ranges)) as bar:
            for number, (item, first, stop) in enumerate(self.ranges):
                if isinstance(item, PackedRecording):
                    self._preloaded[number] = np.concatenate(list(map(self.spec.conform, item.chunks(first, stop))))
                bar.advance()

    def epoch(self, exhaustive: bool) -> int:
        """Count the windows of an epoch: all of them, or as many as lie side by side."""
        lengths = np.array([self.spec.frames_for(item, self.spec.steps) for item, _, _ in self.ranges])
        return int(self._ends[-1] if exhaustive else np.ceil(self._starts / lengths).sum())

    def scoring_windows(self, exhaustive: bool = False) -> list[Window]:
        """Return every window, or those whose futures lie side by side."""
        windows = []
        for index, ((item, _, _), starts) in enumerate(zip(self.ranges, self._first_frames, strict=True)):
            spacing = 1 if exhaustive else max(1, round(self.spec.horizon * self.spec.step(item)))
            windows += [Window(index, start) for start in starts[::spacing]]
        return windows

    def training_windows(self, batch_size: int, exhaustive: bool, first_batch: int) -> Iterator[list[Window]]:
        """Yield batches without end. A batch depends on the seed and its number alone."""
        total = int(self._ends[-1])
        seed = self.augmentation.seed
        # Decoding costs more than learning does, so where it cannot be avoided a window gives several crops.
        reuses_windows = not exhaustive and self.augmentation.crop and self._decoded_bytes > _MAX_PRELOADED_BYTES
        repeats = _CROPS_PER_DECODED_WINDOW if reuses_windows else 1
        distinct = math.ceil(batch_size / repeats)
        order = self._remote_order(exhaustive, first_batch * distinct)
        if order is None and exhaustive:
            epoch, skipped = divmod(first_batch * batch_size, total)
            epochs = (np.random.default_rng([seed, number]).permutation(total) for number in itertools.count(epoch))
            order = itertools.islice(itertools.chain.from_iterable(epochs), skipped, None)
        for batch in itertools.count(first_batch):
            if order:
                numbers = np.fromiter(order, np.int64, distinct)
            else:
                numbers = np.random.default_rng([seed, batch]).integers(total, size=batch_size)
            sample_indices = range(batch * batch_size, (batch + 1) * batch_size)
            yield list(map(self._window_at, numbers.repeat(repeats).tolist(), sample_indices))

    def _remote_order(self, exhaustive: bool, first: int) -> Iterator[int] | None:
        """Return window numbers that stay among few remote chunks at a time, or None if reads may go anywhere.

        An epoch has one window from each run of starts, and a run is as long as a window, or one start.
        """
        items = [item for item, _, _ in self.ranges]
        seed = self.augmentation.seed
        if common_remote_pack(items) is None:
            return None
        lengths = np.array([1 if exhaustive else self.spec.frames_for(item, self.spec.steps) for item in items])
        runs = -(-self._starts // lengths)
        owners = np.repeat(np.arange(len(items)), runs)
        offsets = (np.arange(len(owners)) - (np.cumsum(runs) - runs)[owners]) * lengths[owners]
        pieces = remote_pieces(items, owners, np.array([start for _, start, _ in self.ranges])[owners] + offsets)
        if fits_one_window(pieces):
            return None
        lowest = (self._ends - self._starts)[owners] + offsets
        past = np.minimum(lowest + lengths[owners], self._ends[owners])

        def numbers(epoch: int) -> Indices:
            drawn = np.random.default_rng([seed, epoch, 4]).integers(lowest, past)
            return np.asarray(drawn[epoch_order(len(owners), seed, epoch, pieces)])

        epoch, skipped = divmod(first, len(owners))
        return itertools.islice(itertools.chain.from_iterable(map(numbers, itertools.count(epoch))), skipped, None)

    def training_windows_from(
        self, rows: Sequence[int], batch_size: int, exhaustive: bool, first_batch: int
    ) -> Iterator[list[Window]]:
        """Yield training batches from these frame ranges alone."""
        part = Windows([self.ranges[row] for row in rows], self.spec, self.augmentation)
        for batch in part.training_windows(batch_size, exhaustive, first_batch):
            yield [window._replace(range_index=rows[window.range_index]) for window in batch]

    def _window_at(self, number: int, sample_index: int) -> Window:
        at = int(np.searchsorted(self._ends, number, "right"))
        return Window(at, self._first_frames[at][number - int(self._ends[at])], sample_index)

    def frame_size(self, window: Window) -> tuple[int, int]:
        crop = None if window.sample_index is None else self.augmentation.crop
        return crop or self.spec.scaled_size(self.ranges[window.range_index].recording.size)

    def batch(self, windows: Sequence[Window]) -> Tensor:
        """Return the windows as the network sees them: (B, context + horizon, C, H, W)."""
        results = []
        last = None
        for window in windows:
            item = self.ranges[window.range_index].recording
            if last is None or last[0] != window[:2] or isinstance(item, GeneratedRecording):
                last = window[:2], self._frames(window)
            units = self.spec.units if item.is_picture else self._non_byte_units
            if window.sample_index is None:
                results.append(units.normalise(last[1]))
            else:
                results.append(self._augment(last[1], units, window.sample_index))
        # No torch operation runs here: in the loader's thread it would start threads that halve the model's speed.
        return torch.from_numpy(np.stack([result.numpy() for result in results]))

    def _frames(self, window: Window) -> Frames:
        item, first, _ = self.ranges[window.range_index]
        indices = self.spec.indices(item, window.start, range(self.spec.steps))
        if (held := self._preloaded.get(window.range_index)) is not None:
            in_a_row = (np.diff(indices) == 1).all()
            return held[indices[0] - first : indices[-1] - first + 1] if in_a_row else held[indices - first]
        if isinstance(item, GeneratedRecording) and window.sample_index is not None:
            item = item.redrawn(self.augmentation.seed * _SEQUENCES_PER_SEED + window.sample_index)
        return self.spec.conform(item.read(indices))

    def _augment(self, frames: Frames, units: Units, sample_index: int) -> Tensor:
        augmentation = self.augmentation
        rng = np.random.default_rng([self.augmentation.seed, sample_index, 1])
        backwards, mirrored, contrast, brightness = rng.uniform(-1, 1, 4).tolist()
        frames = frames[::-1] if augmentation.reverse and backwards > 0 else frames
        frames = self._random_crop(frames, augmentation.crop, units, rng) if augmentation.crop else frames
        if augmentation.turn:
            down, across, transposed = rng.choice([1, -1], 3).tolist()
            frames = frames[:, ::down, ::across]
            frames = frames.swapaxes(1, 2) if transposed < 0 and frames.shape[1] == frames.shape[2] else frames
        values = units.normalise(frames[:, :, ::-1] if augmentation.flip and mirrored > 0 else frames)
        if augmentation.jitter:
            pixels = values.numpy()
            mean = pixels[: self.spec.context].mean()  # the future's would give it away
            pixels = (pixels - mean) * (1 + augmentation.jitter * contrast) + mean + augmentation.jitter * brightness
            return torch.from_numpy(pixels.clip(0, 1))
        return values

    def _random_crop(self, frames: Frames, size: tuple[int, int], units: Units, rng: np.random.Generator) -> Frames:
        """Return the first random crop that is not all gaps and moves enough, or else the one that moves most.

        As in TensorLight, motion is the sum of squared changes on a scale of -1 to 1, for each past frame.
        """
        context = self.spec.context
        best = (-1.0, frames)
        corners = rng.integers([frames.shape[1] - size[0] + 1, frames.shape[2] - size[1] + 1], size=(_CROPS_TRIED, 2))
        for top, left in corners.tolist():
            crop = frames[:, top : top + size[0], left : left + size[1]]
            if crop.dtype.kind == "f" and np.isnan(crop[context - 1]).mean() > _MAX_GAP_SHARE:
                best = best if best[0] >= 0 else (-1.0, crop)
                continue
            if not self.augmentation.motion or context < 2:
                return crop
            changes = np.subtract(crop[1:context], crop[: context - 1], dtype=np.result_type(crop, np.float32))
            changes = (np.nan_to_num(changes) if crop.dtype.kind == "f" else changes).reshape(-1, crop.shape[3])
            motion = 4 * float((changes.T @ changes).diagonal() @ np.power(units.deviation, -2.0)) / context
            if motion >= self.augmentation.motion:
                return crop
            best = (motion, crop) if motion > best[0] else best
        return best[1]
