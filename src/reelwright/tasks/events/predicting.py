"""Finds the events in recordings, cameras and streams."""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from reelwright.data.annotations.gathering import gather_recordings
from reelwright.data.checks.findings import print_findings
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.data.sources.dataset import Dataset
from reelwright.io import cache_entries
from reelwright.io.errors import Problem
from reelwright.io.files import PathLike
from reelwright.io.interrupts import deferred_interrupts, immediate_interrupts
from reelwright.io.progress import info
from reelwright.io.redaction import redact_urls
from reelwright.media.container import unreadable
from reelwright.media.streaming import FrameStream, stream_live
from reelwright.media.subclip import apply_framing
from reelwright.tasks.events.config import EventsPredictConfig
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.feature_rows import averaged_rows, feature_recording
from reelwright.tasks.events.features import CachedExtractor, VideoFeatures
from reelwright.tasks.events.outputs.writer import EventOutputs
from reelwright.tasks.events.results import EventPredictions, RecordingEvents
from reelwright.tasks.events.steps import VideoSteps
from reelwright.tasks.events.stream import LiveFinder
from reelwright.tasks.inputs import Inputs, is_the_video
from reelwright.tasks.parallel.jobs import VideoJob, VideoResults
from reelwright.tasks.parallel.video_map import LIVE, Command, VideoMap
from reelwright.tasks.predictions import Echo, Predictions, collect_problems
from reelwright.tasks.timelines.events import Event
from reelwright.tasks.timelines.reading import frames_with_progress, is_stream

if TYPE_CHECKING:
    from reelwright.tasks.events.model import EventsModel

_Found = Iterator[Event | float | Problem]
"""A recording's events, then the seconds that were searched, and then its warnings."""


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
        search = partial(_Search, config, opened.datasets[0].name if opened.datasets else "")
        command = Command(inputs, out, config, [Event])
        in_turn = LIVE if streams else None
        self._work = VideoMap(model, search, self._jobs, "Events", command, in_turn=in_turn, spreads_batches=True)

    def _jobs_of(self, source: Dataset | str, public: dict[str, str]) -> Iterator[VideoJob]:
        framing = self._model.framing.framed_as(self._config)
        if isinstance(source, str):
            yield VideoJob(public[source], stream_live(source, public[source], self._config.source_fps), framing)
            return
        # A list may name recordings with no events, which give no example.
        listed = (
            [one.source for one in gather_recordings(source)]
            if source.interval_lists
            else (one.footage for one in source)
        )
        for footage in map(unwrap_subclip, listed):
            yield VideoJob(footage.name, footage, framing.framed_as(source.opened_with))

    def run(self, echo: Echo | None, keep: bool) -> Predictions:
        """With a live source and no --out, `echo` gets each event as it ends. Ctrl-C keeps all that was found."""
        echo = echo if any(map(_is_live, self._jobs)) and not self._has_table else None
        found = EventPredictions(problems=self._problems, lists_events=not self._has_table, echoed=bool(echo))
        with deferred_interrupts() as stop, self._work.running(stop) as recordings, self._outputs:
            for results in recordings:
                job = results.job
                result = self._collect(results, echo, keep)
                print_findings(results.warnings)
                if result.seconds:
                    found.results.append(result)
                    has_pictures = self._model.spec.size is not None and not _is_live(job)
                    footage = apply_framing(job.source, None, job.framing.deinterlace) if has_pictures else None
                    is_whole = not (results.errors or stop.is_set())
                    with immediate_interrupts(), collect_problems(job.name, results.errors):
                        self._outputs.finish(job.name, result.events, result.seconds, footage, is_whole)
                    found.unfinished += bool(results.errors)
                found.problems += results.errors
                if stop.is_set():
                    found.interrupted = not (_is_live(job) and job is self._jobs[-1])
                    break
        cache_entries.trim()
        found.single = is_the_video(self._inputs, [job.name for job in self._jobs]) or is_stream(self._inputs)
        return found

    def _collect(self, results: VideoResults, echo: Echo | None, keep: bool) -> RecordingEvents:
        """Write and echo a recording's events as they come."""
        recording = RecordingEvents(results.job.name)
        for result in results:
            if _is_live(results.job):
                self._outputs.mark_unrepeatable()
            if not isinstance(result, Event):
                recording.seconds = result
                continue
            if keep or not echo:  # a camera may run for months
                recording.events.append(result)
            self._outputs.add(recording.path, result)
            if echo:
                echo(json.dumps(asdict(result)))
        recording.events.sort(key=lambda event: event.start)
        return recording


def _is_live(job: VideoJob) -> bool:
    return isinstance(job.source, FrameStream)


class _Search:
    def __init__(self, config: EventsPredictConfig, source: str, model: EventsModel) -> None:
        """`source` names the data, as `reelwright cache` shows it."""
        self._duration = config.duration
        self._source = source
        self._model = model

    @cached_property
    def _cached(self) -> CachedExtractor:
        model = self._model
        assert model.module.encoders
        return CachedExtractor(StepExtractor(model.module.encoders, model.hardware), model.spec, self._source)

    def __call__(self, job: VideoJob, stop: threading.Event) -> _Found:
        """Yield the events as they end. A fault is raised after those that came before it."""
        takes_features = self._model.spec.size is None
        if takes_features and _is_live(job):
            raise unreadable(job.name, "has pictures, and this model takes features", "Give features.")
        search = self._in_features if takes_features else self._in_stream if _is_live(job) else self._in_video
        with self._model.explaining_failures():
            yield from search(job, stop)

    def _in_features(self, job: VideoJob, stop: threading.Event) -> _Found:
        spec = self._model.spec
        recording = feature_recording(job.source, spec, self._duration)
        finder = self._model.finder(job.name)
        for piece in averaged_rows(recording, spec):
            yield from finder.add(piece)
        seconds = recording.length / spec.fps
        yield from finder.finish(seconds)
        yield seconds

    def _in_video(self, job: VideoJob, stop: threading.Event) -> _Found:
        finder = self._model.finder(job.name)
        features = VideoFeatures(self._cached, job.source, job.framing, duration=self._duration, title="Events")
        steps = 0
        with closing(features.pieces(stop)) as pieces:
            for piece in pieces:
                steps += len(piece)
                yield from finder.add(piece)
        seconds = min(features.seconds, steps * self._model.spec.seconds)
        yield from finder.finish(seconds)
        yield seconds
        yield from features.stream.warnings
        features.raise_fault()

    def _in_stream(self, job: VideoJob, stop: threading.Event) -> _Found:
        model = self._model
        stream: FrameStream = job.source
        advice = (
            "" if model.record.decoding.lag is not None else " A model that is trained with --causal answers sooner."
        )
        info(f"Each event is reported {model.delay:.3g} s after its end.{advice}")
        live = LiveFinder(model, job.name)
        with closing(frames_with_progress(stream, self._duration)) as frames:
            wanted = itertools.takewhile(lambda _: not stop.is_set(), frames)
            video = VideoSteps(stream, wanted, model.spec, job.framing)
            for planes in video:
                yield from live.add([planes])
        if video.seconds:
            yield from live.finder.finish(video.seconds)
            yield video.seconds
        yield from stream.warnings
        if video.fault:
            raise video.fault
