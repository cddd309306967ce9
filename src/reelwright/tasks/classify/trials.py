"""Trials of the network before a run is planned: whether it takes the input, and its memory and speed."""

import time
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import InputSpec, Sequences
from reelwright.engine.budget import HEAD_BATCH, Speed
from reelwright.engine.loop import Pairs
from reelwright.engine.train_step import TrainStep
from reelwright.io.errors import UsageError
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.classify.data import Partition
from reelwright.tasks.classify.feeds import InputFeed, outputs_for
from reelwright.tasks.classify.loss import Loss, Objective, Uint8Input, WithLoss
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.models.catalogue import refusing_wrong_shapes
from reelwright.tasks.classify.network import Learner

_LEAST_SECONDS = 1.0


def try_network(learner: Learner, parts: Partition, reading: InputSpec, hardware: Hardware, unroll: int | None) -> int:
    """Gives the bytes that one clip or segment leaves for the backward pass; for a user's module, 0."""
    count, held = 1 if learner.name else 2, dict[int, Tensor]()
    with closing(reading.loader(parts.data.pack, count)) as loader:
        (batch,) = loader.load([[ClipKey(0)] * count])

    def note(tensor: Tensor) -> None:
        if not tensor.is_leaf:
            held[tensor.untyped_storage().data_ptr()] = tensor.detach()

    network = Uint8Input(learner.network).to(hardware.device).eval()
    counting = torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0))
    refusing = refusing_wrong_shapes(learner.name or "", learner.defaults.clip, reading)
    with counting if learner.name else torch.no_grad(), hardware.autocast(), refusing:
        first, *more = (tensor.to(hardware.device) for tensor in batch.inputs)
        output = network(first[:, :unroll], *more)
    if not isinstance(output, Tensor) or output.shape != (count, len(parts.classes)):
        gave = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        axes = (
            "steps, features), and their lengths"
            if isinstance(reading, Sequences)
            else "frames, channels, height, width)"
        )
        raise UsageError(
            f"For float clips of shape {tuple(batch.inputs[0].shape)}, which is (batch, {axes}, the model gave {gave}. "
            f"It must give logits of shape ({count}, {len(parts.classes)})."
        )
    return sum(tensor.untyped_storage().nbytes() for tensor in held.values())


def time_steps(stepper: TrainStep, batches: Pairs, accumulate: int, seconds: float) -> tuple[float, int]:
    """The seconds of a real step at a learning rate of 0, and how many were made. The first two pay for starting up."""
    times: list[float] = []
    with closing(batches):
        while (
            len(times) < 3
            or distributed.all_reduce_sum([times[-1] - times[1] < max(seconds, _LEAST_SECONDS * (len(times) < 5))])[0]
        ):
            stepper.step([next(batches) for _ in range(accumulate)], rate=0.0)
            times.append(time.monotonic())
    return (times[-1] - times[1]) / (len(times) - 2), len(times)


def measure(learner: Learner, feed: InputFeed, objective: Objective, loss: Loss | None, seconds: float) -> Speed:
    rows, batch_size, how = feed.parts.fits["final"].train, feed.loader.batch_size, learner.optimisation
    stepper = TrainStep(
        WithLoss(feed.learner, loss), objective, how, feed.hardware, bool(feed.settings.freeze_norm), batch_size
    )
    step_seconds, steps = time_steps(stepper, feed.batches(rows, batch_size, 0), how.accumulate, seconds)
    draws = [ClipKey(int(row)) for row in np.resize(rows, batch_size * distributed.world_size() * max(1, steps // 3))]
    before = time.monotonic()
    outputs_for(feed.on_bytes.eval(), feed.loader, draws, feed.hardware)
    speed = step_seconds, (time.monotonic() - before) / len(draws)
    if not isinstance(network := learner.network, Classifier) or not (
        learner.may_freeze or feed.settings.freeze_backbone
    ):
        return Speed(*speed)
    features = feed.through(network.features, feed.loader, draws[:1]).to(feed.hardware.device)
    return Speed(
        *speed, _head_seconds(network, features.repeat_interleave(HEAD_BATCH, 0)) / HEAD_BATCH, features.nbytes
    )


def _head_seconds(network: Classifier, features: Tensor) -> float:
    times = []
    for _ in range(3):
        before = time.monotonic()
        network.head.train()(features).sum().backward()
        times.append(time.monotonic() - before)
    network.zero_grad()
    return 1.5 * min(times)  # with the optimiser's part
