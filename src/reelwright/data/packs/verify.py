"""Reads a whole pack, and names what has changed since it was written."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from reelwright.data.packs import checksums
from reelwright.data.packs.packed_video import damaged_copy
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.shards import Shard, summed
from reelwright.data.packs.store import Store
from reelwright.data.packs.tracks import Track
from reelwright.io.errors import Problem, VideoError
from reelwright.io.progress import ProgressBar, count_text, warn
from reelwright.io.ray_cluster import map_on_ray

_MOST_NAMED = 10


def verified_track(pack: Pack, row: int) -> Track:
    """For a copy into another pack, whose new checksums would else vouch for damage."""
    track, masks = pack.track(row), pack.masks(row)
    packets = (track.row[f"packet_{name}"] or () for name in ("offset", "length", "crc32"))
    if any(zlib.crc32(track.mp4[start : start + length]) != crc for start, length, crc in zip(*packets, strict=True)):
        raise damaged_copy(pack[row].video_source.name, pack.store.place(track.row["shard"]), "fails its checksum")
    pack.arrays(row)
    if masks is not None:
        for frame in masks.frames:
            masks.read(frame)
    return track


def index_findings(pack: Pack) -> list[Problem]:
    """Where the index has changed, also the videos whose rows can be shown to."""
    manifest, name = pack.manifest, Path(pack.manifest["index"]).name
    if manifest.get("index_sha256") in (None, checksums.file_sum(path := pack.store.index(name))):
        return []
    place = pack.store.place(name)
    found = [checksums.damaged_index(place, "fails its checksum").problem]
    with suppress(VideoError), pa.memory_map(path) as file:
        guard = checksums.IndexGuard(pa.ipc.open_file(file).read_all(), manifest, place)
        for row in range(manifest["videos"]):
            try:
                guard.require_row(row)
            except VideoError as error:
                if error.problem.path == place:
                    break
                found.append(error.problem)
    return found


def shard_findings(pack: Pack, ray: str | None) -> Iterator[Problem]:
    """Of the shards that hold the pack's chosen videos."""
    sources: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for shard, key, source in zip(*map(pack.column, ("shard", "key", "source")), strict=True):
        sources[shard].append((key, source))
    records = {record["name"]: record for record in pack.manifest["shards"]}
    calls = [(pack.store, name, records.get(name, {}), videos) for name, videos in sources.items()]
    sound = map_on_ray(_is_sound, calls, ray) if ray is not None else (False for _ in calls)
    unconfirmed = 0
    with closing(sound), ProgressBar("Verifying", len(calls)) as bar:
        for call, is_sound in zip(calls, sound, strict=True):
            if not is_sound:  # also where a node merely cannot see the pack
                yield from (found := list(_findings(*call)))
                unconfirmed += not found
            bar.advance()
    if ray is not None and unconfirmed:
        warn(
            f"{pack.name}: Ray's nodes could not read {count_text(unconfirmed, 'shard')}, so this machine did. "
            "Mount the pack at the same path on every node."
        )


def _is_sound(*call: Any) -> bool:
    return not any(_findings(*call))


def _findings(store: Store, name: str, record: Mapping[str, Any], videos: list[tuple[str, str]]) -> Iterator[Problem]:
    place, stretches = store.place(name), {}
    try:
        stretches = _stretches(store, Path(name).with_suffix(".arrow").name, record.get("table_sha256"))
    except VideoError as error:
        yield error.problem
    try:
        with store.open_whole(name) as file:
            digest, sums = summed(file, [end for end, _ in stretches.values()])
    except OSError as error:
        yield from (damaged_copy(source, place, f"cannot be read ({error.strerror})").problem for _, source in videos)
        return
    if digest == record.get("sha256"):
        return
    if not stretches:
        yield from (damaged_copy(source, place, "is in a shard that has changed").problem for _, source in videos)
        return
    sound = {key for (key, (_, wanted)), found in zip(stretches.items(), sums, strict=True) if found == wanted}
    if changed := [source for key, source in videos if key not in sound]:
        yield from (damaged_copy(source, place, "fails its checksum").problem for source in changed)
    else:
        named = ", ".join(source for _, source in videos[:_MOST_NAMED]) + ", ..." * (len(videos) > _MOST_NAMED)
        cause = f"the shard has changed, though not within the {count_text(len(videos), 'video')} in use ({named})"
        yield Problem(place, "damaged", cause, "Restore it from a copy, or delete it and pack again.")


def _stretches(store: Store, name: str, digest: str | None) -> dict[str, list[int]]:
    """Each key's end in the tar and its checksum, from the shard's table. Empty for the first packs."""
    if digest is None:
        return {}
    place, remedy = store.place(name), "Restore it from a copy, or delete it if it is there and pack again."
    try:
        with store.open_whole(name) as file:
            stored = file.read()
    except OSError as error:
        cause = f"this table of a shard cannot be read ({error.strerror}). Training needs none, but updating does"
        raise VideoError(Problem(place, "missing", cause, remedy, "warning")) from error
    if hashlib.sha256(stored).hexdigest() != digest:
        raise VideoError(Problem(place, "damaged", "this table of a shard fails its checksum", remedy))
    shard = Shard(Path(name), pa.ipc.open_file(stored).read_all())
    return dict(zip(shard.table["key"].to_pylist(), shard.stretches, strict=True)) if shard.stretches else {}
