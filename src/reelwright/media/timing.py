"""Works out each frame's time from timestamps that may be absent, shuffled or reset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Clock = Literal["monotonic", "absent", "shuffled", "jumping", "none"]
"""With "none", the source has no frame rate, and its times only count frames."""
_MAX_REORDERING = 16


@dataclass(frozen=True)
class Timing:
    seconds: NDArray[np.float64]
    """The times of the frames, which increase strictly from 0."""
    fps: float
    variable: bool
    clock: Clock


def measure_rate(seconds: NDArray[np.float64], nominal_fps: float) -> tuple[float, bool]:
    """Return the mean frame rate, and whether the rate varies."""
    if len(seconds) < 2:
        return nominal_fps, False
    steps = np.diff(seconds)
    median_step = float(np.median(steps))
    fps = len(steps) / float(seconds[-1] - seconds[0])
    # Containers that count milliseconds turn a steady 30 fps into steps of 33 and 34.
    variable = bool(np.abs(steps - median_step).max() > max(0.0015, 0.1 * median_step))
    return nominal_fps if not variable and abs(fps / nominal_fps - 1) < 0.01 else fps, variable


def frame_timing(pts: Sequence[int | None] | NDArray[np.int64], tick_seconds: float, nominal_fps: float) -> Timing:
    """Time the frames from their `pts`, given in the decoder's output order, which is right even where they are not."""
    uniform = np.arange(len(pts)) / nominal_fps
    if not isinstance(pts, np.ndarray) and None in pts:
        return Timing(uniform, nominal_fps, False, "absent")
    ticks = np.array(pts, np.int64)
    steps = np.diff(ticks) * tick_seconds
    clock: Clock = "monotonic"
    if (steps <= 0).any():
        moved = np.abs(np.argsort(ticks, kind="stable") - np.arange(len(ticks))).max()
        if len(np.unique(ticks)) == len(ticks) and moved <= _MAX_REORDERING:
            return Timing(uniform, nominal_fps, False, "shuffled")
        clock = "jumping"
        steps[steps <= 0] = np.median(steps[steps > 0]) if (steps > 0).any() else 1 / nominal_fps
        seconds = np.concatenate([[0.0], np.cumsum(steps)])
    else:
        seconds = (ticks - ticks[0]) * tick_seconds
    return Timing(seconds, *measure_rate(seconds, nominal_fps), clock)
