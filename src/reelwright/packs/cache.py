"""Opens any data, and packs it into the user's cache so that the next run finds it there."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path

from reelwright.core.errors import UsageError
from reelwright.core.files import PathLike
from reelwright.core.machine import cache_folder
from reelwright.core.progress import warn
from reelwright.core.settings import DataSettings, PackSettings
from reelwright.packs.reader import Pack, is_pack
from reelwright.packs.writer import write_pack
from reelwright.sources.dataset import Dataset, limited
from reelwright.sources.detect import open_source

Data = PathLike | Dataset


def open_data(data: Data, settings: DataSettings) -> Dataset:
    if not isinstance(data, Dataset):
        if not isinstance(data, str | os.PathLike):
            raise UsageError(f"The data is a {type(data).__name__}. Give a path, or what open_dataset returns.")
        path = Path(data).expanduser()
        data = Pack(path) if is_pack(path) else open_source(path, settings)
    return limited(data, settings.limit)


def cached_pack(data: Dataset, settings: PackSettings, skip_bad: bool) -> Pack:
    """A pack is used as it is."""
    if isinstance(data, Pack):
        return data
    return write_pack(data, _entry(data, settings), settings, skip_bad)


def _entry(data: Dataset, settings: PackSettings) -> Path:
    """One entry for each source, so that an edited list or a grown folder costs only its new videos."""
    identity = ascii((os.path.abspath(data.name), data.selection, settings))
    return cache_folder() / "packs" / hashlib.sha256(identity.encode()).hexdigest()[:16]


def tell_warnings(pack: Pack) -> None:
    """One line for each kind of warning that reading the sources gave."""
    found = defaultdict(list)
    for source, warnings in zip(pack.column("source"), pack.column("warnings"), strict=True):
        for warning in warnings:
            found[warning["code"]].append((source, warning))
    for (source, warning), *others in found.values():
        more = f" (and {len(others):,} more like it)" if others else ""
        warn(f"{source}{more}: {warning['message']}. {warning['remedy']}")
