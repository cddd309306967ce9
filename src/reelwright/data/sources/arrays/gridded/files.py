"""Recognises NetCDF and Zarr, and opens them from any thread or process."""

import functools
import itertools
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reelwright.data.sources.lists.sheet import LIST_SUFFIXES
from reelwright.data.sources.names import is_gridded_name, is_video_name, is_zarr_name
from reelwright.io.errors import ReelwrightError, video_error
from reelwright.io.extras import import_extra
from reelwright.media.container import file_status

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_FILES_PROBED = 200
_BYTES_PROBED = 4096
_LIBRARY_ERRORS = (OSError, RuntimeError, ValueError, LookupError, TypeError, OverflowError, AttributeError)

_first_pid = os.getpid()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # so that no child inherits a file that is half read
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def is_zarr(path: Path) -> bool:
    return is_zarr_name(path.name) or any(os.path.isfile(path / marker) for marker in _ZARR_MARKERS)


def is_gridded_path(path: Path) -> bool:
    return is_gridded_name(path.name) or is_zarr(path)


def is_xarray(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def names_gridded_files(path: Path) -> bool:
    """Tells from a glance whether this is NetCDF or Zarr, or a folder or a list of them."""
    if is_gridded_path(path):
        return True
    names: list[str] = []
    with suppress(OSError, ValueError):
        if path.is_dir():
            names = list(itertools.islice(_walk(path), _FILES_PROBED))
        elif path.is_file() and path.name.lower().endswith(LIST_SUFFIXES):
            with path.open("rb") as file:
                names = re.findall(r"\.\w+", file.read(_BYTES_PROBED).replace(b"\0", b"").decode("latin-1"))
    return sum(map(is_gridded_name, names)) >= max(1, sum(map(is_video_name, names)))


def _walk(folder: Path) -> Iterator[str]:
    for _, folders, files in os.walk(folder):
        yield from (*files, *folders)
        folders[:] = [name for name in folders if not (name.startswith(".") or is_zarr_name(name))]


@contextmanager
def using_xarray(purpose: str, library: str | None = None) -> Iterator[Any]:
    """Yields xarray to one thread at a time, as the NetCDF library needs, and silences its advice to programmers."""
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if library:
            import_extra(library, "xarray", purpose)
        yield import_extra("xarray", "xarray", purpose)


@contextmanager
def opened(name: str, source: Any, group: str | None = None) -> Iterator[Any]:
    """Yields a lazy Dataset that is unpacked, with NaN in its gaps. `source` is a path or a Dataset.

    A file's times stay numbers. It is closed afterwards, so that no handle is shared with another process.
    """
    is_file = isinstance(source, str)
    library = ("zarr" if os.path.isdir(source) else "netCDF4") if is_file else None
    if library == "netCDF4":
        file_status(source)  # names a missing or empty file
    with using_xarray(f"{name}: reading it", library) as xarray:
        try:
            if not library:
                _drop_inherited_files(os.getpid())
                yield _decoded(xarray, _in_utc(source))
                return
            with xarray.open_dataset(source, engine=library.lower(), group=group, decode_cf=False, cache=False) as raw:
                for variable in raw.variables.values() if library == "zarr" else ():
                    # Zarr 2 fills with 0 unless it is told otherwise, and that marks no gap.
                    if variable.dtype.kind == "f" and variable.attrs.get("_FillValue") == 0:
                        del variable.attrs["_FillValue"]
                yield _decoded(xarray, raw)
        except ReelwrightError:
            raise
        except _LIBRARY_ERRORS as error:
            remedy = "Write it again with xarray, with a name for each dimension, or leave it out."
            raise video_error(name, "unreadable", f"xarray cannot read it ({error})", remedy) from error


@functools.cache
def _drop_inherited_files(pid: int) -> None:
    """Makes a forked worker open anew what the user's lazy Dataset reads, since it shares its parent's offsets."""
    if pid != _first_pid:
        sys.modules["xarray.backends.file_manager"].FILE_CACHE.clear()


def _in_utc(dataset: Any) -> Any:
    zoned = {name: one for name, one in dataset.coords.items() if getattr(one.dtype, "tz", None)}
    return dataset.assign_coords({name: (one.dims, one.to_index().tz_convert(None)) for name, one in zoned.items()})


def _decoded(xarray: Any, dataset: Any) -> Any:
    return xarray.decode_cf(dataset, decode_times=False, decode_timedelta=False)
