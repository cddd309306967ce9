"""Finds events in one frame after another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reelwright.config.base import require_valid
from reelwright.config.types import Fps
from reelwright.media.conversion import Pixels
from reelwright.media.streaming import TimedFrame
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.steps import StepMaker
from reelwright.tasks.streaming import STREAM_NAME, as_frames
from reelwright.tasks.timelines.events import Event

if TYPE_CHECKING:
    from reelwright.tasks.events.model import EventsModel


class LiveFinder:
    """Encodes each step of one video as it comes, and finds the events."""

    def __init__(self, model: EventsModel, name: str) -> None:
        assert model.module.encoders
        self._model = model
        self._extractor = StepExtractor(model.module.encoders, model.hardware)
        self._features: dict[str, Tensor] = {}
        self._odd = False
        self.finder = model.finder(name, live=True)

    def add(self, steps: Iterable[Pixels]) -> list[Event]:
        """Return the events that end with these steps."""
        events = []
        with self._model.explaining_failures():
            for planes in steps:
                encoders = self._extractor.encoders
                names = [name for name in encoders if not (self._odd and encoders[name].skips_odd_steps)]
                self._features |= self._extractor.encode_batch([planes], names)
                self._odd = not self._odd
                events += self.finder.add(torch.cat(list(self._features.values()), 1))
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
        self._live = LiveFinder(model, STREAM_NAME)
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
            events += self._live.add(steps)
        return events

    @property
    def running(self) -> dict[str, float]:
        """The start of each event that is going on, by its label. One that proves too short is never returned."""
        return self._live.finder.steps.decoder.running

    def finish(self) -> list[Event]:
        """End the video, and return its remaining events. The stream is then reset."""
        events = self._live.add(self._maker.finish()) + self._live.finder.finish(self._maker.seconds)
        self.reset()
        return events
