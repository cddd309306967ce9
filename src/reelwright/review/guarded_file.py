"""Writes a file that other programs may write too, and never over a version that it has not seen."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path, atomic_replace


class ChangedElsewhereError(Exception):
    """The file is no longer as it was last seen."""


class GuardedFile:
    def __init__(self, path: Path, folder: Path) -> None:
        """`folder` takes the half-written file, and the copies of earlier versions."""
        self.path = path
        self._folder = folder
        self.seen: bytes | None = None
        self._is_ours = False

    def read(self) -> bytes | None:
        """Return what is on disk now, or None if the file is missing."""
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ReelwrightError(f"{self.path}: cannot be read ({error.strerror}). Check its permissions.") from error

    def accept(self, content: bytes, is_ours: bool) -> None:
        """Take this as seen. A version that is not ours is copied before it is replaced."""
        self.seen = content
        self._is_ours = is_ours

    def keep_copy(self) -> Path | None:
        """Keep the version that was last seen."""
        if not self.seen:
            return None
        digest = hashlib.sha256(self.seen).hexdigest()[:8]
        folder = self._folder / "earlier"
        copy = next(folder.glob(f"*-{digest}.csv"), folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{digest}.csv")
        with atomic_path(copy) as partial:
            partial.write_bytes(self.seen)
        return copy

    def write(self, content: bytes) -> None:
        """Return only when the content is on disk."""
        if not self._is_ours:
            self.keep_copy()
        with atomic_replace(self.path, self._folder / "list.partial") as partial:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # now, so that little time lies between the check and the rename
            if self.read() not in (self.seen, None):
                raise ChangedElsewhereError
        self.accept(content, is_ours=True)
        with suppress(OSError):  # Windows opens no folder
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
