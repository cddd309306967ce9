"""Picks the frames of a video that lie between two times."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import video_error
from reelwright.io.progress import info
from reelwright.media.conversion import Pixels
from reelwright.media.sound import Sound
from reelwright.media.subclip import Span
from reelwright.media.video import Video
from reelwright.media.video_source import VideoSource
from reelwright.tasks.segment.scoring import frames_at_size

_BLOCK_FRAMES = 64
_BLOCK_BYTES = 2**28


@dataclass(frozen=True)
class Part:
    """The frames of an open video that are tracked. They keep the numbers that they have in the whole."""

    footage: VideoSource
    video: Video
    size: tuple[int, int]
    """The height and width of the masks. A pack's frames may be smaller."""
    frames: range
    frame_names: Sequence[str] | None
    """The names of all the video's frames, if they are files."""
    end: float | None = None

    @classmethod
    def of(
        cls, footage: VideoSource, video: Video, size: tuple[int, int], start: float | None, end: float | None
    ) -> Self:
        """Take the frames whose times are from `start` up to but not including `end`."""
        if (start or end) and not video.timed:
            cause = "has no frame rate, and --start and --end are in seconds"
            raise video_error(video.name, "bad-times", cause, "Give --source-fps.")
        frames = range(_first_from(video, start) if start else 0, _first_from(video, end) if end else len(video))
        if not frames:
            asked = f"from {start or 0:g} s" + (f" to {end:g} s" if end else " on")
            last = video.timestamps[-1]
            cause = f"has no frame {asked}; it has {video.fps:.4g} a second, and its last is at {last:.3f} s"
            raise video_error(video.name, "bad-times", cause, "Give --start and --end in seconds from its start.")
        if len(frames) < len(video):
            info(f"{video.name}: tracking the frames {frames[0]:,} to {frames[-1]:,} of its {len(video):,}.")
        return cls(footage, video, size, frames, footage.frame_names(), end)

    def timestamps(self) -> NDArray[np.float64]:
        """Return the seconds at which each frame begins, and at which the last one ends."""
        times = self.video.timestamps[self.frames.start : self.frames.stop + 1]
        usual_end = times[len(self.frames) - 1] + 1 / self.video.fps
        # At a variable rate the next frame may come long after the end that was asked for.
        end = min(times[-1], max(usual_end, self.end or 0)) if len(times) > len(self.frames) else usual_end
        return np.append(times[: len(self.frames)], end)

    def read(self, numbers: range) -> Iterator[Pixels]:
        return frames_at_size(self.video, numbers, self.size)

    def read_backwards(self, numbers: range) -> Iterator[Pixels]:
        """Yield these frames from the last to the first. A decoder only goes forwards, so it reads them in blocks."""
        block = max(1, min(_BLOCK_FRAMES, _BLOCK_BYTES // (3 * self.size[0] * self.size[1])))
        for stop in range(len(numbers), 0, -block):
            frames = list(self.read(numbers[max(0, stop - block) : stop]))
            while frames:
                yield frames.pop()

    def sound(self) -> Sound | None:
        """Return the sound from the part's first frame on. Only a video file has any."""
        return self.video.sound(float(self.video.timestamps[self.frames.start]))


def _first_from(video: Video, seconds: float) -> int:
    """Return the number of the first frame at or after this time, or the video's length."""
    span = Span(seconds)
    times = video.timestamps
    return bisect.bisect_left(range(len(video)), True, key=lambda number: span.has_started(number, times.item(number)))
