"""Defines a trained classifier."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

import torch
from torch import Tensor, nn

from reelwright.config.clips import LOOP_RULE, ClipConfig
from reelwright.config.types import Device, Precision
from reelwright.data.checks.findings import pack_findings, print_findings
from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.loader.preprocessing import ClipShape, InputSpec, Preprocessing, untimed_note
from reelwright.data.loader.views import Views
from reelwright.data.opening import Data, with_labels
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.surveys import cached_survey
from reelwright.data.splits.split import distinct_rows
from reelwright.encoders.transfer import load_weights
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import PathLike
from reelwright.io.progress import format_count, info, warn
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.onnx import OnnxExport
from reelwright.runtime.out_of_memory import guard_inference_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.selection import Selection
from reelwright.tasks.as_trained import as_in_training
from reelwright.tasks.classify.config import ClassifyExportConfig, ClassifyPredictConfig, ZeroShotOptions
from reelwright.tasks.classify.export import describe_export
from reelwright.tasks.classify.familiarity import Familiarity
from reelwright.tasks.classify.features import Features, extract_features
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.models.base import Entry, ZeroShotClassifier
from reelwright.tasks.classify.models.stored import explain_shape_errors, stored_entry
from reelwright.tasks.classify.phrases import EXAMPLE, parse_classes
from reelwright.tasks.classify.predicting import predict_labels
from reelwright.tasks.classify.record import ClassifierRecord
from reelwright.tasks.classify.stream import Stream
from reelwright.tasks.classify.timeline import Timeline
from reelwright.tasks.predictions import Echo, Predictions
from reelwright.tasks.timelines.events import Event
from reelwright.tasks.trained_model import TrainedModel

if TYPE_CHECKING:
    from reelwright.keywords import FeaturesKeywords, PredictKeywords
    from reelwright.tasks.base import Task


@dataclass(frozen=True, eq=False, repr=False)
class ClassifierModel(TrainedModel[ClassifierRecord]):
    """A classifier. Its `module` goes from float clips (B, T, C, H, W) between 0 and 1 to logits (B, classes)."""

    record_type = ClassifierRecord
    noun = "classifier"
    prints_results = True

    familiarity: Familiarity | None = None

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
        model = super().from_run(task, folder, module, device, precision, checkpoint)
        known = checkpoint is None and folder.familiar.exists()  # it describes the final weights alone
        return replace(model, familiarity=Familiarity.read(folder.familiar)) if known else model

    @classmethod
    def build(cls, record: ClassifierRecord) -> nn.Module:
        return stored_entry(str(record.model), record.architecture).build(len(record.classes))

    @classmethod
    def published(cls, task: Task, name: str, hardware: Hardware) -> Self:
        from reelwright.tasks.classify.models import catalogue, movinet

        movinet.refuse_hub_address(name)
        try:
            entry = catalogue.find_model(name, pretrained=True)
        except UsageError as error:
            raise ReelwrightError(
                f"{name}: is not a run folder. Give the folder that train's --out named, or a pretrained model's name."
                + ("" if Path(name).exists() or Path(name).parent.name else f" {error}")
            ) from None
        module, classes = (entry.zero_shot(), ()) if entry.zero_shot else _load_published(name, entry)
        spec = Preprocessing.published(entry.published_clip or entry.defaults.clip)
        record = ClassifierRecord.model_construct(
            finished=True,
            task=task.name,
            model=name,
            architecture=dict(entry.architecture or {}),
            preprocessing=spec if classes or entry.zero_shot else replace(spec, views=Views()),
            classes=classes,
            multi_label=False,
        )
        return cls(task, name, module.to(hardware.device).eval(), record, hardware)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the logits. Image weights have none, and give only features."""
        return self.record.classes

    @property
    def multi_label(self) -> bool:
        """Whether each class has its own probability, so that a video can have several labels."""
        return self.record.multi_label

    @property
    def spec(self) -> InputSpec:
        return self.record.preprocessing

    def __repr__(self) -> str:
        return f"<ClassifierModel {self.name!r}: {len(self.classes)} classes; {self.spec}>"

    def with_classes(self, classes: str | Sequence[str] | Mapping[str, str]) -> Self:
        """Return a zero-shot model, such as xclip-base, with these classes. The two share their weights.

        Args:
            classes: Two or more phrases, or a dict from each class's name to its phrase, or text as for `--classes`.

        Example:
            ```python
            model = rw.load("xclip-base").with_classes(["a dog running", "an empty room"])
            model.predict("new.mp4").label
            ```
        """
        if not isinstance(self.module, ZeroShotClassifier):
            raise UsageError(f"{self.name} does not take classes in words. Leave out --classes, or give xclip-base.")
        phrases = parse_classes(classes)
        with self.explaining_failures():
            module = self.module.with_phrases(list(phrases.values()))
        record = self.record.model_copy(update={"classes": tuple(phrases)})
        return replace(self, module=module, record=record)  # type: ignore[arg-type]

    def timeline(self, inputs: Data, *, out: PathLike | None = None, **options: Unpack[PredictKeywords]) -> list[Event]:
        """Find the events in long videos, a camera or a stream.

        Args:
            inputs: Videos, `camera:0`, or a stream's URL.
            out: A .jsonl or a .csv for the events, or a folder for them and the scores.
            **options: The flags of `reelwright predict --timeline`, such as `threshold`.

        Returns:
            The events by video and start, with their times in seconds.

        Example:
            ```python
            [(event.label, event.start) for event in model.timeline("day.mp4")]
            ```
        """
        options["timeline"] = True
        found = self.predict_all(inputs, out=out, **options)
        found.raise_for_problems()
        return [event for video in found.results for event in sorted(video.events, key=lambda event: event.start)]

    def stream(self, fps: float | None = None, *, forget: bool = True) -> Stream:
        """Return a stream, whose `step` takes a uint8 frame (H, W, 3) and gives the prediction so far.

        Args:
            fps: The frames a second that you feed. With None, every one is used as it comes.
            forget: Predict from about the last clip. With False, a causal model predicts from all the frames so
                far, which suits only a video that is about as long as its training clips.

        Example:
            ```python
            stream = model.stream(fps=30)
            labels = [stream.step(frame).label for frame in frames]
            ```
        """
        return Stream(self, fps, forget)

    def features(self, data: Data, *, out: PathLike | None = None, **options: Unpack[FeaturesKeywords]) -> Features:
        """Compute a feature vector for each video, clip or frame.

        Args:
            data: Any videos.
            out: A .npz or .h5 file, which `train` takes as data.
            **options: The flags of `reelwright features`, such as `per` and `layer`.

        Returns:
            The vectors as float32 (rows, width), with each row's id, labels and start in seconds.

        Example:
            ```python
            rw.load("tsn-resnet18").features("videos/").features.shape  # (videos, 512)
            ```
        """
        given = dict(options)
        data = with_labels(data, given)
        config = self.task.config("features", given)
        config.refuse_unused(out=out)
        return extract_features(self.configured(config), data, out, as_in_training(config, self.record))

    def configured(self, config: ClipConfig) -> Self:
        spec = self.spec.changed_by(config)
        if isinstance(spec, Preprocessing) and spec.sampling.segments:
            config.refuse_unused(LOOP_RULE)
        model = self.with_preprocessing(spec)
        return model.with_classes(config.classes) if isinstance(config, ZeroShotOptions) and config.classes else model

    def _predict(
        self, inputs: Data, out: PathLike | None, config: ClassifyPredictConfig, keep: bool, echo: Echo | None
    ) -> Predictions:
        self.require_classes()
        if config.timeline:
            return Timeline(self, inputs, out, config).run(echo, keep)
        return predict_labels(self, inputs, out, config)

    def _onnx(self, config: ClassifyExportConfig) -> OnnxExport:
        model = self.with_classes(config.classes) if config.classes else self
        model.require_classes()
        return describe_export(model, config.stateful, config.forget is not False)

    @property
    def logits(self) -> Callable[..., Tensor]:
        """The function from uint8 clips to the logits that are pooled."""
        return Uint8Input(self.module).for_pool(self.spec.views.pool)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        yield from super().tensors()
        if familiarity := self.familiarity:
            yield repr((familiarity.neighbours, familiarity.threshold)), familiarity.references

    def is_unfamiliar(self, features: Sequence[Tensor]) -> bool | None:
        """Judge a video by what `recorded_features` gave for its clips."""
        return self.familiarity.is_unfamiliar(torch.cat(list(features))) if self.familiarity and features else None

    def require_classes(self) -> None:
        if not self.classes and isinstance(self.module, ZeroShotClassifier):
            raise UsageError(
                f"{self.name} has no classes until you give them in words: {EXAMPLE}, "
                "or from Python model.with_classes([...])."
            )
        if not self.classes:
            raise ReelwrightError(
                f"{self.name}: its published weights name no classes of videos. Train it on yours, or use it for "
                "`features` or `eval --method svm`."
            )

    def clip_spec(self, purpose: str) -> Preprocessing:
        """Return the preprocessing, or raise for a model that takes features."""
        if not isinstance(self.spec, Preprocessing):
            raise ReelwrightError(f"{self.name}: takes features, and {purpose} needs a model that takes pictures.")
        return self.spec

    @cached_property
    def _native_clip(self) -> ClipShape | None:
        if self.record.model is None:
            return None
        return stored_entry(self.record.model, self.record.architecture).defaults.clip

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        shape = self._native_clip
        advice = "lower --frames or --size"
        if not isinstance(self.spec, Preprocessing):
            advice = "give shorter sequences"
        elif shape and (shape.fixed_frames or shape.fixed_side):
            advice = "take a smaller model"
        with (
            guard_inference_memory(self.name, self.hardware.device, advice),
            explain_shape_errors(self.name, shape, self.spec) if shape else nullcontext(),
        ):
            yield

    def pack(self, selection: Selection, skip_bad: bool, pictures: bool = True, ray: str | None = None) -> Pack:
        """Pack the selected videos as the model reads them, each once. Without `pictures` they are only surveyed."""
        pack = (cached_pack if pictures else cached_survey)(selection.data, self.spec.pack, skip_bad, ray)
        if selection.run_split:
            wanted = {
                row: fingerprint
                for row, fingerprint in enumerate(pack_fingerprints(pack))
                if selection.part_of(fingerprint)
            }
            selection.require_some(wanted)
            pack = pack.select(list(wanted))
        pack = pack.select(distinct_rows(pack, range(len(pack))))
        print_findings(pack_findings(pack))
        self.note_untimed(pack.column("timed").count(False))
        return pack

    def note_untimed(self, count: int) -> None:
        """Say how this many videos with no frame rate are sampled."""
        if not (count and isinstance(self.spec, Preprocessing) and self.spec.sampling.fps):
            return
        sampling = self.spec.sampling
        if sampling.source_fps:
            info(
                f"With no frame rate, {format_count(count, 'video')} will be taken to have the "
                f"{sampling.source_fps:.4g} fps of training, or to be one clip if no longer than {sampling.frames} "
                "frames. --source-fps gives one."
            )
        else:
            warn(f"the model takes {sampling}. {untimed_note(count)}")


def _load_published(name: str, entry: Entry) -> tuple[nn.Module, tuple[str, ...]]:
    """Return the network with its published weights, and the names of their classes."""
    if entry.published is None:
        raise ReelwrightError(f"{name}: has no weights to download. Train it, and give the run folder.")
    stored = entry.published()
    classes = stored.classes or (entry.class_names() if entry.class_names else ())
    with torch.random.fork_rng(devices=[]):
        module = entry.build(len(classes) or 1)
    transfer = load_weights(module, stored)
    if classes and "head.linear.weight" not in transfer.loaded:
        raise ReelwrightError(
            f"{stored.source}: its head does not fit its {len(classes):,} class names. Fetch both again."
        )
    transfer.require_complete(with_head=bool(classes))
    transfer.log()
    return module, classes
