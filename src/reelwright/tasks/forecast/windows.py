"""Windows of past and future frames. None crosses the end of its stretch, and none is padded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from reelwright.data.loader.order import epoch_order, fits_one_window
from reelwright.data.packs.recordings import (
    FrameRange,
    Frames,
    GeneratedRecording,
    Indices,
    PackedRecording,
    Recording,
    common_remote_pack,
    remote_chunks,
)
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import ProgressBar
from reelwright.tasks.forecast.config import WindowAugmentConfig
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.units import Units

_USUAL_CROP, _MOST_UNCROPPED_PIXELS = 64, 96 * 96
_USUAL_MOTION, _CROPS_TRIED = 25.0, 100
_MOST_HELD_BYTES = 2 * 2**30
_CROPS_OF_A_DECODED_WINDOW = 4
_SEQUENCES_A_SEED = 2**40


class Window(NamedTuple):
    stretch: int
    start: int
    serial: int | None = None
    """Its place among all the windows of training, which decides its crop and distortion. In scoring it has none."""


@dataclass(frozen=True)
class WindowAugmentation:
    """One draw of these holds for a whole window."""

    crop: tuple[int, int] | None = None
    motion: float = 0
    flip: bool = False
    reverse: bool = False
    jitter: float = 0
    seed: int = 0

    @classmethod
    def of(cls, settings: WindowAugmentConfig, seed: int, reading: WindowSpec, items: Sequence[Recording]) -> Self:
        sizes = {reading.scaled_size(item.size): item for item in items}
        least = min(height for height, _ in sizes), min(width for _, width in sizes)
        crop = (min(least[0], _USUAL_CROP), min(least[1], _USUAL_CROP))
        crop = least if math.prod(least) <= _MOST_UNCROPPED_PIXELS else crop
        crop = least if settings.crop == 0 else settings.crop or crop
        for (height, width), item in sizes.items():
            if height < crop[0] or width < crop[1]:
                raise ReelwrightError(
                    f"{item.name}: its frames are {width}x{height} for the model, too small for a crop of "
                    f"{crop[1]}x{crop[0]}. Lower --crop, or give a larger --size."
                )
        if set(sizes) == {crop} and settings.motion:
            raise UsageError("--motion chooses among crops, and these frames are taken whole. Give a smaller --crop.")
        motion = _USUAL_MOTION * reading.pictures if settings.motion is None else settings.motion
        cropped = None if set(sizes) == {crop} else crop
        return cls(cropped, motion, bool(settings.flip), bool(settings.reverse), settings.jitter or 0.0, seed)


class Windows:
    def __init__(
        self,
        stretches: Sequence[FrameRange],
        reading: WindowSpec,
        variation: WindowAugmentation = WindowAugmentation(),
        of_numbers: Units | None = None,
    ) -> None:
        """`of_numbers` is for pictures that are not stored as bytes."""
        self.stretches, self.reading, self.variation = stretches, reading, variation
        self._of_numbers = of_numbers or reading.units
        self._starts = np.array([reading.starts(*stretch) for stretch in stretches], np.int64)
        self._ends = np.cumsum(self._starts)
        self._held: dict[int, Frames] = {}
        self._held_bytes = sum(
            (stop - first) * math.prod(reading.scaled_size(item.size)) * reading.channels
            for item, first, stop in stretches
            if isinstance(item, PackedRecording)
        )

    def __getstate__(self) -> dict[str, Any]:
        """A forked worker shares the held frames. A spawned one decodes, and does not get a copy."""
        return vars(self) | {"_held": {}}

    def hold(self) -> None:
        """Decodes the packed frames once, if they fit."""
        if self._held_bytes > _MOST_HELD_BYTES or self._held:
            return
        with ProgressBar("Decoding", len(self.stretches)) as bar:
            for number, (item, first, stop) in enumerate(self.stretches):
                if isinstance(item, PackedRecording):
                    self._held[number] = np.concatenate(list(map(self.reading.shaped, item.pieces(first, stop))))
                bar.advance()

    def epoch(self, exhaustive: bool) -> int:
        """Every window, or as many as lie side by side."""
        lengths = np.array([self.reading.frames_for(item, self.reading.steps) for item, _, _ in self.stretches])
        return int(self._ends[-1] if exhaustive else np.ceil(self._starts / lengths).sum())

    def for_scoring(self, exhaustive: bool = False) -> list[Window]:
        """Every window, or those whose futures lie side by side."""
        return [
            Window(number, start)
            for number, ((item, first, _), count) in enumerate(zip(self.stretches, self._starts, strict=True))
            for start in range(
                first, first + count, 1 if exhaustive else max(1, round(self.reading.horizon * self.reading.step(item)))
            )
        ]

    def for_training(self, batch_size: int, exhaustive: bool, first_batch: int) -> Iterator[list[Window]]:
        """Endless. A batch depends on the seed and its number alone."""
        total, seed, order = int(self._ends[-1]), self.variation.seed, (-1, np.empty(0, np.int64))
        # Decoding costs more than learning does, so where it cannot be avoided a window gives several crops.
        share = _CROPS_OF_A_DECODED_WINDOW if self.variation.crop and self._held_bytes > _MOST_HELD_BYTES else 1
        share, drawn = (1, batch_size) if exhaustive else (share, math.ceil(batch_size / share))
        nearby = self._in_remote_order(exhaustive, first_batch * drawn)
        for batch in itertools.count(first_batch):
            serials = range(batch * batch_size, (batch + 1) * batch_size)
            if nearby:
                yield list(map(self._numbered, np.fromiter(nearby, np.int64, drawn).repeat(share).tolist(), serials))
                continue
            numbers = np.random.default_rng([seed, batch]).integers(total, size=batch_size).repeat(share)[:batch_size]
            for place, serial in enumerate(serials if exhaustive else ()):
                if order[0] != serial // total:
                    order = serial // total, np.random.default_rng([seed, serial // total]).permutation(total)
                numbers[place] = order[1][serial % total]
            yield list(map(self._numbered, numbers.tolist(), serials))

    def _in_remote_order(self, exhaustive: bool, first: int) -> Iterator[int] | None:
        """Window numbers that stay among few pieces at a time. None where the reads may go anywhere.

        An epoch has one window from each run of starts, and a run is as long as a window, or one start.
        """
        items, seed = [stretch.recording for stretch in self.stretches], self.variation.seed
        if common_remote_pack(items) is None:
            return None
        lengths = np.array([1 if exhaustive else self.reading.frames_for(item, self.reading.steps) for item in items])
        runs = -(-self._starts // lengths)
        owners = np.repeat(np.arange(len(items)), runs)
        offsets = (np.arange(len(owners)) - (np.cumsum(runs) - runs)[owners]) * lengths[owners]
        pieces = remote_chunks(items, owners, np.array([stretch.first for stretch in self.stretches])[owners] + offsets)
        if fits_one_window(pieces):
            return None
        lowest = (self._ends - self._starts)[owners] + offsets
        past = np.minimum(lowest + lengths[owners], self._ends[owners])

        def numbers(epoch: int) -> Indices:
            drawn = np.random.default_rng([seed, epoch, 4]).integers(lowest, past)
            return np.asarray(drawn[epoch_order(len(owners), seed, epoch, pieces)])

        epoch, skipped = divmod(first, len(owners))
        return itertools.islice(itertools.chain.from_iterable(map(numbers, itertools.count(epoch))), skipped, None)

    def for_training_on(
        self, rows: Sequence[int], batch_size: int, exhaustive: bool, first_batch: int
    ) -> Iterator[list[Window]]:
        """From these stretches alone."""
        part = Windows([self.stretches[row] for row in rows], self.reading, self.variation)
        for batch in part.for_training(batch_size, exhaustive, first_batch):
            yield [window._replace(stretch=rows[window.stretch]) for window in batch]

    def _numbered(self, number: int, serial: int) -> Window:
        at = int(np.searchsorted(self._ends, number, "right"))
        return Window(at, self.stretches[at].first + number - int(self._ends[at] - self._starts[at]), serial)

    def size_of(self, window: Window) -> tuple[int, int]:
        return self.reading.scaled_size(self.stretches[window.stretch].recording.size)

    def batch(self, windows: Sequence[Window]) -> Tensor:
        """(B, context + horizon, C, H, W), as the network sees them."""
        results, last = [], None
        for window in windows:
            item = self.stretches[window.stretch].recording
            if last is None or last[0] != window[:2] or isinstance(item, GeneratedRecording):
                last = window[:2], self._frames(window)
            units = self.reading.units if item.is_picture else self._of_numbers
            results.append(
                units.normalised(last[1]) if window.serial is None else self._varied(last[1], units, window.serial)
            )
        # No torch operation runs here: in the loader's thread it would start threads that halve the model's speed.
        return torch.from_numpy(np.stack([result.numpy() for result in results]))

    def _frames(self, window: Window) -> Frames:
        item, first, _ = self.stretches[window.stretch]
        indices = self.reading.indices(item, window.start, range(self.reading.steps))
        if (held := self._held.get(window.stretch)) is not None:
            in_a_row = (np.diff(indices) == 1).all()
            return held[indices[0] - first : indices[-1] - first + 1] if in_a_row else held[indices - first]
        if isinstance(item, GeneratedRecording) and window.serial is not None:
            item = item.fresh(self.variation.seed * _SEQUENCES_A_SEED + window.serial)
        return self.reading.shaped(item.read(indices))

    def _varied(self, frames: Frames, units: Units, serial: int) -> Tensor:
        variation, rng = self.variation, np.random.default_rng([self.variation.seed, serial, 1])
        backwards, mirrored, contrast, brightness = rng.uniform(-1, 1, 4).tolist()
        frames = frames[::-1] if variation.reverse and backwards > 0 else frames
        frames = self._cropped(frames, variation.crop, units, rng) if variation.crop else frames
        values = units.normalised(frames[:, :, ::-1] if variation.flip and mirrored > 0 else frames)
        if variation.jitter:
            plain = values.numpy()
            mean = plain[: self.reading.context].mean()  # the future's would give it away
            plain = (plain - mean) * (1 + variation.jitter * contrast) + mean + variation.jitter * brightness
            return torch.from_numpy(plain.clip(0, 1))
        return values

    def _cropped(self, frames: Frames, size: tuple[int, int], units: Units, rng: np.random.Generator) -> Frames:
        """The first crop whose past moves enough, or else the one that moves most.

        As in TensorLight, motion is the sum of squared changes on a scale of -1 to 1, for each past frame.
        """
        context, best = self.reading.context, (-1.0, frames)
        corners = rng.integers([frames.shape[1] - size[0] + 1, frames.shape[2] - size[1] + 1], size=(_CROPS_TRIED, 2))
        for top, left in corners.tolist():
            crop = frames[:, top : top + size[0], left : left + size[1]]
            if not self.variation.motion or context < 2:
                return crop
            changes = np.subtract(crop[1:context], crop[: context - 1], dtype=np.result_type(crop, np.float32))
            changes = changes.reshape(-1, crop.shape[3])
            motion = 4 * float((changes.T @ changes).diagonal() @ np.power(units.deviation, -2.0)) / context
            if motion >= self.variation.motion:
                return crop
            best = (motion, crop) if motion > best[0] else best
        return best[1]
