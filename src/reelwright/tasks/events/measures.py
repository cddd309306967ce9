"""Has the arithmetic of the scores of events, and the overlaps at which they are taken."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.tasks.events.matching import Segment, Segments

F1_OVERLAPS = {"f1_at_10": 0.1, "f1_at_25": 0.25, "f1_at_50": 0.5}
MAP_OVERLAPS = {"map_at_30": 0.3, "map_at_40": 0.4, "map_at_50": 0.5, "map_at_60": 0.6, "map_at_70": 0.7}
HEADLINE_OVERLAP = 0.5
ALARM_OVERLAP = 0.1
"""A found event that matches nothing even at this overlap is a false alarm, and such a true one is a miss."""


class Coverage(NamedTuple):
    """A timeline, cut wherever an event starts or ends."""

    lengths: NDArray[np.float64]
    truth: dict[str, NDArray[np.bool_]]
    """In which of the pieces each label holds."""
    found: dict[str, NDArray[np.bool_]]

    @classmethod
    def of(cls, truth: Segments, found: Segments) -> "Coverage":
        edges = np.unique([edge for side in (truth, found) for row in side.values() for one in row for edge in one[:2]])
        true, said = ({label: _holds(row, edges[:-1]) for label, row in side.items()} for side in (truth, found))
        return cls(np.diff(edges), true, said)

    def true_labels(self) -> NDArray[np.int64]:
        """Count the true labels in each piece."""
        return np.sum([np.zeros(len(self.lengths), np.int64), *self.truth.values()], axis=0)

    def wrong(self) -> NDArray[np.bool_]:
        """Tell in which pieces the found labels are not exactly the true ones."""
        wrong = np.zeros(len(self.lengths), np.bool_)
        for label in self.truth.keys() | self.found.keys():
            wrong |= self.truth.get(label, False) != self.found.get(label, False)
        return wrong

    def seconds(self, pieces: NDArray[np.bool_]) -> float:
        return float(self.lengths[pieces].sum())


def _holds(segments: Sequence[Segment], times: NDArray[np.float64]) -> NDArray[np.bool_]:
    edges = [edge for segment in segments for edge in segment[:2]]
    return np.searchsorted(edges, times, side="right") % 2 == 1


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def f1_score(matched: float, true: float, found: float) -> float:
    return share(2 * matched, true + found)


def average_precision(confidences: Sequence[float], right: Sequence[bool], true: int) -> float:
    """Return the area under the interpolated curve of precision and recall. Equal confidences count together."""
    if not any(right):
        return 0.0
    order = np.argsort(confidences)[::-1]
    last_of_equals = np.flatnonzero(np.diff(np.asarray(confidences)[order], append=-np.inf))
    hits = np.cumsum(np.asarray(right)[order])[last_of_equals]
    precision = np.maximum.accumulate((hits / (last_of_equals + 1))[::-1])[::-1]
    return float(np.diff(hits, prepend=0) @ precision / true)


def edit_score(truth: Segments, found: Segments) -> float:
    """Compare the order in which labels start: 100 for the same, less their Levenshtein distance in percent."""
    codes = {label: code for code, label in enumerate(sorted(truth.keys() | found.keys()))}
    sequences = [
        [code for _, code in sorted((one.start, codes[label]) for label, row in side.items() for one in row)]
        for side in (truth, found)
    ]
    shorter, longer = map(np.array, sorted(sequences, key=len))
    steps = np.arange(len(longer) + 1)
    distances = steps.copy()
    for code in shorter:
        distances[1:] = np.minimum(distances[1:] + 1, distances[:-1] + (longer != code))
        distances[0] += 1
        distances = np.minimum.accumulate(distances - steps) + steps  # runs of insertions
    return 100 * (1 - share(int(distances[-1]), len(longer)))
