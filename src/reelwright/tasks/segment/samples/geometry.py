"""Moves a picture and its mask together."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.masks import VOID, Ids
from reelwright.tasks.segment.models.zoom import bounding_box, box_area
from reelwright.tasks.segment.samples.annotated import AnnotatedFrame

Matrix = NDArray[np.float64]
MEAN_PIXEL = (124, 116, 104)
_ALIASING_BELOW = 0.7
_SHIFT = 0.05
_GROWTH = 0.025
_DEGREES = 3.0
_LOST_SHARE = 0.05
_STRAY_SHARE = 0.4
_MAX_BLOBS = 2


def affine_matrix(source: Matrix, target: Matrix, scale: float, degrees: float = 0, mirrored: bool = False) -> Matrix:
    """Scales, turns and mirrors about the point `source`, and takes that to `target`. Points are x, y."""
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) @ np.diag([-1 if mirrored else 1, 1])
    return np.c_[linear, np.asarray(target) - linear @ np.asarray(source)]


def warp(pair: AnnotatedFrame, matrix: Matrix, size: Sequence[int]) -> AnnotatedFrame:
    """Warps a picture and its mask to `size`. What lies outside the frame is the mean pixel, and void."""
    height, width = size
    picture = pair.picture
    scale = np.hypot(*matrix[0, :2])
    if scale < _ALIASING_BELOW:
        picture = np.asarray(cv2.GaussianBlur(picture, (0, 0), 0.35 / scale), np.uint8)
    picture = np.asarray(cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE), np.uint8)
    ids = cv2.warpAffine(pair.ids, matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=(VOID - 1,))
    picture[ids < VOID] = MEAN_PIXEL
    return AnnotatedFrame(picture, np.maximum(ids, VOID).astype(np.int16))


def centre_and_side(mask: NDArray[np.bool_]) -> tuple[Matrix, float]:
    box = bounding_box(mask) or (0, 0, 1, 1)
    return np.add(box[:2], box[2:]) / 2, box_area(box) ** 0.5


def shift_objects(ids: Ids, rng: np.random.Generator) -> Ids:
    """Imitates a predicted mask: each object is moved a little, in random order."""
    result = np.minimum(ids, 0)
    for number in rng.permutation(np.unique(ids[ids > 0])):
        mask = ids == number
        centre, side = centre_and_side(mask)
        centre -= 0.5
        shift = rng.uniform(-_SHIFT, _SHIFT, 2) * side
        matrix = affine_matrix(
            centre, centre + shift, 1 + rng.uniform(-_GROWTH, _GROWTH), rng.uniform(-_DEGREES, _DEGREES)
        )
        result[cv2.warpAffine(mask.view(np.uint8), matrix, ids.shape[::-1], flags=cv2.INTER_NEAREST) > 0] = number
    return result


def add_blobs(ids: Ids, rng: np.random.Generator) -> Ids:
    """Damages a mask so that recovery is learnt: objects lose parts, spill, turn up elsewhere, or are lost."""
    result = ids.copy()
    for number in np.unique(ids[ids > 0]).tolist():
        mask = ids == number
        pixels = np.argwhere(mask)
        side = len(pixels) ** 0.5
        for _ in range(rng.integers(_MAX_BLOBS + 1)):
            centre = pixels[rng.integers(len(pixels))][::-1] + rng.normal(0, 0.2 * side, 2)
            blob = _ellipse(ids.shape, centre, rng.uniform(0.2, 0.9, 2) * side, rng)
            if rng.random() < 0.5:
                result[blob & (result == 0)] = number
            else:
                result[blob & mask] = 0
        if rng.random() < _STRAY_SHARE:
            axes = rng.uniform(0.05, 0.4, 2) * side
            result[_ellipse(ids.shape, rng.uniform(0, ids.shape[::-1]), axes, rng) & (result >= 0)] = number
        if rng.random() < _LOST_SHARE:
            result[result == number] = 0
    return result


def _ellipse(shape: tuple[int, ...], centre: Matrix, axes: Matrix, rng: np.random.Generator) -> NDArray[np.bool_]:
    canvas = np.zeros(shape, np.uint8)
    cv2.ellipse(canvas, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), (1,), -1)
    return canvas > 0
