"""Moves a picture and its mask together."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.masks import VOID, Ids
from reelwright.tasks.segment.models.zoom import area_of, box_of
from reelwright.tasks.segment.samples.annotated import Pair

Matrix = NDArray[np.float64]
MEAN_PIXEL = (124, 116, 104)
_ALIASING_BELOW = 0.7
_SHIFT, _GROWTH, _DEGREES = 0.05, 0.025, 3.0
_LOST, _STRAY, _MOST_BLOBS = 0.05, 0.4, 2


def placing(source: Matrix, target: Matrix, scale: float, degrees: float = 0, mirrored: bool = False) -> Matrix:
    """Scales, turns and mirrors about the point `source`, and takes that to `target`. Points are x, y."""
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) @ np.diag([-1 if mirrored else 1, 1])
    return np.c_[linear, np.asarray(target) - linear @ np.asarray(source)]


def warped(pair: Pair, matrix: Matrix, size: Sequence[int]) -> Pair:
    """What lies outside the frame is the mean pixel, and void."""
    picture, scale, (height, width) = pair.picture, np.hypot(*matrix[0, :2]), size
    if scale < _ALIASING_BELOW:
        picture = np.asarray(cv2.GaussianBlur(picture, (0, 0), 0.35 / scale), np.uint8)
    picture = np.asarray(cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE), np.uint8)
    ids = cv2.warpAffine(pair.ids, matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=(VOID - 1,))
    picture[ids < VOID] = MEAN_PIXEL
    return Pair(picture, np.maximum(ids, VOID).astype(np.int16))


def damaged(ids: Ids, rng: np.random.Generator) -> Ids:
    """As a mask that the network made: each object is a little off, in random order."""
    result = np.minimum(ids, 0)
    for number in rng.permutation(np.unique(ids[ids > 0])):
        box = box_of(mask := ids == number)
        assert box is not None
        centre = np.add(box[:2], box[2:]) / 2 - 0.5
        shift = rng.uniform(-_SHIFT, _SHIFT, 2) * area_of(box) ** 0.5
        matrix = placing(centre, centre + shift, 1 + rng.uniform(-_GROWTH, _GROWTH), rng.uniform(-_DEGREES, _DEGREES))
        result[cv2.warpAffine(mask.view(np.uint8), matrix, ids.shape[::-1], flags=cv2.INTER_NEAREST) > 0] = number
    return result


def blotched(ids: Ids, rng: np.random.Generator) -> Ids:
    """Worse damage, to learn recovery from: objects lose parts, spill, turn up elsewhere, or are lost."""
    result = ids.copy()
    for number in np.unique(ids[ids > 0]).tolist():
        places = np.argwhere(mask := ids == number)
        for _ in range(rng.integers(_MOST_BLOBS + 1)):
            centre = places[rng.integers(len(places))][::-1] + rng.normal(0, 0.2 * len(places) ** 0.5, 2)
            axes, blob = rng.uniform(0.2, 0.9, 2) * len(places) ** 0.5, np.zeros(ids.shape, np.uint8)
            cv2.ellipse(blob, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), (1,), -1)
            spills = rng.random() < 0.5
            result[(blob > 0) & (result == 0 if spills else mask)] = number * spills
        if rng.random() < _STRAY:
            blob, axes = np.zeros(ids.shape, np.uint8), rng.uniform(0.05, 0.4, 2) * len(places) ** 0.5
            cv2.ellipse(blob, (rng.uniform(0, ids.shape[::-1]).tolist(), axes.tolist(), rng.uniform(0, 180)), (1,), -1)
            result[(blob > 0) & (result >= 0)] = number
        if rng.random() < _LOST:
            result[result == number] = 0
    return result
