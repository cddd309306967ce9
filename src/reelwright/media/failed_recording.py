"""Tells a recording that failed, and is black or frozen, from a sound one of a dark or quiet scene."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import Problem
from reelwright.media.picture import Pixels
from reelwright.media.spots import Spot

FAILURE_CODES = ("black", "frozen")

_REMEDY = "Watch it, and remove it if the recording failed."
_BLACK_LEVEL, _FLAT_LEVELS = 28, 4
_LIGHT_LEVELS, _LIGHT_DEVIATIONS = 10, 8
_STILL_LEVELS, _DRIFT_LEVELS, _OBJECT_LEVELS, _STIR_LEVELS = 5, 2, 10, 16
_BLACK_SHARE, _FROZEN_SHARE = 0.5, 0.8
_FEWEST_SIGNS = 3
_DRIFTING_SHARE, _NOISY_SHARE = 0.05, 0.02


class FailureWatch:
    """Notes each frame's signs of life that its thumbnail does not show."""

    def __init__(self) -> None:
        self._previous: Pixels | None = None
        self._stirs: list[bool] = []
        self._small_objects: list[bool] = []
        self._small_lights: list[bool] = []

    def see(self, thumbnail: Pixels, luma: Pixels, spot: Spot | None) -> None:
        self._stirs.append(self._previous is not None and _stirred(self._previous, luma))
        self._previous = luma
        self._small_objects.append(spot is not None and spot.small and spot.levels >= _OBJECT_LEVELS)
        self._small_lights.append(bool(thumbnail.max() <= _BLACK_LEVEL) and _has_a_light(luma))

    def problems(self, name: str, thumbnails: Pixels) -> list[Problem]:
        count = len(thumbnails)
        if (black := self._black_frames(thumbnails)) > _BLACK_SHARE * count:
            return [Problem(name, "black", f"{black:,} of its {count:,} frames are black", _REMEDY, "warning")]
        still = _still_stretch(thumbnails)
        length = still.stop - still.start
        if count > 2 and length >= _FROZEN_SHARE * count and not self._lives(thumbnails[still], still):
            message = f"the picture stands still for {length:,} of its {count:,} frames"
            return [Problem(name, "frozen", message, _REMEDY, "warning")]
        return []

    def _black_frames(self, thumbnails: Pixels) -> int:
        if sum(self._small_lights) >= min(_FEWEST_SIGNS, len(thumbnails)):
            return 0  # It is night, and a light may blink or pass.
        brightest = thumbnails.max((1, 2))
        return int(((brightest <= _BLACK_LEVEL) & (brightest - thumbnails.min((1, 2)) <= _FLAT_LEVELS)).sum())

    def _lives(self, thumbnails: Pixels, still: slice) -> bool:
        """Compression stirs a frozen picture at its keyframes. A sensor's noise stirs a live one all the time."""
        return bool(
            np.mean(self._stirs[still]) > 0.5 or sum(self._small_objects[still]) >= _FEWEST_SIGNS or _drifts(thumbnails)
        )


def _stirred(previous: Pixels, luma: Pixels) -> bool:
    """Return whether many pixels changed a little, or some a lot."""
    if previous.shape != luma.shape:  # the picture is looked at more closely, or no longer
        return False
    apart = np.maximum(luma, previous) - np.minimum(luma, previous)
    return bool(np.count_nonzero(apart) >= _NOISY_SHARE * apart.size or apart.max() >= _STIR_LEVELS)


def _has_a_light(luma: Pixels) -> bool:
    sample = luma[::3, ::3]
    ground = float(np.median(sample))
    return bool(luma.max() - ground > max(_LIGHT_LEVELS, _LIGHT_DEVIATIONS * np.abs(sample - ground).mean()))


def _still_stretch(thumbnails: Pixels) -> slice:
    """Return the frames that look like the middle one, which a still stretch of most of the video must hold."""
    count, middle = len(thumbnails), len(thumbnails) // 2
    apart = np.maximum(thumbnails, thumbnails[middle]) - np.minimum(thumbnails, thumbnails[middle])
    moved = np.flatnonzero(apart.max((1, 2)) > _STILL_LEVELS)
    return slice(int(moved[moved < middle].max(initial=-1)) + 1, int(moved[moved > middle].min(initial=count)))


def _drifts(thumbnails: NDArray[Any]) -> bool:
    """Return whether part of the picture keeps changing in one direction, as with clouds or at dusk."""
    early, middle, late = (part.mean(0) for part in np.array_split(thumbnails, 3))
    steady = ((middle - early) * (late - middle) > 0) & (np.abs(late - early) >= _DRIFT_LEVELS)
    return bool(steady.mean() >= _DRIFTING_SHARE)
