"""Reads slices of arrays on demand, whether they are mapped from a file, in an HDF5 file, or in memory."""

import math
import os
import struct
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.arrays.gaps import float_type, with_gaps
from reelwright.data.sources.decompression import CHUNK_BYTES, decompress_to_cache
from reelwright.io.errors import video_error
from reelwright.io.extras import import_extra
from reelwright.media.container import file_status, fingerprint, unreadable
from reelwright.media.video_source import hash_parts

NPY_MAGIC = b"\x93NUMPY"
HDF5_MAGIC = b"\x89HDF"
_NPY_ERRORS = (ValueError, TypeError, SyntaxError, EOFError, tokenize.TokenError, struct.error)
_HDF5_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError)
_ZIP_HEADER = struct.Struct("<26xHH")

Index = tuple[int | slice, ...]


class Store(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def read(self, index: Index = ()) -> NDArray[Any]: ...
    def version(self) -> str:
        """Returns a key that changes whenever the values do."""


@dataclass(frozen=True, eq=False)
class InMemory:
    values: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def read(self, index: Index = ()) -> NDArray[Any]:
        return np.asarray(self.values[index])

    def version(self) -> str:
        return hash_parts(ascii((self.shape, self.dtype)), np.ascontiguousarray(self.values))


@dataclass(frozen=True)
class Mapped:
    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"
    owner: object = None
    """A temporary file is deleted when this object is collected."""

    def read(self, index: Index = ()) -> NDArray[Any]:
        """Maps the file anew each time, so that what was read does not stay in this process's memory."""
        if self.dtype.hasobject:
            cause = "holds Python objects, which only a pickle could load"
            raise unreadable(self.path, cause, "Save numbers of one shape, and labels as np.array(labels, str).")
        if not math.prod(self.shape) * self.dtype.itemsize:
            return np.asarray(np.empty(self.shape, self.dtype)[index])
        try:
            return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)[index])
        except (OSError, ValueError) as error:
            raise video_error(self.path, "damaged", f"cannot be mapped ({error})") from error

    def version(self) -> str:
        return f"{fingerprint(self.path)}|{self.offset}"


@dataclass(frozen=True)
class InHdf5:
    path: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    packing: "Packing | None" = None

    def read(self, index: Index = ()) -> NDArray[Any]:
        try:
            with _open_hdf5(self.path) as file:
                return np.asarray(file[self.key][index])
        except _HDF5_ERRORS as error:
            raise video_error(self.path, "damaged", f"{self.key} cannot be read ({error})") from error

    def version(self) -> str:
        return f"{fingerprint(self.path)}|{self.key}"


@dataclass(frozen=True)
class Packing:
    """Says how an array's attributes turn what is stored into measurements, by the CF conventions."""

    fills: tuple[float, ...]
    scale: float
    offset: float

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> Self | None:
        def numbers(name: str) -> list[float]:
            values = np.ravel(attributes.get(name, ()))
            return values.tolist() if values.dtype.kind in "uif" else []

        fills = (*numbers("_FillValue"), *numbers("missing_value"))
        scale, offset = [*numbers("scale_factor"), 1][0], [*numbers("add_offset"), 0][0]
        return cls(fills, scale, offset) if fills or (scale, offset) != (1, 0) else None

    def unpack(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = with_gaps(stored, self.fills)
        return (values.astype(np.float64) * self.scale + self.offset).astype(float_type(stored.dtype))


def open_stores(path: Path) -> dict[str, Store]:
    """Returns a file's arrays by name. A .npy file's one array is called video."""
    name = os.path.abspath(path)
    file_status(str(path))  # names a missing or empty file
    try:
        with path.open("rb") as file:
            head = file.read(8)
            file.seek(0)
            if head.startswith(NPY_MAGIC):
                return {"video": _map_npy(str(path), name, file)}
            if head.startswith(b"PK"):
                return dict(_npz_stores(str(path), name, file))
    except (*_NPY_ERRORS, OSError, zipfile.BadZipFile, RuntimeError) as error:
        raise video_error(str(path), "damaged", f"its arrays cannot be read ({error})") from error
    if path.suffix.lower() in (".npy", ".npz"):
        raise unreadable(str(path), "is not a NumPy file", "Save it again with np.save or np.savez.")
    return _hdf5_stores(str(path), name)


def _map_npy(display_name: str, path: str, file: IO[bytes]) -> Mapped:
    """Maps the .npy data that starts at the file's position."""
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    needed = math.prod(shape) * dtype.itemsize
    available = os.path.getsize(path) - file.tell()
    if min(shape, default=0) < 0 or (needed > available and not dtype.hasobject):
        raise video_error(
            display_name, "damaged", f"is truncated: an array of {shape} needs {needed:,} bytes, and has {available:,}"
        )
    return Mapped(path, file.tell(), shape, dtype, "F" if fortran else "C")


def _npz_stores(display_name: str, path: str, file: IO[bytes]) -> Iterator[tuple[str, Store]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            if member.compress_type == zipfile.ZIP_STORED:
                file.seek(member.header_offset)
                file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), os.SEEK_CUR)
                yield member.filename[:-4], _map_npy(display_name, path, file)
                continue

            def chunks(member: zipfile.ZipInfo = member) -> Iterator[bytes]:
                with archive.open(member) as stream:
                    yield from iter(lambda: stream.read(CHUNK_BYTES), b"")

            copy, broken = decompress_to_cache(display_name, f"{fingerprint(path)}|{member.filename}", chunks)
            if broken:
                raise video_error(display_name, "damaged", f"{member.filename} does not decompress")
            with open(copy, "rb") as uncompressed:
                yield member.filename[:-4], _map_npy(display_name, copy, uncompressed)


def _open_hdf5(path: str) -> Any:
    return import_extra("h5py", "hdf5", f"{path}: reading HDF5").File(path, "r", locking=False)


def _hdf5_stores(display_name: str, path: str) -> dict[str, Store]:
    """Lists an HDF5 file's arrays. An attribute is named like an array inside what it describes."""
    stores: dict[str, Store] = {}

    def visit(key: str, item: Any) -> None:
        # Such arrays would have HDF5 open other files.
        if getattr(item, "shape", None) is not None and not (item.is_virtual or item.external):
            stores[key] = InHdf5(path, key, item.shape, item.dtype, Packing.of(item.attrs))
        stores.update({f"{key}/{name}": InMemory(np.asarray(value)) for name, value in item.attrs.items()})

    try:
        with _open_hdf5(path) as file:
            file.visititems(visit)
    except _HDF5_ERRORS as error:
        raise unreadable(display_name, f"is not an HDF5 file that can be read ({error})") from error
    return stores
