"""Lays out the report's timelines and its plots of totals, which the template draws as SVG."""

import cmath
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from reelwright.data.annotations.recordings import Period
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.layout import lanes, pixel_spans, round_steps, time_ticks
from reelwright.tasks.events.matching import Segment, Segments
from reelwright.tasks.events.metrics import Timeline

WIDTH = 900
PLOT_SIDE = 300
_POINT_WIDTH = 3
_MAX_DOTS = 1500
_MAX_SHIFT = 11
_GOLDEN_ANGLE = 2.4
"""Equal dots wind outwards by this angle, which packs them evenly."""


class Bars(NamedTuple):
    label: str
    spans: list[tuple[int, int]]


class LanePair(NamedTuple):
    title: str
    truth: list[Bars]
    found: list[Bars]


class TimelineChart(NamedTuple):
    lanes: list[LanePair]
    unreviewed: list[tuple[int, int]]
    ticks: list[tuple[float, str]]

    @property
    def marks(self) -> int:
        bars = (bars for lane in self.lanes for bars in (*lane.truth, *lane.found))
        return len(self.unreviewed) + sum(len(one.spans) for one in bars)


class Dot(NamedTuple):
    label: str
    name: str
    true: float
    found: float


class TotalsPlot(NamedTuple):
    title: str
    dots: list[tuple[Dot, int, int]]
    """Each has its x and y."""
    top: float
    ticks: list[float]


def timeline_chart(
    timeline: Timeline, period: Period, classes: EventClasses, labels: Iterable[str], in_rows: bool
) -> TimelineChart:
    """Lay out the lanes that have anything in this period, in the order of the labels."""
    truth = _bars(timeline.true_segments, period)
    found = _bars(timeline.found_segments, period)
    pairs = [
        LanePair(
            lane.title, *([bars for label, bars in side.items() if label in lane.labels] for side in (truth, found))
        )
        for lane in lanes(classes, (label for label in labels if label in truth or label in found))
    ]
    edges = [period[0], *(edge for part in timeline.reviewed for edge in part), period[1]]
    gaps = [Segment(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
    ticks = time_ticks(period, 10, in_rows)
    return TimelineChart(pairs or [LanePair("", [], [])], pixel_spans(gaps, period, WIDTH), ticks)


def _bars(segments: Segments, period: Period) -> dict[str, Bars]:
    """Return the classes' bars with the rarest last, which is then drawn on top where they share a pixel."""
    seconds = {label: sum(one.length for one in row) for label, row in segments.items()}
    spans = {
        label: pixel_spans(segments[label], period, WIDTH, 1 if seconds[label] else _POINT_WIDTH)
        for label in sorted(segments, key=seconds.__getitem__, reverse=True)
    }
    return {label: Bars(label, row) for label, row in spans.items() if row}


def totals_plots(timelines: Sequence[tuple[str, Timeline]], in_rows: bool) -> list[TotalsPlot]:
    """Plot each named timeline's found time and count of each class against the true ones."""
    times = []
    counts = []
    for name, timeline in timelines:
        for label in timeline.true_segments | timeline.found_segments:
            sides = timeline.true_segments.get(label, []), timeline.found_segments.get(label, [])
            counts.append(Dot(label, name, *map(len, sides)))
            if any(seconds := [sum(one.length for one in side) for side in sides]):
                times.append(Dot(label, name, *seconds))
    plots: Mapping[str, list[Dot]] = {"rows" if in_rows else "seconds": times, "count": counts}
    return [_plot(title, dots) for title, dots in plots.items() if dots]


def _plot(title: str, dots: list[Dot]) -> TotalsPlot:
    top = 1.05 * max(1, *(max(dot.true, dot.found) for dot in dots))
    scale = PLOT_SIDE / top
    equals: Counter[tuple[float, float]] = Counter()
    placed = []
    for dot in dots[:: math.ceil(len(dots) / _MAX_DOTS)]:
        earlier = equals[dot.true, dot.found]
        equals[dot.true, dot.found] += 1
        shift = cmath.rect(min(4 * earlier**0.5, _MAX_SHIFT), earlier * _GOLDEN_ANGLE)
        placed.append((dot, round(dot.true * scale + shift.real), round(PLOT_SIDE - dot.found * scale + shift.imag)))
    return TotalsPlot(title, placed, top, round_steps(0, top, 6))
