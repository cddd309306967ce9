"""Shuffles an epoch, in an order that follows from the seed and the epoch alone."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from reelwright.io import remote_cache
from reelwright.io.cache_entries import LIMIT_VARIABLE
from reelwright.io.progress import format_bytes, warn

PIECES_PER_WINDOW = 256
"""So many fit in the cache, and let a batch mix the classes of a pack that is sorted by them."""


def epoch_order(count: int, seed: int, epoch: int, pieces: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Shuffle `count` items. For a remote pack, `pieces` tells in which piece each item lies.

    The pieces are then shuffled into windows, anew each epoch, and the items of one window come before the next one's.
    """
    order = np.random.default_rng([seed, epoch]).permutation(count)
    if pieces is None:
        return order
    distinct, piece_of = np.unique(pieces, return_inverse=True)
    _warn_if_cache_is_small(
        min(len(distinct), PIECES_PER_WINDOW) * remote_cache.piece_download_bytes(), remote_cache.capacity()
    )
    windows = math.ceil(len(distinct) / PIECES_PER_WINDOW)
    window_of = np.random.default_rng([seed, epoch, 3]).permutation(len(distinct)) % max(1, windows)
    return order[np.argsort(window_of[piece_of[order]], kind="stable")]


def fits_one_window(pieces: NDArray[np.int64] | None) -> bool:
    return pieces is None or len(np.unique(pieces)) <= PIECES_PER_WINDOW


@functools.cache  # so that it is said once
def _warn_if_cache_is_small(needed: int, capacity: int) -> None:
    if needed > capacity:
        warn(
            f"the shuffle of this remote pack reads up to {format_bytes(needed)} at a time, and the cache keeps "
            f"{format_bytes(capacity)} of it, so pieces may be fetched many times. Set {LIMIT_VARIABLE} to "
            f"{format_bytes(3 * needed)} or more."
        )
