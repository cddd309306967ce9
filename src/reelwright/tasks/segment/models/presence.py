"""Keeps FEELVOS from taking a speck of background for an object that is away, and growing it frame by frame."""

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.search import colour_likeness, colour_shares
from reelwright.tasks.segment.models.zoom import Box, bounding_box, box_margin

_SPECK = 0.03
_WHOLE = 0.5
"""Both are shares of the object's usual area."""
_SAME_COLOURS = 0.75


class Presence:
    """Knows one object's last place, its usual area and its colours, from a true mask onwards."""

    def __init__(self, frame: Pixels, mask: NDArray[np.bool_]) -> None:
        self._box: Box | None = bounding_box(mask)
        self._area = float(np.count_nonzero(mask))
        self._colours = colour_shares(frame[mask])

    def hide(self) -> None:
        self._box = None

    def confirmed(self, frame: Pixels, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Returns all of the next mask if it continues the last, and else only the pieces that look like the object."""
        if mask.any() and not self._continues(frame, mask):
            _, pieces, sizes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
            large = np.flatnonzero(sizes[1:, cv2.CC_STAT_AREA] >= _SPECK * self._area) + 1
            mask = np.isin(pieces, [piece for piece in large if self._has_its_colours(frame[pieces == piece])])
        self._box = bounding_box(mask)
        if area := np.count_nonzero(mask):
            self._area = max(float(area), 0.98 * self._area)
        if area > _WHOLE * self._area:
            self._colours = 0.8 * self._colours + 0.2 * colour_shares(frame[mask])
        return mask

    def _continues(self, frame: Pixels, mask: NDArray[np.bool_]) -> bool:
        if self._box is None:
            return False
        margin = round(box_margin(self._box, min(mask.shape)))
        left, top, right, bottom = self._box
        near = np.count_nonzero(mask[max(0, top - margin) : bottom + margin, max(0, left - margin) : right + margin])
        return bool(near >= _SPECK * self._area or (near and self._has_its_colours(frame[mask])))

    def _has_its_colours(self, pixels: Pixels) -> bool:
        return colour_likeness(colour_shares(pixels), self._colours) > _SAME_COLOURS
