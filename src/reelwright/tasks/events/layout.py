"""Gives what all pictures of timelines share: the classes' colours and lanes, and the axis of time."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reelwright.data.annotations.recordings import Period
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.matching import Segment

_HUES = ("2563eb", "f59e0b", "16a34a", "dc2626", "9333ea", "06b6d4", "ec4899", "92400e", "a3c614", "64748b")
_SHADES = ((0, 0.0), (255, 0.55), (0, 0.45), (255, 0.3))
"""Each further ten classes have the hues mixed with this much of black or white."""
_CLOCK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)


class Lane(NamedTuple):
    """One row of a timeline. Classes that exclude each other share one, which has no title."""

    title: str
    labels: tuple[str, ...]


def class_colours(names: Iterable[str]) -> dict[str, str]:
    """Return each class's colour as #rrggbb. They repeat after 40 classes."""
    colours = (
        "#" + bytes(round(level + (target - level) * amount) for level in bytes.fromhex(hue)).hex()
        for target, amount in _SHADES
        for hue in _HUES
    )
    return dict(zip(names, itertools.cycle(colours)))


def text_colour(background: str) -> str:
    red, green, blue = bytes.fromhex(background[1:])
    return "#1c1917" if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else "#ffffff"


def lanes(classes: EventClasses, labels: Iterable[str]) -> list[Lane]:
    """Return the lanes that these labels need."""
    labels = tuple(labels)
    sharing = classes.exclusive if len(classes.exclusive) > 1 else ()
    shared = tuple(label for label in labels if label in sharing)
    own = [Lane(label, (label,)) for label in labels if label not in sharing]
    return [Lane("", shared), *own] if shared else own


def pixel_spans(segments: Iterable[Segment], period: Period, width: int, at_least: int = 1) -> list[tuple[int, int]]:
    """Return the columns of the segments in a period. Those that meet are joined, so there are never many."""
    start, end = period
    scale = width / ((end - start) or 1)
    spans: list[tuple[int, int]] = []
    for segment in segments:
        if segment.end < start or segment.start > end:
            continue
        left = min(max(0, round((segment.start - start) * scale)), width - at_least)
        right = min(max(left + at_least, round((segment.end - start) * scale)), width)
        if spans and left <= spans[-1][1]:
            left = spans.pop()[0]
        spans.append((left, right))
    return spans


def round_steps(start: float, end: float, count: int, preferred: Sequence[float] = ()) -> list[float]:
    """Return round numbers from `start` to `end`, with at most `count` steps between them."""
    decimal = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    step = next(step for step in itertools.chain(preferred, decimal) if step * count >= end - start)
    return [round(step * n, 3) for n in range(math.ceil(start / step), math.floor(end / step + 1e-9) + 1)]


def time_ticks(period: Period, count: int, in_rows: bool = False) -> list[tuple[float, str]]:
    """Return the marks of an axis: each one's place from 0 to 1, and its text."""
    start, end = period
    times = round_steps(start, end, count, () if in_rows else _CLOCK_STEPS)
    return [((time - start) / ((end - start) or 1), format_time(time, in_rows)) for time in times]


def format_time(seconds: float, in_rows: bool = False) -> str:
    """Return a time as 1:05, 1:05.5 or 2:01:05, or as the number of a row."""
    if in_rows:
        return f"{seconds:,.0f}"
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    rest = f"{tenths / 10:04.1f}".removesuffix(".0")
    return f"{hours}:{minutes:02}:{rest}" if hours else f"{minutes}:{rest}"
