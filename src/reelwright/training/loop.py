"""The one training loop. It knows no task and no file format."""

import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.core.errors import ReelwrightError
from reelwright.core.progress import Bar, say
from reelwright.training.checkpoints import Position, load_checkpoint, save_checkpoint, snapshot
from reelwright.training.hardware import Hardware
from reelwright.training.optimisers import Optimisation

Pairs = Generator[tuple[Tensor, Tensor], None, None]
"""Batches, as inputs and targets."""
Objective = Callable[[Tensor, Tensor], dict[str, Tensor]]
"""From outputs and targets to `loss`, and other figures to log."""

_CHECKPOINT_SECONDS = 60.0
_RECORDS_A_FIT = 50


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One network, trained once."""

    title: str
    network: nn.Module
    objective: Objective
    batches: Callable[[int], Pairs]
    """From the given step on."""
    steps: int
    optimisation: Optimisation
    hardware: Hardware
    seed: int
    checkpoint: Path
    log: Callable[[dict[str, float]], None]
    freeze_norm: bool = False
    checkpoint_steps: int | None = None
    validate: Callable[[], dict[str, float]] | None = None
    """Gives `val_loss`, and other figures to log."""
    validate_every: int = 1
    patience: int | None = None
    stop_at: int | None = None
    """Leave the schedule unfinished here."""


class Stepper:
    """Makes single optimiser steps."""

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        optimisation: Optimisation,
        hardware: Hardware,
        freeze_norm: bool,
    ) -> None:
        self._objective, self._clip_grad, self._freeze_norm = objective, optimisation.clip_grad, freeze_norm
        self._fabric = hardware.fabric()
        self.scaler: torch.amp.GradScaler | None = getattr(self._fabric.strategy.precision, "scaler", None)
        # Fabric cannot clip scaled gradients for a fused optimiser.
        self.optimizer = optimisation.build(network.to(self._fabric.device), fused=self.scaler is None)
        self._network, self._optimizer = self._fabric.setup(network, self.optimizer)

    def step(self, inputs: Tensor, targets: Tensor, rate: float) -> dict[str, float]:
        """Where the loss or the gradient is not finite, no weight changes, and the returned loss is not finite."""
        training_mode(self._network, self._freeze_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        inputs, targets = (
            tensor.to(self._fabric.device, non_blocking=tensor.is_pinned()) for tensor in (inputs, targets)
        )
        figures = self._objective(self._network(inputs), targets)
        self._fabric.backward(figures["loss"])
        norm = self._fabric.clip_gradients(
            self._network, self._optimizer, max_norm=self._clip_grad or math.inf, error_if_nonfinite=False
        )
        values = {name: float(value.detach()) for name, value in figures.items()}
        # In fp16 an overflow is routine: the scaler passes over that step.
        if self.scaler is None and norm is not None and not norm.isfinite():
            values["loss"] = math.nan
        if math.isfinite(values["loss"]):
            self._optimizer.step()
        self._optimizer.zero_grad()
        return values


def training_mode(network: nn.Module, freeze_norm: bool) -> None:
    network.train()
    if freeze_norm:
        for module in network.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()


def train(fit: Fit) -> Position:
    """Goes on from the fit's checkpoint if there is one, and leaves the result in its network."""
    stepper = Stepper(fit.network, fit.objective, fit.optimisation, fit.hardware, fit.freeze_norm)
    best, position = _resume(fit, stepper)
    last_step = fit.stop_at or fit.steps
    recent: defaultdict[str, list[float]] = defaultdict(list)
    saved_at = now = time.monotonic()
    with (
        closing(fit.batches(position.step)) as batches,
        Bar(fit.title, last_step, position.step) as bar,
        _deferred_interrupts() as interrupted,
    ):
        while position.step < last_step and position.validations_since_best != fit.patience:
            inputs, targets = next(batches)
            position.waiting_seconds += time.monotonic() - now
            torch.manual_seed(int(np.random.SeedSequence([fit.seed, position.step]).generate_state(1)[0]))
            rate = fit.optimisation.rate(position.step, fit.steps)
            figures = stepper.step(inputs, targets, rate)
            position.step += 1
            if not math.isfinite(figures["loss"]):
                raise _diverged(fit, position)
            for name, value in figures.items():
                recent[name].append(value)

            validation = _validate(fit, position, best) if _due(position.step, fit.validate_every, last_step) else {}
            if validation or _due(position.step, math.ceil(fit.steps / _RECORDS_A_FIT), last_step):
                means = {name: float(np.mean(values)) for name, values in recent.items()}
                fit.log({"step": position.step, "lr": rate, **means, **validation})
                recent.clear()

            position.seconds += time.monotonic() - now
            on_schedule = (
                position.step % fit.checkpoint_steps == 0
                if fit.checkpoint_steps
                else position.step == 1 or time.monotonic() - saved_at > _CHECKPOINT_SECONDS
            )
            if on_schedule or interrupted.is_set():
                _require_finite_weights(fit, position)
                position.loss_scaler = stepper.scaler.state_dict() if stepper.scaler else None
                save_checkpoint(fit.checkpoint, fit.network, stepper.optimizer, best, position)
                saved_at = time.monotonic()
            if interrupted.is_set():
                raise KeyboardInterrupt
            waiting = position.waiting_seconds / max(position.seconds, 1e-9)
            bar.advance(detail=f"loss {figures['loss']:.3f}, {waiting:.0%} waiting for data")
            now = time.monotonic()
    if best:
        fit.network.load_state_dict(best)
    _require_finite_weights(fit, position)
    return position


def _resume(fit: Fit, stepper: Stepper) -> tuple[dict[str, Tensor], Position]:
    if not fit.checkpoint.exists():
        return {}, Position()
    best, position = load_checkpoint(fit.checkpoint, fit.network, stepper.optimizer)
    if stepper.scaler and position.loss_scaler:
        stepper.scaler.load_state_dict(position.loss_scaler)
    say(f"{fit.title}: resuming after step {position.step:,} of {fit.steps:,}.")
    return best, position


def _due(step: int, every: int, last_step: int) -> bool:
    return step % every == 0 or step == last_step


def _validate(fit: Fit, position: Position, best: dict[str, Tensor]) -> dict[str, float]:
    if fit.validate is None:
        return {}
    figures = fit.validate()
    if not math.isfinite(figures["val_loss"]):
        raise _diverged(fit, position)
    if fit.patience is not None:
        position.validations_since_best += 1
        if position.best_loss is None or figures["val_loss"] < position.best_loss:
            position.best_loss, position.best_step, position.validations_since_best = (
                figures["val_loss"],
                position.step,
                0,
            )
            best.update(snapshot(fit.network))
    return figures


def _require_finite_weights(fit: Fit, position: Position) -> None:
    # Infinity has honest uses in a buffer, such as an attention mask.
    if not all(p.isfinite().all() for p in fit.network.parameters()) or any(
        b.isnan().any() for b in fit.network.buffers()
    ):
        raise _diverged(fit, position)


def _diverged(fit: Fit, position: Position) -> ReelwrightError:
    kept = f"The last good checkpoint is {fit.checkpoint}." if fit.checkpoint.exists() else "No checkpoint was due yet."
    return ReelwrightError(
        f"The loss or the weights are not finite at step {position.step:,}, so training stopped. {kept} "
        "Train again with --overwrite and a lower --lr, or with --precision fp32."
    )


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Lets Ctrl-C and SIGTERM wait for the end of a step, where a checkpoint is sound. A second one acts at once."""
    interrupted = threading.Event()

    def note(number: int, frame: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
