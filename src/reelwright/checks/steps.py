"""Which array sequences share steps, as the sliding windows of one recording do.

One equal step proves little: every dry radar picture is the same. So a key stands for the shortest run of steps in
which enough values change that two sequences would not share it by chance.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from reelwright.packs.recordings import InArray, Recording

Keys = NDArray[np.uint64]

_ENOUGH_CHANGES = 16
_WORTH_OF_A_FLOAT = 4
# A step is a key by itself if this many of its values, and this share, differ from a neighbouring step's.
_DENSE_CHANGES, _DENSE_SHARE = 64, 0.5


def step_keys(recording: Recording, first: int = 0, stop: int | None = None) -> Keys:
    """Return the sorted keys of these steps. Packed and generated recordings have none."""
    return keys_of(recording.pieces(first, stop) if isinstance(recording, InArray) else ())


def keys_of(pieces: Iterable[NDArray[Any]]) -> Keys:
    """Return the sorted keys of a sequence that comes in pieces, each with time as its first axis."""
    digests: list[bytes] = []
    counts = []
    previous = None
    for piece in pieces:
        # One precision, so that a copy that was saved in another still matches. Adding 0 turns -0 into 0.
        steps = piece.reshape(len(piece), -1).astype(np.float32) + 0
        digests += [_digest(step.tobytes()) for step in steps]
        joined = steps if previous is None else np.concatenate([previous, steps])
        changed = joined[1:] != joined[:-1]
        fractions = changed & (joined[1:] != np.round(joined[1:]))
        counts.append(np.stack([changed.sum(1), fractions.sum(1)], axis=1))
        previous = steps[-1:]
    if previous is None:
        return np.empty(0, np.uint64)
    changes, of_floats = np.concatenate(counts).T
    evidence = np.r_[0, np.cumsum(changes + (_WORTH_OF_A_FLOAT - 1) * of_floats)]
    ends = np.searchsorted(evidence, evidence + _ENOUGH_CHANGES)
    starts = np.flatnonzero((ends[:-1] < len(digests)) & (changes > 0))
    keys = [_digest(b"".join(digests[start : ends[start] + 1])) for start in starts]
    dense = np.flatnonzero(changes >= max(_DENSE_CHANGES, _DENSE_SHARE * previous.size))
    keys += [digests[step] for step in np.union1d(dense, dense + 1)]
    return np.unique(np.frombuffer(b"".join(keys), "<u8"))


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]


def key_table(keys: Sequence[Keys]) -> csr_array:
    """Return a table with a row for each sequence, and a column for each key that marks those that have it."""
    distinct, columns = np.unique(np.concatenate(keys), return_inverse=True)
    rows = np.repeat(np.arange(len(keys)), list(map(len, keys)))
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(len(keys), len(distinct)))
