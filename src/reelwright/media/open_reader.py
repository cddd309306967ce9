"""Lets threads share a reader that holds a file open, and lets it travel to another process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Cursor = TypeVar("Cursor")


class OpenReader(Generic[Cursor]):
    """Keeps whatever holds the file in `_cursor`, which is None at first, and again in each new process."""

    def _reset_cursor(self) -> None:
        self._cursor: Cursor | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self._pid != os.getpid():  # a forked child would share the file offset with its parent
            self._reset_cursor()
        with self._lock:
            yield

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_cursor", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_cursor()
