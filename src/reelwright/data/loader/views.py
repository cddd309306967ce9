"""Chooses the fixed clips and crops on which a video is scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from reelwright.config.clips import ClipConfig, Crops, CropShare, Offset, Overlap, Pool
from reelwright.config.types import Frames
from reelwright.data.loader.cropping import Crop
from reelwright.data.loader.sampling import Sampling, Start, Window
from reelwright.io.errors import UsageError
from reelwright.io.progress import format_count

SHORT_VIDEO_CLIPS = 5
_SHORT_SECONDS = 10.5
"""A video of up to ten seconds gets a few clips. A longer one gets as many as cover it."""
_LONGEST_HOP_SECONDS = 2.0
_CROP_POSITIONS = {1: [(0.5, 0.5)], 3: [(0, 0), (0.5, 0.5), (1, 1)], 5: [(0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5)]}
_POOLS = {"mean": "the mean over", "max": "the maximum over", "last": "the mean over the last frames of"}


@dataclass(frozen=True)
class Views:
    """The clips and crops to take from a video, and how their scores are pooled."""

    clips: Frames | None = None
    overlap: Overlap | None = None
    offset: Offset | None = None
    crops: Crops = 0
    crop_share: CropShare = 0.875
    pool: Pool = "mean"
    pool_given: bool = False
    short_seconds: PositiveFloat = _SHORT_SECONDS

    def changed_by(self, settings: ClipConfig, sampling: Sampling) -> Self:
        given = {name: value for name in vars(self) if (value := getattr(settings, name, None)) is not None}
        given["pool_given"] = self.pool_given or settings.pool is not None
        placing = {"clips": None, "overlap": None, "offset": None}
        views = replace(self, **(placing | given if placing.keys() & given.keys() else given))
        if sampling.segments and (views.overlap is not None or views.offset):
            raise UsageError("A clip of segments spans the video, so --overlap and --offset need --fps or --stride.")
        if (views.overlap or 0) >= sampling.frames:
            raise UsageError(f"--overlap is {views.overlap}. Give less than a clip's {sampling.frames} frames.")
        if views.offset == "clip" and (not views.clips or views.overlap is not None):
            raise UsageError("With --offset clip each clip has its own start. Give --clips, and no --overlap.")
        if settings.crop_share and views.crops in (0, 3):
            raise UsageError("--crop-share is for --crops 1, 5 or 10. Give one of those.")
        return views

    def __str__(self) -> str:
        consecutive = self.overlap is not None or self.offset == "video"
        kind = "consecutive" if consecutive else "random" if self.offset else "evenly spaced"
        if self.clips:
            clips = ("up to " if consecutive else "") + format_count(self.clips, f"{kind} clip")
        else:
            clips = f"all its {kind} clips" if consecutive else f"{kind} clips from all of it"
        return f"{_POOLS[self.pool]} {clips}" + (f" in {format_count(self.crops, 'crop')}" if self.crops else "")

    @property
    def placed_by_user(self) -> bool:
        """Tell whether the user has said how many clips there are, or where they lie."""
        return bool(self.clips or self.offset or self.overlap is not None)

    @property
    def uses_default_pooling(self) -> bool:
        """Tell whether it was left open how a long video's clips are chosen and pooled."""
        return self.pool == "mean" and not self.pool_given and not self.placed_by_user

    @property
    def share(self) -> float:
        return 1 if self.crops == 3 else self.crop_share

    @property
    def crop_positions(self) -> Sequence[tuple[float, float]]:
        """How far down and across each crop lies, from 0 to 1. Ten crops are five and their mirror images."""
        return _CROP_POSITIONS[min(self.crops, 5)]

    def starts(self, sampling: Sampling, times: NDArray[np.float64]) -> list[Start]:
        """Return the starts for `Sampling.at`. Random ones are seeded by the video's length, so a score repeats."""
        if self._covers_long_video(times):
            return _covering_windows(sampling, times) if sampling.segments else _covering_clips(sampling, times)
        if sampling.segments:
            return [(clip + 0.5) / (self.clips or 1) for clip in range(self.clips or 1)]
        last = sampling.last_start(times)
        if self.offset == "clip":
            return list(np.random.default_rng(len(times)).integers(last + 1, size=self.clips or 1).tolist())
        if self.offset or self.overlap is not None:
            return self._consecutive(sampling, times, last)
        return _evenly_spaced(sampling, times, self.clips)

    def _covers_long_video(self, times: NDArray[np.float64]) -> bool:
        return not self.placed_by_user and bool(times[-1] > self.short_seconds)

    def spans(self, sampling: Sampling, times: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """Return the seconds at which each part of a long video starts and ends, or None for any other video.

        A part is one clip, or the clips of segments that share a window.
        """
        if not self._covers_long_video(times):
            return None
        starts = self.starts(sampling, times)
        windows = dict.fromkeys((start.first, start.stop - 1) for start in starts if isinstance(start, Window))
        if windows:
            return times[np.array(list(windows))]
        firsts = times[np.array(starts, np.int64)]
        return np.stack([firsts, np.minimum(firsts + _clip_seconds(sampling, times), times[-1])], axis=1)

    def _consecutive(self, sampling: Sampling, times: NDArray[np.float64], last: int) -> list[Start]:
        first = 0
        hop = sampling.frames - (self.overlap or 0)
        if self.offset:
            first = int(
                np.random.default_rng(len(times)).integers(max(1, len(times) - 1) if sampling.loop else last + 1)
            )
        extent = (
            (times[last] - times[first]) * sampling.fps if sampling.fps else (last - first) / (sampling.stride or 1)
        )
        fitting = max(1, int(extent / hop + 1e-6) + 1)
        count = (self.clips or fitting) if sampling.loop else min(self.clips or fitting, fitting)
        return list(sampling.after(first, np.arange(count) * hop, times).tolist())

    def crop_boxes(self, frame: tuple[int, int], size: tuple[int, int]) -> list[Crop | None]:
        """Return the crops of a frame of this size. None stands for the whole frame."""
        if not self.crops:
            return [None]
        crops = [Crop.placed(frame, size, self.share, position) for position in self.crop_positions]
        return [*crops, *(replace(crop, flipped=True) for crop in crops if self.crops == 10)]

    def centre(self, frame: tuple[int, int], size: tuple[int, int]) -> Crop | None:
        """Return the crop to use where there is only one view."""
        return Crop.placed(frame, size, self.share, (0.5, 0.5)) if self.crops else None


def _evenly_spaced(sampling: Sampling, times: NDArray[np.float64], count: int | None) -> list[Start]:
    last = sampling.last_start(times)
    # By default, clips overlap by about half.
    count = count or min(SHORT_VIDEO_CLIPS, last + 1, 1 + round(2 * last / (len(times) - last)))
    return [sampling.middle(times)] if count == 1 else [clip * last // (count - 1) for clip in range(count)]


def _clip_seconds(sampling: Sampling, times: NDArray[np.float64]) -> float:
    step = 1 / sampling.fps if sampling.fps else (sampling.stride or 1) * times[-1] / (len(times) - 1)
    return float(sampling.frames * step)


def _hops(extent: float, length: float) -> int:
    """Return the number of steps across `extent` seconds. Long clips overlap, so that one holds most of any event."""
    return math.ceil(extent / min(length, max(_LONGEST_HOP_SECONDS, length / 2)))


def _covering_clips(sampling: Sampling, times: NDArray[np.float64]) -> list[Start]:
    last = sampling.last_start(times)
    count = min(last, _hops(times[last], _clip_seconds(sampling, times))) + 1
    if sampling.fps:  # by time, as the frames may come unevenly
        starts = np.searchsorted(times, np.linspace(0, times[last], count) + 1e-6, "right") - 1
    else:
        starts = np.linspace(0, last, count).round().astype(np.int64)
    return max(_evenly_spaced(sampling, times, None), list(starts.tolist()), key=len)


def _covering_windows(sampling: Sampling, times: NDArray[np.float64]) -> list[Start]:
    """Cover a video with windows of segments.

    Where a window's frames lie far apart, it gets several clips, whose frames fall between one another's.
    """
    seconds = float(times[-1])
    length = sampling.window if sampling.window and seconds > 2 * sampling.window else seconds
    begins = np.linspace(0, seconds - length, min(len(times), _hops(seconds - length, length) + 1))
    firsts = np.searchsorted(times, begins + 1e-6, "right") - 1
    stops = np.searchsorted(times, begins + length + 1e-6, "right")
    clips = min(math.ceil(length / sampling.frames / _LONGEST_HOP_SECONDS), math.ceil(len(times) / sampling.frames))
    windows = dict.fromkeys(zip(firsts.tolist(), stops.tolist(), strict=True))
    return [Window(first, stop, (clip + 0.5) / clips) for first, stop in windows for clip in range(clips)]
