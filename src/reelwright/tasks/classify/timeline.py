"""Predicts labels over time, for long files, cameras and streams."""

from __future__ import annotations

import itertools
import json
import math
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import Problem, UsageError
from reelwright.io.files import PathLike
from reelwright.io.interrupts import deferred_interrupts
from reelwright.io.outputs import OutputFile, Outputs
from reelwright.io.progress import format_count, info
from reelwright.io.redaction import redact_urls
from reelwright.media.streaming import FrameStream, stream_live
from reelwright.tasks.classify.config import ClassifyPredictConfig
from reelwright.tasks.classify.predicting import named_background
from reelwright.tasks.classify.predictions import Prediction, require_finite_output
from reelwright.tasks.classify.sliding_window import SlidingWindowClassifier
from reelwright.tasks.inputs import Inputs
from reelwright.tasks.parallel.jobs import VideoJob, VideoResults, WrittenFiles
from reelwright.tasks.parallel.video_map import LIVE, Command, VideoMap
from reelwright.tasks.predictions import Echo, Predictions, collect_problems
from reelwright.tasks.timelines.decoder import ClassRule, Decoding, EventDecoder
from reelwright.tasks.timelines.events import Event, ScoredInterval
from reelwright.tasks.timelines.files import (
    EVENT_COLUMNS,
    ROW_SUFFIXES,
    SCORE_COLUMNS,
    LabelledVideoWriter,
    RowWriter,
)
from reelwright.tasks.timelines.reading import frames_with_progress, is_stream, stream_framed

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel

_LAG_HALF_CLIPS = 3


@dataclass(frozen=True)
class _TimelineJob(VideoJob):
    drawn: OutputFile | None = None

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, FrameStream)

    @property
    def is_endless(self) -> bool:
        """Whether no later command could read it again, so that none may replace its outputs."""
        return self.is_live and not self.source.length_seconds

    def version(self) -> str | None:
        return (version := super().version()) and f"{version} {self.drawn}"


@dataclass(frozen=True)
class VideoEvents:
    path: str
    events: list[Event]
    output: Path | None
    video_path: Path | None

    def to_dict(self) -> dict[str, Any]:
        files = {"output": self.output and str(self.output), "video": self.video_path and str(self.video_path)}
        return {"path": self.path, "events": list(map(asdict, self.events))} | files

    def cells(self) -> list[str]:
        return []  # its events were printed as they ended


class Timeline:
    """Finds the events in some videos. The constructor makes every check, so that `run` refuses nothing."""

    def __init__(
        self, model: ClassifierModel, inputs: Data, out: PathLike | None, config: ClassifyPredictConfig
    ) -> None:
        if (config.crops or 0) > 1 or config.pool == "max":
            raise UsageError("A timeline takes one view at a time. Give --crops 0 or 1, and --pool mean or last.")
        model.clip_spec("--timeline")
        background = named_background(model, config.background)
        as_given = config
        config = config.replace(background=None)
        self._model = model
        self.out, scores_path = _table_paths(out, config.scores)
        streams = list(filter(is_stream, each_source(inputs)))
        opened = Inputs(model, inputs, config, is_raw=is_stream, also_used=["source_fps"] if streams else [])
        self.problems = opened.problems
        stream_names = dict(zip(streams, redact_urls(streams), strict=True))
        jobs = list(_jobs(opened.sources, stream_names, model.framing.framed_as(config), config))[: config.limit]
        read = opened.files
        events, scores = (Outputs(f"table of {rows}", read, config.overwrite) for rows in ("events", "scores"))
        self._event_file = events.file(self.out) if self.out else None
        self._score_file = scores.file(scores_path) if scores_path else None
        if config.draw:
            drawn = Outputs("labelled video", read.resolve(), config.overwrite)
            paths = _video_paths([job.name for job in jobs], config.draw)
            jobs = [replace(job, drawn=drawn.file(path)) for job, path in zip(jobs, paths, strict=True)]
        self.jobs = jobs
        classify = partial(_Classifier, config, background, bool(scores_path))
        command = Command(inputs, out, as_given, [Event, ScoredInterval])
        self._work = VideoMap(model, classify, jobs, "Timeline", command, in_turn=LIVE if streams else None)

    def run(self, echo: Echo | None, keep: bool) -> Predictions:
        """Return each video's events. Without --out, `echo` gets each as it ends. Ctrl-C ends a live source."""
        drawn = []
        self._echo = echo if self.out is None else None
        self._keeps_events = keep or echo is None
        found = Predictions(problems=self.problems)
        with ExitStack() as files, deferred_interrupts() as stop:
            self._events = RowWriter(self._event_file, EVENT_COLUMNS, (), files)
            self._score_rows = RowWriter(self._score_file, SCORE_COLUMNS, self._model.classes, files)
            for results in files.enter_context(self._work.running(stop)):
                job = results.job
                video = VideoEvents(job.name, [], self.out, job.drawn and job.drawn.path)
                if self._write(results, video) and job.drawn:
                    drawn.append(job.drawn)
                print_findings(results.warnings)
                found.problems += results.errors
                if video.events or not results.errors:
                    found.results.append(video)
                    found.unfinished += bool(results.errors)
                if stop.is_set():
                    found.interrupted = not (job.is_live and job is self.jobs[-1])
                    break
        written = [str(rows.target) for rows in (self._events, self._score_rows) if rows.begun]
        written += [format_count(len(drawn), "video")] if len(drawn) > 1 else map(str, drawn)
        if written:
            info(f"Wrote {', '.join(written)}.")
        return found

    def _write(self, results: VideoResults, video: VideoEvents) -> bool:
        """Write one video's rows as they come, and tell whether any of it was classified."""
        classified = False
        for result in results:
            classified = True
            if results.job.is_endless:
                for file in filter(None, (self._event_file, self._score_file)):
                    file.repeatable = False
            self._events.begin()
            if isinstance(result, Event):
                self._report(video, result)
            elif self._score_file:
                self._score_rows.write(self._score_row(video.path, result))
        return classified

    def _report(self, video: VideoEvents, event: Event) -> None:
        self._events.write(asdict(event))
        if not self._keeps_events:  # only the latest is held, as a camera may run for months
            video.events.clear()
        video.events.append(event)
        try:
            if self._echo:
                self._echo(json.dumps(asdict(event)))
        except BrokenPipeError:  # as after `| head`
            if not (self._score_file or video.video_path):
                raise
            self._echo = None

    def _score_row(self, name: str, interval: ScoredInterval) -> dict[str, object]:
        found = Prediction.of(name, interval.probabilities.round(6), self._model.classes, self._model.multi_label)
        values = name, round(interval.start, 3), round(interval.end, 3), found.label, found.probabilities[found.label]
        return dict(zip(SCORE_COLUMNS, values, strict=True)) | {"probabilities": found.probabilities}


def _jobs(
    sources: list[Dataset | str], stream_names: Mapping[str, str], framing: PackSettings, config: ClassifyPredictConfig
) -> Iterator[_TimelineJob]:
    for source in sources:
        if isinstance(source, str):
            stream = stream_live(source, stream_names[source], source_fps=config.source_fps)
            yield _TimelineJob(stream.name, stream, framing)
            continue
        for example in source:
            yield _TimelineJob(example.footage.name, example.footage, framing.framed_as(source.opened_with))


class _Classifier:
    def __init__(
        self, config: ClassifyPredictConfig, background: str | None, every_score: bool, model: ClassifierModel
    ) -> None:
        """Without `every_score`, a video gives only its first interval, which shows that it has begun."""
        self._config = config
        self._every_score = every_score
        self._model = model
        self._columns = [column for column, label in enumerate(model.classes) if label != background]

    def __call__(self, job: _TimelineJob, stop: threading.Event) -> Iterator[object]:
        """Yield a video's intervals, events and problems. After an error or a stop, all that was seen still comes."""
        model = self._model
        config = self._config
        errors: list[Problem] = []
        stream, framing = (job.source, job.framing) if job.is_live else stream_framed(job.source, job.framing)
        classifier = SlidingWindowClassifier(model, stream, framing, config.every)
        labels = [model.classes[column] for column in self._columns]
        decoder = cache(lambda: EventDecoder(job.name, _decoding(labels, config, classifier.per_half_clip)))

        def decoded(intervals: list[ScoredInterval]) -> Iterator[ScoredInterval | Event]:
            for interval in intervals:
                require_finite_output(job.name, interval.probabilities)
                if self._every_score or not interval.start:
                    yield interval
                yield from decoder().add(np.array([interval.end]), interval.probabilities[None, self._columns])
                if job.drawn and writer:
                    job.drawn.repeatable = not job.is_endless
                    writer.label(interval)

        with ExitStack() as files:
            target = job.drawn and files.enter_context(job.drawn.locked())
            writer = target and LabelledVideoWriter(target, model.classes, config.threshold, files, framing.deinterlace)
            sampling = None if writer else model.clip_spec("--timeline").pace
            frames = frames_with_progress(stream, config.duration, sampling=sampling)
            with collect_problems(job.name, errors), closing(frames):
                for timed_frame in itertools.takewhile(lambda _: not stop.is_set(), frames):
                    intervals = classifier.add(timed_frame)
                    if writer:
                        writer.add(timed_frame, stream.fps, classifier.latest)
                    yield from decoded(intervals)
            yield from decoded(classifier.finish())
            yield from decoder().finish()
        yield from (*stream.warnings, *errors)
        if job.drawn and classifier.latest is not None:
            yield WrittenFiles.of([job.drawn.path])


def _decoding(labels: list[str], config: ClassifyPredictConfig, per_half_clip: float) -> Decoding:
    """Return the rules for a classifier. Windows that overlap more say less that is new, so it takes more of them."""
    rules = tuple(
        ClassRule(label, "overlapping", config.threshold, config.smoothing * per_half_clip) for label in labels
    )
    return Decoding(rules, lag=math.ceil(_LAG_HALF_CLIPS * config.smoothing * per_half_clip))


def _table_paths(out: PathLike | None, scores: Path | None) -> tuple[Path | None, Path | None]:
    """Return the files for the events and for the scores. A folder gets both."""
    events = None if out is None else Path(out).expanduser()
    if events and events.suffix.lower() not in ROW_SUFFIXES:
        if events.suffix and not events.is_dir():
            raise UsageError(f"--out is {events}. Give a .jsonl, a .csv or a folder. A video goes in --draw.")
        scores = scores or events / "scores.csv"
        events /= "events.jsonl"
    if scores and (scores.suffix.lower() not in ROW_SUFFIXES or scores == events):
        raise UsageError(f"--scores is {scores}. Give a .csv or a .jsonl of its own.")
    return events, scores


def _video_paths(names: list[str], draw: Path) -> list[Path]:
    if draw.suffix and not draw.is_dir():
        if len(names) != 1 or draw.suffix.lower() != ".mp4":
            raise UsageError(f"--draw is {draw}. Give an .mp4 for one video, or a folder.")
        return [draw]
    stems = [re.sub(r"[^\w.-]+", "-", Path(name).stem)[:100] for name in names]
    counts = Counter(stem.casefold() for stem in stems)
    stems = [stem if counts[stem.casefold()] == 1 else f"{stem}-{place}" for place, stem in enumerate(stems)]
    return [draw / f"{stem}.labelled.mp4" for stem in stems]
