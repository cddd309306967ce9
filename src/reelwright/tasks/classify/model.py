"""A trained classifier, as its users hold it."""

import os
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from torch import nn

from reelwright.config.applicable import EVALUATION, FEATURES, refuse_unused
from reelwright.config.clip_settings import TimelineSettings, ViewSettings
from reelwright.config.settings import Device, Precision, require_within_bounds
from reelwright.data.packs.cache import Data, with_labels
from reelwright.engine.selection import Selection, split_name
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.progress import bytes_text, say
from reelwright.media.drawing.notebook import report_html
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.launch import launch
from reelwright.runtime.onnx import onnx_file
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.tasks.classify.evaluating import Evaluation, evaluate, packed_split
from reelwright.tasks.classify.events import Event
from reelwright.tasks.classify.export import export
from reelwright.tasks.classify.features import (
    Features,
    Per,
    covering,
    features_of,
    features_path,
    marked_fingerprints,
    write_features,
)
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.predicting import judge_predictions, predict_all
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.stream import Stream
from reelwright.tasks.classify.svm import evaluate_by_svm
from reelwright.tasks.classify.timeline import Timeline
from reelwright.tasks.classify.trained import Trained
from reelwright.tasks.examples import open_as_in_training
from reelwright.tasks.forecast.model import ForecastModel
from reelwright.tasks.forecast.trained import TrainedForecaster
from reelwright.tasks.inputs import files_read, is_one_video
from reelwright.tasks.listing import list_models
from reelwright.tasks.segment.mask_folder import MaskFolder, holds_masks
from reelwright.tasks.segment.model import SegmentModel
from reelwright.tasks.segment.models.catalogue import is_segmenter
from reelwright.tasks.segment.trained import TrainedSegmenter
from reelwright.tasks.table import holding, table_file


def load(
    run: PathLike,
    *,
    module: nn.Module | None = None,
    checkpoint: int | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> "Model | ForecastModel | SegmentModel | MaskFolder":
    """Load a run folder, or a pretrained model by its name. A folder of masks can be loaded too, to `evaluate` them.

    A run of your own module needs an instance of it, which receives the weights. `checkpoint` is the step of one that
    the run kept.
    """
    require_within_bounds(checkpoint=checkpoint)
    folder, hardware = RunFolder(Path(run).expanduser()), Hardware.detect(device, precision)
    task = folder.finished()["task"] if folder.description.exists() else None
    if task == "forecast":
        return ForecastModel(TrainedForecaster.from_run(folder, module, device, precision, checkpoint))
    if task == "segment":
        return SegmentModel(TrainedSegmenter.from_run(folder, module, device, precision, checkpoint))
    if task or module is not None or checkpoint is not None:
        return Model(Trained.from_run(folder, module, hardware, checkpoint))
    if is_segmenter(name := os.fspath(run)):
        return SegmentModel(TrainedSegmenter.published(name, hardware))
    if holds_masks(folder.path) and name not in {model["name"] for model in list_models()}:
        return MaskFolder(folder.path)
    return Model(Trained.published(name, hardware))


class Model:
    """`classes` are in the order of the logits, `metrics` are from validation, and `module` is the network itself."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self.run = trained.folder.path if trained.folder else None
        self.classes, self.module = trained.classes, trained.network.network
        self.metrics = dict(trained.record.get("metrics", {}))

    def __repr__(self) -> str:
        return f"<Model {self._trained.name!r}: {len(self.classes)} classes; {self._trained.reading}>"

    def _repr_html_(self) -> str | None:
        return report_html(self._trained.folder.report) if self._trained.folder else None

    def predict(self, inputs: Data, *, out: PathLike | None = None, **options: Any) -> Prediction | list[Prediction]:
        """One prediction for one video; a list for any other data, or for several paths.

        `out` is a CSV file, or a folder for predictions.csv. The options are the flags of `reelwright predict`.
        Without `skip_bad`, bad videos raise an error at the end, after the others were written to `out`.
        """
        if "timeline" in options:
            raise UsageError("From Python, labels over time come from model.timeline(...).")
        settings = ViewSettings.of(options)
        predictions, problems = predict_all(self._trained, inputs, out, settings)
        judge_predictions(len(predictions), problems, settings.skip_bad)
        return predictions[0] if is_one_video(inputs, predictions) else predictions

    def timeline(self, inputs: Data, *, out: PathLike | None = None, **options: Any) -> list[Event]:
        """The events in long videos, a camera or a stream. The options are the flags of `predict --timeline`."""
        own = {field.name: options.pop(field.name) for field in fields(TimelineSettings) if field.name in options}
        settings, events = ViewSettings.of(options), list[tuple[int, Event]]()
        timeline = Timeline(self._trained, inputs, out, settings, TimelineSettings.of(own))
        timeline.run(lambda place, event: events.append((place, event)))
        timeline.raise_for_faults()
        return [event for _, event in sorted(events, key=lambda pair: (pair[0], pair[1].start))]

    def stream(self, fps: float | None = None, *, forget: bool = True) -> Stream:
        """For frames that you feed at `fps`. With None, every one is used as it comes.

        The answer is for about the last clip. With `forget=False`, a causal model answers for all that it has seen,
        which suits only a video that is about as long as its training clips.
        """
        return Stream(self._trained, fps, forget)

    def evaluate(
        self,
        data: Data,
        *,
        split: str | None = None,
        out: PathLike | None = None,
        method: Literal["head", "svm"] = "head",
        layer: str | None = None,
        devices: int | None = None,
        **options: Any,
    ) -> Evaluation:
        """Score labelled data, each video once. `out` and the options are as for `predict`.

        `split` is train, val, test or all. By default it is the data's test split, else its val split, else all of it.
        Footage that the model was trained on is left out, unless `split` is all or train.
        For data that names no splits, train and val are the videos that this run used for each; val is also so
        for data that names only train and test. The `method` svm fits a linear SVM on the features of `layer`, in place
        of the model's own head.
        """
        if method not in ("head", "svm") or (layer and method == "head"):
            raise UsageError("--method is head or svm, and only svm takes a --layer.")
        data, split = with_labels(data, options), split_name(split)
        settings = self._trained.as_in_training(ViewSettings.of(options))
        model = self._trained.viewed(settings)
        source = open_as_in_training(data, settings, model.record)
        target = table_file(out, files_read(model.folder, data, settings, source), settings.overwrite)
        refuse_unused(settings, EVALUATION, out=out, method=method)
        if method == "svm":
            model.preprocessing("the SVM")
            if devices not in (None, 1):
                raise UsageError("The SVM is fitted in one process. Leave out --devices.")
            work = partial(evaluate_by_svm, model, source, split, layer, settings.skip_bad, target)
            work = partial(distributed.run_on_rank0, work)  # once, under a launcher too
        else:
            work = partial(evaluate, model, source, split, settings.skip_bad, target)
        return launch(partial(holding, target, work), devices, model.hardware.device)

    def features(
        self,
        data: Data,
        *,
        out: PathLike | None = None,
        layer: str | None = None,
        per: Per = "video",
        split: str | None = None,
        **options: Any,
    ) -> Features:
        """A vector for each video, clip or frame, from `layer` or else from what goes into the head.

        `out` is a .npz or .h5 file, which `train` takes as data. The options are as for `predict`.
        """
        data, path, split = with_labels(data, options), features_path(out), split_name(split)
        settings = self._trained.as_in_training(ViewSettings.of(options))
        model = self._trained.viewed(settings)
        refuse_unused(settings, FEATURES, out=out, per=per)
        network = model.network.network
        if per == "frame" and isinstance(network, Classifier) and not network.framewise:
            raise UsageError(
                f"{model.name} looks at motion, which one frame lacks. Give --per clip, or take a tsn- or lstm- model."
            )
        placed = any(value is not None for value in (settings.clips, settings.overlap, settings.offset))
        model = replace(model, reading=covering(model.preprocessing("`features`"), per, placed))
        source = open_as_in_training(data, settings, model.record)
        outputs = Outputs("features file", files_read(model.folder, data, settings, source), settings.overwrite)
        with outputs.file(path).locked() if path else nullcontext() as target:
            history = SeenFootage.read(model.folder, "give a model that has it")
            pack = packed_split(model, Selection.of(source, split or "all", history), settings.skip_bad)
            fingerprints = marked_fingerprints(pack, history)
            found = features_of(model, pack, layer, per)
            if target:
                write_features(target, found, pack, fingerprints)
        return found

    def export(
        self, out: PathLike, *, stateful: bool = False, forget: bool | None = None, overwrite: bool = False
    ) -> Path:
        """Write ONNX from uint8 frames to probabilities. `stateful` is one step of `stream`, with its state.

        That step forgets as `stream` does, unless `forget` is False.
        """
        with onnx_file(out, self._trained.folder, overwrite).locked() as target:
            difference = export(self._trained, target, stateful, forget)
        size = bytes_text(target.path.stat().st_size)
        say(f"In ONNX Runtime its {size} give the same probabilities, to {difference:.1g}.")
        return target.path
