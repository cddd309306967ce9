"""Turns a model's answers for a recording into what the page of `review` shows and offers."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.data.labelling.rows import BACKGROUND, Row
from reelwright.tasks.timelines.events import Event

STRETCH_SECONDS = 20.0
_SURE = 0.7
_MOSTLY = 0.5


class Stretch(NamedTuple):
    doubt: float
    start: float
    end: float


@dataclass
class Answers:
    """What a model has said of one recording so far."""

    step_seconds: float
    events: list[Event] = field(default_factory=list)
    probabilities: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 1), np.float32))
    """They are (steps, classes)."""
    finished: bool = False

    def to_dict(self, classes: Sequence[str]) -> dict[str, Any]:
        probabilities = self.probabilities
        return {
            "events": [
                {"label": one.label, "start": one.start, "end": one.end, "confidence": round(one.confidence, 3)}
                for one in sorted(self.events, key=lambda event: event.start)
            ],
            "step": self.step_seconds,
            "classes": list(classes),
            "likeliest": probabilities.argmax(1).tolist(),
            "percent": (100 * probabilities.max(1)).round().astype(int).tolist(),
        }


def unreviewed_stretches(answers: Answers, rows: Sequence[Row]) -> Iterator[Stretch]:
    """Yield the stretches that are mostly unreviewed, each with the model's mean doubt in that part of it."""
    probabilities = answers.probabilities
    times = np.arange(len(probabilities)) * answers.step_seconds
    unreviewed = np.zeros(len(times), bool)
    for row in rows:
        if not row.is_reviewed:
            unreviewed |= (times >= row.start) & (times < (np.inf if row.end is None else row.end))
    doubts = (probabilities * (1 - probabilities)).sum(1) * unreviewed
    length = max(1, round(STRETCH_SECONDS / answers.step_seconds))
    for first in range(0, len(times), length):
        part = slice(first, first + length)
        if unreviewed[part].mean() >= _MOSTLY:
            end = float(times[part][-1]) + answers.step_seconds
            yield Stretch(float(doubts[part].sum()) / length, float(times[first]), end)


def disputes(table: Path, rows: Mapping[str, tuple[int, Sequence[Row]]]) -> list[dict[str, Any]]:
    """Return the sure events that a run found in held-out time, and that match no label, the surest first.

    `rows` has each recording's item and rows by the name that the run's predictions.csv has for it.
    """
    with table.open(encoding="utf-8", newline="") as file:
        alarms = [one for one in csv.DictReader(file) if one["false_alarm"] == "1" and one["path"] in rows]
    found = []
    for alarm in sorted(alarms, key=lambda alarm: -float(alarm["confidence"])):
        start, end, confidence = (float(alarm[name]) for name in ("start", "end", "confidence"))
        item, labelled = rows[alarm["path"]]
        shared = {row.labels[0]: _shared(row, start, end) for row in labelled if _shared(row, start, end) > 0}
        label = alarm["label"].removeprefix("'")
        if confidence >= _SURE and label not in shared:
            given = max(shared.keys() - {BACKGROUND}, key=shared.__getitem__, default=None)
            found.append({"item": item, "start": start, "end": end, "label": label, "given": given})
    return found


def _shared(row: Row, start: float, end: float) -> float:
    if not row.is_reviewed:
        return 0
    return min(end, np.inf if row.end is None else row.end) - max(start, row.start)
