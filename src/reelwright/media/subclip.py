"""Cuts a time span from a recording, or a region from its picture, or both."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from av.video.frame import VideoFrame

from reelwright.config.data import Deinterlace, PackSettings, Region
from reelwright.io.errors import Problem, video_error
from reelwright.media.conversion import Pixels
from reelwright.media.masks import Masks, slice_masks
from reelwright.media.sound import Sound
from reelwright.media.timing import Timing
from reelwright.media.video import OriginalVideo, Video
from reelwright.media.video_source import Arrays, OriginalSource, VideoSource

_ROUNDING_SECONDS = 0.0006
_OVERHANG_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Span:
    """Runs from `start` up to but not including `end`, in seconds or in frames. Its repr is part of a pack's keys."""

    start: float = 0
    end: float = math.inf
    in_frames: bool = False

    def __str__(self) -> str:
        return f"{self.start:.10g}-{'' if self.end == math.inf else f'{self.end:.10g}'}{'f' if self.in_frames else 's'}"

    def contains(self, number: int, seconds: float) -> bool:
        return self.start <= (number if self.in_frames else seconds + _ROUNDING_SECONDS) < self.end

    def has_started(self, number: int, seconds: float) -> bool:
        return self.start <= (number if self.in_frames else seconds + _ROUNDING_SECONDS)

    def frames(self, name: str, timing: Timing) -> tuple[range, tuple[Problem, ...]]:
        """Return the frames in the span, and a warning if it reaches past the end of the recording."""
        count = len(timing.seconds)
        seconds = timing.seconds[-1] + 1 / timing.fps
        if timing.clock == "none" and not self.in_frames:
            raise video_error(name, "bad-times", "is cut by seconds, and has no frame rate", "Give --source-fps.")
        positions = np.arange(count) if self.in_frames else timing.seconds + _ROUNDING_SECONDS
        frames = range(*np.searchsorted(positions, [self.start, self.end]).tolist())
        length = f"{count:,} frames in {seconds:.2f} s"
        remedy = "Correct its start and end in the list."
        if not frames:
            raise video_error(name, "bad-times", f"no frame lies in this interval; the recording has {length}", remedy)
        if (count if self.in_frames else seconds + _OVERHANG_SECONDS) < self.end < math.inf:
            return frames, (Problem(name, "past-end", f"ends after its recording of {length}", remedy, "warning"),)
        return frames, ()


FULL_SPAN = Span(in_frames=True)


@dataclass(frozen=True)
class Subclip(VideoSource):
    original: OriginalSource
    span: Span | None = None
    region: Region | None = None
    deinterlace: Deinterlace = "auto"

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.original.name + (f"#{self.span}" if self.span else "")

    def open(self) -> "_SubclipVideo":
        opener = self.original.open_shared if self.span else self.original.open
        return _SubclipVideo(self, opener(self.deinterlace))

    def arrays(self) -> Arrays:
        return self.original.arrays()

    @property
    def has_masks(self) -> bool:
        return self.original.has_masks

    def masks(self) -> Masks | None:
        if not self.has_masks:
            return None
        part = self.open()
        return slice_masks(self.original.masks_for(len(part.whole), part.whole.size), part.numbers, self.region)

    def frame_names(self) -> tuple[str, ...] | None:
        if (names := self.original.frame_names()) is None or self.span is None:
            return names
        return tuple(names[number] for number in self.open().numbers)


def apply_framing(footage: VideoSource, region: Region | None, deinterlace: Deinterlace) -> VideoSource:
    """Apply a region and a deinterlacing mode. A packed source is returned as it is, since packing applied them."""
    if isinstance(footage, Subclip):
        return replace(footage, region=region, deinterlace=deinterlace)
    if isinstance(footage, OriginalSource) and (region or deinterlace != "auto"):
        return Subclip(footage, None, region, deinterlace)
    return footage


class _SubclipVideo(Video):
    def __init__(self, subclip: Subclip, whole: OriginalVideo) -> None:
        self.name = subclip.name
        self.fps = whole.fps
        self.timed = whole.timed
        self.whole = whole
        self.numbers, warnings = (subclip.span or FULL_SPAN).frames(self.name, whole.timing)
        self.warnings = whole.warnings + warnings
        self.timestamps = whole.timestamps[self.numbers] - whole.timestamps[self.numbers.start]
        geometry = whole.geometry.within(self.name, subclip.region)
        self.size = geometry.upright_size
        self.shown_size = geometry.shown_size
        self._left, self._top = subclip.region[:2] if subclip.region else (0, 0)

    def _rgb(self, indices: Sequence[int]) -> Iterator[Pixels]:
        for picture in self.whole._rgb([self.numbers[number] for number in indices]):
            yield picture[self._top : self._top + self.size[0], self._left : self._left + self.size[1]]

    def planar(self, indices: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        return self.whole.planar([self.numbers[number] for number in indices], settings)

    def sound(self, start: float) -> Sound | None:
        return self.whole.sound(float(self.whole.timestamps[self.numbers.start]) + start)

    def close(self) -> None:
        if len(self) == len(self.whole):  # otherwise the next clip goes on with its decoder
            self.whole.close()
