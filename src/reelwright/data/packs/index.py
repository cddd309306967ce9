"""Writes a pack's index and manifest, and removes what they no longer use."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from reelwright.config.data import PackSettings
from reelwright.data.packs import checksums, layout
from reelwright.data.packs.shards import Shard
from reelwright.data.sources.dataset import Example, class_counts
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.files import PARTIAL_SUFFIX, atomic_path, strip_partial_suffix, write_json
from reelwright.media.value_range import ValueRange


def publish(
    folder: Path,
    kept: list[tuple[Example, str]],
    shards: list[Shard],
    settings: PackSettings,
    skipped: list[Problem],
    value_range: ValueRange | None,
    benchmark: str | None,
) -> set[Path]:
    """Write the index and the manifest, and return the files that the pack now uses."""
    locations = {key: (shard, row) for shard in shards for row, key in enumerate(shard.keys)}
    used = {locations[key][0].path: locations[key][0] for _, key in kept}
    records = [
        used[path].record | {"table_sha256": checksums.file_sha256(path.with_suffix(".arrow"))} for path in sorted(used)
    ]
    digest = hashlib.sha256(json.dumps(records).encode())
    for example, key in kept:
        digest.update(json.dumps([_example_columns(example), key]).encode())
    index = folder / f"index-{digest.hexdigest()[:16]}.arrow"
    index_checksums = _existing_checksums(index) or _write_index(index, kept, locations)
    manifest = {
        "format": "reelwright-pack",
        "format_version": layout.FORMAT_VERSION,
        "settings": asdict(settings),
        "value_range": value_range,
        "videos": len(kept),
        **({"benchmark": benchmark} if benchmark else {}),
        "classes": class_counts([_example_columns(example)["labels"] for example, _ in kept]),
        "index": index.name,
        **index_checksums,
        "shards": records,
        "skipped": [asdict(problem) for problem in skipped],
    }
    write_json(folder / layout.MANIFEST, checksums.add_checksum(manifest))
    return {index, *used, *(path.with_suffix(".arrow") for path in used)}


def remove_unused(folder: Path, used: set[Path], keep_days: float) -> None:
    """Remove the files that have been unused for `keep_days`, going by the date of an index or of a shard's table."""
    for path in used:
        if path.suffix == ".arrow":
            os.utime(path)
    for path in [path for path in folder.iterdir() if layout.DATA_FILE.fullmatch(path.name) and path not in used]:
        dated = path.with_suffix(".arrow")
        with suppress(OSError):  # Windows keeps a file that is being read; the next packing removes it
            if not keep_days or not dated.exists() or time.time() - dated.stat().st_mtime > keep_days * 86400:
                path.unlink()


def remove_partial_files(folder: Path) -> None:
    """Remove the partial files that a killed command left. The caller holds the folder's lock."""
    for path in folder.glob(f"*{PARTIAL_SUFFIX}"):
        name = strip_partial_suffix(path.name)
        if (name == layout.MANIFEST or layout.DATA_FILE.fullmatch(name)) and f".{os.getpid()}." not in path.name:
            with suppress(OSError):
                path.unlink()


def _existing_checksums(index: Path) -> dict[str, Any] | None:
    """Return the manifest's checksums of this index, if the index exists already and still matches them."""
    with suppress(OSError, ValueError, KeyError, ReelwrightError):
        manifest = json.loads(index.with_name(layout.MANIFEST).read_bytes())
        checksums.verify_manifest(manifest, str(index))
        if manifest["index"] == index.name and manifest["index_sha256"] == checksums.file_sha256(index):
            return {key: manifest[key] for key in ("index_sha256", "index_crc32")}
    return None


def _write_index(
    index: Path, kept: list[tuple[Example, str]], locations: dict[str, tuple[Shard, int]]
) -> dict[str, Any]:
    rows = (shard.table.slice(row, 1).to_batches()[0] for shard, row in (locations[key] for _, key in kept))
    schema = layout.INDEX_SCHEMA.with_metadata({checksums.ROW_CRC32_KEY: "".join(map(checksums.row_crc32, rows))})
    with atomic_path(index) as partial, pa.ipc.new_file(str(partial), schema) as file:
        for start in range(0, len(kept), layout.ROWS_PER_BATCH):
            file.write_table(_index_batch(kept[start : start + layout.ROWS_PER_BATCH], locations))
    with pa.memory_map(str(index)) as file:
        return {
            "index_sha256": checksums.file_sha256(index),
            "index_crc32": checksums.column_crc32s(pa.ipc.open_file(file).read_all()),
        }


def _example_columns(example: Example) -> dict[str, Any]:
    return {
        "id": layout.to_valid_utf8(example.id),
        "labels": [layout.to_valid_utf8(label) for label in example.labels],
        "group": example.group and layout.to_valid_utf8(example.group),
        "split": example.split,
        "source": layout.to_valid_utf8(example.footage.name),
    }


def _index_batch(kept: list[tuple[Example, str]], locations: dict[str, tuple[Shard, int]]) -> pa.Table:
    examples = pa.Table.from_pylist([_example_columns(example) for example, _ in kept], layout.EXAMPLE_SCHEMA)
    tracks = pa.concat_tables([shard.table.slice(row, 1) for shard, row in (locations[key] for _, key in kept)])
    return pa.Table.from_arrays([*examples.columns, *tracks.columns], schema=layout.INDEX_SCHEMA).combine_chunks()
