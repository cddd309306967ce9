"""Trains a forecaster into a run folder."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.config.train_settings import TrainSettings
from reelwright.data.loader.mixing import Mix
from reelwright.data.sources.dataset import Dataset
from reelwright.engine import budget, loop
from reelwright.engine.checkpoints import Position, read_tensors
from reelwright.engine.init_weights import FirstWeights
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import TrainStep
from reelwright.engine.trainer import Run, recorded_findings
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import count_text, say, warn
from reelwright.runtime import distributed
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify import trials
from reelwright.tasks.classify.loss import Loss, WithLoss
from reelwright.tasks.classify.unrolling import UnrolledForecaster, in_pieces
from reelwright.tasks.forecast.data import ForecastData
from reelwright.tasks.forecast.feed import (
    errors_of,
    forecasts,
    hardware_for,
    scoring_batch_size,
    training_batches,
)
from reelwright.tasks.forecast.loss import Objective, Rollout, chance_of_truth
from reelwright.tasks.forecast.models.base import Forecaster, Shape
from reelwright.tasks.forecast.models.catalogue import Entry, default_forecaster, find_forecaster
from reelwright.tasks.forecast.outcome import examples_of, write_outcome
from reelwright.tasks.forecast.similarity import LEAST_SIDE
from reelwright.tasks.forecast.windows import Window, Windows

_USUAL_MINUTES, _LEAST_STEPS, _MOST_EPOCHS = 10, 1000, 100
_PIXELS_SCORED, _FEWEST_SCORED, _MOST_SCORED = 1000 * 20 * 64 * 64, 32, 20_000
_WATCHED_SHARE = 8
_USUAL_SAMPLING = 0.5


class ForecastRun(Run):
    def __init__(
        self,
        run: RunFolder,
        sources: Sequence[Dataset],
        settings: TrainSettings,
        module: nn.Module | None,
        loss: Loss | None,
        mix: Mix,
    ) -> None:
        if loss is not None and settings.loss:
            raise UsageError("There are two losses: a function, and one in the settings. Give only one.")
        self.run, self.settings, self.loss, self.data = run, settings, loss, ForecastData.open(sources, settings)
        self.started, self.fits, reading = self.data.packed_at, self.data.fits, self.data.reading
        self.readings = {name: self.data.reading_for(sides.train, settings) for name, sides in self.fits.items()}
        self.hardware = hardware_for(reading.pictures, settings.device, settings.precision, settings.workers)
        size = self.data.variation.crop or reading.usual_size
        first = settings.weights and FirstWeights.at(settings.weights)
        earlier = first.record if first else {}
        self.name = None if module is not None else settings.model or earlier.get("model") or default_forecaster(size)
        entry = find_forecaster(self.name) if self.name else Entry(Forecaster)
        self.weights = settings.loss_weights or {entry.loss if reading.pictures and loss is None else "mse": 1.0}
        if min(size) < LEAST_SIDE and {"ssim", "ms-ssim", "gdl"} & set(self.weights):
            raise UsageError(f"Frames of {size[1]}x{size[0]} have no structure to compare. Give --loss mse or mae.")
        reading.require_room(size, math.ceil((settings.batch_size or 1) / distributed.world_size()))
        cropped = self.data.variation.crop is not None
        self.shape = Shape(
            reading.context, reading.horizon, reading.channels, reading.pictures, "bce" in self.weights, cropped
        )
        torch.manual_seed(settings.seed)
        self.network = entry.build(self.shape) if module is None else module
        self._require_built_for_this()
        self._taught = (
            isinstance(self.network, Forecaster)
            and self.network.teacher_forcing
            and self.network.shape.horizon == reading.horizon
        )
        if settings.scheduled_sampling is not None and not self._taught:
            raise UsageError("--scheduled-sampling is for a model that feeds itself: give --model convlstm.")
        if first:
            self._load(first)
        self.rollout = Rollout(self.network, reading.horizon, reading.pictures)
        self.learner = UnrolledForecaster(self.network, settings.unroll) if settings.unroll else self.rollout
        self.optimisation = Optimisation.of(settings, entry.rate, entry.optimizer)
        self.batch_size, self._exhaustive = settings.batch_size or entry.batch_size, settings.windows == "all"
        self.mix = mix
        self._latest: tuple[str, Windows] | None = None

    def _require_built_for_this(self) -> None:
        """One from `create_model` is for pictures, and for so many frames and channels."""
        if isinstance(self.network, Forecaster):
            built = self.network.shape
            if any(getattr(built, name) != getattr(self.shape, name) for name in ("context", "channels", "pictures")):
                raise UsageError(
                    f"The model was built for {count_text(built.context, 'frame')} of "
                    f"{'pictures' if built.pictures else 'measurements'} in {count_text(built.channels, 'channel')}, "
                    f"and this run goes from {self.data.reading}. Give the model's name in its place."
                )

    def _load(self, first: FirstWeights) -> None:
        try:
            self.network.load_state_dict(read_tensors(first.own_file())[0])
        except RuntimeError as error:
            raise ReelwrightError(
                f"{self.settings.weights}: these weights do not fit {self.name or 'the module'} for "
                f"{self.data.reading}. Give the --model, --context, --horizon and channels that they were "
                "trained with."
            ) from error

    def execute(self) -> None:
        self._describe_data()
        record, plan = self._begin(self.data.digest(), self.data.history, self.data.screening)
        windows = plan.batch_size * self.settings.accumulate
        say(
            f"Training {self.name or type(self.network).__name__} on {self.hardware}: {plan.steps['final']:,} steps of "
            f"{windows} windows{' for each fit' if len(plan.steps) > 1 else ''}."
        )
        scored = list(self._make_fits(record, lambda name: self._fit(name, plan)))
        self._conclude(lambda: write_outcome(self.run, record, self.data, self.readings["final"], scored))

    def _training_windows(self, name: str) -> Windows:
        """One fit's frames are held at a time."""
        if self._latest is None or self._latest[0] != name:
            self._latest = name, Windows(self.fits[name].train, self.readings[name], self.data.variation)
            self._latest[1].hold()
        return self._latest[1]

    def _validation(self, name: str) -> tuple[Windows, list[Window]]:
        """So many that scoring takes seconds, evenly spread, and the same on any machine."""
        windows = Windows(self.fits[name].val, reading := self.readings[name])
        most = np.clip(_PIXELS_SCORED // (reading.steps * math.prod(reading.usual_size)), _FEWEST_SCORED, _MOST_SCORED)
        every = windows.for_scoring(self._exhaustive)
        counted = self._counted(windows, every)
        if len(counted) == len(every):
            return windows, _spread(every, int(most))
        left_out = sorted(set(every) - set(counted))  # an official score takes as large a share of these
        return windows, _spread(counted, int(most)) + _spread(left_out, math.ceil(most * len(left_out) / len(counted)))

    def _counted(self, windows: Windows, chosen: list[Window]) -> list[Window]:
        return [window for window in chosen if self.data.screening.counts(windows.stretches[window.stretch])]

    def _batches(self, name: str, batch_size: int, steps: int, first: int) -> loop.Pairs:
        windows, share = self._training_windows(name), self.settings.scheduled_sampling
        done = (number // self.settings.accumulate / steps for number in itertools.count(first))
        share = _USUAL_SAMPLING if share is None else share
        chances = (lambda: chance_of_truth(next(done), share)) if self._taught else None
        jobs = self.mix.jobs(
            range(len(windows.stretches)),
            lambda row: windows.stretches[row].recording.name,
            lambda rows, start: windows.for_training_on(rows, batch_size, self._exhaustive, start),
            self.settings.seed,
            first,
        )
        whole = training_batches(windows, jobs, self.hardware, chances)
        return in_pieces(whole, self.learner.pieces) if isinstance(self.learner, UnrolledForecaster) else whole

    def _objective(self, name: str) -> Objective:
        return Objective(self.weights, self.readings[name].units, self.loss)

    def _measure(self, seconds: float) -> budget.Speed:
        name, how = next(iter(self.fits)), self.optimisation
        learnt = WithLoss(self.learner, self.loss)
        stepper = TrainStep(learnt, self._objective(name), how, self.hardware, self.freeze_norm, self.batch_size)
        step_seconds, _ = trials.time_steps(
            stepper, self._batches(name, self.batch_size, 10**9, 0), how.accumulate, seconds
        )
        windows, chosen = self._validation(name)
        reading = windows.reading
        chosen = chosen[
            : distributed.world_size() * scoring_batch_size(reading.steps, reading.channels, reading.usual_size)
        ]
        before = time.monotonic()
        errors_of(self.rollout, windows, chosen, self.hardware)
        return budget.Speed(step_seconds, (time.monotonic() - before) / len(chosen))

    def _new_record(self) -> dict[str, Any]:
        epochs = {
            name: Windows(sides.train, self.data.reading).epoch(self._exhaustive) for name, sides in self.fits.items()
        }
        scored = {name: len(self._validation(name)[1]) for name in self.fits}
        every_window = Windows(self.fits["final"].train, self.data.reading).epoch(exhaustive=True)
        work = budget.Workload(
            train_videos=epochs,
            val_videos=scored,
            clips_a_video=1,
            distinct_videos=epochs["final"],
            most_steps=max(_LEAST_STEPS, _MOST_EPOCHS * every_window // self.batch_size),
            usual_minutes=_USUAL_MINUTES,
            watched_videos=_watched(max(scored.values())),
            calibration_clips=0,
        )
        plan = budget.make_plan(self.settings, work, self.batch_size, False, self._measure, self._spent)
        return {
            "task": "forecast",
            "model": self.name,
            "architecture": asdict(self.shape),
            "preprocessing": self.readings["final"].to_dict(),
            "variation": asdict(self.data.variation),
            "loss": None if self.loss else self.weights,
            "data": self.data.name,
            "value_range": self.data.value_range,
            **recorded_findings(self.data.findings),
            "plan": asdict(plan),
        }

    def _fit(self, name: str, plan: budget.Plan) -> tuple[Position, dict[str, Tensor]]:
        objective, (windows, chosen) = self._objective(name), self._validation(name)
        counted = self._counted(windows, chosen)
        watched = counted if self.settings.early_stop else _spread(counted, _watched(len(counted)))

        def validate() -> dict[str, float]:
            total = 0.0
            for job, frames, predicted in forecasts(self.rollout, windows, watched, self.hardware):
                with torch.no_grad():
                    total += len(job) * float(objective(predicted, frames[:, windows.reading.context :])["loss"])
            return {"val_loss": sum(distributed.all_gather(total)) / len(watched)}

        def batches(first: int) -> loop.Pairs:
            return self._batches(name, plan.batch_size, plan.steps[name], first)

        position, summary = self._train(
            name, plan, self.learner, objective, batches, validate if chosen else None, self.hardware
        )
        if not chosen:
            say(f"{summary}.")
            return position, {}
        errors = errors_of(self.rollout, windows, chosen, self.hardware)
        metrics = errors.select(sorted({window.stretch for window in counted})).metrics(windows.reading)
        say(
            f"{summary}; validation frame_sse {metrics['frame_sse']:.4g}, "
            f"against {metrics['repeat_last']['frame_sse']:.4g} for repeating."
        )
        scored = {part: torch.from_numpy(values) for part, values in vars(errors).items()}
        return position, scored | distributed.run_on_rank0(
            lambda: examples_of(self.rollout, windows, counted, errors, self.hardware)
        )

    def _describe_data(self) -> None:
        division, variation, reading = self.data.division, self.data.variation, self.data.reading
        train, val = division.folds[0]
        screening = self.data.screening
        sizes = f"{count_text(len(train), screening.noun)} to train on and {len(screening.counted):,} to validate"
        sizes = "One recording" if train[0].recording is val[0].recording else sizes
        say(f"{f'{len(division.folds)} folds' if len(division.folds) > 1 else sizes}, split {division.method}.")
        if division.caution:
            warn(division.caution)
        crops = f" It learns from random crops of {variation.crop[1]}x{variation.crop[0]}." if variation.crop else ""
        say(f"The model goes from {reading}.{crops}")


def _watched(scored: int) -> int:
    return max(_WATCHED_SHARE, scored // _WATCHED_SHARE)


def _spread(windows: list[Window], most: int) -> list[Window]:
    return (
        windows if len(windows) <= most else [windows[at] for at in np.linspace(0, len(windows) - 1, most).astype(int)]
    )
