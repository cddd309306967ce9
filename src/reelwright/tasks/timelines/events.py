"""Defines an event, and the scored intervals that events are decoded from."""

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
    """A span of a video in which one class holds. A point event ends where it starts.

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
