"""Keeps the steps of all the training recordings in one temporary file, so that memory does not grow with them."""

import tempfile
import threading
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from reelwright.io.files import explain_write_errors, make_folder
from reelwright.io.machine import cache_folder


class StepStore:
    """Holds rows of one shape and type. Threads may read it at once."""

    def __init__(self) -> None:
        self._folder = cache_folder()  # the system's temporary folder may lie in memory
        make_folder(self._folder)
        with explain_write_errors(self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._row = torch.empty(0)
        self._length = 0

    def append(self, pieces: Iterable[Tensor]) -> range:
        """Write one recording's rows, and return where they lie."""
        first = self._length
        for piece in pieces:
            self._row = torch.empty_like(piece[0])
            with self._lock, explain_write_errors(self._folder):
                self._file.seek(self._length * self._row.nbytes)
                self._file.write(piece.contiguous().numpy().data)
            self._length += len(piece)
        return range(first, self._length)

    def read(self, rows: range) -> Tensor:
        values = self._row.new_empty(len(rows), *self._row.shape)
        with self._lock:
            self._file.seek(rows.start * self._row.nbytes)
            self._file.readinto(values.numpy().data)
        return values

    def pieces(self, rows: range, length: int = 256) -> Iterator[Tensor]:
        return (self.read(rows[start : start + length]) for start in range(0, len(rows), length))

    def close(self) -> None:
        self._file.close()
