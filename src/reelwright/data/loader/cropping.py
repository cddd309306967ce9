"""Crops, scales and flips frames in YUV, so that only the final pixels are converted to RGB."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from av.video.format import VideoFormat
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter

from reelwright.media.conversion import Pixels, plane_to_ndarray

Planes = Sequence[Pixels]
"""These are Y, U and V at 4:2:0, or R, G and B from a lossless pack."""

_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_RGB: Any = VideoFormat("rgb24")  # PyAV would look the name up at each call
_GROUP = 4
"""Frames are scaled as the channels of one picture, since OpenCV takes less than twice as long for four as for one."""
_MAX_GROUPED_SHRINKING = 1.75
"""Frames with more than this many times the result's pixels take longer to merge than that saves."""


@dataclass(frozen=True)
class Crop:
    """The part of the frame that a whole clip shows. A crop that moved between frames would invent motion."""

    top: int
    left: int
    height: int
    width: int
    flipped: bool = False

    @classmethod
    def random(
        cls,
        frame: tuple[int, int],
        rng: np.random.Generator,
        may_flip: bool,
        min_share: float = 0.75,
        shape: tuple[int, int] | None = None,
    ) -> Self:
        """Draw a crop that is shaped about like what the model sees in evaluation: the whole frame, or `shape`."""
        uniforms = rng.random(5).tolist()
        largest = largest_fit(frame, shape) if shape else frame
        height, width = (
            _even(limit * (1 - draw * (1 - min_share)), side)
            for limit, side, draw in zip(largest, frame, uniforms, strict=False)
        )
        top = int(uniforms[2] * ((frame[0] - height) // 2 + 1)) * 2
        left = int(uniforms[3] * ((frame[1] - width) // 2 + 1)) * 2
        return cls(top, left, height, width, may_flip and uniforms[4] < 0.5)

    @classmethod
    def placed(
        cls, frame: tuple[int, int], shape: tuple[int, int], share: float, position: tuple[float, float]
    ) -> Self:
        """Return a fixed crop. `position` is how far down and across it lies, from 0 to 1."""
        height, width = (
            _even(limit * share, side) for limit, side in zip(largest_fit(frame, shape), frame, strict=True)
        )
        top = int(position[0] * (frame[0] - height) / 2) * 2
        left = int(position[1] * (frame[1] - width) / 2) * 2
        return cls(top, left, height, width)

    def rescaled(self, frame: tuple[int, int], new_frame: tuple[int, int]) -> Self:
        """Return the same part of the frame at another size, to the nearest pair of pixels."""
        down = new_frame[0] / frame[0]
        across = new_frame[1] / frame[1]
        height = _even(self.height * down, new_frame[0])
        width = _even(self.width * across, new_frame[1])
        top = min(round(self.top * down / 2) * 2, new_frame[0] - height)
        left = min(round(self.left * across / 2) * 2, new_frame[1] - width)
        return type(self)(top, left, height, width, self.flipped)


def largest_fit(frame: tuple[int, int], shape: tuple[int, int]) -> tuple[float, float]:
    scale = min(frame[0] / shape[0], frame[1] / shape[1])
    return shape[0] * scale, shape[1] * scale


def _even(length: float, limit: int) -> int:
    """Round to pairs of pixels, which share their chroma samples."""
    return min(limit, max(2, round(length / 2) * 2))


def frame_planes(frame: VideoFrame) -> Planes:
    """Return the frame's planes, as views of its memory unless it is packed RGB."""
    if (name := frame.format.name) == "rgb24":
        return cv2.split(frame.to_ndarray())  # type: ignore[return-value]
    planes = [plane_to_ndarray(plane) for plane in frame.planes]
    return [planes[2], planes[0], planes[1]] if name == "gbrp" else planes


def padded_planes(frame: VideoFrame) -> Planes:
    """Return a packed frame's planes with the padding of their rows. They render faster, but need a crop."""
    buffers: Sequence[Any] = frame.planes
    planes = [np.ndarray((plane.height, plane.line_size), np.uint8, plane) for plane in buffers]
    return [planes[2], planes[0], planes[1]] if frame.format.name == "gbrp" else planes


def render(
    frames: Iterable[Planes],
    positions: Sequence[int],
    crop: Crop | None,
    size: tuple[int, int],
    out: Pixels | None = None,
) -> Pixels:
    """Return uint8 RGB (T, H, W, 3), whose t-th frame is `frames[positions[t]]`. With no crop it shows all of it."""
    clip = np.empty((len(positions), *size, 3), np.uint8) if out is None else out
    slots: dict[int, list[int]] = {}
    for slot, position in enumerate(positions):
        slots.setdefault(position, []).append(slot)
    remaining = iter(frames)
    first = next(remaining)
    luma, chroma, _ = first
    make_renderer = _rgb_renderer if chroma.shape == luma.shape else _YuvRenderer
    draw = make_renderer(crop or Crop(0, 0, *luma.shape[:2]), size)
    grouped = luma.size <= _MAX_GROUPED_SHRINKING * math.prod(size)
    groups = _groups(itertools.chain([first], remaining), _GROUP if grouped else 1)
    for position, picture in enumerate(itertools.chain.from_iterable(map(draw, groups))):
        for slot in slots[position]:
            clip[slot] = picture
    return clip


def _groups(frames: Iterator[Planes], count: int) -> Iterator[list[Planes]]:
    """Yield full groups, and then each frame that is left over by itself."""
    while len(group := list(itertools.islice(frames, count))) == count:
        yield group
    yield from ([planes] for planes in group)


class _Scaler:
    """Cuts a crop from planes with a sample for every `subsampling` pixels, and scales and flips it."""

    def __init__(self, crop: Crop, subsampling: int, size: Sequence[int]) -> None:
        top, left, rows, columns = (value // subsampling for value in (crop.top, crop.left, crop.height, crop.width))
        self.rows = slice(top, top + rows)
        self._columns = np.s_[:, left : left + columns]
        height, width = size
        # Bilinear scaling by more than a half skips pixels. Halving averages them, far faster than INTER_AREA.
        self._halvings = []
        while rows > 2 * height or columns > 2 * width:
            halved = rows // 2 if rows > 2 * height else rows, columns // 2 if columns > 2 * width else columns
            self._halvings.append(_bilinear((rows, columns), halved, False))
            rows, columns = halved
        self._last = _bilinear((rows, columns), (height, width), crop.flipped)

    def __call__(self, plane: "cv2.typing.MatLike", target: Pixels | None = None) -> Pixels:
        """Scale the part of a plane that `rows` selects."""
        plane = plane[self._columns]
        for halve in self._halvings:
            plane = halve(plane, None)
        scaled: Pixels = self._last(plane, target)
        return scaled


def _bilinear(size: tuple[int, int], new_size: tuple[int, int], flipped: bool) -> Callable[[Any, Pixels | None], Any]:
    """Return a scaling function. warpAffine takes half the time of resize, unless both sides are exactly halved."""
    y_scale = size[0] / new_size[0]
    x_scale = size[1] / new_size[1] * (-1 if flipped else 1)
    shape = new_size[::-1]
    if y_scale == x_scale == 2:
        return lambda plane, target: cv2.resize(plane, shape, target)
    matrix = np.array([[x_scale, 0, x_scale / 2 - 0.5 + size[1] * flipped], [0, y_scale, y_scale / 2 - 0.5]])
    return lambda plane, target: cv2.warpAffine(plane, matrix, shape, target, _BILINEAR, cv2.BORDER_REPLICATE)


def _rgb_renderer(crop: Crop, size: tuple[int, int]) -> Callable[[list[Planes]], Iterable[Pixels]]:
    scale = _Scaler(crop, 1, size)
    return lambda group: (scale(cv2.merge([plane[scale.rows] for plane in planes])) for planes in group)


class _Canvas:
    """Holds scaled frames one above another, and converts them to RGB together."""

    def __init__(self, count: int, height: int, width: int) -> None:
        self._frame = VideoFrame(width, count * height, "yuv420p")
        self._reformatter = VideoReformatter()
        self._shape = count, height, width, 3
        self._planes = [np.split(plane, count) for plane in frame_planes(self._frame)]
        self._scaled = [np.empty((*planes[0].shape, count), np.uint8) for planes in self._planes]
        self._merged = np.empty(0, np.uint8)

    def draw(self, group: list[Planes], scalers: Sequence[_Scaler]) -> None:
        for number, (scale, targets, scaled) in enumerate(zip(scalers, self._planes, self._scaled, strict=True)):
            planes = [planes[number][scale.rows] for planes in group]
            if len(group) == 1:
                scale(planes[0], targets[0])
            else:
                cv2.split(scale(self._merge(planes), scaled), targets)

    def _merge(self, planes: list[Pixels]) -> "cv2.typing.MatLike":
        if len(self._merged) <= (size := planes[0].size * len(planes)):
            self._merged = np.empty(size + 1, np.uint8)
        # The memory is unaligned, as OpenCV writes aligned memory past the processor's cache.
        return cv2.merge(planes, self._merged[1 : size + 1].reshape(*planes[0].shape, -1))

    def rgb(self) -> Pixels:
        # FFmpeg's conversion takes half the time of OpenCV's.
        plane: Any = self._reformatter.reformat(self._frame, format=_RGB, threads=1).planes[0]
        return np.ndarray(self._shape, np.uint8, plane, 0, (self._shape[1] * plane.line_size, plane.line_size, 3, 1))


@functools.lru_cache(16)
def _canvas(count: int, height: int, width: int, thread: int) -> _Canvas:
    """Return the thread's canvas. Setting up a conversion costs as much as running several."""
    return _Canvas(count, height, width)


class _YuvRenderer:
    def __init__(self, crop: Crop, size: tuple[int, int]) -> None:
        self._size = size
        height, width = self._even_size = size[0] + size[0] % 2, size[1] + size[1] % 2
        chroma = _Scaler(crop, 2, (height // 2, width // 2))
        self._scalers = _Scaler(crop, 1, (height, width)), chroma, chroma

    def __call__(self, group: list[Planes]) -> Iterable[Pixels]:
        canvas = _canvas(len(group), *self._even_size, threading.get_ident())
        canvas.draw(group, self._scalers)
        if self._size == self._even_size:
            return canvas.rgb()
        return (cv2.resize(picture, self._size[::-1]) for picture in canvas.rgb())  # type: ignore[misc]
