"""Each frame's time, from timestamps that may be absent, shuffled or reset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Clock = Literal["sound", "absent", "shuffled", "jumping", "none"]
"""With "none", the source has no frame rate, and its times only count frames."""
_LONGEST_REORDERING = 16


@dataclass(frozen=True)
class Timing:
    seconds: NDArray[np.float64]
    """Strictly rising, from 0."""
    fps: float
    variable: bool
    clock: Clock


def pace(seconds: NDArray[np.float64], nominal_fps: float) -> tuple[float, bool]:
    """The mean rate, and whether it varies."""
    if len(seconds) < 2:
        return nominal_fps, False
    steps = np.diff(seconds)
    usual, fps = float(np.median(steps)), len(steps) / float(seconds[-1] - seconds[0])
    # Containers that count milliseconds turn a steady 30 fps into steps of 33 and 34.
    variable = bool(np.abs(steps - usual).max() > max(0.0015, 0.1 * usual))
    return nominal_fps if not variable and abs(fps / nominal_fps - 1) < 0.01 else fps, variable


def frame_timing(stamps: Sequence[int | None], tick_seconds: float, nominal_fps: float) -> Timing:
    """`stamps` are in the decoder's output order, which is right even where they are not."""
    even = np.arange(len(stamps)) / nominal_fps
    if None in stamps:
        return Timing(even, nominal_fps, False, "absent")
    ticks = np.array(stamps, np.int64)
    steps = np.diff(ticks) * tick_seconds
    clock: Clock = "sound"
    if (steps <= 0).any():
        moved = np.abs(np.argsort(ticks, kind="stable") - np.arange(len(ticks))).max()
        if len(np.unique(ticks)) == len(ticks) and moved <= _LONGEST_REORDERING:
            return Timing(even, nominal_fps, False, "shuffled")
        clock = "jumping"
        steps[steps <= 0] = np.median(steps[steps > 0]) if (steps > 0).any() else 1 / nominal_fps
        seconds = np.concatenate([[0.0], np.cumsum(steps)])
    else:
        seconds = (ticks - ticks[0]) * tick_seconds
    return Timing(seconds, *pace(seconds, nominal_fps), clock)
