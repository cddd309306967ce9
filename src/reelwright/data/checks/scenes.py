"""Which videos were filmed by one fixed camera, judged by the edges and colours of what stands still in them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.neighbours import near_pairs
from reelwright.media.picture import Pixels
from reelwright.media.signature import angle_hashes

# Cosines. Edges that agree in part may do so by chance, so then the colours must agree too.
_SIMILAR_EDGES, _SIMILAR_COLOURS, _SAME_EDGES = 0.42, 0.75, 0.8
_MORE_FOR_TEN_TIMES_THE_VIDEOS = 0.1
_FAINT_LEVELS, _EDGE_LEVELS = 1, 8
_BAR_LEVELS = 6
_LEAST_DETAIL = 0.1
_AT_ONCE = 4096


def same_scenes(scenes: Pixels, sides: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Yield pairs of places."""
    edges = np.concatenate([_edges(scenes[at : at + _AT_ONCE, 0]) for at in range(0, len(scenes), _AT_ONCE)])
    rows = np.flatnonzero(edges.any(1))
    if len(rows) < 2:
        return
    # The more pairs there are, the more alike the luckiest.
    least = _SIMILAR_EDGES + _MORE_FOR_TEN_TIMES_THE_VIDEOS * np.clip(np.log10(len(rows) / 200), 0, 3)
    hashes = np.concatenate([angle_hashes(edges[rows[at : at + _AT_ONCE]], 4) for at in range(0, len(rows), _AT_ONCE)])
    for here, there in zip(*near_pairs(hashes, rows, sides, within=0.41, orders=64, window=8, most=4), strict=True):
        one, other = int(rows[here]), int(rows[there])
        if (shape := _cosine(edges[one], edges[other])) >= least:
            coloured_alike = _cosine(_colours(scenes[one]), _colours(scenes[other])) >= _SIMILAR_COLOURS
            if coloured_alike or shape >= _SAME_EDGES:
                yield one, other


def _cosine(one: NDArray[Any], other: NDArray[Any]) -> float:
    one, other = one.astype(np.float32), other.astype(np.float32)
    return float(one @ other / np.sqrt((one @ one) * (other @ other)))


def _colours(scene: Pixels) -> NDArray[Any]:
    """A histogram, with the root taken so that one large area does not decide."""
    luma, (u, v) = scene[0] // 48, (scene[1:].astype(np.int64).clip(80, 175) - 84) // 8 + 1
    return np.sqrt(np.bincount(((luma.astype(np.int64) * 13 + u) * 13 + v).ravel(), minlength=6 * 13 * 13))


def _edges(scenes: Pixels) -> NDArray[np.int8]:
    """Strong edges count no more than clear ones, and those of black bars not at all. A bare scene gives zeros."""
    levels, parts = scenes.astype(np.float32), []
    for picture in (levels, levels.swapaxes(1, 2)):
        steps = np.diff(picture, axis=1)
        bar = np.ptp(picture, axis=2) <= _BAR_LEVELS
        beside = bar[:, 1:] | bar[:, :-1]
        beside[:, 1:] |= bar[:, :-2]
        beside[:, :-1] |= bar[:, 2:]
        steps[beside[:, :, None] | (np.abs(steps) <= _FAINT_LEVELS)] = 0
        parts.append(np.tanh(steps / _EDGE_LEVELS).reshape(len(scenes), -1))
    edges = np.concatenate(parts, axis=1)
    edges[(edges != 0).mean(1) < _LEAST_DETAIL] = 0
    return np.asarray((edges * 127).round(), np.int8)
