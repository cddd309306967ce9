"""Runs the training loop. It knows no task and no file format."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reelwright.encoders.weights.tensor_files import read_tensors
from reelwright.engine.batches import copied_ahead
from reelwright.engine.checkpoints import FitProgress, load_checkpoint, save_checkpoint, snapshot
from reelwright.engine.ema import ModelEma
from reelwright.engine.job import TrainingJob
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import Batch
from reelwright.io.errors import ReelwrightError
from reelwright.io.interrupts import deferred_interrupts, immediate_interrupts
from reelwright.io.progress import ProgressBar, info
from reelwright.runtime import distributed
from reelwright.runtime.run_record import Plan

Log = Callable[[dict[str, float]], None]

_CHECKPOINT_SECONDS = 60.0
_SECONDS_AT_RISK = 3.0
_RECORDS_PER_FIT = 50
_MIN_PLATEAU_GAIN = 0.01
_MIN_PLATEAU_WINDOW = 5


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One of a job's fits, with what the trainer has decided about it."""

    job: TrainingJob[Any, Any, Any]
    name: str
    title: str
    plan: Plan
    checkpoint: Path
    on_saved: Callable[[], None]
    on_checkpoint: Callable[[int], None] | None
    """Is called with the step of each scheduled checkpoint and of the last, with that step's raw weights in place."""
    validates: bool
    stop_at: int | None
    """The step at which to stop, with the schedule unfinished."""

    @property
    def steps(self) -> int:
        return self.plan.steps[self.name]


def train(fit: Fit, log: Log) -> FitProgress:
    """Train, from the fit's checkpoint if there is one, and leave the final weights in its network."""
    job = fit.job
    state = _FitState(fit)
    progress = state.progress
    batches_per_step = job.optimisation.accumulate
    if progress.awaiting_validation:
        log(state.validate())
    recent: list[dict[str, float]] = []
    last_step = fit.stop_at or fit.steps
    now = time.monotonic()
    with (
        closing(job.batches(fit.name, fit.plan.batch_size, fit.steps, progress.step * batches_per_step)) as loaded,
        closing(copied_ahead(loaded, job.hardware.device) if batches_per_step == 1 else loaded) as batches,
        ProgressBar(fit.title, last_step, progress.step) as bar,
        deferred_interrupts() as interrupted,
    ):
        while progress.step < last_step and progress.validations_since_best != job.config.early_stop:
            step_batches = [next(batches) for _ in range(batches_per_step)]
            progress.waiting_seconds += time.monotonic() - now
            figures, rate = state.step(step_batches)
            recent.append(figures)
            validating = fit.validates and _is_due(progress.step, fit.plan.validate_every[fit.name], last_step)
            if validating or _is_due(progress.step, math.ceil(fit.steps / _RECORDS_PER_FIT), last_step):
                record = {"step": progress.step, "lr": rate, **_means(recent)}
                recent.clear()
                if validating:
                    progress.awaiting_validation = record
                else:
                    log(record)
            progress.seconds += time.monotonic() - now
            state.save_if_due(interrupted.is_set(), pausing=validating or progress.step == last_step)
            if validating:
                with immediate_interrupts():
                    if interrupted.is_set():  # while saving
                        raise KeyboardInterrupt
                    log(state.validate())
            waiting = progress.waiting_seconds / max(progress.seconds, 1e-9)
            bar.advance(detail=f"loss {figures['loss']:.3g}, {waiting:.0%} waiting for data")
            now = time.monotonic()
    if interrupted.is_set():
        raise KeyboardInterrupt
    return state.finish()


class _FitState:
    """The state of a fit, which is all that a checkpoint holds."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._best: dict[str, Tensor] = {}
        self.progress = FitProgress()
        self._train_step = fit.job.train_step(fit.name, fit.plan.batch_size)
        self._network = self._train_step.network
        self._ema = ModelEma(self._network, fit.job.optimisation.average)
        if stored := distributed.run_on_rank0(lambda: fit.checkpoint.exists() and read_tensors(fit.checkpoint)):
            copies, self.progress = load_checkpoint(*stored, self._network, self._train_step.optimizer)
            self._best = copies["best"]
            self._ema.restore(copies["average"])
            if self._train_step.scaler and self.progress.loss_scaler:
                self._train_step.scaler.load_state_dict(self.progress.loss_scaler)
            info(f"{fit.title}: resuming after step {self.progress.step:,} of {fit.steps:,}.")
        self.saved_at = self._scheduled_at = time.monotonic()

    def step(self, batches: Sequence[Batch]) -> tuple[dict[str, float], float]:
        """Make one optimiser step, and return its figures and its learning rate."""
        fit = self._fit
        progress = self.progress
        torch.manual_seed(int(np.random.SeedSequence([fit.job.config.seed, progress.step]).generate_state(1)[0]))
        rate = fit.job.optimisation.rate(progress.step, fit.steps, progress.plateaus)
        figures = self._train_step.step(batches, rate, progress.step)
        progress.step += 1
        if not math.isfinite(figures["loss"]):
            raise _divergence_error(fit, progress)
        self._ema.update(progress.step)
        _count_plateaus(fit.job.optimisation, fit.steps, progress, figures["loss"])
        return figures, rate * self._train_step.shared_scale

    def validate(self) -> dict[str, float]:
        """Validate the averaged weights, keep them if they are the best so far, and return the record for the log."""
        fit = self._fit
        progress = self.progress
        before = time.monotonic()
        with self._ema.applied():
            distributed.broadcast_buffers(self._network)
            # Machines may round differently, and all must stop at the same step.
            figures = distributed.all_gather(fit.job.validate(fit.name))[0]
            if not math.isfinite(figures["val_loss"]):
                raise _divergence_error(fit, progress)
            if fit.job.config.early_stop is not None:
                progress.validations_since_best += 1
                if progress.best_loss is None or figures["val_loss"] < progress.best_loss:
                    progress.best_loss = figures["val_loss"]
                    progress.best_step = progress.step
                    progress.validations_since_best = 0
                    self._best = snapshot(self._network)
        record = progress.awaiting_validation | figures
        progress.awaiting_validation = {}
        progress.seconds += time.monotonic() - before
        return record

    def save_if_due(self, interrupted: bool, pausing: bool) -> None:
        """Save if any process finds a checkpoint due, and then raise if any was interrupted."""
        now = time.monotonic()
        step = self.progress.step
        every = self._fit.job.config.checkpoint_steps
        due = step % every == 0 if every else step == 1 or now - self._scheduled_at > _CHECKPOINT_SECONDS
        # Validation can take long and is broken off at once, so what came before it is saved first.
        at_risk = pausing and now - self.saved_at > _SECONDS_AT_RISK
        stop, due, at_risk = map(bool, distributed.all_reduce_sum([interrupted, due, at_risk]))
        if stop or due or at_risk:
            self.save(scheduled=stop or due)
        if stop:
            raise KeyboardInterrupt

    def save(self, scheduled: bool) -> None:
        fit = self._fit
        scaler = self._train_step.scaler
        self._require_finite_weights()
        self.progress.loss_scaler = scaler.state_dict() if scaler else None
        copies = {"best": self._best, "average": self._ema.tensors}

        def write() -> None:
            if fit.on_checkpoint and scheduled:
                fit.on_checkpoint(self.progress.step)
            save_checkpoint(fit.checkpoint, self._network, self._train_step.optimizer, copies, self.progress)
            fit.on_saved()

        distributed.run_on_rank0(write)
        self.saved_at = time.monotonic()
        if scheduled:
            self._scheduled_at = self.saved_at

    def finish(self) -> FitProgress:
        fit = self._fit
        if fit.on_checkpoint and not distributed.rank():
            fit.on_checkpoint(self.progress.step)
        self._ema.swap()
        if self._best:
            self._network.load_state_dict(self._best)
        distributed.broadcast_buffers(self._network)
        self._require_finite_weights()
        return self.progress

    def _require_finite_weights(self) -> None:
        finite = all(parameter.isfinite().all() for parameter in self._network.parameters())
        # A buffer, such as an attention mask, may rightly hold infinity.
        if not finite or any(buffer.isnan().any() for buffer in self._network.buffers()):
            raise _divergence_error(self._fit, self.progress)


def _count_plateaus(optimisation: Optimisation, steps: int, progress: FitProgress, loss: float) -> None:
    """Count a plateau of the training loss. Using the validation loss would let those videos choose the weights."""
    if optimisation.schedule != "plateau" or progress.step <= optimisation.warmup_steps(steps):
        return
    progress.window_losses.append(loss)
    if len(progress.window_losses) >= max(_MIN_PLATEAU_WINDOW, optimisation.decay_every * steps):
        mean = float(np.mean(progress.window_losses))
        earlier = progress.last_window_loss
        flat = earlier is not None and mean > earlier - _MIN_PLATEAU_GAIN * abs(earlier)
        progress.plateaus += flat
        progress.last_window_loss = None if flat else mean  # the window after a decay is only measured
        progress.window_losses.clear()


def _means(steps: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for figures in steps for name in figures)
    return {name: float(np.mean([figures[name] for figures in steps if name in figures])) for name in names}


def _is_due(step: int, every: int, last_step: int) -> bool:
    return step % every == 0 or step == last_step


def _divergence_error(fit: Fit, progress: FitProgress) -> ReelwrightError:
    kept = f"The last good checkpoint is {fit.checkpoint}." if fit.checkpoint.exists() else "No checkpoint was due yet."
    return ReelwrightError(
        f"The loss or the weights are not finite at step {progress.step:,}, so training stopped. {kept} "
        "Train again with --overwrite and a lower --lr, or with --precision fp32."
    )
