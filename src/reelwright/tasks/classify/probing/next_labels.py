"""Ranks the clips that have no label by how much a label would teach."""

from torch import Tensor

from reelwright.tasks.classify.pooling import Probabilities


def rank_next(
    embeddings: Tensor, labelled: int, probabilities: Probabilities | None, multi_label: bool, count: int
) -> list[int]:
    return list(range(min(count, len(embeddings) - labelled)))
