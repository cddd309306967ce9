"""What every built-in classifier offers, and what the catalogue knows of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.stages import Stage, hold_frozen_norms
from reelwright.encoders.weights.stored import Stored

State = dict[str, Tensor]
"""What a causal network carries from chunk to chunk. An absent entry counts as zeros."""

_FRAMES_AT_ONCE = 64


class Classifier(nn.Module):
    """From float RGB clips (B, T, C, H, W) between 0 and 1 to logits. `head.linear` is the layer that gives them."""

    head: Any
    causal = False
    """It has `advance`."""
    framewise = False
    """`features` treats each frame alone and gives (B, T, F), so a sliding window can keep them."""
    always_calibrated = False
    """Also when nothing was loaded."""

    def features(self, clips: Tensor) -> Tensor:
        """What the head takes."""
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        """All parameters but the head's, from the input on."""
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.features(*inputs))

    def last_step(self, *inputs: Tensor) -> Tensor:
        """The logits of the last frame, where each frame has its own."""
        return self.last_of(self.features(*inputs))

    def last_of(self, features: Tensor) -> Tensor:
        return self.head(features)

    def advance(self, clips: Tensor, state: State, memory: int | None = None, last: bool = False) -> Tensor:
        """Takes the next frames, and gives the logits of all so far, or of about the last `memory`.

        With `last` they are those of `last_step`.
        """
        raise NotImplementedError

    @property
    def unrolls(self) -> bool:
        """It has `next_segment`."""
        return self.causal

    def next_segment(self, state: State, *inputs: Tensor) -> Tensor:
        """From the next stretch of what `forward` takes, what that would give for all the stretches so far."""
        return self.advance(inputs[0], state)

    def to_calibrate(self, *inputs: Tensor) -> Tensor:
        return self.features(*inputs)

    def calibrate(self, features: Tensor) -> None:
        """Standardise by what `to_calibrate` gave for training data."""
        self.head.calibrate(features)

    def own_names(self, name: str) -> list[str]:
        """Where a tensor belongs that has this name in the network's usual checkpoints."""
        return [f"backbone.{name}"]

    def ignores(self, name: str) -> bool:
        """Whether a stored tensor of this name could change no answer, and so needs no place in the network."""
        return False

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        hold_frozen_norms(self)
        return self


def in_stretches(clips: Tensor) -> tuple[Tensor, ...]:
    """Where no backward pass follows, a long clip goes through a causal network a little at a time."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or clips.shape[1] <= _FRAMES_AT_ONCE:
        return (clips,)
    return clips.split(_FRAMES_AT_ONCE, 1)


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """For a small data set."""

    clip: ClipShape = field(default_factory=ClipShape)
    least_tuned_side: int = 112
    """Smaller videos are enlarged for loaded weights, which have never seen so few pixels."""
    lr: float = 1e-3
    """AdamW's, from random weights."""
    tuning_lr: float = 2e-4
    head_lr_scale: float | None = 5.0
    """When the backbone was loaded."""
    frozen_stages: int = 2
    """Of those that were loaded."""
    least_steps: int = 150
    """With no budget given, the run is lengthened for these."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    family: str
    build: Callable[[int], Classifier]
    """From the number of classes, with random weights."""
    defaults: Defaults
    published: Callable[[], Stored] | None = None
    """Downloads its pretrained weights."""
    published_clip: ClipShape | None = None
    """The clip that the authors score those weights on, where it is not the default for training."""
    class_names: Callable[[], tuple[str, ...]] | None = None
    """Where the published weights have a head, and do not name its classes themselves."""
    classes: int = 400
    """Of the published network, whose parameters are listed."""
    architecture: Mapping[str, Any] | None = None
    """What a run must keep, beside the name, to build it again with no network."""
