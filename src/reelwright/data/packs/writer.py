"""Brings a pack up to date with its data: encodes what is new or changed, and then publishes it."""

import os
import shutil
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import filelock

from reelwright.config.settings import PackSettings
from reelwright.data.packs import layout
from reelwright.data.packs.index import publish, remove_half_written, remove_unused
from reelwright.data.packs.jobs import KeyedJob, encode_here, track_key
from reelwright.data.packs.migration import with_stored_flag
from reelwright.data.packs.on_ray import encode_on_ray
from reelwright.data.packs.reader import Pack, PackedSource
from reelwright.data.packs.shards import SHARD_BYTES, ShardWriter, finished_shards
from reelwright.data.packs.tracks import Job, Track
from reelwright.data.packs.verify import verified_track
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.names import visible_entries
from reelwright.io import cache_entries
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError, UsageError, VideoError
from reelwright.io.files import make_folder, read_versioned_json, unwritable
from reelwright.io.nouns import noun_for
from reelwright.io.progress import ProgressBar, bytes_text, count_text, duration_text, say
from reelwright.io.ray_cluster import require_ray
from reelwright.media.excerpt import Excerpt, Span
from reelwright.media.video_source import Original, VideoSource

_VIDEOS_TO_TRUST_AN_ESTIMATE = 50


def write_pack(
    data: Dataset,
    folder: Path,
    settings: PackSettings,
    *,
    skip_bad: bool,
    overwrite: bool = True,
    keep_days: float = 0,
    ray: str | None = None,
    leaves_disk: bool = False,
) -> Pack:
    """Reads every video that the folder does not hold yet. Bad ones stop it at the end, unless they may be skipped.

    What the data no longer uses is removed once it has lain unused for `keep_days`. Only an entry of the cache has
    such days. `ray` is the address of a cluster that does the encoding. With `leaves_disk`, finished shards are moved
    elsewhere, so the pack need not fit the disk.
    """
    settings = settings.framed_as(data.opened_with)
    if ray is not None:
        require_ray(ray)
    with _claimed(folder):
        remove_half_written(folder)
        examples = list(data)
        versions: dict[str, str] = {}
        keys: list[str | Problem] = [_key(example.video_source, settings, versions) for example in examples]
        wanted = {key: e.video_source for key, e in zip(keys, examples, strict=True) if isinstance(key, str)}
        if not overwrite:
            _refuse_to_lose_videos(folder, wanted, settings)
        shards = finished_shards(folder)
        held = {key for shard in shards for key in shard.table["key"].to_pylist()}
        if new := {key: video_source for key, video_source in wanted.items() if key not in held}:
            failed = _encode(new, folder, settings, ray, keep_days > 0, leaves_disk)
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
        allowed = data.skipped if isinstance(data, Pack) else ()  # what an earlier pack left out was allowed then
        if not (skip_bad or data.opened_with.skip_bad) and set(problems) - set(allowed):
            advice = "Mend or remove them, or give --skip-bad to go on without them."
            raise BadVideosError(problems, len(kept) + len(problems), advice)
        used = publish(folder, kept, shards, settings, problems, data.value_range, data.provenance.benchmark)
        remove_unused(folder, used, keep_days)
        pack = Pack(folder, name=data.name)
        pack.warnings, pack.value_range = data.warnings, data.value_range
        pack.provenance = data.provenance
        return pack


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Lock the folder, if it is ours to write and tidy."""
    if (folder / layout.MANIFEST).exists():
        try:
            read_versioned_json(folder / layout.MANIFEST, "pack", layout.FORMAT_VERSION)
        except ReelwrightError as error:
            # A manifest of ours that is damaged is written anew. One of a newer version parses, so it has no cause.
            if error.__cause__ is None or not (folder / layout.MARKER).exists():
                raise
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


def _source(video_source: VideoSource) -> tuple[Original, Span | None]:
    if isinstance(video_source, Excerpt):
        return video_source.original, video_source.span
    assert isinstance(video_source, Original)
    return video_source, None


def _key(video_source: VideoSource, settings: PackSettings, versions: dict[str, str]) -> str | Problem:
    """`versions` remembers each recording's fingerprint for its other clips."""
    if isinstance(video_source, PackedSource):
        if video_source.pack.settings != settings:
            raise UsageError(f"{video_source.pack.name}: was packed with other settings. Give the original videos.")
        return video_source.pack.key(video_source.row)
    original, span = _source(video_source)
    try:
        version = (span and versions.get(original.name)) or original.fingerprint()
    except VideoError as error:
        return error.problem
    if span:
        versions[original.name] = version
    return track_key(version, span, settings)


def _earlier_keys(wanted: Iterable[VideoSource], settings: PackSettings) -> Iterator[str]:
    """Those that an older pack has for the same videos, which are encoded again."""
    versions: dict[str, str] = {}
    keys = (
        _key(video_source, settings, versions) for video_source in wanted if not isinstance(video_source, PackedSource)
    )
    return (key for key in keys if isinstance(key, str))


def _refuse_to_lose_videos(folder: Path, wanted: Mapping[str, VideoSource], settings: PackSettings) -> None:
    """A pack may be the only copy that is left."""
    lost, names = [], {os.path.abspath(video_source.name) for video_source in wanted.values()}
    try:
        old = Pack(folder)
        keys = set(wanted)
        if isinstance(stored := old.manifest["settings"].get("deinterlace"), bool):
            keys.update(_earlier_keys(wanted.values(), with_stored_flag(settings, stored)))
        pairs = zip(old.column("key"), old.column("source"), strict=True)
        lost = [name for key, name in pairs if key not in keys and os.path.abspath(name) not in names]
    except ReelwrightError:
        if (folder / layout.MANIFEST).exists():  # it or the index is damaged, and only the shards tell what is there
            held = (
                (shard.path.name, key) for shard in finished_shards(folder) for key in shard.table["key"].to_pylist()
            )
            lost = [f"{key} in {shard}" for shard, key in held if key not in wanted]
    if lost:
        raise ReelwrightError(
            f"{folder}: holds {count_text(len(lost), noun_for(lost))} that this data does not give, such as {lost[0]}. "
            "Give another --out, or --overwrite to drop them."
        )


def _tracks(
    new: Mapping[str, VideoSource], settings: PackSettings, ray: str | None, videos_a_shard: int
) -> Generator[tuple[str, Track | Problem], None, None]:
    """All the clips of a recording are one job."""
    by_source: dict[str, KeyedJob] = {}
    for key, video_source in new.items():
        if isinstance(video_source, PackedSource):
            try:
                yield key, verified_track(video_source.pack, video_source.row)
            except VideoError as error:
                yield key, error.problem
            continue
        original, span = _source(video_source)
        keyed = by_source.setdefault(original.name if span else key, KeyedJob(Job(original, [], settings), []))
        keyed.job.spans.append(span)
        keyed.keys.append(key)
    jobs = list(by_source.values())
    with closing(encode_on_ray(jobs, ray, videos_a_shard) if ray and jobs else encode_here(jobs)) as results:
        for keyed, result in zip(jobs, results, strict=True):
            yield from zip(keyed.keys, result.tracks, strict=True)


def _encode(
    new: Mapping[str, VideoSource],
    folder: Path,
    settings: PackSettings,
    ray: str | None,
    cached: bool,
    leaves_disk: bool,
) -> dict[str, Problem]:
    noun = noun_for(video_source.name for video_source in new.values())
    say(f"Reading and packing {count_text(len(new), noun)} into {folder}.")
    # Enough shards that an interruption loses little, and few enough for any file system.
    writer = ShardWriter(folder, videos_a_shard := min(1000, max(8, len(new) // 16)))
    free, written, started, failed = shutil.disk_usage(folder).free, 0, time.monotonic(), {}
    next_trim = SHARD_BYTES
    try:
        with closing(_tracks(new, settings, ray, videos_a_shard)) as tracks, ProgressBar("Packing", len(new)) as bar:
            for done, (key, track) in enumerate(tracks, 1):
                if isinstance(track, Problem):
                    failed[key] = track
                else:
                    writer.add(key, track)
                    written += len(track.mp4) + len(track.arrays)
                if cached and written >= next_trim:
                    next_trim = written + SHARD_BYTES
                    cache_entries.trim()
                needed = written * len(new) / done
                if done >= _VIDEOS_TO_TRUST_AN_ESTIMATE and needed > 1.5 * free and not leaves_disk:
                    raise ReelwrightError(
                        f"{folder}: the pack needs about {bytes_text(needed)}, and {bytes_text(free)} are free. "
                        "Free some space, as with `reelwright cache --clear`, or set REELWRIGHT_CACHE or --out to a "
                        "larger disk. The finished shards are kept."
                    )
                bar.advance(detail=f"{done:,} of {len(new):,} {noun}s, will take about {bytes_text(needed)} of disk")
    finally:
        writer.flush()
    took = duration_text(time.monotonic() - started)
    say(f"Packed {count_text(len(new) - len(failed), noun)} in {took}: {bytes_text(written)}.")
    return failed
