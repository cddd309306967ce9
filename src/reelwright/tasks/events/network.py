"""Joins the encoders of steps to the temporal network."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from reelwright.encoders.features.base import in_float32
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.encoders.features.steps import StepEncoder, Steps
from reelwright.encoders.layers import Standardise
from reelwright.tasks.events.asformer import AsFormer, drop_channels
from reelwright.tasks.events.classes import EventClasses

TEMPORAL = {"members": 5, "stages": 2, "layers": 6, "channels": 48}
_FLOW = ("kinematics", "correlations")
TIERS = (_FLOW, (*_FLOW, "differences"), (*_FLOW, "differences", "differences@subject", "dinov2-small"))
"""The default sets of encoders, from the cheapest on. A run takes the last that its budget allows."""

_FEATURES_WITHOUT_DROPOUT = 64
_MAX_DROPOUT = 0.5
_UNBOUNDED = 1e30


class WithinRange(Standardise):
    """Standardises features, after keeping each within the range that it had in training.

    In another light, a feature that hardly varied would otherwise drown all the rest.
    """

    low: Tensor
    high: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("low", torch.full((width,), -_UNBOUNDED))
        self.register_buffer("high", torch.full((width,), _UNBOUNDED))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.float().clamp(self.low, self.high))


class EventHead(nn.Module):
    """Maps features (B, steps, F) to logits (stages, members, B, steps, classes + 1). The last is the background's."""

    is_exclusive: Tensor

    def __init__(self, width: int, classes: EventClasses, temporal: Mapping[str, Any]) -> None:
        super().__init__()
        self.standardise = WithinRange(width)
        self.temporal = AsFormer(width, len(classes.names) + 1, **temporal)
        self._dropout = min(_MAX_DROPOUT, max(0.0, 0.1 * math.log2(width / _FEATURES_WITHOUT_DROPOUT)))
        exclusive = torch.tensor([name in classes.exclusive for name in classes.names])
        self.register_buffer("is_exclusive", exclusive, persistent=False)

    def forward(self, features: Tensor, offsets: Tensor | None = None) -> Tensor:
        features = self.standardise(features)
        features = features if offsets is None else features + offsets * self.standardise.scale
        return self.temporal(drop_channels(features, self._dropout, self.training), self.probabilities)

    def exclusive_logits(self, logits: Tensor) -> Tensor:
        """Return the logits of a softmax over the classes that exclude each other, and the background."""
        return torch.cat([torch.where(self.is_exclusive, logits[..., :-1].float(), -1e4), logits[..., -1:].float()], -1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return (..., classes)."""
        exclusive = self.exclusive_logits(logits).softmax(-1)[..., :-1]
        return torch.where(self.is_exclusive, exclusive, logits[..., :-1].float().sigmoid())


class EventNetwork(nn.Module):
    """Has the `encoders`, which a model of features lacks, and the `head`."""

    def __init__(
        self, encoders: EncoderSet | None, width: int | None, classes: EventClasses, temporal: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.encoders = encoders
        self.step_encoders: dict[str, StepEncoder] = encoders.for_steps() if encoders else {}
        self.head = EventHead(width or sum(one.width for one in self.step_encoders.values()), classes, temporal)

    def encode(self, planes: Tensor, earlier: Tensor | None = None, odd: Tensor | None = None) -> Tensor:
        """Map planes (B, steps, PLANES, H, W) to features (B, steps, F), in a way that can be trained and exported.

        The first step is even. A single step may instead be `odd` (B, 1, 1), with the features of the one `earlier`.
        """
        with in_float32(planes):
            steps = Steps(planes.flatten(0, 1))
        encoders = self.step_encoders.values()
        features = torch.cat([encoder(steps) for encoder in encoders], 1).unflatten(0, planes.shape[:2])
        if earlier is None or odd is None:
            earlier = torch.cat([features[:, :1], features], 1)[:, :-1]
            odd = torch.arange(planes.shape[1], device=planes.device)[:, None] % 2 == 1
        held = planes.new_tensor([one.skips_odd_steps for one in encoders for _ in range(one.width)], dtype=torch.bool)
        return torch.where(odd & held, earlier, features)

    def forward(self, planes: Tensor, offsets: Tensor | None = None) -> Tensor:
        return self.head(self.encode(planes), offsets)


def encode_steps(encoders: Mapping[str, StepEncoder], planes: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
    """Return each encoder's features for planes (steps, PLANES, H, W) that begin with an even step."""

    @functools.cache
    def steps(stride: int) -> Steps:
        with in_float32(planes):
            return Steps(planes[::stride])

    strides = {name: 2 if encoders[name].skips_odd_steps else 1 for name in names}
    return {
        name: encoders[name](steps(stride)).repeat_interleave(stride, 0)[: len(planes)]
        for name, stride in strides.items()
    }
