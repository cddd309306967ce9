"""Defines the layers that several model families share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_FEATURE_NORM = 16


class Normalise(nn.Module):
    """Normalises the colours of clips (B, T, 3, H, W)."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, clips: Tensor) -> Tensor:
        return (clips - self.mean) / self.std


class Standardise(nn.Module):
    """Standardises features, so that one learning rate suits them all. It is the identity until it is calibrated."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    @torch.no_grad()
    def calibrate(self, features: Tensor) -> None:
        """Measures the mean and scale of features (..., F). A floor keeps a nearly constant one from being blown up."""
        features = features.flatten(0, -2)
        std = features.std(0, correction=0)
        self.mean.copy_(features.mean(0))
        self.scale.copy_(min(1, _FEATURE_NORM / len(std) ** 0.5) / (std + 0.1 * std.mean() + 1e-6))

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) * self.scale


def output_layer(width: int, classes: int) -> nn.Linear:
    layer = nn.Linear(width, classes)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


class LinearHead(nn.Module):
    """Maps features (B, F), or the mean over time of (B, T, F), to logits (B, classes)."""

    def __init__(self, width: int, classes: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.dropout = nn.Dropout(dropout)
        self.linear = output_layer(width, classes)

    def calibrate(self, features: Tensor) -> None:
        self.standardise.calibrate(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.dropout(self.standardise(features.mean(1) if features.ndim == 3 else features)))


def init_kaiming_normal(network: nn.Module, kinds: Any = nn.Conv2d | nn.Conv3d) -> None:
    """Initialises the layers of these kinds for a ReLU that follows, with zero bias."""
    for layer in network.modules():
        if isinstance(layer, kinds):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def same_padding(length: int, kernel: int, stride: int) -> tuple[int, int]:
    """Returns TensorFlow's "SAME" padding before and after an axis. An odd pixel goes at the end."""
    total = max(0, (-(length // -stride) - 1) * stride + kernel - length)
    return total // 2, total - total // 2


def as_volumes(clips: Tensor) -> Tensor:
    """Turns clips (B, T, C, H, W) into channels-last volumes (B, C, T, H, W)."""
    return clips.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)


def as_images(clips: Tensor) -> Tensor:
    """Turns clips (B, T, C, H, W) into channels-last images (B * T, C, H, W)."""
    return clips.flatten(0, 1).contiguous(memory_format=torch.channels_last)
