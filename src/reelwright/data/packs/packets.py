"""Decodes frames by a table of packets. No container is parsed, and only the needed packets reach the decoder."""

import itertools
import operator
import platform
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.data.packs.layout import KEYFRAME, REFERENCE

_PACKETS_PER_READ = 64
_MAX_GAP_BYTES = 2**14
_MAX_IDLE_DECODERS = 32
_MPEG4_START = b"\0\0\1"
_FAST_IDCT = "xvid" if platform.machine() in ("x86_64", "AMD64") else "auto"
"""On x86, Xvid's inverse transform passes over empty rows, which saves a sixteenth of the decoding."""

ReadPackets = Callable[[list[int], list[int]], list[memoryview]]
"""Takes the offsets and the lengths of packets in an MP4, and returns their bytes."""


class DamagedPacketsError(Exception):
    """Its text says what is wrong with the MP4, as in "does not decode"."""


class PacketTable(NamedTuple):
    """Holds a stream's header, and the index's `packet_*` columns, which are in decode order."""

    extradata: bytes
    offsets: NDArray[Any]
    lengths: NDArray[Any]
    numbers: NDArray[Any]
    flags: NDArray[Any]
    crcs: NDArray[Any]
    exact: bool = True
    """Whether the pixels are the encoder's own. Otherwise they may be rounded differently, as the standard allows."""

    def needed(self, indices: Sequence[int]) -> NDArray[np.intp]:
        return packets_needed(self.numbers, self.flags, indices)

    def decode(self, indices: Sequence[int], read: ReadPackets) -> Iterator[VideoFrame]:
        """Yield frames one at a time: a frame that is used and dropped at once never leaves the processor's cache."""
        chosen = self.needed(indices)
        wanted = iter(indices)
        awaited = next(wanted, None)
        with _decoders.borrow(self.extradata, self.exact) as decoder:
            batches = (
                self._packets(chosen[start : start + _PACKETS_PER_READ], read)
                for start in range(0, len(chosen), _PACKETS_PER_READ)
            )
            for packet in itertools.chain(itertools.chain.from_iterable(batches), [None]):
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError as error:
                    raise DamagedPacketsError(f"does not decode ({error.strerror})") from error
                for frame in frames:
                    if frame.pts == awaited:
                        awaited = next(wanted, None)
                        yield frame
        if awaited is not None:
            raise DamagedPacketsError("lacks frames that the index lists")

    def _packets(self, chosen: NDArray[np.intp], read: ReadPackets) -> "list[av.Packet[Any]]":
        try:
            contents = read(self.offsets[chosen].tolist(), self.lengths[chosen].tolist())
        except OSError as error:
            raise DamagedPacketsError(f"cannot be read ({error.strerror})") from error
        packets = []
        for data, number, crc in zip(contents, self.numbers[chosen].tolist(), self.crcs[chosen].tolist(), strict=True):
            if zlib.crc32(data) != crc:
                raise DamagedPacketsError(f"fails its checksum at frame {number}")
            packet: av.Packet[Any] = av.Packet(len(data))  # FFmpeg reads past the end, so it owns the buffer
            packet.update(data)  # type: ignore[arg-type]
            packet.pts = number
            packets.append(packet)
        return packets


def read_ranges(file: BinaryIO, start: int, offsets: list[int], lengths: list[int]) -> list[memoryview]:
    """Read the packets of an MP4 that begins at `start` in the file. Those that lie close together take one read."""
    contents = []
    ends = list(map(operator.add, offsets, lengths))
    breaks = [place for place in range(1, len(offsets)) if not 0 <= offsets[place] - ends[place - 1] <= _MAX_GAP_BYTES]
    for first, stop in itertools.pairwise([0, *breaks, len(offsets)]):
        base = offsets[first]
        file.seek(start + base)
        run = memoryview(file.read(ends[stop - 1] - base))
        contents += [run[offsets[place] - base : ends[place] - base] for place in range(first, stop)]
    return contents


def packets_needed(numbers: NDArray[Any], flags: NDArray[Any], wanted: Sequence[int]) -> NDArray[np.intp]:
    """Return, in decode order, the wanted frames' packets and the reference packets since the keyframe before each."""
    needed = np.zeros(len(numbers), bool)
    needed[list(wanted)] = True
    needed = needed[numbers]
    positions = needed.nonzero()[0]
    keyframes = (flags & KEYFRAME).nonzero()[0]
    own_keyframes = keyframes[keyframes.searchsorted(positions, "right") - 1]
    is_reference = flags & REFERENCE != 0
    # The positions rise, so each keyframe is left with the last one that follows it.
    for keyframe, last in dict(zip(own_keyframes.tolist(), positions.tolist(), strict=True)).items():
        needed[keyframe:last] |= is_reference[keyframe:last]
    return needed.nonzero()[0]


class _DecoderPool(threading.local):
    """Keeps a few decoders for each thread, one a stream header, as opening one costs as much as several frames.

    They run on one thread, hold no file and are flushed after every use, so a forked child may go on using them.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[bytes, bool], VideoCodecContext] = {}

    @contextmanager
    def borrow(self, extradata: bytes, exact: bool) -> Iterator[VideoCodecContext]:
        decoder = self._idle.pop((extradata, exact), None) or _new_decoder(extradata, exact)
        try:
            yield decoder
        finally:
            decoder.flush_buffers()
            self._idle[extradata, exact] = decoder
            if len(self._idle) > _MAX_IDLE_DECODERS:
                del self._idle[next(iter(self._idle))]


def _new_decoder(extradata: bytes, exact: bool) -> VideoCodecContext:
    if extradata.startswith(_MPEG4_START):
        decoder = av.CodecContext.create("mpeg4", "r")
        # Guessing at other encoders' bugs would carry state from one video to the next.
        decoder.options = {"flags": "+bitexact", "bug": "0", "ec": "0", "idct": "auto" if exact else _FAST_IDCT}
    else:
        decoder = av.CodecContext.create("h264", "r")
    assert isinstance(decoder, VideoCodecContext)
    decoder.extradata = extradata
    decoder.thread_count = 1
    return decoder


_decoders = _DecoderPool()
