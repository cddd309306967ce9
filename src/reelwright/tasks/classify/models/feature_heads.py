"""Classifiers for data that is a vector a step. They take padded features (B, T, F) and each sequence's length."""

from functools import partial

import torch
from torch import Tensor

from reelwright.encoders.layers import LinearHead
from reelwright.encoders.stages import Stage
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry, State
from reelwright.tasks.classify.models.lstm import LstmHead

YOUTUBE_8M_WIDTH = 1152


def _mask(features: Tensor, lengths: Tensor | None) -> Tensor:
    """(B, T, 1): 1 for real steps."""
    if lengths is None:
        return torch.ones_like(features[..., :1])
    return (torch.arange(features.shape[1], device=features.device) < lengths[:, None])[..., None].float()


class OnFeatures(Classifier):
    always_calibrated = True

    def stages(self) -> list[Stage]:
        return []


class Pooled(OnFeatures):
    """Each feature's mean, maximum and trend over time."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.head = LinearHead(3 * width, classes)

    def features(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        mask = _mask(clips, lengths)
        count = mask.sum(1, keepdim=True)
        time = (2 * mask.cumsum(1) - 1) / count - 1
        highest = clips.masked_fill(mask == 0, -torch.inf).amax(1)
        return torch.cat([(clips * mask / count).sum(1), highest, (clips * time * mask / count).sum(1)], 1)


class Recurrent(OnFeatures):
    unrolls = True

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.head = LstmHead(width, classes, 256)

    def features(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        mask = _mask(clips, lengths)
        return (clips * mask).sum(1) / mask.sum(1)

    def to_calibrate(self, *inputs: Tensor) -> Tensor:
        """Single steps, which vary more than means do."""
        return inputs[0][torch.arange(len(inputs[0])), inputs[1] // 2]

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:  # type: ignore[override]
        mask = _mask(features, lengths)
        return (self.head.steps(features)[0] * mask).sum(1) / mask.sum(1)

    def next_segment(self, state: State, *inputs: Tensor) -> Tensor:
        """A sequence that has ended has a length of 0."""
        mask = _mask(*inputs)
        logits, (hidden, cell) = self.head.steps(inputs[0], (state["hidden"], state["cell"]) if state else None)
        total, count = state.get("total", 0) + (logits * mask).sum(1), state.get("count", 0) + mask.sum(1)
        state.update(hidden=hidden, cell=cell, total=total, count=count)
        return total / count

    def last_step(self, *inputs: Tensor) -> Tensor:
        features, lengths = inputs
        return (self.head.steps(features)[0] * (_mask(features, lengths) - _mask(features, lengths - 1))).sum(1)


def entries(width: int = YOUTUBE_8M_WIDTH) -> dict[str, Entry]:
    return {
        name: Entry(
            family="features",
            build=partial(head, width),
            defaults=Defaults(),
            classes=3862,
            architecture={"width": width},
        )
        for name, head in (("features-pool", Pooled), ("features-lstm", Recurrent))
    }
