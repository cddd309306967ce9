"""Trains any task. It plans the task's job, makes one resumable fit after another, and writes the run folder."""

import hashlib
import json
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from reelwright.data.checks.findings import group_findings
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors
from reelwright.engine import loop
from reelwright.engine.budget import Speed, time_steps
from reelwright.engine.checkpoints import FitProgress, last_logged_step, snapshot
from reelwright.engine.job import TrainingJob
from reelwright.engine.outcome import TrainResult, write_outcome
from reelwright.engine.partition import FINAL
from reelwright.engine.tensorboard import tensorboard_writer
from reelwright.engine.train_step import WithLoss
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import explain_write_errors
from reelwright.io.progress import format_count, format_duration, info, warn
from reelwright.runtime import distributed
from reelwright.runtime.distributed import run_on_rank0
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import FitRecord, Plan, RunRecord

_FINDINGS_KEPT_PER_KIND = 1000


class Trainer:
    """Runs a training job. Every process has a trainer, and only rank 0 touches the run folder."""

    def __init__(self, task: str, job: TrainingJob[Any, Any, Any], folder: RunFolder) -> None:
        self.task = task
        self.job = job
        self.folder = folder
        self.config = job.config
        self._network_with_loss = WithLoss(job.network, job.inputs.loss)
        self._initial_weights = {} if job.solved else snapshot(self._network_with_loss)
        self._wrote_footage = False

    def run(self) -> TrainResult:
        """Resume the unfinished run in the folder, or start one, and finish it."""
        job = self.job
        with closing(job):
            self._announce_split()
            job.announce()
            record = self._begin()
            self._announce_plan(record.plan)
            job.begin(record, self.folder.checkpoints)
            scored = {name: self._finish_fit(name, record) for name in record.plan.steps}
            job.network.load_state_dict(run_on_rank0(lambda: read_tensors(self.folder.weights)[0]))
            record.steps = record.fits[FINAL].step
            record.hardware = str(job.hardware)
            job.conclude(record)
            run_on_rank0(self._write_footage)
            return run_on_rank0(lambda: write_outcome(self.folder, job, record, scored))

    def _announce_split(self) -> None:
        partition = self.job.partition
        split = partition.split
        noun = partition.leaks.noun
        if len(split.folds) > 1:
            sizes = f"{len(split.folds)} folds of {format_count(len(partition.fits[FINAL].train), noun)}"
        elif split.one_recording:
            sizes = "One recording"
        else:
            trained = format_count(len(split.folds[0].train), noun)
            sizes = f"{trained} to train on and {len(partition.leaks.counted):,} to validate"
        info(f"{sizes}." if split.by_order else f"{sizes}, split {split.method}.")
        for caution in filter(None, [split.warning(noun), partition.leaks.leak_note()]):
            warn(caution)

    def _announce_plan(self, plan: Plan) -> None:
        if not plan.solved and plan.batch_size < (processes := distributed.world_size()):
            warn(f"a batch of {plan.batch_size} leaves some of the {processes} processes idle. Raise --batch-size.")
        if plan.minutes and not self.config.minutes:
            info(f"No budget was given, so this run takes up to {plan.minutes:g} min. --minutes sets another.")
        if plan.minutes and (plan.expected_seconds or 0) > plan.minutes * 60:
            needed = format_duration(plan.expected_seconds or 0)
            warn(f"the shortest useful run takes about {needed} here, so this one will go over its budget.")
        if plan.solved:
            info(f"Fitting {self.job.subject(plan)} on {self.job.hardware}.")
            return
        samples = format_count(plan.batch_size * self.config.accumulate, self.job.sample_noun)
        each = " for each fit" if len(plan.steps) > 1 else ""
        steps = format_count(plan.steps[FINAL], "step")
        info(f"Training {self.job.subject(plan)} on {self.job.hardware}: {steps} of {samples}{each}.")

    def _begin(self) -> RunRecord:
        """Read the unfinished run's record or write a new one, and leave the initial weights in the network."""
        inputs = {"data": self.job.digest(), "model": _layout_digest(self.job.network.state_dict())}
        if any(other != inputs for other in distributed.all_gather(inputs)):
            raise ReelwrightError("The processes found different data or models. Give every machine the same files.")
        if record := run_on_rank0(lambda: None if self.config.overwrite else self._resumable(inputs)):
            info(f"Resuming the unfinished run in {self.folder.path}.")
        else:
            record = run_on_rank0(partial(self._start_folder, self._new_record(inputs)))
        run_on_rank0(lambda: self.folder.write_settings(self._settings()))
        if not record.plan.solved:
            self._initial_weights = run_on_rank0(partial(self._shared_initial_weights, record.plan))
            self._network_with_loss.load_state_dict(self._initial_weights)
        return record

    def _settings(self) -> dict[str, Any]:
        return {"task": self.task} | self.config.to_dict()

    def _resumable(self, inputs: dict[str, str]) -> RunRecord | None:
        if not self.folder.record_file.exists():
            return None
        record = self.folder.read(self.job.record_type)
        # Version 1 of the run folder knows a model of transformers by the names and order of its installed layers.
        layers: dict[str, Tensor] = {}
        for name, part in self.job.network.named_children():
            layers |= part.state_dict(prefix=f"{name}.")
        stored = record.inputs.get("data")
        # Version 1 of the run folder has the digest of the job's `identity`, even where the job has a quicker one.
        if stored != inputs["data"] and stored != TrainingJob.digest(self.job):
            raise self.folder.occupied_error("an unfinished run whose data was different")
        if record.inputs.get("model") not in (inputs["model"], _layout_digest(layers)):
            raise self.folder.occupied_error("an unfinished run whose model was different")
        return record

    def _new_record(self, inputs: dict[str, str]) -> RunRecord:
        """Plan the run. That may time some steps, which changes the weights."""
        job = self.job
        plan = job.plan(self._measure, lambda: time.monotonic() - job.started)
        findings = job.partition.findings
        warnings = group_findings(problem for problem in findings if problem.severity == "warning")
        return job.record_type(
            finished=False,
            task=self.task,
            model=job.name,
            data=job.inputs.data.name,
            value_range=job.value_range,
            skipped=[problem for problem in findings if problem.severity == "error"],
            findings=[problem for kind in warnings for problem in kind[:_FINDINGS_KEPT_PER_KIND]],
            settings=self._settings(),
            optimisation=asdict(job.optimisation),
            inputs=inputs,
            plan=plan,
            **job.record_fields(),
        )

    def _measure(self, seconds: float) -> Speed:
        job = self.job
        fit = next(iter(job.partition.fits))
        step = job.train_step(fit, job.batch_size)
        batches = job.batches(fit, job.batch_size, 10**9, 0)
        return job.speed(fit, *time_steps(step, batches, job.optimisation.accumulate, seconds))

    def _start_folder(self, record: RunRecord) -> RunRecord:
        self.folder.clear()
        self.folder.write(record)
        return record

    def _shared_initial_weights(self, plan: Plan) -> dict[str, Tensor]:
        """Return the weights that every fit starts from.

        With folds they are kept in a file: a user's module is trained in place, so on resuming it may have seen what
        the next fold holds out.
        """
        if len(plan.steps) == 1:
            return self._initial_weights
        if not (file := self._file("all fits", "first")).exists():
            write_tensors(file, self._initial_weights)
        return read_tensors(file)[0]

    def _finish_fit(self, name: str, record: RunRecord) -> dict[str, Tensor]:
        """Train a fit unless it is done, note its end in the record, and return its scores as tensors."""
        done = self._file(name, "done")
        if not run_on_rank0(done.exists):
            run_on_rank0(partial(self._store, name, *self._fit(name, record)))
        tensors, metadata = run_on_rank0(partial(read_tensors, done))
        record.fits[name] = FitRecord.model_validate_json(metadata["position"])
        return tensors

    def _fit(self, name: str, record: RunRecord) -> tuple[FitProgress, dict[str, Tensor]]:
        job = self.job
        items = job.scored_items(name)
        fit = self._describe_fit(name, record, validated=bool(items))
        with self._logging(name) as log:
            progress = self._solve(name, log) if record.plan.solved else self._train(fit, log)
        work = "solved" if record.plan.solved else format_count(progress.step, "step")
        summary = f"{fit.title}: {work} in {format_duration(progress.seconds)}"
        if not record.plan.frozen:
            summary += f", {progress.waiting_seconds / progress.seconds:.0%} of it waiting for data"
        tensors = {}
        if items:
            results = dict(zip(items, job.infer(name, items), strict=True))
            counted = {item: results[item] for item in job.partition.counted(items)}
            if headline := job.scorer.headline(job.scorer.metrics(counted)):
                summary += f"; validation {headline}"
            tensors = job.scorer.to_tensors(list(results.values())) | run_on_rank0(lambda: job.examples(name, counted))
        info(f"{summary}.")
        return progress, tensors

    def _train(self, fit: loop.Fit, log: loop.Log) -> FitProgress:
        self._network_with_loss.load_state_dict(self._initial_weights)
        if not run_on_rank0(fit.checkpoint.exists):
            with distributed.single_process():
                self.job.begin_fit(fit.name)
        return loop.train(fit, log)

    def _solve(self, name: str, log: loop.Log) -> FitProgress:
        before = time.monotonic()
        log({"step": 0, **self.job.solve(name)})
        return FitProgress(seconds=time.monotonic() - before)

    def _describe_fit(self, name: str, record: RunRecord, validated: bool) -> loop.Fit:
        plan = record.plan
        title = "Training" if len(plan.steps) == 1 else "All the data" if name == FINAL else name.capitalize()
        best_steps = [record.fits[fit].best_step for fit in record.fits if fit != name]
        # The fit on all the data has nothing to watch, so it stops where the folds did best.
        stops_early = self.config.early_stop and best_steps and not validated
        return loop.Fit(
            job=self.job,
            name=name,
            title=title,
            plan=plan,
            checkpoint=self._file(name, "last"),
            on_saved=self.folder.upload_if_remote,
            on_checkpoint=self._keep_checkpoint if name == FINAL and self.config.keep_checkpoints else None,
            validates=validated,
            stop_at=statistics.median_low(best_steps) if stops_early else None,
        )

    def _store(self, name: str, progress: FitProgress, scores: Mapping[str, Tensor]) -> None:
        if name == FINAL:
            self._write_weights(self.folder.weights)
        write_tensors(self._file(name, "done"), scores, {"position": json.dumps(asdict(progress))})
        self._file(name, "last").unlink(missing_ok=True)
        self.folder.upload_if_remote()

    @contextmanager
    def _logging(self, name: str) -> Iterator[Callable[[Mapping[str, float]], None]]:
        if distributed.rank():
            yield lambda figures: None
            return
        self.folder.rewind_log(name, last_logged_step(self._file(name, "last")))
        with tensorboard_writer(self.folder, name) if self.config.tensorboard else nullcontext() as chart:

            def log(figures: Mapping[str, float]) -> None:
                self.folder.log({"fit": name, **figures})
                if chart:
                    chart(figures)

            yield log

    def _keep_checkpoint(self, step: int) -> None:
        self._write_weights(self.folder.kept_file(step))
        for old in self.folder.kept_steps()[: -self.config.keep_checkpoints]:
            self.folder.kept_file(old).unlink()

    def _write_footage(self) -> None:
        """Record what is trained on. It must be there before any weights are, as those may start another run."""
        if not self._wrote_footage:
            self.job.partition.seen.write(self.folder)
            self._wrote_footage = True

    def _write_weights(self, target: Path) -> None:
        """Write weights by way of the checkpoints folder, so that a temporary file left by a kill is cleared later."""
        self._write_footage()
        staged = self._file(FINAL, "staged")
        write_tensors(staged, self.job.network.state_dict())
        with explain_write_errors(target):
            staged.replace(target)

    def _file(self, fit: str, kind: str) -> Path:
        return self.folder.checkpoints / f"{fit.replace(' ', '-')}.{kind}.safetensors"


def _layout_digest(tensors: Mapping[str, Tensor]) -> str:
    shapes = [(name, list(tensor.shape)) for name, tensor in tensors.items()]
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()
