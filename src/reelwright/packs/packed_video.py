"""Reads frames from a pack. No container is parsed, and only the packets that are needed reach the decoder."""

import os
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from reelwright.core.errors import Problem, VideoError
from reelwright.core.settings import PackSettings
from reelwright.media.picture import Pixels
from reelwright.media.video import Video
from reelwright.packs.layout import KEYFRAME, REFERENCE

_FRAMES_A_PASS = 64
_OPEN_DECODERS = 32


class PackedVideo(Video):
    def __init__(self, folder: Path, cell: Callable[[str], Any]) -> None:
        def array(name: str) -> Any:
            return cell(name).values.to_numpy()

        self.name, self.fps, self.timestamps = cell("source").as_py(), cell("fps").as_py(), array("times")
        self.timed = cell("timed").as_py()
        self.size = self.shown_size = cell("height").as_py(), cell("width").as_py()
        self.warnings = tuple(Problem(self.name, **found, severity="warning") for found in cell("warnings").as_py())
        self._shard = os.path.join(folder, os.path.basename(cell("shard").as_py()))
        self._start, self._extradata = cell("offset").as_py(), cell("extradata").as_py()
        self._offsets, self._lengths = array("packet_offset"), array("packet_length")
        self._numbers, self._flags, self._crcs = array("packet_frame"), array("packet_flags"), array("packet_crc32")

    def _rgb(self, rising: Sequence[int]) -> Iterator[Pixels]:
        reformatter = VideoReformatter()
        for frame in self._decoded(rising):
            yield np.asarray(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray(), np.uint8)

    def planar(self, rising: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        return self._decoded(rising)

    def _decoded(self, rising: Sequence[int]) -> Iterator[VideoFrame]:
        # Each pass is finished before anything is yielded, since other videos use the same decoder.
        for start in range(0, len(rising), _FRAMES_A_PASS):
            yield from self._decode(rising[start : start + _FRAMES_A_PASS])

    def _decode(self, rising: Sequence[int]) -> list[VideoFrame]:
        packets = self._read(packets_needed(self._numbers, self._flags, rising))
        decoder, frames = _decoders.for_stream(self._extradata), dict.fromkeys(rising)
        try:
            for packet in [*packets, None]:
                frames.update((frame.pts, frame) for frame in decoder.decode(packet) if frame.pts in frames)
        except av.FFmpegError as error:
            raise self._damaged(f"does not decode ({error.strerror})") from error
        finally:
            decoder.flush_buffers()
        found = [frame for frame in frames.values() if frame is not None]
        if len(found) < len(rising):
            raise self._damaged("lacks frames that the index lists")
        return found

    def _read(self, chosen: NDArray[np.intp]) -> "list[av.Packet[Any]]":
        packets = []
        columns = (self._offsets, self._lengths, self._numbers, self._crcs)
        try:
            with open(self._shard, "rb", buffering=2**16) as file:
                for offset, length, number, crc in zip(*(column[chosen].tolist() for column in columns), strict=True):
                    file.seek(self._start + offset)
                    data = file.read(length)
                    if zlib.crc32(data) != crc:
                        raise self._damaged(f"fails its checksum at frame {number}")
                    packet: av.Packet[Any] = av.Packet(length)  # FFmpeg reads past the end, so it owns the buffer
                    packet.update(data)
                    packet.pts = number
                    packets.append(packet)
        except OSError as error:
            raise self._damaged(f"cannot be read ({error.strerror})") from error
        return packets

    def _damaged(self, cause: str) -> VideoError:
        return damaged_copy(self.name, self._shard, cause)


def damaged_copy(name: str, shard: str, cause: str) -> VideoError:
    remedy = "Delete that shard if it is there, and pack or train again: only its videos are packed anew."
    return VideoError(Problem(name, "damaged", f"its copy in {shard} {cause}", remedy))


def packets_needed(numbers: NDArray[Any], flags: NDArray[Any], wanted: Sequence[int]) -> NDArray[np.intp]:
    """The wanted frames' packets, and the reference packets before them since the last keyframe, in decode order."""
    is_wanted = np.zeros(len(numbers), bool)
    is_wanted[list(wanted)] = True
    places = np.flatnonzero(is_wanted[numbers])
    run_of = np.cumsum(flags & KEYFRAME, dtype=np.intp)
    last_wanted_in_run = np.full(run_of[-1] + 1, -1)
    np.maximum.at(last_wanted_in_run, run_of[places], places)
    needed = (flags & REFERENCE != 0) & (np.arange(len(numbers)) < last_wanted_in_run[run_of])
    needed[places] = True
    return np.flatnonzero(needed)


class _Decoders(threading.local):
    """Opening a decoder costs as much as several frames, so each thread keeps a few, one for each stream header.

    They run on one thread, hold no file and are flushed after every use, so a forked child may go on using them.
    """

    def __init__(self) -> None:
        self._open: OrderedDict[bytes, VideoCodecContext] = OrderedDict()

    def for_stream(self, extradata: bytes) -> VideoCodecContext:
        if extradata not in self._open:
            decoder = av.CodecContext.create("h264", "r")
            decoder.extradata, decoder.thread_count = extradata, 1
            self._open[extradata] = decoder
            if len(self._open) > _OPEN_DECODERS:
                self._open.popitem(last=False)
        self._open.move_to_end(extradata)
        return self._open[extradata]


_decoders = _Decoders()
