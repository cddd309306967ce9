"""Decides which stored numbers stand for black and white."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import Problem
from reelwright.io.progress import info

ValueRange = tuple[float, float]
"""The numbers that stand for black and white."""

# Each range comes with the least that its brightest value must reach. Resampling overshoots a range by a little.
_COMMON_RANGES = (((0, 1), 0), ((-1, 1), 0), ((0, 255), 16), ((-128, 127), 16))
_OVERSHOOT = 0.1
_MIN_16_BIT_PEAK = 4096
_UINT16_MAX = 65535


class Extremes:
    """Tracks the least and the greatest finite value."""

    def __init__(self, of_images: bool = False) -> None:
        """Start empty. With `of_images`, whole numbers are a camera's levels, while an array's may be anything."""
        self.low = math.inf
        self.high = -math.inf
        self._are_levels = of_images

    def update(self, values: NDArray[Any]) -> None:
        self._are_levels &= values.dtype.kind != "f"
        if values.size:
            low, high = float(values.min()), float(values.max())
            if math.isfinite(low) and math.isfinite(high):
                self.low, self.high = min(self.low, low), max(self.high, high)
            else:
                self.update(values[np.isfinite(values)])

    def infer_range(self) -> ValueRange:
        if self.low > self.high:
            return 0, 1
        if self._are_levels and self.low >= 0:
            return 0, _white_level(self.high)
        for (black, white), min_peak in _COMMON_RANGES:
            slack = _OVERSHOOT * (white - black)
            if black - slack <= self.low and self.high <= white + slack and (not min_peak or self.high >= min_peak):
                return black, white
        if self.low >= -_OVERSHOOT * self.high and _MIN_16_BIT_PEAK <= self.high <= _UINT16_MAX * (1 + _OVERSHOOT):
            return 0, min(_white_level(self.high), _UINT16_MAX)
        return self.low, max(self.high, math.nextafter(self.low + 1e-6, math.inf))

    def infer_and_report_range(self, name: str) -> ValueRange:
        black, white = self.infer_range()
        info(
            f"{name}: its values run from {self.low:.4g} to {self.high:.4g}, so {black:g} is taken for black and "
            f"{white:g} for white. --value-range sets others."
        )
        return black, white


def warn_if_clipped(name: str, values: NDArray[Any], value_range: ValueRange, warnings: list[Problem]) -> None:
    """Append a warning if a value lies well outside the range, unless the video has that warning already."""
    low, high = value_range
    if all(warning.code != "value-range" for warning in warnings) and (
        np.abs(values - (low + high) / 2).max(initial=0) > 0.6 * (high - low)
    ):
        cause = f"has values well outside {low:g} to {high:g}, which are cut off"
        warnings.append(Problem(name, "value-range", cause, "Give the right --value-range.", "warning"))


def is_float_range(value_range: ValueRange) -> bool:
    """Return whether white is at most 1. A run trained on arrays may have such a range, which suits no camera."""
    return value_range[1] <= 1


def _white_level(highest: float) -> int:
    """Return the top of the fewest bits that hold the value, since cameras store 10, 12 or 14 bits in 16."""
    return (1 << max(8, int(highest).bit_length())) - 1
