"""Splits that are stratified by class and keep groups together, or else go by order with a gap."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.groups import BoolArray, IndexArray
from reelwright.data.splits.split import Fold, Split
from reelwright.io.errors import ReelwrightError

Copies = Callable[[BoolArray], BoolArray]
"""From the held-out rows to the others that share footage with one of them."""
_PARTS_OF_A_HOLD_OUT = 5
_GAP_SHARE = 0.02


def rarest_labels(videos: Sequence[Sequence[int]], classes: int) -> IndexArray:
    """Return the class to stratify each video by: the rarest of its labels, or for none one past the last class."""
    counts = Counter(label for labels in videos for label in labels)
    return np.array([min(labels, key=counts.__getitem__, default=classes) for labels in videos], np.int64)


def leave_enough(labels: IndexArray, groups: IndexArray, folds: int | None) -> bool:
    """Whether groups that were found, and not given, allow a split that is worth having."""
    return balanced(groups, folds) and _groups_suffice(labels, groups)


def balanced(groups: IndexArray, folds: int | None = None) -> bool:
    """Whether there are several groups, and none has most of the videos."""
    sizes = np.unique(groups, return_counts=True)[1]
    return bool(len(sizes) >= (folds or 3) and sizes.max() <= len(groups) / 2)


def hold_out(labels: IndexArray, groups: IndexArray, seed: int, copies: Copies | None = None) -> Split[IndexArray]:
    """About a fifth for validation. Every class stays in training. `copies` of a held-out row are left out."""
    groups = np.unique(groups, return_inverse=True)[1]
    if _groups_suffice(labels, groups):
        val = _whole_groups(labels, groups, np.ones(len(labels), bool), seed)
        for label in np.setdiff1d(labels, labels[val]):  # so that a small class is scored too
            own, sizes = np.unique(groups[np.isin(groups, groups[labels == label])], return_counts=True)
            more = val | (groups == own[sizes.argmin()])
            if label not in labels[val] and more.mean() <= 0.4 and np.isin(labels, labels[~more]).all():
                val = more
        if len(np.unique(labels[val])) > 1:
            return Split([Fold(np.flatnonzero(~val), np.flatnonzero(val))], _grouped_method(groups))
    torn = _torn(labels, groups)
    val = _whole_groups(labels, groups, ~torn, seed)
    for label in np.unique(labels[torn]):
        rows = np.flatnonzero(torn & (labels == label))
        val[rows] = _place_in_class(labels[rows]) >= 1 - 1 / _PARTS_OF_A_HOLD_OUT
        val[rows[-1]] = len(rows) > 1
    if not val.any():
        raise ReelwrightError("Each class has one video, so none can be held out. Add videos, or give --val DATA.")
    return _by_order([_with_gap(labels, val, torn, copies)], labels, groups, torn)


def cross_validation(
    labels: IndexArray, groups: IndexArray, folds: int, seed: int, copies: Copies | None = None
) -> Split[IndexArray]:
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
        part_of = deal(labels, groups, folds, seed)
        parts = [Fold(np.flatnonzero(part_of != part), np.flatnonzero(part_of == part)) for part in range(folds)]
        return Split(parts, _grouped_method(groups))
    torn, part_of = _torn(labels, groups), np.empty(len(labels), np.int64)
    part_of[torn] = _place_in_class(labels[torn]) * folds
    part_of[~torn] = deal(labels[~torn], groups[~torn], folds, seed)
    if len(np.unique(part_of)) < folds:
        raise ReelwrightError(f"The classes have too few videos for {folds} folds. Lower --folds.")
    parts = [_with_gap(labels, part_of == part, torn, copies) for part in range(folds)]
    return _by_order(parts, labels, groups, torn)


def _by_order(
    folds: list[Fold[IndexArray]], labels: IndexArray, groups: IndexArray, torn: BoolArray
) -> Split[IndexArray]:
    left_out = len(labels) - min(len(fold.train) + len(fold.val) for fold in folds)
    return Split(folds, _ordered_method(labels, groups, torn), by_order=True, left_out=left_out)


def _whole_groups(labels: IndexArray, groups: IndexArray, among: BoolArray, seed: int) -> BoolArray:
    """About a fifth of these rows, with as many of their classes as can be spared."""
    part_of = np.full(len(labels), -1)
    part_of[among] = deal(labels[among], groups[among], _PARTS_OF_A_HOLD_OUT, seed)
    candidates = []
    for part in range(_PARTS_OF_A_HOLD_OUT):
        val = part_of == part
        only_here = np.isin(labels, labels[~val], invert=True)
        candidates.append(val & ~np.isin(groups, groups[only_here]))
    return min(
        candidates, key=lambda v: (-len(np.unique(labels[v])), abs(v.sum() - among.sum() / _PARTS_OF_A_HOLD_OUT))
    )


def _torn(labels: IndexArray, groups: IndexArray) -> BoolArray:
    """The rows of groups that hold all of some class, and so cannot stay whole. If none does, every row."""
    classes, counts = np.unique(np.unique(np.stack([labels, groups]), axis=1)[0], return_counts=True)
    torn = np.isin(groups, groups[np.isin(labels, classes[counts == 1])])
    return torn if torn.any() else ~torn


def _groups_suffice(labels: IndexArray, groups: IndexArray) -> bool:
    """A rare class in a single group is no reason to tear all the others apart."""
    groups_a_class = np.unique(np.unique(np.stack([labels, groups]), axis=1)[0], return_counts=True)[1]
    return bool((groups_a_class > 1).sum() >= max(2, len(groups_a_class) / 2))


def deal(labels: IndexArray, groups: IndexArray, parts: int, seed: int) -> IndexArray:
    """Each group, largest first, goes to the part that has the least of its classes.

    scikit-learn's StratifiedGroupKFold has the same aim, but takes time in groups times classes, and can leave
    a part empty.
    """
    if not len(labels):
        return labels
    groups = np.unique(groups, return_inverse=True)[1]
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    share = 1 / np.maximum(np.bincount(labels), 1)
    held, sizes = np.zeros((parts, len(share))), np.zeros(parts)
    part_of = np.empty(len(labels), np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(members)).tolist()
    largest_first = [members[group] for group in sorted(shuffled, key=lambda group: -len(members[group]))]
    for rows in (rows for rows in largest_first if len(rows) > 1):
        classes = labels[rows]
        part = np.lexsort((sizes, (held[:, classes] @ share[classes]).round(12)))[0]
        np.add.at(held[part], classes, share[classes])
        sizes[part] += len(rows)
        part_of[rows] = part
    # The same rule in plain Python, which for a million single videos takes half the time.
    by_class, counts, shares = held.T.tolist(), sizes.tolist(), share.tolist()
    singles = np.array([rows[0] for rows in largest_first if len(rows) == 1], np.int64)
    for row, label in zip(singles.tolist(), labels[singles].tolist(), strict=True):
        own, weight = by_class[label], shares[label]
        part_of[row] = chosen = min([(round(own[p] * weight * 1e12), counts[p], p) for p in range(parts)])[2]
        own[chosen] += weight
        counts[chosen] += 1
    return part_of


def _place_in_class(labels: IndexArray) -> NDArray[np.float64]:
    """From 0 to 1, in the data's own order."""
    place = np.empty(len(labels))
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return place


def _gap(labels: IndexArray) -> int:
    return max(1, round(_GAP_SHARE * len(labels) / len(np.unique(labels))))


def _with_gap(labels: IndexArray, val: BoolArray, torn: BoolArray, copies: Copies | None) -> Fold[IndexArray]:
    """Torn neighbours in the list, or within a class, share too much. They are left out, but never a class's last."""
    gap = _gap(labels[torn])

    def near(mask: BoolArray) -> BoolArray:
        return np.convolve(mask, np.ones(2 * gap + 1))[gap:-gap] > 0

    train = ~val & ~(torn & near(val & torn))
    if copies is not None:
        train &= ~copies(val)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        train[rows] &= ~(torn[rows] & near((val & torn)[rows]))
        if not train[rows].any():
            train[rows[~val[rows]][:1]] = True
    return Fold(np.flatnonzero(train), np.flatnonzero(val))


def _grouped_method(groups: IndexArray) -> str:
    if groups.max() + 1 == len(groups):
        return "at random within each class, as the data names no groups"
    return f"stratified by class, with each of {groups.max() + 1:,} groups kept whole"


def _ordered_method(labels: IndexArray, groups: IndexArray, torn: BoolArray) -> str:
    order, advice = f"by order with a gap of {_gap(labels[torn])}", "expect less on footage from elsewhere"
    if torn.all():
        return f"{order}, as there are too few groups ({groups.max() + 1}) to keep them apart; {advice}"
    return (
        f"{order} within {len(np.unique(groups[torn])):,} of its {groups.max() + 1:,} groups, as each of those holds "
        f"all of a class, and otherwise with groups kept whole; {advice}"
    )
