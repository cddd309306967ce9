"""Converts between the data's own units and the numbers that a network sees."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from annotated_types import MinLen
from numpy.typing import NDArray

from reelwright.data.packs.recordings import Frames
from reelwright.media.value_range import ValueRange

if TYPE_CHECKING:
    from torch import Tensor

Channels = Annotated[tuple[float, ...], MinLen(1)]


@dataclass(frozen=True)
class Units:
    """Holds the normalisation of the data.

    A network sees (value - mean) / deviation. SSIM, PSNR and pictures take `low` to `high` as the range.
    """

    mean: Channels
    deviation: Channels
    low: Channels
    high: Channels

    @classmethod
    def for_pictures(cls, channels: int, value_range: ValueRange = (0, 255)) -> Self:
        """Return the units that map black to 0 and white to 1."""
        black, white = value_range
        return cls(*((float(value),) * channels for value in (black, white - black, black, white)))

    @classmethod
    def measure(cls, pieces: Iterable[Frames], value_range: ValueRange | None) -> Self:
        """Measure each channel. Sums are taken about the first value, so that a large offset costs no precision."""
        count = 0
        origin = None
        parts = []
        for piece in pieces:
            values = np.ascontiguousarray(piece.reshape(-1, piece.shape[-1]).T, np.float64)
            origin = values[:, 0] if origin is None else origin
            offsets = values - origin[:, None]
            count = count + values.shape[1]
            parts.append([offsets.sum(1), np.square(offsets).sum(1), values.min(1), values.max(1)])
        sums, squares, lows, highs = np.array(parts).swapaxes(0, 1)
        mean = sums.sum(0) / count
        low = lows.min(0)
        high = highs.max(0)
        deviation = np.sqrt(np.maximum(squares.sum(0) / count - mean**2, 0))
        if value_range:
            low, high = (np.full_like(low, end) for end in value_range)
        # A constant channel has no scale of its own.
        deviation = np.where(deviation > 0, deviation, 1)
        high = np.where(high > low, high, low + np.maximum(1, np.abs(low)))
        return cls(*(tuple(column.tolist()) for column in (origin + mean, deviation, low, high)))

    def normalise(self, frames: Frames) -> "Tensor":
        """Convert the data's (..., H, W, C) to a network's float32 (..., C, H, W)."""
        import torch  # late, as `check` needs no torch

        kind = np.float32 if frames.dtype == np.uint8 else np.float64
        values: NDArray[Any] = np.array(np.moveaxis(frames, -1, -3), kind, order="C")
        values -= np.array(self.mean, kind)[:, None, None]
        values /= np.array(self.deviation, kind)[:, None, None]
        return torch.from_numpy(values.astype(np.float32, copy=False))

    def denormalise(self, frames: "Tensor") -> NDArray[np.float64]:
        """Convert a network's (..., C, H, W) to (..., H, W, C) in the data's units."""
        return frames.movedim(-3, -1).cpu().numpy() * np.array(self.deviation) + np.array(self.mean)

    def to_unit_range(self, frames: "Tensor") -> "Tensor":
        """Rescale a network's (..., C, H, W), so that `low` is 0 and `high` is 1."""
        mean, deviation, low, high = map(np.array, (self.mean, self.deviation, self.low, self.high))
        gain = deviation / (high - low)
        offset = (mean - low) / (high - low)
        if (gain == 1).all() and not offset.any():
            return frames
        return frames * frames.new_tensor(gain)[:, None, None] + frames.new_tensor(offset)[:, None, None]


def as_type(values: NDArray[np.float64], dtype: np.dtype[Any]) -> Frames:
    """Cast values to a dtype, clipped to its range, and rounded for an integer type."""
    if dtype.kind == "b":
        return values >= 0.5
    if dtype.kind in "iu":
        values = values.round().clip(np.iinfo(dtype).min, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
    else:
        values = values.clip(np.finfo(dtype).min, np.finfo(dtype).max)
    return values.astype(dtype)
