"""Brings a pack up to date with its data: encodes what is new or changed, and then publishes it."""

import os
import shutil
import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path

from reelwright.config.data import PackSettings, SurveySettings
from reelwright.data.packs import layout
from reelwright.data.packs.index import publish, remove_partial_files, remove_unused
from reelwright.data.packs.jobs import encode_locally, track_key
from reelwright.data.packs.migration import legacy_settings
from reelwright.data.packs.ray_encoding import encode_on_ray
from reelwright.data.packs.reader import Pack, PackedSource
from reelwright.data.packs.shards import SHARD_BYTES, ShardWriter, finished_shards
from reelwright.data.packs.tracks import Job, Track
from reelwright.data.packs.verify import read_verified_track
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.data.sources.names import visible_entries
from reelwright.io import cache_entries
from reelwright.io.errors import Problem, ReelwrightError, UsageError, VideoError, refuse_bad_videos
from reelwright.io.files import explain_write_errors, make_folder, read_versioned_json
from reelwright.io.locks import acquire_lock
from reelwright.io.nouns import example_noun
from reelwright.io.progress import ProgressBar, format_bytes, format_count, format_duration, info
from reelwright.io.ray_cluster import require_ray
from reelwright.media.subclip import Span, Subclip
from reelwright.media.video_source import OriginalSource, VideoSource

_MIN_VIDEOS_FOR_ESTIMATE = 50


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
    """Pack every video that the folder does not hold yet. Bad ones raise at the end, unless they may be skipped.

    What the data no longer uses is removed once it has lain unused for `keep_days`. Only an entry of the cache has
    such days. `ray` is the address of a cluster that does the encoding. With `leaves_disk`, finished shards are moved
    elsewhere, so the pack need not fit the disk.
    """
    settings = settings.framed_as(data.opened_with)
    if ray is not None:
        require_ray(ray)
    with _lock_folder(folder):
        remove_partial_files(folder)
        examples = list(data)
        keys = _keys([example.footage for example in examples], settings)
        wanted = {key: example.footage for example, key in _pair_with_keys(examples, keys)}
        if not overwrite:
            _refuse_to_lose_videos(folder, wanted, settings)
        shards = finished_shards(folder)
        packed = {key for shard in shards for key in shard.keys}
        if new := {key: footage for key, footage in wanted.items() if key not in packed}:
            failed = _encode(new, folder, settings, ray, keep_days > 0, leaves_disk)
            keys = [failed.get(key, key) if isinstance(key, str) else key for key in keys]
            shards = finished_shards(folder)
        elif wanted:
            info(f"Reusing the {'checks' if isinstance(settings, SurveySettings) else 'pack'} in {folder}.")
        problems = list(dict.fromkeys([*data.skipped, *(key for key in keys if isinstance(key, Problem))]))
        kept = _pair_with_keys(examples, keys)
        require_usable(data, len(kept), problems, skip_bad)
        used = publish(folder, kept, shards, settings, problems, data.value_range, data.benchmark)
        remove_unused(folder, used, keep_days)
        return Pack.made_from(data, folder)


def _pair_with_keys(examples: list[Example], keys: list[str | Problem]) -> list[tuple[Example, str]]:
    """Pair each example with its key, leaving out those that have a problem instead."""
    return [(example, key) for example, key in zip(examples, keys, strict=True) if isinstance(key, str)]


def require_usable(data: Dataset, good: int, problems: list[Problem], skip_bad: bool) -> None:
    """Raise unless some videos are good, and the others may be skipped."""
    if not good and not problems:
        raise ReelwrightError(f"{data.name}: has no videos. Give data that has some.")
    allowed = data.skipped if isinstance(data, Pack) else ()  # what an earlier pack left out was allowed then
    refuse_bad_videos(problems, good, skip_bad or data.opened_with.skip_bad or set(problems) <= set(allowed))


def _lock_folder(folder: Path) -> AbstractContextManager[object]:
    """Lock the folder, if it is ours to write and tidy."""
    marker = folder / layout.MARKER
    if (folder / layout.MANIFEST).exists():
        try:
            read_versioned_json(folder / layout.MANIFEST, "pack", layout.FORMAT_VERSION)
        except ReelwrightError as error:
            # A manifest of ours that is damaged is written anew. One of a newer version parses, so it has no cause.
            if error.__cause__ is None or not marker.exists():
                raise
    elif folder.is_file() or (folder.exists() and visible_entries(folder) and not marker.exists()):
        raise ReelwrightError(f"{folder}: is there already and is not a pack. Give a new or empty folder.")
    make_folder(folder)
    with explain_write_errors(folder):
        marker.touch()
    return acquire_lock(folder / layout.LOCK, waiting=f"Waiting for another command that is packing {folder}.")


def _original_and_span(footage: VideoSource) -> tuple[OriginalSource, Span | None]:
    if isinstance(footage, Subclip):
        return footage.original, footage.span
    assert isinstance(footage, OriginalSource)
    return footage, None


def _keys(sources: Iterable[VideoSource], settings: PackSettings) -> list[str | Problem]:
    versions: dict[str, str] = {}
    return [_key(source, settings, versions) for source in sources]


def _key(footage: VideoSource, settings: PackSettings, versions: dict[str, str]) -> str | Problem:
    """Return a video's key in the pack. `versions` remembers each recording's fingerprint for its other clips."""
    if isinstance(footage, PackedSource):
        if footage.pack.settings != settings:
            raise UsageError(f"{footage.pack.name}: was packed with other settings. Give the original videos.")
        return footage.pack.key(footage.row)
    original, span = _original_and_span(footage)
    try:
        version = (span and versions.get(original.name)) or original.fingerprint()
    except VideoError as error:
        return error.problem
    if span:
        versions[original.name] = version
    return track_key(version, span, settings)


def _refuse_to_lose_videos(folder: Path, wanted: Mapping[str, VideoSource], settings: PackSettings) -> None:
    """Raise if the pack holds videos that the data lacks, since it may be the only copy that is left."""
    lost = []
    names = {os.path.abspath(footage.name) for footage in wanted.values()}
    try:
        old = Pack(folder)
        keys: set[str | Problem] = set(wanted)
        if isinstance(stored := old.manifest["settings"].get("deinterlace"), bool):
            originals = [source for source in wanted.values() if not isinstance(source, PackedSource)]
            keys.update(_keys(originals, legacy_settings(settings, stored)))  # these videos are encoded again
        pairs = zip(old.column("key"), old.column("source"), strict=True)
        lost = [name for key, name in pairs if key not in keys and os.path.abspath(name) not in names]
    except ReelwrightError:
        if (folder / layout.MANIFEST).exists():  # it or the index is damaged, and only the shards tell what is there
            packed = ((shard.path.name, key) for shard in finished_shards(folder) for key in shard.keys)
            lost = [f"{key} in {shard}" for shard, key in packed if key not in wanted]
    if lost:
        raise ReelwrightError(
            f"{folder}: holds {format_count(len(lost), example_noun(lost))} that this data does not give, such "
            f"as {lost[0]}. "
            "Give another --out, or --overwrite to drop them."
        )


def _produce_tracks(
    new: Mapping[str, VideoSource], settings: PackSettings, ray: str | None, videos_per_shard: int
) -> Generator[tuple[str, Track | Problem], None, None]:
    """Yield each key with its track or its problem. All the clips of a recording are one job."""
    by_source: dict[str, Job] = {}
    for key, footage in new.items():
        if isinstance(footage, PackedSource):
            try:
                yield key, read_verified_track(footage.pack, footage.row)
            except VideoError as error:
                yield key, error.problem
            continue
        original, span = _original_and_span(footage)
        job = by_source.setdefault(original.name if span else key, Job(original, settings, [], []))
        job.spans.append(span)
        job.keys.append(key)
    jobs = list(by_source.values())
    with closing(encode_on_ray(jobs, ray, videos_per_shard) if ray and jobs else encode_locally(jobs)) as results:
        for job, result in zip(jobs, results, strict=True):
            yield from zip(job.keys, result.tracks, strict=True)


def _encode(
    new: Mapping[str, VideoSource],
    folder: Path,
    settings: PackSettings,
    ray: str | None,
    cached: bool,
    leaves_disk: bool,
) -> dict[str, Problem]:
    noun = example_noun(footage.name for footage in new.values())
    is_survey = isinstance(settings, SurveySettings)
    doing, done_word = ("Checking", "Checked") if is_survey else ("Packing", "Packed")
    info(f"Reading and {doing.lower()} {format_count(len(new), noun)} into {folder}.")
    # Enough shards that an interruption loses little, and few enough for any file system.
    videos_per_shard = min(1000, max(1 if is_survey else 8, len(new) // 16))
    writer = ShardWriter(folder, videos_per_shard)
    free = shutil.disk_usage(folder).free
    written = 0
    started = time.monotonic()
    failed = {}
    next_trim = SHARD_BYTES
    try:
        with (
            closing(_produce_tracks(new, settings, ray, videos_per_shard)) as tracks,
            ProgressBar(doing, len(new)) as bar,
        ):
            for done, (key, track) in enumerate(tracks, 1):
                if isinstance(track, Problem):
                    failed[key] = track
                else:
                    writer.add(key, track)
                    written += track.nbytes
                if cached and written >= next_trim:
                    next_trim = written + SHARD_BYTES
                    cache_entries.trim()
                needed = written * len(new) / done
                if done >= _MIN_VIDEOS_FOR_ESTIMATE and needed > 1.5 * free and not leaves_disk:
                    raise ReelwrightError(
                        f"{folder}: the pack needs about {format_bytes(needed)}, and {format_bytes(free)} are free. "
                        "Free some space, as with `reelwright cache --clear`, or set REELWRIGHT_CACHE or --out to a "
                        "larger disk. The finished shards are kept."
                    )
                disk = f", will take about {format_bytes(needed)} of disk" if written else ""
                bar.advance(detail=f"{done:,} of {len(new):,} {noun}s{disk}")
    finally:
        writer.flush()
    took = format_duration(time.monotonic() - started)
    size = f": {format_bytes(written)}" if written else ""
    info(f"{done_word} {format_count(len(new) - len(failed), noun)} in {took}{size}.")
    return failed
