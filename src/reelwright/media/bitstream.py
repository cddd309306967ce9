"""Reads the headers in a packet, which say whether decoding can start there and whether other frames need it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from av.video.codeccontext import VideoCodecContext

_START_CODE = b"\0\0\1"
_SLICE_HEAD_BYTES = 3
_MPEG4_PICTURE = _START_CODE + b"\xb6"
_MAX_EMPTY_MPEG4_BYTES = 19
"""A packet of this size may only repeat the frame before it, for which the decoder gives nothing."""
_SHOWING_EVERY_PACKET = ("av1", "mjpeg", "prores", "ffv1")


class Irregular(Exception):
    """Says that a file's packets cannot be trusted to tell its frames. It may still be sound."""


class Picture(NamedTuple):
    """Describes the one frame in a packet."""

    intra: bool = True
    """False if it is known to refer to other frames, whatever the container says."""
    open_gop: bool = False
    """Whether frames that follow it may refer to those before it."""
    bidirectional: bool = False
    unreferenced: bool = False
    """Whether no other frame of its temporal layer refers to it."""
    layer: int = 0
    parameters: tuple[bytes, ...] = ()
    """The parameter sets that come with it."""


_PLAIN = Picture()


def picture_reader(codec: VideoCodecContext) -> Callable[[bytes], Picture]:
    """Return the function that describes this stream's packets. It raises `Irregular` unless they hold one frame."""
    name = codec.codec.canonical_name
    if name in _SHOWING_EVERY_PACKET:
        return lambda _: _PLAIN
    if name in ("h264", "hevc"):
        header = codec.extradata or b""
        place = 4 if name == "h264" else 21
        length_bytes = (header[place] & 3) + 1 if len(header) > place and header[0] == 1 else 0
        return _nal_reader(_read_h264 if name == "h264" else _read_hevc, length_bytes)
    if reader := {"mpeg4": _read_mpeg4, "vp8": _read_vp8, "vp9": _read_vp9}.get(name):
        return reader
    raise Irregular(f"packets of {name} are not read")


def _nal_reader(read: Callable[[Iterator[memoryview]], Picture], length_bytes: int) -> Callable[[bytes], Picture]:
    known: dict[bytes, Picture] = {}

    def read_packet(data: bytes) -> Picture:
        if not length_bytes or int.from_bytes(data[:length_bytes]) != len(data) - length_bytes:
            return read(_nal_units(data, length_bytes))
        # Most packets are one slice, whose first bytes tell all.
        if (head := data[length_bytes : length_bytes + _SLICE_HEAD_BYTES]) not in known:
            known[head] = read(iter([memoryview(head)]))
        return known[head]

    return read_packet


def _nal_units(data: bytes, length_bytes: int) -> Iterator[memoryview]:
    """Split a packet whose units each follow their length, or else a start code."""
    if not length_bytes:
        before, *units = data.split(_START_CODE)
        if any(before):
            raise Irregular("a packet lacks its start code")
        yield from (memoryview(unit.rstrip(b"\0")) for unit in units)
        return
    view = memoryview(data)
    end = 0
    while end < len(data):
        start = end + length_bytes
        end = start + int.from_bytes(data[end:start])
        if not start < end <= len(data):
            raise Irregular("the lengths in a packet do not add up")
        yield view[start:end]


def _read_h264(units: Iterator[memoryview]) -> Picture:
    first_slices = []
    parameters: tuple[bytes, ...] = ()
    for unit in units:
        if not unit or unit[0] & 0x80:
            raise Irregular("a unit's header is broken")
        kind = unit[0] & 0x1F
        if kind in (7, 8):
            parameters += (bytes(unit),)
        elif kind in (1, 5) and len(unit) > 1 and unit[1] & 0x80:  # it starts at macroblock 0
            first_slices.append(unit)
    if len(first_slices) != 1:
        raise Irregular("a packet has no frame, or several")
    header, slice_type = first_slices[0][:2]
    # The type is an Exp-Golomb number: 2 or 7 for I, and 1 or 6 for B.
    return Picture(
        intra=slice_type >> 4 == 0b1011 or slice_type == 0b10001000,
        open_gop=header & 0x1F != 5,
        bidirectional=slice_type >> 4 == 0b1010 or slice_type >> 2 == 0b100111,
        unreferenced=not header & 0x60,
        parameters=parameters,
    )


def _read_hevc(units: Iterator[memoryview]) -> Picture:
    first_slices = []
    parameters: tuple[bytes, ...] = ()
    for unit in units:
        if len(unit) < 2 or unit[0] & 0x80:
            raise Irregular("a unit's header is broken")
        kind = unit[0] >> 1
        if unit[0] & 1 or unit[1] >> 3:  # another view, or alpha
            raise Irregular("the stream has several layers")
        if kind in (16, 17, 18, 36, 37):
            raise Irregular("the stream is spliced, and the decoder drops frames there")
        if kind in (33, 34):
            parameters += (bytes(unit),)
        elif kind < 32 and len(unit) > 2 and unit[2] & 0x80:
            first_slices.append(unit)
    if len(first_slices) != 1:
        raise Irregular("a packet has no frame, or several")
    kind = first_slices[0][0] >> 1
    return Picture(
        intra=kind >= 16,
        open_gop=kind == 21,
        unreferenced=kind < 16 and kind % 2 == 0,
        layer=first_slices[0][1] & 7,
        parameters=parameters,
    )


def _read_mpeg4(data: bytes) -> Picture:
    start = data.find(_MPEG4_PICTURE) + len(_MPEG4_PICTURE)
    if data.count(_MPEG4_PICTURE) != 1 or len(data) <= max(start, _MAX_EMPTY_MPEG4_BYTES):
        raise Irregular("a packet has no frame, or several")
    kind = data[start] >> 6
    # The headers before the picture hold its size. Those of a group hold a time, which is left out.
    headers = data[: start - len(_MPEG4_PICTURE)].partition(_START_CODE + b"\xb3")[0]
    parameters = (headers,) if headers else ()
    return Picture(kind == 0, open_gop=True, bidirectional=kind == 2, unreferenced=kind == 2, parameters=parameters)


def _read_vp8(data: bytes) -> Picture:
    if not data[0] & 0x10:
        raise Irregular("a frame is never shown")
    intra = not data[0] & 1
    return Picture(intra, parameters=(data[6:10],) if intra else ())  # its size


def _read_vp9(data: bytes) -> Picture:
    if data[0] >> 6 != 2:
        raise Irregular("a frame's header is broken")
    flags = data[0] << (data[0] & 0x30 == 0x30)  # profile 3 has one more bit before them
    is_superframe = data[-1] >> 5 == 0b110
    if not (flags & 0b1010 or is_superframe):
        raise Irregular("a frame is never shown")
    return _PLAIN
