"""Defines the options of `train` that every task has."""

from typing import Annotated, ClassVar, Literal, Self

from annotated_types import Interval
from pydantic import NonNegativeFloat, model_validator

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.data import DataConfig
from reelwright.config.types import (
    BatchSize,
    Count,
    Device,
    Fraction,
    LearningRate,
    Location,
    Precision,
    Processes,
    Seed,
    Workers,
    comma_separated,
)
from reelwright.io.errors import UsageError

_Odds = Annotated[
    tuple[NonNegativeFloat, ...],
    *comma_separated("it as odds,odds", lambda *odds: len(odds) > 1 and 0 < sum(odds) < float("inf")),
]
_Million = Annotated[int, Interval(ge=1, le=10**6)]
_Factor = Annotated[float, Interval(gt=0, le=1000)]


class RunConfig(Config):
    title = "The run"
    common = "model val folds minutes overwrite"

    model: str | None = None
    """A name from `reelwright models`."""
    pretrained: bool = True
    """Start from the model's published weights, which are downloaded."""
    weights: Location | None = None
    """Start from these instead: another run, a state dict, a MoViNet checkpoint, VMZ's .pkl or M-PACT's C3D .npy."""
    mix: _Odds | None = None
    """Draw each batch from one of the data sets, with these odds, such as 0.7,0.3. Otherwise they are joined."""
    val: Location | None = None
    """Validation data. By default, a part of DATA."""
    folds: Annotated[int, Interval(ge=2, le=1000)] | None = None
    """Cross-validate by group, then fit on all the data."""
    minutes: Annotated[float, Interval(ge=0.001, le=10**6)] | None = None
    """The most time for everything after packing."""
    epochs: _Million | None = None
    """Passes over the training videos, for each fit."""
    steps: Count | None = None
    """Optimiser steps, for each fit."""
    early_stop: _Million | None = None
    """Stop after this many validations with no lower loss, and keep the best weights. The score is then selected."""
    seed: Seed = 0
    """Decides the split, the order of the samples, their augmentation and the first weights."""
    overwrite: bool = False
    """Replace the run that --out holds."""
    checkpoint_steps: Count | None = None
    """Steps between checkpoints. By default, one a minute."""
    keep_checkpoints: Annotated[int, Interval(ge=0, le=100_000)] = 0
    """Keep the weights of this many last checkpoints, for --checkpoint."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, into the run folder."""

    @model_validator(mode="after")
    def _check_run(self) -> Self:
        if sum(budget is not None for budget in (self.minutes, self.epochs, self.steps)) > 1:
            raise UsageError("Give only one of --minutes, --epochs and --steps.")
        return self


class OptimConfig(Config):
    title = "Optimisation"
    rules: ClassVar[Rules] = (
        Rule("nesterov", "Only --optimizer sgd has Nesterov momentum", lambda values: values.optimizer != "sgd"),
        Rule("epsilon", "SGD has no epsilon", lambda values: values.optimizer == "sgd"),
        Rule(
            "decay decay_every",
            "The cosine and the constant --schedule have no --decay or --decay-every",
            lambda values: values.schedule in ("cosine", "constant"),
        ),
        Rule(
            "decay_every", "The polynomial schedule falls at every step", lambda values: values.schedule == "polynomial"
        ),
        Rule("slow_start", "With --warmup 0 there is no warm-up to hold a rate in", lambda values: not values.warmup),
        Rule("clip_each", "With --clip-grad 0 nothing is clipped", lambda values: not values.clip_grad),
    )

    batch_size: BatchSize | None = None
    """Samples a step, over all processes."""
    accumulate: BatchSize = 1
    """Add up the gradients of this many batches for each step."""
    optimizer: Literal["adamw", "sgd", "rmsprop", "muon"] | None = None
    """By default the model's: AdamW for most. RMSprop is Keras's, with its epsilon under the root."""
    momentum: Fraction = 0.9
    """The momentum of SGD and RMSprop, and AdamW's first beta."""
    nesterov: bool = True
    """Use Nesterov momentum in SGD."""
    epsilon: Annotated[float, Interval(ge=1e-30, le=1000)] | None = None
    """The epsilon of AdamW and RMSprop. By default 1e-8."""
    lr: LearningRate | None = None
    """The peak learning rate. By default the model's."""
    weight_decay: Annotated[float, Interval(ge=0, le=1000)] | None = None
    """The decay of weights. Biases and norms have none."""
    schedule: Literal["cosine", "step", "polynomial", "exponential", "plateau", "constant"] = "cosine"
    """How the learning rate falls. plateau watches the training loss."""
    decay: _Factor | None = None
    """The factor of step, exponential and plateau (0.1), or the power of polynomial (0.9)."""
    decay_every: Annotated[float, Interval(ge=1e-6, le=1)] | None = None
    """The share of the steps for one --decay (a third), or over which plateau averages the loss (0.05)."""
    warmup: Fraction = 0.1
    """The share of the steps over which the learning rate rises."""
    slow_start: LearningRate | None = None
    """During the warm-up hold this rate, in place of a rising one. The schedule then counts from the first step."""
    bias_gradient: _Factor = 1.0
    """Multiply the gradients of biases by this."""
    clip_grad: Annotated[float, Interval(ge=0, le=10**9)] = 1.0
    """The largest gradient norm; 0 turns clipping off."""
    clip_each: bool = False
    """Clip each gradient tensor by itself, as Keras does."""
    average: Fraction | None = None
    """Keep a moving average (EMA) of the weights with this decay, such as 0.999. It is what is scored and saved."""
    freeze_norm: bool | None = None
    """Keep BatchNorm's statistics as they are, also where the weights learn."""

    @model_validator(mode="after")
    def _check_decay(self) -> Self:
        if self.schedule != "polynomial" and (self.decay or 0) > 1:
            raise UsageError(f"--decay is {self.decay}. Give a factor of at most 1.")
        return self


class RuntimeConfig(Config):
    title = "Hardware"
    common = "device"

    device: Device = "auto"
    """By default CUDA, then MPS, then the CPU."""
    devices: Processes | None = None
    """Processes on this machine, each with a GPU or a share of the cores. torchrun and srun start their own."""
    precision: Precision = "auto"
    """By default bf16 if the hardware has it, and int8 for encoders on a CPU."""
    workers: Workers | None = None
    """Loader processes for each device; 0 loads in a thread. By default most cores with CUDA, and otherwise 0."""


class TrainConfig(RuntimeConfig, OptimConfig, DataConfig, RunConfig):
    """Holds the options that the trainer needs. A task's config adds its own groups."""

    @property
    def per_source(self) -> dict[str, int]:
        """The flags that have a value for each data set, with the number of their values."""
        return {"--mix": len(self.mix or ())}
