"""Keeps a local copy of a run folder that lies on object storage. Where they differ, the storage's is right."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from reelwright.io import cache_entries, remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import PARTIAL_SUFFIX, make_folder, write_json
from reelwright.io.locks import acquire_lock
from reelwright.io.remote_cache import entry_folder
from reelwright.io.remote_lease import Lease

REPLACEMENT = ".replacement"
"""A new run grows in this subfolder, while the model that it will replace stays usable."""

_RUN_JSON = "run.json"
_RUN_JSONS = (f"{REPLACEMENT}/{_RUN_JSON}", _RUN_JSON)
_SUFFIXES = (".json", ".jsonl", ".safetensors", ".html", ".csv", ".toml", ".npz")
_SUBFOLDERS = ("checkpoints", "tensorboard", REPLACEMENT)


class RunMirror:
    def __init__(self, url: str) -> None:
        self.url = url
        self._home = entry_folder("runs", url)
        cache_entries.use(self._home, url)
        self.folder = self._home / "run"
        self._record = self._home / "copied.json"
        self.names: list[str] = []
        """These lay directly in the stored folder at the last pull."""
        self._lease: Lease | None = None

    def refresh(self) -> None:
        """Update the copy, unless a command of this machine trains here, which puts it ahead of the storage."""
        writers_lock = filelock.FileLock(self._home / "writer.lock", timeout=0)
        with acquire_lock(self._home / "turn.lock"), suppress(filelock.Timeout), writers_lock:
            self._pull()

    @contextmanager
    def claimed(self, refusal: str) -> Iterator[None]:
        with acquire_lock(self._home / "turn.lock"):  # or a command that only reads would look like a writer
            lock = acquire_lock(self._home / "writer.lock", refusal)
        try:
            with lock, Lease(self.url, self._home, refusal) as self._lease:
                self._pull()
                try:
                    yield
                except remote.StorageError:
                    raise
                except BaseException:
                    with suppress(ReelwrightError):  # the first error is the one to report
                        self.push()
                    raise
                self.push()
        finally:
            self._lease = None

    def push(self) -> None:
        """Upload the changes in the order of writing and run.json last, so that a kill leaves a run that resumes."""
        if self._lease is None:
            return
        self._lease.require()
        synced = self._read_synced()
        local = self._local_files()
        changed = sorted((name for name in local if synced.get(name, [])[1:] != local[name]), key=lambda n: local[n][1])
        for name in changed:
            if name not in _RUN_JSONS:
                synced[name] = self._upload(name, local[name])
        for name in synced.keys() - local.keys():
            remote.remove(f"{self.url}/{name}")
            del synced[name]
        for name in _RUN_JSONS:
            if name in changed:
                synced[name] = self._upload(name, local[name])
        write_json(self._record, synced)

    def _upload(self, name: str, state: list[int]) -> list[Any]:
        url = f"{self.url}/{name}"
        remote.upload(self.folder / name, url)
        stored = remote.stat_object(url)
        return [stored and stored.version, *state]

    def _pull(self) -> None:
        top = remote.list_folder(self.url)
        objects = {}
        self.names = list(top) or ([self.url] if remote.stat_object(self.url) else [])
        if _RUN_JSON in top:
            objects = {name: stored for name, stored in top.items() if stored and name.endswith(_SUFFIXES)}
            for folder in top.keys() & _SUBFOLDERS:
                for name, stored in remote.list_recursive(f"{self.url}/{folder}").items():
                    objects[f"{folder}/{name}"] = stored
        make_folder(self.folder)
        synced = self._read_synced()
        local = self._local_files()
        for name in local.keys() - objects.keys():
            (self.folder / name).unlink()
        for name in sorted(objects, key=lambda name: name in _RUN_JSONS):
            if synced.get(name) != [objects[name].version, *local.get(name, [])]:
                objects[name].download(self.folder / name)
        local = self._local_files()
        write_json(self._record, {name: [objects[name].version, *local[name]] for name in objects if name in local})
        cache_entries.trim()

    def _read_synced(self) -> dict[str, list[Any]]:
        """Return each file's stored version, and its local size and time, when the two were last the same."""
        try:
            return dict(json.loads(self._record.read_text(encoding="utf-8")))
        except (OSError, ValueError):
            return {}

    def _local_files(self) -> dict[str, list[int]]:
        files: list[Path] = [p for p in self.folder.rglob("*") if p.is_file() and p.suffix != PARTIAL_SUFFIX]
        return {p.relative_to(self.folder).as_posix(): [p.stat().st_size, p.stat().st_mtime_ns] for p in files}
