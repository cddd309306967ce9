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

from reelwright.data.packs.checksums import column_crc32s
from reelwright.data.packs.layout import DATA_FILE, TRACK_SCHEMA
from reelwright.data.packs.migration import add_mask_columns
from reelwright.data.packs.tracks import Track
from reelwright.io.files import atomic_path

SHARD_BYTES = 256 * 2**20
_CHUNK_BYTES = 2**20
_PLACEHOLDER = b"uploaded, with a size of "


@dataclass(frozen=True)
class Shard:
    path: Path
    table: pa.Table

    @property
    def record(self) -> dict[str, Any]:
        """The name, size and checksum, as the manifest lists them."""
        return dict(json.loads(self.table.schema.metadata[b"shard"]))

    @property
    def keys(self) -> list[str]:
        return self.table["key"].to_pylist()

    @property
    def row_checksums(self) -> list[list[int]] | None:
        """For each row, where its members end in the tar, and their CRC-32. The first packs have none."""
        return json.loads(self.table.schema.metadata.get(b"stretches", "null"))

    @property
    def is_table_valid(self) -> bool:
        """Whether the table matches its checksum. A damaged one must not pass into a new index."""
        stored = (self.table.schema.metadata or {}).get(b"crc32")
        return bool(self.table.schema.equals(TRACK_SCHEMA)) and stored in (None, _table_crc32(self.table))


def _table_crc32(table: pa.Table) -> bytes:
    table.validate()
    metadata = [table.schema.metadata.get(key, b"").hex() for key in (b"shard", b"stretches")]
    return b"%08x" % zlib.crc32(json.dumps([column_crc32s(table), metadata]).encode())


def write_placeholder(path: Path, size: int) -> None:
    """Put a few bytes in place of a shard that is stored elsewhere. A sparse file would keep its space on NTFS."""
    with atomic_path(path) as partial:
        partial.write_bytes(b"%s%d" % (_PLACEHOLDER, size))


def _shard_size(path: Path) -> int:
    if (size := path.stat().st_size) >= tarfile.BLOCKSIZE:
        return size
    return int(path.read_bytes().removeprefix(_PLACEHOLDER))


def finished_shards(folder: Path) -> list[Shard]:
    """Return the shards that have a valid table, which is written after the shard is complete."""
    shards = []
    for path in sorted(path for path in folder.glob("shard-*.tar") if DATA_FILE.fullmatch(path.name)):
        try:
            with pa.memory_map(str(path.with_suffix(".arrow"))) as file:
                shard = Shard(path, add_mask_columns(pa.ipc.open_file(file).read_all(), TRACK_SCHEMA, str(folder)))
            if shard.record["bytes"] == _shard_size(path) and shard.is_table_valid:
                shards.append(shard)
        except (OSError, pa.ArrowException, ValueError, KeyError, TypeError):
            continue  # its videos are packed again
    return shards


class ShardWriter:
    def __init__(self, folder: Path, videos_per_shard: int) -> None:
        self._folder = folder
        self._videos_per_shard = videos_per_shard
        numbers = [path.stem.removeprefix("shard-") for path in folder.glob("shard-*.*")]
        self._number = 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)
        self._pending: list[tuple[str, Track]] = []
        self._pending_bytes = 0

    def add(self, key: str, video: Track) -> None:
        self._pending.append((key, video))
        self._pending_bytes += video.nbytes
        if len(self._pending) >= self._videos_per_shard or self._pending_bytes >= SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        videos = self._pending
        self._pending = []
        self._pending_bytes = 0
        if not videos:
            return
        path = self._folder / f"shard-{self._number:06d}.tar"
        rows = []
        ends = []
        self._number += 1
        with atomic_path(path) as partial:
            with tarfile.open(partial, "w", format=tarfile.GNU_FORMAT) as archive:
                for key, video in videos:
                    location: dict[str, Any] = {"key": key, "shard": path.name}
                    location["length"] = len(video.mp4)
                    location["arrays_length"] = len(video.arrays)
                    location["offset"] = _add_member(archive, f"{key}.mp4", video.mp4)
                    kind = "masks" if video.row.get("masks") else "npz"
                    location["arrays_offset"] = _add_member(archive, f"{key}.{kind}", video.arrays)
                    rows.append(video.row | location)
                    ends.append(archive.offset)
            with partial.open("rb") as file:
                digest, crcs = hash_shard(file, ends)
        record = {"name": path.name, "bytes": path.stat().st_size, "sha256": digest}
        metadata = {"shard": json.dumps(record), "stretches": json.dumps(list(zip(ends, crcs, strict=True)))}
        table = pa.Table.from_pylist(rows, TRACK_SCHEMA.with_metadata(metadata))
        table = table.replace_schema_metadata(metadata | {"crc32": _table_crc32(_round_trip(table))})
        with atomic_path(path.with_suffix(".arrow")) as partial, pa.ipc.new_file(str(partial), table.schema) as file:
            file.write_table(table)


def hash_shard(file: BinaryIO, ends: Sequence[int]) -> tuple[str, list[int]]:
    """Return a tar's SHA-256, and the CRC-32 of the bytes up to each of the `ends` from the one before, in one pass."""
    digest = hashlib.sha256()
    crcs = []
    position = 0
    for end in ends:
        crc = 0
        while chunk := file.read(min(_CHUNK_BYTES, end - position)):
            digest.update(chunk)
            crc = zlib.crc32(chunk, crc)
            position = position + len(chunk)
        crcs.append(crc)
    while chunk := file.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest(), crcs


def _round_trip(table: pa.Table) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as file:
        file.write_table(table)
    return pa.ipc.open_file(sink.getvalue()).read_all()


def _add_member(archive: tarfile.TarFile, name: str, data: bytes) -> int:
    """Add a member unless it is empty, and return where its bytes start."""
    start = archive.offset + tarfile.BLOCKSIZE
    member = tarfile.TarInfo(name)
    member.size = len(data)
    if data:
        archive.addfile(member, io.BytesIO(data))
    return start
