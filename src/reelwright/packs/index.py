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

from reelwright.core.errors import Problem
from reelwright.core.files import PARTIAL_SUFFIX, atomic_path, write_json
from reelwright.core.settings import PackSettings
from reelwright.packs import layout
from reelwright.packs.shards import Shard
from reelwright.sources.dataset import Example, class_counts


def publish(
    folder: Path, kept: list[tuple[Example, str]], shards: list[Shard], settings: PackSettings, bad: list[Problem]
) -> set[Path]:
    """Returns the files that the pack now uses."""
    places = {key: (shard, row) for shard in shards for row, key in enumerate(shard.table["key"].to_pylist())}
    used = {places[key][0].path: places[key][0] for _, key in kept}
    records = [used[path].record for path in sorted(used)]
    digest = hashlib.sha256(json.dumps(records).encode())
    for example, key in kept:
        digest.update(json.dumps([_described(example), key]).encode())
    index = folder / f"index-{digest.hexdigest()[:16]}.arrow"
    if not _opens(index):
        with atomic_path(index) as partial, pa.ipc.new_file(str(partial), layout.INDEX_SCHEMA) as file:
            for start in range(0, len(kept), layout.ROWS_A_BATCH):
                file.write_table(_index_batch(kept[start : start + layout.ROWS_A_BATCH], places))
    manifest = {
        "format": "reelwright-pack",
        "format_version": layout.FORMAT_VERSION,
        "settings": asdict(settings),
        "videos": len(kept),
        "classes": class_counts([_described(example)["labels"] for example, _ in kept]),
        "index": index.name,
        "shards": records,
        "skipped": [asdict(problem) for problem in bad],
    }
    write_json(folder / layout.MANIFEST, manifest)
    return {index, *used, *(path.with_suffix(".arrow") for path in used)}


def remove_unused(folder: Path, used: set[Path], keep_days: float) -> None:
    """An index's date, and that of a shard's table, tell when they were last used."""
    for path in used:
        if path.suffix == ".arrow":
            os.utime(path)
    unused = [path for pattern in ("shard-*.tar", "*.arrow", f"*{PARTIAL_SUFFIX}") for path in folder.glob(pattern)]
    for path in [
        path for path in unused if path not in used and path.name.startswith(("shard-", "index-", "manifest"))
    ]:
        dated = path.with_suffix(".arrow")
        with suppress(OSError):  # Windows keeps a file that is being read; the next packing removes it
            if not keep_days or not dated.exists() or time.time() - dated.stat().st_mtime > keep_days * 86400:
                path.unlink()


def _opens(index: Path) -> bool:
    try:
        with pa.memory_map(str(index)) as file:
            return bool(pa.ipc.open_file(file).schema.equals(layout.INDEX_SCHEMA))
    except (OSError, pa.ArrowException):
        return False


def _text(name: str) -> str:
    """Arrow holds only valid UTF-8, and file names need not be."""
    return name.encode(errors="backslashreplace").decode()


def _described(example: Example) -> dict[str, Any]:
    return {
        "id": _text(example.id),
        "labels": [_text(label) for label in example.labels],
        "group": example.group and _text(example.group),
        "split": example.split,
        "source": _text(example.footage.name),
    }


def _index_batch(kept: list[tuple[Example, str]], places: dict[str, tuple[Shard, int]]) -> pa.Table:
    described = pa.Table.from_pylist([_described(example) for example, _ in kept], layout.EXAMPLE_SCHEMA)
    tracks = pa.concat_tables([shard.table.slice(row, 1) for shard, row in (places[key] for _, key in kept)])
    return pa.Table.from_arrays([*described.columns, *tracks.columns], schema=layout.INDEX_SCHEMA).combine_chunks()
