"""Refuses open files and bytes as data, since a video is opened by name, more than once and in other processes."""

import os
from typing import Any

from reelwright.io.errors import UsageError


def refuse_file_object(value: Any) -> None:
    """Refuse an open file, and also a file's bytes."""
    if isinstance(value, bytes | bytearray | memoryview):
        raise UsageError(f"The data is {len(value):,} bytes. Write them to a file, and give its path.")
    refuse_open_file(value)


def refuse_open_file(value: Any) -> None:
    """Refuse an open file. It can be iterated, so each of its lines would otherwise be taken for a video."""
    if not callable(getattr(value, "read", None)) or isinstance(value, os.PathLike) or hasattr(value, "shape"):
        return
    name = getattr(value, "name", None)
    if isinstance(name, str) and os.path.isfile(name):
        raise UsageError(f"{name}: is given as an open file. Give its path instead.")
    raise UsageError(f"The data is a file object ({type(value).__name__}). Write it to a file, and give its path.")
