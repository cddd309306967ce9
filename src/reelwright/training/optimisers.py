"""The optimiser and the learning-rate schedule."""

import math
from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Optimisation:
    optimizer: str
    lr: float
    weight_decay: float
    warmup: float
    clip_grad: float

    def build(self, network: nn.Module, fused: bool) -> torch.optim.Optimizer:
        """A layer with an `lr_scale` learns at that multiple of the rate."""
        scales = {
            id(parameter): scale
            for module in network.modules()
            if (scale := getattr(module, "lr_scale", None)) is not None
            for parameter in module.parameters()
        }
        kinds: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for parameter in network.parameters():
            if parameter.requires_grad:
                kinds.setdefault((scales.get(id(parameter), 1.0), parameter.ndim > 1), []).append(parameter)
        groups = [
            {"params": parameters, "lr_scale": scale, "weight_decay": self.weight_decay if decays else 0.0}
            for (scale, decays), parameters in kinds.items()
        ]
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, self.lr, momentum=0.9, nesterov=True)
        return torch.optim.AdamW(groups, self.lr, fused=fused)

    def rate(self, step: int, steps: int) -> float:
        """For step 0 to `steps` - 1: a straight rise, then half a cosine. No step has a rate of 0."""
        rising = int(self.warmup * steps)
        if step < rising:
            return self.lr * (step + 1) / (rising + 1)
        return self.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
