"""Defines a forecaster's training job."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor, nn

from reelwright.data.packs.recordings import FrameRange, open_recordings
from reelwright.encoders.weights.tensor_files import read_tensors
from reelwright.engine.batches import in_pieces, load_batches
from reelwright.engine.budget import Speed, Workload
from reelwright.engine.init_weights import InitialWeights
from reelwright.engine.job import Outcome, TrainingInputs, TrainingJob, loss_text
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.partition import FINAL
from reelwright.engine.train_step import Batches
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import format_count, info
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.forecast.config import ForecastTrainConfig
from reelwright.tasks.forecast.data import choose_pack, measure_units, prepare
from reelwright.tasks.forecast.inference import Rollout, choose_precision, scoring_batch_size
from reelwright.tasks.forecast.loss import ForecastLoss, teacher_forcing_probability
from reelwright.tasks.forecast.metrics import VideoErrors
from reelwright.tasks.forecast.models.base import Forecaster, Shape
from reelwright.tasks.forecast.models.catalogue import Entry, default_forecaster, find_forecaster
from reelwright.tasks.forecast.models.layered import Layered
from reelwright.tasks.forecast.record import ForecastRecord
from reelwright.tasks.forecast.scorer import FrameScorer
from reelwright.tasks.forecast.scoring import compute_errors, forecast_batches, require_values
from reelwright.tasks.forecast.similarity import MIN_SIDE
from reelwright.tasks.forecast.spread import Spread
from reelwright.tasks.forecast.spread_fitting import fit_spread
from reelwright.tasks.forecast.unrolling import UnrolledForecaster
from reelwright.tasks.forecast.verification import require_thresholds_fit
from reelwright.tasks.forecast.windows import MAX_UNCROPPED_PIXELS, Window, Windows, is_scarce

_DEFAULT_MINUTES = 10
_MIN_STEPS = 1000
_MAX_EPOCHS = 100
_PIXELS_SCORED = 1000 * 20 * 64 * 64
_WINDOWS_SCORED = (32, 20_000)
_MONITORED_DIVISOR = 8
_LAYER_FIELDS = ("heavy_tails", "scarce", "small_frames")
_DEFAULT_SCHEDULED_SAMPLING = 0.5


class ForecastJob(TrainingJob[ForecastTrainConfig, FrameRange, VideoErrors]):
    record_type = ForecastRecord
    sample_noun = "window"

    def __init__(self, inputs: TrainingInputs[ForecastTrainConfig]) -> None:
        super().__init__(inputs)
        config = self.config
        pack = choose_pack(inputs.data, config.size)
        data = open_recordings(inputs.data, pack, config.skip_bad)
        val = None if inputs.val is None else open_recordings(inputs.val, pack, config.skip_bad)
        self.start_clock()
        self.partition, self.spec, self.augmentation = prepare(inputs, data, val, pack)
        initial = InitialWeights.at(config.weights)
        earlier = inputs.unfinished or (initial.record if initial else None)
        # Weights that exist decide which layers there are, and how they see the values.
        built = Shape(**earlier.architecture or {}) if earlier and earlier.task == "forecast" else None
        compress_tails = any(built.heavy_tails) if built else self.spec.has_motion
        self.specs = {
            fit: measure_units(data.name, self.spec, fold.train, config, compress_tails)
            for fit, fold in self.partition.fits.items()
        }
        precision = choose_precision(config.precision, self.spec.pictures)
        self.hardware = Hardware.detect(config.device, precision, config.workers)
        entry = self._build_network(earlier.model if earlier else None, built)
        if initial:
            self._load_weights(initial)
        self.rollout = self._rollout(FINAL)
        self.unrolled = UnrolledForecaster(self.network, config.unroll) if config.unroll else None
        self.optimisation = Optimisation.of(config, entry.lr, entry.optimizer)
        self.batch_size = config.batch_size or entry.batch_size
        self.exhaustive = config.windows == "all"
        self.scorer = FrameScorer(self.specs[FINAL], "spread over them", config)
        self._preloaded: dict[str, Windows] = {}
        self._steps: Mapping[str, int] = {}
        self._spreads: dict[str, Spread] = {}
        if config.scheduled_sampling is not None and not self._teacher_forcing:
            raise UsageError("--scheduled-sampling is for a model that feeds itself: give --model convlstm.")
        require_thresholds_fit(self.spec, config)
        if not self.spec.pictures:
            held_out = (self._validation(fit)[:2] for fit in self.partition.fits)
            require_values((val or data).name, held_out, "Cut the gaps off its end, or give other data with --val.")

    def _build_network(self, earlier: str | None, built: Shape | None) -> Entry:
        config = self.config
        spec = self.spec
        size = self.augmentation.crop or spec.usual_size
        self.name = config.model or earlier or default_forecaster(size) if self.inputs.module is None else None
        entry = find_forecaster(self.name) if self.name else Entry(Forecaster)
        heavy_tails = self.specs[FINAL].units.heavy_tails
        # The squared error alone would heed only the peaks, and spread them over the light rain around.
        default_loss = {"mse": 1.0, "log-mse": 1.0} if any(heavy_tails) else {"mse": 1.0}
        self.loss_weights = config.loss or (
            {entry.loss: 1.0} if spec.pictures and not self.inputs.loss else default_loss
        )
        if min(size) < MIN_SIDE and {"ssim", "ms-ssim", "gdl"} & set(self.loss_weights):
            raise UsageError(f"Frames of {size[1]}x{size[0]} have no structure to compare. Give --loss mse or mae.")
        spec.require_input_size(size, math.ceil((config.batch_size or 1) / distributed.world_size()))
        cropped = self.augmentation.crop is not None
        uses_bce = "bce" in self.loss_weights
        self.shape = Shape(
            spec.context,
            spec.horizon,
            spec.channels,
            spec.pictures,
            uses_bce,
            cropped,
            heavy_tails,
            scarce=is_scarce(self.specs[FINAL].units, self.partition.fits[FINAL].train),
            small_frames=not cropped and math.prod(size) <= MAX_UNCROPPED_PIXELS,
        )
        if built:
            self.shape = replace(self.shape, **{name: getattr(built, name) for name in _LAYER_FIELDS})
        if self.shape.scarce and entry.build is Layered:
            self.augmentation = self.augmentation.for_scarce_data(config, spec)
        torch.manual_seed(config.seed)
        self.network = entry.build(self.shape) if self.inputs.module is None else self.inputs.module
        self._require_shape()
        return entry

    def _require_shape(self) -> None:
        """Refuse a network from `create_model` that was built for other frames."""
        if isinstance(self.network, Forecaster):
            built = self.network.shape
            if any(getattr(built, name) != getattr(self.shape, name) for name in ("context", "channels", "pictures")):
                raise UsageError(
                    f"The model was built for {format_count(built.context, 'frame')} of "
                    f"{'pictures' if built.pictures else 'measurements'} in {format_count(built.channels, 'channel')}, "
                    f"and this run goes from {self.spec}. Give the model's name in its place."
                )

    def _load_weights(self, initial: InitialWeights) -> None:
        self.origin = str(self.config.to_dict()["weights"])
        try:
            self.network.load_state_dict(read_tensors(initial.own_file())[0])
        except RuntimeError as error:
            raise ReelwrightError(
                f"{self.config.weights}: these weights do not fit {self.name or 'the module'} for {self.spec}. "
                "Give the --model, --context, --horizon and channels that they were trained with."
            ) from error

    @property
    def _teacher_forcing(self) -> bool:
        network = self.network
        return (
            isinstance(network, Forecaster) and network.teacher_forcing and network.shape.horizon == self.spec.horizon
        )

    @property
    def module(self) -> nn.Module:
        return self.unrolled or self.rollout

    def identity(self) -> object:
        sides = (side for fold in self.partition.split.folds for side in fold)
        return [[(recording.digest, first, stop) for recording, first, stop in side] for side in sides]

    def record_fields(self) -> dict[str, Any]:
        return {
            "architecture": asdict(self.shape),
            "preprocessing": self.specs[FINAL],
            "variation": asdict(self.augmentation),
            "loss": None if self.inputs.loss else self.loss_weights,
        }

    def _training_windows(self, fit: str) -> Windows:
        if fit not in self._preloaded:  # one fit's frames are held at a time
            self._preloaded = {fit: Windows(self.partition.fits[fit].train, self.specs[fit], self.augmentation)}
            self._preloaded[fit].preload()
        return self._preloaded[fit]

    def begin(self, record: ForecastRecord, checkpoints: Path) -> None:
        self._steps = record.plan.steps

    def batches(self, fit: str, batch_size: int, steps: int, first: int) -> Batches:
        windows = self._training_windows(fit)
        jobs = self.inputs.mix.jobs(
            range(len(windows.ranges)),
            lambda row: windows.ranges[row].recording.name,
            lambda rows, start: windows.training_windows_from(rows, batch_size, self.exhaustive, start),
            self.config.seed,
            first,
        )
        given = self.config.scheduled_sampling
        share = _DEFAULT_SCHEDULED_SAMPLING if given is None else given
        probabilities = (teacher_forcing_probability(step / steps, share) for step in self.steps_from(first))
        batches = self._load(windows, jobs, probabilities if self._teacher_forcing else itertools.repeat(0))
        return in_pieces(batches, self.unrolled.pieces) if self.unrolled else batches

    def _load(self, windows: Windows, jobs: Iterator[list[Window]], probabilities: Iterable[float]) -> Batches:
        """Yield batches, each with its probability that teacher forcing gives the network a true frame."""
        spec = windows.spec
        size = self.augmentation.crop or spec.scaled_size(windows.ranges[0].recording.size)
        sample_bytes = 4 * spec.steps * spec.channels * math.prod(size)
        with closing(load_batches(windows.batch, jobs, sample_bytes, self.hardware)) as batches:
            for frames, probability in zip(batches, probabilities, strict=False):
                past, future = frames[:, : spec.context], frames[:, spec.context :]
                yield ((past, future, torch.tensor(probability)) if probability else (past,)), future

    def objective(self, fit: str) -> ForecastLoss:
        return ForecastLoss(self.loss_weights, self.specs[fit].units, self.inputs.loss)

    def _validation(self, fit: str) -> tuple[Windows, list[Window], list[Window]]:
        """Return a fit's windows, those that count in the score, and those that only an official score has.

        They are so many that scoring takes seconds, evenly spread, and the same on any machine.
        """
        spec = self.specs[fit]
        windows = Windows(self.partition.fits[fit].val, spec)
        most = int(np.clip(_PIXELS_SCORED // (spec.steps * math.prod(spec.usual_size)), *_WINDOWS_SCORED))
        every = windows.scoring_windows(self.exhaustive)
        counted = [window for window in every if self.partition.leaks.counts(windows.ranges[window.range_index])]
        left_out = sorted(set(every) - set(counted))
        most_left_out = math.ceil(most * len(left_out) / max(1, len(counted)))
        return windows, _subsample(counted, most), _subsample(left_out, most_left_out)

    def validate(self, fit: str) -> dict[str, float]:
        windows, counted, _ = self._validation(fit)
        monitored = counted if self.config.early_stop else _subsample(counted, _count_monitored(len(counted)))
        objective = self.objective(fit)
        total = 0.0
        for batch, frames, predicted in forecast_batches(self._rollout(fit), windows, monitored, self.hardware):
            with torch.no_grad():
                total += len(batch) * float(objective(predicted, frames[:, self.spec.context :])["loss"])
        return {"val_loss": sum(distributed.all_gather(total)) / len(monitored)}

    def infer(self, fit: str, items: list[FrameRange]) -> list[VideoErrors]:
        windows, counted, left_out = self._validation(fit)
        spread = self._spread(fit) if self.config.members or self.config.quantiles else None
        return compute_errors(self._rollout(fit), windows, counted + left_out, self.hardware, self.config, spread)

    def _rollout(self, fit: str) -> Rollout:
        return Rollout(self.network, self.specs[fit])

    def _spread(self, fit: str) -> Spread:
        """Measure the errors on training windows, so that the held-out ones can say how well the spread fits."""
        if fit not in self._spreads:
            windows = self._training_windows(fit)
            self._spreads[fit] = fit_spread(self._rollout(fit), windows, self._steps[fit], self.hardware)
        return self._spreads[fit]

    def conclude(self, record: ForecastRecord) -> None:
        record.spread = self._spread(FINAL)

    def workload(self) -> Workload:
        train = {fit: Windows(fold.train, self.spec) for fit, fold in self.partition.fits.items()}
        scored = {fit: sum(map(len, self._validation(fit)[1:])) for fit in train}
        return Workload(
            train_videos={fit: windows.epoch(self.exhaustive) for fit, windows in train.items()},
            val_videos=scored,
            max_steps=max(_MIN_STEPS, _MAX_EPOCHS * train[FINAL].epoch(exhaustive=True) // self.batch_size),
            default_minutes=_DEFAULT_MINUTES,
            monitored_videos=_count_monitored(max(scored.values())),
        )

    def speed(self, fit: str, step_seconds: float, steps: int) -> Speed:
        windows, counted, _ = self._validation(fit)
        spec = self.spec
        timed = counted[: distributed.world_size() * scoring_batch_size(spec.steps, spec.channels, spec.usual_size)]
        before = time.monotonic()
        compute_errors(self.rollout, windows, timed, self.hardware, self.config, None)
        return Speed(step_seconds, (time.monotonic() - before) / len(timed))

    def examples(self, fit: str, results: Mapping[FrameRange, VideoErrors]) -> dict[str, Tensor]:
        windows, counted, _ = self._validation(fit)
        from reelwright.tasks.forecast import report  # late, as matplotlib is slow to load

        return report.draw_examples(self._rollout(fit), windows, counted, results, self.hardware)

    def announce(self) -> None:
        crop = self.augmentation.crop
        cropped = f" It learns from random crops of {crop[1]}x{crop[0]}." if crop else ""
        turned = " Windows are turned and mirrored; --no-turn keeps their directions." if self.augmentation.turn else ""
        info(f"The model goes from {self.spec}.{cropped}{turned}")

    def cautions(self) -> list[str]:
        short = sum(problem.code == "too-short" for problem in self.partition.findings)
        return [f"Left out as too short: {format_count(short, self.partition.leaks.noun)}."] if short else []

    def facts(self, record: ForecastRecord) -> dict[str, str]:
        crop = self.augmentation.crop
        cropped = f"; in training cropped to {crop[1]}x{crop[0]}" if crop else ""
        return {"Input": f"{record.preprocessing}{cropped}", "Loss": loss_text(record.loss)}

    def report_sections(self, outcome: Outcome[FrameRange, VideoErrors]) -> Markup:
        from reelwright.tasks.forecast import report

        return report.report_sections(outcome, next(fold.val for fold in self.partition.fits.values() if fold.val))


def _count_monitored(scored: int) -> int:
    return max(_MONITORED_DIVISOR, scored // _MONITORED_DIVISOR)


def _subsample(windows: list[Window], most: int) -> list[Window]:
    if len(windows) <= most:
        return windows
    return [windows[place] for place in np.linspace(0, len(windows) - 1, most).astype(int)]
