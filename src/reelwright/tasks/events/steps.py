"""Turns timed frames into the steps that the encoders take."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from av.video.frame import VideoFrame

from reelwright.config.data import PackSettings
from reelwright.data.loader.sampling import Sampling
from reelwright.encoders.features.steps import RUN_FRAMES
from reelwright.io.errors import VideoError
from reelwright.media.conversion import Geometry, Pixels
from reelwright.media.shrinking import Shrinker
from reelwright.media.streaming import FrameStream, TimedFrame
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.streaming import FramePicker


class Picture(NamedTuple):
    grey: Pixels
    colour: Pixels


def picture_maker(
    name: str, geometry: Geometry, spec: StepSpec, framing: PackSettings
) -> Callable[[VideoFrame], Picture]:
    assert spec.size
    geometry.within(name, framing.region)  # which refuses one that does not fit
    shrink = Shrinker(geometry, spec.size, framing.deinterlace, framing.region)

    def make(frame: VideoFrame) -> Picture:
        colour = shrink(frame)
        return Picture(np.asarray(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), np.uint8), colour)

    return make


def step_planes(run: Sequence[Picture]) -> Pixels:
    return np.stack([*(picture.grey for picture in run), *cv2.split(run[-2].colour)])


class StepMaker:
    """Collects one video's frames, and gives each step as its planes once it is complete."""

    def __init__(self, name: str, spec: StepSpec, framing: PackSettings, fps: float) -> None:
        self._name = name
        self._spec = spec
        self._framing = framing
        self._fps = fps
        self._picker = FramePicker(Sampling(1, fps=spec.fps), fps)
        self._converter: tuple[Geometry, Callable[[VideoFrame], Picture]] | None = None
        self._run: deque[Picture] = deque(maxlen=RUN_FRAMES)
        self._shown: Callable[[], Picture] | None = None
        self._taken = 0
        self.seconds = 0.0
        """The time that the frames so far take."""

    def add(self, timed_frame: TimedFrame) -> Iterator[Pixels]:
        self.seconds = timed_frame.seconds + 1 / self._fps
        copies = self._picker.copies(timed_frame.seconds)
        # Through a gap in the frames, the last one stays in view.
        for _ in range(copies - 1 if self._shown else 0):
            yield from self._take()
        self._shown = functools.cache(lambda: self._picture(timed_frame))
        if copies:
            yield from self._take()

    def finish(self) -> Iterator[Pixels]:
        while self._shown and self._taken < self._spec.count(self.seconds) * self._spec.frames:
            yield from self._take()

    def _take(self) -> Iterator[Pixels]:
        """Take the frame that is in view. It is converted only if a step will show it."""
        assert self._shown
        self._taken += 1
        if -self._taken % self._spec.frames < RUN_FRAMES:
            self._run.extend([self._shown()] * (1 if self._run else RUN_FRAMES))
        if self._taken % self._spec.frames == 0:
            yield step_planes(self._run)

    def _picture(self, timed_frame: TimedFrame) -> Picture:
        geometry = timed_frame.geometry
        if self._converter is None or self._converter[0] != geometry:
            self._converter = geometry, picture_maker(self._name, geometry, self._spec, self._framing)
        return self._converter[1](timed_frame.frame)


class VideoSteps:
    """Iterates over a video's steps. A fault ends them, and is kept, so that all that came before it can be used."""

    def __init__(
        self, stream: FrameStream, frames: Iterable[TimedFrame], spec: StepSpec, framing: PackSettings
    ) -> None:
        self.stream = stream
        self._frames = frames
        self._spec = spec
        self._framing = framing
        self._maker: StepMaker | None = None
        self.fault: VideoError | None = None

    @property
    def seconds(self) -> float:
        return self._maker.seconds if self._maker else 0

    def __iter__(self) -> Iterator[Pixels]:
        try:
            for timed_frame in self._frames:
                self._maker = self._maker or StepMaker(self.stream.name, self._spec, self._framing, self.stream.fps)
                yield from self._maker.add(timed_frame)
        except VideoError as error:
            self.fault = error
        if self._maker:
            yield from self._maker.finish()
