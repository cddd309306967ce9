"""Sums up found events for each recording and class, as behaviour labs report them."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from reelwright.tasks.events.matching import Segment
from reelwright.tasks.events.outputs.found import FoundEvents, list_path

_FIGURES = ("count", "total_seconds", "mean_seconds", "latency_seconds")
TOTAL_COLUMNS = ("path", "label", *_FIGURES, "recording_seconds")
BIN_COLUMNS = ("path", "label", "bin_start", "bin_end", *_FIGURES)


def total_rows(recordings: Iterable[FoundEvents], labels: Sequence[str]) -> Iterator[list[object]]:
    for found in recordings:
        path = list_path(found.name)
        for label in labels:
            yield [path, label, *_figures(found.segments.get(label, []), 0, math.inf), round(found.seconds, 3)]


def bin_rows(recordings: Iterable[FoundEvents], labels: Sequence[str], bin_seconds: float) -> Iterator[list[object]]:
    """Yield the totals by time bin. The last bin ends with the recording, and takes an event at its very end."""
    for found in recordings:
        path = list_path(found.name)
        count = max(1, math.ceil(round(round(found.seconds, 3) / bin_seconds, 6)))
        for label in labels:
            for number in range(count):
                start, end = (round(edge * bin_seconds, 6) for edge in (number, number + 1))
                figures = _figures(found.segments.get(label, []), start, end if number + 1 < count else math.inf)
                yield [path, label, start, min(end, round(found.seconds, 3)), *figures]


def _figures(segments: Sequence[Segment], start: float, end: float) -> list[object]:
    """An event counts, with its whole length, where it starts. Its time is shared among the periods that it reaches."""
    first, stop = (bisect_left(segments, edge, key=attrgetter("start")) for edge in (start, end))
    total = sum(max(0.0, min(one.end, end) - max(one.start, start)) for one in segments[max(0, first - 1) : stop])
    if not (starting := segments[first:stop]):
        return [0, round(total, 3), "", ""]
    mean = sum(one.length for one in starting) / len(starting)
    return [len(starting), *(round(seconds, 3) for seconds in (total, mean, starting[0].start - start))]
