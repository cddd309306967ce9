"""Which stored numbers stand for black and white."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import Problem
from reelwright.io.progress import say

ValueRange = tuple[float, float]
"""The numbers that stand for black and white."""

# Each with the least that its brightest value must reach. Resampling overshoots a range by a little.
_USUAL = (((0, 1), 0), ((-1, 1), 0), ((0, 255), 16), ((-128, 127), 16))
_OVERSHOOT = 0.1
_LEAST_DEEP_ARRAY = 4096
_MOST_16_BITS = 65535


class Extremes:
    """The least and the greatest finite value seen."""

    def __init__(self, of_images: bool = False) -> None:
        """Whole numbers in image files are a camera's levels. An array's may be anything."""
        self.low = math.inf
        self.high = -math.inf
        self._are_levels = of_images

    def see(self, values: NDArray[Any]) -> None:
        self._are_levels &= values.dtype.kind != "f"
        if values.size:
            low, high = float(values.min()), float(values.max())
            if math.isfinite(low) and math.isfinite(high):
                self.low, self.high = min(self.low, low), max(self.high, high)
            else:
                self.see(values[np.isfinite(values)])

    def likely_range(self) -> ValueRange:
        if self.low > self.high:
            return 0, 1
        if self._are_levels and self.low >= 0:
            return 0, _white_for(self.high)
        for (black, white), reached in _USUAL:
            slack = _OVERSHOOT * (white - black)
            if black - slack <= self.low and self.high <= white + slack and (not reached or self.high >= reached):
                return black, white
        if self.low >= -_OVERSHOOT * self.high and _LEAST_DEEP_ARRAY <= self.high <= _MOST_16_BITS * (1 + _OVERSHOOT):
            return 0, min(_white_for(self.high), _MOST_16_BITS)
        return self.low, max(self.high, math.nextafter(self.low + 1e-6, math.inf))

    def announced_range(self, name: str) -> ValueRange:
        black, white = self.likely_range()
        say(
            f"{name}: its values run from {self.low:.4g} to {self.high:.4g}, so {black:g} is taken for black and "
            f"{white:g} for white. --value-range sets others."
        )
        return black, white


def note_clipping(name: str, values: NDArray[Any], value_range: ValueRange, warnings: list[Problem]) -> None:
    """Adds one warning for a video, when its first value lies well outside the range."""
    low, high = value_range
    if all(warning.code != "value-range" for warning in warnings) and (
        np.abs(values - (low + high) / 2).max(initial=0) > 0.6 * (high - low)
    ):
        cause = f"has values well outside {low:g} to {high:g}, which are cut off"
        warnings.append(Problem(name, "value-range", cause, "Give the right --value-range.", "warning"))


def is_for_floats(value_range: ValueRange) -> bool:
    """Such a range, which a run that was trained on arrays may have, says nothing of a camera's levels."""
    return value_range[1] <= 1


def _white_for(highest: float) -> int:
    """The top of the fewest bits that hold it, since cameras store 10, 12 or 14 bits in 16."""
    return (1 << max(8, int(highest).bit_length())) - 1
