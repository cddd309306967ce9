"""Holds what `predict` gives for recordings with events."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from reelwright.io.progress import format_count, format_duration
from reelwright.io.tables import format_table
from reelwright.tasks.predictions import Predictions
from reelwright.tasks.timelines.events import Event


@dataclass
class RecordingEvents:
    """The events that were found in one recording.

    Attributes:
        path: The recording, camera or stream.
        events: Each `Event`, by its start.
        seconds: The length of what was searched.
    """

    path: str
    events: list[Event] = field(default_factory=list)
    seconds: float = 0

    def to_dict(self) -> dict[str, Any]:
        return {"path": self.path, "seconds": round(self.seconds, 3), "count": len(self.events)}

    def cells(self) -> list[str]:
        return [self.path, f"{format_count(len(self.events), 'event')} in {format_duration(self.seconds)}"]


@dataclass
class EventPredictions(Predictions):
    lists_events: bool = False
    """Whether the text has each event, as they went nowhere else."""
    echoed: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {"events": [asdict(event) for one in self.results for event in one.events]} | super().to_dict()

    def text(self) -> str:
        events = [event for one in self.results for event in one.events]
        if self.echoed:
            return ""
        if not (self.lists_events and events):
            return super().text()
        rows = [
            [one.path, one.label, *(f"{value:.2f}" for value in (one.start, one.end, one.confidence))] for one in events
        ]
        return format_table([["path", "label", "start", "end", "confidence"], *rows])
