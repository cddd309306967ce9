"""Tells for each event of a timeline whether it was right."""

from typing import NamedTuple

from reelwright.tasks.events.matching import Segment, find_candidates, match_in_time
from reelwright.tasks.events.measures import ALARM_OVERLAP, HEADLINE_OVERLAP
from reelwright.tasks.events.metrics import Timeline


class Verdict(NamedTuple):
    label: str
    segment: Segment
    partner: Segment | None = None
    """The event that it matches at the lowest overlap. Without one, it is a false alarm or a miss."""
    matched: bool = False
    """Whether it counts as right in F1 at 0.50."""


class Verdicts(NamedTuple):
    found: list[Verdict]
    """They are in the order of time."""
    misses: list[Verdict]

    @property
    def false_alarms(self) -> list[Verdict]:
        return [verdict for verdict in self.found if verdict.partner is None]


def judge(timeline: Timeline, tolerance: float) -> Verdicts:
    verdicts = Verdicts([], [])
    for label in timeline.true_segments | timeline.found_segments:
        truth = timeline.true_segments.get(label, [])
        found = timeline.found_segments.get(label, [])
        candidates = find_candidates(truth, found, tolerance)
        loose = match_in_time(candidates, ALARM_OVERLAP)
        strict = match_in_time(candidates, HEADLINE_OVERLAP)
        for place, segment in enumerate(found):
            partner = truth[loose[place].place] if place in loose else None
            verdicts.found.append(Verdict(label, segment, partner, place in strict))
        taken = {candidate.place for candidate in loose.values()}
        verdicts.misses.extend(Verdict(label, segment) for place, segment in enumerate(truth) if place not in taken)
    verdicts.found.sort(key=lambda verdict: verdict.segment.start)
    return verdicts
