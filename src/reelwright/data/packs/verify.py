"""Reads a whole pack, and names what has changed since it was written."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from reelwright.data.packs import checksums
from reelwright.data.packs.packed_video import damaged_shard_error
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.shards import Shard, hash_shard
from reelwright.data.packs.store import Store
from reelwright.data.packs.tracks import Track
from reelwright.io.errors import Problem, VideoError
from reelwright.io.progress import ProgressBar, format_count, warn
from reelwright.io.ray_cluster import map_on_ray

_MAX_NAMED = 10


def read_verified_track(pack: Pack, row: int) -> Track:
    """Read and verify a track for copying into another pack, whose new checksums would otherwise vouch for damage."""
    track = pack.track(row)
    masks = pack.masks(row)
    packets = (track.row[f"packet_{name}"] or () for name in ("offset", "length", "crc32"))
    if any(zlib.crc32(track.mp4[start : start + length]) != crc for start, length, crc in zip(*packets, strict=True)):
        raise damaged_shard_error(pack[row].footage.name, pack.store.locate(track.row["shard"]), "fails its checksum")
    pack.arrays(row)
    if masks is not None:
        for frame in masks.frames:
            masks.read(frame)
    return track


def index_findings(pack: Pack) -> list[Problem]:
    """Report an index that has changed, and the videos whose rows in it fail their checksums."""
    manifest = pack.manifest
    name = Path(pack.manifest["index"]).name
    path = pack.store.index(name)
    if manifest.get("index_sha256") in (None, checksums.file_sha256(path)):
        return []
    location = pack.store.locate(name)
    found = [checksums.damaged_index(location, "fails its checksum").problem]
    with suppress(VideoError), pa.memory_map(path) as file:
        verifier = checksums.IndexVerifier(pa.ipc.open_file(file).read_all(), manifest, location)
        for row in range(manifest["videos"]):
            try:
                verifier.verify_row(row)
            except VideoError as error:
                if error.problem.path == location:
                    break
                found.append(error.problem)
    return found


def shard_findings(pack: Pack, ray: str | None) -> Iterator[Problem]:
    """Report damage in the shards that hold the pack's selected videos."""
    sources: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for shard, key, source in zip(*map(pack.column, ("shard", "key", "source")), strict=True):
        sources[shard].append((key, source))
    records = {record["name"]: record for record in pack.manifest["shards"]}
    calls = [(pack.store, name, records.get(name, {}), videos) for name, videos in sources.items()]
    verdicts = map_on_ray(_is_intact, calls, ray) if ray is not None else (False for _ in calls)
    unconfirmed = 0
    with closing(verdicts), ProgressBar("Verifying", len(calls)) as bar:
        for call, is_intact in zip(calls, verdicts, strict=True):
            if not is_intact:  # also where a node merely cannot see the pack
                found = list(_verify_shard(*call))
                yield from found
                unconfirmed += not found
            bar.advance()
    if ray is not None and unconfirmed:
        warn(
            f"{pack.name}: Ray's nodes could not read {format_count(unconfirmed, 'shard')}, so this machine did. "
            "Mount the pack at the same path on every node."
        )


def _is_intact(*call: Any) -> bool:
    return not any(_verify_shard(*call))


def _verify_shard(
    store: Store, name: str, record: Mapping[str, Any], videos: list[tuple[str, str]]
) -> Iterator[Problem]:
    def damaged(cause: str, intact: Container[str] = ()) -> list[Problem]:
        return [damaged_shard_error(source, location, cause).problem for key, source in videos if key not in intact]

    location = store.locate(name)
    row_checksums = {}
    try:
        row_checksums = _read_row_checksums(store, Path(name).with_suffix(".arrow").name, record.get("table_sha256"))
    except VideoError as error:
        yield error.problem
    try:
        with store.open_whole(name) as file:
            digest, crcs = hash_shard(file, [end for end, _ in row_checksums.values()])
    except OSError as error:
        yield from damaged(f"cannot be read ({error.strerror})")
        return
    if digest == record.get("sha256"):
        return
    intact = {key for (key, (_, expected)), found in zip(row_checksums.items(), crcs, strict=True) if found == expected}
    if changed := damaged("fails its checksum" if row_checksums else "is in a shard that has changed", intact):
        yield from changed
    else:
        named = ", ".join(source for _, source in videos[:_MAX_NAMED])
        if len(videos) > _MAX_NAMED:
            named += ", ..."
        cause = f"the shard has changed, though not within the {format_count(len(videos), 'video')} in use ({named})"
        yield Problem(location, "damaged", cause, "Restore it from a copy, or delete it and pack again.")


def _read_row_checksums(store: Store, name: str, digest: str | None) -> dict[str, list[int]]:
    """Return each key's end in the tar and its checksum, from the shard's table. The first packs have none."""
    if digest is None:
        return {}
    location = store.locate(name)
    remedy = "Restore it from a copy, or delete it if it is there and pack again."
    try:
        with store.open_whole(name) as file:
            stored = file.read()
    except OSError as error:
        cause = f"this table of a shard cannot be read ({error.strerror}). Training needs none, but updating does"
        raise VideoError(Problem(location, "missing", cause, remedy, "warning")) from error
    if hashlib.sha256(stored).hexdigest() != digest:
        raise VideoError(Problem(location, "damaged", "this table of a shard fails its checksum", remedy))
    shard = Shard(Path(name), pa.ipc.open_file(stored).read_all())
    return dict(zip(shard.keys, shard.row_checksums, strict=True)) if shard.row_checksums else {}
