"""Reads frames from a pack. No container is parsed, and only the packets that are needed reach the decoder."""

import hashlib
import itertools
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from reelwright.config.data import PackSettings
from reelwright.data.packs.layout import KEYFRAME, REFERENCE
from reelwright.data.packs.migration import stored_warning
from reelwright.data.packs.store import Store
from reelwright.io.errors import Problem, VideoError
from reelwright.media.conversion import Pixels
from reelwright.media.video import Video

_PACKETS_PER_READ = 64
_MAX_IDLE_DECODERS = 32
_MPEG4_START = b"\0\0\1"


class PackedVideo(Video):
    def __init__(self, store: Store, cell: Callable[[str], Any]) -> None:
        def array(name: str) -> Any:
            return cell(name).values.to_numpy()

        self.name = cell("source").as_py()
        self.fps = cell("fps").as_py()
        self.timestamps = array("times")
        self.timed = cell("timed").as_py()
        self.size = self.shown_size = cell("height").as_py(), cell("width").as_py()
        self.warnings = tuple(stored_warning(self.name, found) for found in cell("warnings").as_py())
        self._store = store
        self._shard = cell("shard").as_py()
        self._start = cell("offset").as_py()
        self._extradata = cell("extradata").as_py()
        self._offsets = array("packet_offset")
        self._lengths = array("packet_length")
        self._numbers = array("packet_frame")
        self._flags = array("packet_flags")
        self._crcs = array("packet_crc32")

    def pixels_digest(self) -> str:
        """Return a hash of the packed frames, which no name, label or place in a pack changes."""
        return hashlib.sha256(self._lengths.tobytes() + self._crcs.tobytes()).hexdigest()

    def _rgb(self, indices: Sequence[int]) -> Iterator[Pixels]:
        reformatter = VideoReformatter()
        for frame in self._decode(indices):
            yield np.asarray(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray(), np.uint8)

    def planar(self, indices: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        return self._decode(indices)

    def _decode(self, indices: Sequence[int]) -> Iterator[VideoFrame]:
        """Yield frames one at a time: a frame that is used and dropped at once never leaves the processor's cache."""
        chosen = packets_needed(self._numbers, self._flags, indices)
        wanted = iter(indices)
        awaited = next(wanted, None)
        with _decoders.borrow(self._extradata) as decoder:
            batches = (
                self._read(chosen[start : start + _PACKETS_PER_READ])
                for start in range(0, len(chosen), _PACKETS_PER_READ)
            )
            for packet in itertools.chain(itertools.chain.from_iterable(batches), [None]):
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError as error:
                    raise self._damaged(f"does not decode ({error.strerror})") from error
                for frame in frames:
                    if frame.pts == awaited:
                        awaited = next(wanted, None)
                        yield frame
        if awaited is not None:
            raise self._damaged("lacks frames that the index lists")

    def _read(self, chosen: NDArray[np.intp]) -> "list[av.Packet[Any]]":
        packets = []
        columns = (self._offsets, self._lengths, self._numbers, self._crcs)
        try:
            with self._store.open(self._shard, self._start) as file:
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
        return damaged_shard_error(self.name, self._store.locate(self._shard), cause)


def damaged_shard_error(name: str, shard: str, cause: str) -> VideoError:
    remedy = "Delete that shard if it is there, and pack or train again: only its videos are packed anew."
    return VideoError(Problem(name, "damaged", f"its copy in {shard} {cause}", remedy))


def packets_needed(numbers: NDArray[Any], flags: NDArray[Any], wanted: Sequence[int]) -> NDArray[np.intp]:
    """Return, in decode order, the wanted frames' packets and the reference packets since the keyframe before each."""
    is_wanted = np.zeros(len(numbers), bool)
    is_wanted[list(wanted)] = True
    positions = np.flatnonzero(is_wanted[numbers])
    gop_of_packet = np.cumsum(flags & KEYFRAME, dtype=np.intp)
    last_wanted_in_gop = np.full(gop_of_packet[-1] + 1, -1)
    np.maximum.at(last_wanted_in_gop, gop_of_packet[positions], positions)
    needed = (flags & REFERENCE != 0) & (np.arange(len(numbers)) < last_wanted_in_gop[gop_of_packet])
    needed[positions] = True
    return np.flatnonzero(needed)


class _DecoderPool(threading.local):
    """Keeps a few decoders for each thread, one a stream header, as opening one costs as much as several frames.

    They run on one thread, hold no file and are flushed after every use, so a forked child may go on using them.
    """

    def __init__(self) -> None:
        self._idle: dict[bytes, VideoCodecContext] = {}

    @contextmanager
    def borrow(self, extradata: bytes) -> Iterator[VideoCodecContext]:
        decoder = self._idle.pop(extradata, None) or _new_decoder(extradata)
        try:
            yield decoder
        finally:
            decoder.flush_buffers()
            self._idle[extradata] = decoder
            if len(self._idle) > _MAX_IDLE_DECODERS:
                del self._idle[next(iter(self._idle))]


def _new_decoder(extradata: bytes) -> VideoCodecContext:
    if extradata.startswith(_MPEG4_START):
        decoder = av.CodecContext.create("mpeg4", "r")
        # Guessing at other encoders' bugs would carry state from one video to the next.
        decoder.options = {"flags": "+bitexact", "bug": "0", "ec": "0"}
    else:
        decoder = av.CodecContext.create("h264", "r")
    assert isinstance(decoder, VideoCodecContext)
    decoder.extradata = extradata
    decoder.thread_count = 1
    return decoder


_decoders = _DecoderPool()
