"""Finds the events in recordings, cameras and streams."""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from reelwright.config.data import PackSettings
from reelwright.data.annotations.gathering import gather_recordings
from reelwright.data.checks.findings import print_findings
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.data.sources.dataset import Dataset
from reelwright.io import cache_entries
from reelwright.io.errors import Problem
from reelwright.io.files import PathLike
from reelwright.io.interrupts import deferred_interrupts
from reelwright.io.progress import info
from reelwright.io.redaction import redact_urls
from reelwright.media.container import unreadable
from reelwright.media.streaming import FrameStream, stream_live
from reelwright.media.subclip import apply_framing
from reelwright.media.video_source import VideoSource
from reelwright.tasks.events.config import EventsPredictConfig
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.feature_rows import averaged_rows, feature_recording
from reelwright.tasks.events.features import CachedExtractor, VideoFeatures
from reelwright.tasks.events.outputs.writer import EventOutputs
from reelwright.tasks.events.results import EventPredictions, RecordingEvents
from reelwright.tasks.events.steps import VideoSteps
from reelwright.tasks.events.stream import LiveFinder
from reelwright.tasks.inputs import Inputs, is_the_video
from reelwright.tasks.predictions import Echo, Predictions, collect_problems
from reelwright.tasks.timelines.events import Event
from reelwright.tasks.timelines.reading import frames_with_progress, is_stream

if TYPE_CHECKING:
    from reelwright.tasks.events.model import EventsModel


@dataclass(frozen=True)
class _Job:
    name: str
    framing: PackSettings
    footage: VideoSource | None = None
    live: FrameStream | None = None


class EventSearch:
    """Finds the events in some recordings. The constructor makes every check, so that `run` refuses nothing."""

    def __init__(self, model: EventsModel, inputs: Data, out: PathLike | None, config: EventsPredictConfig) -> None:
        self._model = model
        self._config = config
        self._inputs = inputs
        self._has_table = out is not None
        streams = list(filter(is_stream, each_source(inputs)))
        opened = Inputs(model, inputs, config, is_raw=is_stream, also_used=["source_fps"] if streams else [])
        self._problems = opened.problems
        self._source = opened.datasets[0].name if opened.datasets else ""
        public = dict(zip(streams, redact_urls(streams), strict=True))
        # A list names a recording once for each of its intervals.
        jobs = {job.name: job for source in opened.sources for job in self._jobs_of(source, public)}
        self._jobs = list(jobs.values())[: config.limit]
        self._outputs = EventOutputs(
            None if out is None else Path(out),
            opened.files,
            config.overwrite,
            model.record.classes,
            config.formats or (),
            config.bins,
            [job.name for job in self._jobs],
            draw=config.draw,
            cut=config.cut,
        )

    def _jobs_of(self, source: Dataset | str, public: dict[str, str]) -> Iterator[_Job]:
        framing = self._model.framing.framed_as(self._config)
        if isinstance(source, str):
            yield _Job(public[source], framing, live=stream_live(source, public[source], self._config.source_fps))
            return
        # A list may name recordings with no events, which give no example.
        listed = (
            [one.source for one in gather_recordings(source)]
            if source.interval_lists
            else (one.footage for one in source)
        )
        for footage in map(unwrap_subclip, listed):
            yield _Job(footage.name, framing.framed_as(source.opened_with), footage)

    @cached_property
    def _cached(self) -> CachedExtractor:
        model = self._model
        assert model.module.encoders
        return CachedExtractor(StepExtractor(model.module.encoders, model.hardware), model.spec, self._source)

    def run(self, echo: Echo | None, keep: bool) -> Predictions:
        """With a live source and no --out, `echo` gets each event as it ends. Ctrl-C keeps all that was found."""
        echo = echo if any(job.live for job in self._jobs) and not self._has_table else None
        found = EventPredictions(problems=self._problems, lists_events=not self._has_table, echoed=bool(echo))
        with self._outputs, self._model.explaining_failures():
            for job in self._jobs:
                result = RecordingEvents(job.name)
                errors: list[Problem] = []
                with deferred_interrupts() as stop, collect_problems(job.name, errors):
                    for event in self._search(job, result, stop):
                        if keep or not echo:  # a camera may run for months
                            result.events.append(event)
                        self._outputs.add(job.name, event)
                        if echo:
                            echo(json.dumps(asdict(event)))
                result.events.sort(key=lambda event: event.start)
                if result.seconds:
                    found.results.append(result)
                    has_pictures = self._model.spec.size is not None
                    footage = job.footage and apply_framing(job.footage, None, job.framing.deinterlace)
                    with collect_problems(job.name, errors):
                        self._outputs.finish(
                            job.name,
                            result.events,
                            result.seconds,
                            footage if has_pictures else None,
                            is_whole=not (errors or stop.is_set()),
                        )
                    found.unfinished += bool(errors)
                found.problems += errors
                if stop.is_set():
                    found.interrupted = not (job.live and job is self._jobs[-1])
                    break
        cache_entries.trim()
        found.single = is_the_video(self._inputs, [job.name for job in self._jobs]) or is_stream(self._inputs)
        return found

    def _search(self, job: _Job, result: RecordingEvents, stop: threading.Event) -> Iterator[Event]:
        """Yield the events as they end. A fault is raised after those that came before it."""
        if job.footage and self._model.spec.size is None:
            return self._search_features(job.footage, result)
        if self._model.spec.size is None:
            raise unreadable(job.name, "has pictures, and this model takes features", "Give features.")
        return self._search_live(job, result, stop) if job.live else self._search_video(job, result, stop)

    def _search_features(self, footage: VideoSource, result: RecordingEvents) -> Iterator[Event]:
        spec = self._model.spec
        recording = feature_recording(footage, spec, self._config.duration)
        finder = self._model.finder(result.path)
        for piece in averaged_rows(recording, spec):
            yield from finder.add(piece)
        result.seconds = recording.length / spec.fps
        yield from finder.finish(result.seconds)

    def _search_video(self, job: _Job, result: RecordingEvents, stop: threading.Event) -> Iterator[Event]:
        assert job.footage
        finder = self._model.finder(job.name)
        features = VideoFeatures(self._cached, job.footage, job.framing, duration=self._config.duration, title="Events")
        steps = 0
        with closing(features.pieces(stop)) as pieces:
            for piece in pieces:
                steps += len(piece)
                yield from finder.add(piece)
        result.seconds = min(features.seconds, steps * self._model.spec.seconds)
        yield from finder.finish(result.seconds)
        print_findings(features.stream.warnings)
        features.raise_fault()

    def _search_live(self, job: _Job, result: RecordingEvents, stop: threading.Event) -> Iterator[Event]:
        assert job.live
        model = self._model
        advice = (
            "" if model.record.decoding.lag is not None else " A model that is trained with --causal answers sooner."
        )
        info(f"Each event is reported {model.delay:.3g} s after its end.{advice}")
        live = LiveFinder(model, job.name)
        with closing(frames_with_progress(job.live, self._config.duration)) as frames:
            video = VideoSteps(
                job.live, itertools.takewhile(lambda _: not stop.is_set(), frames), model.spec, job.framing
            )
            for planes in video:
                self._outputs.mark_unrepeatable()
                yield from live.add([planes])
        result.seconds = video.seconds
        yield from live.finder.finish(result.seconds)
        print_findings(job.live.warnings)
        if video.fault:
            raise video.fault
