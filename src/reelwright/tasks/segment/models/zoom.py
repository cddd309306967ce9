"""Which part of a frame the network looks at, and how closely.

A window around the objects gives small ones more pixels and large ones fewer, and costs less than the whole frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.picture import Pixels

Box = tuple[int, int, int, int]
"""Left, top, right and bottom; the last two lie outside."""

MOST_ZOOM = 2.0
_WINDOW_SIDE = 0.85
"""The side of one object's window in the network's pixels, against the short side of a whole frame."""
_MARGIN, _LEAST_MARGIN, _MARGIN_USED = 0.3, 0.1, 0.5
_SLACK, _PATIENCE = 1.8, 6
_MULTIPLE = 16


def box_of(mask: NDArray[np.bool_]) -> Box | None:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (x, y, x + width, y + height) if width else None


def margin_of(box: Box, short_side: float) -> float:
    return max(_MARGIN * math.sqrt(area_of(box)), _LEAST_MARGIN * short_side)


def area_of(box: Box) -> int:
    return (box[2] - box[0]) * (box[3] - box[1])


def whole_scale(size: Sequence[int], short_side: int) -> float:
    return min(MOST_ZOOM, short_side / min(size))


@dataclass(frozen=True)
class View:
    box: Box
    size: tuple[int, int]
    """The height and width that it is scaled to."""

    @property
    def rows(self) -> slice:
        return slice(self.box[1], self.box[3])

    @property
    def columns(self) -> slice:
        return slice(self.box[0], self.box[2])

    def cut(self, frame: Pixels) -> Pixels:
        part = frame[self.rows, self.columns]
        how = cv2.INTER_AREA if self.size[0] < len(part) else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(part, self.size[::-1], interpolation=how), np.uint8)

    def cut_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        return cv2.resize(labels[self.rows, self.columns], self.size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def carried_over(self, maps: NDArray[np.float32], source: "View") -> NDArray[np.float32]:
        """Maps (N, H, W) of another view, with 0 for what that did not hold."""
        matrix = (source._from_frame() @ np.linalg.inv(self._from_frame()))[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.stack([cv2.warpAffine(one, matrix, self.size[::-1], flags=flags) for one in maps]).astype(np.float32)

    def _from_frame(self) -> NDArray[np.float64]:
        left, top, right, bottom = self.box
        x, y = self.size[1] / (right - left), self.size[0] / (bottom - top)
        return np.array([[x, 0, (0.5 - left) * x - 0.5], [0, y, (0.5 - top) * y - 0.5], [0, 0, 1]])


class Zoom:
    """`view` stays while it fits the objects, since the previous frame has to be encoded again for a new one."""

    def __init__(self, size: Sequence[int], short_side: int, zooms: bool) -> None:
        self._size, self._zooms, self._loose_for = size, zooms, 0
        self._scale = whole_scale(size, short_side) if zooms else min(1, short_side / min(size))
        self.view = self.whole = self._scaled((0, 0, size[1], size[0]), self._scale)

    def jump(self, boxes: Sequence[Box | None]) -> None:
        """None stands for an object that is not to be seen, and so could come back anywhere."""
        self._loose_for, self.view = 0, self.whole
        if self._zooms and all(boxes):
            box = self._around(boxes, 1)
            pixels = min(len(boxes) * (_WINDOW_SIDE * min(self.whole.size)) ** 2, math.prod(self.whole.size))
            self.view = self._scaled(box, min(MOST_ZOOM * self._scale, math.sqrt(pixels / area_of(box))))

    def follow(self, boxes: Sequence[Box | None]) -> None:
        if not self._zooms or not all(boxes):
            return self.jump(boxes)
        needed, held = self._around(boxes, _MARGIN_USED), self.view.box
        # An object that is partly hidden looks small for a while, so the window is slow to close in.
        self._loose_for = (self._loose_for + 1) * (area_of(held) > _SLACK * area_of(self._around(boxes, 1)))
        outside = needed[0] < held[0] or needed[1] < held[1] or needed[2] > held[2] or needed[3] > held[3]
        return self.jump(boxes) if outside or self._loose_for > _PATIENCE else None

    def _around(self, boxes: Sequence[Box | None], share: float) -> Box:
        grown = [
            np.add(box, share * margin_of(box, min(self._size)) * np.array([-1, -1, 1, 1])) for box in boxes if box
        ]
        (left, top, _, _), (_, _, right, bottom) = np.floor(np.min(grown, 0)), np.ceil(np.max(grown, 0))
        return max(0, int(left)), max(0, int(top)), min(self._size[1], int(right)), min(self._size[0], int(bottom))

    def _scaled(self, box: Box, scale: float) -> View:
        multiple = _MULTIPLE if self._zooms else 1
        height, width = (
            multiple * max(1, round(side * scale / multiple)) for side in (box[3] - box[1], box[2] - box[0])
        )
        return View(box, (height, width))
