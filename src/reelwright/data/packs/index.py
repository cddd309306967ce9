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

from reelwright.config.settings import PackSettings
from reelwright.data.packs import checksums, layout
from reelwright.data.packs.shards import Shard
from reelwright.data.sources.dataset import Example, class_counts
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.files import PARTIAL_SUFFIX, atomic_path, name_before_partial, write_json
from reelwright.media.value_range import ValueRange


def publish(
    folder: Path,
    kept: list[tuple[Example, str]],
    shards: list[Shard],
    settings: PackSettings,
    bad: list[Problem],
    value_range: ValueRange | None,
    benchmark: str | None,
) -> set[Path]:
    """Returns the files that the pack now uses."""
    places = {key: (shard, row) for shard in shards for row, key in enumerate(shard.table["key"].to_pylist())}
    used = {places[key][0].path: places[key][0] for _, key in kept}
    records = [
        used[path].record | {"table_sha256": checksums.file_sum(path.with_suffix(".arrow"))} for path in sorted(used)
    ]
    digest = hashlib.sha256(json.dumps(records).encode())
    for example, key in kept:
        digest.update(json.dumps([_described(example), key]).encode())
    index = folder / f"index-{digest.hexdigest()[:16]}.arrow"
    index_sums = _sums_if_sound(index) or _write_index(index, kept, places)
    manifest = {
        "format": "reelwright-pack",
        "format_version": layout.FORMAT_VERSION,
        "settings": asdict(settings),
        "value_range": value_range,
        "videos": len(kept),
        **({"benchmark": benchmark} if benchmark else {}),
        "classes": class_counts([_described(example)["labels"] for example, _ in kept]),
        "index": index.name,
        **index_sums,
        "shards": records,
        "skipped": [asdict(problem) for problem in bad],
    }
    write_json(folder / layout.MANIFEST, checksums.sealed(manifest))
    return {index, *used, *(path.with_suffix(".arrow") for path in used)}


def remove_unused(folder: Path, used: set[Path], keep_days: float) -> None:
    """An index's date, and that of a shard's table, tell when they were last used."""
    for path in used:
        if path.suffix == ".arrow":
            os.utime(path)
    for path in [path for path in folder.iterdir() if layout.DATA_FILE.fullmatch(path.name) and path not in used]:
        dated = path.with_suffix(".arrow")
        with suppress(OSError):  # Windows keeps a file that is being read; the next packing removes it
            if not keep_days or not dated.exists() or time.time() - dated.stat().st_mtime > keep_days * 86400:
                path.unlink()


def remove_half_written(folder: Path) -> None:
    """What a killed command left. The caller holds the folder's lock."""
    for path in folder.glob(f"*{PARTIAL_SUFFIX}"):
        name = name_before_partial(path.name)
        if (name == layout.MANIFEST or layout.DATA_FILE.fullmatch(name)) and f".{os.getpid()}." not in path.name:
            with suppress(OSError):
                path.unlink()


def _sums_if_sound(index: Path) -> dict[str, Any] | None:
    """The manifest's checksums of this index, if it is there already and still has them."""
    with suppress(OSError, ValueError, KeyError, ReelwrightError):
        manifest = json.loads(index.with_name(layout.MANIFEST).read_bytes())
        checksums.require_sealed(manifest, str(index))
        if manifest["index"] == index.name and manifest["index_sha256"] == checksums.file_sum(index):
            return {key: manifest[key] for key in ("index_sha256", "index_crc32")}
    return None


def _write_index(index: Path, kept: list[tuple[Example, str]], places: dict[str, tuple[Shard, int]]) -> dict[str, Any]:
    rows = (shard.table.slice(row, 1).to_batches()[0] for shard, row in (places[key] for _, key in kept))
    schema = layout.INDEX_SCHEMA.with_metadata({checksums.ROW_SUMS: "".join(map(checksums.row_sum, rows))})
    with atomic_path(index) as partial, pa.ipc.new_file(str(partial), schema) as file:
        for start in range(0, len(kept), layout.ROWS_A_BATCH):
            file.write_table(_index_batch(kept[start : start + layout.ROWS_A_BATCH], places))
    with pa.memory_map(str(index)) as file:
        return {
            "index_sha256": checksums.file_sum(index),
            "index_crc32": checksums.column_sums(pa.ipc.open_file(file).read_all()),
        }


def _described(example: Example) -> dict[str, Any]:
    return {
        "id": layout.valid_text(example.id),
        "labels": [layout.valid_text(label) for label in example.labels],
        "group": example.group and layout.valid_text(example.group),
        "split": example.split,
        "source": layout.valid_text(example.video_source.name),
    }


def _index_batch(kept: list[tuple[Example, str]], places: dict[str, tuple[Shard, int]]) -> pa.Table:
    described = pa.Table.from_pylist([_described(example) for example, _ in kept], layout.EXAMPLE_SCHEMA)
    tracks = pa.concat_tables([shard.table.slice(row, 1) for shard, row in (places[key] for _, key in kept)])
    return pa.Table.from_arrays([*described.columns, *tracks.columns], schema=layout.INDEX_SCHEMA).combine_chunks()
