"""Remembers which files of a folder reelwright wrote, and what they held."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reelwright.io.files import write_text
from reelwright.io.locks import temporary_lock

MANIFEST_NAME = ".reelwright-outputs"
_SPARE_LINES = 100
_threads_lock = threading.RLock()


class FileDigest(NamedTuple):
    size: int
    sha256: str

    @classmethod
    def of(cls, file: Path) -> "FileDigest":
        with file.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
            return cls(opened.tell(), digest)


class OutputManifest:
    """A hidden file with a line for each version of an output: its name, its kind, its size and its digest.

    A line is added before its file is put in place. So after a kill at any moment the file on disk has its line.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / MANIFEST_NAME
        self._lock_file = folder / f"{MANIFEST_NAME}.lock"
        self._versions: dict[str, list[tuple[str, FileDigest]]] = defaultdict(list)
        self._bytes_read = 0
        self._last_line = b""
        self._compacted = False

    def is_unchanged(self, file: Path, kind: str) -> bool:
        """Tell whether the file is still exactly as it was written."""
        with _threads_lock:
            self._reload()
            known = [content for its_kind, content in self._versions.get(self._name(file), ()) if its_kind == kind]
        with suppress(OSError):
            if not file.is_symlink() and file.stat().st_size in {content.size for content in known}:
                return FileDigest.of(file) in known
        return False

    def files(self) -> Iterator[Path]:
        """Yield the outputs that still have the size that they were written with. None of them is read."""
        self._reload()
        for name, versions in self._versions.items():
            with suppress(OSError):
                size = (self._folder / name).stat().st_size
                if any(content.size == size for _, content in versions):
                    yield self._folder / name

    def add(self, file: Path, kind: str, content: FileDigest) -> None:
        if not self._compacted:
            self.compact()
        name = self._name(file)
        with _threads_lock, temporary_lock(self._lock_file), self._file.open("ab") as manifest:
            manifest.write(_line(name, kind, content).encode())

    def compact(self) -> None:
        """Drop the lines of older versions, once they are most of the file."""
        self._compacted = True
        if not self._file.is_file():
            return
        with _threads_lock, temporary_lock(self._lock_file):
            self._reload()
            lines = [_line(name, *version) for name, versions in self._versions.items() for version in versions]
            if self._file.read_bytes().count(b"\n") > 2 * len(lines) + _SPARE_LINES:
                write_text(self._file, "".join(lines))

    def _name(self, file: Path) -> str:
        return file.relative_to(self._folder).as_posix()

    def _remember(self, name: str, kind: str, content: FileDigest) -> None:
        # The last version may never have been put in place, so the one before it counts too.
        self._versions[name] = [*self._versions[name][-1:], (kind, content)]

    def _reload(self) -> None:
        """Read the lines that were added since. If the last known one has moved, the file was written anew."""
        with suppress(OSError), self._file.open("rb") as manifest:
            manifest.seek(self._bytes_read - len(self._last_line))
            if manifest.read(len(self._last_line)) != self._last_line:
                self._bytes_read = manifest.seek(0)
                self._last_line = b""
                self._versions.clear()
            end = manifest.tell()
            for line in manifest:
                end += len(line)
                with suppress(ValueError, TypeError):  # a full disk may have cut it short
                    name, kind, size, digest = json.loads(line)
                    self._remember(name, kind, FileDigest(size, digest))
                    self._bytes_read = end
                    self._last_line = line


def _line(name: str, kind: str, content: FileDigest) -> str:
    # The line break comes first, so that a line that was cut short does not spoil the next one.
    return "\n" + json.dumps([name, kind, *content])
