"""Temporal Segment Networks (Wang et al., 2016): the mean over frames of an image network's logits."""

import torch
from torch import Tensor

from reelwright.encoders.layers import LinearHead
from reelwright.tasks.classify.models.framewise import FramewiseClassifier

_DIFFERENCE_GAIN = 8


class TSN(FramewiseClassifier):
    """Averages over the frames, so on RGB it cannot tell their order."""

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__(backbone)
        self.head = LinearHead(self.width, classes, dropout=0.5)

    def last_step_logits(self, features: Tensor) -> Tensor:
        return self.head(features[:, -1])


class DifferenceTSN(TSN):
    """Takes the paper's other input, which shows motion: three successive differences of grey frames as channels."""

    framewise = False

    def forward_features(self, clips: Tensor) -> Tensor:
        grey = clips.mean(2)
        groups = max(1, -(-(grey.shape[1] - 1) // 3))
        grey = torch.cat([grey, *[grey[:, -1:]] * (3 * groups + 1 - grey.shape[1])], 1)
        return self._encode_frames((grey[:, 1:] - grey[:, :-1]).unflatten(1, (-1, 3)) * _DIFFERENCE_GAIN)
