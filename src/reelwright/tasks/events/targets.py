"""Turns labelled events into a target for each step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelwright.data.annotations.recordings import AnnotatedRecording, Annotation, Period
from reelwright.tasks.events.classes import EventClasses

_POINT_REACH = 1.5
"""A point's target falls to 0 within this many steps."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """The steps of a recording, or of a block of one, with their labels."""

    name: str
    rows: range
    """Where its steps lie in the store."""
    first: int
    """The number of its first step in the recording."""
    end: float
    events: Sequence[Annotation]
    reviewed: Sequence[Period]
    targets: NDArray[np.float16]
    """The share of each step that each class takes, (steps, classes)."""
    known: NDArray[np.bool_]
    """Whether each step was reviewed."""

    @classmethod
    def of(cls, item: AnnotatedRecording, period: Period, rows: range, step: float, classes: EventClasses) -> "Stretch":
        """`rows` are those of the whole recording."""
        first = min(math.floor(period[0] / step + 1e-6), len(rows) - 1)
        rows = rows[first : max(first + 1, math.ceil(period[1] / step - 1e-6))]
        reviewed = item.reviewed(period)
        events = [event for event in item.events if event.end >= period[0] and event.start <= period[1]]
        seen = np.zeros(len(rows))
        for start, end in reviewed:
            _add_cover(seen, start / step - first, end / step - first)
        targets = np.zeros((len(rows), len(classes.names)), np.float32)
        columns = dict(zip(classes.names, targets.T, strict=True))
        for label, start, end in events:
            if label in classes.points:
                _add_peak(columns[label], start / step - first)
            elif label in columns:
                _add_cover(columns[label], start / step - first, (end if end > start else start + step) / step - first)
        targets = (targets / np.maximum(seen, 0.5)[:, None]).clip(0, 1)
        exclusive = [name in classes.exclusive for name in classes.names]
        targets[:, exclusive] /= np.maximum(1, targets[:, exclusive].sum(1, keepdims=True))
        return cls(
            item.recording.name, rows, first, period[1], events, reviewed, targets.astype(np.float16), seen >= 0.5
        )


def _add_cover(column: NDArray[np.floating], start: float, end: float) -> None:
    """Add to each step the share of it that lies between two times, which are in steps."""
    steps = np.arange(max(0, math.floor(start)), min(len(column), math.ceil(end)))
    column[steps] += np.minimum(steps + 1, end) - np.maximum(steps, start)


def _add_peak(column: NDArray[np.floating], time: float) -> None:
    steps = np.arange(max(0, math.floor(time) - 2), min(len(column), math.floor(time) + 3))
    column[steps] = np.maximum(column[steps], (_POINT_REACH - abs(steps + 0.5 - time)).clip(0, 1))
