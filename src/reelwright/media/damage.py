"""Signs of damage that the decoder does not raise: a file cut short, and data that the demuxer skipped."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import av.logging
from av.container import InputContainer
from av.video.stream import VideoStream

from reelwright.io.processes import heartbeat
from reelwright.media.container import Location

_HEAD_BYTES, _TAIL_BYTES, _PIECE_BYTES, _ZERO_RUN = 2**14, 2**16, 2**22, 512
_MOST_OF_IT = 0.9
_LAST_OGG_PAGE = 4
_FLV_TAGS, _FLV_TAG_OVERHEAD = (8, 9, 18), 15
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF_HEADER = bytes.fromhex("060e2b34020501010d01020101")
# After broken data these find the next sound piece, and only log it.
_DEMUXERS_THAT_SKIP = {"matroska,webm", "asf", "ogg"}

_log_lock = threading.Lock()
_listeners = 0
_earlier_level: int | None = None


@dataclass
class Seen:
    indexed: int
    """Frames in the index, before reading adds to it."""
    packets: int = 0
    broken_packets: int = 0
    end_seconds: float = 0


def lost_data(location: Location, container: InputContainer, stream: VideoStream, seen: Seen) -> str | None:
    """Say how a file is cut short or has a hole, given what a whole pass saw.

    Sound files often have wrong counts and durations in their headers. So a file counts as cut only when its own
    structure also points past its last byte, or it ends in zeros, as a download that stopped does.
    """
    size, name = location.size(), container.format.name
    if "mp4" in name:
        lost = sum(entry.pos + entry.size > size for entry in stream.index_entries)
        return f"the file is truncated: its index lists {lost} frames past its end" if lost else None
    tail = location.read(_TAIL_BYTES, max(0, size - _TAIL_BYTES))
    if name == "gif" and not _gif_is_whole(location.read(size)):
        return "the file is truncated or overwritten in the middle of a picture"
    if (
        name == "ogg"
        and (page := tail.rfind(b"OggS\0")) >= 0
        and not int.from_bytes(tail[page + 5 : page + 6]) & _LAST_OGG_PAGE
    ):
        return "the file is truncated: its last page is missing"
    if (name == "mpegts" and _hole_breaks_transport_packets(location, seen)) or (
        name == "flv" and _has_a_hole(location) and _hole_breaks_flv_tags(location)
    ):
        return "is damaged: part of it is overwritten with zeros"
    declared_bytes, declared = _declared(name, location.read(_HEAD_BYTES), container, stream)
    ends_early = declared is None or seen.end_seconds < declared - 0.5 / float(stream.guessed_rate or 25)
    if declared_bytes > size and ends_early:
        of = f"of the {declared:.2f} s" if declared else f"and {size:,} of the {declared_bytes:,} bytes"
        return f"the file is truncated: it ends at {seen.end_seconds:.2f} s {of} that it declares"
    if name == "avi" and (lost := seen.indexed - seen.packets) > 0 and _has_a_hole(location):
        return f"is damaged: {lost:,} frames that its index lists are overwritten"
    if declared and seen.end_seconds < _MOST_OF_IT * declared and tail.endswith(bytes(_ZERO_RUN)):
        return f"the file is truncated: it ends in zeros at {seen.end_seconds:.2f} s of {declared:.2f} s"
    return None


def _declared(name: str, head: bytes, container: InputContainer, stream: VideoStream) -> tuple[int, float | None]:
    """The bytes, or 0 if it does not say, and the seconds that a file's header gives."""
    seconds = container.duration / av.time_base if container.duration else None

    def after(mark: bytes, layout: str) -> int:
        with suppress(ValueError, OverflowError, struct.error):
            return int(struct.unpack_from(layout, head, head.index(mark) + len(mark))[0])
        return 0

    if name == "avi":  # all ones: written to a pipe
        return (after(b"RIFF", "<I") + 1) % 2**32 + 7, float(stream.frames * (stream.time_base or 0))
    if "matroska" in name:
        return _matroska_bytes(head), seconds or 0
    if name == "asf":  # FFmpeg drops the duration of a file that is much too small
        size = after(_ASF_FILE_PROPERTIES, "<24xQ")
        return (size, None) if size > (container.size or 0) * 1.05 else (size, seconds or 0)
    if name == "flv":
        return after(b"\x08filesize\0", ">d"), seconds or 0
    return (after(_MXF_HEADER, ">31xQ"), seconds or 0) if name == "mxf" else (0, 0)


def _gif_is_whole(data: bytes) -> bool:
    """Walks its blocks. Some writers leave out the trailer, or put more after it."""

    def palette_bytes(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    try:
        at = 13 + palette_bytes(data[10])
        while at < len(data) and data[at] in b",!":
            at += 11 + palette_bytes(data[at + 9]) if data[at] == ord(",") else 2
            while data[at]:
                at += data[at] + 1
            at += 1
    except IndexError:
        return False
    return data[at : at + 8].lstrip(b"\0")[:1] in (b";", b",", b"!") or len(data) - at < 8


def _hole_breaks_transport_packets(location: Location, seen: Seen) -> bool:
    """The demuxer misses one hole in 16, where the packets' counter happens to fit. Zeros at the start lose nothing."""
    head = b"" if seen.broken_packets else location.read(_PIECE_BYTES)
    return _has_a_hole(location, len(head) - len(head.lstrip(b"\0")))


def _hole_breaks_flv_tags(location: Location) -> bool:
    """The demuxer may find the next tag without a word. Zeros inside sound tags, such as silence, are no damage."""
    at = last = int.from_bytes(location.read(4, 5)) + 4
    while len(header := location.read(4, at)) == 4:
        if header[0] & 0x1F not in _FLV_TAGS:
            return _has_a_hole(location, last)
        heartbeat()
        last, at = at, at + _FLV_TAG_OVERHEAD + int.from_bytes(header[1:])
    return False


def _has_a_hole(location: Location, first: int = 0) -> bool:
    """A run of zeros with data after it."""
    for start in range(first, location.size(), _PIECE_BYTES):
        heartbeat()
        if bytes(_ZERO_RUN) in location.read(_PIECE_BYTES + _ZERO_RUN, start).rstrip(b"\0"):
            return True
    return False


def _matroska_bytes(head: bytes) -> int:
    """Where the Segment element says that it ends, or 0 if it was written live and does not say."""
    at = head.find(b"\x18\x53\x80\x67") + 4
    if at < 4 or at >= len(head) or head[at] == 0:
        return 0
    width = 9 - head[at].bit_length()
    all_ones = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width], "big") & all_ones
    return 0 if length == all_ones else at + width + length


@contextmanager
def demuxer_complaints(container: InputContainer) -> Iterator[list[str]]:
    """Collect, by the end of the block, what the demuxer logged on skipping broken data.

    Otherwise the gap would pass for a pause in a variable frame rate.
    """
    global _listeners, _earlier_level
    complaints: list[str] = []
    if (name := container.format.name) not in _DEMUXERS_THAT_SKIP:
        yield complaints
        return
    with _log_lock:
        if not _listeners:
            _earlier_level = av.logging.get_level()
            av.logging.set_level(max(_earlier_level or 0, av.logging.ERROR))
            av.logging.set_skip_repeated(False)
        _listeners += 1
    try:
        with av.logging.Capture() as lines:
            yield complaints
        complaints += [text.strip() for level, who, text in lines if who == name and level <= av.logging.ERROR]
    finally:
        with _log_lock:
            _listeners -= 1
            if not _listeners:
                av.logging.set_level(_earlier_level)
                av.logging.set_skip_repeated(True)
