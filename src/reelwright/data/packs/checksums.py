"""Checksums a pack's tables and manifest. A flipped byte there would be a wrong label, or a wrong frame number.

An index may take many gigabytes, so it is not read when it is opened: a column or a row is verified on its first use.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from reelwright.data.packs import layout
from reelwright.io.errors import VideoError, video_error
from reelwright.io.files import PathLike

ROW_CRC32_KEY = b"row_crc32"
"""This key of the index's metadata holds eight hexadecimal digits for each row."""
REMEDY = "Restore it from a copy, or run the pack command again, which writes it anew and keeps the shards."

_CHECKSUM_KEYS = {"index_sha256", "index_crc32", "sha256"}
_NESTED = ("masks", "frame_names", "warnings")
_VERIFIED_BY_ROW = {*layout.TRACK_SCHEMA.names} - {*_NESTED}


def file_sha256(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def column_crc32(column: pa.ChunkedArray) -> int:
    """Checksum the buffers as an Arrow file holds them, so the column must have been read from one."""
    crc = 0
    for chunk in column.chunks:
        crc = zlib.crc32(b"%d %d" % (len(chunk), chunk.null_count), crc)
        for buffer in chunk.buffers():
            crc = zlib.crc32(buffer or b"", crc)
    return crc


def column_crc32s(table: pa.Table) -> dict[str, int]:
    return {name: column_crc32(table[name]) for name in table.column_names}


def row_crc32(row: pa.RecordBatch) -> str:
    """Checksum the values of one row of track columns, wherever it is stored."""
    crc = 0
    for name, column in zip(layout.TRACK_SCHEMA.names, row.columns, strict=True):
        cell = column[0]
        if name.startswith(("times", "packet_")) and cell.is_valid:
            crc = zlib.crc32(np.from_dlpack(cell.values).data, crc)
        else:
            value = cell.as_py()
            crc = zlib.crc32(value if isinstance(value, bytes) else ascii(value).encode(), crc)
    return f"{crc:08x}"


def add_checksum(manifest: Mapping[str, Any]) -> dict[str, Any]:
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return content | {"sha256": hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()}


def verify_manifest(manifest: Mapping[str, Any], path: str) -> None:
    """Verify a manifest, unless it is of the first packs, which have none of the three checksum keys.

    One flipped byte cannot hide all three.
    """
    if not _CHECKSUM_KEYS.isdisjoint(manifest) and add_checksum(manifest)["sha256"] != manifest.get("sha256"):
        raise video_error(path, "damaged", "the pack's manifest fails its checksum", REMEDY)


def damaged_index(path: str, cause: str) -> VideoError:
    return video_error(path, "damaged", f"the pack's index {cause}", REMEDY)


class IndexVerifier:
    """Raises a VideoError for a column or a row that is not as it was written."""

    def __init__(
        self, table: pa.Table, manifest: Mapping[str, Any], path: str, on_column_read: Callable[[], None] = lambda: None
    ) -> None:
        self._table = table
        self._path = path
        self._on_column_read = on_column_read
        self._unverified: dict[str, int] = dict(manifest.get("index_crc32", {}))
        self._has_checksums = bool(self._unverified)
        if self._has_checksums and not (table.schema.equals(layout.INDEX_SCHEMA) and len(table) == manifest["videos"]):
            raise damaged_index(path, "does not fit its manifest")
        self._row_checksums: bytes | None = None
        self._verified = bytearray()

    def verify_cell(self, row: int, name: str) -> None:
        if name in _VERIFIED_BY_ROW:
            self.verify_row(row)
        else:
            self.verify_columns(name)

    def verify_columns(self, *names: str) -> None:
        for name in names:
            if (expected := self._unverified.get(name)) is not None:
                try:
                    self._table[name].validate()
                    valid = column_crc32(self._table[name]) == expected
                except pa.ArrowException:
                    valid = False
                if not valid:
                    raise damaged_index(self._path, f"fails its checksum in the column {name}")
                self._unverified.pop(name, None)
                self._on_column_read()

    def verify_row(self, row: int) -> None:
        """Verify a row's track columns, and the source names that an error would use."""
        if not self._has_checksums:
            return
        if self._row_checksums is None:
            # A damaged offset within these could point outside the file, and a row's bounds would not show it.
            self.verify_columns("source", *_NESTED)
            self._tracks = self._table.select(layout.TRACK_SCHEMA.names).replace_schema_metadata()
            self._verified = bytearray(len(self._table))
            self._row_checksums = (self._table.schema.metadata or {}).get(ROW_CRC32_KEY, b"")
        if not self._verified[row]:
            row %= len(self._table)
            try:
                (batch,) = self._tracks.slice(row, 1).to_batches()
                batch.validate()
                valid = row_crc32(batch).encode() == self._row_checksums[8 * row : 8 * row + 8]
            except (pa.ArrowException, ValueError):
                valid = False
            if not valid:
                cause = f"its row in the pack's index {self._path} fails its checksum"
                raise video_error(self._table["source"][row].as_py(), "damaged", cause, REMEDY)
            self._verified[row] = True
