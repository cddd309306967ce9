"""Keeps the indexes of long videos in the cache, in one entry for each folder of videos."""

import dataclasses
import hashlib
import json
import os
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np

from reelwright.io import cache_entries
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.files import atomic_path
from reelwright.io.remote_cache import entry_folder
from reelwright.media.container import Location
from reelwright.media.conversion import Geometry
from reelwright.media.packet_index import PacketIndex, index_packets
from reelwright.media.scan import ScanResult
from reelwright.media.scan_index import ScanIndex
from reelwright.media.timing import Timing

Index = TypeVar("Index", PacketIndex, ScanIndex)

MIN_FRAMES = 500
"""A shorter video is indexed about as fast as its index is stored."""
_VERSION = 1
_FILES = ("*.npz", "*.partial")
_SECONDS_BETWEEN_TRIMS = 30
_next_trim: dict[Path, float] = {}


def cached_index(location: Location, kind: type[Index], make: Callable[[Location], Index | None]) -> Index | None:
    """Return the stored index, or else make and store one. A cache that cannot be written only costs time."""
    if stored := load_index(location, kind):
        return stored
    stamp = _stamp(location)  # before the file is read, so that a change meanwhile makes the index stale
    index = make(location)
    if index and len(index.result.timing.seconds) >= MIN_FRAMES:
        with suppress(ReelwrightError):
            _store(location, index, stamp)
        root = _path(location, kind).parent.parent
        if time.monotonic() >= _next_trim.get(root, 0):
            _next_trim[root] = time.monotonic() + _SECONDS_BETWEEN_TRIMS
            cache_entries.trim()
    return index


def trusted_index(location: Location) -> PacketIndex | None:
    """Return the index of the packets, unless they cannot be trusted or an earlier scan found other frames."""
    index = cached_index(location, PacketIndex, index_packets)
    scanned = index and load_index(location, ScanIndex)
    return None if index and scanned and scanned.contradicts(index.result) else index


def load_index(location: Location, kind: type[Index]) -> Index | None:
    path = _path(location, kind)
    try:
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        fields = json.loads(arrays.pop("fields").tobytes())
        if fields.pop("stamp") != _stamp(location):
            return None
        index = kind(_result(location.name, fields, arrays.pop("seconds")), **arrays)
    except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile):  # missing or damaged
        return None
    _use(location, path)
    return index


def _store(location: Location, index: PacketIndex | ScanIndex, stamp: str) -> None:
    fields: dict[str, Any] = dataclasses.asdict(index.result) | {"stamp": stamp}
    arrays = {field.name: getattr(index, field.name) for field in dataclasses.fields(index) if field.name != "result"}
    arrays["seconds"] = fields["timing"].pop("seconds")
    arrays["fields"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
    path = _path(location, type(index))
    _use(location, path)
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _result(name: str, fields: dict[str, Any], seconds: Any) -> ScanResult:
    geometry = fields["geometry"]
    return ScanResult(
        fields["codec"],
        Geometry(**geometry | {"value_range": geometry["value_range"] and tuple(geometry["value_range"])}),
        Timing(seconds, **fields["timing"]),
        tuple(Problem(**problem | {"path": name}) for problem in fields["problems"]),
        fields["nominal_fps"],
    )


def _stamp(location: Location) -> str:
    """Describe all that an index depends on. Another FFmpeg may give other frames."""
    return ascii((_VERSION, av.library_versions, location.version(), location.source_fps, location.value_range))


def _source(location: Location) -> str:
    return os.path.dirname(location.name if location.copy else os.path.abspath(location.path))


def _path(location: Location, kind: type) -> Path:
    identity = ascii((location.name if location.copy else os.path.abspath(location.path), location.inside))
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    return entry_folder("indexes", _source(location)) / f"{name}.{'scan' if kind is ScanIndex else 'packets'}.npz"


def _use(location: Location, path: Path) -> None:
    cache_entries.use(path.parent, _source(location), _FILES)
