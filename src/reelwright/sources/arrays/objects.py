"""Data that a Python program holds: arrays, dicts of them, DataFrames, and anything that yields videos."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.core.errors import ReelwrightError, UsageError
from reelwright.core.files import make_folder, unwritable
from reelwright.core.machine import cache_folder
from reelwright.core.settings import DataSettings
from reelwright.media.footage import Footage
from reelwright.sources.arrays.axes import axes_of
from reelwright.sources.arrays.footage import ArrayFootage
from reelwright.sources.arrays.named import array_table, examples_of_arrays, labels_of, roles_among
from reelwright.sources.arrays.stores import InMemory, Mapped, Store
from reelwright.sources.dataset import Example, ExampleTable
from reelwright.sources.lists.examples import examples_in
from reelwright.sources.lists.sheet import sheet_of_columns
from reelwright.sources.names import as_name, as_split, ucf_group
from reelwright.sources.paths import footage_at, resolve


def read_object(data: Any, settings: DataSettings) -> ExampleTable:
    if hasattr(data, "columns") and hasattr(data, "__getitem__"):  # a DataFrame of pandas or Polars
        return _columns("<DataFrame>", {str(name): list(data[name]) for name in data.columns}, settings)
    if isinstance(data, Mapping):
        return _columns("<dict>", {str(name): column for name, column in data.items()}, settings)
    if _is_array(data):
        return _columns("<array>", {"video": data}, settings)
    if isinstance(data, tuple) and len(data) == 2 and _are_labels(data[1]) and not _is_path(data[0]):
        return _columns("<arrays>", {"video": data[0], "label": data[1]}, settings)
    if callable(data) and not hasattr(data, "__getitem__"):
        data = data()
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, Iterable):  # torch's Dataset
        data = map(data.__getitem__, range(len(data)))
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise UsageError(f"The data is a {type(data).__name__}. Give a path, arrays, a DataFrame or a generator.")
    return _items("<videos>", data, settings, spool=_Spool() if not isinstance(data, list | tuple) else None)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__array__") and len(value.shape) > 1


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _are_labels(value: Any) -> bool:
    if _is_array(value):
        return len(value.shape) == 2
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping) and not any(map(_is_array, value))


def _as_array(value: Any) -> NDArray[Any]:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _columns(name: str, columns: dict[str, Any], settings: DataSettings) -> ExampleTable:
    if any(_is_array(column) and len(column.shape) > 2 for column in columns.values()) or all(
        map(_is_array, columns.values())
    ):
        stores: dict[str, Store] = {}
        for key, column in columns.items():
            stores[key] = InMemory(_as_array(column) if hasattr(column, "shape") else np.fromiter(column, object))
        return examples_of_arrays(name, stores, settings)
    if not all(isinstance(column, Iterable) and not isinstance(column, str) for column in columns.values()):
        raise UsageError(f"{name}: give a list or an array under each key, as in {{'path': [...], 'label': [...]}}.")
    lists = {key: list(column) for key, column in columns.items()}
    if len(set(map(len, lists.values()))) > 1 or not any(column and _is_array(column[0]) for column in lists.values()):
        return examples_in(sheet_of_columns(name, lists), settings, os.fspath(settings.root or ""))
    return _items(name, (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)), settings)


def _items(name: str, items: Iterable[Any], settings: DataSettings, spool: "_Spool | None" = None) -> ExampleTable:
    return array_table(name, list(_examples(name, items, settings, spool)), settings)


def _examples(name: str, items: Iterable[Any], settings: DataSettings, spool: "_Spool | None") -> Iterator[Example]:
    for number, item in enumerate(items):
        where = f"{name}#{number}"
        fields = _fields(where, item, settings)
        video, id_, group = fields["video"], as_name(fields.get("id")), as_name(fields.get("group"))
        footage: Footage
        if _is_path(video):
            footage = footage_at(resolve(os.fspath(settings.root or ""), os.fspath(video)), settings)
            id_, group = id_ or os.fspath(video), group or ucf_group(os.fspath(video)) or ""
        else:
            try:
                store = InMemory(_as_array(video))
            except ValueError as error:
                raise ReelwrightError(f"{where}: its frames differ in size. Give them one size.") from error
            axes = axes_of(where, store, settings.axes, None, single=True)
            footage = ArrayFootage(where, store, axes, 0, settings.source_fps)
            if spool:
                footage = replace(footage, store=spool.add(store.values), known_digest=store.version())
        yield Example(
            id_ or str(number),
            labels_of(fields.get("label")),
            group or None,
            as_split(fields.get("split"), where),
            footage,
        )


def _fields(where: str, item: Any, settings: DataSettings) -> dict[str, Any]:
    if isinstance(item, Mapping):
        named = {str(key): value for key, value in item.items()}
        roles = roles_among(where, list(named), settings.key_names)
        if (video := roles.get("video", "path")) not in named:
            raise ReelwrightError(
                f"{where}: its keys are {', '.join(named)}. Name the right ones: keys='video=KEY,label=KEY'."
            )
        return {role: named[key] for role, key in roles.items()} | {"video": named[video]}
    if isinstance(item, tuple | list) and len(item) in (2, 3) and not _is_array(item[1]):
        return dict(zip(("video", "label", "group"), item, strict=False))
    return {"video": item}


class _Spool:
    """A generator may yield more than memory holds, so its videos wait in a file for as long as the data set lives."""

    def __init__(self) -> None:
        self._folder = cache_folder() / "generated"
        make_folder(self._folder)
        handle, self._path = tempfile.mkstemp(dir=self._folder)
        os.close(handle)
        weakref.finalize(self, _remove, self._path, os.getpid())

    def add(self, values: NDArray[Any]) -> Mapped:
        try:
            with open(self._path, "ab") as file:
                offset = file.tell()
                file.write(values.tobytes())
        except OSError as error:
            raise unwritable(self._folder, error) from error
        return Mapped(self._path, offset, values.shape, values.dtype, keeps=self)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)
