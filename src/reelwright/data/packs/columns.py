"""Turns whole columns of a pack's index into arrays, with no Python object for each row."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reelwright.data.sources.categorical import Categorical, Codes

# pyarrow's own conversions to and from NumPy import pandas where it is installed, which takes half a second.


def to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return a column of booleans, integers or floats that has no nulls. Integers become int64."""
    if column.type == pa.bool_():
        return to_numpy(column.cast(pa.int8())).astype(bool)
    floating = pa.types.is_floating(column.type)
    values = column.cast(pa.float64() if floating else pa.int64())
    return np.concatenate([np.empty(0, np.float64 if floating else np.int64), *map(np.from_dlpack, values.chunks)])


def take(column: pa.ChunkedArray, rows: Codes) -> pa.ChunkedArray:
    rows = np.ascontiguousarray(rows, np.int64)
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))


def text_digest(column: pa.ChunkedArray) -> bytes:
    """Hash a column of strings, however it is cut into chunks."""
    digest = hashlib.sha256(to_numpy(pc.binary_length(column)).astype("<i4").tobytes())
    for chunk in filter(len, column.chunks):
        _, offsets, text = chunk.buffers()
        start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
        digest.update(text[int(start) : int(stop)])
    return digest.digest()


def categorical(column: pa.ChunkedArray) -> Categorical:
    """Encode a column of strings, or of lists of them, which are given as tuples."""
    if not pa.types.is_list(column.type):
        return Categorical(_numbers(column), lambda rows: take(column, rows).to_pylist())
    # Arrow hashes no lists, so each is numbered by its length and then by one item after another.
    lengths = to_numpy(pc.list_value_length(column))
    items = _numbers(pc.list_flatten(column))
    starts = np.cumsum(lengths) - lengths
    numbers = np.zeros(len(column), np.int64)
    for place in range(lengths.max(initial=0)):
        rows = np.flatnonzero(lengths > place)
        longer = items[starts[rows] + place]
        if place:
            longer = np.unique(numbers[rows] * len(items) + longer, return_inverse=True)[1]
        numbers[rows] = numbers.max() + 1 + longer
    return Categorical(numbers, lambda rows: list(map(tuple, take(column, rows).to_pylist())))


def _numbers(strings: pa.ChunkedArray) -> Codes:
    """Return the same number for equal strings, and -1 for a null."""
    numbers = np.full(len(strings), -1)
    indices = pa.chunked_array([chunk.indices for chunk in strings.dictionary_encode().chunks], pa.int32())
    numbers[to_numpy(indices.is_valid())] = to_numpy(indices.drop_null())
    return numbers
