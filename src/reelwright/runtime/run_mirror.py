"""The local copy of a run folder that lies on object storage. The storage holds the truth."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from reelwright.io import cache_entries, remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import PARTIAL_SUFFIX, make_folder, write_json
from reelwright.io.remote_cache import folder_for, waited_for
from reelwright.io.remote_lease import Lease

REPLACEMENT = ".replacement"
"""The subfolder in which a new run grows, while the model that it will replace stays usable."""

_DESCRIPTION = "run.json"
_DESCRIPTIONS = (f"{REPLACEMENT}/{_DESCRIPTION}", _DESCRIPTION)
_SUFFIXES = (".json", ".jsonl", ".safetensors", ".html", ".csv", ".toml", ".npz")
_SUBFOLDERS = ("checkpoints", "tensorboard", REPLACEMENT)


class RunMirror:
    def __init__(self, url: str) -> None:
        self.url, self._home = url, folder_for("runs", url)
        cache_entries.use(self._home, url)
        self.folder, self._record = self._home / "run", self._home / "copied.json"
        self.names: list[str] = []
        """What lay directly in the stored folder at the last look."""
        self._lease: Lease | None = None

    def refresh(self) -> None:
        """While a command of this machine trains here, the copy is ahead of the storage and is left alone."""
        with waited_for(self._home / "turn.lock"), suppress(filelock.Timeout), self._writers_lock():
            self._pull()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        refusal = f"{self.url}: another command is training here. Give another --out."
        with waited_for(self._home / "turn.lock"):  # or a command that only reads would look like a writer
            try:
                (lock := self._writers_lock()).acquire()
            except filelock.Timeout:
                raise ReelwrightError(refusal) from None
        try:
            with Lease(self.url, self._home, refusal) as self._lease:
                self._pull()
                try:
                    yield
                except remote.StorageError:
                    raise
                except BaseException:
                    with suppress(ReelwrightError):  # the first fault is the one to tell
                        self.push()
                    raise
                self.push()
        finally:
            self._lease = None
            lock.release()

    def push(self) -> None:
        """In the order of writing, and the description last, so that a kill leaves a run that resumes."""
        if self._lease is None:
            return
        self._lease.require()
        copied, own = self._copied(), self._own()
        changed = sorted((name for name in own if copied.get(name, [])[1:] != own[name]), key=lambda n: own[n][1])
        for name in changed:
            if name not in _DESCRIPTIONS:
                copied[name] = self._upload(name, own[name])
        for name in copied.keys() - own.keys():
            remote.remove(f"{self.url}/{name}")
            del copied[name]
        for name in _DESCRIPTIONS:
            if name in changed:
                copied[name] = self._upload(name, own[name])
        write_json(self._record, copied)

    def _upload(self, name: str, state: list[int]) -> list[Any]:
        remote.upload(self.folder / name, url := f"{self.url}/{name}")
        stored = remote.status(url)
        return [stored and stored.version, *state]

    def _writers_lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self._home / "writer.lock", timeout=0)

    def _pull(self) -> None:
        top, there = remote.entries(self.url), {}
        self.names = list(top) or ([self.url] if remote.status(self.url) else [])
        if _DESCRIPTION in top:
            there = {name: stored for name, stored in top.items() if stored and name.endswith(_SUFFIXES)}
            for below in top.keys() & _SUBFOLDERS:
                there |= {f"{below}/{name}": one for name, one in remote.objects_below(f"{self.url}/{below}").items()}
        make_folder(self.folder)
        copied, own = self._copied(), self._own()
        for name in own.keys() - there.keys():
            (self.folder / name).unlink()
        for name in sorted(there, key=lambda name: name in _DESCRIPTIONS):
            if copied.get(name) != [there[name].version, *own.get(name, [])]:
                there[name].download(self.folder / name)
        own = self._own()
        write_json(self._record, {name: [there[name].version, *own[name]] for name in there if name in own})
        cache_entries.trim()

    def _copied(self) -> dict[str, list[Any]]:
        """Each file's stored version, and its local size and time, when the two were last the same."""
        try:
            return dict(json.loads(self._record.read_text(encoding="utf-8")))
        except (OSError, ValueError):
            return {}

    def _own(self) -> dict[str, list[int]]:
        files: list[Path] = [p for p in self.folder.rglob("*") if p.is_file() and p.suffix != PARTIAL_SUFFIX]
        return {p.relative_to(self.folder).as_posix(): [p.stat().st_size, p.stat().st_mtime_ns] for p in files}
