"""Scales and crops frames as transformers' processors do: in RGB, in one antialiased step from the full picture.

The loader's own scaling is faster, and right for a model that learnt on it. Published weights did not, and the small
differences between the two move their probabilities by far more than rounding does.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from av.video.frame import VideoFrame

from reelwright.data.loader.views import Views
from reelwright.media.conversion import Pixels

Resample = Literal["bilinear", "bicubic"]


def antialiased_crops(frame: VideoFrame, views: Views, size: tuple[int, int], resample: Resample) -> Pixels:
    """Return the frame's crops as uint8 RGB (crops, H, W, 3). With no crops, that is all of it, stretched."""
    pixels = frame.to_ndarray(format="rgb24")
    if not views.crops:
        return _resize(pixels, size, resample)[None]
    scale = max(size[0] / frame.height, size[1] / frame.width) / views.share
    # Sides are rounded down, but for one that misses a whole number only by the division.
    scaled = _resize(pixels, [int(side * scale + 1e-6) for side in pixels.shape[:2]], resample)
    crops = []
    for down, across in views.crop_positions:
        top = int(down * (scaled.shape[0] - size[0]))
        left = int(across * (scaled.shape[1] - size[1]))
        crops.append(scaled[top : top + size[0], left : left + size[1]])
    mirrored = [crop[:, ::-1] for crop in crops] if views.crops == 10 else []
    return np.stack(crops + mirrored)


def _resize(pixels: np.ndarray, size: Sequence[int], resample: Resample) -> Pixels:
    image = torch.from_numpy(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    scaled = torch.nn.functional.interpolate(image, tuple(size), mode=resample, antialias=True)
    return scaled[0].permute(1, 2, 0).numpy()
