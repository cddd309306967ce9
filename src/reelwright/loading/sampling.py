"""Which frames of a video make a clip."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelwright.core.settings import check_sampling

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Sampling:
    """Every `stride`-th frame, or `fps` frames a second, or one frame from each of `frames` equal segments.

    A clip always has `frames` frames. Where the video ends first, its last frame repeats.
    """

    frames: int
    stride: int | None = None
    fps: float | None = None
    segments: bool = False

    def __post_init__(self) -> None:
        check_sampling(self.frames, self.stride, self.fps, self.segments)

    def __str__(self) -> str:
        if self.segments:
            return f"{self.frames} frames from equal segments"
        return f"{self.frames} frames " + (f"at {self.fps:.3g} fps" if self.fps else f"at stride {self.stride or 1}")

    def clock(self, times: NDArray[np.float64], timed: bool) -> NDArray[np.float64]:
        """The times to sample by. A video with no frame rate is taken to have ours, and so gives every frame."""
        return times if timed or not self.fps else np.arange(len(times)) / self.fps

    def random(self, times: NDArray[np.float64], rng: np.random.Generator) -> Indices:
        if self.segments:
            return self._in_segments(len(times), rng.random(self.frames))
        return self._from(int(rng.integers(self._last_start(times) + 1)), times)

    def fixed(self, times: NDArray[np.float64], most: int = 1) -> list[Indices]:
        """Evenly spaced clips that overlap by about half, and `most` at most. A single one lies in the middle."""
        if self.segments:
            return [self._in_segments(len(times), np.full(self.frames, 0.5))]
        last_start = self._last_start(times)
        count = min(most, last_start + 1, 1 + round(2 * last_start / (len(times) - last_start)))
        starts = [last_start // 2] if count == 1 else np.linspace(0, last_start, count).round().astype(int).tolist()
        return [self._from(start, times) for start in starts]

    def pads(self, frame_count: int, video_fps: float) -> bool:
        """Whether a video of this length is too short to fill a clip."""
        if self.segments:
            return frame_count < self.frames
        step = video_fps / self.fps if self.fps else self.stride or 1
        return round((self.frames - 1) * step) >= frame_count

    def _in_segments(self, count: int, within: NDArray[np.float64]) -> Indices:
        return ((np.arange(self.frames) + within) * count / self.frames).astype(np.int64).clip(max=count - 1)

    def _last_start(self, times: NDArray[np.float64]) -> int:
        if self.fps:
            latest = times[-1] - (self.frames - 1) / self.fps
            return max(0, int(np.searchsorted(times, latest + 1e-6, "right")) - 1)
        return max(0, len(times) - 1 - (self.frames - 1) * (self.stride or 1))

    def _from(self, start: int, times: NDArray[np.float64]) -> Indices:
        steps = np.arange(self.frames)
        if not self.fps:
            return np.minimum(start + steps * (self.stride or 1), len(times) - 1)
        # The nearest frame, as stored times are rounded. The nudge settles ties, such as 25 fps from 50, one way.
        midpoints = (times[1:] + times[:-1]) / 2
        return np.searchsorted(midpoints, times[start] + steps / self.fps - 1e-6).astype(np.int64)
