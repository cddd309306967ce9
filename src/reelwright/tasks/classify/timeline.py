"""Predicts labels over time, for long files, cameras and streams."""

from __future__ import annotations

import functools
import itertools
import json
import math
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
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
from reelwright.io.outputs import Outputs
from reelwright.io.progress import format_count, info
from reelwright.io.redaction import redact_urls
from reelwright.media.streaming import FrameStream, stream_live
from reelwright.tasks.classify.config import ClassifyPredictConfig
from reelwright.tasks.classify.predicting import named_background
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.sliding_window import SlidingWindowClassifier
from reelwright.tasks.inputs import Inputs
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
class _TimelineJob:
    stream: FrameStream
    framing: PackSettings
    video_path: Path | None = None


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
        self._background = named_background(model, config.background)
        config = config.replace(background=None)
        self._model = model
        self._config = config
        self.out, scores_path = _table_paths(out, config.scores)
        streams = list(filter(is_stream, each_source(inputs)))
        opened = Inputs(model, inputs, config, is_raw=is_stream, also_used=["source_fps"] if streams else [])
        self.problems = opened.problems
        jobs = self._jobs(opened.sources, dict(zip(streams, redact_urls(streams), strict=True)))
        self.jobs = _assign_output_videos(list(jobs)[: config.limit], config.draw)
        read = opened.files
        events, scores = (Outputs(f"table of {rows}", read, config.overwrite) for rows in ("events", "scores"))
        self._event_file = events.file(self.out) if self.out else None
        self._score_file = scores.file(scores_path) if scores_path else None
        video_outputs = Outputs("labelled video", read, config.overwrite)
        self._video_files = {job.video_path: video_outputs.file(job.video_path) for job in self.jobs if job.video_path}

    def _jobs(self, sources: list[Dataset | str], stream_names: Mapping[str, str]) -> Iterator[_TimelineJob]:
        config = self._config
        framing = self._model.framing.framed_as(config)
        for source in sources:
            if isinstance(source, str):
                yield _TimelineJob(stream_live(source, stream_names[source], source_fps=config.source_fps), framing)
                continue
            for example in source:
                yield _TimelineJob(*stream_framed(example.footage, framing.framed_as(source.opened_with)))

    def run(self, echo: Echo | None, keep: bool) -> Predictions:
        """Return each video's events. Without --out, `echo` gets each as it ends. Ctrl-C ends a live source."""
        self._written_videos: list[Path] = []
        self._echo = echo if self.out is None else None
        self._keeps_events = keep or echo is None
        found = Predictions(problems=self.problems)
        with ExitStack() as files, deferred_interrupts() as stop:
            self._events = RowWriter(self._event_file, EVENT_COLUMNS, (), files)
            self._score_rows = RowWriter(self._score_file, SCORE_COLUMNS, self._model.classes, files)
            for job in self.jobs:
                video = VideoEvents(job.stream.name, [], self.out, job.video_path)
                errors = self._classify(job, video, stop)
                print_findings(job.stream.warnings)
                found.problems += errors
                if video.events or not errors:
                    found.results.append(video)
                    found.unfinished += bool(errors)
                if stop.is_set():
                    found.interrupted = not (job.stream.live and job is self.jobs[-1])
                    break
        written = [str(rows.target) for rows in (self._events, self._score_rows) if rows.begun]
        videos = self._written_videos
        written += [format_count(len(videos), "video")] if len(videos) > 1 else map(str, videos)
        if written:
            info(f"Wrote {', '.join(written)}.")
        return found

    def _report(self, video: VideoEvents, events: list[Event]) -> None:
        for event in events:
            self._events.write(asdict(event))
            if not self._keeps_events:  # only the latest is held, as a camera may run for months
                video.events.clear()
            video.events.append(event)
            try:
                if self._echo:
                    self._echo(json.dumps(asdict(event)))
            except BrokenPipeError:  # as after `| head`
                if not (self._score_file or self._video_files):
                    raise
                self._echo = None

    def _mark_unrepeatable(self, job: _TimelineJob) -> None:
        """Mark the outputs as unrepeatable. No later command could record a camera again, so none may replace them."""
        for file in (self._event_file, self._score_file, job.video_path and self._video_files[job.video_path]):
            if file:
                file.repeatable = False

    def _score_row(self, name: str, interval: ScoredInterval) -> dict[str, object]:
        found = Prediction.of(name, interval.probabilities.round(6), self._model.classes, self._model.multi_label)
        values = name, round(interval.start, 3), round(interval.end, 3), found.label, found.probabilities[found.label]
        return dict(zip(SCORE_COLUMNS, values, strict=True)) | {"probabilities": found.probabilities}

    def _classify(self, job: _TimelineJob, video: VideoEvents, stop: threading.Event) -> list[Problem]:
        """Classify one video and return its errors. After an error or a stop, all that was seen is still written."""
        model = self._model
        config = self._config
        name = job.stream.name
        errors: list[Problem] = []
        classifier = SlidingWindowClassifier(model, job.stream, job.framing, config.every)
        columns = [column for column, label in enumerate(model.classes) if label != self._background]
        labels = [model.classes[column] for column in columns]
        decoder = functools.cache(lambda: EventDecoder(name, _decoding(labels, config, classifier.per_half_clip)))

        def write_intervals(intervals: list[ScoredInterval]) -> None:
            for interval in intervals:
                if job.stream.live and not job.stream.length_seconds:
                    self._mark_unrepeatable(job)
                self._events.begin()
                self._score_rows.write(self._score_row(name, interval))
                self._report(video, decoder().add(np.array([interval.end]), interval.probabilities[None, columns]))
                if writer:
                    writer.label(interval)

        with ExitStack() as files:
            target = job.video_path and files.enter_context(self._video_files[job.video_path].locked())
            writer = target and LabelledVideoWriter(
                target, model.classes, config.threshold, files, job.framing.deinterlace
            )
            sampling = None if writer else model.clip_spec("--timeline").pace
            with (
                collect_problems(name, errors),
                closing(frames_with_progress(job.stream, config.duration, sampling=sampling)) as timed_frames,
            ):
                for timed_frame in itertools.takewhile(lambda _: not stop.is_set(), timed_frames):
                    intervals = classifier.add(timed_frame)
                    if writer:
                        writer.add(timed_frame, job.stream.fps, classifier.latest)
                    write_intervals(intervals)
            write_intervals(classifier.finish())
            self._report(video, decoder().finish())
        if job.video_path and classifier.latest is not None:
            self._written_videos.append(job.video_path)
        return errors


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


def _assign_output_videos(jobs: list[_TimelineJob], draw: Path | None) -> list[_TimelineJob]:
    if draw is None:
        return jobs
    if draw.suffix and not draw.is_dir():
        if len(jobs) != 1 or draw.suffix.lower() != ".mp4":
            raise UsageError(f"--draw is {draw}. Give an .mp4 for one video, or a folder.")
        return [replace(jobs[0], video_path=draw)]
    stems = [re.sub(r"[^\w.-]+", "-", Path(job.stream.name).stem)[:100] for job in jobs]
    counts = Counter(stem.casefold() for stem in stems)
    names = [stem if counts[stem.casefold()] == 1 else f"{stem}-{place}" for place, stem in enumerate(stems)]
    return [replace(job, video_path=draw / f"{name}.labelled.mp4") for job, name in zip(jobs, names, strict=True)]
