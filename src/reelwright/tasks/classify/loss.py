"""Computes a classifier's loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelwright.data.checks.groups import IndexArray
from reelwright.engine.train_step import Loss
from reelwright.tasks.classify.labels import LabelledVideos


class ClassificationLoss:
    """The user's loss, or cross-entropy with smoothing, in which each class can count the same however rare it is.

    With several labels a video it is binary, and is not balanced, so that a threshold keeps its meaning.
    """

    def __init__(
        self, data: LabelledVideos, rows: IndexArray, balance: bool, smoothing: float, loss: Loss | None
    ) -> None:
        counts = np.bincount(data.labels[rows], minlength=len(data.classes))
        weights = len(rows) / np.count_nonzero(counts) / np.maximum(counts, 1) if balance else np.ones(len(counts))
        self._weights = torch.tensor(weights, dtype=torch.float32)
        self._smoothing = smoothing
        self._loss = loss

    def __call__(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        guesses = logits.argmax(1)
        logits = logits.float()
        if self._loss is not None:
            loss = self._loss(logits, targets).mean()
        elif targets.ndim == 2:
            smooth = targets * (1 - self._smoothing) + self._smoothing / targets.shape[1]
            loss = functional.binary_cross_entropy_with_logits(logits, smooth, reduction="sum") / len(logits)
        else:
            each = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self._smoothing)
            loss = (each * self._weights.to(targets.device)[targets]).mean()
        right = targets.gather(1, guesses[:, None]) if targets.ndim == 2 else guesses == targets
        return {"loss": loss, "accuracy": right.float().mean()}
