"""Protocol buffers as they lie in a file. Values are found by position, so that a large one is never copied."""

import mmap
from collections.abc import Iterator

Buffer = bytes | mmap.mmap
Extent = tuple[int, int]
"""Start and end in a buffer."""

VARINT, SIZED, FIXED32 = 0, 2, 5
_FIXED_BYTES = {1: 8, FIXED32: 4}


class Malformed(Exception):
    """Bytes that are not what their format says. A reader turns this into a problem that names the record."""


def varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    value = 0
    for place in range(at, min(end, at + 10)):
        value |= (data[place] & 0x7F) << 7 * (place - at)
        if data[place] < 0x80:
            return value & 2**64 - 1, place + 1
    raise Malformed("a number is cut short")


def fields(data: Buffer, extent: Extent) -> Iterator[tuple[int, int, Extent]]:
    """Each field's number, its wire type, and where its value lies."""
    at, end = extent
    while at < end:
        tag, start = varint(data, at, end)
        if (kind := tag & 7) == VARINT:
            at = varint(data, start, end)[1]
        elif kind == SIZED:
            length, start = varint(data, start, end)
            at = start + length
        elif kind in _FIXED_BYTES:
            at = start + _FIXED_BYTES[kind]
        else:
            raise Malformed("it is not a protocol buffer")
        if at > end or tag < 8:
            raise Malformed("a field runs past its end" if at > end else "it is not a protocol buffer")
        yield tag >> 3, kind, (start, at)


def values(data: Buffer, extent: Extent, number: int) -> list[Extent]:
    """Of one field, which may repeat."""
    return [value for found, _, value in fields(data, extent) if found == number]


def integers(data: Buffer, extents: list[Extent]) -> list[int]:
    """Signed, whether they were packed or not."""
    found = []
    for at, end in extents:
        while at < end:
            value, at = varint(data, at, end)
            found.append(value - 2**64 if value >= 2**63 else value)
    return found
