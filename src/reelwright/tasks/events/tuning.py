"""Learns the decoder from training recordings: durations from their labels, and the rest from out-of-fold answers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reelwright.data.annotations.recordings import Annotation
from reelwright.tasks.events.classes import EventClasses, typical_lengths
from reelwright.tasks.events.inference import MemberProbabilities, StepDecoder
from reelwright.tasks.events.metrics import match_counts
from reelwright.tasks.events.targets import Stretch
from reelwright.tasks.timelines.decoder import ClassRule, Decoding
from reelwright.tasks.timelines.events import Event

_MIN_LENGTH_SHARE = 0.25
_THRESHOLDS = (0.1, 0.2, 0.35, 0.65, 0.8, 0.9)
_COST_FACTORS = (0.25, 0.5, 2.0, 4.0)
_LENGTH_FACTORS = (0.0, 2.0)
_OVERLAPS = (0.25, 0.5)
_CHANCE_GAIN = 0.5
"""Over the root of the number of events, this is about F1's standard error. A change must gain more."""

Change = Callable[[ClassRule], ClassRule]


def rules_from_labels(
    stretches: Sequence[Sequence[Annotation]], classes: EventClasses, step: float, lag: int | None
) -> Decoding:
    """Return the decoder that the lengths of the events call for. A longer event takes more evidence to begin."""
    lengths = typical_lengths(itertools.chain(*stretches))
    gaps: defaultdict[str, list[float]] = defaultdict(list)
    for events, name in itertools.product(stretches, classes.points):
        gaps[name] += np.diff([event.start for event in events if event.label == name]).tolist()

    def rule(name: str) -> ClassRule:
        if name in classes.points:
            return ClassRule(name, "point", min_seconds=round(min([*gaps[name], 8 * step]) / 2, 3))
        length = lengths.get(name, step)
        cost = math.sqrt(max(0.25, length / step - 1))
        return ClassRule(name, classes.kind(name), 0.5, round(cost, 3), round(_MIN_LENGTH_SHARE * length, 3))

    return Decoding(tuple(map(rule, classes.names)), lag, soft_edges=True)


@dataclass(frozen=True)
class Tuner:
    """Tries changes to a decoder, on answers from members that never learnt from those steps."""

    answers: Sequence[tuple[Stretch, MemberProbabilities]]
    step: float
    tolerance: float

    def tune(self, decoding: Decoding) -> Decoding:
        """Change one setting at a time. Classes that exclude each other change together, and others each by itself."""
        rounds: list[list[Change]] = [
            [lambda rule, x=x: replace(rule, threshold=x) for x in _THRESHOLDS],  # type: ignore[misc]
            [lambda rule, x=x: replace(rule, switch_cost=rule.switch_cost * x) for x in _COST_FACTORS],  # type: ignore[misc]
            [lambda rule, x=x: replace(rule, min_seconds=rule.min_seconds * x) for x in _LENGTH_FACTORS],  # type: ignore[misc]
        ]
        best = self._scores(decoding)
        for changes in rounds:
            tried = [replace(decoding, rules=tuple(map(change, decoding.rules))) for change in changes]
            scores = list(map(self._scores, tried))
            rules = list(decoding.rules)
            for group, (present, events) in best.items():
                place = int(np.argmax([score[group][0] for score in scores]))
                if scores[place][group][0] > present + _CHANCE_GAIN / math.sqrt(max(1, events)):
                    best[group] = scores[place][group]
                    rules = [
                        new if _group(new) == group else old for old, new in zip(rules, tried[place].rules, strict=True)
                    ]
            decoding = replace(decoding, rules=tuple(rules))
        return decoding

    def _scores(self, decoding: Decoding) -> dict[str | None, tuple[float, int]]:
        """Return each group's mean F1 and its number of true events."""
        groups = {rule.label: _group(rule) for rule in decoding.rules}
        counts = {group: np.zeros(3) for group in groups.values()}
        for stretch, probabilities in self.answers:
            found = StepDecoder(stretch.name, decoding, self.step, stretch.first).finish(probabilities, stretch.end)
            sides: defaultdict[str | None, tuple[list[Annotation], list[Event]]] = defaultdict(lambda: ([], []))
            for true in stretch.events:
                sides[groups[true.label]][0].append(true)
            for event in found:
                sides[groups[event.label]][1].append(event)
            for (group, (truth, own)), overlap in itertools.product(sides.items(), _OVERLAPS):
                counts[group] += match_counts(truth, own, overlap, self.tolerance, stretch.reviewed)
        return {
            group: (2 * right / max(1, 2 * right + extra + missed), round((right + missed) / len(_OVERLAPS)))
            for group, (right, extra, missed) in counts.items()
        }


def _group(rule: ClassRule) -> str | None:
    return None if rule.kind == "exclusive" else rule.label
