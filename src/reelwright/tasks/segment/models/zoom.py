"""Chooses the crop of a frame that the network looks at, and its scale.

A window around the objects gives small ones more pixels and large ones fewer, and costs less than the whole frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels

Box = tuple[int, int, int, int]
"""A box's left, top, right and bottom. The last two lie outside it."""

MAX_ZOOM = 2.0
_WINDOW_SIDE = 0.85
"""The side of one object's window in the network's pixels, against the short side of a whole frame."""
_MARGIN = 0.3
_MIN_MARGIN = 0.1
_MARGIN_USED = 0.5
_SLACK = 1.8
_PATIENCE = 6
_MULTIPLE = 16
_PADDING = 8
_MIN_WINDOW = 96


def bounding_box(mask: NDArray[np.bool_]) -> Box | None:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (x, y, x + width, y + height) if width else None


def box_margin(box: Box, short_side: float) -> float:
    return max(_MARGIN * math.sqrt(box_area(box)), _MIN_MARGIN * short_side)


def box_area(box: Box) -> int:
    return (box[2] - box[0]) * (box[3] - box[1])


def centre_and_extent(box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    start, stop = np.array(box, float).reshape(2, 2)
    return (start + stop) / 2, stop - start


def window_around(centre: NDArray[np.float64], extent: NDArray[np.float64], margin: float, size: Sequence[int]) -> Box:
    """Returns a window with a margin of that share of the object's size, moved or cut to lie within the frame."""
    limit = np.array(size[::-1])
    sides = np.minimum(np.maximum(extent + 2 * (margin * extent.prod() ** 0.5 + _PADDING), _MIN_WINDOW), limit)
    start = (centre - sides / 2).clip(0, limit - sides)
    left, top, right, bottom = (round(edge) for edge in (*start, *(start + sides)))
    return left, top, right, bottom


def full_frame_scale(size: Sequence[int], short_side: int, zooms: bool) -> float:
    return min(MAX_ZOOM if zooms else 1, short_side / min(size))


@dataclass(frozen=True)
class View:
    box: Box
    size: tuple[int, int]
    """The height and width that it is scaled to."""

    @property
    def region(self) -> tuple[slice, slice]:
        return slice(self.box[1], self.box[3]), slice(self.box[0], self.box[2])

    def crop_frame(self, frame: Pixels) -> Pixels:
        part = frame[self.region]
        interpolation = cv2.INTER_AREA if self.size[0] < len(part) else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(part, self.size[::-1], interpolation=interpolation), np.uint8)

    def crop_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        return cv2.resize(labels[self.region], self.size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def warp_from(self, maps: NDArray[np.float32], source: "View") -> NDArray[np.float32]:
        """Warps maps (N, H, W) from another view to this one, with 0 for what that did not hold."""
        matrix = (source._from_frame() @ np.linalg.inv(self._from_frame()))[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.stack([cv2.warpAffine(plane, matrix, self.size[::-1], flags=flags) for plane in maps]).astype(
            np.float32
        )

    def _from_frame(self) -> NDArray[np.float64]:
        left, top, right, bottom = self.box
        x, y = self.size[1] / (right - left), self.size[0] / (bottom - top)
        return np.array([[x, 0, (0.5 - left) * x - 0.5], [0, y, (0.5 - top) * y - 0.5], [0, 0, 1]])


class Zoom:
    """Keeps a `view` while it fits the objects, as a new one means encoding the previous frame again."""

    def __init__(self, size: Sequence[int], short_side: int, zooms: bool) -> None:
        self._size = size
        self._zooms = zooms
        self._loose_for = 0
        self._scale = full_frame_scale(size, short_side, zooms)
        self.view = self.full_frame = self._scaled_view((0, 0, size[1], size[0]), self._scale)

    def reset(self, boxes: Sequence[Box | None]) -> None:
        """Fits the view to the boxes at once. None stands for a hidden object, which could come back anywhere."""
        self._loose_for = 0
        self.view = self.full_frame
        if self._zooms and all(boxes):
            box = self._enclosing_box(boxes, 1)
            pixels = min(len(boxes) * (_WINDOW_SIDE * min(self.full_frame.size)) ** 2, math.prod(self.full_frame.size))
            self.view = self._scaled_view(box, min(MAX_ZOOM * self._scale, math.sqrt(pixels / box_area(box))))

    def update(self, boxes: Sequence[Box | None]) -> None:
        """Keeps the view unless an object nears its edge, or it has long been too wide."""
        if not self._zooms or not all(boxes):
            self.reset(boxes)
            return
        current = self.view.box
        # An object that is partly hidden looks small for a while, so the window is slow to close in.
        loose = box_area(current) > _SLACK * box_area(self._enclosing_box(boxes, 1))
        self._loose_for = self._loose_for + 1 if loose else 0
        left, top, right, bottom = self._enclosing_box(boxes, _MARGIN_USED)
        outside = left < current[0] or top < current[1] or right > current[2] or bottom > current[3]
        if outside or self._loose_for > _PATIENCE:
            self.reset(boxes)

    def _enclosing_box(self, boxes: Sequence[Box | None], share: float) -> Box:
        grown = [
            np.add(box, share * box_margin(box, min(self._size)) * np.array([-1, -1, 1, 1])) for box in boxes if box
        ]
        left, top = np.floor(np.min(grown, 0))[:2]
        right, bottom = np.ceil(np.max(grown, 0))[2:]
        return max(0, int(left)), max(0, int(top)), min(self._size[1], int(right)), min(self._size[0], int(bottom))

    def _scaled_view(self, box: Box, scale: float) -> View:
        multiple = _MULTIPLE if self._zooms else 1
        height, width = (
            multiple * max(1, round(side * scale / multiple)) for side in (box[3] - box[1], box[2] - box[0])
        )
        return View(box, (height, width))
