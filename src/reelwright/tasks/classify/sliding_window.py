"""Classifies a video's latest clip at intervals, as its frames arrive."""

from __future__ import annotations

import sys
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from reelwright.config.data import PackSettings
from reelwright.data.loader.sampling_rate import refuse_sampling_rate, shows_one_frame
from reelwright.media.streaming import FrameStream, TimedFrame
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.stream import FrameBuffer
from reelwright.tasks.streaming import FramePicker
from reelwright.tasks.timelines.events import ScoredInterval

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel


class SlidingWindowClassifier:
    """Classifies a window that slides over a video's frames.

    Each prediction stands for the time around its clip's middle, and is returned once that time has been played.
    """

    def __init__(self, model: ClassifierModel, stream: FrameStream, framing: PackSettings, every: float | None) -> None:
        self._spec = model.clip_spec("--timeline")
        self._stream = stream
        self._framing = framing
        self._every = every
        self._buffer = FrameBuffer(model, forget=True)
        self._times: deque[float] = deque(maxlen=self._buffer.length)
        self._picker: FramePicker | None = None
        self._pending: list[ScoredInterval] = []
        self._until_next = self._buffer.length
        self._scored_until = 0.0
        self._played_until = 0.0
        self.per_half_clip = 1.0
        """The number of predictions in half a clip. It is known from the first prediction on."""
        self.latest: Probabilities | None = None

    def add(self, timed_frame: TimedFrame) -> list[ScoredInterval]:
        stream = self._stream
        length = self._buffer.length
        self._picker = self._picker or self._first_picker()
        if copies := self._picker.copies(timed_frame.seconds):
            self._buffer.add(timed_frame, copies, stream.name, self._framing)
            self._times.extend([timed_frame.seconds] * min(copies, length))
        self._played_until = timed_frame.seconds + 1 / stream.fps
        self._until_next -= copies
        if self._until_next <= 0:
            step = self._picker.step_seconds(stream.fps)
            self._until_next = max(1, round(self._every / step) if self._every else length // 2)
            self.per_half_clip = max(1.0, (length // 2) / self._until_next)
            self._score_until((self._times[0] + self._times[-1] + step + self._until_next * step) / 2)
        over = [interval for interval in self._pending if interval.end <= self._played_until]
        del self._pending[: len(over)]
        return over

    def _first_picker(self) -> FramePicker:
        """Make the frame picker. It needs the video's rate, which is known only from the first frame on."""
        stream = self._stream
        fps = stream.fps if stream.timed else None
        frames = round(stream.length_seconds * stream.fps) if stream.length_seconds else sys.maxsize
        if self._spec.rate_overridden and shows_one_frame(self._spec.pace, frames, fps):
            refuse_sampling_rate(stream.name, self._spec.pace)
        return FramePicker(self._spec.pace, fps)

    def finish(self) -> list[ScoredInterval]:
        end = self._played_until
        self._score_until(end)
        return [replace(interval, end=min(interval.end, end)) for interval in self._pending if interval.start < end]

    def _score_until(self, end: float) -> None:
        if end > self._scored_until + 1e-6:
            self.latest = self._buffer.probabilities()
            self._pending.append(ScoredInterval(self._scored_until, end, self.latest))
            self._scored_until = end
