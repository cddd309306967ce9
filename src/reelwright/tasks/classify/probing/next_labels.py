"""Ranks the clips that have no label by how much a label would teach.

A ridge regression's variance does not depend on the labels' values. So it can be worked out beforehand which clip's
label would lower it most on the other clips (transductive experimental design: Yu, Bi and Tresp, 2006). Here each clip
also counts by how unsure the model is of it. Each choice is taken as labelled before the next, which spares copies.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.probing.pool import ClipPool

_NOISE = 0.1
"""The penalty of the probe's ridge regression."""
_MAX_CANDIDATES = 1000
_MAX_LABELLED = 1500


def doubts(probabilities: Probabilities, multi_label: bool) -> Probabilities:
    """Return 1 where the model cannot decide, and 0 where it is certain."""
    if multi_label:
        return (1 - np.abs(2 * probabilities - 1)).max(1)
    ordered = np.sort(probabilities, 1)
    return 1 - (ordered[:, -1] - ordered[:, -2])


def rank_next(
    pool: ClipPool, labelled: Sequence[int], free: Sequence[int], doubt: Probabilities | None, count: int
) -> list[int]:
    """Return the best of the `free` rows, the best first. `doubt` has a value for each, once there is a model."""
    doubt = np.ones(len(free)) if doubt is None else doubt + 1e-3
    places = np.arange(len(free))
    if len(free) > _MAX_CANDIDATES:
        places = np.random.default_rng(0).choice(places, _MAX_CANDIDATES, replace=False, p=doubt / doubt.sum())
    labelled = labelled[:: math.ceil(len(labelled) / _MAX_LABELLED) or 1]
    vectors = pool.embeddings([*labelled, *(free[place] for place in places.tolist())])
    covariance = _given_labels((vectors @ vectors.T).double(), len(labelled)).float()
    weights = torch.from_numpy(doubt[places]).float()
    chosen: list[int] = []
    for _ in range(min(count, len(places))):
        gains = weights * (covariance.square() @ weights) / (covariance.diagonal() + _NOISE)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        column = covariance[best].clone()
        covariance.addr_(column, column, alpha=-1 / (float(column[best]) + _NOISE))
    return [free[places[place]] for place in chosen]


def _given_labels(kernel: Tensor, labelled: int) -> Tensor:
    """Return the covariance that is left among the later rows, once the first have labels."""
    known = kernel[:labelled, :labelled] + _NOISE * torch.eye(labelled)
    between = kernel[:labelled, labelled:]
    return kernel[labelled:, labelled:] - between.T @ torch.linalg.solve(known, between)
