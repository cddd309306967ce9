"""Merges a timeline's intervals and their probabilities into events."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float64]


@dataclass(frozen=True)
class ScoredInterval:
    """The seconds that one prediction stands for. Each interval begins where the one before ended."""

    start: float
    end: float
    probabilities: Probabilities


@dataclass(frozen=True)
class Event:
    """A span of a video in which one class stays at or above the threshold.

    Attributes:
        path: The video, camera or stream.
        label: The class.
        start: When the event begins, in seconds from the start of the video.
        end: When it ends, in seconds.
        confidence: The class's mean probability during the event, from 0 to 1.
        peak: The class's highest probability during the event.

    Example:
        ```python
        for event in model.timeline("day.mp4"):
            print(event.label, event.end - event.start)
        ```
    """

    path: str
    label: str
    start: float
    end: float
    confidence: float
    peak: float


class EventFinder:
    """Merges consecutive scored intervals into events."""

    def __init__(self, path: str, classes: Sequence[str], threshold: float, background: str | None) -> None:
        self._path = path
        self._classes = classes
        self._threshold = threshold
        self._background = background
        self._open: dict[int, tuple[float, float, float]] = {}
        """Each running event's start, its probability summed over time, and its peak."""
        self._end = 0.0

    def add(self, interval: ScoredInterval) -> list[Event]:
        """Take the next interval, and return the events that were over when it began."""
        present = np.flatnonzero(interval.probabilities >= self._threshold).tolist()
        ended = [self._close(label) for label in list(self._open) if label not in present]
        for label in (label for label in present if self._classes[label] != self._background):
            start, area, peak = self._open.get(label, (interval.start, 0, 0))
            probability = float(interval.probabilities[label])
            self._open[label] = start, area + probability * (interval.end - interval.start), max(peak, probability)
        self._end = interval.end
        return ended

    def finish(self) -> list[Event]:
        return [self._close(label) for label in list(self._open)]

    def _close(self, label: int) -> Event:
        start, area, peak = self._open.pop(label)
        figures = round(start, 3), round(self._end, 3), round(area / (self._end - start), 4), round(peak, 4)
        return Event(self._path, self._classes[label], *figures)
