"""The order of clips to label spreads over the data, and leans to where the model is unsure."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.functional import normalize

from reelwright.tasks.classify.probing.next_labels import doubts, rank_next

SIZES = (22, 12, 7, 5)
CLUSTERS = np.repeat(np.arange(4), SIZES)


def clustered():
    noise = torch.randn(len(CLUSTERS), 32, generator=torch.Generator().manual_seed(0))
    vectors = normalize(torch.eye(32)[CLUSTERS] + 0.02 * noise)
    return SimpleNamespace(embeddings=lambda rows: vectors[rows])


def test_each_cluster_is_asked_once_and_the_largest_first():
    assert CLUSTERS[rank_next(clustered(), [], range(46), None, 4)].tolist() == [0, 1, 2, 3]


def test_what_is_labelled_or_certain_is_not_asked():
    free = range(1, 46)
    assert CLUSTERS[rank_next(clustered(), [0], free, None, 1)].tolist() == [1]
    assert CLUSTERS[rank_next(clustered(), [0], free, 1.0 * (CLUSTERS[free] == 2), 1)].tolist() == [2]


def test_each_choice_lowers_the_variance_most_by_a_direct_solve():
    vectors = normalize(torch.randn(12, 6, generator=torch.Generator().manual_seed(1))).double()

    def variance(rows):
        precision = torch.eye(6) + vectors[rows].T @ vectors[rows] / 0.1
        return float((vectors[2:] @ torch.linalg.inv(precision) * vectors[2:]).sum())

    chosen = [0, 1]
    for _ in range(5):
        chosen.append(min(set(range(12)) - set(chosen), key=lambda row: variance([*chosen, row])))
    pool = SimpleNamespace(embeddings=lambda rows: vectors[rows])
    assert rank_next(pool, [0, 1], range(2, 12), None, 5) == chosen[2:]


def test_doubt_is_the_margin_or_the_nearest_decision():
    probabilities = np.array([[0.5, 0.3, 0.2], [1.0, 0.0, 0.0]])
    np.testing.assert_allclose(doubts(probabilities, multi_label=False), [0.8, 0])
    np.testing.assert_allclose(doubts(probabilities, multi_label=True), [1, 0])
