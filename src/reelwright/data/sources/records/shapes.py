"""Finds the shapes that a flat list of numbers could have, ranked by how much they make it look like a video."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, int, int, int]
_SMALLEST_SIDE = 4
_WIDEST_ASPECT = 4
_MOST_SHOWN = 6
_SAMPLES = 20_000


def likely_shapes(values: NDArray[Any]) -> list[Shape]:
    count = len(values)
    small = [n for n in range(1, math.isqrt(count) + 1) if count % n == 0]
    divisors = sorted({*small, *(count // n for n in small)})
    sides = [n for n in divisors if _SMALLEST_SIDE <= n <= 8192]
    shapes = [
        (count // (height * width * channels), height, width, channels)
        for channels in (3, 1)
        for height in sides
        for width in sides
        if count % (height * width * channels) == 0 and max(height, width) <= _WIDEST_ASPECT * min(height, width)
    ]
    return rank_shapes(values, shapes)[:_MOST_SHOWN]


def rank_shapes(values: NDArray[Any], shapes: list[Shape]) -> list[Shape]:
    """Puts the likeliest first. In the right shape, values one pixel, one row and one frame apart are alike."""
    count = len(values)
    fractions = np.random.default_rng(0).random(_SAMPLES)

    @functools.cache
    def mean_difference(lag: int) -> float:
        indices = (fractions * (count - lag)).astype(np.int64)
        return float(np.nan_to_num(np.abs(values[indices].astype(np.float64) - values[indices + lag])).mean())

    def cost(shape: Shape) -> float:
        frames, height, width, channels = shape
        if frames <= 1:
            return math.inf
        lags = channels, width * channels, height * width * channels
        # Where the values do not decide, as with noise, a square in colour with a usual number of frames does.
        penalty = abs(math.log(width / height)) + (channels == 1) + abs(math.log(frames / 16)) / 2
        return math.log(sum(map(mean_difference, lags)) + 1e-12) + 0.03 * penalty

    return sorted(shapes, key=cost)
