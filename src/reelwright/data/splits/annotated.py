"""Splits annotated recordings into folds: by recording and group, or one recording by time with a gap."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reelwright.data.annotations.recordings import AnnotatedRecording
from reelwright.data.checks.groups import IndexArray, groups_from_columns, groups_from_links
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.recordings import FrameRange
from reelwright.data.splits.recordings import Overlaps, whole_sides
from reelwright.data.splits.split import Fold, Split
from reelwright.data.splits.stratified import GAP_SHARE
from reelwright.io.errors import ReelwrightError

Floats = NDArray[np.float64]

_MIN_GAP_SECONDS = 2
_MAX_GAP_SECONDS = 10
_MAX_GAP_SHARE = 0.1
"""However short the recording, a gap takes no more than this share of a block."""
_CUT_FREEDOM = 0.4
"""A cut may move by this share of a block."""
_CUT_CANDIDATES = 201
_ATTEMPTS = 20


def max_folds(items: Sequence[AnnotatedRecording], survey: Survey | None) -> int:
    """Return the number of groups that can be kept whole. With 1, the footage can only be split by time."""
    return int(_groups(items, survey)[0].max()) + 1


def split_annotated(
    items: Sequence[AnnotatedRecording], survey: Survey | None, folds: int, seed: int
) -> Split[list[FrameRange]]:
    """Split into folds, so that all the time is held out exactly once. `survey` describes the items' pack."""
    groups, caution = _groups(items, survey)
    count = int(groups.max()) + 1
    if count == 1:
        return _by_time(items, folds)
    if folds > count:
        raise ReelwrightError(f"{folds} folds need as many groups, and there are {count}. Give --folds {count}.")
    fold_of = _assign(_shares(items, groups), folds, seed)[groups]
    recordings = [item.recording for item in items]
    sides = [whole_sides(recordings, fold_of != fold, fold_of == fold) for fold in range(folds)]
    whole = f", with each of {count:,} groups kept whole" if count < len(items) else ""
    return Split(sides, f"by recording{whole}", caution)


def _groups(items: Sequence[AnnotatedRecording], survey: Survey | None) -> tuple[IndexArray, str | None]:
    """Return each item's group, and a caution if named groups had to be given up. A shared scene joins nothing."""
    recordings = [item.recording for item in items]
    linked = groups_from_links(len(items), Overlaps(recordings, survey).links).tolist()
    footage = groups_from_columns(linked, [recording.digest or None for recording in recordings])
    groups = groups_from_columns(footage.tolist(), [recording.group for recording in recordings])
    if groups.max() or not footage.max():
        return groups, None
    return footage, "All the recordings are of one subject or group, so expect less on others."


def _reviewed_seconds(item: AnnotatedRecording) -> float:
    return sum(end - start for start, end in item.reviewed((0, item.seconds)))


def _shares(items: Sequence[AnnotatedRecording], groups: IndexArray) -> Floats:
    """Return each group's share of the reviewed time, and then of each class's events, as (groups, 1 + classes)."""
    labels = sorted({event.label for item in items for event in item.events})
    column = {label: index for index, label in enumerate(labels, 1)}
    amounts = np.zeros((groups.max() + 1, 1 + len(labels)))
    for item, group in zip(items, groups.tolist(), strict=True):
        amounts[group, 0] += _reviewed_seconds(item)
        for event in item.events:
            amounts[group, column[event.label]] += 1
    return np.asarray(amounts / amounts.sum(0))


def _assign(shares: Floats, folds: int, seed: int) -> IndexArray:
    """Return each group's fold: the best of several greedy assignments, in which time weighs as all classes do."""
    weights = np.ones(shares.shape[1]) / max(1, shares.shape[1] - 1)
    weights[0] = 1
    rng = np.random.default_rng(seed)
    sizes = shares**2 @ weights
    attempts = []
    for _ in range(_ATTEMPTS):
        held = np.zeros((folds, shares.shape[1]))
        fold_of = np.empty(len(shares), np.int64)
        for group in np.argsort(-sizes * rng.uniform(0.25, 1, len(sizes))).tolist():
            fold_of[group] = fold = np.argmin(held @ (weights * shares[group]))  # an empty fold costs nothing
            held[fold] += shares[group]
        # A class that lies in one fold alone cannot be learnt there, which is worse than any imbalance.
        spread = (held[:, 1:] > 0).sum(0)
        attempts.append((int((spread == 1).sum()), -int(spread.sum()), float((held**2 @ weights).sum()), fold_of))
    return min(attempts, key=lambda attempt: attempt[:3])[3]


def _by_time(items: Sequence[AnnotatedRecording], folds: int) -> Split[list[FrameRange]]:
    """Hold out each block of one recording in turn. Of several that all share footage, the longest is used."""
    item = max(items, key=_reviewed_seconds)
    recording = item.recording
    times = recording.times()
    seconds = _reviewed_seconds(item)
    gap = min(max(GAP_SHARE * seconds, _MIN_GAP_SECONDS), _MAX_GAP_SECONDS, _MAX_GAP_SHARE * seconds / folds)
    gap = float(f"{gap:.2g}")
    sides = []
    for first, stop in itertools.pairwise([0, *_cuts(item, folds), recording.length]):
        held = FrameRange(recording, first, stop)
        start, end = item.period(held)
        before = FrameRange(recording, 0, int(np.searchsorted(times, start - gap, "right")) - 1)
        after = FrameRange(recording, int(np.searchsorted(times, end + gap)), recording.length)
        train = [part for part in (before, after) if part.first < part.stop and item.reviewed(item.period(part))]
        if first >= stop or not train:
            raise ReelwrightError(
                f"{recording.name}: its {recording.length:,} frames are too few to split by time into {folds} folds. "
                "Add recordings, or give --val DATA."
            )
        sides.append(Fold(train, [held]))
    caution = "Both sides are times of one recording, so expect less on other recordings."
    if len(items) > 1:
        caution += f" All {len(items):,} recordings share footage, so the folds use only {recording.name}."
    method = f"by time, with a gap of {gap:g} {'seconds' if recording.fps else 'steps'}"
    return Split(sides, method, caution, one_recording=True)


def _cuts(item: AnnotatedRecording, folds: int) -> list[int]:
    """Return the first frames of all blocks but the first. The blocks have about equal reviewed time.

    A cut moves so that it divides as few events as it can, and then so that each block has some.
    """
    times = item.recording.times()
    reviewed = np.ones(len(times), bool)
    for period in item.unreviewed:
        reviewed[slice(*np.searchsorted(times, period))] = False
    frames = np.flatnonzero(reviewed) if reviewed.any() else np.arange(len(times))
    spans = np.searchsorted(times, np.array([event[1:] for event in item.events]).reshape(-1, 2))
    starts, stops = np.sort(spans[:, 0]), np.sort(np.maximum(spans[:, 1], spans[:, 0] + 1))
    block = len(frames) / folds
    cuts = [0]
    for index in range(1, folds):
        offsets = np.linspace(-_CUT_FREEDOM, _CUT_FREEDOM, _CUT_CANDIDATES)
        near = frames[np.minimum(((index + offsets) * block).round().astype(int), len(frames) - 1)]
        edges = np.concatenate([starts, stops])
        candidates = np.union1d(near, edges[(near[0] <= edges) & (edges <= near[-1])])
        begun = np.searchsorted(starts, candidates)
        divided = begun - np.searchsorted(stops, candidates, "right")
        is_bare = begun == np.searchsorted(stops, cuts[-1], "right")
        bare_blocks = is_bare + np.maximum(0, folds - index - (len(starts) - begun + divided))
        distance = abs(np.searchsorted(frames, candidates) - index * block)
        cuts.append(int(candidates[np.lexsort((distance, bare_blocks, divided))[0]]))
    return cuts[1:]
