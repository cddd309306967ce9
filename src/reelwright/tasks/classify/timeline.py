"""Labels over time, for long files, cameras and streams."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.opening import Data, is_several_sources
from reelwright.data.packs.cache import tell_differences
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Example
from reelwright.io.errors import Problem, UsageError, video_error
from reelwright.io.files import PathLike
from reelwright.io.interrupts import deferred_interrupts
from reelwright.io.outputs import Outputs
from reelwright.io.progress import ProgressBar, format_count, info
from reelwright.io.redaction import redact_urls
from reelwright.media.streaming import FrameStream, TimedFrames, is_live, stream_live, stream_source
from reelwright.tasks.as_trained import refuse_data_flags
from reelwright.tasks.classify.config import ClassifyPredictConfig
from reelwright.tasks.classify.events import Event, EventFinder, ScoredInterval
from reelwright.tasks.classify.predicting import named_background
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.sliding_window import SlidingWindowClassifier
from reelwright.tasks.classify.timeline_files import (
    EVENT_COLUMNS,
    ROW_SUFFIXES,
    SCORE_COLUMNS,
    Drawing,
    RowWriter,
)
from reelwright.tasks.inputs import files_read, open_inputs
from reelwright.tasks.predictions import Echo, Predictions, collect_problems

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel


@dataclass(frozen=True)
class Job:
    playing: FrameStream
    framing: PackSettings
    drawn: Path | None = None


@dataclass(frozen=True)
class VideoEvents:
    path: str
    events: list[Event]
    output: Path | None
    drawn: Path | None

    def to_dict(self) -> dict[str, Any]:
        files = {"output": self.output and str(self.output), "video": self.drawn and str(self.drawn)}
        return {"path": self.path, "events": list(map(asdict, self.events))} | files

    def cells(self) -> list[str]:
        return []  # its events were printed as they ended


class Timeline:
    """All that can be refused is refused on making it."""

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
        self.problems: list[Problem] = []
        self.out, self._scores = None if out is None else Path(out).expanduser(), config.scores
        if self.out and self.out.suffix.lower() not in ROW_SUFFIXES:
            if self.out.suffix and not self.out.is_dir():
                raise UsageError(f"--out is {self.out}. Give a .jsonl, a .csv or a folder. A video goes in --draw.")
            self.out, self._scores = self.out / "events.jsonl", self._scores or self.out / "scores.csv"
        if self._scores and (self._scores.suffix.lower() not in ROW_SUFFIXES or self._scores == self.out):
            raise UsageError(f"--scores is {self._scores}. Give a .csv or a .jsonl of its own.")
        self._examples: list[Example] = []
        self.jobs = _with_drawings(list(self._open(inputs, config))[: config.limit], config.draw)
        read = files_read(model.folder, inputs, config, self._examples)
        events, scores = (Outputs(f"table of {rows}", read, config.overwrite) for rows in ("events", "scores"))
        self._event_file = events.file(self.out) if self.out else None
        self._score_file = scores.file(self._scores) if self._scores else None
        drawings = Outputs("labelled video", read, config.overwrite)
        self._drawings = {job.drawn: drawings.file(job.drawn) for job in self.jobs if job.drawn}

    def _open(self, inputs: Data, config: ClassifyPredictConfig) -> Iterator[Job]:
        framing = self._model.spec.pack.framed_as(config)
        several = inputs if is_several_sources(inputs) else [inputs]
        streams = [one for one in several if isinstance(one, str) and is_live(one) and not os.path.isfile(one)]
        names = dict(zip(streams, redact_urls(streams), strict=True))
        opened = {
            place: open_inputs(one, config)[0]
            for place, one in enumerate(several)
            if not (isinstance(one, str) and one in names)
        }
        refuse_data_flags(config, opened.values(), self._model.record, ["source_fps"] if streams else [])
        for place, given in enumerate(several):
            if isinstance(given, str) and given in names:
                yield Job(stream_live(given, names[given], source_fps=config.source_fps), framing)
                continue
            source = opened[place]
            own = framing.framed_as(source.opened_with)
            if isinstance(source, Pack):
                tell_differences(source, own)
                own = replace(own, region=None)
            else:
                print_findings(source.warnings)
                self.problems += source.skipped
            for example in source:
                self._examples.append(example)
                playing = stream_source(example.footage, own.deinterlace)
                yield Job(playing, replace(own, deinterlace="never") if playing.deinterlaced else own)

    def run(self, echo: Echo | None) -> Predictions:
        """Return each video's events. Without --out, `echo` gets each as it ends. Ctrl-C ends a live source."""
        self._drawn: list[Path] = []
        self._echo = echo if self.out is None else None
        found = Predictions(problems=self.problems)
        with ExitStack() as files, deferred_interrupts() as stop:
            self._events = RowWriter(self._event_file, EVENT_COLUMNS, (), files)
            self._score_rows = RowWriter(self._score_file, SCORE_COLUMNS, self._model.classes, files)
            for job in self.jobs:
                video = VideoEvents(job.playing.name, [], self.out, job.drawn)
                faults = self._follow(job, partial(self._report, video), stop)
                print_findings(job.playing.warnings)
                found.problems += faults
                if video.events or not faults:
                    found.results.append(video)
                    found.unfinished += bool(faults)
                if stop.is_set():
                    found.interrupted = not (job.playing.live and job is self.jobs[-1])
                    break
        written = [str(rows.target) for rows in (self._events, self._score_rows) if rows.begun]
        written += [format_count(len(self._drawn), "video")] if len(self._drawn) > 1 else map(str, self._drawn)
        if written:
            info(f"Wrote {', '.join(written)}.")
        return found

    def _report(self, video: VideoEvents, event: Event) -> None:
        video.events.append(event)
        try:
            if self._echo:
                self._echo(json.dumps(asdict(event)))
        except BrokenPipeError:  # as after `| head`
            if not (self._score_file or self._drawings):
                raise
            self._echo = None

    def _note_unrepeatable(self, job: Job) -> None:
        """No later command could make the record of a camera again, so none may replace it unasked."""
        for file in (self._event_file, self._score_file, job.drawn and self._drawings[job.drawn]):
            if file:
                file.repeatable = False

    def _score_row(self, name: str, stretch: ScoredInterval) -> dict[str, object]:
        found = Prediction.of(name, stretch.probabilities.round(6), self._model.classes, self._model.multi_label)
        values = name, round(stretch.start, 3), round(stretch.end, 3), found.label, found.probabilities[found.label]
        return dict(zip(SCORE_COLUMNS, values, strict=True)) | {"probabilities": found.probabilities}

    def _follow(self, job: Job, report: Callable[[Event], None], stop: threading.Event) -> list[Problem]:
        """After a fault or a stop, all that was seen is still written."""
        model, config, name, faults = self._model, self._config, job.playing.name, list[Problem]()
        judge = SlidingWindowClassifier(model, job.playing, job.framing, config.every)
        finder = EventFinder(name, model.classes, config.threshold, self._background)

        def end(events: list[Event]) -> None:
            for event in events:
                self._events.write(asdict(event))
                report(event)

        def take(stretches: list[ScoredInterval]) -> None:
            for stretch in stretches:
                if job.playing.live and not job.playing.length_seconds:
                    self._note_unrepeatable(job)
                self._events.begin()
                self._score_rows.write(self._score_row(name, stretch))
                end(finder.add(stretch))
                if drawing:
                    drawing.label(stretch)

        with ExitStack() as files:
            drawn = job.drawn and files.enter_context(self._drawings[job.drawn].locked())
            drawing = drawn and Drawing(drawn, model.classes, config.threshold, files, job.framing.deinterlace)
            with collect_problems(name, faults), closing(_shown(job.playing, config.duration)) as moments:
                for moment in itertools.takewhile(lambda _: not stop.is_set(), moments):
                    stretches = judge.add(moment)
                    if drawing:
                        drawing.add(moment, job.playing.fps, judge.latest)
                    take(stretches)
            take(judge.finish())
            end(finder.finish())
        self._drawn += [job.drawn] if job.drawn and judge.latest is not None else []
        return faults


def _shown(playing: FrameStream, duration: float | None) -> TimedFrames:
    """Its moments up to the duration, with progress."""
    with closing(playing.moments()) as moments, ExitStack() as showing:
        bar, done = None, 0
        for number, moment in enumerate(moments):
            if not playing.timed:
                cause = "has no frame rate, so its events would have no times"
                raise video_error(playing.name, "bad-times", cause, "Give --source-fps.")
            if duration and moment.seconds >= duration - 1e-6:
                return
            if number == 0 and playing.live:
                info(f"Following {playing.name}. Ctrl-C ends it.")
            elif number == 0 and playing.length_seconds:
                bar = showing.enter_context(
                    ProgressBar("Timeline", round(min(playing.length_seconds, duration or math.inf)))
                )
            if bar and moment.seconds >= done + 1:
                bar.advance(int(moment.seconds) - done)
                done = int(moment.seconds)
            yield moment


def _with_drawings(jobs: list[Job], draw: Path | None) -> list[Job]:
    if draw is None:
        return jobs
    if draw.suffix and not draw.is_dir():
        if len(jobs) != 1 or draw.suffix.lower() != ".mp4":
            raise UsageError(f"--draw is {draw}. Give an .mp4 for one video, or a folder.")
        return [replace(jobs[0], drawn=draw)]
    stems = [re.sub(r"[^\w.-]+", "-", Path(job.playing.name).stem)[:100] for job in jobs]
    counts = Counter(stem.casefold() for stem in stems)
    names = [stem if counts[stem.casefold()] == 1 else f"{stem}-{place}" for place, stem in enumerate(stems)]
    return [replace(job, drawn=draw / f"{name}.labelled.mp4") for job, name in zip(jobs, names, strict=True)]
