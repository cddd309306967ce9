"""What training any task into a run folder takes: its record, and one fit after another, each resumable."""

import hashlib
import json
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from reelwright.config.train_settings import TrainSettings
from reelwright.data.checks.findings import by_kind
from reelwright.engine import loop
from reelwright.engine.budget import Plan
from reelwright.engine.checkpoints import Position, logged_until, read_tensors, snapshot, write_tensors
from reelwright.engine.leaks import LeakFilter
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.tensorboard import charted
from reelwright.engine.train_step import Objective
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.files import writing_to
from reelwright.io.progress import count_text, duration_text, say, warn
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.tasks.classify.loss import Loss, WithLoss

_FINDINGS_KEPT_A_KIND = 1000


def recorded(findings: Iterable[Problem]) -> list[dict[str, str]]:
    return [asdict(problem) for kind in by_kind(findings) for problem in kind[:_FINDINGS_KEPT_A_KIND]]


def recorded_findings(findings: Sequence[Problem]) -> dict[str, list[dict[str, str]]]:
    return {
        "skipped": [asdict(problem) for problem in findings if problem.severity == "error"],
        "findings": recorded(problem for problem in findings if problem.severity == "warning"),
    }


def _layout_digest(tensors: Mapping[str, Tensor]) -> str:
    shapes = [(name, list(tensor.shape)) for name, tensor in tensors.items()]
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()


class Run(ABC):
    run: RunFolder
    settings: TrainSettings
    hardware: Hardware
    network: nn.Module
    loss: Loss | None
    optimisation: Optimisation
    started: float
    """When packing ended, by `time.monotonic`."""

    @abstractmethod
    def execute(self) -> None: ...

    @abstractmethod
    def _new_record(self) -> dict[str, Any]:
        """With the `plan`. Making it may change the weights."""

    @property
    def freeze_norm(self) -> bool:
        return bool(self.settings.freeze_norm)

    def _spent(self) -> float:
        return time.monotonic() - self.started

    def _begin(self, data_digest: str, history: SeenFootage, screening: LeakFilter[Any]) -> tuple[dict[str, Any], Plan]:
        """Takes up the unfinished run in the folder or starts one, and leaves the first weights in the network."""
        if note := screening.leak_note():
            warn(note)
        learnt = WithLoss(self.network, self.loss)
        self._first_weights, self._results = snapshot(learnt), dict[str, dict[str, Any]]()
        inputs = {"data": data_digest, "model": _layout_digest(self.network.state_dict())}
        if any(other != inputs for other in distributed.all_gather(inputs)):
            raise ReelwrightError("The processes found different data or models. Give every machine the same files.")
        if record := distributed.run_on_rank0(lambda: not self.settings.overwrite and self._resumable(inputs)):
            say(f"Resuming the unfinished run in {self.run.path}.")
        else:
            new = {"finished": False} | self._new_record()
            new |= {"settings": self.settings.to_dict(), "optimisation": asdict(self.optimisation), "inputs": inputs}
            record = distributed.run_on_rank0(lambda: self._written(new))
        distributed.run_on_rank0(lambda: self.run.write_settings(self.settings))
        distributed.run_on_rank0(lambda: history.write(self.run))
        plan = Plan(**record["plan"])
        self._first_weights = distributed.run_on_rank0(
            lambda: self._kept_for_folds() if len(plan.steps) > 1 else self._first_weights
        )
        if plan.batch_size < distributed.world_size():
            warn(
                f"a batch of {plan.batch_size} leaves some of the {distributed.world_size()} processes idle. "
                "Raise --batch-size."
            )
        learnt.load_state_dict(self._first_weights)
        if plan.minutes and not self.settings.minutes:
            say(f"No budget was given, so this run takes up to {plan.minutes:g} min. --minutes sets another.")
        if plan.minutes and (plan.expected_seconds or 0) > plan.minutes * 60:
            needed = duration_text(plan.expected_seconds or 0)
            warn(f"the shortest useful run takes about {needed} here, so this one will go over its budget.")
        return record, plan

    def _resumable(self, inputs: dict[str, str]) -> dict[str, Any] | None:
        """Version 1 of the run folder knows a model of transformers by the names and order of its installed layers."""
        layers: dict[str, Tensor] = {}
        for name, part in self.network.named_children():
            layers |= part.state_dict(prefix=f"{name}.")
        if self.run.description.exists() and self.run.read()["inputs"].get("model") == _layout_digest(layers):
            inputs = inputs | {"model": _layout_digest(layers)}
        return self.run.resumable(inputs)

    def _written(self, record: dict[str, Any]) -> dict[str, Any]:
        self.run.clear()
        self.run.write(record)
        return record

    def _kept_for_folds(self) -> dict[str, Tensor]:
        """A user's module is trained in place, so on resuming it may have seen what the next fold holds out."""
        if not (first := self._file("all fits", "first")).exists():
            write_tensors(first, self._first_weights)
        return read_tensors(first)[0]

    def _make_fits(
        self, record: dict[str, Any], fit: Callable[[str], tuple[Position, Mapping[str, Tensor]]]
    ) -> Iterator[dict[str, Tensor]]:
        """Gives what each validated fit scored. In the end the network is the last one, and `record` is filled."""
        for name in record["plan"]["steps"]:
            if not distributed.run_on_rank0((done := self._file(name, "done")).exists):
                WithLoss(self.network, self.loss).load_state_dict(self._first_weights)
                distributed.run_on_rank0(partial(self._store, name, *fit(name)))
            tensors, metadata = distributed.run_on_rank0(partial(read_tensors, done))
            self._results[name] = json.loads(metadata["position"])
            if tensors:
                yield tensors
        self.network.load_state_dict(distributed.run_on_rank0(lambda: read_tensors(self.run.weights)[0]))
        record |= {"steps": self._results["final"]["step"], "fits": self._results, "hardware": str(self.hardware)}

    def _store(self, name: str, position: Position, scored: Mapping[str, Tensor]) -> None:
        if name == "final":
            self._write_weights(self.run.weights)
        write_tensors(self._file(name, "done"), scored, {"position": json.dumps(asdict(position))})
        self._file(name, "last").unlink(missing_ok=True)
        self.run.saved()

    def _conclude(self, write_outcome: Callable[[], None]) -> None:
        if not distributed.rank():
            write_outcome()
            self.run.clear_checkpoints()

    @contextmanager
    def _logging(self, name: str) -> Iterator[Callable[[Mapping[str, float]], None]]:
        if distributed.rank():
            yield lambda figures: None
            return
        self.run.rewind_log(name, logged_until(self._file(name, "last")))
        with charted(self.run, name) if self.settings.tensorboard else nullcontext() as chart:

            def log(figures: Mapping[str, float]) -> None:
                self.run.log({"fit": name, **figures})
                if chart:
                    chart(figures)

            yield log

    def _train(
        self,
        name: str,
        plan: Plan,
        network: nn.Module,
        objective: Objective,
        batches: Callable[[int], loop.Pairs],
        validate: Callable[[], dict[str, float]] | None,
        hardware: Hardware,
    ) -> tuple[Position, str]:
        """Gives where the fit ended, and the start of a sentence about it."""
        settings, best_steps = self.settings, [result["best_step"] for result in self._results.values()]
        title = "Training" if len(plan.steps) == 1 else "All the data" if name == "final" else name.capitalize()
        fit = loop.Fit(
            title=title,
            network=WithLoss(network, self.loss),
            objective=objective,
            batches=batches,
            steps=plan.steps[name],
            optimisation=self.optimisation,
            hardware=hardware,
            seed=settings.seed,
            checkpoint=self._file(name, "last"),
            batch_size=plan.batch_size,
            saved=self.run.saved,
            freeze_norm=self.freeze_norm,
            checkpoint_steps=settings.checkpoint_steps,
            keep=self._keep if name == "final" and settings.keep_checkpoints else None,
            validate=validate,
            validate_every=plan.validate_every[name],
            patience=settings.early_stop,
            # The fit on all the data has nothing to watch, so it stops where the folds did best.
            stop_at=statistics.median_low(best_steps) if settings.early_stop and best_steps and not validate else None,
        )
        with self._logging(name) as log:
            position = loop.train(fit, log)
        summary = f"{title}: {count_text(position.step, 'step')} in {duration_text(position.seconds)}"
        if not plan.frozen:
            summary += f", {position.waiting_seconds / position.seconds:.0%} of it waiting for data"
        return position, summary

    def _keep(self, step: int) -> None:
        self._write_weights(self.run.kept_file(step))
        for old in self.run.kept_steps()[: -self.settings.keep_checkpoints]:
            self.run.kept_file(old).unlink()

    def _write_weights(self, target: Path) -> None:
        """By way of the checkpoints, which are cleared in the end: a kill leaves a hidden file of safetensors' own."""
        write_tensors(staged := self._file("final", "staged"), self.network.state_dict())
        with writing_to(target):
            staged.replace(target)

    def _file(self, fit: str, kind: str) -> Path:
        return self.run.checkpoints / f"{fit.replace(' ', '-')}.{kind}.safetensors"
