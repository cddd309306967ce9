"""Chooses the frames of a video that make a clip."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from reelwright.config.types import Stride

Indices = NDArray[np.int64]

_MIN_CHOICES_PER_SEGMENT = 8
_MAX_SEGMENT_GRID_STEP = 4


class Window(NamedTuple):
    """The frames of a long video that one clip of segments spans."""

    first: int
    stop: int
    within: float
    """This is the position within each segment, from 0 to 1."""


Start = float | Window


@dataclass(frozen=True)
class Sampling:
    """Takes every `stride`-th frame, or `fps` frames a second, or one frame from each of `frames` equal segments.

    A clip always has `frames` frames. Where the video ends first, its last frame repeats, or with `loop` it begins
    again.
    """

    frames: PositiveInt
    stride: Stride | None = None
    fps: PositiveFloat | None = None
    segments: bool = False
    loop: bool = False
    window: PositiveFloat | None = None
    """With segments, a video much longer than these seconds (the median in training) is scored in such windows."""
    source_fps: PositiveFloat | None = None
    """A video with no frame rate is taken to have this one, which all the training videos had."""

    def __str__(self) -> str:
        if self.segments:
            return f"{self.frames} frames from equal segments"
        return f"{self.frames} frames " + (f"at {self.fps:.3g} fps" if self.fps else f"at stride {self.stride or 1}")

    def clock(self, times: NDArray[np.float64], timed: bool) -> NDArray[np.float64]:
        """Return the times to sample by.

        A video with no frame rate is taken to have that of the training videos. If that is not known, or if the
        video has no more frames than a clip and so is sampled already, it gives every frame.
        """
        if timed or not self.fps:
            return times
        rate = self.source_fps if self.source_fps and len(times) > self.frames else self.fps
        return np.arange(len(times)) / rate

    def random(self, times: NDArray[np.float64], rng: np.random.Generator, speed: float = 1) -> Indices:
        if self.segments:
            positions = np.arange(self.frames) + rng.random(self.frames)
            # Played slowly, a clip spans only part of the video, and that may lie anywhere.
            skipped = rng.random() * (1 - speed) * self.frames if speed < 1 else 0
            return self._in_segments(len(times), skipped + positions * speed)
        return self._clip_from(int(rng.integers(self.last_start(times, speed) + 1)), times, speed)

    def grid(self, times: NDArray[np.float64]) -> Indices:
        """Return the frames that a sampled pack keeps: one for each sampling step, or some of each segment."""
        if self.segments:
            step = min(max(1, len(times) // (self.frames * _MIN_CHOICES_PER_SEGMENT)), _MAX_SEGMENT_GRID_STEP)
            return np.arange(step // 2, len(times), step)
        steps = int(times[-1] * self.fps + 1e-6) if self.fps else (len(times) - 1) // (self.stride or 1)
        return self.after(0, np.arange(max(self.frames, steps + 1)), times)

    def random_on_grid(self, grid: Indices, rng: np.random.Generator) -> Indices:
        if self.segments:
            return grid[self._in_segments(len(grid), np.arange(self.frames) + rng.random(self.frames))]
        start = int(rng.integers(len(grid) - self.frames + 1))
        return grid[start : start + self.frames]

    def middle(self, times: NDArray[np.float64]) -> float:
        return 0.5 if self.segments else self.last_start(times) // 2

    def at(self, start: Start, times: NDArray[np.float64]) -> Indices:
        """Return the clip at a frame's number, or for segments in a window or at a position from 0 to 1 in each."""
        if isinstance(start, Window):
            return start.first + self._in_segments(start.stop - start.first, np.arange(self.frames) + start.within)
        if self.segments:
            return self._in_segments(len(times), np.arange(self.frames) + start)
        return self._clip_from(int(start), times)

    def pads(self, frame_count: Any, video_fps: Any) -> Any:
        """Tell whether a video of this length, or each of an array of them, is too short to fill a clip."""
        if self.segments:
            return frame_count < self.frames
        step = video_fps / self.fps if self.fps else self.stride or 1
        return np.round((self.frames - 1) * step) >= frame_count

    def _in_segments(self, count: int, positions: NDArray[Any]) -> Indices:
        """Turn positions that are counted in segments into frame numbers."""
        numbers = (positions * count / self.frames).astype(np.int64)
        return numbers % count if self.loop else numbers.clip(max=count - 1)

    def last_start(self, times: NDArray[np.float64], speed: float = 1) -> int:
        if self.fps:
            latest = times[-1] - (self.frames - 1) * speed / self.fps
            return max(0, int(np.searchsorted(times, latest + 1e-6, "right")) - 1)
        return max(0, len(times) - 1 - round((self.frames - 1) * (self.stride or 1) * speed))

    def _clip_from(self, start: int, times: NDArray[np.float64], speed: float = 1) -> Indices:
        return self.after(start, np.arange(self.frames) * speed, times)

    def after(self, start: int, steps: NDArray[Any], times: NDArray[np.float64]) -> Indices:
        """Return the frames that lie these numbers of sampling steps after `start`."""
        if not self.fps:
            numbers = start + np.round(steps * (self.stride or 1)).astype(np.int64)
            return numbers % len(times) if self.loop else np.minimum(numbers, len(times) - 1)
        # The nearest frame, as stored times are rounded. The nudge settles ties, such as 25 fps from 50, one way.
        midpoints = (times[1:] + times[:-1]) / 2
        wanted = times[start] + steps / self.fps - 1e-6
        if self.loop and len(times) > 1:
            half = times[-1] / (len(times) - 1) / 2
            wanted = (wanted + half) % (times[-1] + 2 * half) - half
        return np.searchsorted(midpoints, wanted).astype(np.int64)
