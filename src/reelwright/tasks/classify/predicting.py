"""Predicts labels for whole videos, which are read from their originals."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reelwright.data.checks.findings import print_findings
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.detect import file_kind
from reelwright.data.sources.spelling import match_spelling
from reelwright.io.errors import Problem, UsageError, VideoError
from reelwright.io.files import PathLike, write_csv
from reelwright.io.progress import format_count, format_list, info
from reelwright.tasks.classify.config import ClassifyPredictConfig
from reelwright.tasks.classify.familiarity import recorded_features
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.pooling import Pooling, long_video_spans, mixed_class_warnings
from reelwright.tasks.classify.predictions import Prediction, prediction_table
from reelwright.tasks.classify.video_views import VideoViews, view_job
from reelwright.tasks.inputs import Inputs, is_the_video, table_file
from reelwright.tasks.parallel.jobs import VideoJob, VideoResults
from reelwright.tasks.parallel.video_map import Command, VideoMap
from reelwright.tasks.predictions import Predictions

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel

_CLASSES_NAMED = 20


def predict_labels(
    model: ClassifierModel, inputs: Data, out: PathLike | None, config: ClassifyPredictConfig
) -> Predictions:
    background = named_background(model, config.background)
    pooling = Pooling.of(model.spec, model.classes, model.multi_label, background, model.record.settings.get("pool"))
    if not _includes_list_file(inputs):  # In a list with times it also labels the gaps.
        config = config.replace(background=None)
    opened = Inputs(model, inputs, config)
    target = table_file(out, opened.files, config.overwrite)
    jobs = [view_job(model, source, one.footage) for source in opened.datasets for one in source][: config.limit]
    command = Command(inputs, out, config, [Prediction])
    work = VideoMap(model, partial(_Labeller, pooling), jobs, "Predicting", command)
    with target.locked() if target else nullcontext(), work.running() as videos:
        predictions, errors = _predict(videos, model)
        if target and predictions:
            write_csv(target, *prediction_table(predictions, model.multi_label))
            info(f"Wrote {format_count(len(predictions), 'row')} to {target}.")
    problems = list(dict.fromkeys([*opened.problems, *errors]))
    return Predictions(predictions, problems, is_the_video(inputs, [found.path for found in predictions]))


def named_background(model: ClassifierModel, given: str | None) -> str | None:
    """Return the class that makes no events: the one that is given, or else that of training."""
    name = given or model.record.data_config.background
    if name is None:
        return None
    found = match_spelling(name, model.classes)
    if given and found not in model.classes:
        some = format_list(model.classes, _CLASSES_NAMED)
        raise UsageError(f"For --background, the model has no class {given!r}. Give one of {some}.")
    return found


def _includes_list_file(inputs: Data) -> bool:
    paths = [Path(one).expanduser() for one in each_source(inputs) if isinstance(one, str | os.PathLike)]
    return any(os.path.isfile(path) and file_kind(path) == "list" for path in paths)


def _predict(videos: Iterable[VideoResults], model: ClassifierModel) -> tuple[list[Prediction], list[Problem]]:
    predictions = []
    errors = []
    warnings = []
    untimed = 0
    for video in videos:
        for prediction, timed in video:
            predictions.append(prediction)
            untimed += not timed
        errors += video.errors
        warnings += video.warnings
    model.note_untimed(untimed)
    print_findings(dict.fromkeys(warnings))
    return predictions, errors


class _Labeller:
    def __init__(self, pooling: Pooling, model: ClassifierModel) -> None:
        self._pooling = pooling
        self._model = model

    def __call__(self, job: VideoJob, stop: threading.Event) -> Iterator[Problem | tuple[Prediction, bool]]:
        """Yield the video's warnings, and its prediction with whether it has a frame rate."""
        model = self._model
        views = VideoViews(model, job, stop)
        logits = []
        features: list[Tensor] = []
        for batch in views:
            with recorded_features(model.module, len(batch[0])) as recorded:
                logits.append(model.call(model.logits, *batch).cpu())
            features += recorded
        if stop.is_set():
            return
        probabilities = to_probabilities(torch.cat(logits), model.multi_label)
        spans = (
            long_video_spans(views.spec, views.times, views.timed) if isinstance(views.spec, Preprocessing) else None
        )
        yield from views.warnings
        yield from mixed_class_warnings(job.name, probabilities, spans, model.classes)
        found = self._pooling(probabilities, spans)
        unfamiliar = model.is_unfamiliar(features)
        yield Prediction.of(job.name, found, model.classes, model.multi_label, unfamiliar), views.timed


def view_logits(model: ClassifierModel, jobs: list[VideoJob]) -> list[Tensor]:
    """Return the logits (views, classes) of each of these videos. One that cannot be read is an error."""

    def logits(job: VideoJob, stop: threading.Event) -> Iterator[Tensor]:
        return (model.call(model.logits, *batch).cpu() for batch in VideoViews(model, job, stop))

    found = []
    with VideoMap(model, lambda _: logits, jobs, "Scoring").running() as videos:
        for video in videos:
            batches = list(video)
            if video.errors:
                raise VideoError(video.errors[0])
            found.append(torch.cat(batches))
    return found
