"""Trains a segmenter into a run folder."""

import functools
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reelwright.config.input_size import require_input_fits
from reelwright.config.train_settings import TrainSettings
from reelwright.data.loader.batches import endless_batches
from reelwright.data.loader.mixing import Mix
from reelwright.data.packs.recordings import FrameRange, pieces_of
from reelwright.engine import budget, loop
from reelwright.engine.checkpoints import Position
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import TrainStep
from reelwright.engine.trainer import Run, recorded_findings
from reelwright.io.errors import UsageError
from reelwright.io.progress import ProgressBar, count_text, say, warn
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify import trials
from reelwright.tasks.classify.data import leakage_warnings
from reelwright.tasks.classify.loss import Loss, WithLoss
from reelwright.tasks.segment.data import SegmentData, annotated
from reelwright.tasks.segment.feed import training_batches
from reelwright.tasks.segment.loss import SegmentationLoss, figures_of, hard_share
from reelwright.tasks.segment.metrics import VideoScores, metrics_of
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.feelvos import Feelvos
from reelwright.tasks.segment.models.feelvos_light import LightFeelvos
from reelwright.tasks.segment.network import Start
from reelwright.tasks.segment.outcome import write_outcome
from reelwright.tasks.segment.samples.sampler import Samples
from reelwright.tasks.segment.scoring import score_video, to_tensors, with_few_pictures

_USUAL_MINUTES, _LEAST_STEPS, _STEPS_A_FRAME = 10, 300, 5
_SCORING_SHARE = 0.3
"""Of a budget in minutes, at most."""
_WATCHED_VIDEOS, _WATCHED_FRAMES, _WATCHED_SHARE = 4, 10, 1 / 6
_TIMED_FRAMES, _CALIBRATION_SAMPLES = 5, 16


class SegmentRun(Run):
    network: Segmenter

    def __init__(
        self,
        run: RunFolder,
        data: SegmentData,
        settings: TrainSettings,
        hardware: Hardware,
        loss: Loss | None,
        mix: Mix,
    ) -> None:
        if loss is not None and settings.loss:
            raise UsageError("There are two losses: a function, and one in the settings. Give only one.")
        self.run, self.data, self.settings, self.hardware = run, data, settings, hardware
        self.loss, self.mix = loss, mix
        self.started, self.start = data.packed_at, Start.of(settings, data.ids)
        self.network, entry = self.start.network.to(hardware.device), self.start.entry
        self.weights = settings.loss_weights or dict(entry.loss)
        self.lesson = SegmentationLoss(self.network, self.weights, settings.upsample_logits, loss)
        self.optimisation = Optimisation.of(settings, entry.rate, entry.optimizer)
        self.start.set_rates(settings, self.optimisation.lr)
        self.batch_size, sampling = settings.batch_size or entry.batch_size, entry.sampling
        if isinstance(self.network, Feelvos):
            design = self.network.design
            sampling = replace(sampling, short_side=design.short_side, classes=tuple(design.classes))
        if "ordered" in settings.references:
            sampling = replace(sampling, frames=3)
        sizes = sorted((stretch.recording.size for stretch in data.fits["final"].train), key=min)
        self.sampling = sampling.changed_by(settings, sizes[len(sizes) // 2])
        require_input_fits(
            self.sampling.frames,
            self.sampling.crop or sizes[len(sizes) // 2],
            "--batch-size, --frames or --crop",
            batch_size=math.ceil(self.batch_size / distributed.world_size()),
        )

    @property
    def freeze_norm(self) -> bool:
        return self.settings.freeze_norm is not False

    def execute(self) -> None:
        division = self.data.division
        train = next(iter(self.data.fits.values())).train
        sizes = f"{count_text(len(train), 'video')} to train on and {len(self.data.screening.counted):,} to validate"
        say(f"{f'{len(division.folds)} folds' if len(division.folds) > 1 else sizes}, split {division.method}.")
        if division.caution:
            warn(division.caution)
        record, plan = self._begin(self.data.digest(), self.data.history, self.data.screening)
        samples = count_text(plan.batch_size * self.settings.accumulate, "sample")
        say(
            f"Training {self.start.name} on {self.hardware}: {count_text(plan.steps['final'], 'step')} of "
            f"{samples}{' for each fit' if len(plan.steps) > 1 else ''}."
        )
        most = record["most_scored_frames"]
        scored = list(self._make_fits(record, lambda name: self._fit(name, plan, most)))
        crop, frames = self.sampling.crop, self.sampling.frames
        facts = {
            "Data": self.data.name,
            "Model": f"{self.start.name} from {self.start.origin}",
            "Training": f"{record['steps']:,} steps of {samples}, each of {frames} frames"
            + (f" cropped to {crop[1]}x{crop[0]}" if crop else ""),
            "Loss": "your own"
            if self.loss
            else " + ".join(f"{w:g} {n}".removeprefix("1 ") for n, w in self.weights.items()),
        }
        followed = [stretch for name in self.data.fits for stretch in self._scored(name, most)]
        write = functools.partial(
            write_outcome,
            self.run,
            record,
            scored,
            split=division.method,
            followed=followed,
            screening=self.data.screening,
            cautions=self._cautions(followed),
            findings=self.data.findings,
            facts=facts,
        )
        self._conclude(write)

    def _cautions(self, followed: Sequence[FrameRange]) -> list[str]:
        cautions = [*leakage_warnings(self.data.findings), *filter(None, [self.data.division.caution])]
        held = self.data.screening.counted
        scored = list(filter(self.data.screening.counts, followed))
        if _frames(scored) < _frames(held):
            cautions.append(
                f"To keep to the budget, {_frames(scored):,} of the {_frames(held):,} validation frames were scored. "
                "`reelwright eval --split val` scores all."
            )
        return cautions

    def _samples(self, name: str) -> Samples:
        train, given = self.data.fits[name].train, self.settings.references
        references = [given[self.mix.part_of(s.recording.name) if len(given) > 1 else 0] for s in train]
        return Samples(list(map(annotated, train)), self.sampling, references)

    def _batches(self, name: str, batch_size: int, steps: int, first: int) -> loop.Pairs:
        settings, train = self.settings, self.data.fits[name].train
        pieces = pieces_of([stretch.recording for stretch in train])
        jobs = self.mix.jobs(
            range(len(train)),
            lambda row: train[row].recording.name,
            lambda rows, start: endless_batches(rows, batch_size, settings.seed, start, pieces),
            settings.seed,
            first,
        )
        shares = (
            hard_share(number // settings.accumulate, steps, settings.hard_pixels, settings.hard_pixels_after)
            for number in itertools.count(first)
        )
        return training_batches(self._samples(name), jobs, self.network.takes_flow, self.hardware, shares.__next__)

    def _scored(self, name: str, most: int | None) -> list[FrameRange]:
        """Whole videos drawn at random, as the start of a video is easier than its end."""
        held = self.data.fits[name].val
        if most is None or _frames(held) <= most:
            return held
        held = list(filter(self.data.screening.counts, held))  # there is no time for an official score
        order = np.random.default_rng(self.settings.seed).permutation(len(held))
        fit = np.cumsum([_frames([held[at]]) for at in order]) <= most
        return [held[at] for at in np.sort(order[fit])] or [_start_of(held[order[0]], most)]

    def _follow(self, stretches: Iterable[FrameRange], bar: ProgressBar | None = None) -> Iterator[VideoScores]:
        for stretch in stretches:
            own = annotated(stretch)
            yield score_video(self.network.eval(), own.pack[own.row], self.hardware.autocast, own.first, own.stop)
            if bar:
                bar.advance(_frames([stretch]))

    def _scores(self, stretches: Sequence[FrameRange], bar: ProgressBar | None = None) -> list[VideoScores]:
        return with_few_pictures(
            distributed.gather_shards(with_few_pictures(self._follow(distributed.shard(stretches), bar)))
        )

    def _measure(self, seconds: float) -> budget.Speed:
        name, how = next(iter(self.data.fits)), self.optimisation
        stepper = TrainStep(
            WithLoss(self.lesson, self.loss), figures_of, how, self.hardware, self.freeze_norm, self.batch_size
        )
        batches = self._batches(name, self.batch_size, 10**9, 0)
        step_seconds, _ = trials.time_steps(stepper, batches, how.accumulate, seconds)
        timed, before = [_start_of(s, _TIMED_FRAMES) for s in self.data.fits[name].val[:1]], time.monotonic()
        list(self._follow(timed))
        sharers = max(1, min(distributed.world_size(), len(self.data.fits[name].val)))
        return budget.Speed(step_seconds, (time.monotonic() - before) / max(1, _frames(timed)) / sharers)

    def _new_record(self) -> dict[str, Any]:
        settings, fits, most, measure = self.settings, self.data.fits, None, self._measure
        if not (settings.steps or settings.epochs):
            seconds = 60 * (settings.minutes or _USUAL_MINUTES)
            speed = self._measure(min(30, 0.025 * seconds))
            most = max(_TIMED_FRAMES, int(_SCORING_SHARE * seconds / len(fits) / max(speed.clip_seconds, 1e-6)))
            measure = functools.partial(lambda known, seconds: known, speed)
        scored = {name: self._scored(name, most) for name in fits}
        work = budget.Workload(
            train_videos={name: len(sides.train) for name, sides in fits.items()},
            val_videos={name: _frames(own) for name, own in scored.items()},
            clips_a_video=1,
            distinct_videos=len(fits["final"].train),
            most_steps=max(_LEAST_STEPS, _STEPS_A_FRAME * _frames(fits["final"].train)),
            usual_minutes=_USUAL_MINUTES,
            watched_videos=max(_frames(_watched(own)) for own in scored.values()),
            calibration_clips=0,
        )
        plan = budget.make_plan(
            replace(settings, freeze_backbone=None), work, self.batch_size, False, measure, self._spent
        )
        return {
            "task": "segment",
            "model": self.start.name,
            "architecture": self.network.architecture(),
            "preprocessing": {"pack": asdict(self.data.pack)},
            "sampling": asdict(self.sampling),
            "loss": None if self.loss else self.weights,
            "data": self.data.name,
            "value_range": self.data.value_range,
            **recorded_findings(self.data.findings),
            "plan": asdict(plan),
            "most_scored_frames": most,
        }

    def _calibrate(self, name: str) -> None:
        if isinstance(self.network, LightFeelvos) and self.start.new_head:
            samples = self._samples(name)
            draws = next(endless_batches(range(len(samples.videos)), _CALIBRATION_SAMPLES, self.settings.seed, 0))
            frames = [torch.from_numpy(samples.make(draw.row, draw.epoch or 0).frames[:2]) for draw in draws]
            self.network.eval().calibrate(own.to(self.hardware.device).movedim(3, 1) for own in frames)

    def _fit(self, name: str, plan: budget.Plan, most: int | None) -> tuple[Position, dict[str, Tensor]]:
        chosen = self._scored(name, most)
        counted = list(filter(self.data.screening.counts, chosen))
        watched = counted if self.settings.early_stop else _watched(counted)

        def validate() -> dict[str, float]:
            return {"val_loss": 1 - (metrics_of(self._scores(watched))["jf"] or 0)}

        def batches(first: int) -> loop.Pairs:
            return self._batches(name, plan.batch_size, plan.steps[name], first)

        self._calibrate(name)
        position, summary = self._train(
            name, plan, self.lesson, figures_of, batches, validate if chosen else None, self.hardware
        )
        if not chosen:
            say(f"{summary}.")
            return position, {}
        with ProgressBar("Scoring", _frames(distributed.shard(chosen))) as bar:
            scores = self._scores(chosen, bar)
        clean = [video for stretch, video in zip(chosen, scores, strict=True) if self.data.screening.counts(stretch)]
        if (metrics := metrics_of(clean))["jf"] is not None:
            summary += (
                f"; validation J&F {metrics['jf']:.3f}, against {metrics['repeat_first']['jf']:.3f} for repeating"
            )
        say(f"{summary}.")
        return position, to_tensors(scores)


def _frames(stretches: Sequence[FrameRange]) -> int:
    return sum(stretch.stop - stretch.first for stretch in stretches)


def _start_of(stretch: FrameRange, frames: int) -> FrameRange:
    """Longer, if it takes more to have an annotated frame to score."""
    numbers = annotated(stretch).numbers()
    return FrameRange(stretch.recording, numbers[0], min(stretch.stop, max(numbers[0] + frames, numbers[:3][-1] + 1)))


def _watched(stretches: Sequence[FrameRange]) -> list[FrameRange]:
    """A little that is followed along the way."""
    some = stretches[:: max(1, math.ceil(len(stretches) / _WATCHED_VIDEOS))]
    return [_start_of(one, min(_WATCHED_FRAMES, int(_WATCHED_SHARE * _frames([one])))) for one in some]
