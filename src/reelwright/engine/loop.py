"""The one training loop. It knows no task and no file format."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.encoders.weights.tensor_files import read_tensors
from reelwright.engine.checkpoints import Position, load_checkpoint, save_checkpoint, snapshot
from reelwright.engine.ema import ModelEma
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.prefetch import copied_ahead
from reelwright.engine.train_step import Batch, Objective, Piece, TrainStep
from reelwright.io.errors import ReelwrightError
from reelwright.io.interrupts import deferred_interrupts, immediate_interrupts
from reelwright.io.progress import ProgressBar, info
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware

Batches = Generator[Batch, None, None]
Log = Callable[[dict[str, float]], None]

_CHECKPOINT_SECONDS, _SECONDS_AT_RISK = 60.0, 3.0
_RECORDS_A_FIT = 50
_LEAST_GAIN, _LEAST_WINDOW = 0.01, 5


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One network, trained once."""

    title: str
    network: nn.Module
    objective: Objective
    batches: Callable[[int], Batches]
    """From the given batch on."""
    steps: int
    optimisation: Optimisation
    hardware: Hardware
    seed: int
    checkpoint: Path
    batch_size: int | None = None
    """Over all processes."""
    on_saved: Callable[[], None] = lambda: None
    freeze_norm: bool = False
    checkpoint_steps: int | None = None
    keep: Callable[[int], None] | None = None
    """Is told the step of each checkpoint and the last, while the network holds that step's own weights."""
    validate: Callable[[], dict[str, float]] | None = None
    """Gives `val_loss`, and other figures to log."""
    validate_every: int = 1
    patience: int | None = None
    stop_at: int | None = None
    """Leave the schedule unfinished here."""


def train(fit: Fit, log: Log) -> Position:
    """Goes on from the fit's checkpoint if there is one, and leaves the result in its network."""
    state = _State(fit)
    position, batches_a_step = state.position, fit.optimisation.accumulate
    if position.awaiting_validation:
        log(state.validated())
    recent: list[dict[str, float]] = []
    last_step, now = fit.stop_at or fit.steps, time.monotonic()
    with (
        closing(fit.batches(position.step * batches_a_step)) as loaded,
        closing(copied_ahead(loaded, fit.hardware.device) if batches_a_step == 1 else loaded) as batches,
        ProgressBar(fit.title, last_step, position.step) as bar,
        deferred_interrupts() as interrupted,
    ):
        while position.step < last_step and position.validations_since_best != fit.patience:
            pairs = [next(batches) for _ in range(batches_a_step)]
            position.waiting_seconds += time.monotonic() - now
            figures, rate = state.step(pairs)
            recent.append(figures)
            validating = fit.validate is not None and _due(position.step, fit.validate_every, last_step)
            if validating or _due(position.step, math.ceil(fit.steps / _RECORDS_A_FIT), last_step):
                record = {"step": position.step, "lr": rate, **_means(recent)}
                recent.clear()
                if validating:
                    position.awaiting_validation = record
                else:
                    log(record)
            position.seconds, now = position.seconds + time.monotonic() - now, time.monotonic()
            state.save_if_due(interrupted.is_set(), pausing=validating or position.step == last_step)
            if validating:
                with immediate_interrupts():
                    if interrupted.is_set():  # while saving
                        raise KeyboardInterrupt
                    log(state.validated())
            waiting = position.waiting_seconds / max(position.seconds, 1e-9)
            bar.advance(detail=f"loss {figures['loss']:.3g}, {waiting:.0%} waiting for data")
            now = time.monotonic()
    if interrupted.is_set():
        raise KeyboardInterrupt
    return state.finish()


class _State:
    """All that a checkpoint holds."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self._best, self.position = fit, dict[str, Tensor](), Position()
        self._stepper = TrainStep(
            fit.network, fit.objective, fit.optimisation, fit.hardware, fit.freeze_norm, fit.batch_size
        )
        self._average = ModelEma(fit.network, fit.optimisation.average)
        if stored := distributed.run_on_rank0(lambda: fit.checkpoint.exists() and read_tensors(fit.checkpoint)):
            copies, self.position = load_checkpoint(*stored, fit.network, self._stepper.optimizer)
            self._best = copies["best"]
            self._average.restore(copies["average"])
            if self._stepper.scaler and self.position.loss_scaler:
                self._stepper.scaler.load_state_dict(self.position.loss_scaler)
            info(f"{fit.title}: resuming after step {self.position.step:,} of {fit.steps:,}.")
        self.saved_at = self._scheduled_at = time.monotonic()

    def step(self, batches: Sequence[Batch]) -> tuple[dict[str, float], float]:
        """Gives the figures and the learning rate."""
        fit, position = self._fit, self.position
        torch.manual_seed(int(np.random.SeedSequence([fit.seed, position.step]).generate_state(1)[0]))
        rate = fit.optimisation.rate(position.step, fit.steps, position.plateaus)
        figures = self._stepper.step(batches, rate, position.step)
        position.step += 1
        if not math.isfinite(figures["loss"]):
            raise _diverged(fit, position)
        self._average.update(position.step)
        _watch_for_plateau(fit, position, figures["loss"])
        return figures, rate * self._stepper.shared_scale

    def validated(self) -> dict[str, float]:
        """Gives the record for the log."""
        fit, position, before = self._fit, self.position, time.monotonic()
        with self._average.in_place():
            distributed.broadcast_buffers(fit.network)
            record = position.awaiting_validation | _validate(fit, position, self._best)
        position.awaiting_validation = {}
        position.seconds += time.monotonic() - before
        return record

    def save_if_due(self, interrupted: bool, pausing: bool) -> None:
        """Save if any process finds a checkpoint due, and then raise if any was interrupted."""
        now = time.monotonic()
        step = self.position.step
        every = self._fit.checkpoint_steps
        due = step % every == 0 if every else step == 1 or now - self._scheduled_at > _CHECKPOINT_SECONDS
        # Validation can take long and is broken off at once, so what came before it is saved first.
        at_risk = pausing and now - self.saved_at > _SECONDS_AT_RISK
        stop, due, at_risk = map(bool, distributed.all_reduce_sum([interrupted, due, at_risk]))
        if stop or due or at_risk:
            self.save(kept=stop or due)
        if stop:
            raise KeyboardInterrupt

    def save(self, kept: bool) -> None:
        fit, position, scaler = self._fit, self.position, self._stepper.scaler
        _require_finite_weights(fit, position)
        position.loss_scaler = scaler.state_dict() if scaler else None
        copies = {"best": self._best, "average": self._average.tensors}

        def write() -> None:
            if fit.keep and kept:
                fit.keep(position.step)
            save_checkpoint(fit.checkpoint, fit.network, self._stepper.optimizer, copies, position)
            fit.on_saved()

        distributed.run_on_rank0(write)
        self.saved_at = time.monotonic()
        self._scheduled_at = self.saved_at if kept else self._scheduled_at

    def finish(self) -> Position:
        fit = self._fit
        if fit.keep and not distributed.rank():
            fit.keep(self.position.step)
        self._average.swap()
        if self._best:
            fit.network.load_state_dict(self._best)
        distributed.broadcast_buffers(fit.network)
        _require_finite_weights(fit, self.position)
        return self.position


def _watch_for_plateau(fit: Fit, position: Position, loss: float) -> None:
    """By the training loss, so that the validation videos choose nothing."""
    if fit.optimisation.schedule != "plateau" or position.step <= fit.optimisation.rising(fit.steps):
        return
    position.window_losses.append(loss)
    if len(position.window_losses) >= max(_LEAST_WINDOW, fit.optimisation.decay_every * fit.steps):
        mean, earlier = float(np.mean(position.window_losses)), position.last_window_loss
        flat = earlier is not None and mean > earlier - _LEAST_GAIN * abs(earlier)
        # The window after a fall is only measured.
        position.plateaus, position.last_window_loss = position.plateaus + flat, None if flat else mean
        position.window_losses.clear()


def _means(steps: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for figures in steps for name in figures)
    return {name: float(np.mean([figures[name] for figures in steps if name in figures])) for name in names}


def _due(step: int, every: int, last_step: int) -> bool:
    return step % every == 0 or step == last_step


def _validate(fit: Fit, position: Position, best: dict[str, Tensor]) -> dict[str, float]:
    assert fit.validate is not None
    figures = distributed.all_gather(fit.validate())[0]  # machines may round differently, and all must stop at one step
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


def in_pieces(batches: Batches, pieces: Callable[[Sequence[Tensor], Tensor], Iterator[Piece]]) -> Batches:
    with closing(batches):
        for batch in batches:
            assert isinstance(batch, tuple)
            yield pieces(*batch)
