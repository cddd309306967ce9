"""Writes tar shards, each whole or not at all, and finds those that an earlier packing left."""

import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from reelwright.data.packs.checksums import column_sums
from reelwright.data.packs.layout import DATA_FILE, TRACK_SCHEMA
from reelwright.data.packs.migration import with_mask_columns
from reelwright.data.packs.tracks import Track
from reelwright.io.files import atomic_path

SHARD_BYTES = 256 * 2**20
_PIECE_BYTES = 2**20
_PLACEHOLDER = b"uploaded, with a size of "


@dataclass(frozen=True)
class Shard:
    path: Path
    table: pa.Table

    @property
    def record(self) -> dict[str, Any]:
        """Name, size and checksum, as the manifest lists them."""
        return dict(json.loads(self.table.schema.metadata[b"shard"]))

    @property
    def stretches(self) -> list[list[int]] | None:
        """For each row, where its members end in the tar, and their CRC-32. The first packs have none."""
        return json.loads(self.table.schema.metadata.get(b"stretches", "null"))

    @property
    def is_sound(self) -> bool:
        """Its table, that is. A damaged one must not pass into a new index."""
        stored = (self.table.schema.metadata or {}).get(b"crc32")
        return bool(self.table.schema.equals(TRACK_SCHEMA)) and stored in (None, _table_sum(self.table))


def _table_sum(table: pa.Table) -> bytes:
    table.validate()
    notes = [table.schema.metadata.get(key, b"").hex() for key in (b"shard", b"stretches")]
    return b"%08x" % zlib.crc32(json.dumps([column_sums(table), notes]).encode())


def write_placeholder(path: Path, size: int) -> None:
    """Puts a few bytes in place of a shard that is stored elsewhere. A sparse file would keep its room on NTFS."""
    with atomic_path(path) as partial:
        partial.write_bytes(b"%s%d" % (_PLACEHOLDER, size))


def _shard_size(path: Path) -> int:
    if (size := path.stat().st_size) >= tarfile.BLOCKSIZE:
        return size
    return int(path.read_bytes().removeprefix(_PLACEHOLDER))


def finished_shards(folder: Path) -> list[Shard]:
    """A shard's table is written after it, so a shard with a table was finished."""
    shards = []
    for path in sorted(path for path in folder.glob("shard-*.tar") if DATA_FILE.fullmatch(path.name)):
        try:
            with pa.memory_map(str(path.with_suffix(".arrow"))) as file:
                shard = Shard(path, with_mask_columns(pa.ipc.open_file(file).read_all(), TRACK_SCHEMA, str(folder)))
            if shard.record["bytes"] == _shard_size(path) and shard.is_sound:
                shards.append(shard)
        except (OSError, pa.ArrowException, ValueError, KeyError, TypeError):
            continue  # its videos are packed again
    return shards


class ShardWriter:
    def __init__(self, folder: Path, videos_a_shard: int) -> None:
        self._folder, self._videos_a_shard = folder, videos_a_shard
        numbers = [path.stem.removeprefix("shard-") for path in folder.glob("shard-*.*")]
        self._number = 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)
        self._waiting: list[tuple[str, Track]] = []
        self._waiting_bytes = 0

    def add(self, key: str, video: Track) -> None:
        self._waiting.append((key, video))
        self._waiting_bytes += len(video.mp4) + len(video.arrays)
        if len(self._waiting) >= self._videos_a_shard or self._waiting_bytes >= SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        videos, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not videos:
            return
        path, rows, ends = self._folder / f"shard-{self._number:06d}.tar", [], []
        self._number += 1
        with atomic_path(path) as partial:
            with tarfile.open(partial, "w", format=tarfile.GNU_FORMAT) as archive:
                for key, video in videos:
                    place: dict[str, Any] = {"key": key, "shard": path.name}
                    place["length"], place["arrays_length"] = len(video.mp4), len(video.arrays)
                    place["offset"] = _add_member(archive, f"{key}.mp4", video.mp4)
                    kind = "masks" if video.row.get("masks") else "npz"
                    place["arrays_offset"] = _add_member(archive, f"{key}.{kind}", video.arrays)
                    rows.append(video.row | place)
                    ends.append(archive.offset)
            with partial.open("rb") as file:
                digest, sums = summed(file, ends)
        record = {"name": path.name, "bytes": path.stat().st_size, "sha256": digest}
        notes = {"shard": json.dumps(record), "stretches": json.dumps(list(zip(ends, sums, strict=True)))}
        table = pa.Table.from_pylist(rows, TRACK_SCHEMA.with_metadata(notes))
        table = table.replace_schema_metadata(notes | {"crc32": _table_sum(_as_stored(table))})
        with atomic_path(path.with_suffix(".arrow")) as partial, pa.ipc.new_file(str(partial), table.schema) as file:
            file.write_table(table)


def summed(file: BinaryIO, ends: Sequence[int]) -> tuple[str, list[int]]:
    """A tar's SHA-256, and the CRC-32 of each stretch of it, in one pass."""
    digest, sums, at = hashlib.sha256(), [], 0
    for end in ends:
        crc = 0
        while piece := file.read(min(_PIECE_BYTES, end - at)):
            digest.update(piece)
            crc, at = zlib.crc32(piece, crc), at + len(piece)
        sums.append(crc)
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    return digest.hexdigest(), sums


def _as_stored(table: pa.Table) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as file:
        file.write_table(table)
    return pa.ipc.open_file(sink.getvalue()).read_all()


def _add_member(archive: tarfile.TarFile, name: str, data: bytes) -> int:
    """Returns where its bytes start. An empty one is not written."""
    start, member = archive.offset + tarfile.BLOCKSIZE, tarfile.TarInfo(name)
    member.size = len(data)
    if data:
        archive.addfile(member, io.BytesIO(data))
    return start
