"""Videos that are stored picture by picture: as image files, or as numbers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.io.errors import Problem, VideoError, fault
from reelwright.io.files import PathLike
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.io.processes import heartbeat
from reelwright.media.container import FALLBACK_FPS, unreadable
from reelwright.media.picture import Geometry, Pixels
from reelwright.media.scan import Facts
from reelwright.media.timing import Timing, pace
from reelwright.media.value_range import ValueRange, note_clipping
from reelwright.media.video import OriginalVideo

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


@dataclass(frozen=True)
class Pictures:
    count: int
    read: Callable[[int], Pixels]
    """Gives uint8 RGB."""
    codec: str
    warnings: Sequence[Problem] = ()
    """Reading may add to them."""
    seconds: NDArray[np.float64] | None = None
    """When each begins and the last one ends, where the source says."""
    stored: Callable[[int], NDArray[Any]] | None = None
    """For image files: gives (H, W, C), with numbers of more than 8 bits as they are stored."""


class PictureVideo(OriginalVideo):
    def __init__(self, name: str, pictures: Pictures, fps: float | None) -> None:
        if not pictures.count:
            raise unreadable(name, "has no frames")
        height, width = pictures.read(0).shape[:2]
        if not 0 < height * width <= MAX_FRAME_PIXELS:
            raise unreadable(name, f"its frames are {width}x{height}, and must have 1 to {MAX_FRAME_PIXELS:,} pixels")
        self.name, self.pictures, self.warnings = name, pictures, tuple(pictures.warnings)
        self.fps, self.timed = fps or FALLBACK_FPS, fps is not None
        self.timestamps = np.arange(pictures.count) / self.fps
        self.variable_rate = False
        if pictures.seconds is not None:
            self.timed = True
            self.timestamps = pictures.seconds[:-1]
            self.fps, self.variable_rate = pace(self.timestamps, pictures.count / float(pictures.seconds[-1]))
        self._set_geometry(Geometry(width, height, 1, 0, False))

    def _decoded(self, rising: Sequence[int]) -> Iterator[VideoFrame]:
        return (VideoFrame.from_ndarray(np.ascontiguousarray(self.pictures.read(n)), "rgb24") for n in rising)


class PicturePass:
    facts: Facts

    def __init__(self, video: PictureVideo) -> None:
        self.geometry, self._video, self._number = video.geometry, video, 0

    def seconds(self) -> float:
        return float(self._video.timestamps[self._number])

    def __iter__(self) -> Iterator[VideoFrame]:
        video, resized = self._video, False
        for self._number, frame in enumerate(video._decoded(range(len(video)))):
            heartbeat()
            resized |= (frame.height, frame.width) != video.size
            yield frame
        problems = tuple(video.pictures.warnings)
        if resized:
            cause = "its frames differ in size, and all are scaled to the first size"
            problems += (Problem(video.name, "size-changes", cause, "Check that they belong together.", "warning"),)
        timing = Timing(video.timestamps, video.fps, video.variable_rate, "sound" if video.timed else "none")
        self.facts = Facts(video.pictures.codec, video.geometry, timing, problems)


def no_pictures(name: str) -> VideoError:
    return unreadable(name, "holds features, not pictures", "From Python, read them as example.features.")


def array_pictures(name: str, video: Any, value_range: ValueRange) -> Pictures:
    """From anything that gives (H, W, C) for a frame's number."""
    warnings: list[Problem] = []

    def read(number: int) -> Pixels:
        values = np.asarray(video[number])
        if values.dtype != np.uint8:
            note_clipping(name, values, value_range, warnings)
        return as_rgb(values, value_range, name)

    if video.shape[-1] == 4:
        cause = "its fourth channel is taken for alpha, and discarded"
        warnings.append(Problem(name, "alpha", cause, "If it is not, check --axes or --shape.", "warning"))
    return Pictures(len(video), read, str(video.dtype), warnings)


def file_bytes(path: PathLike, name: str, which: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise fault(name, "damaged", f"{which} cannot be read ({error.strerror})") from error


def as_rgb(values: NDArray[Any], value_range: ValueRange, name: str) -> Pixels:
    """From (H, W, C) with one, three or four channels."""
    values = values[..., :3]
    if values.dtype != np.uint8 or value_range != (0, 255):
        low, high = value_range
        scaled = (values.astype(np.float32) - low) * (255 / (high - low))
        if not np.isfinite(scaled).all():
            raise fault(name, "damaged", "holds values that are not finite", "Write it again, or leave it out.")
        values = scaled.round().clip(0, 255).astype(np.uint8)
    return np.broadcast_to(values, (*values.shape[:2], 3))
