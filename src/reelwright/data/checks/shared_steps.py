"""Finds the array sequences that share steps, as the sliding windows of one recording do.

One equal step proves little: every dry radar picture is the same. So a key stands for the shortest run of steps in
which enough values change that two sequences would not share it by chance.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import ArrayRecording, Recording

Keys = NDArray[np.uint64]
NO_KEYS: Keys = np.empty(0, np.uint64)

_MIN_CHANGES = 16
_FLOAT_WEIGHT = 4
_MAX_QUICK_VALUES = 2**29
# A step is a key by itself if this many of its values, and this share, differ from a neighbouring step's.
_DENSE_CHANGES = 64
_DENSE_SHARE = 0.5

_key_cache: WeakKeyDictionary[Recording, Keys] = WeakKeyDictionary()
"""Checking, splitting and scoring each ask for the keys of whole recordings."""


def step_keys(recording: Recording, first: int = 0, stop: int | None = None) -> Keys:
    """Return the sorted keys of these steps. Packed and generated recordings have none."""
    if not isinstance(recording, ArrayRecording):
        return NO_KEYS
    if first or stop not in (None, recording.length):
        return sequence_keys(recording.chunks(first, stop))
    if recording not in _key_cache:
        _key_cache[recording] = sequence_keys(recording.chunks())
    return _key_cache[recording]


def feature_keys(pack: Pack, quick: bool) -> list[Keys]:
    """Return the keys of each sequence of features. Pictures have none, and if `quick` nor has a very large pack."""
    keys = [NO_KEYS] * len(pack)
    if has_feature_keys(pack, quick):
        for row in np.flatnonzero(pack.categorical("track").where("features".__eq__)).tolist():
            keys[row] = sequence_keys(pack.arrays(row).values())
    return keys


def has_feature_keys(pack: Pack, quick: bool) -> bool:
    return pack.has_track("features") and not (quick and is_too_large_to_scan(pack))


def is_too_large_to_scan(pack: Pack) -> bool:
    """Return whether reading all the features would hold up the start of a run."""
    return pack.has_track("features") and bool(pack.array("frames") @ pack.array("width") > _MAX_QUICK_VALUES)


def sequence_keys(chunks: Iterable[NDArray[Any]]) -> Keys:
    """Return the sorted keys of a sequence that comes in chunks, each with time as its first axis."""
    digests: list[bytes] = []
    counts = []
    previous = None
    for chunk in chunks:
        steps = _as_rows(chunk)
        digests += [_digest(step.tobytes()) for step in steps]
        joined = steps if previous is None else np.concatenate([previous, steps])
        known = ~(np.isnan(joined[1:]) | np.isnan(joined[:-1]))  # gaps are no evidence, as recordings share them
        changed = known & (joined[1:] != joined[:-1])
        fractions = changed & (joined[1:] != np.round(joined[1:]))
        counts.append(np.stack([changed.sum(1), fractions.sum(1), known.sum(1)], axis=1))
        previous = steps[-1:]
    if previous is None:
        return NO_KEYS
    changes, float_changes, compared = np.concatenate(counts).T
    evidence = np.r_[0, np.cumsum(changes + (_FLOAT_WEIGHT - 1) * float_changes)]
    ends = np.searchsorted(evidence, evidence + _MIN_CHANGES)
    starts = np.flatnonzero((ends[:-1] < len(digests)) & (changes > 0))
    keys = [_digest(b"".join(digests[start : ends[start] + 1])) for start in starts]
    dense = np.flatnonzero(changes >= np.maximum(_DENSE_CHANGES, _DENSE_SHARE * compared))
    keys += [digests[step] for step in np.union1d(dense, dense + 1)]
    return np.unique(np.frombuffer(b"".join(keys), "<u8"))


def step_digests(recording: Recording) -> set[bytes]:
    """Return a digest of each single step that has any value."""
    steps = (step for chunk in recording.chunks() for step in _as_rows(chunk))
    return {_digest(step.tobytes()) for step in steps if not np.isnan(step).all()}


def _as_rows(chunk: NDArray[Any]) -> NDArray[np.float64]:
    """Flatten each step to float64, so that a copy saved in a wider type still matches. Adding 0 turns -0 into 0."""
    rows = chunk.reshape(len(chunk), -1).astype(np.float64) + 0
    rows[np.isnan(rows)] = np.nan  # NaN has many bit patterns
    return rows


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]


def step_links(keys: Sequence[Keys], ranks: NDArray[Any] | None = None) -> NDArray[np.int64]:
    """Return pairs of indices that link the first sequence with a key to each other sequence that has it.

    With `ranks`, the first is the one of the lowest rank. So a sequence that shares steps with any of a lower rank is
    paired with such a one.
    """
    owners = np.repeat(np.arange(len(keys)), list(map(len, keys)))
    all_keys = np.concatenate([NO_KEYS, *keys])
    order = np.lexsort((owners, owners if ranks is None else ranks[owners], all_keys))
    owners = owners[order]
    firsts = owners[np.searchsorted(all_keys[order], all_keys[order])]
    return np.unique(np.stack([firsts, owners], axis=1)[firsts != owners], axis=0)


def shares_held_steps(keys: Sequence[Keys], held: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which of the sequences that are not `held` share steps with one that is."""
    first, second = step_links(keys, ~held).T
    return np.isin(np.arange(len(keys)), second[held[first]]) & ~held
