"""Trains a classifier into a run folder: plans the work, makes each fit, and keeps the last."""

import hashlib
import json
import statistics
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from reelwright.checks.findings import by_kind
from reelwright.checks.splits import Fold, Rows
from reelwright.core.errors import UsageError
from reelwright.core.progress import count_text, duration_text, say, warn
from reelwright.core.settings import TrainSettings
from reelwright.loading.clips import Draw
from reelwright.loading.preprocessing import Preprocessing, untimed_note
from reelwright.models.catalogue import DEFAULT_CLASSIFIER, create_model
from reelwright.models.two_stream import TwoStream
from reelwright.tasks.classify import Loss, Objective, WithLoss, video_probabilities
from reelwright.training import budget, loop
from reelwright.training.checkpoints import checkpoint_step, read_tensors, snapshot, write_tensors
from reelwright.training.feeds import ClipFeed, FeatureFeed, Feed, outputs_for
from reelwright.training.hardware import Hardware
from reelwright.training.optimisers import Optimisation
from reelwright.training.outcome import write_outcome
from reelwright.training.partition import Partition
from reelwright.training.run_folder import RunFolder

_FINDINGS_KEPT_A_KIND = 1000


class ClassifierRun:
    def __init__(
        self,
        run: RunFolder,
        parts: Partition,
        settings: TrainSettings,
        hardware: Hardware,
        module: nn.Module | None,
        loss: Loss | None,
    ) -> None:
        self.run, self.parts, self.settings, self.loss = run, parts, settings, loss
        self.hardware = hardware
        self.preprocessing = Preprocessing.choose(settings, parts.data.pack.select(parts.fits["final"].train.tolist()))
        self.model_name = None if module is not None else settings.model or DEFAULT_CLASSIFIER
        torch.manual_seed(settings.seed)
        if module is None:
            module = create_model(self.model_name or "", num_classes=len(parts.classes), pretrained=settings.pretrained)
        self.network = module
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise UsageError("The model has no parameters to train. Give a module with some that require gradients.")
        if settings.freeze_backbone and not (self.model_name and settings.pretrained):
            raise UsageError("--freeze-backbone needs one of reelwright's models with its pretrained weights.")
        self.optimisation = Optimisation(
            settings.optimizer,
            settings.lr or (0.01 if settings.optimizer == "sgd" else 5e-4 if self.model_name else 1e-3),
            settings.weight_decay
            if settings.weight_decay is not None
            else 1e-4
            if settings.optimizer == "sgd"
            else 0.05,
            settings.warmup,
            settings.clip_grad,
        )
        fewest = min(len(fold.train) for fold in parts.fits.values())
        self.batch_size = settings.batch_size or max(2, budget.default_batch_size(fewest, self.hardware.device))
        self.clips = ClipFeed(module, parts, self.preprocessing, settings, self.hardware, self.batch_size)

    def carry_out(self, started: float) -> None:
        """`started` is when packing ended, by `time.monotonic`."""
        with closing(self.clips):
            self._carry_out(started)

    def _carry_out(self, started: float) -> None:
        self._describe_data()
        self._try_network()  # before the snapshot, as a lazy module has no weights until it has seen a clip
        learnt = WithLoss(self.network, self.loss)
        first_weights = snapshot(learnt)
        record = self._open_record(started)
        if len(self.parts.fits) > 1:
            # A user's module is trained in place, so on resuming it may have seen what the next fold holds out.
            if not (first := self._file("all fits", "first")).exists():
                write_tensors(first, first_weights)
            first_weights = read_tensors(first)[0]
        plan = budget.Plan(**record["plan"])
        self._describe_plan(plan)
        learnt.load_state_dict(first_weights)
        feed: Feed = FeatureFeed(self.clips, plan.views, self.run.checkpoints) if plan.frozen else self.clips
        results: dict[str, dict[str, Any]] = {}
        probabilities = []
        for name, fold in self.parts.fits.items():
            done = self._file(name, "done")
            if not done.exists():
                learnt.load_state_dict(first_weights)
                self._fit(name, fold, feed, plan, [result["best_step"] for result in results.values()])
            tensors, metadata = read_tensors(done)
            results[name] = json.loads(metadata["position"])
            probabilities.append(tensors["probabilities"].numpy())
        self.network.load_state_dict(read_tensors(self.run.weights)[0])
        record |= {"steps": results["final"]["step"], "fits": results, "hardware": str(self.hardware)}
        write_outcome(self.run, record, self.parts, self.preprocessing, np.concatenate(probabilities))
        self.run.clear_checkpoints()

    def _try_network(self) -> None:
        (batch,) = self.clips.loader.load([[Draw(0), Draw(0)]])
        with torch.no_grad(), self.hardware.autocast():
            output = self.clips.learner.eval()(batch.frames.to(self.hardware.device))
        if not isinstance(output, torch.Tensor) or output.shape != (2, len(self.parts.classes)):
            gave = f"shape {tuple(output.shape)}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
            raise UsageError(
                f"For float clips of shape {tuple(batch.frames.shape)}, which is (batch, frames, channels, height, "
                f"width), the model gave {gave}. It must give logits of shape (2, {len(self.parts.classes)})."
            )

    def _open_record(self, started: float) -> dict[str, Any]:
        shapes = [(name, list(value.shape)) for name, value in self.network.state_dict().items()]
        inputs = {"data": self.parts.digest(), "model": hashlib.sha256(json.dumps(shapes).encode()).hexdigest()}
        if not self.settings.overwrite and (record := self.run.resumable(inputs)):
            say(f"Resuming the unfinished run in {self.run.path}.")
            return record
        plan = budget.make_plan(
            self.settings,
            self._workload(),
            self.batch_size,
            may_freeze=isinstance(self.network, TwoStream) and self.model_name is not None and self.settings.pretrained,
            measure=self._measure,
            spent=lambda: time.monotonic() - started,
        )
        record = {
            "finished": False,
            "task": "classify",
            "model": self.model_name,
            "classes": self.parts.classes,
            "preprocessing": self.preprocessing.plain(),
            "data": self.parts.data.pack.name,
            "skipped": [asdict(p) for p in dict.fromkeys(self.parts.data.pack.skipped + self.parts.held.pack.skipped)],
            "findings": [asdict(p) for kind in by_kind(self.parts.findings) for p in kind[:_FINDINGS_KEPT_A_KIND]],
            "value_range": self.parts.data.pack.value_range,
            "sampled_by_frame_number": self.parts.data.pack.column("timed").count(False),
            "settings": self.settings.plain(),
            "optimisation": asdict(self.optimisation),
            "plan": asdict(plan),
            "inputs": inputs,
        }
        self.run.clear()
        self.run.write(record)
        self.run.write_settings(self.settings)
        return record

    def _workload(self) -> budget.Workload:
        parts, pack = self.parts, self.parts.held.pack
        sample = range(0, len(pack), max(1, len(pack) // 1000))
        return budget.Workload(
            train_videos={name: len(fold.train) for name, fold in parts.fits.items()},
            val_videos={name: len(fold.val) for name, fold in parts.fits.items()},
            clips_a_video=len(self.preprocessing.draws(pack, sample)) / len(sample),
            distinct_videos=len(parts.data.pack) + (0 if parts.held is parts.data else len(pack)),
        )

    def _measure(self, seconds: float) -> budget.Speed:
        """Times real steps at a learning rate of 0. The first two pay for starting up, and do not count."""
        rows, clips = self.parts.fits["final"].train, self.clips
        stepper = loop.Stepper(
            WithLoss(clips.learner, self.loss),
            self._objective(rows),
            self.optimisation,
            self.hardware,
            self.settings.freeze_norm,
        )
        times: list[float] = []
        with closing(clips.batches(rows, self.batch_size, 0)) as batches:
            while len(times) < 5 or times[-1] - times[1] < seconds:
                stepper.step(*next(batches), rate=0.0)
                times.append(time.monotonic())
        draws = [Draw(int(row)) for row in np.resize(rows, self.batch_size * max(2, len(times) // 3))]
        before = time.monotonic()
        outputs_for(clips.learner.eval(), clips.loader, draws, self.hardware)
        return budget.Speed((times[-1] - times[1]) / (len(times) - 2), (time.monotonic() - before) / len(draws))

    def _objective(self, rows: Rows) -> Objective:
        labels, settings = self.parts.data.labels[rows], self.settings
        return Objective(labels, len(self.parts.classes), settings.balance, settings.label_smoothing, self.loss)

    def _file(self, fit: str, kind: str) -> Path:
        return self.run.checkpoints / f"{fit.replace(' ', '-')}.{kind}.safetensors"

    def _fit(self, name: str, fold: Fold, feed: Feed, plan: budget.Plan, earlier_best_steps: list[int]) -> None:
        settings, checkpoint, objective = self.settings, self._file(name, "last"), self._objective(fold.train)
        watched = fold.val if settings.early_stop else fold.val[:: -(-len(fold.val) // budget.WATCHED_VIDEOS) or 1]

        def validate() -> dict[str, float]:
            logits, draws = feed.logits(watched, quick=True)
            labels, device = (
                torch.from_numpy(self.parts.held.labels[[draw.row for draw in draws]]),
                feed.hardware.device,
            )
            with torch.no_grad():
                figures = objective(logits.to(device), labels.to(device))
            return {f"val_{figure}": float(value) for figure, value in figures.items()}

        self.run.rewind_log(name, checkpoint_step(checkpoint))
        if not checkpoint.exists():
            feed.begin(fold.train)
        validated = len(fold.val) > 0
        title = "Training" if len(plan.steps) == 1 else "All the data" if name == "final" else name.capitalize()
        fit = loop.Fit(
            title=title,
            network=WithLoss(feed.learner, self.loss),
            objective=objective,
            batches=lambda step: feed.batches(fold.train, plan.batch_size, step),
            steps=plan.steps[name],
            optimisation=self.optimisation,
            hardware=feed.hardware,
            seed=settings.seed,
            checkpoint=checkpoint,
            log=lambda figures: self.run.log({"fit": name, **figures}),
            freeze_norm=settings.freeze_norm,
            checkpoint_steps=settings.checkpoint_steps,
            validate=validate if validated else None,
            validate_every=plan.validate_every[name],
            patience=settings.early_stop,
            # The fit on all the data has nothing to watch, so it stops where the folds did best.
            stop_at=statistics.median_low(earlier_best_steps) if settings.early_stop and not validated else None,
        )
        position = loop.train(fit)
        summary = f"{title}: {count_text(position.step, 'step')} in {duration_text(position.seconds)}"
        if not plan.frozen:
            summary += f", {position.waiting_seconds / position.seconds:.0%} of it waiting for data"
        probabilities = np.empty((0, len(self.parts.classes)))
        if validated:
            probabilities = video_probabilities(*feed.logits(fold.val, quick=False))
            summary += (
                f"; validation accuracy {(probabilities.argmax(1) == self.parts.held.labels[fold.val]).mean():.3f}"
            )
        say(summary + ".")
        if name == "final":
            write_tensors(self.run.weights, self.network.state_dict())
        result = {"position": json.dumps(asdict(position))}
        write_tensors(self._file(name, "done"), {"probabilities": torch.from_numpy(probabilities)}, result)
        checkpoint.unlink(missing_ok=True)

    def _describe_data(self) -> None:
        parts, pack, folds = self.parts, self.parts.data.pack, self.parts.split.folds
        sizes = f"{len(folds)} folds of {len(pack):,} videos"
        if len(folds) == 1:
            sizes = f"{len(folds[0].train):,} videos to train on and {len(folds[0].val):,} to validate"
        how = "" if parts.split.by_order else f", split {parts.split.method}"
        say(f"{len(parts.classes):,} classes; {sizes}{how}.")
        for caution in parts.cautions:
            warn(caution)
        sampling, timed = self.preprocessing.sampling, pack.column("timed")
        if not all(timed):
            say(untimed_note(timed.count(False)))
        rates = np.where(timed, pack.column("fps"), sampling.fps or 1)
        short = sum(map(sampling.pads, pack.column("frames"), rates))
        padding = f" In {count_text(short, 'video')} too short for that, the last frame repeats." if short else ""
        say(f"A clip is {self.preprocessing}.{padding}")

    def _describe_plan(self, plan: budget.Plan) -> None:
        if plan.minutes and not self.settings.minutes:
            say(f"No budget was given, so this run takes up to {plan.minutes:g} min. --minutes sets another.")
        if plan.minutes and (plan.expected_seconds or 0) > plan.minutes * 60:
            warn(f"the least useful run takes about {duration_text(plan.expected_seconds or 0)} here, over the budget.")
        name = self.model_name or type(self.network).__name__
        what = f"the head of {name}, on features that are computed once," if plan.frozen else name
        each = " for each fit" if len(plan.steps) > 1 else ""
        say(f"Training {what} on {self.hardware}: {plan.steps['final']:,} steps of {plan.batch_size} clips{each}.")
