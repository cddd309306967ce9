"""Brings a pack up to date with its data: encodes what is new or changed, then writes the index and the manifest."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from reelwright.core.errors import BadVideosError, Problem, ReelwrightError, UsageError, VideoError
from reelwright.core.files import PARTIAL_SUFFIX, atomic_path, make_folder, read_versioned_json, unwritable, write_json
from reelwright.core.limits import DECODER_SILENCE_SECONDS
from reelwright.core.machine import usable_cores
from reelwright.core.processes import Lost, map_in_processes
from reelwright.core.progress import Bar, bytes_text, count_text, duration_text, say, warn
from reelwright.core.settings import PackSettings
from reelwright.media.container import unreadable
from reelwright.media.footage import VideoFile
from reelwright.packs import layout
from reelwright.packs.encode import encode_job
from reelwright.packs.reader import Pack
from reelwright.packs.shards import Shard, ShardWriter, finished_shards
from reelwright.sources.dataset import Dataset, Example, class_counts

_VIDEOS_TO_TRUST_AN_ESTIMATE = 50


def write_pack(data: Dataset, folder: Path, settings: PackSettings, skip_bad: bool) -> Pack:
    """Reads every video that the folder does not hold yet. Bad ones stop it at the end, unless they may be skipped."""
    with _claimed(folder):
        keys: list[str | Problem] = [_key(example, settings) for example in data]
        shards = finished_shards(folder)
        held = {key for shard in shards for key in shard.table["key"].to_pylist()}
        new = {key: _file(e) for key, e in zip(keys, data, strict=True) if isinstance(key, str) and key not in held}
        if new:
            failed = _encode(new, folder, settings)
            keys = [failed.get(key, key) if isinstance(key, str) else key for key in keys]
            shards = finished_shards(folder)
        else:
            say(f"Reusing the pack in {folder}.")
        problems = [key for key in keys if isinstance(key, Problem)]
        _judge(problems, len(data), skip_bad)
        kept = [(example, key) for example, key in zip(data, keys, strict=True) if isinstance(key, str)]
        _publish(folder, kept, shards, settings, problems)
        return Pack(folder, name=data.name)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Lock the folder, if it is ours to write and tidy."""
    if (folder / layout.MANIFEST).exists():
        read_versioned_json(folder / layout.MANIFEST, "pack", layout.FORMAT_VERSION)
    elif folder.is_file() or (folder.exists() and any(folder.iterdir()) and not (folder / layout.MARKER).exists()):
        raise ReelwrightError(f"{folder}: is there already and is not a pack. Give a new or empty folder.")
    make_folder(folder)
    lock = filelock.FileLock(folder / layout.LOCK)
    try:
        (folder / layout.MARKER).touch()
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"Waiting for another command that is packing {folder}.")
            lock.acquire()
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        yield
    finally:
        lock.release()


def _file(example: Example) -> VideoFile:
    if not isinstance(example.footage, VideoFile):
        raise UsageError(f"{example.footage.name}: is packed already. Use the pack as it is, or pack the originals.")
    return example.footage


def _key(example: Example, settings: PackSettings) -> str | Problem:
    try:
        fingerprint = _file(example).fingerprint()
    except VideoError as error:
        return error.problem
    return hashlib.sha256(ascii((fingerprint, settings)).encode()).hexdigest()[:24]


def _encode(files: dict[str, VideoFile], folder: Path, settings: PackSettings) -> dict[str, Problem]:
    processes = min(usable_cores(), len(files))
    say(f"Reading and packing {count_text(len(files), 'video')} on {count_text(processes, 'core')}, into {folder}.")
    # Enough shards that an interruption loses little, and few enough for any file system.
    writer = ShardWriter(folder, videos_a_shard=min(1000, max(8, len(files) // 16)))
    free, written, started, failed = shutil.disk_usage(folder).free, 0, time.monotonic(), {}
    jobs = ((footage, settings) for footage in files.values())
    try:
        with (
            closing(map_in_processes(encode_job, jobs, processes, DECODER_SILENCE_SECONDS)) as results,
            Bar("Packing", len(files)) as bar,
        ):
            for done, (key, result) in enumerate(zip(files, results, strict=True), 1):
                if isinstance(result, Lost):
                    result = unreadable(files[key].name, f"the decoder {result.cause}").problem
                if isinstance(result, Problem):
                    failed[key] = result
                else:
                    writer.add(key, result)
                    written += len(result.mp4)
                needed = written * len(files) / done
                if done >= _VIDEOS_TO_TRUST_AN_ESTIMATE and needed > 1.5 * free:
                    raise ReelwrightError(
                        f"{folder}: the pack needs about {bytes_text(needed)}, and {bytes_text(free)} are free. "
                        "Free some space, or set REELWRIGHT_CACHE or --out to a larger disk."
                    )
                bar.advance(detail=f"{done:,} of {len(files):,} videos, will take about {bytes_text(needed)} of disk")
    finally:
        writer.flush()
    took = duration_text(time.monotonic() - started)
    say(f"Packed {count_text(len(files) - len(failed), 'video')} in {took}: {bytes_text(written)}.")
    return failed


def _judge(problems: Sequence[Problem], total: int, skip_bad: bool) -> None:
    if len(problems) == total:
        raise BadVideosError(problems, total, "That leaves nothing to work with.")
    if problems and not skip_bad:
        raise BadVideosError(problems, total, "Mend or remove them, or give --skip-bad to go on without them.")
    for problem in problems:
        warn(f"left out {problem.path}: {problem.message}.")


def _publish(
    folder: Path, kept: list[tuple[Example, str]], shards: list[Shard], settings: PackSettings, bad: list[Problem]
) -> None:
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
    current = {index, *used, *(path.with_suffix(".arrow") for path in used)}
    for pattern in ("shard-*.tar", "shard-*.arrow", "index-*.arrow", f"*{PARTIAL_SUFFIX}"):
        for path in set(folder.glob(pattern)) - current:
            with suppress(OSError):  # Windows keeps a file that is being read; the next packing removes it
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
