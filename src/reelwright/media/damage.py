"""Detects damage that the decoder does not raise: a truncated file, and data that the demuxer skipped."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import av.logging
from av.container import InputContainer
from av.video.stream import VideoStream

from reelwright.io.processes import heartbeat
from reelwright.media.container import Location

REPAIR = "Fetch it again, or keep what is left with: ffmpeg -i DAMAGED repaired.mp4"
_HEAD_BYTES = 2**14
_TAIL_BYTES = 2**16
_CHUNK_BYTES = 2**22
_ZERO_RUN = 512
_MIN_DURATION_SHARE = 0.9
_LAST_OGG_PAGE = 4
_FLV_TAGS = 8, 9, 18
_FLV_TAG_OVERHEAD = 15
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF_HEADER = bytes.fromhex("060e2b34020501010d01020101")
# After broken data these find the next intact block, and only log it.
_DEMUXERS_THAT_SKIP = {"matroska,webm", "asf", "ogg"}

_log_lock = threading.Lock()
_listeners = 0
_previous_level: int | None = None


@dataclass
class PacketStats:
    indexed: int
    """The number of frames in an AVI file's index, before reading adds to it."""
    packets: int = 0
    broken_packets: int = 0
    end_seconds: float = 0

    @classmethod
    def before_reading(cls, container: InputContainer, stream: VideoStream) -> Self:
        return cls(sum(entry.size > 0 for entry in stream.index_entries) if container.format.name == "avi" else 0)

    def add(self, packet: "av.Packet[VideoStream]", tick_seconds: float) -> None:
        timestamp = max(packet.pts or 0, packet.dts or 0)
        self.end_seconds = max(self.end_seconds, (timestamp + (packet.duration or 0)) * tick_seconds)
        self.packets += 1
        self.broken_packets += packet.is_corrupt


def describe_data_loss(
    location: Location, container: InputContainer, stream: VideoStream, stats: PacketStats
) -> str | None:
    """Say how a file is truncated or has a hole, given the packet counts of a full pass.

    Intact files often have wrong counts and durations in their headers. So a file counts as truncated only when its
    structure also points past its last byte, or it ends in zeros, as an interrupted download does.
    """
    size = location.size()
    name = container.format.name
    if "mp4" in name:
        if stats.packets == len(stream.index_entries) and not stats.broken_packets:
            return None
        lost = sum(entry.pos + entry.size > size for entry in stream.index_entries)
        return f"the file is truncated: its index lists {lost} frames past its end" if lost else None
    tail = location.read(_TAIL_BYTES, max(0, size - _TAIL_BYTES))
    if damage := _describe_broken_structure(location, name, tail, stats):
        return damage
    declared_bytes, declared = _declared_extent(name, location.read(_HEAD_BYTES), container, stream)
    ends_early = declared is None or stats.end_seconds < declared - 0.5 / float(stream.guessed_rate or 25)
    if declared_bytes > size and ends_early:
        expected = f"of the {declared:.2f} s" if declared else f"and {size:,} of the {declared_bytes:,} bytes"
        return f"the file is truncated: it ends at {stats.end_seconds:.2f} s {expected} that it declares"
    if name == "avi" and (lost := stats.indexed - stats.packets) > 0 and _has_hole(location):
        return f"is damaged: {lost:,} frames that its index lists are overwritten"
    if declared and stats.end_seconds < _MIN_DURATION_SHARE * declared and tail.endswith(bytes(_ZERO_RUN)):
        return f"the file is truncated: it ends in zeros at {stats.end_seconds:.2f} s of {declared:.2f} s"
    return None


def _describe_broken_structure(location: Location, name: str, tail: bytes, stats: PacketStats) -> str | None:
    """Check the formats whose blocks, pages or tags show damage without any help from a header."""
    if name == "gif" and not _gif_is_complete(location.read(location.size())):
        return "the file is truncated or overwritten in the middle of a picture"
    if name == "ogg":
        page = tail.rfind(b"OggS\0")
        if page >= 0 and not int.from_bytes(tail[page + 5 : page + 6]) & _LAST_OGG_PAGE:
            return "the file is truncated: its last page is missing"
    if (name == "mpegts" and _hole_breaks_transport_packets(location, stats)) or (
        name == "flv" and _has_hole(location) and _hole_breaks_flv_tags(location)
    ):
        return "is damaged: part of it is overwritten with zeros"
    return None


def _declared_extent(
    name: str, head: bytes, container: InputContainer, stream: VideoStream
) -> tuple[int, float | None]:
    """Return the size in bytes (0 if it is not stated) and the duration in seconds that a file's header declares."""
    seconds = container.duration / av.time_base if container.duration else None

    def field_after(marker: bytes, layout: str) -> int:
        with suppress(ValueError, OverflowError, struct.error):
            return int(struct.unpack_from(layout, head, head.index(marker) + len(marker))[0])
        return 0

    if name == "avi":  # all ones: written to a pipe
        return (field_after(b"RIFF", "<I") + 1) % 2**32 + 7, float(stream.frames * (stream.time_base or 0))
    if "matroska" in name:
        return _matroska_bytes(head), seconds or 0
    if name == "asf":  # FFmpeg drops the duration of a file that is much too small
        size = field_after(_ASF_FILE_PROPERTIES, "<24xQ")
        return (size, None) if size > (container.size or 0) * 1.05 else (size, seconds or 0)
    if name == "flv":
        return field_after(b"\x08filesize\0", ">d"), seconds or 0
    return (field_after(_MXF_HEADER, ">31xQ"), seconds or 0) if name == "mxf" else (0, 0)


def _gif_is_complete(data: bytes) -> bool:
    """Walk a GIF's blocks to the end. Some writers leave out the trailer, or put more data after it."""

    def palette_bytes(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    try:
        position = 13 + palette_bytes(data[10])
        while position < len(data) and data[position] in b",!":
            position += 11 + palette_bytes(data[position + 9]) if data[position] == ord(",") else 2
            while data[position]:
                position += data[position] + 1
            position += 1
    except IndexError:
        return False
    return data[position : position + 8].lstrip(b"\0")[:1] in (b";", b",", b"!") or len(data) - position < 8


def _hole_breaks_transport_packets(location: Location, stats: PacketStats) -> bool:
    """Find holes that the demuxer misses: one in 16, where the continuity counter happens to fit.

    Zeros at the start of the file lose nothing.
    """
    head = b"" if stats.broken_packets else location.read(_CHUNK_BYTES)
    return _has_hole(location, len(head) - len(head.lstrip(b"\0")))


def _hole_breaks_flv_tags(location: Location) -> bool:
    """Find holes after which the demuxer silently resumes. Zeros inside valid tags, such as silence, are no damage."""
    position = last = int.from_bytes(location.read(4, 5)) + 4
    while len(header := location.read(4, position)) == 4:
        if header[0] & 0x1F not in _FLV_TAGS:
            return _has_hole(location, last)
        heartbeat()
        last = position
        position = position + _FLV_TAG_OVERHEAD + int.from_bytes(header[1:])
    return False


def _has_hole(location: Location, offset: int = 0) -> bool:
    """Return whether there is a run of zeros with data after it."""
    for start in range(offset, location.size(), _CHUNK_BYTES):
        heartbeat()
        if bytes(_ZERO_RUN) in location.read(_CHUNK_BYTES + _ZERO_RUN, start).rstrip(b"\0"):
            return True
    return False


def _matroska_bytes(head: bytes) -> int:
    """Return where the Segment element says that it ends, or 0 if it was written live and does not say."""
    position = head.find(b"\x18\x53\x80\x67") + 4
    if position < 4 or position >= len(head) or head[position] == 0:
        return 0
    width = 9 - head[position].bit_length()
    all_ones = (1 << 7 * width) - 1
    length = int.from_bytes(head[position : position + width], "big") & all_ones
    return 0 if length == all_ones else position + width + length


@contextmanager
def capture_demuxer_errors(container: InputContainer) -> Iterator[list[str]]:
    """Collect, by the end of the block, what the demuxer logged on skipping broken data.

    Otherwise the gap would pass for a pause in a variable frame rate.
    """
    global _listeners, _previous_level
    errors: list[str] = []
    if (name := container.format.name) not in _DEMUXERS_THAT_SKIP:
        yield errors
        return
    with _log_lock:
        if not _listeners:
            _previous_level = av.logging.get_level()
            av.logging.set_level(max(_previous_level or 0, av.logging.ERROR))
            av.logging.set_skip_repeated(False)
        _listeners += 1
    try:
        with av.logging.Capture() as lines:
            yield errors
        errors += [text.strip() for level, logger, text in lines if logger == name and level <= av.logging.ERROR]
    finally:
        with _log_lock:
            _listeners -= 1
            if not _listeners:
                av.logging.set_level(_previous_level)
                av.logging.set_skip_repeated(True)
