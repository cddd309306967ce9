"""Reads the records of a TFRecord file one at a time, and verifies their checksums."""

import gzip
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

from reelwright.data.sources.decompression import CHUNK_BYTES, decompress_to_cache
from reelwright.io.errors import Problem, video_error
from reelwright.io.limits import MAX_RECORD_BYTES
from reelwright.io.progress import format_bytes
from reelwright.media.container import fingerprint

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_GZIP_MAGIC = b"\x1f\x8b"
REMEDY = "Fetch or write the file again, or give --skip-bad to go on with the intact records."


@dataclass(frozen=True, slots=True)
class RecordLocation:
    """Says where a record's payload lies, in a file that is not compressed."""

    name: str
    path: str
    offset: int
    length: int
    crc: int

    def read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                payload = file.read(self.length)
        except OSError as error:
            raise video_error(
                self.name, "unreadable", f"cannot be read ({error.strerror})", "Open the data again."
            ) from error
        if masked_crc(payload) != self.crc:
            raise video_error(self.name, "damaged", "has changed since the file was opened", "Open the data again.")
        return payload


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _is_header(head: bytes) -> bool:
    return len(head) >= _HEADER.size and masked_crc(head[:8]) == _HEADER.unpack_from(head)[1]


def starts_with_a_record(head: bytes) -> bool:
    """Tells whether a file's first bytes, which may be compressed, are a TFRecord header."""
    with suppress(zlib.error):
        return _is_header(head) or _is_header(zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, _HEADER.size))
    return False


def read_records(path: Path) -> Iterator[tuple[RecordLocation, bytes] | Problem]:
    """Goes on past a bad payload. Past a bad length, no later record can be found."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        uncompressed = str(path)
        broken = False
        if not _is_header(head) and (head.startswith(_GZIP_MAGIC) or starts_with_a_record(head)):
            uncompressed, broken = decompress_to_cache(
                str(path), fingerprint(str(path)), lambda: _decompress(path, head)
            )
        last = None
        for last in _read_uncompressed(str(path), uncompressed):
            yield last
        if broken and not isinstance(last, Problem):
            yield Problem(str(path), "damaged", "its compressed stream is truncated or fails its checksum", REMEDY)
        elif last is None:
            yield Problem(str(path), "unreadable", "the file is empty", REMEDY)
    except OSError as error:
        yield Problem(str(path), "unreadable", f"cannot be read ({error.strerror})", "Check its permissions.")


def _decompress(path: Path, head: bytes) -> Iterator[bytes]:
    if head.startswith(_GZIP_MAGIC):
        with gzip.open(path) as members:
            yield from iter(lambda: members.read1(CHUNK_BYTES), b"")
        return
    stream = zlib.decompressobj()
    with path.open("rb") as file:
        while not stream.eof:
            compressed = stream.unconsumed_tail or file.read(CHUNK_BYTES)
            chunk = stream.decompress(compressed, CHUNK_BYTES)
            if not chunk and not compressed:
                raise EOFError
            yield chunk


def _read_uncompressed(display_name: str, path: str) -> Iterator[tuple[RecordLocation, bytes] | Problem]:
    size = os.path.getsize(path)
    number = 0
    with open(path, "rb") as file:
        while (start := file.tell()) < size:
            name = f"{display_name}#{number}"
            where = f"record {number}, at byte {start:,},"
            header = file.read(_HEADER.size)
            if cause := _header_fault(header, size - start - _HEADER.size - _FOOTER.size):
                yield Problem(name, "damaged", f"{where} {cause}", REMEDY)
                return
            payload = file.read(_HEADER.unpack(header)[0])
            crc = int.from_bytes(file.read(_FOOTER.size), "little")
            if masked_crc(payload) == crc:
                yield RecordLocation(name, path, start + _HEADER.size, len(payload), crc), payload
            else:
                yield Problem(name, "damaged", f"{where} fails its CRC checksum", REMEDY)
            number += 1


def _header_fault(header: bytes, bytes_left: int) -> str | None:
    if len(header) < _HEADER.size:
        return "is truncated"
    if not _is_header(header):
        return "has a length that fails its CRC checksum, so nothing from there on can be read as TFRecord"
    if (length := _HEADER.unpack(header)[0]) > MAX_RECORD_BYTES:
        return f"claims {format_bytes(length)}, past the limit of {format_bytes(MAX_RECORD_BYTES)}"
    return (
        f"is truncated: it claims {length:,} bytes, and {max(bytes_left, 0):,} are left"
        if length > bytes_left
        else None
    )
