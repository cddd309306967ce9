"""Classifiers for data that is a vector a step. They take padded features (B, T, F) and each sequence's length."""

from functools import partial

import torch
from torch import Tensor

from reelwright.encoders.layers import LinearHead
from reelwright.encoders.stages import Stage
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry, State
from reelwright.tasks.classify.models.lstm import LstmHead

YOUTUBE_8M_WIDTH = 1152


def _padding_mask(features: Tensor, lengths: Tensor | None) -> Tensor:
    """Returns (B, T, 1), with 1 for a real step and 0 for padding."""
    if lengths is None:
        return torch.ones_like(features[..., :1])
    return (torch.arange(features.shape[1], device=features.device) < lengths[:, None])[..., None].float()


class FeatureClassifier(Classifier):
    always_calibrated = True

    def stages(self) -> list[Stage]:
        return []


class PoolingClassifier(FeatureClassifier):
    """Classifies by each feature's mean, maximum and trend over time."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.head = LinearHead(3 * width, classes)

    def forward_features(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        mask = _padding_mask(clips, lengths)
        count = mask.sum(1, keepdim=True)
        time = (2 * mask.cumsum(1) - 1) / count - 1
        highest = clips.masked_fill(mask == 0, -torch.inf).amax(1)
        return torch.cat([(clips * mask / count).sum(1), highest, (clips * time * mask / count).sum(1)], 1)


class LstmClassifier(FeatureClassifier):
    supports_unroll = True

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.head = LstmHead(width, classes, 256)

    def forward_features(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        mask = _padding_mask(clips, lengths)
        return (clips * mask).sum(1) / mask.sum(1)

    def calibration_features(self, *inputs: Tensor) -> Tensor:
        """Takes each sequence's middle step, as single steps vary more than means do."""
        return inputs[0][torch.arange(len(inputs[0])), inputs[1] // 2]

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:  # type: ignore[override]
        mask = _padding_mask(features, lengths)
        return (self.head.forward_steps(features)[0] * mask).sum(1) / mask.sum(1)

    def next_segment(self, state: State, *inputs: Tensor) -> Tensor:
        """Takes the next segment of each sequence. One that has ended has a length of 0."""
        mask = _padding_mask(*inputs)
        logits, (hidden, cell) = self.head.forward_steps(inputs[0], (state["hidden"], state["cell"]) if state else None)
        total = state.get("total", 0) + (logits * mask).sum(1)
        count = state.get("count", 0) + mask.sum(1)
        state.update(hidden=hidden, cell=cell, total=total, count=count)
        return total / count

    def forward_last_step(self, *inputs: Tensor) -> Tensor:
        features, lengths = inputs
        is_last = _padding_mask(features, lengths) - _padding_mask(features, lengths - 1)
        return (self.head.forward_steps(features)[0] * is_last).sum(1)


def entries(width: int = YOUTUBE_8M_WIDTH) -> dict[str, Entry]:
    return {
        name: Entry(
            family="features",
            build=partial(head, width),
            defaults=Defaults(),
            classes=3862,
            architecture={"width": width},
        )
        for name, head in (("features-pool", PoolingClassifier), ("features-lstm", LstmClassifier))
    }
