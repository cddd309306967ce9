"""Measures all the objects of a mask in one pass over its pixels, however many they are."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Region:
    """The pixels of one object in one frame."""

    id: int
    box: tuple[int, int, int, int]
    """The x and y of its top left pixel, its width and its height."""
    centre: tuple[float, float]
    """The mean x and y of its pixels."""
    area: int
    runs: NDArray[np.int64]
    """The start and stop of each run of its pixels, (N, 2), counted down the columns. No run leaves its column."""


def find_regions(ids: NDArray[np.uint8]) -> list[Region]:
    """Return a region for each object that has a pixel, in the order of their ids."""
    height = ids.shape[0]
    pixels = np.asarray(cv2.transpose(ids)).ravel()
    is_edge = np.ones(pixels.size + 1, bool)
    np.not_equal(pixels[1:], pixels[:-1], out=is_edge[1:-1])
    is_edge[::height] = True
    edges = np.flatnonzero(is_edge)
    owners = pixels[edges[:-1]]
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners == 0) :]
    if not order.size:
        return []
    runs = np.stack([edges[order], edges[order + 1]], 1)
    numbers, firsts = np.unique(owners[order], return_index=True)
    lengths = runs[:, 1] - runs[:, 0]
    x, y = np.divmod(runs[:, 0], height)
    areas = np.add.reduceat(lengths, firsts)
    centres = np.add.reduceat(np.stack([x, y + (lengths - 1) / 2], 1) * lengths[:, None], firsts) / areas[:, None]
    corners = np.minimum.reduceat(np.stack([x, y], 1), firsts)
    boxes = np.hstack([corners, np.maximum.reduceat(np.stack([x + 1, y + lengths], 1), firsts) - corners])
    columns = numbers.tolist(), map(tuple, boxes.tolist()), map(tuple, centres.tolist()), areas.tolist()
    return [Region(*values) for values in zip(*columns, np.split(runs, firsts[1:]), strict=True)]
