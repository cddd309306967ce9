"""Defines the loss: cross-entropy at each step and stage, and MS-TCN's penalty on quick changes."""

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.network import EventHead

_LABEL_SMOOTHING = 0.03
_SMOOTHNESS = 0.15
_MAX_CHANGE = 4.0
_POINT_WEIGHT = 4.0


class EventLoss:
    def __init__(self, head: EventHead, classes: EventClasses, brief: set[str]) -> None:
        """The probabilities of `brief` classes and of points are free to change quickly."""
        self._head = head
        self._has_exclusive = bool(classes.exclusive)
        self._is_point = torch.tensor([name in classes.points for name in classes.names])
        self._is_steady = torch.tensor([name not in (*classes.points, *brief) for name in classes.names])

    def __call__(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Take logits (stages, members, B, steps, classes + 1), and targets (B, steps, classes + members)."""
        exclusive = self._head.is_exclusive
        is_point, is_steady = self._is_point.to(logits.device), self._is_steady.to(logits.device)
        truth = targets[..., : len(exclusive)]
        weights = targets[..., len(exclusive) :].movedim(2, 0)
        own = logits[..., :-1].float()
        alone = functional.binary_cross_entropy_with_logits(own, truth.expand_as(own), reduction="none")
        alone = alone * (1 + (_POINT_WEIGHT - 1) * truth * is_point) * ~exclusive
        entropy = alone.sum(-1) / (~exclusive).sum().clamp(min=1).sqrt()
        log_probabilities = functional.logsigmoid(own)
        if self._has_exclusive:
            shared = self._head.exclusive_logits(logits).log_softmax(-1)
            states = functional.pad(exclusive, (0, 1), value=True)
            shares = torch.cat([truth * exclusive, 1 - (truth * exclusive).sum(-1, keepdim=True)], -1)
            entropy = entropy - (shares.lerp(states / states.sum(), _LABEL_SMOOTHING) * shared).sum(-1)
            log_probabilities = torch.where(exclusive, shared[..., :-1], log_probabilities)
        change = (log_probabilities[..., 1:, :] - log_probabilities[..., :-1, :].detach()).square()
        jumps = (change.clamp(max=_MAX_CHANGE**2) * is_steady).mean(-1)
        total = weights.sum().clamp(min=1) * len(logits)
        entropy = (entropy * weights).sum() / total
        return {"loss": entropy + _SMOOTHNESS * (jumps * weights[..., 1:]).sum() / total, "cross_entropy": entropy}
