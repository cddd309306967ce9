"""Reads videos that are stored picture by picture, as image files or as arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.io.errors import Problem, VideoError, video_error
from reelwright.io.files import PathLike
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.io.processes import heartbeat
from reelwright.media.container import FALLBACK_FPS, unreadable
from reelwright.media.conversion import Geometry, Pixels
from reelwright.media.scan import ScanResult
from reelwright.media.timing import Timing, measure_rate
from reelwright.media.value_range import ValueRange, warn_if_clipped
from reelwright.media.video import OriginalVideo

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


@dataclass(frozen=True)
class Pictures:
    count: int
    read: Callable[[int], Pixels]
    """Returns a frame as uint8 RGB."""
    codec: str
    warnings: Sequence[Problem] = ()
    """Reading may append to these warnings."""
    seconds: NDArray[np.float64] | None = None
    """The times at which each frame begins and the last one ends, if the source states them."""
    stored: Callable[[int], NDArray[Any]] | None = None
    """Returns an image file's (H, W, C) values, with those of more than 8 bits unscaled."""


class PictureVideo(OriginalVideo):
    def __init__(self, name: str, pictures: Pictures, fps: float | None) -> None:
        if not pictures.count:
            raise unreadable(name, "has no frames")
        height, width = pictures.read(0).shape[:2]
        if not 0 < height * width <= MAX_FRAME_PIXELS:
            raise unreadable(name, f"its frames are {width}x{height}, and must have 1 to {MAX_FRAME_PIXELS:,} pixels")
        self.pictures = pictures
        if (edges := pictures.seconds) is not None:
            timing = Timing(edges[:-1], *measure_rate(edges[:-1], pictures.count / float(edges[-1])), "monotonic")
        else:
            rate = fps or FALLBACK_FPS
            timing = Timing(np.arange(pictures.count) / rate, rate, False, "none" if fps is None else "monotonic")
        super().__init__(name, Geometry(width, height), timing, pictures.warnings)

    def _decode(self, indices: Sequence[int]) -> Iterator[VideoFrame]:
        return (VideoFrame.from_ndarray(np.ascontiguousarray(self.pictures.read(n)), "rgb24") for n in indices)


class PictureScan:
    result: ScanResult

    def __init__(self, video: PictureVideo) -> None:
        self.geometry = video.geometry
        self._video = video
        self._number = 0

    def seconds(self) -> float:
        return float(self._video.timestamps[self._number])

    def __iter__(self) -> Iterator[VideoFrame]:
        video = self._video
        resized = False
        for self._number, frame in enumerate(video._decode(range(len(video)))):
            heartbeat()
            resized |= (frame.height, frame.width) != video.size
            yield frame
        problems = tuple(video.pictures.warnings)
        if resized:
            cause = "its frames differ in size, and all are scaled to the first size"
            problems += (Problem(video.name, "size-changes", cause, "Check that they belong together.", "warning"),)
        self.result = ScanResult(video.pictures.codec, video.geometry, video.timing, problems)


def no_pictures_error(name: str) -> VideoError:
    return unreadable(name, "holds features, not pictures", "From Python, read them as example.features.")


def array_pictures(name: str, video: Any, value_range: ValueRange) -> Pictures:
    """Wrap anything that gives (H, W, C) values when it is indexed by a frame number."""
    warnings: list[Problem] = []

    def read(number: int) -> Pixels:
        values = np.asarray(video[number])
        if values.dtype != np.uint8:
            warn_if_clipped(name, values, value_range, warnings)
        return as_rgb(values, value_range, name)

    if video.shape[-1] == 4:
        cause = "its fourth channel is taken for alpha, and discarded"
        warnings.append(Problem(name, "alpha", cause, "If it is not, check --axes or --shape.", "warning"))
    return Pictures(len(video), read, str(video.dtype), warnings)


def file_bytes(path: PathLike, name: str, label: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise video_error(name, "damaged", f"{label} cannot be read ({error.strerror})") from error


def as_rgb(values: NDArray[Any], value_range: ValueRange, name: str) -> Pixels:
    """Scale (H, W, C) values with one, three or four channels to uint8 RGB."""
    values = values[..., :3]
    if values.dtype != np.uint8 or value_range != (0, 255):
        low, high = value_range
        scaled = (values.astype(np.float32) - low) * (255 / (high - low))
        if not np.isfinite(scaled).all():
            raise video_error(name, "damaged", "holds values that are not finite", "Write it again, or leave it out.")
        values = scaled.round().clip(0, 255).astype(np.uint8)
    return np.broadcast_to(values, (*values.shape[:2], 3))
