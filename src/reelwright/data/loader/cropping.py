"""Crops, scales and flips frames in YUV, so that only the final pixels are converted to RGB."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter

from reelwright.media.picture import Pixels, samples_of

Planes = Sequence[Pixels]
"""Y, U and V at 4:2:0; or, from a lossless pack, R, G and B."""

_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


@dataclass(frozen=True)
class Crop:
    """One for a whole clip: a crop that moved between frames would invent motion."""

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
        least: float = 0.75,
        shape: tuple[int, int] | None = None,
    ) -> Self:
        """Shaped about like what the model sees afterwards: the whole frame, or a crop of this `shape`."""
        draws = rng.random(5).tolist()
        largest = _largest(frame, shape) if shape else frame
        height, width = (
            _even(most * (1 - draw * (1 - least)), side)
            for most, side, draw in zip(largest, frame, draws, strict=False)
        )
        top = int(draws[2] * ((frame[0] - height) // 2 + 1)) * 2
        left = int(draws[3] * ((frame[1] - width) // 2 + 1)) * 2
        return cls(top, left, height, width, may_flip and draws[4] < 0.5)

    @classmethod
    def placed(cls, frame: tuple[int, int], shape: tuple[int, int], share: float, place: tuple[float, float]) -> Self:
        """`place` is how far down and across it lies, from 0 to 1."""
        height, width = (_even(most * share, side) for most, side in zip(_largest(frame, shape), frame, strict=True))
        return cls(
            int(place[0] * (frame[0] - height) / 2) * 2, int(place[1] * (frame[1] - width) / 2) * 2, height, width
        )


def _largest(frame: tuple[int, int], shape: tuple[int, int]) -> tuple[float, float]:
    scale = min(frame[0] / shape[0], frame[1] / shape[1])
    return shape[0] * scale, shape[1] * scale


def _even(length: float, most: int) -> int:
    """In pairs of pixels, which share their colour samples."""
    return min(most, max(2, round(length / 2) * 2))


def planes_of(frame: VideoFrame) -> Planes:
    """Views of the frame's own memory."""
    if (name := frame.format.name) == "rgb24":
        return cv2.split(frame.to_ndarray())  # type: ignore[return-value]
    planes = [samples_of(plane) for plane in frame.planes]
    return [planes[2], planes[0], planes[1]] if name == "gbrp" else planes


def render(frames: Iterable[Planes], places: Sequence[int], crop: Crop | None, size: tuple[int, int]) -> Pixels:
    """uint8 RGB (T, H, W, 3), whose t-th frame is made from `frames[places[t]]`. No crop is the whole frame."""
    clip, slots = np.empty((len(places), *size, 3), np.uint8), dict[int, list[int]]()
    for slot, place in enumerate(places):
        slots.setdefault(place, []).append(slot)
    for place, planes in enumerate(frames):
        if place == 0:
            kind = _FromRgb if planes[1].shape == planes[0].shape else _FromYuv
            draw = kind(crop or Crop(0, 0, *planes[0].shape[:2]), size)
        first, *repeats = slots[place]
        draw(planes, clip[first])
        for slot in repeats:
            clip[slot] = clip[first]
    return clip


class _Scaler:
    """Cuts a crop from planes with a sample for every `unit` pixels, and scales and flips it."""

    def __init__(self, crop: Crop, unit: int, size: Sequence[int]) -> None:
        top, left, rows, columns = (value // unit for value in (crop.top, crop.left, crop.height, crop.width))
        self._cut, (height, width) = np.s_[top : top + rows, left : left + columns], size
        # Bilinear scaling by more than a half skips pixels. Halving averages them, far faster than INTER_AREA.
        self._halvings = []
        while rows > 2 * height or columns > 2 * width:
            halved = rows // 2 if rows > 2 * height else rows, columns // 2 if columns > 2 * width else columns
            self._halvings.append(_bilinear((rows, columns), halved, False))
            rows, columns = halved
        self._last = _bilinear((rows, columns), (height, width), crop.flipped)

    def __call__(self, plane: "cv2.typing.MatLike", target: Pixels) -> None:
        plane = plane[self._cut]
        for halve in self._halvings:
            plane = halve(plane, None)
        self._last(plane, target)


def _bilinear(size: tuple[int, int], wanted: tuple[int, int], flipped: bool) -> Callable[[Any, Pixels | None], Any]:
    """warpAffine takes half the time of resize, unless both sides are exactly halved."""
    down, across, shape = size[0] / wanted[0], size[1] / wanted[1] * (-1 if flipped else 1), wanted[::-1]
    if down == across == 2:
        return lambda plane, target: cv2.resize(plane, shape, target)
    matrix = np.array([[across, 0, across / 2 - 0.5 + size[1] * flipped], [0, down, down / 2 - 0.5]])
    return lambda plane, target: cv2.warpAffine(plane, matrix, shape, target, _BILINEAR, cv2.BORDER_REPLICATE)


class _FromRgb:
    def __init__(self, crop: Crop, size: tuple[int, int]) -> None:
        self._scale = _Scaler(crop, 1, size)

    def __call__(self, planes: Planes, target: Pixels) -> None:
        self._scale(cv2.merge(list(planes)), target)


@functools.lru_cache(16)
def _canvas(height: int, width: int, thread: int) -> tuple[VideoFrame, Planes, VideoReformatter]:
    """Setting up a conversion costs as much as several, so each thread keeps its own."""
    frame = VideoFrame(width, height, "yuv420p")
    return frame, planes_of(frame), VideoReformatter()


class _FromYuv:
    def __init__(self, crop: Crop, size: tuple[int, int]) -> None:
        height, width = (side + side % 2 for side in size)
        self._frame, self._planes, self._reformatter = _canvas(height, width, threading.get_ident())
        colour = _Scaler(crop, 2, self._planes[1].shape)
        self._scalers = _Scaler(crop, 1, (height, width)), colour, colour

    def __call__(self, planes: Planes, target: Pixels) -> None:
        for scale, plane, scaled in zip(self._scalers, planes, self._planes, strict=True):
            scale(plane, scaled)
        # FFmpeg's conversion takes a quarter of the time of OpenCV's.
        picture = self._reformatter.reformat(self._frame, format="rgb24", threads=1).to_ndarray()
        if picture.shape == target.shape:
            target[:] = picture
        else:
            cv2.resize(picture, target.shape[1::-1], dst=target)
