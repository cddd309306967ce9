"""The order of an epoch, which follows from the seed and the epoch alone."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from reelwright.io import remote_cache
from reelwright.io.cache_entries import LIMIT_VARIABLE
from reelwright.io.progress import bytes_text, warn

PIECES_A_WINDOW = 256
"""Few enough to stay in the cache, and enough that a batch mixes the classes of a pack that is sorted by them."""


def epoch_order(count: int, seed: int, epoch: int, pieces: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """`pieces` tells for each item in which piece of a remote pack it lies.

    The pieces are then dealt into windows, anew each epoch, and the items of one window come before the next one's.
    """
    order = np.random.default_rng([seed, epoch]).permutation(count)
    if pieces is None:
        return order
    distinct, piece_of = np.unique(pieces, return_inverse=True)
    _tell_if_cramped(min(len(distinct), PIECES_A_WINDOW) * remote_cache.fetched_bytes(), remote_cache.room())
    windows = math.ceil(len(distinct) / PIECES_A_WINDOW)
    window_of = np.random.default_rng([seed, epoch, 3]).permutation(len(distinct)) % max(1, windows)
    return order[np.argsort(window_of[piece_of[order]], kind="stable")]


def fits_one_window(pieces: NDArray[np.int64] | None) -> bool:
    return pieces is None or len(np.unique(pieces)) <= PIECES_A_WINDOW


@functools.cache  # so that it is said once
def _tell_if_cramped(needed: int, room: int) -> None:
    if needed > room:
        warn(
            f"the shuffle of this remote pack reads up to {bytes_text(needed)} at a time, and the cache keeps "
            f"{bytes_text(room)} of it, so pieces may be fetched many times. Set {LIMIT_VARIABLE} to "
            f"{bytes_text(3 * needed)} or more."
        )
