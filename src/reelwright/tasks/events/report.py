"""Renders the report's sections for events: the scores, the timelines, the totals and the worst mistakes."""

import itertools
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from reelwright.data.annotations.recordings import AnnotatedRecording, Period
from reelwright.data.packs.recordings import FrameRange, PackedRecording
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.engine.job import Outcome
from reelwright.io.errors import VideoError
from reelwright.io.progress import format_duration
from reelwright.io.tables import format_score
from reelwright.media.drawing.sheets import fit_size
from reelwright.media.writing import animated_webp
from reelwright.tasks.events import wording
from reelwright.tasks.events.layout import class_colours, format_time, text_colour
from reelwright.tasks.events.matching import Segment, Segments
from reelwright.tasks.events.measures import HEADLINE_OVERLAP, share
from reelwright.tasks.events.metrics import MatchCounts, Timeline
from reelwright.tasks.events.report_charts import PLOT_SIDE, WIDTH, TimelineChart, timeline_chart, totals_plots
from reelwright.tasks.events.scorer import EventScorer
from reelwright.tasks.events.verdicts import Verdict, Verdicts, judge
from reelwright.tasks.timelines.events import Event

_MAX_TIMELINES = 20
_MAX_LANES = 100
_MAX_MARKS = 20_000
_CLOSE_UP_EVENTS = 40
_MISTAKES_SHOWN = 8
_CLIP_SIDE = 256
_CLIP_FPS = 8
_CLIP_FRAMES = 24
_MIN_CLIP_SECONDS = 2.0


@dataclass(frozen=True)
class _Scored:
    name: str
    annotated: AnnotatedRecording
    period: Period
    timeline: Timeline
    counts: MatchCounts
    verdicts: Verdicts

    @property
    def in_rows(self) -> bool:
        return self.annotated.recording.fps is None

    @property
    def errors(self) -> int:
        return self.counts.false_positives + self.counts.false_negatives

    @property
    def error_share(self) -> float:
        """This is 1 less the F1, and 0 where there was nothing to find and nothing was found."""
        return share(self.errors, self.errors + 2 * self.counts.true_positives)


class ShownTimeline(NamedTuple):
    name: str
    counts: MatchCounts
    f1: float
    chart: TimelineChart
    close_up: TimelineChart | None


class Mistake(NamedTuple):
    label: str
    name: str
    when: str
    confidence: float
    instead: str | None
    """The label that the other side has for most of that time."""
    webp: bytes | None


def report_sections(outcome: Outcome[FrameRange, list[Event]], scorer: EventScorer) -> Markup:
    metrics = outcome.record.metrics
    if not metrics:
        return Markup()
    shared = os.path.commonprefix([item.recording.name for item in outcome.results])  # noqa: RUF071 (some are URLs)
    folder = shared[: max(map(shared.rfind, "/\\")) + 1]
    scored = []
    for item, found in outcome.results.items():
        if (timeline := scorer.timeline(item, found)).reviewed:
            counts = timeline.counts(HEADLINE_OVERLAP, scorer.tolerance)
            verdicts = judge(timeline, scorer.tolerance)
            name = item.recording.name.removeprefix(folder)
            annotated = scorer.annotated[item.recording]
            scored.append(_Scored(name, annotated, scorer.period(item), timeline, counts, verdicts))
    scored.sort(key=lambda one: (-one.error_share, -one.errors, one.name))
    labels = list(metrics["per_class"])
    in_rows = wording.counts_rows(metrics)
    exclusive = scorer.classes.exclusive
    misses = _worst([(one, miss) for one in scored for miss in one.verdicts.misses], lambda miss: miss.length)
    alarms = _worst([(one, alarm) for one in scored for alarm in one.verdicts.false_alarms], lambda a: a.confidence)
    return outcome.render(
        __file__,
        rows=wording.score_rows(metrics, detailed=False),
        counts=wording.counts_text(metrics),
        cautions=[caution for caution in wording.cautions(metrics) if caution not in outcome.record.cautions],
        has_intervals=wording.has_intervals(metrics),
        colours=class_colours(labels),
        text_colour=text_colour,
        figure=format_score,
        duration=(lambda rows: f"{rows:,.0f} rows") if in_rows else format_duration,
        width=WIDTH,
        side=PLOT_SIDE,
        timelines=list(_timelines(scored, scorer, labels)),
        scored=len(scored),
        plots=totals_plots([(one.name, one.timeline) for one in scored], in_rows),
        misses=[_mistake(one, verdict, one.timeline.found_segments, exclusive) for one, verdict in misses],
        false_alarms=[_mistake(one, verdict, one.timeline.true_segments, exclusive) for one, verdict in alarms],
    )


def _timelines(scored: Sequence[_Scored], scorer: EventScorer, labels: Sequence[str]) -> Iterator[ShownTimeline]:
    """Yield the first timelines, until the page is full."""
    marks = lanes = 0
    for one in scored[:_MAX_TIMELINES]:
        chart = timeline_chart(one.timeline, one.period, scorer.classes, labels, one.in_rows)
        period = _close_up(one)
        close_up = timeline_chart(one.timeline, period, scorer.classes, labels, one.in_rows) if period else None
        yield ShownTimeline(one.name, one.counts, 1 - one.error_share, chart, close_up)
        marks += sum(part.marks for part in (chart, close_up) if part)
        lanes += sum(len(part.lanes) for part in (chart, close_up) if part)
        if marks > _MAX_MARKS or lanes > _MAX_LANES:
            return


def _close_up(one: _Scored) -> Period | None:
    """Return the period with the most mistakes, if the events are too small to be seen in the whole."""
    start, end = one.period
    sides = one.timeline.true_segments, one.timeline.found_segments
    lengths = [segment.length for side in sides for row in side.values() for segment in row]
    wrong = [*one.verdicts.misses, *(verdict for verdict in one.verdicts.found if not verdict.matched)]
    if not wrong:
        return None
    span = _CLOSE_UP_EVENTS * statistics.median(
        [length for length in lengths if length] or [(end - start) / len(lengths)]
    )
    if span > (end - start) / 4:
        return None
    times = np.sort([verdict.segment.start for verdict in wrong])
    first = times[np.argmax(np.searchsorted(times, times + 0.9 * span) - np.arange(len(times)))]
    first = float(np.clip(first - 0.05 * span, start, end - span))
    return first, first + span


def _worst(cases: list[tuple[_Scored, Verdict]], severity: Callable[[Segment], float]) -> list[tuple[_Scored, Verdict]]:
    """Return the worst of each class in turn, so that one class does not take every place."""
    cases.sort(key=lambda case: -severity(case[1].segment))
    seen: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(cases, key=lambda case: next(seen[case[1].label]))[:_MISTAKES_SHOWN]


def _mistake(one: _Scored, verdict: Verdict, other_side: Segments, exclusive: Sequence[str]) -> Mistake:
    start, end, confidence = verdict.segment
    when = " to ".join(format_time(time, one.in_rows) for time in dict.fromkeys((start, end)))
    shared = {
        label: sum(max(0, min(end, other.end) - max(start, other.start)) for other in other_side.get(label, []))
        for label in (exclusive if verdict.label in exclusive else [verdict.label])
    }
    instead = next((label for label, seconds in shared.items() if seconds > (end - start) / 2), None)
    return Mistake(verdict.label, one.name, when, confidence, instead, _clip(one.annotated, start, end))


def _clip(annotated: AnnotatedRecording, start: float, end: float) -> bytes | None:
    """Return a period as an animation: at its own speed if it is short, and otherwise faster."""
    recording = annotated.recording
    if not isinstance(recording, PackedRecording):
        return None
    margin = max(0, _MIN_CLIP_SECONDS - (end - start)) / 2
    count = min(_CLIP_FRAMES, round((end - start + 2 * margin) * _CLIP_FPS))
    times = np.linspace(start - margin, end + margin, count, endpoint=False)
    indices = (np.searchsorted(recording.times(), times, side="right") - 1).clip(0)
    distinct, places = np.unique(indices, return_inverse=True)
    try:
        with unwrap_subclip(annotated.footage).open() as video:
            decoded = video.planar(distinct.tolist(), recording.pack.settings)
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in decoded], dtype=np.uint8)
    except VideoError:  # a file that was moved during training costs only its picture
        return None
    size = fit_size(frames, min(_CLIP_SIDE, max(recording.size)))
    small = [np.asarray(Image.fromarray(frame).resize(size)) for frame in frames]
    return animated_webp([small[place] for place in places], _CLIP_FPS)
