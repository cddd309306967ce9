"""Finds events in one frame after another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from reelwright.config.base import require_valid
from reelwright.config.types import Fps
from reelwright.media.conversion import Pixels
from reelwright.media.streaming import TimedFrame
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.inference import EventFinder
from reelwright.tasks.events.steps import StepMaker
from reelwright.tasks.streaming import STREAM_NAME, as_frames
from reelwright.tasks.timelines.events import Event

if TYPE_CHECKING:
    from reelwright.tasks.events.model import EventsModel


def find_live(model: EventsModel, finder: EventFinder, steps: Iterable[Pixels]) -> list[Event]:
    """Encode each step by itself, and return the events that end with them."""
    assert model.module.encoders
    extractor = StepExtractor(model.module.encoders, model.hardware)
    events = []
    with model.explaining_failures():
        for planes in steps:
            events += finder.add(torch.cat(list(extractor.encode_batch([planes], extractor.encoders).values()), 1))
    return events


class EventStream:
    """Finds the events of one video as its frames arrive. Its answers lag by the model's `delay`.

    Example:
        ```python
        stream = model.stream(fps=30)
        for frame in frames:
            for event in stream.step(frame):
                print(event.label, event.start, event.end)
        ```
    """

    def __init__(self, model: EventsModel, fps: float | None) -> None:
        require_valid(Fps, fps=fps)
        self._model = model
        self._fps = fps or model.spec.fps
        self.reset()

    def reset(self) -> None:
        """Forget all frames, to begin another video."""
        model = self._model
        self._maker = StepMaker(STREAM_NAME, model.spec, model.framing, self._fps)
        self._finder = model.finder(STREAM_NAME, live=True)
        self._count = 0

    def step(self, frame: Any) -> list[Event]:
        """Add a frame, and return the events that are now known to be over.

        Args:
            frame: A uint8 RGB frame (H, W, 3) of any size, or several as (T, H, W, 3).
        """
        events = []
        for pixels in as_frames(frame, self._model.record.black_and_white):
            steps = self._maker.add(TimedFrame.of(self._count / self._fps, pixels))
            self._count += 1
            events += find_live(self._model, self._finder, steps)
        return events

    @property
    def running(self) -> dict[str, float]:
        """The start of each event that is going on, by its label. One that proves too short is never returned."""
        return self._finder.steps.decoder.running

    def finish(self) -> list[Event]:
        """End the video, and return its remaining events. The stream is then reset."""
        events = find_live(self._model, self._finder, self._maker.finish()) + self._finder.finish(self._maker.seconds)
        self.reset()
        return events
