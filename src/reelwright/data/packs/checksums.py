"""Checksums of a pack's tables and manifest. A flipped byte there would be a wrong label, or a wrong frame number.

An index may take many gigabytes, so it is not read when it is opened: a column or a row is verified on its first use.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from reelwright.data.packs import layout
from reelwright.io.errors import VideoError, fault
from reelwright.io.files import PathLike

ROW_SUMS = b"row_crc32"
"""In the index's metadata, as eight hexadecimal digits a row."""
REMEDY = "Restore it from a copy, or run the pack command again, which writes it anew and keeps the shards."

_SEALS = {"index_sha256", "index_crc32", "sha256"}
_NESTED = ("masks", "frame_names", "warnings")
_BY_ROW = {*layout.TRACK_SCHEMA.names} - {*_NESTED}


def file_sum(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def column_sum(column: pa.ChunkedArray) -> int:
    """Of the buffers as an Arrow file holds them, so the column must have been read from one."""
    crc = 0
    for chunk in column.chunks:
        crc = zlib.crc32(b"%d %d" % (len(chunk), chunk.null_count), crc)
        for buffer in chunk.buffers():
            crc = zlib.crc32(buffer or b"", crc)
    return crc


def column_sums(table: pa.Table) -> dict[str, int]:
    return {name: column_sum(table[name]) for name in table.column_names}


def row_sum(row: pa.RecordBatch) -> str:
    """Of the values of one row of track columns, wherever it is stored."""
    crc = 0
    for name, column in zip(layout.TRACK_SCHEMA.names, row.columns, strict=True):
        cell = column[0]
        if name.startswith(("times", "packet_")) and cell.is_valid:
            crc = zlib.crc32(cell.values.to_numpy(), crc)
        else:
            value = cell.as_py()
            crc = zlib.crc32(value if isinstance(value, bytes) else ascii(value).encode(), crc)
    return f"{crc:08x}"


def sealed(manifest: Mapping[str, Any]) -> dict[str, Any]:
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return content | {"sha256": hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()}


def require_sealed(manifest: Mapping[str, Any], place: str) -> None:
    """The first packs have no checksums. One flipped byte cannot hide all three keys."""
    if not _SEALS.isdisjoint(manifest) and sealed(manifest)["sha256"] != manifest.get("sha256"):
        raise fault(place, "damaged", "the pack's manifest fails its checksum", REMEDY)


def damaged_index(place: str, cause: str) -> VideoError:
    return fault(place, "damaged", f"the pack's index {cause}", REMEDY)


class IndexGuard:
    """Raises a VideoError for a column or a row that is not as it was written."""

    def __init__(
        self, table: pa.Table, manifest: Mapping[str, Any], place: str, column_read: Callable[[], None] = lambda: None
    ) -> None:
        self._table, self._place, self._column_read = table, place, column_read
        self._unverified: dict[str, int] = dict(manifest.get("index_crc32", {}))
        self._has_sums = bool(self._unverified)
        if self._has_sums and not (table.schema.equals(layout.INDEX_SCHEMA) and len(table) == manifest["videos"]):
            raise damaged_index(place, "does not fit its manifest")
        self._row_sums: bytes | None = None
        self._verified = bytearray()

    def require_cell(self, row: int, name: str) -> None:
        if name in _BY_ROW:
            self.require_row(row)
        else:
            self.require_columns(name)

    def require_columns(self, *names: str) -> None:
        for name in names:
            if (wanted := self._unverified.get(name)) is not None:
                try:
                    self._table[name].validate()
                    sound = column_sum(self._table[name]) == wanted
                except pa.ArrowException:
                    sound = False
                if not sound:
                    raise damaged_index(self._place, f"fails its checksum in the column {name}")
                self._unverified.pop(name, None)
                self._column_read()

    def require_row(self, row: int) -> None:
        """Its track columns, and the names by which an error would call it."""
        if not self._has_sums:
            return
        if self._row_sums is None:
            # A damaged offset within these could point outside the file, and a row's bounds would not show it.
            self.require_columns("source", *_NESTED)
            self._tracks = self._table.select(layout.TRACK_SCHEMA.names).replace_schema_metadata()
            self._verified = bytearray(len(self._table))
            self._row_sums = (self._table.schema.metadata or {}).get(ROW_SUMS, b"")
        if not self._verified[row]:
            row %= len(self._table)
            try:
                (one,) = self._tracks.slice(row, 1).to_batches()
                one.validate()
                sound = row_sum(one).encode() == self._row_sums[8 * row : 8 * row + 8]
            except (pa.ArrowException, ValueError):
                sound = False
            if not sound:
                cause = f"its row in the pack's index {self._place} fails its checksum"
                raise fault(self._table["source"][row].as_py(), "damaged", cause, REMEDY)
            self._verified[row] = True
