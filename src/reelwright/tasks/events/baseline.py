"""Scores the answers that need no look at the recordings: nothing, or one class all the time.

For a class of points, all the time means a guess every two tolerances, which leaves no moment out of reach.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import fmean
from typing import Any

from reelwright.data.annotations.recordings import Period
from reelwright.tasks.events.matching import EPSILON, Segment, Segments, find_candidates, match_in_time
from reelwright.tasks.events.measures import F1_OVERLAPS, MAP_OVERLAPS, Coverage, f1_score, share

_OVERLAPS = {*F1_OVERLAPS.values(), *MAP_OVERLAPS.values()}


@dataclass
class _Always:
    """The counts of one class, if it is reported all the time."""

    true: int = 0
    guesses: int = 0
    matched: Counter[float] = field(default_factory=Counter)
    true_seconds: float = 0.0
    right_seconds: float = 0.0
    edit: float = 0.0

    def average_precision(self, overlap: float) -> float:
        return share(self.matched[overlap] ** 2, self.true * self.guesses)  # precision times recall, as nothing ranks


def baseline_metrics(
    timelines: Sequence[tuple[Segments, Sequence[Period]]], points: Collection[str], tolerance: float
) -> dict[str, Any]:
    """Return each score of the constant answer that is best at it. `answers` names that class, or None for nothing.

    Each timeline is its true segments and its reviewed periods. mAP takes classes one by one, so it gets them all.
    """
    classes = _count(timelines, points, tolerance)
    seconds = sum(end - start for _, reviewed in timelines for start, end in reviewed)
    labelled = sum(_labelled_seconds(truth) for truth, _ in timelines)
    true = sum(one.true for one in classes.values())
    lasting = {label: one for label, one in classes.items() if label not in points}

    options: defaultdict[str, dict[str | None, float]] = defaultdict(lambda: {None: 0.0})
    options["frame_accuracy"][None] = share(seconds - labelled, seconds)
    options["edit"][None] = share(100 * sum(not truth for truth, _ in timelines), len(timelines))
    for label, one in classes.items():
        options["edit"][label] = one.edit / len(timelines)
        for key, overlap in F1_OVERLAPS.items():
            options[key][label] = f1_score(one.matched[overlap], true, one.guesses)
    for label, one in lasting.items():
        options["frame_accuracy"][label] = share(one.right_seconds, seconds)
        options["labelled_accuracy"][label] = share(one.right_seconds, labelled)
    keys = ("frame_accuracy", "labelled_accuracy", "edit", *F1_OVERLAPS, "false_alarms_per_hour")
    answers = {key: max(options[key], key=options[key].__getitem__) for key in keys}

    maps = {
        key: share(sum(one.average_precision(overlap) for one in classes.values()), len(classes))
        for key, overlap in MAP_OVERLAPS.items()
    }
    per_class = {label: _class_scores(one, seconds, label in points) for label, one in classes.items()}
    return {
        **{key: options[key][answer] for key, answer in answers.items()},
        "map": fmean(maps.values()),
        **maps,
        **_spotting({label: one for label, one in classes.items() if label in points}),
        "per_class": per_class,
        "answers": answers,
    }


def _count(
    timelines: Sequence[tuple[Segments, Sequence[Period]]], points: Collection[str], tolerance: float
) -> dict[str, _Always]:
    classes = {label: _Always() for label in sorted({label for truth, _ in timelines for label in truth})}
    spacing = max(2 * tolerance, EPSILON)
    for truth, reviewed in timelines:
        coverage = Coverage.of(truth, {})
        alone = coverage.true_labels() == 1
        events = sum(map(len, truth.values()))
        grid = sum(math.ceil((end - start) / spacing) for start, end in reviewed)
        for label, one in classes.items():
            guesses = grid if label in points else len(reviewed)
            one.guesses += guesses
            if not (segments := truth.get(label)):
                continue
            one.true += len(segments)
            one.true_seconds += coverage.seconds(coverage.truth[label])
            one.right_seconds += coverage.seconds(coverage.truth[label] & alone)
            one.edit += 100 * min(guesses, len(segments)) / max(guesses, events)
            if label in points:
                hits = len({_nearest_guess(segment, reviewed, spacing) for segment in segments})
                one.matched.update(dict.fromkeys(_OVERLAPS, hits))
            else:
                candidates = find_candidates(segments, [Segment(*period) for period in reviewed], tolerance)
                one.matched.update({overlap: len(match_in_time(candidates, overlap)) for overlap in _OVERLAPS})
    return classes


def _nearest_guess(segment: Segment, reviewed: Sequence[Period], spacing: float) -> tuple[float, float]:
    start, end = reviewed[bisect_right(reviewed, segment.start, key=itemgetter(0)) - 1]
    middle = min((segment.start + segment.end) / 2, end - EPSILON)
    return start, (middle - start) // spacing


def _labelled_seconds(truth: Segments) -> float:
    coverage = Coverage.of(truth, {})
    return coverage.seconds(coverage.true_labels() > 0)


def _class_scores(one: _Always, seconds: float, is_point: bool) -> dict[str, float | None]:
    return {
        **{key: f1_score(one.matched[overlap], one.true, one.guesses) for key, overlap in F1_OVERLAPS.items()},
        "frame_f1": None if is_point else f1_score(one.true_seconds, one.true_seconds, seconds),
        "ap": fmean(map(one.average_precision, MAP_OVERLAPS.values())),
    }


def _spotting(points: Mapping[str, _Always]) -> dict[str, float]:
    if not points:
        return {}
    overlap = min(_OVERLAPS)  # any will do for points
    true = sum(one.true for one in points.values())
    return {
        "spotting_f1": max(f1_score(one.matched[overlap], true, one.guesses) for one in points.values()),
        "spotting_map": fmean(one.average_precision(overlap) for one in points.values()),
    }
