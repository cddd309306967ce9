"""Gives random access to a video file that equals a decode from the start, bit for bit.

Opening decodes the file once and keeps a checksum of each picture. A seek is trusted only if it brings a picture with
the right checksum. Otherwise reading steps back to an earlier keyframe, and at worst to the start.
"""

import bisect
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import av
import numpy as np
from av.video.frame import VideoFrame

from reelwright.config.data import DataConfig, Deinterlace
from reelwright.io import remote
from reelwright.io.errors import Problem, VideoError, video_error
from reelwright.io.file_objects import refuse_file_object
from reelwright.io.files import PathLike
from reelwright.io.remote_cache import local_copy
from reelwright.io.urls import refuse_other_url, storage_url
from reelwright.media.container import Location, open_stream
from reelwright.media.conversion import plane_rows
from reelwright.media.open_reader import OpenReader
from reelwright.media.scan import Scan, decode_packets
from reelwright.media.stacks import is_stack, open_stack
from reelwright.media.value_range import ValueRange
from reelwright.media.video import OriginalVideo, Video

_KEYFRAMES_BACK = (0, 1, 4)


def open_video(
    path: PathLike,
    *,
    deinterlace: bool | None = False,
    allow_damage: bool = False,
    source_fps: float | None = None,
    value_range: ValueRange | str | None = None,
) -> Video:
    """Open a video file for exact frames. This decodes it once, to count its frames and to find damage.

    Args:
        path: A video file, a TIFF stack or an animation, on disk or on object storage.
        deinterlace: True rebuilds every frame from its top field. None does so where the video is flagged as
            interlaced, as training does.
        allow_damage: Keep the frames that decode in a damaged file, and list the damage in `warnings`.
        source_fps: Frames a second, for a file that states no rate.
        value_range: The values for black and white in a TIFF stack of more than 8 bits, or in 16-bit grey video.

    Returns:
        A video whose frames are upright uint8 RGB arrays of shape (H, W, 3), with `timestamps` in seconds.

    Raises:
        ReelwrightError: The file is missing or unreadable, or it is damaged and `allow_damage` is not set.

    Example:
        ```python
        video = rw.open_video("a.mov")
        clip = video.frames([40, 3, 3])  # (3, H, W, 3)
        ```
    """
    refuse_file_object(path)
    refuse_other_url(path)
    settings = DataConfig.of({"deinterlace": deinterlace, "source_fps": source_fps, "value_range": value_range})
    location = Location(os.fspath(path), source_fps=settings.source_fps, value_range=settings.value_range)
    if url := storage_url(path):
        if (stored := remote.stat_object(url)) is None:
            raise video_error(url, "missing", "there is no such file", "Check the bucket and the path.")
        location = replace(location, name=url, copy=str(local_copy(stored)))
    return open_file(location, settings.deinterlacing, allow_damage)


def open_file(location: Location, deinterlace: Deinterlace, allow_damage: bool = False) -> OriginalVideo:
    video = open_stack(location) if is_stack(location) else FileVideo(location, allow_damage=allow_damage)
    video.deinterlace = deinterlace
    return video


class FileVideo(OriginalVideo, OpenReader[Iterator[tuple[int, VideoFrame]]]):
    def __init__(self, location: Location, *, allow_damage: bool = False) -> None:
        scan = Scan(location, allow_damage=allow_damage)
        checksums, keyframes = [], []
        for number, frame in enumerate(scan):
            checksums.append(_checksum(frame))
            if frame.key_frame:
                keyframes.append(number)
        result = scan.result
        super().__init__(location.name, result.geometry, result.timing, result.problems)
        self._location = location
        if not (location.inside or location.copy):
            self._location = replace(location, name=os.path.abspath(location.name))
        self._damaged = any(problem.code == "damaged" for problem in result.problems)
        seekable = result.timing.clock in ("monotonic", "none") and None not in scan.pts and not self._damaged
        self._keyframes = keyframes if seekable else []
        self._pts = np.array(scan.pts if seekable else [], np.int64)
        self._checksums = np.array(checksums, np.uint32)
        self._reset_cursor()

    def _reset_cursor(self) -> None:
        super()._reset_cursor()
        self._position = -1

    def close(self) -> None:
        self._reset_cursor()

    def _decode(self, indices: Sequence[int]) -> Iterator[VideoFrame]:
        for number in indices:
            with self._locked():
                frame = self._fetch(number)
            yield frame

    def _fetch(self, number: int) -> VideoFrame:
        nearest = bisect.bisect_right(self._keyframes, number) - 1
        nearer_keyframe = nearest >= 0 and self._keyframes[nearest] > self._position + 1
        if self._position < number and not nearer_keyframe and (frame := self._advance_to(number)):
            return frame
        for keyframe in [self._keyframes[nearest - back] for back in _KEYFRAMES_BACK if nearest - back > 0]:
            self._cursor = _frames_after_seek(self._location, self._pts, keyframe)
            if frame := self._advance_to(number):
                return frame
        self._cursor = _frames_from_start(self._location)
        if frame := self._advance_to(number):
            return frame
        message = f"frame {number} is not what it was when the file was opened"
        raise VideoError(Problem(self.name, "damaged", message, "If the file has changed, open it again."))

    def _advance_to(self, number: int) -> VideoFrame | None:
        for self._position, frame in self._cursor or ():  # noqa: B020 (the position must follow the cursor)
            # How a decoder patches over damage is not repeatable, so there the count has to do.
            if self._position == number and (self._damaged or _checksum(frame) == self._checksums[number]):
                return frame
            if self._position >= number:
                break
        self._cursor = None
        self._position = -1
        return None


def _frames_from_start(location: Location) -> Iterator[tuple[int, VideoFrame]]:
    container, stream = open_stream(location)
    with container:
        yield from enumerate(frame for _, frames, _ in decode_packets(container, stream) for frame in frames)


def _frames_after_seek(location: Location, pts: Any, keyframe: int) -> Iterator[tuple[int, VideoFrame]]:
    container, stream = open_stream(location)
    with container:
        try:
            if stream.format is not None and stream.format.has_palette:
                # A header's palette comes with the first packet alone, and the decoder keeps it from there.
                next(decode_packets(container, stream))
            container.seek(int(pts[keyframe]), stream=stream)
        except av.FFmpegError:
            return
        for _, frames, _ in decode_packets(container, stream):
            yield from ((int(np.searchsorted(pts, frame.pts)), frame) for frame in frames if frame.pts is not None)


def _checksum(frame: VideoFrame) -> int:
    """Hash the pixels and the tags that decide their colours. Row padding is left out, as it holds leftovers."""
    layout = frame.format
    tags = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries, frame.interlaced_frame
    checksum = zlib.crc32(bytes(tags))
    planes = frame.planes
    if layout.has_palette:
        checksum = zlib.crc32(bytes(planes[1]), checksum)
        planes = planes[:1]
    for index, plane in enumerate(planes):
        if len(planes) == 1:
            row_bytes = frame.width * layout.padded_bits_per_pixel // 8
        else:
            row_bytes = plane.width * sum((part.bits + 7) // 8 for part in layout.components if part.plane == index)
        checksum = zlib.crc32(plane_rows(plane)[:, :row_bytes].tobytes(), checksum)
    return checksum
