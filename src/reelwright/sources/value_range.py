"""Which stored numbers stand for black and white."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.core.progress import say
from reelwright.media.pictures import ValueRange

# Each with the least that its brightest value must reach. Resampling overshoots a range by a little.
_USUAL = (((0, 1), 0), ((-1, 1), 0), ((0, 255), 16), ((-128, 127), 16), ((0, 65535), 4096))
_OVERSHOOT = 0.1


class Extremes:
    """The least and the greatest finite value seen."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf

    def see(self, values: NDArray[Any]) -> None:
        if values.size:
            low, high = float(values.min()), float(values.max())
            if math.isfinite(low) and math.isfinite(high):
                self.low, self.high = min(self.low, low), max(self.high, high)
            else:
                self.see(values[np.isfinite(values)])

    def likely_range(self) -> ValueRange:
        for (black, white), reached in _USUAL:
            slack = _OVERSHOOT * (white - black)
            if black - slack <= self.low and self.high <= white + slack and (not reached or self.high >= reached):
                return black, white
        return self.low, max(self.high, math.nextafter(self.low + 1e-6, math.inf))

    def announced_range(self, name: str) -> ValueRange:
        black, white = self.likely_range()
        say(
            f"{name}: its values run from {self.low:.4g} to {self.high:.4g}, so {black:g} is taken for black and "
            f"{white:g} for white. --value-range sets others."
        )
        return black, white
