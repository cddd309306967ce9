"""Draws the path of each object's centre over one frame."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from reelwright.io.files import WriteTarget, atomic_path
from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.outputs.regions import Region
from reelwright.tasks.segment.part import Part

_LONG_SIDE = 1280
_SUPERSAMPLING = 2
"""It is drawn this many times as large, and shrunk to smooth the lines. The sizes below are of the large one."""
_LINE = 5
_RADIUS = 12
_FONT_SIZE = 32
_ROW = 52
_LEGEND_COLUMN = 250
_MIN_WIDTH = 1300

_Point = tuple[int, int]


class PathPicture:
    """Takes the frames in turn. It keeps a canvas and no points, so its memory is fixed."""

    def __init__(self, part: Part, objects: Sequence[int], colours: NDArray[np.uint8], shown: int) -> None:
        """`shown` is the number of the frame that lies under the paths."""
        self._part = part
        self._objects = objects
        self._colours = colours
        self._shown = shown
        height, width = (max(1, side * _LONG_SIDE // max(part.video.shown_size)) for side in part.video.shown_size)
        self._lines = np.zeros((height * _SUPERSAMPLING, width * _SUPERSAMPLING), np.uint8)
        """The id of the object whose path last crossed each pixel."""
        self._frame = np.zeros((*part.size, 3), np.uint8)
        self._first: dict[int, _Point] = {}
        self._last: dict[int, _Point] = {}
        self._previous: dict[int, _Point] = {}
        """The objects of the frame before. Any other has been away, so no line leads to it."""

    def add(self, number: int, frame: Pixels, regions: Sequence[Region]) -> None:
        if number == self._shown:
            self._frame[:] = frame
        down, across = (self._lines.shape[axis] / self._part.size[axis] for axis in (0, 1))
        points = {one.id: (int((one.centre[0] + 0.5) * across), int((one.centre[1] + 0.5) * down)) for one in regions}
        for object_, point in points.items():
            cv2.line(self._lines, self._previous.get(object_, point), point, [object_], _LINE)
        self._first = points | self._first
        self._last |= points
        self._previous = points

    def save(self, target: WriteTarget) -> None:
        height, width = self._lines.shape
        whole_width = max(width, _MIN_WIDTH)
        columns = whole_width // _LEGEND_COLUMN
        rows = 2 + math.ceil(len(self._objects) / columns)
        image = Image.new("RGB", (whole_width, height + (rows * 2 + 1) * _ROW // 2), "white")
        image.paste(self._paths())
        draw = ImageDraw.Draw(image)
        font = ImageFont.load_default(_FONT_SIZE)
        left = _ROW // 2
        top = height + _ROW * 3 // 4
        draw.text((left, top), self._caption(), "black", font, "lm")
        for column, (words, is_ring) in enumerate([("first seen", True), ("last seen", False)]):
            x = left + column * _LEGEND_COLUMN
            _mark(draw, (x + _RADIUS, top + _ROW), (90, 90, 90), is_ring)
            draw.text((x + 3 * _RADIUS + 8, top + _ROW), words, "black", font, "lm")
        for place, object_ in enumerate(self._objects):
            x = left + place % columns * _LEGEND_COLUMN
            y = top + (2 + place // columns) * _ROW
            draw.rectangle((x, y - _RADIUS, x + 2 * _RADIUS, y + _RADIUS), self._colour(object_), "black", 2)
            draw.text((x + 3 * _RADIUS + 8, y), f"object {object_}", "black", font, "lm")
        with atomic_path(target) as partial:
            image.reduce(_SUPERSAMPLING).save(partial, "JPEG", quality=92, subsampling=0)

    def _paths(self) -> Image.Image:
        """Draw the lines on the faded frame. Each has an edge that sets it off, whatever its colour."""
        faded = np.asarray(cv2.addWeighted(self._frame, 0.65, self._frame, 0, 60))
        pixels = np.asarray(cv2.resize(faded, self._lines.shape[::-1]), np.uint8)
        edges = np.asarray(cv2.dilate(self._lines, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))), np.uint8)
        for layer, colours in (edges, _contrasting(self._colours)), (self._lines, self._colours):
            drawn = layer > 0
            pixels[drawn] = colours[layer[drawn]]
        image = Image.fromarray(pixels)
        draw = ImageDraw.Draw(image)
        font = ImageFont.load_default(_FONT_SIZE)
        for object_, (x, y) in self._last.items():
            _mark(draw, self._first[object_], self._colour(object_), True)
            _mark(draw, (x, y), self._colour(object_), False)
            side, anchor = (1, "lm") if x < image.width - 3 * _FONT_SIZE else (-1, "rm")
            place = x + side * 2 * _RADIUS, min(max(y, _FONT_SIZE // 2), image.height - _FONT_SIZE // 2)
            draw.text(place, str(object_), "black", font, anchor, stroke_width=4, stroke_fill="white")
        return image

    def _colour(self, object_: int) -> tuple[int, ...]:
        return tuple(self._colours[object_].tolist())

    def _caption(self) -> str:
        frames = self._part.frames
        video = self._part.video
        times = f" ({video.timestamps[frames[0]]:.2f} to {video.timestamps[frames[-1]]:.2f} s)" if video.timed else ""
        return f"Frames {frames[0]} to {frames[-1]}{times}, over frame {self._shown}"


def _contrasting(colours: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return white for each dark colour, and black for each light one."""
    is_dark = colours @ np.array([0.3, 0.59, 0.11]) < 150
    return np.where(is_dark[..., None], np.uint8(255), np.zeros(3, np.uint8))


def _mark(draw: ImageDraw.ImageDraw, centre: _Point, colour: tuple[int, ...], is_ring: bool) -> None:
    edge = tuple(_contrasting(np.array(colour, np.uint8)).tolist())
    x, y = centre
    for radius, fill in [(_RADIUS + 2, edge), (_RADIUS, colour), (_RADIUS - _LINE, edge if is_ring else colour)]:
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill)
