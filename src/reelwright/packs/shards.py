"""Writes tar shards, each whole or not at all, and finds those that an earlier packing left."""

import hashlib
import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from reelwright.core.files import atomic_path
from reelwright.packs.layout import TRACK_SCHEMA
from reelwright.packs.tracks import Track

_SHARD_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Shard:
    path: Path
    table: pa.Table

    @property
    def record(self) -> dict[str, Any]:
        """Name, size and checksum, as the manifest lists them."""
        return dict(json.loads(self.table.schema.metadata[b"shard"]))


def finished_shards(folder: Path) -> list[Shard]:
    """A shard's table is written after it, so a shard with a table was finished."""
    shards = []
    for path in sorted(folder.glob("shard-*.tar")):
        try:
            with pa.memory_map(str(path.with_suffix(".arrow"))) as file:
                shard = Shard(path, pa.ipc.open_file(file).read_all())
            if shard.record["bytes"] == path.stat().st_size and shard.table.schema.equals(TRACK_SCHEMA):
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
        self._waiting_bytes += len(video.mp4) + len(video.npz)
        if len(self._waiting) >= self._videos_a_shard or self._waiting_bytes >= _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        videos, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not videos:
            return
        path, rows = self._folder / f"shard-{self._number:06d}.tar", []
        self._number += 1
        with atomic_path(path) as partial:
            with tarfile.open(partial, "w", format=tarfile.GNU_FORMAT) as archive:
                for key, video in videos:
                    place = {"key": key, "shard": path.name, "length": len(video.mp4), "arrays_length": len(video.npz)}
                    place["offset"] = _add_member(archive, f"{key}.mp4", video.mp4)
                    place["arrays_offset"] = _add_member(archive, f"{key}.npz", video.npz)
                    rows.append(video.row | place)
            with partial.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        record = {"name": path.name, "bytes": path.stat().st_size, "sha256": digest}
        table = pa.Table.from_pylist(rows, TRACK_SCHEMA.with_metadata({"shard": json.dumps(record)}))
        with atomic_path(path.with_suffix(".arrow")) as partial, pa.ipc.new_file(str(partial), table.schema) as file:
            file.write_table(table)


def _add_member(archive: tarfile.TarFile, name: str, data: bytes) -> int:
    """Returns where its bytes start. An empty one is not written."""
    start, member = archive.offset + tarfile.BLOCKSIZE, tarfile.TarInfo(name)
    member.size = len(data)
    if data:
        archive.addfile(member, io.BytesIO(data))
    return start
