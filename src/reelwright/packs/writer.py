"""Brings a pack up to date with its data: encodes what is new or changed, and then publishes it."""

import hashlib
import os
import shutil
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import filelock

from reelwright.core.errors import BadVideosError, Problem, ReelwrightError, UsageError, VideoError
from reelwright.core.files import make_folder, read_versioned_json, unwritable
from reelwright.core.limits import DECODER_SILENCE_SECONDS
from reelwright.core.machine import usable_cores
from reelwright.core.processes import Lost, map_in_processes
from reelwright.core.progress import Bar, bytes_text, count_text, duration_text, say
from reelwright.core.settings import PackSettings
from reelwright.media.container import unreadable
from reelwright.media.excerpt import Excerpt, Span
from reelwright.media.footage import Footage, Original
from reelwright.packs import layout
from reelwright.packs.index import publish, remove_unused
from reelwright.packs.reader import Pack, PackedFootage
from reelwright.packs.shards import ShardWriter, finished_shards
from reelwright.packs.tracks import Job, Track, make_tracks
from reelwright.sources.dataset import Dataset
from reelwright.sources.names import visible_entries

_VIDEOS_TO_TRUST_AN_ESTIMATE = 50


def write_pack(
    data: Dataset, folder: Path, settings: PackSettings, *, skip_bad: bool, overwrite: bool = True, keep_days: float = 0
) -> Pack:
    """Reads every video that the folder does not hold yet. Bad ones stop it at the end, unless they may be skipped.

    What the data no longer uses is removed once it has lain unused for `keep_days`.
    """
    settings = settings.framed_as(data.opened_with)
    with _claimed(folder):
        examples = list(data)
        versions: dict[str, str] = {}
        keys: list[str | Problem] = [_key(example.footage, settings, versions) for example in examples]
        wanted = {key: e.footage for key, e in zip(keys, examples, strict=True) if isinstance(key, str)}
        if not overwrite:
            _refuse_to_lose_videos(folder, wanted)
        shards = finished_shards(folder)
        held = {key for shard in shards for key in shard.table["key"].to_pylist()}
        if new := {key: footage for key, footage in wanted.items() if key not in held}:
            failed = _encode(new, folder, settings)
            keys = [failed.get(key, key) if isinstance(key, str) else key for key in keys]
            shards = finished_shards(folder)
        elif wanted:
            say(f"Reusing the pack in {folder}.")
        problems = list(dict.fromkeys([*data.skipped, *(key for key in keys if isinstance(key, Problem))]))
        kept = [(example, key) for example, key in zip(examples, keys, strict=True) if isinstance(key, str)]
        if not kept and not problems:
            raise ReelwrightError(f"{data.name}: has no videos. Give data that has some.")
        if not kept:
            raise BadVideosError.for_all(problems)
        # What an earlier pack left out was allowed then.
        if not (skip_bad or data.opened_with.skip_bad or isinstance(data, Pack)) and problems:
            advice = "Mend or remove them, or give --skip-bad to go on without them."
            raise BadVideosError(problems, len(kept) + len(problems), advice)
        remove_unused(folder, publish(folder, kept, shards, settings, problems), keep_days)
        pack = Pack(folder, name=data.name)
        pack.warnings, pack.value_range = data.warnings, data.value_range
        return pack


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Lock the folder, if it is ours to write and tidy."""
    if (folder / layout.MANIFEST).exists():
        read_versioned_json(folder / layout.MANIFEST, "pack", layout.FORMAT_VERSION)
    elif folder.is_file() or (folder.exists() and visible_entries(folder) and not (folder / layout.MARKER).exists()):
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


def _source(footage: Footage) -> tuple[Original, Span | None]:
    if isinstance(footage, Excerpt):
        return footage.original, footage.span
    assert isinstance(footage, Original)
    return footage, None


def _key(footage: Footage, settings: PackSettings, versions: dict[str, str]) -> str | Problem:
    """`versions` remembers each recording's fingerprint for its other clips."""
    if isinstance(footage, PackedFootage):
        if footage.pack.settings != settings:
            raise UsageError(f"{footage.pack.name}: was packed with other settings. Give the original videos.")
        return footage.pack.key(footage.row)
    original, span = _source(footage)
    try:
        version = (span and versions.get(original.name)) or original.fingerprint()
    except VideoError as error:
        return error.problem
    if span:
        versions[original.name] = version
    return hashlib.sha256(ascii((version, span, settings)).encode()).hexdigest()[:24]


def _refuse_to_lose_videos(folder: Path, wanted: Mapping[str, Footage]) -> None:
    """A pack may be the only copy that is left."""
    lost, names = [], {os.path.abspath(footage.name) for footage in wanted.values()}
    with suppress(ReelwrightError):
        old = Pack(folder)
        pairs = zip(old.column("key"), old.column("source"), strict=True)
        lost = [name for key, name in pairs if key not in wanted and os.path.abspath(name) not in names]
    if lost:
        raise ReelwrightError(
            f"{folder}: holds {count_text(len(lost), 'video')} that this data does not give, such as {lost[0]}. "
            "Give another --out, or --overwrite to drop them."
        )


def _tracks(new: Mapping[str, Footage], settings: PackSettings) -> Generator[tuple[str, Track | Problem], None, None]:
    """All the clips of a recording are one job."""
    jobs: dict[str, tuple[Job, list[str]]] = {}
    for key, footage in new.items():
        if isinstance(footage, PackedFootage):
            yield key, footage.pack.track(footage.row)
            continue
        original, span = _source(footage)
        job, keys = jobs.setdefault(original.name if span else key, (Job(original, [], settings), []))
        job.spans.append(span)
        keys.append(key)
    processes = max(1, min(usable_cores(), len(jobs)))
    results = map_in_processes(make_tracks, (job for job, _ in jobs.values()), processes, DECODER_SILENCE_SECONDS)
    with closing(results):
        for (job, keys), tracks in zip(jobs.values(), results, strict=True):
            if isinstance(tracks, Lost):
                tracks = [unreadable(job.original.name, f"the decoder {tracks.cause}").problem] * len(keys)
            yield from zip(keys, tracks, strict=True)


def _encode(new: Mapping[str, Footage], folder: Path, settings: PackSettings) -> dict[str, Problem]:
    say(f"Reading and packing {count_text(len(new), 'video')} into {folder}.")
    # Enough shards that an interruption loses little, and few enough for any file system.
    writer = ShardWriter(folder, videos_a_shard=min(1000, max(8, len(new) // 16)))
    free, written, started, failed = shutil.disk_usage(folder).free, 0, time.monotonic(), {}
    try:
        with closing(_tracks(new, settings)) as tracks, Bar("Packing", len(new)) as bar:
            for done, (key, track) in enumerate(tracks, 1):
                if isinstance(track, Problem):
                    failed[key] = track
                else:
                    writer.add(key, track)
                    written += len(track.mp4) + len(track.npz)
                needed = written * len(new) / done
                if done >= _VIDEOS_TO_TRUST_AN_ESTIMATE and needed > 1.5 * free:
                    raise ReelwrightError(
                        f"{folder}: the pack needs about {bytes_text(needed)}, and {bytes_text(free)} are free. "
                        "Free some space, or set REELWRIGHT_CACHE or --out to a larger disk."
                    )
                bar.advance(detail=f"{done:,} of {len(new):,} videos, will take about {bytes_text(needed)} of disk")
    finally:
        writer.flush()
    took = duration_text(time.monotonic() - started)
    say(f"Packed {count_text(len(new) - len(failed), 'video')} in {took}: {bytes_text(written)}.")
    return failed
