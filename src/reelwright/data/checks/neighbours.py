"""Finds hashes that are near one another, in time that grows as n log n."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.groups import IndexArray

Hashes = NDArray[np.uint64]


def hamming_distance(first: Hashes, second: Hashes) -> NDArray[Any]:
    """Return the share of bits that differ, over the last axis."""
    return np.bitwise_count(first ^ second).sum(-1) / (64 * first.shape[-1])


def near_pairs(
    hashes: Hashes, owners: IndexArray, sides: IndexArray, *, radius: float, passes: int, window: int, top_k: int
) -> tuple[IndexArray, IndexArray]:
    """Return pairs of indices whose hashes are near and whose owners differ, one for each pair of owners.

    The hashes are sorted by several choices of their bits, and each is compared only with the next few. An owner keeps
    its `top_k` nearest on its own side and as many on other sides, so that even a data set of copies gives few pairs.
    """
    rng = np.random.default_rng(0)
    octets = np.ascontiguousarray(hashes).view(np.uint8)
    kept = np.empty((2, 0), np.int64)
    for _ in range(passes):
        keys = np.ascontiguousarray(octets[:, rng.permutation(octets.shape[1])[:8]]).view(">u8")[:, 0]
        shuffled = rng.permutation(len(keys))  # equal hashes then meet other neighbours each time
        order = shuffled[np.argsort(keys[shuffled].astype(np.uint64), kind="stable")]
        sorted_hashes = hashes[order]
        sorted_owners = owners[order]
        found = [kept]
        for step in range(1, window + 1):
            near = hamming_distance(sorted_hashes[step:], sorted_hashes[:-step]) <= radius
            near &= sorted_owners[step:] != sorted_owners[:-step]
            first, second = order[:-step][near], order[step:][near]
            found += [np.stack([first, second]), np.stack([second, first])]
        kept = _keep_nearest(np.concatenate(found, axis=1), hashes, owners, sides, top_k)
    ends = np.sort(owners[kept], axis=0)
    first, second = kept[:, np.unique(ends[0] * len(sides) + ends[1], return_index=True)[1]]
    return first, second


def _keep_nearest(pairs: IndexArray, hashes: Hashes, owners: IndexArray, sides: IndexArray, top_k: int) -> IndexArray:
    pairs = pairs[:, np.argsort(hamming_distance(hashes[pairs[0]], hashes[pairs[1]]), kind="stable")]
    pairs = pairs[:, np.sort(np.unique(owners[pairs[0]] * len(sides) + owners[pairs[1]], return_index=True)[1])]
    first, second = owners[pairs]
    buckets = 2 * first + (sides[first] != sides[second])
    order = np.argsort(buckets, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(buckets[order], buckets[order])
    return pairs[:, order[ranks < top_k]]
