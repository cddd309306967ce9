"""Tells a recording that failed, and is black or frozen, from a good one of a dark or quiet scene."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import Problem
from reelwright.media.conversion import Pixels
from reelwright.media.motion_spots import Spot

FAILURE_CODES = ("black", "frozen")

_REMEDY = "Watch it, and remove it if the recording failed."
_BLACK_LEVEL = 28
_FLAT_LEVELS = 4
_LIGHT_LEVELS = 10
_LIGHT_DEVIATIONS = 8
_STILL_LEVELS = 5
_DRIFT_LEVELS = 2
_OBJECT_LEVELS = 10
_CHANGE_LEVELS = 16
_BLACK_SHARE = 0.5
_FROZEN_SHARE = 0.8
_MIN_ACTIVE_FRAMES = 3
_DRIFTING_SHARE = 0.05
_NOISY_SHARE = 0.02


class FailureDetector:
    """Records each frame's signs of activity that its thumbnail does not show."""

    def __init__(self) -> None:
        self._previous: Pixels | None = None
        self._changed: list[bool] = []
        self._small_objects: list[bool] = []
        self._small_lights: list[bool] = []

    def update(self, thumbnail: Pixels, luma: Pixels, spot: Spot | None) -> None:
        self._changed.append(self._previous is not None and _has_changed(self._previous, luma))
        self._previous = luma
        self._small_objects.append(spot is not None and spot.small and spot.levels >= _OBJECT_LEVELS)
        self._small_lights.append(bool(thumbnail.max() <= _BLACK_LEVEL) and _has_light(luma))

    def problems(self, name: str, thumbnails: Pixels) -> list[Problem]:
        count = len(thumbnails)
        if (black := self._black_frames(thumbnails)) > _BLACK_SHARE * count:
            return [Problem(name, "black", f"{black:,} of its {count:,} frames are black", _REMEDY, "warning")]
        still = _still_range(thumbnails)
        length = still.stop - still.start
        if count > 2 and length >= _FROZEN_SHARE * count and not self._is_live(thumbnails[still], still):
            message = f"the picture stands still for {length:,} of its {count:,} frames"
            return [Problem(name, "frozen", message, _REMEDY, "warning")]
        return []

    def _black_frames(self, thumbnails: Pixels) -> int:
        if sum(self._small_lights) >= min(_MIN_ACTIVE_FRAMES, len(thumbnails)):
            return 0  # It is night, and a light may blink or pass.
        brightest = thumbnails.max((1, 2))
        return int(((brightest <= _BLACK_LEVEL) & (brightest - thumbnails.min((1, 2)) <= _FLAT_LEVELS)).sum())

    def _is_live(self, thumbnails: Pixels, still: slice) -> bool:
        """Return whether a still scene is live: sensor noise changes every frame, and compression only keyframes."""
        return bool(
            np.mean(self._changed[still]) > 0.5
            or sum(self._small_objects[still]) >= _MIN_ACTIVE_FRAMES
            or _drifts(thumbnails)
        )


def _has_changed(previous: Pixels, luma: Pixels) -> bool:
    """Return whether many pixels changed a little, or some a lot."""
    if previous.shape != luma.shape:  # frames are compared at another resolution now
        return False
    difference = np.maximum(luma, previous) - np.minimum(luma, previous)
    return bool(np.count_nonzero(difference) >= _NOISY_SHARE * difference.size or difference.max() >= _CHANGE_LEVELS)


def _has_light(luma: Pixels) -> bool:
    sample = luma[::3, ::3]
    background = float(np.median(sample))
    return bool(luma.max() - background > max(_LIGHT_LEVELS, _LIGHT_DEVIATIONS * np.abs(sample - background).mean()))


def _still_range(thumbnails: Pixels) -> slice:
    """Return the frames that look like the middle one, which any still range that covers most of the video holds."""
    count = len(thumbnails)
    middle = len(thumbnails) // 2
    difference = np.maximum(thumbnails, thumbnails[middle]) - np.minimum(thumbnails, thumbnails[middle])
    moved = np.flatnonzero(difference.max((1, 2)) > _STILL_LEVELS)
    return slice(int(moved[moved < middle].max(initial=-1)) + 1, int(moved[moved > middle].min(initial=count)))


def _drifts(thumbnails: NDArray[Any]) -> bool:
    """Return whether part of the picture keeps changing in one direction, as with clouds or at dusk."""
    early, middle, late = (part.mean(0) for part in np.array_split(thumbnails, 3))
    steady = ((middle - early) * (late - middle) > 0) & (np.abs(late - early) >= _DRIFT_LEVELS)
    return bool(steady.mean() >= _DRIFTING_SHARE)
