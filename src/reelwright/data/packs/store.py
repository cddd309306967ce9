"""Gives access to a pack's files, in a folder or on object storage."""

import os
from pathlib import Path
from typing import Any, BinaryIO

from reelwright.data.packs import layout
from reelwright.io import cache_entries, remote
from reelwright.io.files import read_versioned_json
from reelwright.io.locks import acquire_lock
from reelwright.io.progress import format_bytes, info
from reelwright.io.remote_cache import entry_folder, open_in_pieces
from reelwright.io.urls import as_path, storage_url

_ANNOUNCE_BYTES = 10**8


class Store:
    """Reads from a folder. Names come from the pack's own files, so only their last part is used."""

    def __init__(self, folder: Path) -> None:
        self.path = folder.absolute()

    def locate(self, name: str) -> str:
        return os.path.join(self.path, os.path.basename(name))

    def is_pack(self) -> bool:
        path = self.path
        return (path / layout.MARKER).exists() or (
            (path / layout.MANIFEST).is_file() and any(path.glob("index-*.arrow"))
        )

    def manifest(self) -> dict[str, Any] | None:
        path = self.path / layout.MANIFEST
        return read_versioned_json(path, "pack", layout.FORMAT_VERSION) if path.exists() else None

    def index(self, name: str) -> str:
        """Return the path of a local file with the index, which can be mapped."""
        return self.locate(name)

    def open(self, name: str, start: int) -> BinaryIO:
        """Open a shard to read one member, which begins at `start`."""
        return open(self.locate(name), "rb", buffering=2**16)

    def open_whole(self, name: str) -> BinaryIO:
        return open(self.locate(name), "rb")


class RemoteStore(Store):
    def __init__(self, url: str) -> None:
        self.url = url
        self.path = as_path(url)
        self._statuses: dict[str, remote.RemoteObject] = {}

    def locate(self, name: str) -> str:
        return f"{self.url}/{os.path.basename(name)}"

    def _stored(self, name: str) -> remote.RemoteObject:
        if name not in self._statuses:
            self._statuses[name] = remote.require_object(self.locate(name))
        return self._statuses[name]

    def is_pack(self) -> bool:
        if remote.stat_object(self.locate(layout.MARKER)):
            return True
        has_manifest = remote.stat_object(self.locate(layout.MANIFEST)) is not None
        return has_manifest and any(name.startswith("index-") for name in remote.list_folder(self.url))

    def manifest(self) -> dict[str, Any] | None:
        if (text := remote.read(self.locate(layout.MANIFEST))) is None:
            return None
        return read_versioned_json(self.path / layout.MANIFEST, "pack", layout.FORMAT_VERSION, text)

    def index(self, name: str) -> str:
        stored = self._stored(name)
        folder = entry_folder("remote", stored)
        path = folder / "index.arrow"
        cache_entries.use(folder, f"the index of {self.url}")
        with acquire_lock(folder / layout.LOCK):
            if not path.exists() or path.stat().st_size != stored.size:
                if stored.size > _ANNOUNCE_BYTES:
                    info(f"Fetching the index of {self.url}: {format_bytes(stored.size)}.")
                stored.download(path)
                cache_entries.trim()
        return str(path)

    def open(self, name: str, start: int) -> BinaryIO:
        return open_in_pieces(self._stored(name), start)

    def open_whole(self, name: str) -> BinaryIO:
        """Open a file without the cache, since it is the stored bytes that are to be verified."""
        return remote.require_object(self.locate(name)).open()


def open_store(path: Path) -> Store:
    return RemoteStore(url) if (url := storage_url(path)) else Store(path)
