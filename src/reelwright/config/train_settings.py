"""The settings of a training run."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reelwright.config.bounds import LOSS_WEIGHT
from reelwright.config.clip_settings import ClipSettings
from reelwright.config.settings import Device, Precision
from reelwright.io.errors import UsageError

_LOSSES = {
    "forecast": ("mse", "mae", "bce", "ssim", "ms-ssim", "gdl"),
    "segment": ("softmax", "dice", "triplet", "classes"),
}
_CUES = ("global", "previous", "window", "feedback")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ClipSettings):
    model: str | None = None
    """A name from `reelwright models`, or a transformers folder. By default motion-resnet18, drift or feelvos."""
    pretrained: bool = True
    """Start from the model's published weights, which are downloaded."""
    weights: Path | None = None
    """Start from these instead: another run, a state dict, a MoViNet checkpoint, VMZ's .pkl or M-PACT's C3D .npy."""
    reset_head: bool = False
    """To segment: take only the backbone from --weights."""
    mix: str | None = None
    """Draw each batch from one of the data sets, with these odds, such as 0.7,0.3. Otherwise they are joined."""
    multi_label: bool = False
    """Judge each class by itself, and admit videos with no label. It is implied by a video with several."""
    val: Path | None = None
    """Validation data. By default the data's own val split, or else a fifth of it that keeps groups together."""
    folds: int | None = None
    """Cross-validate by group over this many folds, then fit on all the data."""

    backbone: str | None = None
    """For feelvos: a timm network. By default resnet18.a1_in1k, and xception65.tf_in1k for feelvos-paper."""
    output_stride: int | None = None
    """For feelvos-paper: the stride of the backbone's last map, 8 or 16 (the default)."""
    atrous_rates: str | None = None
    """For feelvos-paper: the rates of its pyramid, by default 6,12,18; or 0 for none."""
    neighbours: int | None = None
    """For feelvos: global matching averages this many nearest cells. By default 1."""
    window: int | None = None
    """For feelvos: local matching looks this many cells to each side. By default 4, and 15 for feelvos-paper."""
    without: str | None = None
    """For feelvos, switch off: global (matching), previous (frame matching), (its) window, or feedback."""

    minutes: float | None = None
    """The most time for everything after packing, all folds included."""
    epochs: int | None = None
    """Passes over the training videos, for each fit."""
    steps: int | None = None
    """Optimiser steps, for each fit."""

    batch_size: int | None = None
    """Clips a step, over all processes."""
    accumulate: int = 1
    """Add up the gradients of this many batches for each step."""
    unroll: int | None = None
    """Learn from long clips this many frames at a time, carrying the state over: LSTMs, convlstm, movinet-*-stream."""
    optimizer: Literal["adamw", "sgd", "rmsprop", "muon"] | None = None
    """By default AdamW, and Muon for drift and feelvos. RMSprop is Keras's, with its epsilon under the root."""
    momentum: float = 0.9
    """Of SGD and RMSprop, and AdamW's first beta."""
    nesterov: bool = True
    """For SGD."""
    epsilon: float | None = None
    """Of AdamW and RMSprop. By default 1e-8."""
    lr: float | None = None
    """The peak learning rate. By default the family's."""
    head_lr: float | None = None
    """The head's own peak rate. Else it is --lr, but 60 times that in motion-*; with neither flag, the family's."""
    weight_decay: float | None = None
    """On weights, not on biases and norms."""
    schedule: Literal["cosine", "step", "polynomial", "exponential", "plateau", "constant"] = "cosine"
    """How the rate falls. plateau watches the training loss."""
    decay: float | None = None
    """The factor of step, exponential and plateau (0.1), or the power of polynomial (0.9)."""
    decay_every: float | None = None
    """The share of the steps for one --decay (a third), or over which plateau averages the loss (0.05)."""
    warmup: float = 0.1
    """The share of the steps over which the learning rate rises."""
    slow_start: float | None = None
    """During the warm-up hold this rate, in place of a rising one. The schedule then counts from the first step."""
    bias_gradient: float = 1.0
    """Multiply the gradients of biases by this."""
    clip_grad: float = 1.0
    """The largest gradient norm; 0 turns clipping off."""
    clip_each: bool = False
    """Clip each gradient tensor by itself, as Keras does."""
    average: float | None = None
    """Keep a moving average of the weights with this decay, such as 0.999. It is what is scored and saved."""
    loss: str | None = None
    """To forecast: mse (the default), mae, bce, ssim, ms-ssim or gdl; or a weighted sum, as in mse=1,ssim=0.1.

    To segment: softmax, dice, triplet (on the embedding), or classes (ids are told from each frame alone)."""
    hard_pixels: float = 0.15
    """To segment: in the end the loss keeps this share of each sample's pixels, the hardest."""
    hard_pixels_after: float = 0.5
    """To segment: the share of the steps over which it tightens from all pixels to --hard-pixels."""
    upsample_logits: bool = True
    """To segment: take the loss at the size of the masks, and not at that of the logits."""
    scheduled_sampling: float | None = None
    """For convlstm: the share of the steps over which true frames give way to its own. By default 0.5."""
    label_smoothing: float = 0.1
    """The share of each target that is spread over all classes."""
    balance: bool = True
    """Weigh the loss so that each class counts the same. Not with several labels a video."""
    dropout: float | None = None
    """The rate of the model's dropout layers."""
    drop_path: float | None = None
    """Stochastic depth: the last layer's rate, for MoViNet."""
    freeze_backbone: bool | None = None
    """Train only the head, on features that are computed once. By default this follows from the data and the budget."""
    freeze_stages: int | None = None
    """Freeze this many first stages of the backbone. By default the family's number, if they were loaded."""
    freeze_norm: bool | None = None
    """Keep BatchNorm's statistics as they are, also where the weights learn. By default only to segment."""
    early_stop: int | None = None
    """Stop after this many validations with no lower loss, and keep the best weights. The score is then selected."""

    device: Device = "auto"
    """By default CUDA, then MPS, then the CPU."""
    devices: int | None = None
    """Processes on this machine, each with a GPU or a share of the cores. torchrun and srun start their own."""
    precision: Precision = "auto"
    """By default bf16 where the hardware has it."""
    workers: int | None = None
    """Loader processes for each device; 0 loads in a thread. By default most cores with CUDA, and otherwise 0."""
    checkpoint_steps: int | None = None
    """Steps between checkpoints. By default, one a minute."""
    keep_checkpoints: int = 0
    """Keep the weights of this many last checkpoints, for --checkpoint."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, into the run folder."""

    def __post_init__(self) -> None:
        if isinstance(weights := self.loss, Mapping):
            object.__setattr__(self, "loss", ",".join(f"{name}={weight}" for name, weight in weights.items()))
        self._as_text("mix", "atrous_rates", "without")
        super().__post_init__()
        _ = self.loss_weights, self.odds, self.rates, self.switched_off
        if self.output_stride not in (None, 8, 16):
            raise UsageError(f"--output-stride is {self.output_stride}. Give 8 or 16.")
        if self.schedule != "polynomial" and (self.decay or 0) > 1:
            raise UsageError(f"--decay is {self.decay}. Give a factor of at most 1.")
        if self.freeze_backbone and self.freeze_stages is not None:
            raise UsageError("Give only one of --freeze-backbone and --freeze-stages.")
        if self.freeze_backbone and self.unroll:
            raise UsageError("--freeze-backbone learns from features, which need little memory. Leave out --unroll.")
        if sum(budget is not None for budget in (self.minutes, self.epochs, self.steps)) > 1:
            raise UsageError("Give only one of --minutes, --epochs and --steps.")
        if self.folds and self.val:
            raise UsageError("--folds makes its own validation sets. Give either it or --val.")

    @property
    def odds(self) -> tuple[float, ...] | None:
        """They add up to 1."""
        example = ",".join(["odds"] * max(2, str(self.mix).count(",") + 1))
        found = self._numbers("mix", float, example, lambda *odds: min(odds) >= 0 and 0 < sum(odds) < math.inf)
        return found and tuple(one / sum(found) for one in found)

    @property
    def rates(self) -> tuple[int, ...] | None:
        example = ",".join(["rate"] * (str(self.atrous_rates).count(",") + 1))
        example += " with rates of 0 to 128"
        found = self._numbers("atrous_rates", int, example, lambda *rates: 0 <= min(rates) <= max(rates) <= 128)
        return found and tuple(filter(None, found))

    @property
    def switched_off(self) -> list[str]:
        return self._words("without", _CUES)

    @property
    def loss_weights(self) -> dict[str, float]:
        """Empty if no --loss is given."""
        if self.loss is None:
            return {}
        terms = [term.strip().lower().partition("=") for term in self.loss.split(",")]
        known = _LOSSES.get(self.task or "") or sum(_LOSSES.values(), ())
        with suppress(ValueError):
            weights = {name.strip().replace("_", "-"): float(weight if sign else 1) for name, sign, weight in terms}
            sound = all(name in known and weight in LOSS_WEIGHT for name, weight in weights.items())
            if sound and len(weights) == len(terms) and any(weights.values()):
                return {name: weight for name, weight in weights.items() if weight}
        example = "softmax=1,dice=1" if self.task == "segment" else "mse=1,ssim=0.1"
        raise UsageError(
            f"--loss is {self.loss!r}. Give one of {', '.join(known)}, or a sum such as {example}, "
            f"with weights of {LOSS_WEIGHT}."
        )
