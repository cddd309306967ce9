"""A classifier's scores, each video counted once, beside what guessing would get."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from scipy.stats import t as student

_TOP_KS = (3, 5)
_NORMAL_95 = 1.959964


def classifier_scores(
    probabilities: NDArray[np.float64], truth: NDArray[np.int64], groups: NDArray[np.int64], classes: Sequence[str]
) -> dict[str, Any]:
    """`probabilities` is (videos, classes). A score that the data cannot give is None."""
    guesses = probabilities.argmax(1)
    right, counts = guesses == truth, np.bincount(truth, minlength=len(classes))
    recall = {name: float(right[truth == k].mean()) if counts[k] else None for k, name in enumerate(classes)}
    # A tie counts against the model, so that equal probabilities do not score.
    rank = (probabilities >= probabilities[np.arange(len(truth)), truth, None]).sum(1)
    areas = [_area_under_roc(probabilities[:, k], truth == k) for k in np.flatnonzero(counts) if counts[k] < len(truth)]
    return {
        "accuracy": float(right.mean()),
        "accuracy_interval": accuracy_interval(right, groups),
        "balanced_accuracy": float(np.mean([value for value in recall.values() if value is not None])),
        **{f"top{k}_accuracy": float((rank <= k).mean()) for k in _TOP_KS if k < len(classes)},
        "auc": float(np.mean(areas)) if areas else None,
        "majority_baseline": float(counts.max() / len(truth)),
        "per_class_recall": recall,
    }


def confusion_matrix(guesses: NDArray[np.int64], truth: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """A row for each true class."""
    return np.bincount(truth * classes + guesses, minlength=classes**2).reshape(classes, classes)


def _area_under_roc(scores: NDArray[np.float64], positive: NDArray[np.bool_]) -> float:
    count = int(positive.sum())
    return float((rankdata(scores)[positive].sum() - count * (count + 1) / 2) / (count * (len(scores) - count)))


def accuracy_interval(right: NDArray[np.bool_], groups: NDArray[np.int64]) -> list[float]:
    """Wilson's 95% interval. Videos of a group tend to fail together, so they count as fewer (Korn and Graubard)."""
    groups = np.unique(groups, return_inverse=True)[1]
    share, count, group_count = float(right.mean()), float(len(right)), int(groups.max()) + 1
    if 1 < group_count < count and 0 < share < 1:
        spread = (np.bincount(groups, right - share) ** 2).sum() / count**2 * group_count / (group_count - 1)
        few_groups = (student.ppf(0.975, count - 1) / student.ppf(0.975, group_count - 1)) ** 2
        count = float(np.clip(share * (1 - share) / max(spread, 1e-12) * few_groups, group_count, count))
    pull = _NORMAL_95**2 / count
    half = _NORMAL_95 * np.sqrt((share * (1 - share) + pull / 4) / count)
    return [float(np.clip((share + pull / 2 + side * half) / (1 + pull), 0, 1)) for side in (-1, 1)]
