"""Labels for whole videos, which are read from their originals."""

import itertools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import av
import torch
from torch import Tensor

from reelwright.config.applicable import WRITING, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.data.checks.findings import tell
from reelwright.data.loader.preprocessing import InputSpec, Sequences
from reelwright.data.loader.sequences import SequenceBatch, require_width
from reelwright.data.packs.cache import Data, is_several_sources, tell_differences
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.detect import file_kind
from reelwright.data.sources.spelling import spelt_as
from reelwright.io.errors import BadVideosError, Problem, UsageError, VideoError
from reelwright.io.files import PathLike
from reelwright.io.machine import usable_cores
from reelwright.io.outputs import OutputFile
from reelwright.io.processes import map_ahead
from reelwright.io.progress import ProgressBar
from reelwright.media.container import unreadable
from reelwright.media.excerpt import framed
from reelwright.media.video_source import VideoSource
from reelwright.tasks.classify.loss import probabilities_of
from reelwright.tasks.classify.pooling import Pooling, Spans, disagreement, spans_of
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.trained import Trained
from reelwright.tasks.examples import refuse_data_flags
from reelwright.tasks.inputs import files_read, open_inputs
from reelwright.tasks.table import holding, table_file, write_table

_MOST_READING_THREADS = 8
_CLASSES_NAMED = 20


def predict_all(
    model: Trained, inputs: Data, out: PathLike | None, settings: ViewSettings
) -> tuple[list[Prediction], list[Problem]]:
    model.require_classes()
    refuse_unused(settings, WRITING, out=out)
    model = model.viewed(settings)
    trained_with = {"pool": model.setting("pool"), "background": named_background(model, settings.background)}
    pooling = Pooling.of(model.reading, model.classes, model.multi_label, trained_with)
    if not _has_a_list(inputs):  # In a list with times it also labels the gaps.
        settings = replace(settings, background=None)
    sources = open_inputs(inputs, model.as_in_training(settings))
    refuse_data_flags(settings, sources, model.record)
    read = files_read(model.folder, inputs, settings, itertools.chain(*sources))
    target = table_file(out, read, settings.overwrite)
    return holding(target, lambda: _predict(model, pooling, sources, target, settings.limit))


def named_background(model: Trained, given: str | None) -> str | None:
    """Gives the class that makes no events: the one that is named, or else that of training."""
    name = given or model.setting("background")
    if name is None:
        return None
    found = spelt_as(name, model.classes)
    if given and found not in model.classes:
        some = ", ".join(model.classes[:_CLASSES_NAMED]) + (", ..." if len(model.classes) > _CLASSES_NAMED else "")
        raise UsageError(f"For --background, the model has no class {given!r}. Give one of {some}.")
    return found


def _has_a_list(inputs: Data) -> bool:
    several = inputs if is_several_sources(inputs) else [inputs]
    paths = [Path(one).expanduser() for one in several if isinstance(one, str | os.PathLike)]
    return any(os.path.isfile(path) and file_kind(path) == "list" for path in paths)


def _predict(
    model: Trained, pooling: Pooling, sources: list[Dataset], target: OutputFile | None, limit: int | None
) -> tuple[list[Prediction], list[Problem]]:
    jobs, notes, predictions, pool = [], [], [], model.reading.views.pool
    for source in sources:
        if isinstance(source, Pack):
            tell_differences(source, model.reading.pack)
        else:
            notes += [*source.skipped, *source.warnings]
        how = replace(model.reading, pack=model.reading.pack.framed_as(source.opened_with))
        jobs += [(example.video_source, how) for example in source]
    jobs, threads, untimed = jobs[:limit], min(usable_cores(), _MOST_READING_THREADS), 0
    with closing(map_ahead(_begin, jobs, threads, threads)) as readings, ProgressBar("Predicting", len(jobs)) as bar:
        for read in readings:
            logits = [model.run(model.network.for_pool(pool), *batch).cpu() for batch in read.batches]
            notes += read.notes
            untimed += not read.timed
            if all(note.severity == "warning" for note in read.notes):
                views = probabilities_of(torch.cat(logits), model.multi_label)
                found = pooling(views, read.spans)
                notes += disagreement(read.name, views, read.spans, model.classes)
                predictions.append(Prediction.of(read.name, found, model.classes, model.multi_label))
            bar.advance()
    model.tell_untimed(untimed)
    tell(note for note in dict.fromkeys(notes) if note.severity == "warning")
    if target and predictions:
        write_table(target, predictions, model.multi_label)
    return predictions, [note for note in dict.fromkeys(notes) if note.severity == "error"]


def judge_predictions(predicted: int, problems: list[Problem], skip_bad: bool) -> None:
    if problems and not (skip_bad and predicted):
        advice = "Mend or remove them, or give --skip-bad." if predicted else "Nothing was predicted."
        raise BadVideosError(problems, predicted + len(problems), advice)
    tell(problems)


@contextmanager
def noting_faults(name: str, notes: list[Problem]) -> Iterator[None]:
    """One bad video does not cost the others."""
    try:
        yield
    except VideoError as error:
        notes.append(error.problem)
    except av.FFmpegError as error:
        notes.append(unreadable(name, f"its frames cannot be converted ({error.strerror})").problem)


@dataclass
class _Read:
    """The last three are complete when the batches end."""

    name: str
    batches: Iterator[tuple[Tensor, ...]] = field(init=False)
    timed: bool = True
    spans: Spans | None = None
    notes: list[Problem] = field(default_factory=list)


def _begin(job: tuple[VideoSource, InputSpec]) -> _Read:
    """Opens the video and reads its first views, which are usually all. A long one's are never held together."""
    read = _Read(job[0].name)
    batches = _batches(*job, read)
    read.batches = itertools.chain(list(itertools.islice(batches, 1)), batches)
    return read


def _batches(video_source: VideoSource, reading: InputSpec, read: _Read) -> Iterator[tuple[Tensor, ...]]:
    with noting_faults(video_source.name, read.notes):
        if isinstance(reading, Sequences):
            if (features := video_source.arrays().get("features")) is None:
                raise unreadable(
                    video_source.name, "holds no features, which this model takes", "`reelwright features` makes them."
                )
            require_width(video_source.name, features.shape[1], reading.width)
            yield SequenceBatch.of([torch.tensor(features, dtype=torch.float32)]).inputs
            return
        try:
            with framed(video_source, reading.pack.region, reading.pack.deinterlace).open() as video:
                read.timed, read.notes[:] = video.timed, video.warnings
                read.spans = spans_of(reading, video.timestamps, video.timed)
                yield from ((clips,) for clips in reading.read(video))
        except OSError as error:
            raise unreadable(video_source.name, f"cannot be read ({error.strerror})") from error
