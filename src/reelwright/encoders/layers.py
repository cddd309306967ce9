"""Layers that several families share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_FEATURE_NORM = 16


class Normalise(nn.Module):
    """For clips (B, T, C, H, W)."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, clips: Tensor) -> Tensor:
        return (clips - self.mean) / self.std


class Standardise(nn.Module):
    """Changes nothing until it is calibrated. Then features have a known size, and one learning rate suits them all."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    @torch.no_grad()
    def calibrate(self, features: Tensor) -> None:
        """The floor keeps a feature that hardly varies from being blown up."""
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
    """On features (B, F), or on the mean over time of (B, T, F)."""

    def __init__(self, width: int, classes: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.standardise, self.dropout, self.linear = (
            Standardise(width),
            nn.Dropout(dropout),
            output_layer(width, classes),
        )

    def calibrate(self, features: Tensor) -> None:
        self.standardise.calibrate(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.dropout(self.standardise(features.mean(1) if features.ndim == 3 else features)))


def he_normal(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")


def same_padding(length: int, kernel: int, stride: int) -> tuple[int, int]:
    """TensorFlow's: what is odd goes at the end."""
    total = max((-(-length // stride) - 1) * stride + kernel - length, 0)
    return total // 2, total - total // 2


def as_volumes(clips: Tensor) -> Tensor:
    """(B, C, T, H, W), laid out as 3D convolutions like it."""
    return clips.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)


def as_images(clips: Tensor) -> Tensor:
    """(B * T, C, H, W), laid out as 2D convolutions like it."""
    return clips.flatten(0, 1).contiguous(memory_format=torch.channels_last)
