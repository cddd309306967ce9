"""Finds the videos that one fixed camera filmed, by the edges and colours of what stands still in them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.neighbours import near_pairs
from reelwright.media.conversion import Pixels
from reelwright.media.signature import angle_hashes

# These are cosines. Edges that agree in part may do so by chance, so then the colours must agree too.
_SIMILAR_EDGES = 0.42
_SIMILAR_COLOURS = 0.75
_SAME_EDGES = 0.8
_THRESHOLD_RISE_PER_DECADE = 0.1

_FAINT_LEVELS = 1
_EDGE_LEVELS = 8
_BAR_LEVELS = 6
_MIN_DETAIL = 0.1
_BATCH_SIZE = 4096


def find_same_scenes(scenes: Pixels, sides: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices of scenes that are the same."""
    edges = np.concatenate([_edges(batch) for batch in _batches(scenes[:, 0])])
    rows = np.flatnonzero(edges.any(1))
    if len(rows) < 2:
        return
    # The more pairs there are, the more alike the luckiest.
    threshold = _SIMILAR_EDGES + _THRESHOLD_RISE_PER_DECADE * np.clip(np.log10(len(rows) / 200), 0, 3)
    hashes = np.concatenate([angle_hashes(edges[batch], 4) for batch in _batches(rows)])
    pairs = near_pairs(hashes, rows, sides, radius=0.41, passes=64, window=8, top_k=4)
    for first, second in rows[np.stack(pairs, axis=1)].tolist():
        edge_cosine = _cosine(edges[first], edges[second])
        if edge_cosine >= threshold:
            colour_cosine = _cosine(_colour_histogram(scenes[first]), _colour_histogram(scenes[second]))
            if colour_cosine >= _SIMILAR_COLOURS or edge_cosine >= _SAME_EDGES:
                yield first, second


def _batches(array: NDArray[Any]) -> list[NDArray[Any]]:
    return np.split(array, range(_BATCH_SIZE, len(array), _BATCH_SIZE))


def _cosine(first: NDArray[Any], second: NDArray[Any]) -> float:
    first, second = first.astype(np.float32), second.astype(np.float32)
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))


def _colour_histogram(scene: Pixels) -> NDArray[Any]:
    """Return the square root of a histogram, so that one large area does not decide."""
    luma = scene[0] // 48
    u, v = (scene[1:].astype(np.int64).clip(80, 175) - 84) // 8 + 1
    return np.sqrt(np.bincount(((luma.astype(np.int64) * 13 + u) * 13 + v).ravel(), minlength=6 * 13 * 13))


def _edges(scenes: Pixels) -> NDArray[np.int8]:
    """Return each scene's edges, or zeros for a flat one. Strong edges saturate, and black bars are ignored."""
    levels = scenes.astype(np.float32)
    parts = []
    for picture in (levels, levels.swapaxes(1, 2)):
        steps = np.diff(picture, axis=1)
        bar = np.ptp(picture, axis=2) <= _BAR_LEVELS
        beside = bar[:, 1:] | bar[:, :-1]
        beside[:, 1:] |= bar[:, :-2]
        beside[:, :-1] |= bar[:, 2:]
        steps[beside[:, :, None] | (np.abs(steps) <= _FAINT_LEVELS)] = 0
        parts.append(np.tanh(steps / _EDGE_LEVELS).reshape(len(scenes), -1))
    edges = np.concatenate(parts, axis=1)
    edges[(edges != 0).mean(1) < _MIN_DETAIL] = 0
    return np.asarray((edges * 127).round(), np.int8)
