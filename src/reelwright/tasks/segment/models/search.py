"""Chooses where to look for an object that is out of sight: at its colours, where the picture has changed."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.zoom import Box

Pair = NDArray[np.float64]
"""An x and a y, or a width and a height, in the frame's pixels."""

_LEVELS = 8
_CELLS_ACROSS_OBJECT = 4
_MOST_CELLS = 320 * 180
_FULL_CHANGE = 48
"""A place whose colour has changed by this much since it was searched is as good as never seen."""
_STALE_AFTER = 20
"""So is one after this many frames. Age goes on counting, so that each place has its turn when the camera moves."""
_OLDEST = 255
_ANY_COLOUR = 0.1
"""The weight of a colour that the object did not have, since the light may change."""
_WORTH_A_LOOK = 0.15


def _bins(pixels: Pixels) -> NDArray[np.intp]:
    levels = pixels.astype(np.intp) * _LEVELS // 256
    return (levels[..., 0] * _LEVELS + levels[..., 1]) * _LEVELS + levels[..., 2]


def colour_shares(pixels: Pixels) -> NDArray[np.float64]:
    """Returns the histogram of pixels (..., 3), which sums to 1 if there are any."""
    bins = _bins(pixels).ravel()
    return np.bincount(bins, minlength=_LEVELS**3) / max(1, len(bins))


def colour_likeness(one: NDArray[np.float64], other: NDArray[np.float64]) -> float:
    """Returns the Bhattacharyya coefficient of two histograms, from 0 to 1."""
    return float(np.sqrt(one * other).sum())


class Search:
    """Lasts for one absence. It remembers what each place looked like when it was last searched."""

    def __init__(self, frame: Pixels, colours: NDArray[np.float64], centre: Pair, extent: Pair) -> None:
        height, width = frame.shape[:2]
        cell = max(1, extent.min() / _CELLS_ACROSS_OBJECT, math.sqrt(height * width / _MOST_CELLS))
        self._size = math.ceil(width / cell), math.ceil(height / cell)
        self._scale = np.divide(self._size, (width, height))
        self._colours = colours
        self._centre = centre * self._scale
        self._extent = np.ceil(extent * self._scale).astype(int)
        self._seen = self._now = self._shrink(frame)
        self._ages = np.full(self._size[::-1], _STALE_AFTER, np.int16)
        self.frames = 0
        """How long the object has been away."""

    def _shrink(self, frame: Pixels) -> Pixels:
        return np.asarray(cv2.resize(frame, self._size, interpolation=cv2.INTER_AREA), np.uint8)

    def best_place(self, frame: Pixels, taken: NDArray[np.bool_]) -> Pair | None:
        """Takes the next frame and the other objects' pixels. Returns a centre, if any place is worth a look."""
        self.frames += 1
        self._ages += self._ages < _OLDEST
        self._now = self._shrink(frame)
        own = (self._colours / (self._colours + colour_shares(self._now) + 1e-6)) ** 2
        unseen = (cv2.absdiff(self._now, self._seen).max(2) / _FULL_CHANGE).clip(max=1) + self._ages / _STALE_AFTER
        free = cv2.resize(taken.view(np.uint8), self._size, interpolation=cv2.INTER_NEAREST) == 0
        worth = cv2.blur((own[_bins(self._now)] + _ANY_COLOUR) * unseen * free, tuple(self._extent))
        if worth.max() < _WORTH_A_LOOK:
            return None
        # Places near the last sighting come first, and count for less as time passes.
        rows, columns = np.indices(worth.shape)
        distance = np.hypot(columns - self._centre[0], rows - self._centre[1]) / self._extent.max() / self.frames
        row, column = np.unravel_index((worth * (1 + 2 / (1 + distance))).argmax(), worth.shape)
        return (np.array([column, row]) + 0.5) / self._scale

    def rule_out(self, box: Box, pause: int = 0) -> None:
        """Notes that the object is not in the box. The place begins to age only after `pause` frames."""
        left, top, right, bottom = np.round(np.multiply(box, np.tile(self._scale, 2))).astype(int)
        self._seen[top:bottom, left:right] = self._now[top:bottom, left:right]
        self._ages[top:bottom, left:right] = np.minimum(self._ages[top:bottom, left:right], -pause)
