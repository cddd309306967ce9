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

from reelwright.media.conversion import Pixels, plane_to_ndarray

Planes = Sequence[Pixels]
"""These are Y, U and V at 4:2:0, or R, G and B from a lossless pack."""

_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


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
        largest = _largest_fit(frame, shape) if shape else frame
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
            _even(limit * share, side) for limit, side in zip(_largest_fit(frame, shape), frame, strict=True)
        )
        top = int(position[0] * (frame[0] - height) / 2) * 2
        left = int(position[1] * (frame[1] - width) / 2) * 2
        return cls(top, left, height, width)


def _largest_fit(frame: tuple[int, int], shape: tuple[int, int]) -> tuple[float, float]:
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


def render(frames: Iterable[Planes], positions: Sequence[int], crop: Crop | None, size: tuple[int, int]) -> Pixels:
    """Return uint8 RGB (T, H, W, 3), whose t-th frame is `frames[positions[t]]`. With no crop it shows all of it."""
    clip = np.empty((len(positions), *size, 3), np.uint8)
    slots: dict[int, list[int]] = {}
    for slot, position in enumerate(positions):
        slots.setdefault(position, []).append(slot)
    for position, planes in enumerate(frames):
        if position == 0:
            make_renderer = _rgb_renderer if planes[1].shape == planes[0].shape else _YuvRenderer
            draw = make_renderer(crop or Crop(0, 0, *planes[0].shape[:2]), size)
        first, *repeats = slots[position]
        draw(planes, clip[first])
        for slot in repeats:
            clip[slot] = clip[first]
    return clip


class _Scaler:
    """Cuts a crop from planes with a sample for every `subsampling` pixels, and scales and flips it."""

    def __init__(self, crop: Crop, subsampling: int, size: Sequence[int]) -> None:
        top, left, rows, columns = (value // subsampling for value in (crop.top, crop.left, crop.height, crop.width))
        self._region = np.s_[top : top + rows, left : left + columns]
        height, width = size
        # Bilinear scaling by more than a half skips pixels. Halving averages them, far faster than INTER_AREA.
        self._halvings = []
        while rows > 2 * height or columns > 2 * width:
            halved = rows // 2 if rows > 2 * height else rows, columns // 2 if columns > 2 * width else columns
            self._halvings.append(_bilinear((rows, columns), halved, False))
            rows, columns = halved
        self._last = _bilinear((rows, columns), (height, width), crop.flipped)

    def __call__(self, plane: "cv2.typing.MatLike", target: Pixels) -> None:
        plane = plane[self._region]
        for halve in self._halvings:
            plane = halve(plane, None)
        self._last(plane, target)


def _bilinear(size: tuple[int, int], new_size: tuple[int, int], flipped: bool) -> Callable[[Any, Pixels | None], Any]:
    """Return a scaling function. warpAffine takes half the time of resize, unless both sides are exactly halved."""
    y_scale = size[0] / new_size[0]
    x_scale = size[1] / new_size[1] * (-1 if flipped else 1)
    shape = new_size[::-1]
    if y_scale == x_scale == 2:
        return lambda plane, target: cv2.resize(plane, shape, target)
    matrix = np.array([[x_scale, 0, x_scale / 2 - 0.5 + size[1] * flipped], [0, y_scale, y_scale / 2 - 0.5]])
    return lambda plane, target: cv2.warpAffine(plane, matrix, shape, target, _BILINEAR, cv2.BORDER_REPLICATE)


def _rgb_renderer(crop: Crop, size: tuple[int, int]) -> Callable[[Planes, Pixels], None]:
    scale = _Scaler(crop, 1, size)
    return lambda planes, target: scale(cv2.merge(list(planes)), target)


@functools.lru_cache(16)
def _canvas(height: int, width: int, thread: int) -> tuple[VideoFrame, Planes, VideoReformatter]:
    """Return the thread's frame and converter. Setting up a conversion costs as much as running several."""
    frame = VideoFrame(width, height, "yuv420p")
    return frame, frame_planes(frame), VideoReformatter()


class _YuvRenderer:
    def __init__(self, crop: Crop, size: tuple[int, int]) -> None:
        height, width = (side + side % 2 for side in size)
        self._frame, self._planes, self._reformatter = _canvas(height, width, threading.get_ident())
        chroma = _Scaler(crop, 2, self._planes[1].shape)
        self._scalers = _Scaler(crop, 1, (height, width)), chroma, chroma

    def __call__(self, planes: Planes, target: Pixels) -> None:
        for scale, plane, scaled in zip(self._scalers, planes, self._planes, strict=True):
            scale(plane, scaled)
        # FFmpeg's conversion takes a quarter of the time of OpenCV's.
        picture = self._reformatter.reformat(self._frame, format="rgb24", threads=1).to_ndarray()
        if picture.shape == target.shape:
            target[:] = picture
        else:
            cv2.resize(picture, target.shape[1::-1], dst=target)
