"""Scores found events against the true ones, in continuous time.

Segmental F1 and the edit score follow Lea et al., "Temporal Convolutional Networks for Action Segmentation and
Detection" (2017), as MS-TCN reports them. mAP follows ActivityNet's and THUMOS's rules.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from reelwright.data.annotations.recordings import Annotation, Period
from reelwright.tasks.events.baseline import baseline_metrics
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.matching import (
    Segment,
    Segments,
    find_candidates,
    match_by_confidence,
    match_in_time,
    segments_by_label,
)
from reelwright.tasks.events.measures import (
    ALARM_OVERLAP,
    F1_OVERLAPS,
    HEADLINE_OVERLAP,
    MAP_OVERLAPS,
    Coverage,
    average_precision,
    edit_score,
    f1_score,
    share,
)
from reelwright.tasks.timelines.events import Event

DEFAULT_TOLERANCE = 1.0
_HOUR = 3600


class MatchCounts(NamedTuple):
    true_positives: int
    false_positives: int
    false_negatives: int


@dataclass(frozen=True)
class Timeline:
    """One scored recording, or a block of one."""

    truth: Sequence[Annotation]
    found: Sequence[Event]
    reviewed: Sequence[Period]
    """Only these periods count. They are sorted and apart."""

    @functools.cached_property
    def true_segments(self) -> Segments:
        return segments_by_label(self.truth, self.reviewed)

    @functools.cached_property
    def found_segments(self) -> Segments:
        return segments_by_label(self.found, self.reviewed)

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.reviewed)

    def counts(self, overlap: float, tolerance: float) -> MatchCounts:
        return _counts(self.true_segments, self.found_segments, overlap, tolerance)


def match_counts(
    truth: Iterable[Annotation],
    found: Iterable[Annotation | Event],
    overlap: float,
    tolerance: float = DEFAULT_TOLERANCE,
    reviewed: Sequence[Period] | None = None,
) -> MatchCounts:
    """Return the counts behind one recording's segmental F1. Without `reviewed`, all its time counts."""
    return _counts(segments_by_label(truth, reviewed), segments_by_label(found, reviewed), overlap, tolerance)


def _counts(truth: Segments, found: Segments, overlap: float, tolerance: float) -> MatchCounts:
    matched = sum(
        len(match_in_time(find_candidates(truth[label], found[label], tolerance), overlap))
        for label in truth.keys() & found.keys()
    )
    return MatchCounts(matched, sum(map(len, found.values())) - matched, sum(map(len, truth.values())) - matched)


@dataclass
class _ClassTally:
    """One class's counts over all the timelines. `matched` and `right` have an entry for each overlap."""

    true: int = 0
    confidences: list[float] = field(default_factory=list)
    matched: Counter[float] = field(default_factory=Counter)
    right: defaultdict[float, list[bool]] = field(default_factory=lambda: defaultdict(list))
    true_seconds: float = 0.0
    found_seconds: float = 0.0
    shared_seconds: float = 0.0

    @property
    def found(self) -> int:
        return len(self.confidences)

    def add(self, truth: Sequence[Segment], found: Sequence[Segment], tolerance: float) -> None:
        candidates = find_candidates(truth, found, tolerance)
        self.true += len(truth)
        self.confidences += [segment.confidence for segment in found]
        self.true_seconds += sum(segment.length for segment in truth)
        self.found_seconds += sum(segment.length for segment in found)
        for overlap in F1_OVERLAPS.values():
            self.matched[overlap] += len(match_in_time(candidates, overlap))
        for overlap in MAP_OVERLAPS.values():
            self.right[overlap] += match_by_confidence(candidates, found, overlap)

    def average_precision(self, overlap: float) -> float:
        return average_precision(self.confidences, self.right[overlap], self.true)

    def scores(self, is_point: bool) -> dict[str, Any]:
        """Return the class's scores, with None for those that have nothing to measure."""
        matched = self.matched[HEADLINE_OVERLAP]
        frame_f1 = f1_score(self.shared_seconds, self.true_seconds, self.found_seconds)
        return {
            "point": is_point,
            "count": self.true,
            "found": self.found,
            **{
                key: _pooled_f1([self], overlap) if self.true or self.found else None
                for key, overlap in F1_OVERLAPS.items()
            },
            "precision": matched / self.found if self.found else None,
            "recall": matched / self.true if self.true else None,
            "frame_f1": frame_f1 if not is_point and (self.true_seconds or self.found_seconds) else None,
            "ap": fmean(map(self.average_precision, MAP_OVERLAPS.values())) if self.true else None,
            "false_alarms": self.found - self.matched[ALARM_OVERLAP],
            "misses": self.true - self.matched[ALARM_OVERLAP],
            "true_seconds": self.true_seconds,
            "found_seconds": self.found_seconds,
        }


def event_metrics(
    timelines: Iterable[Timeline], classes: EventClasses, tolerance: float = DEFAULT_TOLERANCE
) -> dict[str, Any]:
    """Return the scores beside a trivial baseline's, as JSON can hold them. `edit` runs to 100, and shares to 1."""
    scored = [timeline for timeline in timelines if timeline.reviewed]
    tallies = defaultdict(_ClassTally, {name: _ClassTally() for name in classes.names})
    wrong = labelled = labelled_wrong = 0.0
    for timeline in scored:
        truth, found = timeline.true_segments, timeline.found_segments
        for label in truth | found:
            tallies[label].add(truth.get(label, ()), found.get(label, ()), tolerance)
        coverage = Coverage.of(truth, found)
        for label in truth.keys() & found.keys():
            tallies[label].shared_seconds += coverage.seconds(coverage.truth[label] & coverage.found[label])
        is_wrong = coverage.wrong()
        is_labelled = coverage.true_labels() > 0
        wrong += coverage.seconds(is_wrong)
        labelled += coverage.seconds(is_labelled)
        labelled_wrong += coverage.seconds(is_wrong & is_labelled)

    unknown = [label for label, tally in tallies.items() if label not in classes.names and tally.true]
    points = [*classes.points, *(label for label in unknown if not tallies[label].true_seconds)]
    per_class = {label: tally.scores(label in points) for label, tally in tallies.items()}
    seconds = float(sum(timeline.seconds for timeline in scored))
    edits = [edit_score(timeline.true_segments, timeline.found_segments) for timeline in scored]
    maps = {key: _mean_average_precision(tallies.values(), overlap) for key, overlap in MAP_OVERLAPS.items()}
    false_alarms = sum(scores["false_alarms"] for scores in per_class.values())
    return {
        "frame_accuracy": share(max(0.0, seconds - wrong), seconds),
        "labelled_accuracy": 1 - labelled_wrong / labelled if labelled else None,
        "edit": share(sum(edits), len(edits)),
        **{key: _pooled_f1(tallies.values(), overlap) for key, overlap in F1_OVERLAPS.items()},
        "map": fmean(maps.values()),
        **maps,
        **_spotting([tallies[label] for label in points]),
        "false_alarms_per_hour": share(false_alarms * _HOUR, seconds),
        "false_alarms": false_alarms,
        "misses": sum(scores["misses"] for scores in per_class.values()),
        "true_events": sum(tally.true for tally in tallies.values()),
        "found_events": sum(tally.found for tally in tallies.values()),
        "seconds": seconds,
        "tolerance": tolerance,
        "per_class": per_class,
        "unknown_classes": unknown,
        "baseline": baseline_metrics([(one.true_segments, one.reviewed) for one in scored], points, tolerance),
    }


def _pooled_f1(tallies: Collection[_ClassTally], overlap: float) -> float:
    matched = sum(tally.matched[overlap] for tally in tallies)
    return f1_score(matched, sum(tally.true for tally in tallies), sum(tally.found for tally in tallies))


def _mean_average_precision(tallies: Iterable[_ClassTally], overlap: float) -> float:
    each = [tally.average_precision(overlap) for tally in tallies if tally.true]
    return share(sum(each), len(each))


def _spotting(points: Collection[_ClassTally]) -> dict[str, float]:
    if not points:
        return {}
    return {
        "spotting_f1": _pooled_f1(points, HEADLINE_OVERLAP),
        "spotting_map": _mean_average_precision(points, HEADLINE_OVERLAP),
    }
