"""Tells a recording that failed, and is black or frozen, from a good one of a dark or quiet scene."""

import numpy as np

from reelwright.io.errors import Problem
from reelwright.io.spool import Spool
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
        self._changed = bytearray()
        self._small_objects = bytearray()
        self._small_lights = 0
        self._black = 0

    def update(self, thumbnail: Pixels, luma: Pixels, spot: Spot | None) -> None:
        self._changed.append(self._previous is not None and _has_changed(self._previous, luma))
        self._previous = luma
        self._small_objects.append(spot is not None and spot.small and spot.levels >= _OBJECT_LEVELS)
        if (brightest := thumbnail.max()) <= _BLACK_LEVEL:
            self._small_lights += _has_light(luma)
            self._black += bool(brightest - thumbnail.min() <= _FLAT_LEVELS)

    def problems(self, name: str, thumbnails: Spool) -> list[Problem]:
        count = len(thumbnails)
        is_night = self._small_lights >= min(_MIN_ACTIVE_FRAMES, count)  # a light blinks or passes
        if self._black > _BLACK_SHARE * count and not is_night:
            return [Problem(name, "black", f"{self._black:,} of its {count:,} frames are black", _REMEDY, "warning")]
        still = _still_range(thumbnails)
        if count > 2 and len(still) >= _FROZEN_SHARE * count and not self._is_live(thumbnails, still):
            message = f"the picture stands still for {len(still):,} of its {count:,} frames"
            return [Problem(name, "frozen", message, _REMEDY, "warning")]
        return []

    def _is_live(self, thumbnails: Spool, still: range) -> bool:
        """Return whether a still scene is live: sensor noise changes every frame, and compression only keyframes."""
        return (
            self._changed.count(1, still.start, still.stop) > len(still) / 2
            or self._small_objects.count(1, still.start, still.stop) >= _MIN_ACTIVE_FRAMES
            or _drifts(thumbnails, still)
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


def _still_range(thumbnails: Spool) -> range:
    """Return the frames that look like the middle one, which any still range that covers most of the video holds."""
    middle = len(thumbnails) // 2
    picture = thumbnails.read(middle, middle + 1)
    levels = [(np.maximum(chunk, picture) - np.minimum(chunk, picture)).max((1, 2)) for chunk in thumbnails.chunks()]
    moved = np.flatnonzero(np.concatenate(levels) > _STILL_LEVELS)
    return range(moved[moved < middle].max(initial=-1) + 1, moved[moved > middle].min(initial=len(thumbnails)))


def _drifts(thumbnails: Spool, rows: range) -> bool:
    """Return whether part of the picture keeps changing in one direction, as with clouds or at dusk."""
    thirds = [range(part[0], part[-1] + 1) for part in np.array_split(np.arange(rows.start, rows.stop), 3)]
    early, middle, late = (np.sum([one.sum(0) for one in thumbnails.chunks(part)], 0) / len(part) for part in thirds)
    steady = ((middle - early) * (late - middle) > 0) & (np.abs(late - early) >= _DRIFT_LEVELS)
    return bool(steady.mean() >= _DRIFTING_SHARE)
