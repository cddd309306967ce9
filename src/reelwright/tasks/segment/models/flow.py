"""Computes optical flow by Dense Inverse Search, which takes milliseconds on a CPU."""

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels

_MIN_SIDE = 64
"""OpenCV can crash on narrower pictures."""


def backward_flow(before: Pixels, now: Pixels) -> NDArray[np.float32]:
    """Returns the flow (2, H, W) from each pixel to where it was, as x and y."""
    height, width = now.shape[:2]
    below, right = max(0, _MIN_SIDE - height), max(0, _MIN_SIDE - width)
    first, second = (
        cv2.copyMakeBorder(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), 0, below, 0, right, cv2.BORDER_REPLICATE)
        for picture in (now, before)
    )
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(first, second, None)  # type: ignore[call-overload]
    return np.ascontiguousarray(flow[:height, :width].transpose(2, 0, 1), np.float32)
