"""Makes small RGB pictures of large frames, at half the cost of FFmpeg's own conversion."""

import functools

import cv2
import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.config.data import Deinterlace, Region
from reelwright.media.conversion import FULL_RANGE, Converter, Geometry, Pixels, plane_to_ndarray
from reelwright.media.tone_mapping import HLG, PQ

_YUV_FORMATS = {"nv12", "yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p"}
_BT601_WEIGHTS = 0.299, 0.114
_RED_AND_BLUE_WEIGHTS = {
    1: (0.2126, 0.0722),
    4: (0.3, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}


class Shrinker:
    """Scales a frame's planes as they are, and leaves the colours to OpenCV, whose exact conversion is vectorised."""

    def __init__(
        self, geometry: Geometry, size: tuple[int, int], deinterlace: Deinterlace, region: Region | None
    ) -> None:
        height, width = (region[3], region[2]) if region else geometry.upright_size
        self._is_large = height >= 2 * size[0] and width >= 2 * size[1]
        """Smaller frames cost little, and get the very colours that `Video.frames` has."""
        self._to_planes = Converter(geometry, size, "yuv444p", deinterlace, region)
        self._to_rgb = Converter(geometry, size, "rgb24", deinterlace, region)

    def __call__(self, frame: VideoFrame) -> Pixels:
        """Return upright uint8 RGB (H, W, 3)."""
        layout = frame.format.name
        if not self._is_large or layout not in _YUV_FORMATS or frame.color_trc in (PQ, HLG):
            return np.asarray(self._to_rgb(frame).to_ndarray(), np.uint8)
        planes = [plane_to_ndarray(plane) for plane in self._to_planes(frame).planes]
        matrix = _yuv_to_rgb(frame.colorspace, frame.color_range == FULL_RANGE or layout.startswith("yuvj"))
        return np.asarray(cv2.transform(cv2.merge(planes), matrix), np.uint8)


@functools.cache
def _yuv_to_rgb(colorspace: int, full_range: bool) -> NDArray[np.float32]:
    """Return a matrix (3, 4), whose last column is added."""
    red, blue = _RED_AND_BLUE_WEIGHTS.get(colorspace, _BT601_WEIGHTS)
    luma = np.array([red, 1 - red - blue, blue])
    to_yuv = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    spans = np.array([255, 255, 255] if full_range else [219, 224, 224]) / 255
    to_rgb = np.linalg.inv(to_yuv * spans[:, None])
    return np.column_stack([to_rgb, -to_rgb @ [0 if full_range else 16, 128, 128]]).astype(np.float32)
