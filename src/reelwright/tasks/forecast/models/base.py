"""Defines the base class of the forecasting networks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

_STEEPNESS = 8


@dataclass(frozen=True)
class Shape:
    """Describes the data that a network is built for."""

    context: int = 10
    horizon: int = 10
    channels: int = 1
    pictures: bool = True
    """Whether values run from 0 to 1. Otherwise they have a mean of 0 and a standard deviation of 1."""
    probabilities: bool = False
    """Whether the loss needs outputs between 0 and 1."""
    cropped: bool = False
    """Whether it learns from crops, whose edges mean nothing."""
    heavy_tails: Sequence[bool] = ()
    """For each channel of a field, whether a few values dwarf the rest, as in rain. Empty if none has them."""
    scarce: bool = False
    """Whether there is so little to learn from that a large network would only memorise it."""
    small_frames: bool = True
    """Whether it learns from whole frames that are small enough to hold only a few things."""


class Forecaster(nn.Module):
    """Maps float frames (B, context, C, H, W) to the next ones (B, horizon, C, H, W), at any height and width."""

    short_norm_memory = True
    """Early in training, its BatchNorm layers forget faster."""
    stride: ClassVar[int] = 1
    min_width: ClassVar[int] = 1
    outputs_logits: ClassVar[bool] = False
    takes_gaps: ClassVar[bool] = False
    """Whether the past may hold NaN. Other networks get the gaps interpolated."""
    teacher_forcing: ClassVar[bool] = False
    """Whether `forward_frames` also takes the true future in training, and the probability of using each frame."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, past: Tensor, future: Tensor | None = None, teacher_ratio: Tensor | None = None) -> Tensor:
        teacher = () if future is None else (self._pad_to_stride(future), teacher_ratio)
        return self._crop_and_activate(self.forward_frames(self._pad_to_stride(past), *teacher), past)

    def _crop_and_activate(self, frames: Tensor, past: Tensor) -> Tensor:
        frames = frames[..., : past.shape[-2], : past.shape[-1]].float()
        if self.outputs_logits:
            return frames.sigmoid() if self.shape.pictures or self.shape.probabilities else frames
        return (_STEEPNESS * (frames - 0.5)).sigmoid() if self.shape.probabilities else frames

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        """Forecasts from frames whose height and width are multiples of `stride`."""
        raise NotImplementedError

    def _pad_to_stride(self, frames: Tensor) -> Tensor:
        height, width = frames.shape[-2:]
        below = -height % self.stride
        right = max(-width % self.stride, self.min_width - width)
        if not (below or right):
            return frames
        return functional.pad(frames.flatten(1, 2), (0, right, 0, below), "replicate").unflatten(1, frames.shape[1:3])


def zero_init_output(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """Makes an output layer start at zero. Its rows are of different kinds, so Muon leaves it to AdamW."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    layer.skip_muon = True  # type: ignore[assignment]
    return layer


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    # An export has neither gradients nor autocast, and is much slower through these contexts.
    return nullcontext() if torch.compiler.is_exporting() else torch.autocast(like.device.type, enabled=False)


@contextmanager
def unlearnt(like: Tensor) -> Iterator[None]:
    """Computes in full precision, and without gradients."""
    with nullcontext() if torch.compiler.is_exporting() else torch.no_grad(), full_precision(like):
        yield
