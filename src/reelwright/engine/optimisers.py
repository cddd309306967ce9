"""Builds the optimiser and the learning-rate schedule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from reelwright.config.training import OptimConfig
from reelwright.engine.muon import Muon, hidden_matrices

_RATES = {"sgd": 20.0, "rmsprop": 0.1}
"""Each optimiser's default rate as a multiple of AdamW's. Momentum makes RMSprop's steps ten times as long."""
_RMSPROP_RHO = 0.9


@dataclass(frozen=True)
class Optimisation:
    """An `OptimConfig` with every default filled in."""

    optimizer: str
    lr: float
    weight_decay: float
    warmup: float
    clip_grad: float
    clip_each: bool = False
    momentum: float = 0.9
    nesterov: bool = True
    epsilon: float = 1e-8
    schedule: str = "cosine"
    decay: float = 0.1
    decay_every: float = 1 / 3
    accumulate: int = 1
    average: float | None = None
    slow_start: float | None = None
    bias_gradient: float = 1.0

    @classmethod
    def of(cls, config: OptimConfig, adamw_rate: float, default_optimizer: str = "adamw") -> Self:
        optimizer = config.optimizer or default_optimizer
        defaults: dict[str, Any] = {
            "optimizer": optimizer,
            "lr": adamw_rate * _RATES.get(optimizer, 1),
            "weight_decay": 0.05 if optimizer in ("adamw", "muon") else 1e-4,
            "decay": 0.9 if config.schedule == "polynomial" else cls.decay,
            "decay_every": 0.05 if config.schedule == "plateau" else cls.decay_every,
        }
        given = {name: value for name in cls.__dataclass_fields__ if (value := getattr(config, name)) is not None}
        return cls(**defaults | given)

    def build(self, network: nn.Module, fused: bool) -> torch.optim.Optimizer:
        """Build the optimiser. A layer with an `lr_scale` learns at that multiple of the rate."""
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
        fusing = fused or None  # False would also turn off foreach, and update the tensors one at a time
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, self.lr, self.momentum, nesterov=self.nesterov and self.momentum > 0)
        if self.optimizer == "muon":
            return Muon(groups, hidden_matrices(network), self.lr, self.momentum, self.epsilon, fusing)
        if self.optimizer == "rmsprop":
            return KerasRMSprop(groups, self.lr, self.momentum, self.epsilon)
        return torch.optim.AdamW(groups, self.lr, (self.momentum, 0.999), self.epsilon, fused=fusing)

    def warmup_steps(self, steps: int) -> int:
        return int(self.warmup * steps)

    def rate(self, step: int, steps: int, plateaus: int = 0) -> float:
        """Return the learning rate of a step from 0 to `steps` - 1. The warm-up is linear, and no rate is 0."""
        warmup_steps = self.warmup_steps(steps)
        if step < warmup_steps:
            return self.slow_start or self.lr * (step + 1) / (warmup_steps + 1)
        decay_start = 0 if self.slow_start else warmup_steps
        done = (step - decay_start) / (steps - decay_start)
        period = steps * self.decay_every
        match self.schedule:
            case "cosine":
                return self.lr * (1 + math.cos(math.pi * done)) / 2
            case "polynomial":
                return self.lr * (1 - done) ** self.decay
            case "step":
                return self.lr * self.decay ** math.floor(step / period + 1e-9)
            case "exponential":
                return self.lr * self.decay ** ((step - decay_start) / period)
        return self.lr * self.decay**plateaus


class KerasRMSprop(torch.optim.Optimizer):
    """RMSprop as MoViNet's recipes need it: epsilon is inside the root, and the rate is applied before momentum."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, momentum: float, epsilon: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "epsilon": epsilon, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                if not (state := self.state[parameter]):
                    state.update(squares=torch.zeros_like(parameter), velocity=torch.zeros_like(parameter))
                gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
                root = state["squares"].lerp_(gradient.square(), 1 - _RMSPROP_RHO).add(group["epsilon"]).sqrt_()
                parameter.sub_(state["velocity"].mul_(group["momentum"]).addcdiv_(gradient, root, value=group["lr"]))
