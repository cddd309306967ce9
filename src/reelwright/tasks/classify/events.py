"""Labels over time: stretches with their probabilities, and the events that they merge into."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelwright.tasks.classify.pooling import Probabilities


@dataclass(frozen=True)
class ScoredInterval:
    """The seconds that one judgement stands for. Each begins where the one before ended."""

    start: float
    end: float
    probabilities: Probabilities


@dataclass(frozen=True)
class Event:
    path: str
    label: str
    start: float
    end: float
    confidence: float
    """The mean probability over its time."""
    peak: float


class EventFinder:
    def __init__(self, path: str, classes: Sequence[str], threshold: float, background: str | None) -> None:
        self._path, self._classes, self._threshold, self._background = path, classes, threshold, background
        self._open: dict[int, tuple[float, float, float]] = {}
        """Each running event's start, its probability summed over time, and its peak."""
        self._end = 0.0

    def add(self, stretch: ScoredInterval) -> list[Event]:
        """Gives the events that were over when this stretch began."""
        present = np.flatnonzero(stretch.probabilities >= self._threshold).tolist()
        ended = [self._close(label) for label in list(self._open) if label not in present]
        for label in (label for label in present if self._classes[label] != self._background):
            (start, area, peak), now = self._open.get(label, (stretch.start, 0, 0)), float(stretch.probabilities[label])
            self._open[label] = start, area + now * (stretch.end - stretch.start), max(peak, now)
        self._end = stretch.end
        return ended

    def finish(self) -> list[Event]:
        return [self._close(label) for label in list(self._open)]

    def _close(self, label: int) -> Event:
        start, area, peak = self._open.pop(label)
        figures = round(start, 3), round(self._end, 3), round(area / (self._end - start), 4), round(peak, 4)
        return Event(self._path, self._classes[label], *figures)
