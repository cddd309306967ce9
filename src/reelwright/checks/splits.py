"""Splits that are stratified by class and keep groups together, or else go by order with a gap."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from reelwright.core.errors import ReelwrightError

Rows = NDArray[np.int64]
_PARTS_OF_A_HOLD_OUT = 5
_GAP_SHARE = 0.02


@dataclass(frozen=True)
class Fold:
    train: Rows
    val: Rows


@dataclass(frozen=True)
class Split:
    folds: list[Fold]
    method: str
    """How it was made, in words for the user."""
    by_order: bool = False


def merged_groups(*columns: Sequence[Hashable | None]) -> Rows:
    """A group number for each row. Rows that share a value in any column are of one group; None is shared with none."""
    count = len(columns[0])
    links = []
    for column in columns:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(value, row)) for row, value in enumerate(column) if value is not None]
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), (ends[0], ends[1])), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def hold_out(labels: Rows, groups: Rows, seed: int) -> Split:
    """About a fifth for validation. Every class stays in training."""
    groups = np.unique(groups, return_inverse=True)[1]
    if _groups_suffice(labels, groups):
        part_of = _deal(labels, groups, _PARTS_OF_A_HOLD_OUT, seed)
        candidates = []
        for part in range(_PARTS_OF_A_HOLD_OUT):
            val = part_of == part
            only_here = np.isin(labels, labels[~val], invert=True)
            val &= ~np.isin(groups, groups[only_here])
            candidates.append(val)
        val = min(candidates, key=lambda v: (-len(np.unique(labels[v])), abs(v.mean() - 1 / _PARTS_OF_A_HOLD_OUT)))
        if len(np.unique(labels[val])) > 1:
            return Split([Fold(np.flatnonzero(~val), np.flatnonzero(val))], _grouped_method(groups))
    last = _place_in_class(labels) >= 1 - 1 / _PARTS_OF_A_HOLD_OUT
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        last[rows[-1]] = len(rows) > 1
    if not last.any():
        raise ReelwrightError("Each class has one video, so none can be held out. Add videos, or give --val DATA.")
    return Split([_with_gap(labels, last)], _ordered_method(labels, groups), by_order=True)


def cross_validation(labels: Rows, groups: Rows, folds: int, seed: int) -> Split:
    """Every row is validated exactly once."""
    groups = np.unique(groups, return_inverse=True)[1]
    if folds > len(labels):
        raise ReelwrightError(f"{folds} folds need as many videos, and there are {len(labels)}. Lower --folds.")
    if _groups_suffice(labels, groups):
        if groups.max() + 1 < folds:
            raise ReelwrightError(
                f"{folds} folds need as many groups, and there are {groups.max() + 1}. "
                f"Give --folds {groups.max() + 1}, so that no group lies on both sides."
            )
        part_of = _deal(labels, groups, folds, seed)
        parts = [Fold(np.flatnonzero(part_of != part), np.flatnonzero(part_of == part)) for part in range(folds)]
        return Split(parts, _grouped_method(groups))
    part_of = (_place_in_class(labels) * folds).astype(np.int64)
    if len(np.unique(part_of)) < folds:
        raise ReelwrightError(f"The classes have too few videos for {folds} folds. Lower --folds.")
    parts = [_with_gap(labels, part_of == part) for part in range(folds)]
    return Split(parts, _ordered_method(labels, groups), by_order=True)


def _groups_suffice(labels: Rows, groups: Rows) -> bool:
    """A rare class in a single group is no reason to tear all the others apart."""
    groups_a_class = np.unique(np.unique(np.stack([labels, groups]), axis=1)[0], return_counts=True)[1]
    return bool((groups_a_class > 1).sum() >= max(2, len(groups_a_class) / 2))


def _deal(labels: Rows, groups: Rows, parts: int, seed: int) -> Rows:
    """Each group, largest first, goes to the part that has the least of its classes.

    scikit-learn's StratifiedGroupKFold has the same aim, but takes time in groups times classes, and can leave
    a part empty.
    """
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    share = 1 / np.maximum(np.bincount(labels), 1)
    held, sizes = np.zeros((parts, len(share))), np.zeros(parts)
    part_of = np.empty(len(labels), np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(members)).tolist()
    for group in sorted(shuffled, key=lambda group: -len(members[group])):
        rows = members[group]
        classes = labels[rows]
        part = np.lexsort((sizes, (held[:, classes] @ share[classes]).round(12)))[0]
        np.add.at(held[part], classes, share[classes])
        sizes[part] += len(rows)
        part_of[rows] = part
    return part_of


def _place_in_class(labels: Rows) -> NDArray[np.float64]:
    """From 0 to 1, in the data's own order."""
    place = np.empty(len(labels))
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return place


def _gap(labels: Rows) -> int:
    return max(1, round(_GAP_SHARE * len(labels) / len(np.unique(labels))))


def _with_gap(labels: Rows, val: NDArray[np.bool_]) -> Fold:
    """Neighbours in the list, or within a class, share too much. They are left out, but never a class's last."""
    gap = _gap(labels)

    def near(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.convolve(mask, np.ones(2 * gap + 1))[gap:-gap] > 0

    train = ~near(val)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        train[rows] &= ~near(val[rows])
        if not train[rows].any():
            train[rows[~val[rows]][:1]] = True
    return Fold(np.flatnonzero(train), np.flatnonzero(val))


def _grouped_method(groups: Rows) -> str:
    if groups.max() + 1 == len(groups):
        return "at random within each class, as the data names no groups"
    return f"stratified by class, with each of {groups.max() + 1:,} groups kept whole"


def _ordered_method(labels: Rows, groups: Rows) -> str:
    return (
        f"by order with a gap of {_gap(labels)}, as there are too few groups ({groups.max() + 1}) to keep them apart; "
        "expect less on footage from elsewhere"
    )
