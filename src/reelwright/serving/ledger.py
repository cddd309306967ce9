"""The files that predictions left in a folder. Only these are ever replaced."""

import json
from collections.abc import Iterable
from pathlib import Path

from reelwright.core.errors import UsageError
from reelwright.core.files import unwritable


class Ledger:
    """A file that was changed afterwards counts as the user's own."""

    def __init__(self, folder: Path, kind: str) -> None:
        self._folder, self._kind, self._path = folder, kind, folder / f".{kind}s"
        self._lines = set(self._path.read_bytes().splitlines()) if self._path.is_file() else set()

    def _line(self, file: Path) -> bytes:
        status = file.lstat()
        return json.dumps([file.relative_to(self._folder).as_posix(), status.st_size, status.st_mtime_ns]).encode()

    def is_ours(self, file: Path) -> bool:
        return self._line(file) in self._lines

    def require_ours(self, files: Iterable[Path]) -> None:
        if foreign := next((file for file in files if not self.is_ours(file)), None):
            raise UsageError(f"{foreign}: is not an earlier {self._kind}, and would be lost. Give another --out.")

    def note(self, files: Iterable[Path]) -> None:
        try:
            with self._path.open("ab") as ledger:
                ledger.writelines(self._line(file) + b"\n" for file in files)
        except OSError as error:
            raise unwritable(self._path, error) from error
