"""Defines what a task gives the trainer: its data, network, batches, loss and scores."""

import hashlib
import itertools
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from markupsafe import Markup
from torch import Tensor, nn

from reelwright.config.data import PackSettings
from reelwright.config.training import TrainConfig
from reelwright.data.loader.mixing import Mix
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.engine.budget import Speed, Workload, make_plan
from reelwright.engine.evaluator import Result, Scorer
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.partition import Partition
from reelwright.engine.train_step import Batches, Loss, Objective, TrainStep, WithLoss
from reelwright.io.errors import BadVideosError
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.leaks import Item
from reelwright.runtime.report import default_sections, render
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import Plan, RunRecord

ConfigT = TypeVar("ConfigT", bound=TrainConfig)

_TIMED_VIDEOS = 8


@dataclass(frozen=True)
class TrainingInputs(Generic[ConfigT]):
    """Holds what the user gave to `train`. The data is open, and no video has been read."""

    config: ConfigT
    data: Dataset
    val: Dataset | None
    module: nn.Module | None
    loss: Loss | None
    mix: Mix
    unfinished: RunRecord | None = None
    """The run that this command resumes."""
    input_spec: Any = None
    """The input of features that are in the cache already. The run keeps to it, and computes no others."""


@dataclass(frozen=True)
class Outcome(Generic[Item, Result]):
    """Holds the results that a task's sections of the report are drawn from."""

    record: Any
    results: Mapping[Item, Result]
    """The results of the videos that count in the score."""
    examples: Mapping[str, Tensor]
    """The tensors that `TrainingJob.examples` returned for the first fit."""
    curves: bytes
    """The training curves, as SVG."""

    def render(self, beside: str, **values: Any) -> Markup:
        """Fill the report.html.jinja that lies beside this module's file. It also gets the `scores` and `curves`."""
        template = Path(beside).with_name("report.html.jinja")
        return render(template, scores=self.record.metrics, curves=self.curves, **values)


class TrainingJob(ABC, Generic[ConfigT, Item, Result]):
    """One run of one task. The constructor reads and splits the data, builds the network, and sets the attributes.

    A run has one fit, or with --folds one for each fold and a last one on all the data. Methods get a fit by its name.
    """

    record_type: ClassVar[type[RunRecord]] = RunRecord
    sample_noun: ClassVar[str] = "sample"
    solved: ClassVar[bool] = False
    """Whether `solve` makes each fit, in place of steps."""

    partition: Partition[Item]
    network: nn.Module
    """The network whose weights are saved."""
    name: str | None
    """The model's name, or None for the user's own module."""
    origin: str = "random weights"
    optimisation: Optimisation
    batch_size: int
    scorer: Scorer[Item, Result]

    def __init__(self, inputs: TrainingInputs[ConfigT]) -> None:
        self.inputs = inputs
        self.config = inputs.config
        self.hardware = Hardware.detect(self.config.device, self.config.precision, self.config.workers)
        self.freeze_norm = bool(self.config.freeze_norm)
        self.value_range = inputs.data.value_range
        self.start_clock()

    def start_clock(self) -> None:
        """Start the budget in minutes, which counts from the end of packing."""
        self.started = time.monotonic()

    def pack(self, settings: PackSettings) -> tuple[Pack, Pack | None]:
        """Pack the data and the validation data into the cache. The bad videos of both are listed together."""
        sources = [source for source in (self.inputs.data, self.inputs.val) if source is not None]
        packs = []
        errors = []
        for source in sources:
            try:
                packs.append(cached_pack(source, settings, self.config.skip_bad))
            except BadVideosError as error:
                errors.append(error)
        if errors:
            total = sum(len(source) + len(source.skipped) for source in sources)
            raise BadVideosError([problem for error in errors for problem in error.problems], total, errors[0].advice)
        self.value_range = packs[0].value_range
        self.start_clock()
        return packs[0], packs[1] if packs[1:] else None

    @abstractmethod
    def record_fields(self) -> dict[str, Any]:
        """Return the task's part of run.json: `architecture`, `preprocessing`, and the fields of `record_type`."""

    @abstractmethod
    def batches(self, fit: str, batch_size: int, steps: int, first: int) -> Batches:
        """Yield this process's part of each batch, without end, from the batch `first` on.

        A batch must follow from the seed and its number alone, so that a run resumes exactly.
        """

    @abstractmethod
    def objective(self, fit: str) -> Objective:
        """Return the function from outputs and targets to the `loss`, and other figures to log."""

    @abstractmethod
    def infer(self, fit: str, items: list[Item]) -> list[Result]:
        """Run the network on these validation videos. Every process gets every result."""

    @abstractmethod
    def validate(self, fit: str) -> dict[str, float]:
        """Return `val_loss`, and other figures to log. It is called during the fit, so it should be quick."""

    @property
    def module(self) -> nn.Module:
        """The module that a step calls: the network, a part of it, or a wrapper around it."""
        return self.network

    @property
    def step_hardware(self) -> Hardware:
        return self.hardware

    def train_step(self, fit: str, batch_size: int) -> TrainStep:
        module = WithLoss(self.module, self.inputs.loss)
        objective = self.objective(fit)
        return TrainStep(module, objective, self.optimisation, self.step_hardware, self.freeze_norm, batch_size)

    def steps_from(self, first: int) -> Iterator[int]:
        """Yield the step of each batch from the batch `first` on, for a schedule that the batches carry."""
        return (number // self.config.accumulate for number in itertools.count(first))

    def identity(self) -> object:
        """Return what a command must share with an unfinished run to resume it, as JSON can hold it."""
        return {side: sorted(digests) for side, digests in self.partition.seen.digests.items()}

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.identity()).encode()).hexdigest()

    def workload(self) -> Workload:
        fits = self.partition.fits
        train = {name: len(fold.train) for name, fold in fits.items()}
        return Workload(train, {name: len(fold.val) for name, fold in fits.items()})

    def speed(self, fit: str, step_seconds: float, steps: int) -> Speed:
        """Time the scoring of one unit of `Workload.val_videos`. The trainer has just timed `steps` steps."""
        items = self.partition.fits[fit].val[:_TIMED_VIDEOS]
        before = time.monotonic()
        self.infer(fit, items)
        return Speed(step_seconds, (time.monotonic() - before) / len(items))

    def plan(self, measure: Callable[[float], Speed], spent: Callable[[], float]) -> Plan:
        return make_plan(self.config, self.workload(), self.batch_size, measure, spent)

    def announce(self) -> None:
        """Say what the network is given."""
        return

    def subject(self, plan: Plan) -> str:
        """Return what is trained, in words that follow "Training"."""
        return self.name or type(self.network).__name__

    def begin(self, record: Any, checkpoints: Path) -> None:
        """Prepare for the plan of this record, which may be that of an earlier command."""
        return

    def begin_fit(self, fit: str) -> None:
        """Prepare the network for a fit's first step. A fit that resumes skips this."""
        return

    def solve(self, fit: str) -> dict[str, float]:
        """Set the network's weights for a fit in closed form, and return figures to log."""
        raise NotImplementedError

    def conclude(self, record: Any) -> None:
        """Do what needs the final network and every process."""
        return

    def write_files(self, folder: RunFolder) -> None:
        """Write the task's own files of the run folder. The report is made after this."""
        return

    def scored_items(self, fit: str) -> list[Item]:
        """Return the validation videos that the budget allows to score."""
        return self.partition.fits[fit].val

    def examples(self, fit: str, results: Mapping[Item, Result]) -> dict[str, Tensor]:
        """Return what the report needs from this fit's network, which is gone by then."""
        return {}

    def cautions(self) -> list[str]:
        """Return the task's own sentences that must stand beside the score."""
        return []

    def facts(self, record: Any) -> dict[str, str]:
        """Return the task's own rows of the report's table of facts."""
        return {}

    def report_sections(self, outcome: Outcome[Item, Result]) -> Markup:
        return default_sections(outcome.record.metrics, outcome.curves)

    def close(self) -> None:
        """Stop the loaders."""
        return


def loss_text(weights: Mapping[str, float] | None) -> str:
    """Return a weighted sum of losses in words. None stands for the user's own."""
    terms = (name if weight == 1 else f"{weight:g} {name}" for name, weight in (weights or {}).items())
    return " + ".join(terms) or "your own"
