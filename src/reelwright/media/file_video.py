"""Gives random access to a video file that equals a decode from the start, bit for bit.

Opening reads the packets, and decodes the whole file only if they cannot be trusted. What is then decoded is checked
against the index, and a full scan settles any disagreement.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame

from reelwright.config.data import DataConfig, Deinterlace
from reelwright.io import remote
from reelwright.io.errors import VideoError, video_error
from reelwright.io.file_objects import refuse_file_object
from reelwright.io.files import PathLike
from reelwright.io.remote_cache import local_copy
from reelwright.io.urls import refuse_other_url, storage_url
from reelwright.media.container import Location
from reelwright.media.damage import REPAIR
from reelwright.media.index_cache import cached_index, trusted_index
from reelwright.media.indexed_decoder import DecodingFault, IndexedDecoder, IndexMismatch
from reelwright.media.open_reader import OpenReader
from reelwright.media.packet_index import PacketIndex
from reelwright.media.parallel_decoding import Numbers, packets_needed, whole_frames
from reelwright.media.scan_index import ScanIndex, ScannedDecoder, index_by_scan
from reelwright.media.sound import Sound
from reelwright.media.stacks import is_stack, open_stack
from reelwright.media.value_range import ValueRange
from reelwright.media.video import OriginalVideo, Video

_BRIEF_PIXELS = 50_000_000
"""Frames with this many pixels in all decode in about a tenth of a second."""


def open_video(
    path: PathLike,
    *,
    deinterlace: bool | None = False,
    allow_damage: bool = False,
    source_fps: float | None = None,
    value_range: ValueRange | str | None = None,
) -> Video:
    """Open a video file for exact frames. This reads its packets once, to count its frames.

    Damage that shows in the packets, such as truncation, is an error here. In a long video, damage that only decoding
    shows is an error when a frame that it may have spoilt is read.

    Args:
        path: A video file, a TIFF stack or an animation, on disk or on object storage.
        deinterlace: True rebuilds every frame from its top field. None does so where the video is flagged as
            interlaced, as training does.
        allow_damage: Keep the frames that decode in a damaged file, and list the damage in `warnings`. This decodes
            the whole file once.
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
    return open_file(location, settings.deinterlacing, allow_damage, scan_if_brief=True)


def open_file(
    location: Location, deinterlace: Deinterlace, allow_damage: bool = False, scan_if_brief: bool = False
) -> OriginalVideo:
    video: OriginalVideo
    if is_stack(location):
        video = open_stack(location)
    else:
        video = FileVideo(location, _choose_index(location, allow_damage, scan_if_brief))
    video.deinterlace = deinterlace
    return video


def _choose_index(location: Location, allow_damage: bool, scan_if_brief: bool) -> PacketIndex | ScanIndex:
    if not allow_damage:  # or only the frames that decode count
        index = trusted_index(location)
        if index and not (scan_if_brief and index.pixels <= _BRIEF_PIXELS):
            return index
    return _scan(location, allow_damage)


def _scan(location: Location, allow_damage: bool = False) -> ScanIndex:
    index = cached_index(location, ScanIndex, index_by_scan)
    assert index
    if index.damage and not allow_damage:
        raise VideoError(replace(index.damage, severity="error"))
    return index


class FileVideo(OriginalVideo, OpenReader[IndexedDecoder | ScannedDecoder]):
    def __init__(self, location: Location, index: PacketIndex | ScanIndex) -> None:
        super().__init__(location.name, index.result.geometry, index.result.timing, index.result.problems)
        self._index = index
        self._version = location.version()
        self._location = location
        if not (location.inside or location.copy):
            self._location = replace(location, name=str(Path(location.name).absolute()))  # abspath misreads link/..
        self._reset_cursor()

    def sound(self, start: float) -> Sound | None:
        return Sound.of(self._location, start, self.timing.clock == "jumping")

    def close(self) -> None:
        self._reset_cursor()

    def _decode(self, indices: Sequence[int]) -> Iterator[VideoFrame]:
        index = self._index
        given = 0
        if isinstance(index, PacketIndex) and _are_scattered(index, numbers := np.array(indices, np.int64)):
            try:
                with closing(whole_frames(self._location, index, numbers)) as frames:
                    for frame in frames:
                        yield frame
                        given += 1
            except IndexMismatch as mismatch:
                with self._locked():
                    self._settle(mismatch, indices[given])
        for number in indices[given:]:
            with self._locked():
                frame = self._fetch(number, indices)
            yield frame

    def _fetch(self, number: int, among: Sequence[int]) -> VideoFrame:
        index = self._index
        if isinstance(index, PacketIndex):
            decoder = self._cursor or IndexedDecoder(self._location, index)
        else:
            decoder = self._cursor or ScannedDecoder(self._location, index)
        self._cursor = None  # after any error, Ctrl-C among them, the decoder's place is unknown
        try:
            frame = decoder.frame(number, among) if isinstance(decoder, IndexedDecoder) else decoder.frame(number)
        except IndexMismatch as mismatch:
            self._settle(mismatch, number)
            return self._fetch(number, among)
        if frame is None:
            raise self._changed(number)
        self._cursor = decoder
        return frame

    def _settle(self, mismatch: IndexMismatch, number: int) -> None:
        """Raise if the file is at fault. If the index was, go on with one from a full scan."""
        if self._location.version() != self._version:
            raise self._changed(number) from None
        if isinstance(mismatch, DecodingFault):
            raise video_error(self.name, "damaged", str(mismatch), REPAIR) from None
        scanned = _scan(self._location)
        if scanned.contradicts(self._index.result):
            cause = f"its packets list other frames than the {len(scanned.checksums):,} that decode"
            remedy = "Open it with allow_damage=True, or write it anew with: ffmpeg -i VIDEO repaired.mp4"
            raise video_error(self.name, "damaged", cause, remedy) from None
        self.warnings = tuple(replace(problem, path=self.name) for problem in scanned.result.problems)
        self._index = scanned
        self._cursor = None

    def _changed(self, number: int) -> VideoError:
        cause = f"frame {number} is not what it was when the file was opened"
        return video_error(self.name, "damaged", cause, "If the file has changed, open it again.")


def _are_scattered(index: PacketIndex, numbers: Numbers) -> bool:
    """Tell whether these frames are few and far apart, so that decoders of their own are worth opening."""
    packets = packets_needed(index, numbers)
    is_long = packets * index.pixels > _BRIEF_PIXELS * len(index.pts)
    return is_long and len(numbers) <= packets // 2 and bool(np.ptp(index.frame_entries[numbers]))
