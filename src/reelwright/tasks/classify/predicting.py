"""Predicts labels for whole videos, which are read from their originals."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reelwright.data.checks.findings import print_findings
from reelwright.data.loader.preprocessing import InputSpec, Sequences
from reelwright.data.loader.sequences import SequenceBatch, require_width
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.detect import file_kind
from reelwright.data.sources.spelling import match_spelling
from reelwright.io.errors import Problem, UsageError, VideoError
from reelwright.io.files import PathLike, write_csv
from reelwright.io.machine import usable_cores
from reelwright.io.processes import prefetch_map
from reelwright.io.progress import ProgressBar, format_count, format_list, info
from reelwright.media.container import unreadable
from reelwright.media.subclip import apply_framing
from reelwright.media.video_source import VideoSource
from reelwright.tasks.classify.config import ClassifyPredictConfig
from reelwright.tasks.classify.familiarity import recorded_features
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.pooling import Pooling, Spans, long_video_spans, mixed_class_warnings
from reelwright.tasks.classify.predictions import Prediction, prediction_table
from reelwright.tasks.inputs import Inputs, is_the_video, table_file
from reelwright.tasks.predictions import Predictions, collect_problems

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel

_MAX_READING_THREADS = 8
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
    with target.locked() if target else nullcontext():
        predictions, problems = _predict(model, pooling, opened, config.limit)
        if target and predictions:
            write_csv(target, *prediction_table(predictions, model.multi_label))
            info(f"Wrote {format_count(len(predictions), 'row')} to {target}.")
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


def _predict(
    model: ClassifierModel, pooling: Pooling, inputs: Inputs, limit: int | None
) -> tuple[list[Prediction], list[Problem]]:
    jobs = [job for source in inputs.datasets for job in _jobs(model, source, (one.footage for one in source))]
    notes = list(inputs.problems)
    predictions = []
    untimed = 0
    with closing(_run_on_videos(model, jobs[:limit], "Predicting")) as videos:
        for read, logits, features in videos:
            notes += read.notes
            untimed += not read.timed
            if all(note.severity == "warning" for note in read.notes):
                views = to_probabilities(torch.cat(logits), model.multi_label)
                found = pooling(views, read.spans)
                notes += mixed_class_warnings(read.name, views, read.spans, model.classes)
                unfamiliar = model.is_unfamiliar(features)
                predictions.append(Prediction.of(read.name, found, model.classes, model.multi_label, unfamiliar))
    model.note_untimed(untimed)
    print_findings(note for note in dict.fromkeys(notes) if note.severity == "warning")
    return predictions, [note for note in dict.fromkeys(notes) if note.severity == "error"]


def view_logits(model: ClassifierModel, data: Dataset, footage: list[VideoSource]) -> list[Tensor]:
    """Return the logits (views, classes) of each of these videos of the data. One that cannot be read is an error."""
    found = []
    with closing(_run_on_videos(model, _jobs(model, data, footage), "Scoring")) as videos:
        for read, logits, _ in videos:
            for note in read.notes:
                if note.severity == "error":
                    raise VideoError(note)
            found.append(torch.cat(logits))
    return found


def _jobs(model: ClassifierModel, data: Dataset, footage: Iterable[VideoSource]) -> list[tuple[VideoSource, InputSpec]]:
    spec = replace(model.spec, pack=model.spec.pack.framed_as(data.opened_with))
    return [(one, spec) for one in footage]


def _run_on_videos(
    model: ClassifierModel, jobs: list[tuple[VideoSource, InputSpec]], title: str
) -> Generator[tuple[_VideoRead, list[Tensor], list[Tensor]], None, None]:
    """Yield each video once it is read, with the logits of its batches and their features for familiarity."""
    threads = min(usable_cores(), _MAX_READING_THREADS)
    with closing(prefetch_map(_start_reading, jobs, threads, threads)) as videos, ProgressBar(title, len(jobs)) as bar:
        for read in videos:
            logits = []
            features: list[Tensor] = []
            for batch in read.batches:
                with recorded_features(model.module, len(batch[0])) as recorded:
                    logits.append(model.call(model.logits, *batch).cpu())
                features += recorded
            yield read, logits, features
            bar.advance()


@dataclass
class _VideoRead:
    """A video that is being read. `timed`, `spans` and `notes` are complete only when the batches end."""

    name: str
    batches: Iterator[tuple[Tensor, ...]] = field(init=False)
    timed: bool = True
    spans: Spans | None = None
    notes: list[Problem] = field(default_factory=list)


def _start_reading(job: tuple[VideoSource, InputSpec]) -> _VideoRead:
    """Open the video and read its first batch of views, which is usually all. Later batches are read on demand."""
    read = _VideoRead(job[0].name)
    batches = _batches(*job, read)
    read.batches = itertools.chain(list(itertools.islice(batches, 1)), batches)
    return read


def _batches(footage: VideoSource, spec: InputSpec, read: _VideoRead) -> Iterator[tuple[Tensor, ...]]:
    with collect_problems(footage.name, read.notes):
        if isinstance(spec, Sequences):
            if (features := footage.arrays().get("features")) is None:
                raise unreadable(
                    footage.name, "holds no features, which this model takes", "`reelwright features` makes them."
                )
            require_width(footage.name, features.shape[1], spec.width)
            yield SequenceBatch.of([torch.tensor(features, dtype=torch.float32)]).inputs
            return
        try:
            with apply_framing(footage, spec.pack.region, spec.pack.deinterlace).open() as video:
                read.timed = video.timed
                read.notes[:] = video.warnings
                read.spans = long_video_spans(spec, video.timestamps, video.timed)
                yield from ((clips,) for clips in spec.read(video))
        except OSError as error:
            raise unreadable(footage.name, f"cannot be read ({error.strerror})") from error
