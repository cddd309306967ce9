"""Trains a classifier into a run folder: plans the work, makes each fit, and keeps the last."""

import math
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reelwright.config.input_size import require_input_fits
from reelwright.data.checks.groups import Rows
from reelwright.data.loader.preprocessing import Preprocessing, Sequences, untimed_note
from reelwright.data.splits.stratified import Fold
from reelwright.engine import budget, loop
from reelwright.engine.checkpoints import Position
from reelwright.engine.trainer import Run, recorded
from reelwright.io.progress import count_text, say, warn
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify import trials
from reelwright.tasks.classify.data import Partition, split_cautions
from reelwright.tasks.classify.feeds import Feed, FrozenFeed, InputFeed, few_draws
from reelwright.tasks.classify.loss import Judged, Loss, Objective
from reelwright.tasks.classify.network import Learner, Start
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.report import write_outcome

_SEQUENCE_STEPS, _SEQUENCE_EPOCHS = 500, 30


class ClassifierRun(Run):
    def __init__(self, run: RunFolder, parts: Partition, start: Start, hardware: Hardware, loss: Loss | None) -> None:
        self.run, self.parts, self.settings, self.hardware, self.loss = run, parts, start.settings, hardware, loss
        self.reading = start.reading(parts.data.pack.select(parts.fits["final"].train.tolist()))
        if isinstance(self.reading, Preprocessing) and self.settings.batch_size:
            frames = min(self.reading.sampling.frames, self.settings.unroll or self.reading.sampling.frames)
            share = math.ceil(self.settings.batch_size / distributed.world_size())
            require_input_fits(frames, self.reading.size, "--batch-size, --frames or --size", batch_size=share)
        torch.manual_seed(self.settings.seed)
        self.learner = Learner(start, parts.classes, self.reading)
        self.network, self.optimisation = self.learner.network, self.learner.optimisation
        clip_bytes = trials.try_network(self.learner, parts, self.reading, hardware, self.settings.unroll)
        fewest = min(len(fold.train) for fold in parts.fits.values())
        usual = budget.default_batch_size(fewest, hardware.device, clip_bytes)
        if isinstance(self.reading, Sequences):
            usual = max(usual, min(fewest // 4, self.reading.batch_size))
        self.batch_size = self.settings.batch_size or usual
        self.inputs = InputFeed(self.learner, parts, self.reading, self.settings, hardware, self.batch_size)

    def execute(self) -> None:
        with closing(self.inputs):
            self._execute()

    def _execute(self) -> None:
        self._describe_data()
        record, plan = self._begin(self.parts.digest(), self.parts.history, self.parts.screening)
        self._describe_plan(plan)
        if not plan.frozen and plan.batch_size != self.batch_size:  # it began on other hardware
            self.inputs.loader.batch_size = plan.batch_size
        feed: Feed = FrozenFeed(self.inputs, plan.views, self.run.checkpoints) if plan.frozen else self.inputs
        scored = self._make_fits(record, lambda name: self._fit(name, self.parts.fits[name], feed, plan))
        judged = [Judged(**{name: tensor.numpy() for name, tensor in tensors.items()}) for tensors in scored]
        self._conclude(lambda: write_outcome(self.run, record, self.parts, self.reading, judged))

    def _new_record(self) -> dict[str, Any]:
        plan = budget.make_plan(
            self.settings,
            self._workload(),
            self.batch_size,
            may_freeze=self.learner.may_freeze,
            measure=lambda seconds: trials.measure(
                self.learner, self.inputs, self._objective(self.parts.fits["final"].train), self.loss, seconds
            ),
            spent=self._spent,
        )
        return {
            "task": "classify",
            "model": self.learner.name,
            "architecture": self.learner.architecture,
            "classes": self.parts.classes,
            "multi_label": self.parts.multi_label,
            "preprocessing": self.reading.to_dict(),
            "weights": self.learner.transfer and self.learner.transfer.to_dict(),
            "head_lr": self.learner.head_rate,
            "frozen_stages": self.learner.frozen_stages,
            "data": self.parts.data.pack.name,
            "skipped": [asdict(p) for p in dict.fromkeys(self.parts.data.pack.skipped + self.parts.held.pack.skipped)],
            "findings": recorded(self.parts.findings),
            "value_range": self.parts.data.pack.value_range,
            "sampled_by_frame_number": self.parts.data.pack.column("timed").count(False),
            "plan": asdict(plan),
        }

    def _workload(self) -> budget.Workload:
        parts, pack = self.parts, self.parts.held.pack
        sample = range(0, len(pack), max(1, len(pack) // 1000))
        most_steps = max(_SEQUENCE_STEPS, _SEQUENCE_EPOCHS * len(parts.data.pack) // self.batch_size)
        return budget.Workload(
            train_videos={name: len(fold.train) for name, fold in parts.fits.items()},
            val_videos={name: len(fold.val) for name, fold in parts.fits.items()},
            clips_a_video=len(few_draws(self.reading, pack, sample)) / len(sample),  # or long ones would eat the steps
            distinct_videos=len(parts.data.pack) + (0 if parts.held is parts.data else len(pack)),
            least_steps=self.learner.defaults.least_steps,
            most_steps=most_steps if isinstance(self.reading, Sequences) else math.inf,
        )

    def _objective(self, rows: Rows) -> Objective:
        return Objective(self.parts.data, rows, self.settings.balance, self.settings.label_smoothing, self.loss)

    def _fit(self, name: str, fold: Fold, feed: Feed, plan: budget.Plan) -> tuple[Position, dict[str, Tensor]]:
        settings, objective = self.settings, self._objective(fold.train)
        counted = self.parts.counted(fold.val)
        watched = counted if settings.early_stop else counted[:: -(-len(counted) // budget.WATCHED_VIDEOS) or 1]

        def validate() -> dict[str, float]:
            logits, draws = feed.logits(watched, quick=True)
            targets, device = self.parts.held.targets(np.array([draw.row for draw in draws])), feed.hardware.device
            with torch.no_grad():
                figures = objective(logits.to(device), targets.to(device))
            return {f"val_{figure}": float(value) for figure, value in figures.items()}

        def batches(first: int) -> loop.Pairs:
            return feed.batches(fold.train, plan.batch_size, first)

        if not distributed.run_on_rank0(self._file(name, "last").exists):
            with distributed.single_process():
                feed.begin(fold.train)
        validated = len(fold.val) > 0
        position, summary = self._train(
            name, plan, feed.learner, objective, batches, validate if validated else None, feed.hardware
        )
        scored = {}
        if validated:
            pooling = Pooling.of(self.reading, self.parts.classes, self.parts.multi_label, settings.to_dict())
            judged = Judged.of(*feed.logits(fold.val, quick=False), self.parts.held, pooling)
            scored = {name: torch.from_numpy(values) for name, values in vars(judged).items()}
            if (truth := self.parts.held.truth(counted)).any():
                right = truth[np.arange(len(truth)), judged.probabilities[np.isin(fold.val, counted)].argmax(1)]
                summary += f"; validation accuracy {right[truth.any(1)].mean():.3f}"
        say(summary + ".")
        return position, scored

    def _describe_data(self) -> None:
        parts, pack, folds = self.parts, self.parts.data.pack, self.parts.split.folds
        sizes = f"{len(folds)} folds of {len(pack):,} {pack.noun}s"
        if len(folds) == 1:
            sizes = f"{len(folds[0].train):,} {pack.noun}s to train on and {len(parts.screening.counted):,} to validate"
        how = "" if parts.split.by_order else f", split {parts.split.method}"
        say(f"{len(parts.classes):,} classes{', each judged by itself' * parts.multi_label}; {sizes}{how}.")
        for caution in split_cautions(parts):
            warn(caution)
        if isinstance(self.reading, Preprocessing):
            self._describe_clips(self.reading)

    def _describe_clips(self, reading: Preprocessing) -> None:
        pack = self.parts.data.pack
        sampling, timed = reading.sampling, pack.column("timed")
        if not all(timed):
            say(untimed_note(timed.count(False)))
        rates = np.where(timed, pack.column("fps"), sampling.fps or 1)
        short = sum(map(sampling.pads, pack.column("frames"), rates))
        filling = "the video plays again" if sampling.loop else "the last frame repeats"
        padding = f" In {count_text(short, pack.noun)} too short for that, {filling}." if short else ""
        say(f"A clip is {reading}.{padding}")

    def _describe_plan(self, plan: budget.Plan) -> None:
        name = self.learner.name or type(self.network).__name__
        if not plan.frozen and self.learner.frozen_stages:
            name += f", with its first {count_text(self.learner.frozen_stages, 'stage')} frozen,"
        what = f"the head of {name}, on features that are computed once," if plan.frozen else name
        clips = plan.batch_size * self.settings.accumulate
        each = " for each fit" if len(plan.steps) > 1 else ""
        say(f"Training {what} on {self.hardware}: {plan.steps['final']:,} steps of {clips} clips{each}.")
