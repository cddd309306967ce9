"""Keeps two machines from writing one folder on object storage, which has no locks.

The writer renews a small object. A second command watches it, so no clocks need agree: if it changes the folder is
taken, and if not its writer is dead. A writer that was only cut off learns that before it writes again.
"""

import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from reelwright.io import remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import write_text
from reelwright.io.progress import info

NAME = ".lease"
RENEW_SECONDS = 5.0
_RENEWALS_MISSED = 4


class Lease:
    def __init__(self, url: str, local: Path, refusal: str) -> None:
        """Prepare the lease. The caller has locked the folder `local` against the commands of this machine."""
        self._folder = url
        self._url = f"{url}/{NAME}"
        self._refusal = refusal
        if not (token_file := local / NAME).exists():
            write_text(token_file, uuid.uuid4().hex)
        self._owner = token_file.read_bytes()
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew_until_ended, daemon=True)

    def __enter__(self) -> Self:
        if (seen := self._read()) and not seen.startswith(self._owner):
            timeout = RENEW_SECONDS * _RENEWALS_MISSED
            info(f"{self._folder}: another machine wrote here. Watching for up to {timeout:g} s whether it still does.")
            for _ in range(4 * _RENEWALS_MISSED):
                time.sleep(RENEW_SECONDS / 4)
                if not (now := self._read()):
                    break
                if now != seen:
                    raise ReelwrightError(self._refusal)
        self._renew()
        self._renewer.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._ended.set()
        if not isinstance(error, remote.StorageError):  # which has been waited for once already
            self._renewer.join()
            if self._read().startswith(self._owner):
                remote.remove(self._url)

    def require(self) -> None:
        """Raise unless the lease is still ours. If it is gone, another writer took it and has finished."""
        if not self._read().startswith(self._owner):
            raise ReelwrightError(self._refusal)

    def _read(self) -> bytes:
        return remote.read(self._url) or b""

    def _renew(self) -> None:
        remote.write(self._url, self._owner + b" " + uuid.uuid4().hex.encode())

    def _renew_until_ended(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with suppress(ReelwrightError):  # the next write meets the same fault, and reports it
                self.require()
                self._renew()
