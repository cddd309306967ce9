"""Tracks the files that a command reads, which none of its outputs may replace."""

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from reelwright.config.data import DataConfig
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.annotated.video_source import Annotated, unwrap_subclip
from reelwright.data.sources.arrays.gridded.examples import grid_of
from reelwright.data.sources.arrays.gridded.files import is_zarr
from reelwright.data.sources.arrays.named import ARRAY_SUFFIXES
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.data.sources.names import is_image_name, is_media_name

Identity = tuple[int, int]


def _identity(path: str | Path) -> Identity | None:
    """Return the device and inode, which are the same for every spelling of a path and through links."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _identities(paths: Iterable[str | Path]) -> set[Identity]:
    return set(filter(None, map(_identity, paths)))


def given_paths(data: Data | None, settings: DataConfig | None = None) -> list[Path]:
    """Return the files and folders that were named as data, or in its settings."""
    parts = list(each_source(data))
    names = [part.name if isinstance(part, Dataset) else part for part in parts]
    names += [settings.labels, settings.masks] if settings else []
    return [Path(name).expanduser() for name in names if isinstance(name, str | os.PathLike)]


class InputFiles:
    """Recognises the `paths` that the user named, and the files of the `examples` that those were found to hold."""

    def __init__(self, paths: Iterable[Path], examples: Iterable[Example] = ()) -> None:
        self._named = _identities(paths)
        self._examples = examples

    def add(self, paths: Iterable[Path]) -> None:
        self._named |= _identities(paths)

    def resolve(self) -> Self:
        """Identify the examples' files now, so that threads and other processes can share this."""
        self._example_files  # noqa: B018 (it is cached)
        self._examples = ()
        return self

    def includes(self, path: Path) -> bool:
        stores = [folder for folder in path.absolute().parents if is_zarr(folder)]
        return any(one in self._named or one in self._example_files for one in map(_identity, [path, *stores]))

    def surrounds(self, path: Path) -> bool:
        return is_image_name(path.name) and _identity(path.parent) in self._example_files

    def may_include(self, path: Path) -> bool:
        is_data = is_media_name(path.name) or path.suffix.lower() in ARRAY_SUFFIXES
        return is_data and not self._named.isdisjoint(_identities(path.absolute().parents))

    @functools.cached_property
    def _example_files(self) -> set[Identity]:
        """Identify the examples' files. This runs only when an output needs it, as there may be a million."""
        return _identities({path for example in self._examples for path in _example_paths(example)})


def _example_paths(example: Example) -> Iterator[str]:
    source = unwrap_subclip(example.footage)
    yield source.name
    yield source.name.rpartition("#")[0]  # the file of an array's row or of a record
    if grid := grid_of(source):
        yield from grid.paths
    if isinstance(source, Annotated):
        yield str(source.mask_path)
