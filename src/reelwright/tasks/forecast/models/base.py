"""What all forecasting networks share."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

_STEEPNESS = 8


@dataclass(frozen=True)
class Shape:
    """What a network is built for."""

    context: int = 10
    horizon: int = 10
    channels: int = 1
    pictures: bool = True
    """Values run from 0 to 1. Otherwise they have a mean of 0 and a deviation of 1."""
    probabilities: bool = False
    """The loss needs outputs between 0 and 1."""
    cropped: bool = False
    """It learns from crops, whose edges mean nothing."""


class Forecaster(nn.Module):
    """From float (B, context, C, H, W) to the frames that follow, at any height and width."""

    stride: ClassVar[int] = 1
    least_width: ClassVar[int] = 1
    gives_logits: ClassVar[bool] = False
    teacher_forcing: ClassVar[bool] = False
    """In training, `forward_frames` also takes the true future and the chance of using each of its frames."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, past: Tensor, future: Tensor | None = None, chance: Tensor | None = None) -> Tensor:
        teaching = () if future is None else (self._padded(future), chance)
        return self._finished(self.forward_frames(self._padded(past), *teaching), past)

    def _finished(self, frames: Tensor, past: Tensor) -> Tensor:
        frames = frames[..., : past.shape[-2], : past.shape[-1]].float()
        if self.gives_logits:
            return frames.sigmoid() if self.shape.pictures or self.shape.probabilities else frames
        return (_STEEPNESS * (frames - 0.5)).sigmoid() if self.shape.probabilities else frames

    def forward_frames(self, past: Tensor, *teaching: Tensor | None) -> Tensor:
        """The sides are multiples of `stride`."""
        raise NotImplementedError

    def _padded(self, frames: Tensor) -> Tensor:
        height, width = frames.shape[-2:]
        below, right = -height % self.stride, max(-width % self.stride, self.least_width - width)
        if not (below or right):
            return frames
        return functional.pad(frames.flatten(1, 2), (0, right, 0, below), "replicate").unflatten(1, frames.shape[1:3])


def as_output(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """It starts by giving zeros. Its rows are of different kinds, so Muon leaves it to AdamW."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    layer.plain_steps = True  # type: ignore[assignment]
    return layer
