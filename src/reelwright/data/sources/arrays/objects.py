"""Reads data that a Python program holds: arrays, dicts of them, DataFrames, and anything that yields videos."""

import itertools
import os
import uuid
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import DataConfig
from reelwright.data.sources.arrays.axes import infer_axes
from reelwright.data.sources.arrays.gaps import with_gaps
from reelwright.data.sources.arrays.gridded.examples import is_gridded_object, read_gridded_objects
from reelwright.data.sources.arrays.named import array_example, array_table, keys_by_role, read_named_arrays
from reelwright.data.sources.arrays.stores import InMemory, Mapped, Store
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.lists.examples import examples_from_sheet
from reelwright.data.sources.lists.sheet import sheet_from_columns, sheet_from_records
from reelwright.data.sources.names import is_media_name, ucf_group
from reelwright.data.sources.paths import resolve, video_source_at
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError, UsageError, VideoError
from reelwright.io.file_objects import refuse_file_object, refuse_open_file
from reelwright.io.files import make_folder, write_error
from reelwright.io.machine import cache_folder
from reelwright.io.progress import info
from reelwright.media.container import unreadable
from reelwright.media.video import Video
from reelwright.media.video_source import VideoSource


def read_object(data: Any, settings: DataConfig) -> ExampleTable:
    refuse_file_object(data)
    if isinstance(data, Video):  # it can be iterated, so each frame would be taken for a video
        raise UsageError(
            f"{data.name}: is an opened video. Give its path, or its frames as one array: "
            "video.frames(range(len(video)))."
        )
    objects = data if isinstance(data, list | tuple) and data else [data]
    may_be_gridded = settings.needs.raw_arrays or hasattr(objects[0], "data_vars")  # a DataArray may hold pictures
    if may_be_gridded and all(is_gridded_object(one, settings.axes) for one in objects):
        return read_gridded_objects(data, settings)
    if hasattr(data, "columns") and hasattr(data, "__getitem__"):
        return _read_columns("<DataFrame>", _dataframe_columns(data), settings)
    if isinstance(data, Mapping):
        return _read_columns("<dict>", _dict_columns(data), settings)
    if settings.needs.raw_arrays and is_numeric_array(data):
        return read_named_arrays("<array>", {"video": InMemory(as_array(data, gaps=True))}, settings)
    if _is_array(data) and not isinstance(data, list):
        return _read_columns("<array>", {"video": data}, settings)
    if isinstance(data, tuple) and len(data) == 2 and _are_labels(data[1]) and not _is_a_row(data[0]):
        return _read_columns("<arrays>", {"video": data[0], "label": data[1]}, settings)
    return _read_iterable(data, settings)


def _dataframe_columns(frame: Any) -> dict[str, Any]:
    """Takes a DataFrame of pandas or Polars. An index of strings becomes a column too."""
    columns = {str(name): list(frame[name]) for name in frame.columns}
    if isinstance(next(iter(getattr(frame, "index", ())), None), str):
        columns.setdefault(str(frame.index.name or "index"), list(frame.index))
    return columns


def _dict_columns(data: Mapping[Any, Any]) -> dict[str, Any]:
    """Takes a dict of columns, or one from paths to labels."""
    if data and all(is_media_name(str(key)) for key in data):
        return {"path": list(data), "label": list(data.values())}
    return {str(name): column for name, column in data.items()}


def _read_iterable(data: Any, settings: DataConfig) -> ExampleTable:
    if callable(data) and not hasattr(data, "__getitem__"):
        data = data()
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, Iterable):  # torch's Dataset
        data = map(data.__getitem__, range(len(data)))
    if not isinstance(data, Iterable):
        raise UsageError(f"The data is a {type(data).__name__}. Give a path, arrays, a DataFrame or a generator.")
    items = iter(data)
    first = list(itertools.islice(items, 1))
    rows = itertools.chain(first, items)
    if first and isinstance(first[0], Mapping) and not any(map(_is_array, first[0].values())):
        return examples_from_sheet(
            sheet_from_records("<rows>", enumerate(rows, 1)), settings, os.fspath(settings.root or "")
        )
    return _read_items("<videos>", rows, settings, spool=None if isinstance(data, list | tuple) else _Spool())


def is_numeric_array(value: Any) -> bool:
    """Tells whether the value is an array of numbers, from any library."""
    if not (hasattr(value, "dtype") and hasattr(value, "shape")):
        return False
    return (value.dtype if isinstance(value.dtype, np.dtype) else as_array(value).dtype).kind in "buif"


def stack_if_frames(data: Any) -> Any:
    """Stacks a list of RGB frames into one array. Anything else stays as it is."""
    if not (isinstance(data, list | tuple) and data and all(map(is_numeric_array, data))):
        return data
    if any(len(frame.shape) != 3 or frame.shape[2] != 3 for frame in data):
        return data
    if len({tuple(frame.shape) for frame in data}) > 1:
        raise UsageError("The frames differ in size. Give them one size.")
    return np.stack([as_array(frame) for frame in data])


def _is_array(value: Any) -> bool:
    """Tells whether the value has two axes or more. A list of frames counts."""
    if isinstance(value, list) and value:
        return hasattr(value[0], "shape") and _is_array(value[0])
    return hasattr(value, "shape") and hasattr(value, "__array__") and len(value.shape) > 1


def _is_a_row(value: Any) -> bool:
    """Tells whether the value is a path, or a tuple of one video and its label."""
    return _is_path(value) or (
        isinstance(value, tuple) and len(value) > 1 and _is_path(value[0]) and not is_media_name(str(value[1]))
    )


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _are_labels(value: Any) -> bool:
    if _is_array(value):
        return not isinstance(value, list) and len(value.shape) == 2
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping) and not any(map(_is_array, value))


def as_array(value: Any, gaps: bool = False) -> NDArray[Any]:
    """Converts an array of any library. Masked values become NaN if there may be `gaps`, and are refused otherwise."""
    if gaps and isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
        value = np.ma.stack(value)
    if gaps and np.ma.isMaskedArray(value):
        return with_gaps(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ReelwrightError(
            f"<array>: {np.ma.count_masked(value):,} of its values are masked, and what lies under a mask is not data. "
            "Fill them from their neighbours in time or space, or leave out those frames. A 0 would pass for data."
        )
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _read_columns(name: str, columns: dict[str, Any], settings: DataConfig) -> ExampleTable:
    if scalars := [key for key, column in columns.items() if not isinstance(column, Iterable) or _is_path(column)]:
        info(f"{name}: these are not a value for each video, and are not used: {', '.join(scalars)}.")
        columns = {key: column for key, column in columns.items() if key not in scalars}
    ranks = [len(getattr(column, "shape", (0,))) for column in columns.values()]
    if ranks and (max(ranks) > 2 or min(ranks) > 1):
        stores: dict[str, Store] = {}
        for key, column in columns.items():
            if hasattr(column, "shape"):
                stores[key] = InMemory(as_array(column, settings.needs.raw_arrays and len(column.shape) > 1))
            else:
                stores[key] = InMemory(np.fromiter(column, object))
        return read_named_arrays(name, stores, settings)
    return _read_lists(name, {key: list(column) for key, column in columns.items()}, settings)


def _read_lists(name: str, lists: dict[str, list[Any]], settings: DataConfig) -> ExampleTable:
    """Reads columns as a label list, unless one of them holds videos."""
    for column in lists.values():
        refuse_open_file(column[0] if column else None)
    if len(set(map(len, lists.values()))) > 1 or not any(column and _is_array(column[0]) for column in lists.values()):
        return examples_from_sheet(sheet_from_columns(name, lists), settings, os.fspath(settings.root or ""))
    return _read_items(
        name, (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)), settings
    )


def _read_items(name: str, items: Iterable[Any], settings: DataConfig, spool: "_Spool | None" = None) -> ExampleTable:
    examples = []
    problems = []
    for number, item in enumerate(items):
        where = f"{name}#{number}"
        fields = _item_fields(where, item, settings, report_unused=number == 0)
        if _is_path(fields["video"]):
            path = os.fspath(fields["video"])
            fields = {"id": path, "group": ucf_group(path)} | fields
        try:
            examples.append(array_example(str(number), fields, _video_source(where, fields["video"], settings, spool)))
        except VideoError as error:
            problems.append(error.problem)
    return array_table(name, examples, problems).using("keys", "root")


def _video_source(name: str, video: Any, settings: DataConfig, spool: "_Spool | None") -> VideoSource:
    if _is_path(video):
        return video_source_at(resolve(os.fspath(settings.root or ""), os.fspath(video)), settings)
    refuse_file_object(video)
    try:
        store = InMemory(as_array(video, settings.needs.raw_arrays))
    except ValueError as error:
        raise unreadable(name, "its frames differ in size", "Give them one size.") from error
    source = ArraySource(name, store, infer_axes(name, store, settings, None, single=True), 0, settings.source_fps)
    return replace(source, store=spool.add(store.values), known_digest=store.version()) if spool else source


def _item_fields(where: str, item: Any, settings: DataConfig, report_unused: bool) -> dict[str, Any]:
    if isinstance(item, Mapping):
        named = {str(key): value for key, value in item.items()}
        roles = keys_by_role(where, list(named), settings.keys)
        if "video" not in roles:
            raise ReelwrightError(f"{where}: its keys are {', '.join(named)}. Give keys='video=KEY,label=KEY'.")
        if report_unused and (unused := [key for key in named if key not in roles.values()]):
            info(f"{where}: these keys are not used: {', '.join(unused)}. keys= can name one, as in label=KEY.")
        return {role: named[key] for role, key in roles.items()}
    if isinstance(item, tuple | list) and len(item) in (2, 3) and not _is_array(item[1]):
        return dict(zip(("video", "label", "group"), item, strict=False))
    return {"video": item}


class _Spool:
    """Keeps a generator's videos in a file while the data set lives, since they may not fit in memory."""

    def __init__(self) -> None:
        self._folder = cache_folder() / "generated"
        self._path = str(self._folder / uuid.uuid4().hex)
        cache_entries.use(Path(self._path), "a generator's videos")  # so that what a kill leaves is cleared
        make_folder(self._folder)
        weakref.finalize(self, _remove, self._path, os.getpid())

    def add(self, values: NDArray[Any]) -> Mapped:
        try:
            with open(self._path, "ab") as file:
                offset = file.tell()
                file.write(values.tobytes())
        except OSError as error:
            raise write_error(self._folder, error) from error
        return Mapped(self._path, offset, values.shape, values.dtype, owner=self)


def _remove(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with suppress(OSError):
            os.unlink(path)
