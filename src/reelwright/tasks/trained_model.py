"""Defines the trained model that every task's model extends. Using one imports no training code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, Self, TypeVar, Unpack

import torch
from torch import Tensor, nn

from reelwright.config.data import PackSettings
from reelwright.config.types import Device, Precision
from reelwright.data.opening import Data, with_labels
from reelwright.data.splits.split import split_name
from reelwright.encoders.features.base import preparing_int8
from reelwright.encoders.weights.tensor_files import read_tensors
from reelwright.encoders.weights.unfilled import UnfilledParameters
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile
from reelwright.media.drawing.notebook import report_html
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.launch import launch
from reelwright.runtime.onnx import OnnxExport, onnx_file
from reelwright.runtime.out_of_memory import guard_inference_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord, building_from
from reelwright.runtime.selection import Selection, history_for_scoring
from reelwright.tasks.as_trained import as_in_training, open_as_in_training
from reelwright.tasks.inputs import files_read, table_file
from reelwright.tasks.predictions import Echo, Predictions

if TYPE_CHECKING:
    from reelwright.engine.evaluator import Evaluation
    from reelwright.keywords import EvalKeywords, ExportKeywords, PredictKeywords
    from reelwright.tasks.base import Task

RecordT = TypeVar("RecordT", bound=RunRecord)


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Generic[RecordT]):
    """A network with all that is needed to use it. `rw.train` and `rw.load` return one.

    Attributes:
        module: The `torch.nn.Module` itself, in evaluation mode.
    """

    record_type: ClassVar[type[RunRecord]] = RunRecord
    noun: ClassVar[str] = "model"
    memory_advice: ClassVar[str] = "give smaller inputs"
    prints_results: ClassVar[bool] = False
    """Whether its results are text. Frames and masks that are not kept need a place to be written."""

    task: Task
    name: str
    module: Any
    record: RecordT
    """What its run stored in run.json."""
    hardware: Hardware
    folder: RunFolder | None = None

    @classmethod
    def from_run(
        cls,
        task: Task,
        folder: RunFolder,
        module: nn.Module | None,
        device: Device,
        precision: Precision,
        checkpoint: int | None = None,
    ) -> Self:
        record: Any = folder.finished(cls.record_type)
        if checkpoint is not None and checkpoint not in (kept := folder.kept_steps()):
            steps = ", ".join(map(str, kept))
            has = f"It has those of the steps {steps}." if kept else "Train with --keep-checkpoints N."
            raise ReelwrightError(f"{folder.path}: has no checkpoint of step {checkpoint}. {has}")
        if module is None and record.model is None:
            raise ReelwrightError(
                f"{folder.path}: was trained with your own module. Load it from Python: rw.load(run, module=...)."
            )
        if module is None:
            with torch.random.fork_rng(devices=[]), building_from(folder.record_file), UnfilledParameters():
                module = cls.build(record)
        weights = folder.weights if checkpoint is None else folder.kept_file(checkpoint)
        try:
            module.load_state_dict(read_tensors(weights)[0])
        except RuntimeError as error:
            raise ReelwrightError(f"{weights}: does not fit the module. Give the one it came from. {error}") from error
        hardware = cls.choose_hardware(record, device, precision)
        return cls(task, str(folder.path), module.to(hardware.device).eval(), record, hardware, folder)

    @property
    def run(self) -> Path | None:
        """The run folder, or None for published weights."""
        return self.folder.path if self.folder else None

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores on the run's validation data."""
        return self.record.metrics

    @property
    def framing(self) -> PackSettings:
        """The region, deinterlacing and scaling of its training videos, which hold for new videos too."""
        return self.record.preprocessing.pack

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def _repr_html_(self) -> str | None:
        return report_html(self.folder.report) if self.folder else None

    def predict(self, inputs: Data, *, out: PathLike | None = None, **options: Unpack[PredictKeywords]) -> Any:
        """Run the model on videos.

        Without `skip_bad`, bad videos raise an error at the end, after the others were written to `out`.

        Args:
            inputs: A video file, a folder, a list, a pack, several of these, or an array of frames (T, H, W, C).
            out: A folder for the results. Labels may also go to a .csv, and one forecast to a .mp4, .gif or .npy.
            **options: The flags of `reelwright predict`.

        Returns:
            One result for one video, and a list for any other data. A classifier's result is a `Prediction`, a
                finder of events' a `RecordingEvents`, a forecaster's a `Forecast` and a segmenter's a `Segmentation`.

        Example:
            ```python
            rw.load("runs/tricks").predict("new.mp4").label
            ```
        """
        if options.get("timeline"):
            raise UsageError("From Python, labels over time come from model.timeline(...).")
        found = self.predict_all(inputs, out=out, **options)
        found.raise_for_problems()
        return found.results[0] if found.single else found.results

    def predict_all(
        self,
        inputs: Data,
        *,
        out: PathLike | None = None,
        keep: bool = True,
        echo: Echo | None = None,
        **options: Unpack[PredictKeywords],
    ) -> Predictions:
        """Run the model as `predict` does, but return the problems of bad videos beside the results.

        Args:
            inputs: As for `predict`.
            out: As for `predict`.
            keep: If False, frames and masks are only written to `out`, and events only passed to `out` or `echo`, so
                that memory does not grow.
            echo: A function that takes each event of a timeline as a line of JSON, as soon as it ends.
            **options: The flags of `reelwright predict`.

        Example:
            ```python
            found = model.predict_all("videos/")
            print(len(found.results), [problem.path for problem in found.problems])
            ```
        """
        config = self.task.config("predict", options)
        config.refuse_unused(out=out or config.other_outputs)
        if out is None and not (keep or self.prints_results):
            raise UsageError(f"{self.name} is a {self.noun}. Give --out DIR.")
        with preparing_int8(self.module, self.hardware):
            found = self.configured(config)._predict(inputs, out, as_in_training(config, self.record), keep, echo)
        return replace(found, skip_bad=config.skip_bad)

    def evaluate(self, data: Data, *, out: PathLike | None = None, **options: Unpack[EvalKeywords]) -> Evaluation:
        """Score the model, beside a trivial baseline.

        Footage that it was trained on is left out, unless `split` is all or train. Where the data does not name
        a val split, val is what the run held out. Where it names no splits at all, train is what the run trained on.

        Args:
            data: Any data that the task can train on.
            out: A .csv, or a folder for predictions.csv, with a row for each video or object.
            **options: The flags of `reelwright eval`, such as `split`.

        Example:
            ```python
            rw.load("runs/tricks").evaluate("test.csv").metrics["accuracy"]
            ```
        """
        given = dict(options)
        data = with_labels(data, given)
        config = self.task.config("eval", given)
        config.refuse_unused(out=out)
        split = split_name(config.split)
        model = self.configured(config)
        config = as_in_training(config, self.record)
        source = open_as_in_training(data, config, self.record)
        target = table_file(out, files_read(self.folder, data, config, source), config.overwrite)
        work = partial(model._evaluate, source, split, config, target)
        return launch(work, config.devices, self.hardware.device)

    def _evaluate(self, source: Any, split: str | None, config: Any, target: OutputFile | None) -> Evaluation:
        with target.locked() if target and not distributed.rank() else nullcontext():
            self.module.to(self.hardware.device)  # each process has its own
            selection = Selection(source, split, history_for_scoring(self.folder, split))
            return self.task.evaluate(self, selection, config, target)

    def export(self, out: PathLike, **options: Unpack[ExportKeywords]) -> Path:
        """Write the model as ONNX with its preprocessing inside, after checking it in ONNX Runtime.

        A classifier goes from uint8 frames (B, T, H, W, 3) to probabilities (B, classes). A forecaster goes from
        (B, context, H, W, C) to (B, horizon, H, W, C), in the data's own units. A finder of events
        gives each step's probabilities.

        Args:
            out: A .onnx file.
            **options: The flags of `reelwright export`. `stateful` gives one step of `stream`, with its state.

        Example:
            ```python
            rw.load("runs/tricks").export("tricks.onnx")
            ```
        """
        config = self.task.config("export", options)
        config.refuse_unused(out=out)
        try:
            on_cpu = replace(self, module=self.module.cpu().eval(), hardware=Hardware("cpu", "fp32", 0))
            export = on_cpu._onnx(config)  # first, as a model that has no export needs no file and no library
            with onnx_file(out, self.folder, config.overwrite).locked() as target:
                export.write(self.name, target)
        finally:
            self.module.to(self.hardware.device)
        return target.path

    def stream(self, *arguments: Any, **options: Any) -> Any:
        """Return an object whose `step` takes one frame after another."""
        self._refuse("has no stream. Give predict() whole videos")

    def timeline(self, *arguments: Any, **options: Any) -> Any:
        """Return a classifier's events in long videos."""
        self._refuse("a timeline has a classifier's labels. Leave out --timeline")

    def features(self, *arguments: Any, **options: Any) -> Any:
        """Return a classifier's feature vectors."""
        self._refuse("features come from a classifier. Give one, or a model's name")

    def _refuse(self, reason: str) -> NoReturn:
        raise UsageError(f"{self.name} is a {self.noun}, and {reason}.")

    @classmethod
    def build(cls, record: RecordT) -> nn.Module:
        """Return the network that a record names, with random weights."""
        raise NotImplementedError

    @classmethod
    def choose_hardware(cls, record: RecordT, device: Device, precision: Precision) -> Hardware:
        return Hardware.detect(device, precision)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Yield every tensor that its answers depend on, with a name."""
        yield from self.module.named_parameters()
        yield from self.module.named_buffers()

    def configured(self, config: Any) -> Self:
        """Return the model with its preprocessing changed by a command's options."""
        return self

    def with_preprocessing(self, preprocessing: Any) -> Self:
        return replace(self, record=self.record.model_copy(update={"preprocessing": preprocessing}))

    def _predict(self, inputs: Data, out: PathLike | None, config: Any, keep: bool, echo: Echo | None) -> Predictions:
        """Return results that each have `to_dict`, for --json, and `cells`, for the row that is printed."""
        self._refuse("predicts nothing. Give it to `eval`")

    def _onnx(self, config: Any) -> OnnxExport:
        self._refuse("cannot be exported. From Python, model.stream() takes one frame at a time")

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Run the network with no gradients, in its precision, and with a remedy if the memory runs out."""
        with torch.no_grad(), self.hardware.autocast(), self.explaining_failures():
            yield

    def explaining_failures(self) -> Any:
        return guard_inference_memory(self.name, self.hardware.device, self.memory_advice)

    def call(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Call the network or a part of it, with the inputs moved to its device."""
        with self.inference():
            return function(*(tensor.to(self.hardware.device) for tensor in inputs))
