"""Locates a change in a picture to the pixel. A thumbnail would lose a bird in the sky or a lamp in the night."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels

LAG_SECONDS = 0.2
"""Change is measured over this time, so that it does not depend on the frame rate."""

_MAX_HISTORY = 48
_MIN_LEVELS, _CLEAR_LEVELS = 6, 24
_MIN_SIGNAL_TO_NOISE = 10
_MAX_AREA_SHARE = 0.15
_SMALL_REACH = 0.015
_CRISP_FRINGE = 1.5
_NOISE_SAMPLE = np.s_[::5, ::5]


class Spot(NamedTuple):
    """Describes where a picture changed, in fractions of its width and height."""

    ends: tuple[float, float, float, float]
    """The x and y of the centre of what got brighter, and then of what got darker."""
    reach: float
    """How far these may lie from the same centres in a copy. It grows with the size of what changed."""
    small: bool
    """Whether it is one object, and so small that its position says more than a thumbnail does."""
    levels: int
    """The greatest change, in grey levels."""


class _Sample(NamedTuple):
    seconds: float
    luma: Pixels
    detailed: Pixels | None


class SpotFinder:
    """Compares each frame of a clip with the one that came `LAG_SECONDS` before it."""

    def __init__(self) -> None:
        self._recent: deque[_Sample] = deque(maxlen=_MAX_HISTORY)

    def update(
        self, luma: Pixels, seconds: float, detailed_luma: Callable[[], Pixels | None]
    ) -> tuple[Spot | None, Pixels]:
        """Return the frame's spot, if it has one, and the most detailed picture of it that was looked at.

        `detailed_luma` gives the frame at a larger size. That takes time, so it is asked only where little changes.
        """
        recent = self._recent
        while len(recent) > 1 and _is_nearer(recent[1].seconds, recent[0].seconds, seconds - LAG_SECONDS):
            recent.popleft()
        earlier = recent[0] if recent else _Sample(seconds, luma, None)
        change = np.subtract(luma, earlier.luma, dtype=np.int16)
        detailed = detailed_luma() if max(change.max(), -change.min()) < _CLEAR_LEVELS else None
        recent.append(_Sample(seconds, luma, detailed))
        if detailed is not None and earlier.detailed is not None:
            change = np.subtract(detailed, earlier.detailed, dtype=np.int16)
        return _find_spot(change), luma if detailed is None else detailed


def _is_nearer(first: float, second: float, target: float) -> bool:
    return abs(first - target) <= abs(second - target) + 1e-4


def _find_spot(change: NDArray[np.int16]) -> Spot | None:
    """Return None unless the change stands out from the noise and covers little of the picture."""
    sample = np.sort(change[_NOISE_SAMPLE], axis=None)
    lower, shift, upper = sample[len(sample) * np.arange(1, 4) // 4].tolist()  # the shift is a change of the light
    levels = max(int(change.max()) - shift, shift - int(change.min()))
    if levels < max(_MIN_LEVELS, _MIN_SIGNAL_TO_NOISE * (upper - lower) / 2):
        return None
    strong = (change > shift + levels // 2) | (change < shift - levels // 2)
    if np.count_nonzero(strong) > _MAX_AREA_SHARE * change.size:
        return None
    where = np.flatnonzero(strong)
    height, width = change.shape
    rows, columns = np.divmod(where, width)
    xs = (columns + 0.5) / width
    ys = (rows + 0.5) / height
    values = change.ravel()[where] - shift
    weights = np.abs(values) - levels // 2
    found = [_centre(xs[side], ys[side], weights[side]) for side in (values > 0, values < 0) if side.any()]
    spread = max(spread for _, _, spread in found)
    pixel = 1 / min(height, width)
    reach = (spread + pixel) / 2
    small = reach <= _SMALL_REACH
    # Compression hardly moves the centre of a change that has next to no faint fringe.
    if not small and levels >= 2 * _CLEAR_LEVELS:
        fringed = np.count_nonzero((change > shift + levels // 5) | (change < shift - levels // 5))
        if fringed <= _CRISP_FRINGE * len(where):
            reach = 0.05 * spread + 0.25 * pixel
    return Spot((*found[0][:2], *found[-1][:2]), reach, small, levels)


def _centre(xs: NDArray[Any], ys: NDArray[Any], weights: NDArray[Any]) -> tuple[float, float, float]:
    """Return the weighted centre's x and y, and the spread around it."""
    weights = weights / weights.sum()
    x = float(weights @ xs)
    y = float(weights @ ys)
    return x, y, float(np.sqrt(weights @ (np.square(xs - x) + np.square(ys - y))))
