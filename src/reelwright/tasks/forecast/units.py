"""Converts between the data's own units and the numbers that a network sees."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from annotated_types import MinLen
from numpy.typing import NDArray

from reelwright.data.packs.recordings import Frames
from reelwright.io.errors import ReelwrightError
from reelwright.media.value_range import ValueRange

if TYPE_CHECKING:
    from torch import Tensor

Channels = Annotated[tuple[float, ...], MinLen(1)]

KNEE = 0.25
"""Beyond this many deviations from its median, a heavy-tailed channel is seen on a logarithmic scale."""
ZERO_TOLERANCE = 0.01
"""So many deviations below 0 still count as 0, since packing into integers shifts it."""

_HEAVY_KURTOSIS = 10
_HEAVY_PEAK = 4
_VALUES_SAMPLED = 20_000


@dataclass(frozen=True)
class Units:
    """Holds the normalisation of the data.

    A network sees (value - mean) / deviation. SSIM, PSNR and pictures take `low` to `high` as the range.
    """

    mean: Channels
    deviation: Channels
    low: Channels
    high: Channels
    heavy_tails: tuple[bool, ...] = ()
    """The channels in which a few values dwarf the rest, as in rain. Their `mean` is the median."""
    signed: tuple[bool, ...] = ()
    """The channels that had a negative value. Where it is empty, `low` tells."""

    @classmethod
    def for_pictures(cls, channels: int, value_range: ValueRange = (0, 255)) -> Self:
        """Return the units that map black to 0 and white to 1."""
        black, white = value_range
        mean, deviation, high = ((float(value),) * channels for value in (black, white - black, white))
        return cls(mean, deviation, mean, high)

    @classmethod
    def measure(cls, name: str, pieces: Iterable[Frames], value_range: ValueRange | None, compress_tails: bool) -> Self:
        """Measure each channel but for its gaps. Sums are taken about a value, so that an offset costs no precision."""
        rng = np.random.default_rng(0)
        origin: Any = np.nan
        parts = []
        sample = None
        sampled = _VALUES_SAMPLED if compress_tails else 0
        seen = 0
        for piece in pieces:
            values = np.ascontiguousarray(piece.reshape(-1, piece.shape[-1]).T, np.float64)
            known = ~np.isnan(values)
            origin = np.where(np.isnan(origin), values[np.arange(len(values)), known.argmax(1)], origin)
            offsets = np.where(known, values - origin[:, None], 0)
            extremes = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
            parts.append([known.sum(1), offsets.sum(1), np.square(offsets).sum(1), *extremes])
            # Each piece takes its share of the sample's places.
            seen += values.shape[1]
            sample = np.empty((len(values), sampled)) if sample is None else sample
            places = rng.choice(sampled, rng.binomial(sampled, values.shape[1] / seen), replace=False)
            sample[:, places] = values[:, rng.integers(values.shape[1], size=len(places))]
        counts, sums, squares, lows, highs = np.array(parts).swapaxes(0, 1)
        count = counts.sum(0)
        if sample is None or not count.all():
            raise ReelwrightError(
                f"{name}: channel {count.argmin()} has no value to train on. Leave it out, or check --missing."
            )
        mean = sums.sum(0) / count
        deviation = np.sqrt(np.maximum(squares.sum(0) / count - mean**2, 0))
        low = np.fmin.reduce(lows)
        high = np.fmax.reduce(highs)
        signed = low < -ZERO_TOLERANCE * deviation
        if value_range:
            low, high = (np.full_like(low, end) for end in value_range)
        # A constant channel has no scale of its own.
        deviation = np.where(deviation > 0, deviation, 1)
        high = np.where(high > low, high, low + np.maximum(1, np.abs(low)))
        mean += origin
        known_values = [row[~np.isnan(row)] for row in sample]
        heavy = np.array([_has_heavy_tails(row) for row in known_values])
        for channel in np.flatnonzero(heavy):
            mean[channel] = np.median(known_values[channel])
        return cls(*(tuple(column.tolist()) for column in (mean, deviation, low, high, heavy, signed)))

    @property
    def floors(self) -> NDArray[np.float32]:
        """What a network sees for 0 in each channel that was never negative, and minus infinity in the others."""
        zeros = (0 - np.array(self.mean)) / np.array(self.deviation)
        return np.where(self.signed or np.less(self.low, 0), -np.inf, zeros).astype(np.float32)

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
        values = frames.movedim(-3, -1).cpu().numpy()
        # Rounding must not take the floor below 0.
        return np.where(values == self.floors, 0, values * np.array(self.deviation) + np.array(self.mean))

    def to_unit_range(self, frames: "Tensor") -> "Tensor":
        """Rescale a network's (..., C, H, W), so that `low` is 0 and `high` is 1."""
        mean, deviation, low, high = map(np.array, (self.mean, self.deviation, self.low, self.high))
        gain = deviation / (high - low)
        offset = (mean - low) / (high - low)
        if (gain == 1).all() and not offset.any():
            return frames
        return frames * frames.new_tensor(gain)[:, None, None] + frames.new_tensor(offset)[:, None, None]


def _has_heavy_tails(values: NDArray[np.float64]) -> bool:
    """Rare values of one size, as in a mask or a drawing, have a high kurtosis too, and are no tail."""
    if not len(values) or not (deviation := values.std()):
        return False
    distances = np.abs(values - np.median(values))
    kurtosis = np.mean(((values - values.mean()) / deviation) ** 4)
    return bool(kurtosis > _HEAVY_KURTOSIS and distances.max() > _HEAVY_PEAK * np.median(distances[distances > 0]))


def as_type(values: NDArray[np.float64], dtype: np.dtype[Any]) -> Frames:
    """Cast values to a dtype, clipped to its range, and rounded for an integer type."""
    if dtype.kind == "b":
        return values >= 0.5
    if dtype.kind in "iu":
        values = values.round().clip(np.iinfo(dtype).min, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
    else:
        values = values.clip(np.finfo(dtype).min, np.finfo(dtype).max)
    return values.astype(dtype)
