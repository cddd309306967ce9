"""Fits a probe's head to some videos, and calibrates it on their out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax
from torch import Tensor

from reelwright.data.checks.groups import IndexArray
from reelwright.data.loader.clips import ClipKey
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.models.probe import ProbeHead
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.probing.ridge import Rows, fit_ridge

_SLOPES = (0.05, 100.0)
"""The least slope is above 0, so that calibration never changes the most probable class."""
_MAX_CONFINED_SHARE = 0.25


@dataclass(frozen=True)
class ClipFeatures:
    """The pooled features of some clips of labelled videos."""

    data: LabelledVideos
    keys: Sequence[ClipKey]
    features: Tensor
    learnt: NDArray[np.bool_]
    """Which clips a fit learns from. A long video has more, which only score it."""

    def places(self, videos: Sequence[int], learnt: bool = False, fixed: bool = False) -> IndexArray:
        """Return the places of these videos' clips: of all, or only of those that are learnt, or not random."""
        chosen = np.isin([key.row for key in self.keys], videos)
        chosen &= self.learnt if learnt else True
        chosen &= [key.epoch is None for key in self.keys] if fixed else True
        return np.flatnonzero(chosen)

    def rows_at(self, places: IndexArray) -> IndexArray:
        return np.array([self.keys[place].row for place in places], np.int64)

    def probabilities(self, head: ProbeHead, videos: Sequence[int]) -> Probabilities:
        """Return the mean over each video's fixed clips, in the rising order of the videos."""
        places = self.places(videos, fixed=True)
        with torch.no_grad():
            clips = to_probabilities(head.eval()(self.features[places]), self.data.label_sets is not None)
        return _by_video(clips, self.rows_at(places))


def fit_head(
    head: ProbeHead, clips: ClipFeatures, videos: Sequence[int], balance: bool, by_group: bool = True
) -> Probabilities:
    """Set all the head's weights from these videos alone. Without `by_group`, each video is left out by itself.

    Return each video's calibrated probabilities from a fit without its group, in the rising order of the videos.
    """
    data = clips.data
    multi_label = data.label_sets is not None
    places = clips.places(videos, learnt=True)
    rows = clips.rows_at(places)
    truth = data.truth(rows)
    weights = 1 / np.bincount(rows)[rows]
    if balance and not multi_label:
        weights /= np.bincount(data.labels[rows], weights)[data.labels[rows]]
    weights *= len(videos) / weights.sum()
    groups = inner_groups(data, rows) if by_group else rows % (data.backwards_from or len(data.pack))

    head.calibrate(clips.features[places])
    with torch.no_grad():
        known = Rows(torch.tensor(truth).float(), *map(torch.from_numpy, (weights, rows, groups)))
        ridge = fit_ridge(head.expand(clips.features[places]), [block.prior for block in head.blocks], known)
        fixed = np.array([clips.keys[place].epoch is None for place in places])
        scores = _by_video(ridge.out_of_fold.double().numpy()[fixed], rows[fixed])
        slope, offset = _platt_scaling(scores, data.truth(np.unique(rows)), multi_label)
        head.linear.weight.copy_(slope * ridge.weight)
        head.linear.bias.copy_(slope * ridge.bias + offset)
    return to_probabilities(torch.from_numpy(slope * scores + offset), multi_label)


def inner_groups(data: LabelledVideos, rows: IndexArray) -> IndexArray:
    """Return what is left out together: the groups, unless that would often leave out a whole class."""
    groups = data.groups[rows]
    labels = data.labels[rows]
    groups_of_class = np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0])
    return rows if (groups_of_class[labels] < 2).mean() > _MAX_CONFINED_SHARE else groups


def _by_video(values: Probabilities, rows: IndexArray) -> Probabilities:
    _, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, places, values)
    return sums / counts[:, None]


def _platt_scaling(scores: Probabilities, truth: NDArray[np.bool_], multi_label: bool) -> tuple[float, float]:
    """Return the slope and the offset that turn scores into the most likely logits. Softmax ignores the offset.

    As Platt (1999) does, it takes the labels to be a little unsure, so that a few right answers give no certainty.
    """
    doubt = 2 / (len(scores) + 2)
    targets = truth * (1 - doubt) + doubt / (2 * truth.shape[1] if multi_label else truth.shape[1])

    def loss(values: NDArray[np.float64]) -> float:
        logits = np.exp(values[0]) * (scores - values[1])
        if multi_label:
            return -float((targets * log_expit(logits) + (1 - targets) * log_expit(-logits)).sum(1).mean())
        return -float((targets * log_softmax(logits, 1)).sum(1).mean())

    log_slope, middle = minimize(loss, [1.5, 0.5], bounds=[tuple(np.log(_SLOPES)), (-100, 100)]).x
    return float(np.exp(log_slope)), float(-np.exp(log_slope) * middle)
