"""Turns NetCDF files, Zarr folders and xarray's objects into examples."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.arrays.gridded.fields import has_time
from reelwright.data.sources.arrays.gridded.files import is_xarray, names_gridded_files
from reelwright.data.sources.arrays.gridded.store import GridStore, Part
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import Dataset, Example, ExampleTable
from reelwright.data.sources.names import NETCDF_SUFFIXES, is_gridded_name
from reelwright.io.errors import Problem, VideoError
from reelwright.io.progress import ProgressBar
from reelwright.media.subclip import Subclip
from reelwright.media.video_source import VideoFile, VideoSource

_DATE_FOLDER = re.compile(r"[\d_-]+")

Described = tuple[Example, Part]


def grid_of(footage: VideoSource) -> GridStore | None:
    store = getattr(base_source(footage), "store", None)
    return store if isinstance(store, GridStore) else None


def is_gridded_object(data: Any, axes: str | None = None) -> bool:
    """Tells whether this is a Dataset of xarray, or a DataArray whose own dimensions say how to read it."""
    return is_xarray(data) and (hasattr(data, "data_vars") or (not axes and has_time(data)))


def is_gridded(data: Any) -> bool:
    """Tells from a glance whether any data comes through xarray."""
    if isinstance(data, str | os.PathLike):
        return names_gridded_files(Path(os.path.expanduser(data)))
    if isinstance(data, ExampleTable):
        return len(data) > 0 and grid_of(data[0].footage) is not None
    return all(map(is_gridded_object, data if isinstance(data, list | tuple) and data else [data]))


def read_gridded_objects(data: Any, settings: DataConfig) -> ExampleTable:
    """Reads one of xarray's objects, or a list of them."""
    several = isinstance(data, list | tuple)
    examples: list[Example] = []
    for number, item in enumerate(data if several else [data]):
        name = f"<array>#{number}" if several else "<array>"
        variables = settings.variable
        if not hasattr(item, "data_vars"):
            variables = ("forecast" if item.name in (None, *item.coords) else str(item.name).replace("/", "_"),)
            item = item.to_dataset(name=variables[0])
        example = Example(str(number), (), None, None, VideoFile(name))
        examples += _recordings(name, [(example, Part.describe(name, item, variables))])
    return ExampleTable.of("<array>", examples).using("variable")


def read_gridded_paths(paths: Sequence[Path], settings: DataConfig) -> ExampleTable:
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    examples = [Example(path.name, (), None, None, VideoFile(str(path))) for path in paths]
    table = _read(name, examples, [], settings)
    table.opened_with = settings
    return table


def open_gridded_rows(table: ExampleTable, settings: DataConfig) -> ExampleTable:
    """Reads the rows of a folder or a list that name NetCDF or Zarr. Any other table stays as it is."""
    ids = "\n".join(table.column("id")).lower()  # there may be a million
    if not any(suffix in ids for suffix in (*NETCDF_SUFFIXES, ".zarr")) or is_gridded(table):
        return table
    named = [example for example in table if is_gridded_name(base_source(example.footage).name)]
    others = [example for example in table if not is_gridded_name(base_source(example.footage).name)]
    if not named:
        return table
    return _read(table.name, named, others, settings, table).using(*table.used_settings)


def _read(
    name: str, named: Sequence[Example], others: list[Example], settings: DataConfig, origin: Dataset | None = None
) -> ExampleTable:
    problems: list[Problem] = [*origin.skipped, *origin.warnings] if origin else []
    recordings: list[tuple[str, list[Described]]] = []
    steps: list[Described] = []
    with ProgressBar("Opening", len(named)) as bar:
        for example in named:
            path = base_source(example.footage).name
            try:
                part = Part.describe(path, os.path.abspath(path), settings.variable)
                if part.shape[0] > 1:
                    recordings.append((path, [(example, part)]))
                else:
                    steps.append((example, part))
            except VideoError as error:
                problems.append(error.problem)
            bar.advance()
    examples: list[Example] = []
    for recording, files in [*recordings, *_archives(steps)]:
        try:
            examples += _recordings(recording, files)
        except VideoError as error:
            problems.append(error.problem)
    return ExampleTable.of(name, examples + others, problems).using("variable")


def _archives(steps: Iterable[Described]) -> Iterator[tuple[str, list[Described]]]:
    """Gathers the files of one step each: those of one grid, in one folder or in its folders of dates."""
    alike: defaultdict[tuple[Any, ...], list[Described]] = defaultdict(list)
    for example, part in steps:
        folder = Path(part.name).parent
        while _DATE_FOLDER.fullmatch(folder.name):
            folder = folder.parent
        contents = tuple((field.channels, field.units) for field in part.fields)
        alike[folder, example.split, example.group, part.shape, part.members, part.corners, contents].append(
            (example, part)
        )
    archives: list[list[Described]] = []
    for files in alike.values():
        folders: defaultdict[str, list[Described]] = defaultdict(list)
        for example, part in files:
            folders[os.path.dirname(part.name)].append((example, part))
        times = {part.times.values[0] for _, part in files if part.times}
        # Folders that have the same times, or none, are numbered runs and not dates.
        archives += [files] if len(times) > 0.75 * len(files) else folders.values()
    names = [os.path.commonpath([os.path.abspath(part.name) for _, part in files]) for files in archives]
    counts = Counter(names)
    for name, files in zip(names, archives, strict=True):
        first = files[0][1].name
        shown = name if os.path.isabs(first) else os.path.relpath(name)
        yield (first if len(files) == 1 else shown if counts[name] == 1 else f"{shown}#{Path(first).stem}"), files


def _recordings(name: str, files: Sequence[Described]) -> Iterator[Example]:
    """Yields a recording for each member of an ensemble. They are one group, as they show the same weather."""
    example, first = files[0]
    store = GridStore.join(name, [part for _, part in files])
    id_ = example.id if len(files) == 1 else name
    for member in range(first.members):
        suffix = f"#{member}" if first.members > 1 else ""
        footage: VideoSource = ArraySource(name + suffix, replace(store, member=member), "THWC", 0, None)
        if isinstance(example.footage, Subclip):
            footage = replace(example.footage, original=footage)  # type: ignore[arg-type]
        yield replace(example, id=id_ + suffix, group=example.group or (id_ if suffix else None), footage=footage)
