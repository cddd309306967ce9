"""Places a recording's rows on its own clock, as events and as time that nobody reviewed."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from reelwright.data.annotations.gathering import Row
from reelwright.data.annotations.recordings import AnnotatedRecording, Annotation, Period
from reelwright.data.packs.recordings import PackedRecording, Recording
from reelwright.media.subclip import Span
from reelwright.media.video_source import VideoSource

_TOUCHING_SECONDS = 1e-6


class Clock:
    """Turns a recording's frame numbers into seconds. Past its last frame, it goes on at the recording's rate."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        rate = recording.fps
        if rate is None and isinstance(recording, PackedRecording):
            rate = recording.pack[recording.row : recording.row + 1].column("fps")[0]
        self.step = 1 / (rate or 1)
        times = recording.times()
        self._edges = np.append(times, round(times[-1] + self.step, 9))
        self.seconds = float(self._edges[-1])

    def period(self, span: Span | None) -> Period:
        """Return a span's start and end in seconds, which may lie past the recording's end."""
        if span is None:
            return 0.0, self.seconds
        start, end = map(self._time if span.in_frames else float, (span.start, span.end))
        return start, max(start, self.seconds) if end == math.inf else end

    def _time(self, frame: float) -> float:
        length = self.recording.length
        if frame > length:
            return self.seconds + (frame - length) * self.step
        return float(self._edges[math.ceil(frame)])


def merge_periods(periods: Iterable[Period]) -> list[Period]:
    """Return the periods in order, with those that touch or overlap made one."""
    merged: list[Period] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1] + _TOUCHING_SECONDS:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def place_rows(rows: Sequence[Row], clock: Clock, footage: VideoSource) -> AnnotatedRecording:
    """Return the recording with its events. What lies past its end, or wholly in unreviewed time, is left out."""
    by_label = defaultdict(list)
    gaps = []
    for row in rows:
        start, end = clock.period(row.span)
        period = (min(start, clock.seconds), min(end, clock.seconds))
        if row.unreviewed:
            gaps.append(period)
        elif not is_outside((start, end), clock):
            for label in row.labels:
                by_label[label].append(period)
    if all(row.origin.per_frame for row in rows):
        gaps.append((max(clock.period(row.span)[1] for row in rows), clock.seconds))
    unreviewed = merge_periods((start, end) for start, end in gaps if end - start > _TOUCHING_SECONDS)
    events = [
        Annotation(label, *period)
        for label, periods in by_label.items()
        for period in merge_periods(periods)
        if not _is_within(period, unreviewed)
    ]
    events.sort(key=lambda event: (event.start, event.end, event.label))
    return AnnotatedRecording(clock.recording, footage, clock.seconds, events, unreviewed)


def is_outside(period: Period, clock: Clock) -> bool:
    """Return whether none of the period lies in the recording. A point may stand at its very end."""
    start, end = period
    return start > clock.seconds + clock.step if start == end else start >= clock.seconds


def _is_within(period: Period, gaps: Sequence[Period]) -> bool:
    start, end = period
    before = bisect.bisect_right(gaps, (start, math.inf))
    return before > 0 and start < gaps[before - 1][1] and end <= gaps[before - 1][1]
