"""Splits labelled data so that classes are stratified and groups stay whole, or else by order with a gap."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.groups import BoolArray, IndexArray
from reelwright.data.sources.categorical import Categorical
from reelwright.data.sources.dataset import label_counts
from reelwright.data.splits.split import Fold, Split
from reelwright.io.errors import ReelwrightError

Copies = Callable[[BoolArray], BoolArray]
"""A function from the held-out rows to the other rows that share footage with one of them."""
HOLD_OUT_PARTS = 5
GAP_SHARE = 0.02


def rarest_labels(videos: Categorical, classes: Sequence[str]) -> IndexArray:
    """Return the class to stratify each video by: the rarest of its labels, or for none one past the last class."""
    counts = label_counts(videos)
    numbers = {name: number for number, name in enumerate(classes)}
    rarest = [numbers[min(labels, key=counts.__getitem__)] if labels else len(classes) for labels in videos.values]
    return np.array(rarest, np.int64)[videos.codes]


def _present(numbers: IndexArray) -> IndexArray:
    """Return the classes or groups that occur. Counting them is several times as quick as np.unique."""
    return np.flatnonzero(np.bincount(numbers))


def _renumbered(groups: IndexArray) -> IndexArray:
    """Number the groups from 0 without gaps, in the same order."""
    return np.asarray(np.cumsum(np.bincount(groups) > 0)[groups] - 1)


def is_balanced(groups: IndexArray, folds: int | None = None) -> bool:
    """Tell whether there are several groups, and none has most of the videos."""
    sizes = np.bincount(groups)
    return bool(np.count_nonzero(sizes) >= (folds or 3) and sizes.max() <= len(groups) / 2)


def hold_out(labels: IndexArray, groups: IndexArray, seed: int, copies: Copies | None = None) -> Split[IndexArray]:
    """Hold out about a fifth, with every class left in training. The `copies` of a held-out row are on neither side."""
    groups = _renumbered(groups)
    if groups_suffice(labels, groups):
        val = _whole_groups(labels, groups, np.ones(len(labels), bool), seed)
        for label in np.setdiff1d(_present(labels), _present(labels[val])):  # so that a small class is scored too
            candidates, sizes = np.unique(groups[np.isin(groups, groups[labels == label])], return_counts=True)
            more = val | (groups == candidates[sizes.argmin()])
            if label not in labels[val] and more.mean() <= 0.4 and np.isin(labels, labels[~more]).all():
                val = more
        if len(_present(labels[val])) > 1:
            return Split([Fold(np.flatnonzero(~val), np.flatnonzero(val))], _grouped_method(groups))
    ordered = _rows_to_split_by_order(labels, groups)
    val = _whole_groups(labels, groups, ~ordered, seed)
    for label in _present(labels[ordered]):
        rows = np.flatnonzero(ordered & (labels == label))
        val[rows] = _place_in_class(labels[rows]) >= 1 - 1 / HOLD_OUT_PARTS
        val[rows[-1]] = len(rows) > 1
    if not val.any():
        raise ReelwrightError("Each class has one video, so none can be held out. Add videos, or give --val DATA.")
    return _by_order([_with_gap(labels, val, ordered, copies)], labels, groups, ordered)


def cross_validation(
    labels: IndexArray, groups: IndexArray, folds: int, seed: int, copies: Copies | None = None
) -> Split[IndexArray]:
    """Split into folds, so that every row is validated exactly once."""
    groups = _renumbered(groups)
    if folds > len(labels):
        raise ReelwrightError(f"{folds} folds need as many videos, and there are {len(labels)}. Lower --folds.")
    if groups_suffice(labels, groups):
        if groups.max() + 1 < folds:
            raise ReelwrightError(
                f"{folds} folds need as many groups, and there are {groups.max() + 1}. "
                f"Give --folds {groups.max() + 1}, so that no group lies on both sides."
            )
        part_of = assign_to_parts(labels, groups, folds, seed)
        parts = [Fold(np.flatnonzero(part_of != part), np.flatnonzero(part_of == part)) for part in range(folds)]
        return Split(parts, _grouped_method(groups))
    ordered = _rows_to_split_by_order(labels, groups)
    part_of = np.empty(len(labels), np.int64)
    part_of[ordered] = _place_in_class(labels[ordered]) * folds
    part_of[~ordered] = assign_to_parts(labels[~ordered], groups[~ordered], folds, seed)
    if len(_present(part_of)) < folds:
        raise ReelwrightError(f"The classes have too few videos for {folds} folds. Lower --folds.")
    parts = [_with_gap(labels, part_of == part, ordered, copies) for part in range(folds)]
    return _by_order(parts, labels, groups, ordered)


def _by_order(
    folds: list[Fold[IndexArray]], labels: IndexArray, groups: IndexArray, ordered: BoolArray
) -> Split[IndexArray]:
    left_out = len(labels) - min(len(fold.train) + len(fold.val) for fold in folds)
    return Split(folds, _ordered_method(labels, groups, ordered), by_order=True, left_out=left_out)


def _whole_groups(labels: IndexArray, groups: IndexArray, among: BoolArray, seed: int) -> BoolArray:
    """Choose whole groups that make about a fifth of these rows, with as many of their classes as can be spared."""
    part_of = np.full(len(labels), -1)
    part_of[among] = assign_to_parts(labels[among], groups[among], HOLD_OUT_PARTS, seed)
    candidates = []
    for part in range(HOLD_OUT_PARTS):
        val = part_of == part
        only_here = np.bincount(labels, ~val) == 0
        candidates.append(val & ~np.isin(groups, groups[only_here[labels]]) if only_here.any() else val)
    return min(candidates, key=lambda v: (-len(_present(labels[v])), abs(v.sum() - among.sum() / HOLD_OUT_PARTS)))


def _groups_per_class(labels: IndexArray, groups: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the classes that occur, and the number of groups that each occurs in."""
    pairs = np.sort(labels << 32 | groups)
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32)
    return np.flatnonzero(counts), counts[counts > 0]


def _rows_to_split_by_order(labels: IndexArray, groups: IndexArray) -> BoolArray:
    """Mark the rows of groups that hold all of some class, and so cannot stay whole. If none does, mark every row."""
    classes, counts = _groups_per_class(labels, groups)
    ordered = np.isin(groups, groups[np.isin(labels, classes[counts == 1])])
    return ordered if ordered.any() else ~ordered


def groups_suffice(labels: IndexArray, groups: IndexArray) -> bool:
    """Tell whether most classes have several groups. A rare class in one group is no reason to split the others."""
    counts = _groups_per_class(labels, groups)[1]
    return bool((counts > 1).sum() >= max(2, len(counts) / 2))


def assign_to_parts(labels: IndexArray, groups: IndexArray, parts: int, seed: int) -> IndexArray:
    """Return each row's part. Each group, largest first, goes to the part that has the least of its classes.

    scikit-learn's StratifiedGroupKFold has the same aim, but takes time in groups times classes, and can leave
    a part empty.
    """
    if not len(labels):
        return labels
    groups = _renumbered(groups)
    sizes = np.bincount(groups)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    turns = np.empty_like(shuffled)
    turns[shuffled[np.argsort(-sizes[shuffled], kind="stable")]] = np.arange(len(sizes))
    turns = turns[groups]
    alone = sizes[groups] == 1
    chosen, held = _assign_groups(labels[~alone], turns[~alone], np.bincount(labels), parts)
    label_of_turn = np.empty_like(shuffled)
    label_of_turn[turns] = labels
    return np.concatenate([chosen, _assign_singles(label_of_turn[len(chosen) :], held)])[turns]


def _assign_groups(
    labels: IndexArray, groups: IndexArray, class_sizes: IndexArray, parts: int
) -> tuple[IndexArray, IndexArray]:
    """Return the parts of the groups 0, 1 and so on, and the counts (classes, parts) of the videos that result."""
    pairs, counts = np.unique(groups << 32 | labels, return_counts=True)
    members = zip((pairs & 0xFFFFFFFF).tolist(), counts.tolist(), strict=True)
    weights = (1 / np.maximum(class_sizes, 1) ** 2).tolist()
    held = [[0] * parts for _ in weights]
    keys = list(range(parts))  # which order the parts by size, and then by number
    chosen = []
    for classes in np.bincount(pairs >> 32).tolist():
        group = list(itertools.islice(members, classes))
        costs: Sequence[float] = held[group[0][0]]
        if classes > 1:
            terms = [[count * weights[label] * had for had in held[label]] for label, count in group]
            costs = [round(sum(one), 12) for one in zip(*terms, strict=True)]
        part = min(zip(costs, keys, strict=True))[1] % parts
        for label, count in group:
            held[label][part] += count
            keys[part] += count * parts
        chosen.append(part)
    return np.array(chosen, np.int64), np.array(held)


def _assign_singles(labels: IndexArray, held: IndexArray) -> IndexArray:
    """Give each video in turn to the part with the fewest of its class: of several the smallest, and then the first.

    `held` (classes, parts) counts the videos that the parts have already. This is the one loop over all the videos
    that a split needs, so it does as little as it can.
    """
    parts = held.shape[1]
    keys = (held.sum(0) * parts + np.arange(parts)).tolist()
    by_class = held.tolist()
    levels = held.min(1).tolist()
    fewest: list[list[int]] = [[] for _ in by_class]
    level_after = held.max(1).tolist()
    every = list(range(parts))
    chosen = []
    for label in labels.tolist():
        if not (open_parts := fewest[label]):
            level = levels[label]
            levels[label] += 1
            open_parts += every if level >= level_after[label] else [p for p in every if by_class[label][p] <= level]
        best = open_parts[0]
        for part in open_parts:
            if keys[part] < keys[best]:
                best = part
        open_parts.remove(best)
        keys[best] += parts
        chosen.append(best)
    return np.array(chosen, np.int64)


def _place_in_class(labels: IndexArray) -> NDArray[np.float64]:
    """Return each row's position within its class, from 0 to 1, in the data's own order."""
    place = np.empty(len(labels))
    for rows in Categorical.of(labels).rows_by_value():
        place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return place


def _gap(labels: IndexArray) -> int:
    return max(1, round(GAP_SHARE * len(labels) / len(_present(labels))))


def _with_gap(labels: IndexArray, val: BoolArray, ordered: BoolArray, copies: Copies | None) -> Fold[IndexArray]:
    """Leave a gap around the rows that are held out by order, in the list and in each class. No class is emptied."""
    gap = _gap(labels[ordered])

    def near(mask: BoolArray) -> BoolArray:
        before = np.r_[0, np.cumsum(np.pad(mask, gap))]
        return np.asarray(before[2 * gap + 1 :] > before[: len(mask)])

    train = ~val & ~(ordered & near(val & ordered))
    if copies is not None:
        train &= ~copies(val)
    for rows in Categorical.of(labels).rows_by_value():
        train[rows] &= ~(ordered[rows] & near(val[rows] & ordered[rows]))
        if not train[rows].any():
            train[rows[~val[rows]][:1]] = True
    return Fold(np.flatnonzero(train), np.flatnonzero(val))


def _grouped_method(groups: IndexArray) -> str:
    if groups.max() + 1 == len(groups):
        return "at random within each class, as the data names no groups"
    return f"stratified by class, with each of {groups.max() + 1:,} groups kept whole"


def _ordered_method(labels: IndexArray, groups: IndexArray, ordered: BoolArray) -> str:
    order = f"by order with a gap of {_gap(labels[ordered])}"
    advice = "expect less on footage from elsewhere"
    if ordered.all():
        return f"{order}, as there are too few groups ({groups.max() + 1}) to keep them apart; {advice}"
    return (
        f"{order} within {len(_present(groups[ordered])):,} of its {groups.max() + 1:,} groups, as each of those "
        f"holds all of a class, and otherwise with groups kept whole; {advice}"
    )
