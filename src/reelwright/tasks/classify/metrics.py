"""Computes a classifier's metrics, with each video counted once, beside what guessing would get."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.groups import IndexArray
from reelwright.tasks.classify.pooling import Probabilities

Truth = NDArray[np.bool_]
"""The true labels, as a matrix (videos, classes)."""

_TOP_KS = (3, 5)
_MULTI_LABEL_KS = (1, 3, 5, 20)
_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_NORMAL_95 = 1.959964
_ENOUGH_GROUPS = 10
_ANSWERS_PER_BIN = 30
_FEWEST_BINS = 3
_MAX_BINS = 10


def classifier_scores(
    probabilities: NDArray[np.float64], truth: NDArray[np.int64], groups: NDArray[np.int64], classes: Sequence[str]
) -> dict[str, Any]:
    """Score single-label `probabilities` (videos, classes). A score that the data cannot give is None."""
    from sklearn.metrics import recall_score, roc_auc_score  # late, as it takes a second, and no step needs it

    guesses = probabilities.argmax(1)
    right = guesses == truth
    counts = np.bincount(truth, minlength=len(classes))
    recalls = recall_score(truth, guesses, labels=range(len(classes)), average=None, zero_division=0)
    recall = {name: float(recalls[k]) if counts[k] else None for k, name in enumerate(classes)}
    # top_k_accuracy_score breaks a tie by the class's number, so equal probabilities would score. Here they do not.
    rank = (probabilities >= probabilities[np.arange(len(truth)), truth, None]).sum(1)
    areas = [roc_auc_score(truth == k, probabilities[:, k]) for k in np.flatnonzero(counts) if counts[k] < len(truth)]
    return {
        "accuracy": float(right.mean()),
        "accuracy_interval": accuracy_interval(right, groups),
        "balanced_accuracy": float(np.mean([value for value in recall.values() if value is not None])),
        **{f"top{k}_accuracy": float((rank <= k).mean()) for k in _TOP_KS if k < len(classes)},
        "auc": float(np.mean(areas)) if areas else None,
        "majority_baseline": float(counts.max() / len(truth)),
        "calibration_error": calibration_error(probabilities.max(1), right),
        "per_class_recall": recall,
    }


def multi_label_scores(
    probabilities: Probabilities, truth: Truth, groups: IndexArray, classes: Sequence[str]
) -> dict[str, Any]:
    """Score multi-label probabilities. Ranking scores skip videos with no label, and ties count against the model."""
    from sklearn.metrics import average_precision_score

    present = np.flatnonzero(truth.any(0)).tolist()
    labelled = truth.any(1)
    precisions = {classes[k]: float(average_precision_score(truth[:, k], probabilities[:, k])) for k in present}
    order = np.lexsort((truth[labelled], -probabilities[labelled]))[:, : max(_MULTI_LABEL_KS)]
    hits = np.take_along_axis(truth[labelled], order, 1)
    right = (probabilities >= 0.5) == truth
    balanced = [np.mean([right[side, k].mean() for side in (truth[:, k], ~truth[:, k]) if side.any()]) for k in present]
    at_k = {k: hits[:, :k].sum(1) for k in _MULTI_LABEL_KS if k < len(classes) or k == 1}
    return {
        "map": float(np.mean(list(precisions.values()))),
        "map_baseline": float(truth[:, present].mean()),
        "accuracy": float(hits[:, 0].mean()),
        "accuracy_interval": accuracy_interval(hits[:, 0], groups[labelled]),
        "balanced_accuracy": float(np.mean(balanced)),
        "majority_baseline": float(truth[labelled].mean(0).max()),
        **{f"precision_at_{k}": float(found.mean() / k) for k, found in at_k.items()},
        **{f"recall_at_{k}": float((found / truth[labelled].sum(1)).mean()) for k, found in at_k.items()},
        "per_class_ap": {name: precisions.get(name) for name in classes},
    }


def threshold_table(probabilities: Probabilities, truth: Truth, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the precision and the recall at each threshold, over all classes and for each."""

    def figures(right: int, reported: int, real: int) -> dict[str, float | None]:
        return {"precision": right / reported if reported else None, "recall": right / real if real else None}

    table = []
    for threshold in _THRESHOLDS:
        reported = probabilities >= threshold
        counts = np.stack([(reported & truth).sum(0), reported.sum(0), truth.sum(0)], 1)
        each = {name: figures(*row) for name, row in zip(classes, counts.tolist(), strict=True) if any(row)}
        table.append({"threshold": threshold, **figures(*counts.sum(0).tolist()), "per_class": each})
    return table


class ReliabilityBin(NamedTuple):
    confidence: float
    accuracy: float
    videos: int


def reliability(confidence: Probabilities, right: NDArray[np.bool_]) -> list[ReliabilityBin]:
    """Sort answers by their confidence into bins of equal size, which are fewer where there are few answers."""
    count = int(np.clip(len(right) // _ANSWERS_PER_BIN, _FEWEST_BINS, _MAX_BINS))
    numbers = np.searchsorted(np.quantile(confidence, np.arange(1, count) / count), confidence)
    bins = [numbers == number for number in np.unique(numbers)]
    return [ReliabilityBin(float(confidence[one].mean()), float(right[one].mean()), int(one.sum())) for one in bins]


def calibration_error(confidence: Probabilities, right: NDArray[np.bool_]) -> float:
    """Return the expected calibration error: the mean gap between a bin's confidence and its accuracy."""
    return sum(abs(one.confidence - one.accuracy) * one.videos for one in reliability(confidence, right)) / len(right)


def accuracy_interval(right: NDArray[np.bool_], groups: NDArray[np.int64]) -> list[float]:
    """Return Wilson's 95% interval. The videos of a group tend to fail together, so they count as fewer.

    With many groups the results show how far they do (Korn and Graubard). A few groups cannot show that, so then each
    counts as one video. Either way, a perfect score does not rule out a rare group in which all fail.
    """
    from scipy.special import stdtrit

    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    share = float(right.mean())
    count = len(right)
    if len(sizes) == count:
        return _wilson(share, count)
    fewest = count**2 / float(np.square(sizes).sum())  # Kish's number: that of the groups, if they are of one size
    if len(sizes) < _ENOUGH_GROUPS:
        return _wilson(share, fewest)
    spread = (np.bincount(groups, right - share) ** 2).sum() / count**2 * len(sizes) / (len(sizes) - 1)
    effective = min(count, share * (1 - share) / spread) if spread > 1e-12 else count
    effective *= (stdtrit(count - 1, 0.975) / stdtrit(len(sizes) - 1, 0.975)) ** 2
    low, high = _wilson(share, max(fewest, effective))
    like_these = _wilson(1, fewest)[0]  # the least share of all groups that are like those that were seen
    return [min(low, share * like_these), max(high, 1 - (1 - share) * like_these)]


def _wilson(share: float, count: float) -> list[float]:
    pull = _NORMAL_95**2 / count
    half = _NORMAL_95 * np.sqrt((share * (1 - share) + pull / 4) / count)
    low, high = ((share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    return [float(np.clip(low, 0, share)), float(np.clip(high, share, 1))]
