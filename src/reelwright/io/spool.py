"""Collects a row for each frame of a recording of any length, in a fixed amount of memory."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

CHUNK_ROWS = 4096


class Spool:
    """An array that grows at its end. Beyond one chunk of rows, it lies in a temporary file."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._row = np.dtype((dtype, row_shape))
        self._length = 0
        self._file = tempfile.SpooledTemporaryFile(CHUNK_ROWS * self._row.itemsize)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._length

    def append(self, row: ArrayLike) -> None:
        self._file.write(np.asarray(row, self._row.base).tobytes())
        self._length += 1

    def read(self, start: int, stop: int) -> NDArray[Any]:
        self._file.seek(start * self._row.itemsize)
        rows = np.frombuffer(self._file.read((stop - start) * self._row.itemsize), self._row)
        self._file.seek(self._length * self._row.itemsize)
        return rows

    def chunks(self, rows: range | None = None) -> Iterator[NDArray[Any]]:
        """Yield these consecutive rows, or all, a chunk at a time."""
        rows = range(len(self)) if rows is None else rows
        for start in rows[::CHUNK_ROWS]:
            yield self.read(start, min(rows.stop, start + CHUNK_ROWS))

    def take(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        """Return these rows. All between the first and the last is read, so they should lie close together."""
        return self.read(int(rows.min()), int(rows.max()) + 1)[rows - rows.min()]
