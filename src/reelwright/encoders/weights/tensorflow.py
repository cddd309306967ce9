"""Reads TensorFlow's checkpoints: an index that is a LevelDB table, and shards of raw tensors."""

import math
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.dataset import natural_sort_key
from reelwright.data.sources.records.protos import MalformedError, parse, read_varint
from reelwright.data.sources.records.tfrecord import masked_crc
from reelwright.encoders.weights.stored import weights_error

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_FLOATS = {1: "<f4", 2: "<f8", 19: "<f2", 14: "<u2"}
_BFLOAT16 = 14
_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"

Arrays = dict[str, NDArray[Any]]


def find_index(path: Path) -> Path | None:
    """Finds the .index file from the checkpoint's folder, its prefix, or any one of its files."""
    if path.name == "checkpoint" and path.is_file() and path.stat().st_size < 2**20:
        return find_index(path.parent)
    if not path.is_dir():
        index = Path(re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path)) + ".index")
        return index if index.is_file() else None
    indices = [*path.glob("*.index")] or [*path.glob("*/*.index")]
    pointer = path / "checkpoint"
    chosen = _choose_index([str(index) for index in indices], pointer.read_bytes() if pointer.is_file() else b"")
    return None if chosen is None else Path(chosen)


def _choose_index(indices: list[str], pointer: bytes) -> str | None:
    """Returns the index that the text file `checkpoint` names, and otherwise the last."""
    named = re.search(r'model_checkpoint_path: *"(?:.*[/\\])?(.*)"', pointer.decode(errors="replace"))
    indices = [index for index in indices if named and Path(index).stem == named[1]] or indices
    return max(indices, key=natural_sort_key, default=None)


def read_checkpoint(index: Path) -> Arrays:
    return _read(str(index), str(index), lambda name: Path(name).read_bytes())


def read_archive(path: Path) -> Arrays:
    """Reads without unpacking to disk. Some published archives are not compressed, whatever their names say."""
    try:
        with tarfile.open(path) as archive:
            members = {member.name: member for member in archive if member.isfile()}

            def content(name: str) -> bytes:
                if name not in members or (file := archive.extractfile(members[name])) is None:
                    raise FileNotFoundError(2, "it is not in the archive", name)
                return file.read()

            pointer = next((content(name) for name in members if Path(name).name == "checkpoint"), b"")
            indices = [name for name in members if name.endswith(".index") and not Path(name).name.startswith(".")]
            if (index := _choose_index(indices, pointer)) is None:
                raise weights_error(path, "holds no TensorFlow checkpoint", "Unpack it, and give the weights inside.")
            return _read(str(path), index, content)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise weights_error(path, f"is a damaged archive ({error})") from error


def _read(source: str, index: str, content: Callable[[str], bytes]) -> Arrays:
    """Returns the floating-point variables, without the optimiser's."""
    try:
        shard_count, variables = read_index(content(index))
        shards: dict[int, bytes] = {}
        arrays = {}
        for key, variable in variables.items():
            if variable.dtype in _FLOATS and ".OPTIMIZER_SLOT" not in key and not key.startswith("optimizer/"):
                if variable.shard_id not in shards:
                    name = f"{index.removesuffix('.index')}.data-{variable.shard_id:05d}-of-{shard_count:05d}"
                    shards[variable.shard_id] = content(name)
                arrays[key.removesuffix(_SUFFIX)] = _array(key, variable, shards[variable.shard_id])
    except MalformedError as error:
        raise weights_error(source, f"is a damaged TensorFlow checkpoint: {error}") from error
    except OSError as error:
        cause = f"its part {Path(error.filename or index).name} cannot be read ({error.strerror})"
        raise weights_error(source, cause, "Keep the .index file and its .data files together.") from error
    return arrays


def _array(key: str, variable: Any, shard: bytes) -> NDArray[Any]:
    data = shard[variable.offset : variable.offset + variable.size]
    dtype = np.dtype(_FLOATS[variable.dtype])
    shape = [dim.size for dim in variable.shape.dims]
    if len(data) != math.prod(shape) * dtype.itemsize or masked_crc(data) != variable.crc32c:
        raise MalformedError(f"{key.removesuffix(_SUFFIX)} is truncated or fails its checksum")
    values = np.frombuffer(data, dtype).reshape(shape)
    return (values.astype("<u4") << 16).view("<f4") if variable.dtype == _BFLOAT16 else values


def read_index(table: bytes) -> tuple[int, dict[str, Any]]:
    """Returns the number of shards, and a BundleEntry for each variable, which says where it lies."""
    if len(table) < _FOOTER_BYTES or not table.endswith(_MAGIC):
        raise MalformedError("its index is truncated")
    footer = _read_varints(table, len(table) - _FOOTER_BYTES, 4)[0]
    entries = {
        key.decode(errors="replace"): value
        for _, handle in _read_block(table, *footer[2:])
        for key, value in _read_block(table, *_read_varints(handle, 0, 2)[0])
    }
    header = parse("BundleHeader", entries.pop("", b""))
    return header.num_shards, {key: parse("BundleEntry", value) for key, value in entries.items()}


def _read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    found = []
    for _ in range(count):
        value, position = read_varint(data, position, len(data))
        found.append(value)
    return found, position


def _read_block(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Yields a block's keys and values. Each key is stored as what it adds to the one before."""
    end = offset + size + 1  # a byte for compression follows the block, and then a checksum
    block = table[offset:end]
    if len(block) < 5 or masked_crc(block).to_bytes(4, "little") != table[end : end + 4] or block[-1]:
        raise MalformedError("its index fails its checksum")
    position = 0
    key = b""
    last = size - 4 * (1 + int.from_bytes(block[-5:-1], "little"))
    while position < last:
        (shared, added, length), position = _read_varints(block, position, 3)
        key = key[:shared] + block[position : position + added]
        yield key, block[position + added : position + added + length]
        position += added + length
