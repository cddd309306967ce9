"""Finds hashes that are near one another, in time that grows as n log n."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Places = NDArray[np.int64]


def distance(one: Hashes, other: Hashes) -> NDArray[Any]:
    """The share of bits that differ, over the last axis."""
    return np.bitwise_count(one ^ other).sum(-1) / (64 * one.shape[-1])


def near_pairs(
    hashes: Hashes, owners: Places, sides: Places, *, within: float, orders: int, window: int, most: int
) -> tuple[Places, Places]:
    """Pairs of places whose hashes are near and whose owners differ: one for each pair of owners.

    The hashes are sorted by several choices of their bits, and each is compared only with the next few. An owner keeps
    its `most` nearest on its own side and as many on other sides, so that even a data set of copies gives few pairs.
    """
    rng, octets = np.random.default_rng(0), np.ascontiguousarray(hashes).view(np.uint8)
    kept = np.empty((2, 0), np.int64)
    for _ in range(orders):
        keys = np.ascontiguousarray(octets[:, rng.permutation(octets.shape[1])[:8]]).view(">u8")[:, 0]
        shuffled = rng.permutation(len(keys))  # equal hashes then meet other neighbours each time
        order = shuffled[np.argsort(keys[shuffled].astype(np.uint64), kind="stable")]
        ranked, owned, found = hashes[order], owners[order], [kept]
        for step in range(1, window + 1):
            near = (owned[step:] != owned[:-step]) & (distance(ranked[step:], ranked[:-step]) <= within)
            one, other = order[:-step][near], order[step:][near]
            found += [np.stack([one, other]), np.stack([other, one])]
        kept = _nearest(np.concatenate(found, axis=1), hashes, owners, sides, most)
    ends = np.sort(owners[kept], axis=0)
    one, other = kept[:, np.unique(ends[0] * len(sides) + ends[1], return_index=True)[1]]
    return one, other


def _nearest(pairs: Places, hashes: Hashes, owners: Places, sides: Places, most: int) -> Places:
    pairs = pairs[:, np.argsort(distance(hashes[pairs[0]], hashes[pairs[1]]), kind="stable")]
    pairs = pairs[:, np.sort(np.unique(owners[pairs[0]] * len(sides) + owners[pairs[1]], return_index=True)[1])]
    one, other = owners[pairs]
    lists = 2 * one + (sides[one] != sides[other])
    order = np.argsort(lists, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(lists[order], lists[order])
    return pairs[:, order[ranks < most]]
