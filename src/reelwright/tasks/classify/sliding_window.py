"""Judges a video's last clip at intervals, as its frames come."""

from __future__ import annotations

import sys
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from reelwright.config.data import PackSettings
from reelwright.data.loader.sampling_rate import refuse_sampling_rate, shows_one_frame
from reelwright.media.streaming import FrameStream, TimedFrame
from reelwright.tasks.classify.events import ScoredInterval
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.stream import Follower
from reelwright.tasks.streaming import FramePicker

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel


class SlidingWindowClassifier:
    """A judgement stands for the time around its clip's middle, and is handed on once that time has been played."""

    def __init__(
        self, model: ClassifierModel, playing: FrameStream, framing: PackSettings, every: float | None
    ) -> None:
        self._pace, self._playing, self._framing, self._every = (
            model.clip_spec("--timeline").pace,
            playing,
            framing,
            every,
        )
        self._given_pace = model.clip_spec("--timeline").given_pace
        self._follower = Follower(model, forget=True)
        self._times: deque[float] = deque(maxlen=self._follower.length)
        self._picker: FramePicker | None = None
        self._pending: list[ScoredInterval] = []
        self._until_next, self._judged_until, self._played_until = self._follower.length, 0.0, 0.0
        self.latest: Probabilities | None = None

    def add(self, moment: TimedFrame) -> list[ScoredInterval]:
        playing, length = self._playing, self._follower.length
        self._picker = self._picker or self._first_picker()
        if copies := self._picker.copies(moment.seconds):
            self._follower.add(moment, copies, playing.name, self._framing)
            self._times.extend([moment.seconds] * min(copies, length))
        self._played_until, self._until_next = moment.seconds + 1 / playing.fps, self._until_next - copies
        if self._until_next <= 0:
            step = self._picker.step_seconds(playing.fps)
            self._until_next = max(1, round(self._every / step) if self._every else length // 2)
            self._judge((self._times[0] + self._times[-1] + step + self._until_next * step) / 2)
        over = [stretch for stretch in self._pending if stretch.end <= self._played_until]
        del self._pending[: len(over)]
        return over

    def _first_picker(self) -> FramePicker:
        """The video's rate is known only from its first frame on."""
        playing = self._playing
        fps = playing.fps if playing.timed else None
        frames = round(playing.length_seconds * playing.fps) if playing.length_seconds else sys.maxsize
        if self._given_pace and shows_one_frame(self._pace, frames, fps):
            refuse_sampling_rate(playing.name, self._pace)
        return FramePicker(self._pace, fps)

    def finish(self) -> list[ScoredInterval]:
        self._judge(end := self._played_until)
        return [replace(stretch, end=min(stretch.end, end)) for stretch in self._pending if stretch.start < end]

    def _judge(self, end: float) -> None:
        if end > self._judged_until + 1e-6:
            self.latest = self._follower.probabilities()
            self._pending.append(ScoredInterval(self._judged_until, end, self.latest))
            self._judged_until = end
