"""Gives exact frames of a file whose packets cannot be trusted, after decoding it once for a checksum of each picture.

A seek is trusted only if it brings a picture with the right checksum. Otherwise reading steps back to an earlier
keyframe, and at worst to the start.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.io.errors import Problem
from reelwright.media.container import Location, open_stream
from reelwright.media.conversion import plane_rows
from reelwright.media.scan import Scan, ScanResult, decode_packets

_KEYFRAMES_BACK = (0, 1, 4)


@dataclass(frozen=True)
class ScanIndex:
    """Lists what a decode from the start gave. `keyframes` and `pts` are empty if the file cannot be seeked."""

    result: ScanResult
    checksums: NDArray[np.uint32]
    keyframes: NDArray[np.int64]
    pts: NDArray[np.int64]

    @property
    def damage(self) -> Problem | None:
        return _damage(self.result)

    def contradicts(self, expected: ScanResult) -> bool:
        """Tell whether the file is damaged, or has other frames than its packets made it seem."""
        return bool(self.damage) or not np.array_equal(self.result.timing.seconds, expected.timing.seconds)


def _damage(result: ScanResult) -> Problem | None:
    return next((problem for problem in result.problems if problem.code == "damaged"), None)


def index_by_scan(location: Location) -> ScanIndex:
    scan = Scan(location, allow_damage=True)
    checksums = []
    keyframes = []
    for number, frame in enumerate(scan):
        checksums.append(_checksum(frame))
        if frame.key_frame:
            keyframes.append(number)
    result = scan.result
    seekable = result.timing.clock in ("monotonic", "none") and None not in scan.pts and not _damage(result)
    return ScanIndex(
        result,
        np.array(checksums, np.uint32),
        np.array(keyframes if seekable else [], np.int64),
        np.array(scan.pts if seekable else [], np.int64),
    )


class ScannedDecoder:
    """Holds a file open for one thread."""

    def __init__(self, location: Location, index: ScanIndex) -> None:
        self._location = location
        self._index = index
        self._frames: Iterator[tuple[int, VideoFrame]] = iter(())
        self._position = -1

    def frame(self, number: int) -> VideoFrame | None:
        """Return a frame, or None if the file no longer has it."""
        keyframes = self._index.keyframes
        nearest = int(np.searchsorted(keyframes, number, "right")) - 1
        nearer_keyframe = nearest >= 0 and keyframes[nearest] > self._position + 1
        if self._position < number and not nearer_keyframe and (frame := self._advance_to(number)):
            return frame
        for keyframe in [keyframes[nearest - back] for back in _KEYFRAMES_BACK if nearest - back > 0]:
            self._frames = _frames_after_seek(self._location, self._index.pts, keyframe)
            if frame := self._advance_to(number):
                return frame
        self._frames = _frames_from_start(self._location)
        return self._advance_to(number)

    def _advance_to(self, number: int) -> VideoFrame | None:
        index = self._index
        for self._position, frame in self._frames:  # noqa: B020 (the position must follow the frames)
            # How a decoder patches over damage is not repeatable, so there the count has to do.
            if self._position == number and (index.damage or _checksum(frame) == index.checksums[number]):
                return frame
            if self._position >= number:
                break
        self._frames = iter(())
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
    """Hash the pixels and the tags that decide their colours."""
    tags = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries, frame.interlaced_frame
    return pixels_checksum(frame, zlib.crc32(bytes(tags)))


def pixels_checksum(frame: VideoFrame, checksum: int = 0) -> int:
    """Hash the pixels. Row padding is left out, as it holds leftovers."""
    layout = frame.format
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
