"""Runs one training step: the forward and backward passes, and the optimiser's update."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reelwright.encoders.per_sample_rng import use_generator
from reelwright.encoders.stages import BatchNorm, eval_frozen_norms
from reelwright.engine.optimisers import Optimisation
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.out_of_memory import guard_step_memory

Pair = tuple[Sequence[Tensor], Tensor]
"""A batch, as the network's inputs and the targets."""
Loss = Callable[[Tensor, Tensor], Tensor]
"""A user's own loss."""
Objective = Callable[[Any, Tensor], dict[str, Tensor]]
"""A function from outputs and targets to `loss`, and other figures to log."""

_NORM_MEMORY = 1 / 8


class Piece(NamedTuple):
    """A part of a batch that has its own backward pass, such as a segment of long sequences."""

    inputs: Sequence[Tensor]
    targets: Tensor
    weight: float
    """The weight of its loss in the batch's loss."""


Batch = Pair | Iterator[Piece]
Batches = Generator[Batch, None, None]


class WithLoss(nn.Module):
    """Holds a loss that is a module beside the network, so that the loss's weights learn and are saved too."""

    def __init__(self, network: nn.Module, loss: Loss | None) -> None:
        super().__init__()
        self.network = network
        self.loss = loss if isinstance(loss, nn.Module) else None

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)


class _WithObjective(nn.Module):
    """Computes the loss in `forward`, so that DistributedDataParallel sees that a loss's own weights are used."""

    def __init__(self, network: nn.Module, objective: Objective, device: torch.device) -> None:
        super().__init__()
        self.network = network
        self._objective = objective
        # DistributedDataParallel is told to expect unused weights, and complains, past any filter, if there are none.
        self.unused = nn.Parameter(torch.zeros(1, device=device)) if distributed.world_size() > 1 else None

    def forward(self, targets: Tensor, *inputs: Tensor) -> dict[str, Tensor]:
        outputs = self.network(*inputs)
        with torch.autocast(targets.device.type, enabled=False):
            return self._objective(outputs, targets)


class TrainStep:
    """Makes optimiser steps. `batch_size` is over all processes, each of which gives its `distributed.local_batch`."""

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        optimisation: Optimisation,
        hardware: Hardware,
        freeze_norm: bool,
        batch_size: int | None = None,
    ) -> None:
        from reelwright.engine.fabric import make_fabric  # late, as it takes two seconds, and a probe makes no steps

        self.network = network
        self._optimisation = optimisation
        self._freeze_norm = freeze_norm
        self._batch_size = batch_size
        self._check_memory = hardware.device == "cpu"
        self._hardware = hardware
        self._fabric = make_fabric(hardware)
        # Fabric would round float inputs to half precision, which autocast does not do when the model is used.
        self._fabric.strategy.precision.convert_input = lambda data: data  # type: ignore[method-assign]
        self.scaler: torch.amp.GradScaler | None = getattr(self._fabric.strategy.precision, "scaler", None)
        # Fabric cannot clip scaled gradients for a fused optimiser.
        self.optimizer = optimisation.build(network.to(self._fabric.device), fused=self.scaler is None)
        marked = (module for module in network.modules() if getattr(module, "short_norm_memory", False))
        self._momenta = {
            norm: norm.momentum or 0.1 for module in marked for norm in module.modules() if isinstance(norm, BatchNorm)
        }
        with_objective = _WithObjective(network, objective, self._fabric.device)
        self._wrapped, self._optimizer = self._fabric.setup(with_objective, self.optimizer)

    @property
    def shared_scale(self) -> float:
        """The `lr_scale` that all trained weights share, as when only a head learns. It is 1 if they differ."""
        scales = {group["lr_scale"] for group in self.optimizer.param_groups}
        return float(scales.pop()) if len(scales) == 1 else 1.0

    def step(self, batches: Sequence[Batch], rate: float, number: int = 0) -> dict[str, float]:
        """Make one step and return its figures. If the loss or a gradient is not finite, no weight changes."""
        training_mode(self._wrapped, self._freeze_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        # A BatchNorm of ours remembers only the last part of the steps so far. With the momentum of a long run, a short
        # one would end with the statistics of its initial weights, and score no better than chance.
        self._set_min_momentum(1 / (1 + number * _NORM_MEMORY))
        sums: defaultdict[str, Tensor | float] = defaultdict(float)
        seed = int(torch.randint(2**62, ()))
        generator = torch.Generator().manual_seed(seed)
        if distributed.rank():  # or each process would drop out the same units
            torch.manual_seed(seed + distributed.rank())
        for place, batch in enumerate(batches, 1):
            for piece, last in _with_last([Piece(*batch, 1.0)] if isinstance(batch, tuple) else batch):
                share = piece.weight / len(batches)
                for name, value in self._backward(piece, share, generator, last and place == len(batches)).items():
                    sums[name] += value
        self._set_min_momentum(0)
        self._scale_bias_gradients()
        norm = self._clip()
        names = sorted(sums)
        totals = dict(zip(names, distributed.all_reduce_sum([float(sums[name]) for name in names]), strict=True))
        values = {name: totals[name] for name in sums}
        # In fp16 an overflow is routine: the scaler passes over that step.
        if self.scaler is None and norm is not None and not norm.isfinite():
            values["loss"] = math.nan
        if math.isfinite(values["loss"]):
            self._optimizer.step()
        self._optimizer.zero_grad()
        return values

    def _backward(self, piece: Piece, share: float, generator: torch.Generator, last: bool) -> dict[str, Tensor]:
        """Add to the gradients, which are synchronised after the `last`. Return this process's part of each figure."""
        batch_size = self._batch_size or len(piece.inputs[0])
        rows = distributed.batch_rows(batch_size)
        share *= len(rows) / batch_size
        check_memory = self._check_memory
        self._check_memory = False  # the first pass shows what all need
        with (
            guard_step_memory(check_memory),
            self._fabric.no_backward_sync(self._wrapped, not last) if distributed.world_size() > 1 else nullcontext(),
        ):
            tensors = [t.to(self._fabric.device, non_blocking=t.is_pinned()) for t in (piece.targets, *piece.inputs)]
            with self._hardware.forward_guard(), use_generator(generator, rows or range(1), batch_size):
                figures = self._wrapped(*tensors)
            with self._hardware.strict_fp32():
                self._fabric.backward(figures["loss"] * (share * distributed.world_size()))
        return {name: share * value.detach() for name, value in figures.items()}

    def _set_min_momentum(self, minimum: float) -> None:
        for norm, momentum in self._momenta.items():
            norm.momentum = max(momentum, minimum)

    def _scale_bias_gradients(self) -> None:
        if (factor := self._optimisation.bias_gradient) != 1:
            for name, parameter in self._wrapped.named_parameters():
                if name.rpartition(".")[2] == "bias" and parameter.grad is not None:
                    parameter.grad *= factor

    def _clip(self) -> Tensor | None:
        """Clip the gradients, and return their total norm before that."""
        max_norm = self._optimisation.clip_grad or math.inf
        each = self._optimisation.clip_each
        norm = self._fabric.clip_gradients(
            self._wrapped, self._optimizer, max_norm=math.inf if each else max_norm, error_if_nonfinite=False
        )
        for parameter in self._wrapped.parameters() if each else ():
            if parameter.grad is not None:
                nn.utils.clip_grad_norm_(parameter, max_norm)
        return norm


def _with_last(pieces: Iterable[Piece]) -> Iterator[tuple[Piece, bool]]:
    for piece, following in itertools.pairwise(itertools.chain(pieces, [None])):
        assert piece is not None
        yield piece, following is None


def training_mode(network: nn.Module, freeze_norm: bool) -> None:
    eval_frozen_norms(network.train())
    if freeze_norm:
        for module in network.modules():
            if isinstance(module, BatchNorm):
                module.eval()
