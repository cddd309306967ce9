"""Defines a whole recording with the events that were labelled in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, Recording
from reelwright.io.errors import Problem
from reelwright.media.video_source import VideoSource

Period = tuple[float, float]
"""A start and an end, in seconds."""


class Annotation(NamedTuple):
    """One labelled event, in seconds from the start of its recording. A point event ends where it starts."""

    label: str
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class AnnotatedRecording:
    recording: Recording
    """Its row of the index, whose pictures are read from `footage`, or its features where they lie."""
    footage: VideoSource
    """The whole recording as the data gave it, with the data's framing."""
    seconds: float
    events: Sequence[Annotation]
    """They are sorted by start, and lie within the recording. Those of one label neither touch nor overlap."""
    unreviewed: Sequence[Period] = ()
    """Nobody looked at these times, which are sorted and apart. All other time without an event is background."""

    def period(self, frames: FrameRange) -> Period:
        """Return the time that a range of its frames takes."""
        times = self.recording.times()
        return float(times[frames.first]), float(times[frames.stop]) if frames.stop < len(times) else self.seconds

    def reviewed(self, period: Period) -> list[Period]:
        """Return the parts of a period that somebody looked at."""
        start, end = period
        edges = [start, *(min(max(edge, start), end) for gap in self.unreviewed for edge in gap), end]
        return [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if first < last]


@dataclass(frozen=True)
class AnnotatedRecordings:
    name: str
    items: Sequence[AnnotatedRecording]
    skipped: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    pack: Pack | None = None
    """This pack holds the items that are videos, in their order."""
