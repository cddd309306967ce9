"""Defines the base class of the built-in classifiers, and the catalogue's record of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.stages import Stage, eval_frozen_norms
from reelwright.encoders.weights.stored import StoredWeights

State = dict[str, Tensor]
"""What a causal network carries from chunk to chunk. An absent entry counts as zeros."""

_CHUNK_FRAMES = 64


class Classifier(nn.Module):
    """Maps float RGB clips (B, T, C, H, W) from 0 to 1 to logits (B, classes), which `head.linear` gives."""

    head: Any
    short_norm_memory = True
    """Early in training, its BatchNorm layers forget faster."""
    causal = False
    """Whether it looks only back in time, and so implements `advance`."""
    framewise = False
    """Whether `forward_features` treats each frame alone and gives (B, T, F), which a sliding window can cache."""
    always_calibrated = False
    """Whether the head is calibrated even if no weights were loaded."""
    scene_features: slice | None = None
    """The part of the head's input (B, F) that tells what kind of scene a clip shows, if there is one."""
    stream_hop = 1
    """A stream that keeps to a clock gives a new answer after this many of the clip's frames."""

    def forward_features(self, clips: Tensor) -> Tensor:
        """Returns the head's input, which is (B, F) or (B, T, F)."""
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        """Groups all parameters but the head's into stages, from the input on."""
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.forward_features(*inputs))

    def forward_last_step(self, *inputs: Tensor) -> Tensor:
        """Returns the last frame's logits, if each frame has its own, and otherwise the clip's."""
        return self.last_step_logits(self.forward_features(*inputs))

    def last_step_logits(self, features: Tensor) -> Tensor:
        """Returns the logits of `forward_last_step` from the result of `forward_features`."""
        return self.head(features)

    def advance(self, clips: Tensor, state: State, memory: int | None = None, last: bool = False) -> Tensor:
        """Takes the next frames, and gives the logits of all so far, or of about the last `memory`.

        With `last` they are those of `forward_last_step`.
        """
        raise NotImplementedError

    @property
    def supports_unroll(self) -> bool:
        """Tells whether it implements `next_segment`, and so can be trained on a long clip piece by piece."""
        return self.causal

    def next_segment(self, state: State, *inputs: Tensor) -> Tensor:
        """Takes the next segment of `forward`'s inputs, and returns the logits of all the segments so far."""
        return self.advance(inputs[0], state)

    def calibration_features(self, *inputs: Tensor) -> Tensor:
        return self.forward_features(*inputs)

    def calibrate(self, features: Tensor) -> None:
        """Fits the head's standardisation to what `calibration_features` gave for training data."""
        self.head.calibrate(features)

    def remap_key(self, name: str) -> list[str]:
        """Returns our state dict's keys for a tensor that has this key in the published checkpoints."""
        return [f"backbone.{name}"]

    def ignores_key(self, name: str) -> bool:
        """Tells whether a stored tensor of this name could change no answer, and so need not be loaded."""
        return False

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        eval_frozen_norms(self)
        return self


class ZeroShotClassifier(Classifier):
    """A network whose classes are phrases. It has none until it is given some."""

    def with_phrases(self, phrases: Sequence[str]) -> "ZeroShotClassifier":
        """Returns a network with a logit for each phrase, which shares this one's weights."""
        raise NotImplementedError


def split_into_chunks(clips: Tensor) -> tuple[Tensor, ...]:
    """Splits a long clip in time for a causal network, to save memory, unless a backward pass follows."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or clips.shape[1] <= _CHUNK_FRAMES:
        return (clips,)
    return clips.split(_CHUNK_FRAMES, 1)


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """Holds a model's training settings, chosen for a small data set."""

    clip: ClipShape = field(default_factory=ClipShape)
    min_pretrained_side: int = 112
    """Smaller videos are enlarged for loaded weights, which have never seen so few pixels."""
    lr: float = 1e-3
    """AdamW's learning rate from random weights."""
    finetune_lr: float = 2e-4
    head_lr_scale: float | None = 5.0
    """The head's learning rate over the backbone's, when the backbone was loaded."""
    frozen_stages: int = 2
    """How many of the loaded stages are frozen."""
    min_steps: int = 150
    """With no budget given, a run is lengthened to this many steps."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    family: str
    build: Callable[[int], Classifier]
    """Builds the network for a number of classes, with random weights."""
    defaults: Defaults
    published: Callable[[], StoredWeights] | None = None
    """Downloads its pretrained weights."""
    published_clip: ClipShape | None = None
    """The clip that the authors score those weights on, where it is not the default for training."""
    class_names: Callable[[], tuple[str, ...]] | None = None
    """Downloads the names of the classes, if the published weights have a head and do not name them."""
    zero_shot: Callable[[], ZeroShotClassifier] | None = None
    """Downloads the published network, if that takes phrases in place of a head."""
    classes: int = 400
    """The number of classes of the published network, whose parameters are listed."""
    architecture: Mapping[str, Any] | None = None
    """What a run must store, beside the name, to build the model again offline."""
