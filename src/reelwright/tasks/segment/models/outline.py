"""Sharpens a mask that was drawn at a low resolution, by the colours on either side of its outline."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels

_MOST_PIXELS = 384**2
_WEIGHT = 2.5
"""The most that colour adds to a logit, or takes from it."""
_NOISE = 300.0
"""Squared distances between colours count for little below this."""


def sharpened(logits: NDArray[np.float32], picture: Pixels, cells: int) -> NDArray[np.float32]:
    """Returns logits of the picture's size, from ones that were drawn on a grid with this many cells a side."""
    height, width = picture.shape[:2]
    scale = min(1, math.sqrt(_MOST_PIXELS / (height * width)))
    size = math.ceil(scale * width), math.ceil(scale * height)
    logits = np.asarray(cv2.resize(logits, size), np.float32)
    colours = cv2.resize(picture, size).astype(np.float32)
    around = (2 * max(2, round(math.sqrt(logits.size) / cells)) + 1,) * 2
    share = (1 + np.tanh(logits / 2)) / 2
    distances = []
    for side in share, 1 - share:
        weights = cv2.merge([side * side + 1e-5] * 3)
        errors = colours - cv2.blur(colours * weights, around) / cv2.blur(weights, around)
        distances.append(cv2.transform(errors * errors, np.ones((1, 3))))
    inside, outside = distances
    logits += _WEIGHT * (outside - inside) / (inside + outside + _NOISE)
    return np.asarray(cv2.resize(logits, (width, height)), np.float32)
