"""Computes the difference between two models' scores on the same videos, with a 95% interval over groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from reelwright.runtime.video_scores import HeadlineMetric, VideoScore

Floats = NDArray[np.float64]

MIN_DIFFERING_GROUPS = 6
"""Five groups all favour the same one of two equal models one time in 16, which is more than 5%."""

_MAX_MAP_GROUPS = 200
_ROUNDING = 1e-5  # predictions.csv keeps six digits


@dataclass(frozen=True)
class PairedDifference:
    first: float
    second: float
    interval: tuple[float, float] | None
    """Of `second` minus `first`. One group gives none, and nor do equal scores that have no bounds."""
    groups: int
    differing_groups: int
    """The groups on which the two models score differently."""


def paired_difference(
    metric: HeadlineMetric, first: Sequence[VideoScore], second: Sequence[VideoScore], groups: NDArray[Any]
) -> PairedDifference:
    """Compare two models' scores of the same videos, which are in the same order. `groups` has a number for each.

    The interval is Student's, with the variance of a jackknife that leaves out one group at a time. Where few groups
    differ, that variance is too small. So two more groups are counted, which differ as much as those do, one in favour
    of each model. For right and wrong answers with no groups, those are the two that Bonett and Price add.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    group_count = int(groups.max()) + 1
    weights = np.array([[video.weight for video in side] for side in (first, second)], np.float64)
    if metric.average == "mean":  # or a video that one run scored more of would tilt the difference
        weights[:] = weights.min(0)
    values = [np.array([video.value for video in side], np.float64) for side in (first, second)]
    if metric.average == "map":
        groups %= _MAX_MAP_GROUPS  # each costs a pass over all classes, and unions of groups are independent too
        sides = [_jackknife_map(side[:, 0], side[:, 1], groups) for side in values]
    else:
        sides = [_jackknife_mean(side, weight, groups) for side, weight in zip(values, weights, strict=True)]
    scores = float(sides[0][-1]), float(sides[1][-1])
    difference = scores[1] - scores[0]
    # Without a group there may be nothing left to score, and then no difference.
    left_out = np.nan_to_num(sides[1] - sides[0])[:-1]
    shares = np.bincount(groups, weights.sum(0)) / (weights.sum() or 1)
    contributions = difference - (1 - shares) * left_out
    differing = contributions[np.abs(contributions) > _ROUNDING * shares * max(map(abs, scores))]
    count = len(shares)
    if count < 2 or not (len(differing) or metric.is_fraction):
        return PairedDifference(*scores, None, group_count, len(differing))

    squared_shares = float(np.square(shares).sum())  # 1 / Kish's number, which is that of the groups if they are alike
    # If no group differs, a rare one still may, and by as much as the score can.
    unseen = float(np.square(differing).mean()) if len(differing) else squared_shares**2
    variance = (count - 1) * float(left_out.var()) + 2 * unseen
    half = float(stdtrit(max(1, 1 / (squared_shares or 1) - 1), 0.975)) * variance**0.5
    low, high = difference - half, difference + half
    if len(differing) < MIN_DIFFERING_GROUPS:
        low, high = min(low, 0.0), max(high, 0.0)
    if metric.is_fraction:
        low, high = max(low, -1.0), min(high, 1.0)
    elif difference:
        # Errors have a long tail, which a sample tends to miss. So the far end is that of an interval on a log scale.
        far = difference * math.exp(min(1, half / abs(difference)))
        low, high = min(low, far), max(high, far)
    return PairedDifference(*scores, (low, high), group_count, len(differing))


def _without_each(sums: NDArray[Any]) -> NDArray[Any]:
    """Turn the sums of each group into those of all groups but that one, followed by those of all."""
    total = sums.sum(0, keepdims=True)
    return np.concatenate([total - sums, total])


def _divide(above: NDArray[Any], below: NDArray[Any]) -> Floats:
    return np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)


def _jackknife_mean(values: Floats, weights: Floats, groups: NDArray[Any]) -> Floats:
    """Return the weighted mean without each group, and last that of all."""
    return _divide(_without_each(np.bincount(groups, values * weights)), _without_each(np.bincount(groups, weights)))


def _jackknife_map(probabilities: Floats, truth: Floats, groups: NDArray[Any]) -> Floats:
    """Return the mean average precision over the classes that occur, without each group and last of all."""
    count = int(groups.max()) + 1
    total = np.zeros(count + 1)
    classes = np.zeros(count + 1)
    for column in np.flatnonzero(truth.any(0)):
        # Only a true video's probability is a threshold at which the recall rises.
        thresholds = np.unique(-probabilities[truth[:, column] > 0, column])
        width = len(thresholds) + 1
        cells = groups * width + np.searchsorted(thresholds, -probabilities[:, column])
        reported, right = (
            _without_each(np.bincount(cells, weights, count * width).reshape(count, width))
            for weights in (None, truth[:, column])
        )
        positives = right.sum(1)
        total += (right * right.cumsum(1) / reported.cumsum(1).clip(1)).sum(1) / positives.clip(1)
        classes += positives > 0
    return _divide(total, classes)
