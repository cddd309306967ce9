"""TensorFlow's checkpoints: an index that is a LevelDB table, and shards of raw tensors."""

import math
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.dataset import natural_order
from reelwright.data.sources.records import wire
from reelwright.data.sources.records.tfrecord import masked_crc
from reelwright.encoders.weights.stored import unusable

_MAGIC, _FOOTER_BYTES = bytes.fromhex("57fb808b247547db"), 48
_FLOATS = {1: "<f4", 2: "<f8", 19: "<f2", 14: "<u2"}
_BFLOAT16 = 14
_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Variable:
    dtype: int
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    crc: int


def find_index(path: Path) -> Path | None:
    """From the checkpoint's folder, its prefix, or any one of its files."""
    if path.name == "checkpoint" and path.is_file() and path.stat().st_size < 2**20:
        return find_index(path.parent)
    if not path.is_dir():
        index = Path(re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path)) + ".index")
        return index if index.is_file() else None
    indices = [*path.glob("*.index")] or [*path.glob("*/*.index")]
    pointer = path / "checkpoint"
    chosen = _chosen([str(index) for index in indices], pointer.read_bytes() if pointer.is_file() else b"")
    return None if chosen is None else Path(chosen)


def _chosen(indices: list[str], pointer: bytes) -> str | None:
    """The one that the text file `checkpoint` names, and otherwise the last."""
    named = re.search(r'model_checkpoint_path: *"(?:.*[/\\])?(.*)"', pointer.decode(errors="replace"))
    indices = [index for index in indices if named and Path(index).stem == named[1]] or indices
    return max(indices, key=natural_order, default=None)


def read_checkpoint(index: Path) -> Arrays:
    return _read(str(index), str(index), lambda name: Path(name).read_bytes())


def read_archive(path: Path) -> Arrays:
    """Nothing is unpacked to disk. Some published archives are plain tar files, whatever their names say."""
    try:
        with tarfile.open(path) as archive:
            members = {member.name: member for member in archive if member.isfile()}

            def content(name: str) -> bytes:
                if name not in members or (file := archive.extractfile(members[name])) is None:
                    raise FileNotFoundError(2, "it is not in the archive", name)
                return file.read()

            pointer = next((content(name) for name in members if Path(name).name == "checkpoint"), b"")
            indices = [name for name in members if name.endswith(".index") and not Path(name).name.startswith(".")]
            if (index := _chosen(indices, pointer)) is None:
                raise unusable(path, "holds no TensorFlow checkpoint", "Unpack it, and give the weights inside.")
            return _read(str(path), index, content)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise unusable(path, f"is a damaged archive ({error})") from error


def _read(source: str, index: str, content: Callable[[str], bytes]) -> Arrays:
    """The floating-point variables, without the optimiser's."""
    try:
        shard_count, variables = read_index(content(index))
        shards: dict[int, bytes] = {}
        arrays = {}
        for key, variable in variables.items():
            if variable.dtype in _FLOATS and ".OPTIMIZER_SLOT" not in key and not key.startswith("optimizer/"):
                if variable.shard not in shards:
                    name = f"{index.removesuffix('.index')}.data-{variable.shard:05d}-of-{shard_count:05d}"
                    shards[variable.shard] = content(name)
                arrays[key.removesuffix(_SUFFIX)] = _array(key, variable, shards[variable.shard])
    except wire.Malformed as error:
        raise unusable(source, f"is a damaged TensorFlow checkpoint: {error}") from error
    except OSError as error:
        cause = f"its part {Path(error.filename or index).name} cannot be read ({error.strerror})"
        raise unusable(source, cause, "Keep the .index file and its .data files together.") from error
    return arrays


def _array(key: str, variable: Variable, shard: bytes) -> NDArray[Any]:
    data, dtype = shard[variable.offset : variable.offset + variable.size], np.dtype(_FLOATS[variable.dtype])
    if len(data) != math.prod(variable.shape) * dtype.itemsize or masked_crc(data) != variable.crc:
        raise wire.Malformed(f"{key.removesuffix(_SUFFIX)} is cut short or fails its checksum")
    values = np.frombuffer(data, dtype).reshape(variable.shape)
    return (values.astype("<u4") << 16).view("<f4") if variable.dtype == _BFLOAT16 else values


def read_index(table: bytes) -> tuple[int, dict[str, Variable]]:
    """The number of shards, and where each variable lies."""
    if len(table) < _FOOTER_BYTES or not table.endswith(_MAGIC):
        raise wire.Malformed("its index is cut short")
    footer = _varints(table, len(table) - _FOOTER_BYTES, 4)[0]
    entries = {
        key.decode(errors="replace"): value
        for _, handle in _block(table, *footer[2:])
        for key, value in _block(table, *_varints(handle, 0, 2)[0])
    }
    header = entries.pop("", b"")
    return _number(header, (0, len(header)), 1), {key: _variable(value) for key, value in entries.items()}


def _varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    found = []
    for _ in range(count):
        value, at = wire.varint(data, at, len(data))
        found.append(value)
    return found, at


def _block(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it adds to the one before. A byte for compression and a checksum follow the block."""
    block, end = table[offset : offset + size + 1], offset + size + 1
    if len(block) < 5 or masked_crc(block).to_bytes(4, "little") != table[end : end + 4] or block[-1]:
        raise wire.Malformed("its index fails its checksum")
    at, key, last = 0, b"", size - 4 * (1 + int.from_bytes(block[-5:-1], "little"))
    while at < last:
        (shared, added, length), at = _varints(block, at, 3)
        key = key[:shared] + block[at : at + added]
        yield key, block[at + added : at + added + length]
        at += added + length


def _number(data: bytes, extent: wire.Extent, field: int) -> int:
    return [0, *wire.integers(data, wire.values(data, extent, field))][-1]


def _variable(entry: bytes) -> Variable:
    whole = 0, len(entry)
    sides = [side for shape in wire.values(entry, whole, 2) for side in wire.values(entry, shape, 2)]
    crc = b"".join(entry[start:end] for start, end in wire.values(entry, whole, 6))
    dtype, shard, offset, size = (_number(entry, whole, field) for field in (1, 3, 4, 5))
    shape = tuple(_number(entry, side, 1) for side in sides)
    return Variable(dtype, shape, shard, offset, size, int.from_bytes(crc, "little"))
