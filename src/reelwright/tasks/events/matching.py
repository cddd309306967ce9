"""Pairs the found events of one class with the true ones."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from reelwright.data.annotations.recordings import Annotation, Period
from reelwright.tasks.timelines.events import Event

EPSILON = 1e-9
"""Rounding must not decide whether a limit is reached."""
_RESOLUTION_SECONDS = 0.001
"""Found times are rounded to this."""


class Segment(NamedTuple):
    start: float
    end: float
    confidence: float = 1.0

    @property
    def length(self) -> float:
        return self.end - self.start


Segments = dict[str, list[Segment]]
"""Each label's segments are sorted, and neither touch nor overlap."""


class Candidate(NamedTuple):
    """A true event that a found one may stand for."""

    place: int
    overlap: float
    """The intersection over the union, or infinity for a point within the tolerance, which suits any overlap."""
    distance: float = 0.0


def segments_by_label(events: Iterable[Annotation | Event], reviewed: Sequence[Period] | None = None) -> Segments:
    """Join the events of one label that touch, and keep their parts that lie in the reviewed periods."""
    joined: Segments = {}
    for event in sorted(events, key=attrgetter("start")):
        segments = joined.setdefault(event.label, [])
        confidence = event.confidence if isinstance(event, Event) else 1.0
        if segments and event.start <= (last := segments[-1]).end + EPSILON:
            segments[-1] = Segment(last.start, max(last.end, event.end), max(last.confidence, confidence))
        else:
            segments.append(Segment(event.start, event.end, confidence))
    if reviewed is None:
        return joined
    clipped = {label: [part for one in segments for part in _clip(one, reviewed)] for label, segments in joined.items()}
    return {label: segments for label, segments in clipped.items() if segments}


def _clip(segment: Segment, reviewed: Sequence[Period]) -> Iterator[Segment]:
    first = bisect_left(reviewed, segment.start, key=itemgetter(1))
    for start, end in reviewed[first : bisect_right(reviewed, segment.end, key=itemgetter(0))]:
        part = Segment(max(start, segment.start), min(end, segment.end), segment.confidence)
        if part == segment or part.length > _RESOLUTION_SECONDS:
            yield part


def find_candidates(truth: Sequence[Segment], found: Sequence[Segment], tolerance: float) -> list[list[Candidate]]:
    """Return for each found event the true ones that it may stand for, in the order of time.

    If either of a pair is a point, their middles must lie within the tolerance.
    """
    starts = [segment.start for segment in truth]
    ends = [segment.end for segment in truth]
    reach = tolerance + EPSILON
    candidates = []
    for start, end, _ in found:
        near = []
        for place in range(bisect_left(ends, start - reach), bisect_right(starts, end + reach)):
            true_start, true_end = starts[place], ends[place]
            if start == end or true_start == true_end:
                if (distance := abs(start + end - true_start - true_end) / 2) <= reach:
                    near.append(Candidate(place, math.inf, distance))
            elif (shared := min(end, true_end) - max(start, true_start)) > 0:
                near.append(Candidate(place, shared / (max(end, true_end) - min(start, true_start))))
        candidates.append(near)
    return candidates


def match_in_time(candidates: Sequence[Sequence[Candidate]], overlap: float) -> dict[int, Candidate]:
    """Return the true event of each found one that has any, by the found one's place, as segmental F1 pairs them.

    An interval has one try, at the true one that it overlaps most. A point takes the earliest that is free, which
    makes as many pairs as there can be.
    """
    owners: dict[int, tuple[int, Candidate]] = {}
    for place, near in enumerate(candidates):
        intervals = [one for one in near if overlap - EPSILON <= one.overlap < math.inf]
        if intervals:
            best = max(intervals, key=lambda one: round(one.overlap / EPSILON))
            if best.place not in owners or owners[best.place][1].overlap < best.overlap:
                owners[best.place] = place, best
        elif free := [one for one in near if one.overlap == math.inf and one.place not in owners]:
            owners[free[0].place] = place, free[0]
    return dict(owners.values())


def match_by_confidence(
    candidates: Sequence[Sequence[Candidate]], found: Sequence[Segment], overlap: float
) -> list[bool]:
    """Tell which found events are right, as average precision has it: the surest takes the best that is free."""
    right = [False] * len(found)
    taken = set()
    for place in sorted(range(len(found)), key=lambda place: -found[place].confidence):
        if free := [one for one in candidates[place] if one.overlap >= overlap - EPSILON and one.place not in taken]:
            taken.add(max(free, key=lambda one: (one.overlap, -one.distance)).place)
            right[place] = True
    return right
