"""Works out what would improve a probe: which labels are probably wrong, and whether more of them would help."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reelwright.data.splits.split import Fold
from reelwright.data.splits.stratified import assign_to_parts
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.models.probe import ProbeHead
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.probing.fitting import ClipFeatures, fit_head, inner_groups

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_FOLDS = 5
_DRAWS = 2
_MANY_CLIPS = 1000


class LabelIssue(NamedTuple):
    data: LabelledVideos
    row: int
    given: tuple[str, ...]
    predicted: Prediction
    """The answer of a fit that has not seen this video."""
    support: float
    """That answer's probability of the given label. With several labels, that of the least probable yes or no."""

    @property
    def disputed(self) -> bool:
        return set(self.given) != set(self.predicted.labels)


def label_issues(data: LabelledVideos, probabilities: Probabilities) -> list[LabelIssue]:
    """Judge the label of each video of the data, but not again for its reversed copy."""
    rows = np.arange(data.backwards_from or len(data.pack))
    truth = data.truth(rows)
    multi_label = data.label_sets is not None
    found = probabilities[rows]
    support = np.where(truth, found, 1 - found).min(1) if multi_label else found[truth]
    return [
        LabelIssue(data, int(row), given, Prediction.of(name, found[row], data.classes, multi_label), support[row])
        for row, name, given in zip(rows, data.names(rows), data.label_names(rows), strict=True)
    ]


def out_of_fold_probabilities(head: ProbeHead, clips: ClipFeatures, balance: bool) -> Probabilities:
    """Predict each video from all the others. Its own group stays in, as that is what a slip disagrees with most."""
    return fit_head(copy.deepcopy(head), clips, range(len(clips.data.pack)), balance, by_group=False)


def issue_table(issues: Sequence[LabelIssue]) -> tuple[list[str], list[list[object]]]:
    rows = [
        [one.predicted.path, ";".join(one.given), ";".join(one.predicted.labels), round(float(one.support), 6)]
        for one in issues
    ]
    return ["path", "given_label", "predicted_label", "p(given_label)"], rows


class CurvePoint(NamedTuple):
    videos: int
    accuracy: float


def curve_folds(clips: ClipFeatures, own: Sequence[Fold[list[int]]], seed: int) -> Sequence[Fold[list[int]]]:
    """Return the folds for a learning curve. One split of a small data set is too noisy, so that gets five."""
    data = clips.data
    if len(clips.keys) > _MANY_CLIPS:
        return own[:1]
    groups = np.unique(inner_groups(data, np.arange(len(data.pack))), return_inverse=True)[1]
    if len(own) > 1 or groups.max() + 1 < _FOLDS or groups.max() != len(np.unique(data.groups)) - 1:
        return own
    part_of = assign_to_parts(data.labels, groups, _FOLDS, seed)
    parts = [part_of == part for part in np.unique(part_of)]
    return [Fold(np.flatnonzero(~part).tolist(), np.flatnonzero(part).tolist()) for part in parts]


def learning_curve(
    head: ProbeHead, clips: ClipFeatures, held: ClipFeatures, folds: Sequence[Fold[list[int]]], balance: bool, seed: int
) -> list[CurvePoint]:
    """Fit to growing parts of each fold's training videos, taken group by group, and score its validation videos."""
    head = copy.deepcopy(head)
    rng = np.random.default_rng(seed)
    data = clips.data
    orders = [(fold, _by_random_groups(data, fold.train, rng)) for _ in range(_DRAWS) for fold in folds if fold.val]
    points = {}
    for share in _SHARES:
        sizes = []
        right = []
        for fold, order in orders[: len(orders) // _DRAWS] if share == 1 else orders:
            videos = _share_of_each_class(data, order, share)
            fit_head(head, clips, videos, balance)
            guesses = held.probabilities(head, fold.val).argmax(1)
            truth = held.data.truth(np.unique(fold.val))
            right += truth[np.arange(len(truth)), guesses][truth.any(1)].tolist()
            sizes.append(len(videos))
        if right:
            points[round(float(np.mean(sizes)))] = float(np.mean(right))
    return [CurvePoint(*point) for point in points.items()]


def _by_random_groups(data: LabelledVideos, videos: list[int], rng: np.random.Generator) -> list[int]:
    places = rng.random(data.groups.max() + 1)[data.groups[videos]]
    return [videos[place] for place in np.lexsort((rng.random(len(videos)), places))]


def _share_of_each_class(data: LabelledVideos, order: list[int], share: float) -> list[int]:
    videos = np.array(order)
    classes = [videos[data.labels[videos] == label] for label in np.unique(data.labels[videos])]
    return [int(video) for members in classes for video in members[: max(1, round(share * len(members)))]]
