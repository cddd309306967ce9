"""Locks between processes, which the system releases however their holder ends."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import explain_write_errors, make_folder
from reelwright.io.processes import heartbeat
from reelwright.io.progress import info


def acquire_lock(path: Path, refusal: str = "", waiting: str = "") -> AbstractContextManager[object]:
    """Take a lock, and return it for a `with`. If it is taken, raise the `refusal`, or else say `waiting` and wait."""
    make_folder(path.parent)
    lock = filelock.FileLock(path)
    with explain_write_errors(path.parent):
        with suppress(filelock.Timeout):
            return lock.acquire(blocking=False)
        if refusal:
            raise ReelwrightError(refusal)
        if waiting:
            info(waiting)
        while True:
            with suppress(filelock.Timeout):
                return lock.acquire(timeout=1, poll_interval=0.01)
            heartbeat()


@contextmanager
def temporary_lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold a lock whose file is gone afterwards. Without `wait`, it raises `filelock.Timeout` if the lock is taken."""
    with filelock.FileLock(path, timeout=-1 if wait else 0):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock removes it
                path.unlink()
