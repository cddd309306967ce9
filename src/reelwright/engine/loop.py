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
from reelwright.engine.checkpoints import FitProgress, load_checkpoint, save_checkpoint, snapshot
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

_CHECKPOINT_SECONDS = 60.0
_SECONDS_AT_RISK = 3.0
_RECORDS_PER_FIT = 50
_MIN_PLATEAU_GAIN = 0.01
_MIN_PLATEAU_WINDOW = 5


@dataclass(frozen=True, kw_only=True)
class Fit:
    """Everything that the loop needs to train one network once."""

    title: str
    network: nn.Module
    objective: Objective
    batches: Callable[[int], Batches]
    """Returns the batches from the given batch number on."""
    steps: int
    optimisation: Optimisation
    hardware: Hardware
    seed: int
    checkpoint: Path
    batch_size: int | None = None
    """The batch size, summed over all processes."""
    on_saved: Callable[[], None] = lambda: None
    freeze_norm: bool = False
    checkpoint_steps: int | None = None
    on_checkpoint: Callable[[int], None] | None = None
    """Is called with the step of each scheduled checkpoint and of the last, with that step's raw weights in place."""
    validate: Callable[[], dict[str, float]] | None = None
    """Returns `val_loss`, and other figures to log."""
    validate_every: int = 1
    patience: int | None = None
    stop_at: int | None = None
    """The step at which to stop, with the schedule unfinished."""


def train(fit: Fit, log: Log) -> FitProgress:
    """Train, from the fit's checkpoint if there is one, and leave the final weights in its network."""
    state = _FitState(fit)
    progress = state.progress
    batches_per_step = fit.optimisation.accumulate
    if progress.awaiting_validation:
        log(state.validate())
    recent: list[dict[str, float]] = []
    last_step = fit.stop_at or fit.steps
    now = time.monotonic()
    with (
        closing(fit.batches(progress.step * batches_per_step)) as loaded,
        closing(copied_ahead(loaded, fit.hardware.device) if batches_per_step == 1 else loaded) as batches,
        ProgressBar(fit.title, last_step, progress.step) as bar,
        deferred_interrupts() as interrupted,
    ):
        while progress.step < last_step and progress.validations_since_best != fit.patience:
            step_batches = [next(batches) for _ in range(batches_per_step)]
            progress.waiting_seconds += time.monotonic() - now
            figures, rate = state.step(step_batches)
            recent.append(figures)
            validating = fit.validate is not None and _is_due(progress.step, fit.validate_every, last_step)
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
        self._train_step = TrainStep(
            fit.network, fit.objective, fit.optimisation, fit.hardware, fit.freeze_norm, fit.batch_size
        )
        self._ema = ModelEma(fit.network, fit.optimisation.average)
        if stored := distributed.run_on_rank0(lambda: fit.checkpoint.exists() and read_tensors(fit.checkpoint)):
            copies, self.progress = load_checkpoint(*stored, fit.network, self._train_step.optimizer)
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
        torch.manual_seed(int(np.random.SeedSequence([fit.seed, progress.step]).generate_state(1)[0]))
        rate = fit.optimisation.rate(progress.step, fit.steps, progress.plateaus)
        figures = self._train_step.step(batches, rate, progress.step)
        progress.step += 1
        if not math.isfinite(figures["loss"]):
            raise _divergence_error(fit, progress)
        self._ema.update(progress.step)
        _watch_for_plateau(fit, progress, figures["loss"])
        return figures, rate * self._train_step.shared_scale

    def validate(self) -> dict[str, float]:
        """Validate the averaged weights, keep them if they are the best so far, and return the record for the log."""
        fit = self._fit
        progress = self.progress
        assert fit.validate is not None
        before = time.monotonic()
        with self._ema.applied():
            distributed.broadcast_buffers(fit.network)
            # Machines may round differently, and all must stop at the same step.
            figures = distributed.all_gather(fit.validate())[0]
            if not math.isfinite(figures["val_loss"]):
                raise _divergence_error(fit, progress)
            if fit.patience is not None:
                progress.validations_since_best += 1
                if progress.best_loss is None or figures["val_loss"] < progress.best_loss:
                    progress.best_loss = figures["val_loss"]
                    progress.best_step = progress.step
                    progress.validations_since_best = 0
                    self._best = snapshot(fit.network)
        record = progress.awaiting_validation | figures
        progress.awaiting_validation = {}
        progress.seconds += time.monotonic() - before
        return record

    def save_if_due(self, interrupted: bool, pausing: bool) -> None:
        """Save if any process finds a checkpoint due, and then raise if any was interrupted."""
        now = time.monotonic()
        step = self.progress.step
        every = self._fit.checkpoint_steps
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
        _require_finite_weights(fit, self.progress)
        self.progress.loss_scaler = scaler.state_dict() if scaler else None
        copies = {"best": self._best, "average": self._ema.tensors}

        def write() -> None:
            if fit.on_checkpoint and scheduled:
                fit.on_checkpoint(self.progress.step)
            save_checkpoint(fit.checkpoint, fit.network, self._train_step.optimizer, copies, self.progress)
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
            fit.network.load_state_dict(self._best)
        distributed.broadcast_buffers(fit.network)
        _require_finite_weights(fit, self.progress)
        return self.progress


def _watch_for_plateau(fit: Fit, progress: FitProgress, loss: float) -> None:
    """Count a plateau of the training loss. Using the validation loss would let those videos choose the weights."""
    if fit.optimisation.schedule != "plateau" or progress.step <= fit.optimisation.warmup_steps(fit.steps):
        return
    progress.window_losses.append(loss)
    if len(progress.window_losses) >= max(_MIN_PLATEAU_WINDOW, fit.optimisation.decay_every * fit.steps):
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


def _require_finite_weights(fit: Fit, progress: FitProgress) -> None:
    finite = all(parameter.isfinite().all() for parameter in fit.network.parameters())
    # A buffer, such as an attention mask, may rightly hold infinity.
    if not finite or any(buffer.isnan().any() for buffer in fit.network.buffers()):
        raise _divergence_error(fit, progress)


def _divergence_error(fit: Fit, progress: FitProgress) -> ReelwrightError:
    kept = f"The last good checkpoint is {fit.checkpoint}." if fit.checkpoint.exists() else "No checkpoint was due yet."
    return ReelwrightError(
        f"The loss or the weights are not finite at step {progress.step:,}, so training stopped. {kept} "
        "Train again with --overwrite and a lower --lr, or with --precision fp32."
    )


def in_pieces(batches: Batches, pieces: Callable[[Sequence[Tensor], Tensor], Iterator[Piece]]) -> Batches:
    with closing(batches):
        for batch in batches:
            assert isinstance(batch, tuple)
            yield pieces(*batch)
