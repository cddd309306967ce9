"""Writes a pack to object storage. It is made in the cache, and each shard leaves the disk once it is uploaded."""

import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reelwright.config.settings import PackSettings
from reelwright.data.packs import layout
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.shards import Shard, finished_shards, write_placeholder
from reelwright.data.packs.store import RemoteStore, Store
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.io import cache_entries, remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import write_text
from reelwright.io.remote_cache import folder_for, waited_for
from reelwright.io.remote_lease import Lease

_LOOK_SECONDS = 0.5


def write_remote_pack(
    source: Dataset, out: str, wanted: PackSettings, *, skip_bad: bool, overwrite: bool, **more: Any
) -> Pack:
    """As `write_pack`, to which `more` goes. The manifest is uploaded last."""
    url = remote.url_of(out) or out
    home, store = folder_for("remote", "packing", url), RemoteStore(url)
    if remote.status(url) or (any(not name.startswith(".") for name in remote.entries(url)) and not store.is_pack()):
        raise ReelwrightError(f"{url}: is there already and is not a pack. Give a new or empty folder.")
    store.manifest()  # refuses a newer format
    cache_entries.use(home, f"the packing of {url}")
    refusal = f"{url}: another machine is packing here. Wait for it, or give another --out."
    with waited_for(home / layout.LOCK), Lease(url, home, refusal) as lease, remote.named_as(url, home / "pack"):
        stage = _Stage(url, home / "pack", lease)
        with ThreadPoolExecutor(1) as pool:
            uploads = pool.submit(stage.upload_until_ended)
            try:
                write_pack(source, stage.folder, wanted, skip_bad=skip_bad, overwrite=overwrite, **more)
            finally:
                stage.ended.set()
            uploads.result()
        stage.publish()
        shutil.rmtree(stage.folder, ignore_errors=True)
    pack = Pack(remote.as_path(url), name=source.name)
    pack.warnings, pack.value_range = source.warnings, source.value_range
    return pack


class _Stage:
    """Looks like the remote pack to the writer. A shard that is stored is its table and a placeholder."""

    def __init__(self, url: str, folder: Path, lease: Lease) -> None:
        self.url, self.folder, self.ended, self._lease = url, folder, threading.Event(), lease
        remote.write(f"{url}/{layout.MARKER}", b"")
        there = {name: stored for name, stored in remote.entries(url).items() if stored}
        self._stored = {name for name in there if name.endswith(".tar") and f"{name[:-4]}.arrow" in there}
        # Shards that an earlier command finished and could not upload.
        waiting = {s.path.stem for s in finished_shards(folder) if s.path.name not in self._stored and _is_whole(s)}
        for path in folder.glob("*"):
            if path.is_file() and path.stem not in waiting:
                path.unlink()
        write_text(folder / layout.MARKER, "")
        for name, stored in there.items():
            if name in self._stored:
                write_placeholder(folder / name, stored.size)
            elif name == layout.MANIFEST or name.startswith("index-") or f"{name[:-6]}.tar" in self._stored:
                stored.download(folder / name)

    def upload_until_ended(self) -> None:
        while not self.ended.wait(_LOOK_SECONDS):
            self._upload_shards()
        self._upload_shards()

    def _upload_shards(self) -> None:
        for table in sorted(self.folder.glob("shard-*.arrow")):
            if (shard := table.with_suffix(".tar")).name not in self._stored and shard.exists():
                self._lease.require()
                for path in (shard, table):  # as on a disk, the table marks a finished shard
                    remote.upload(path, f"{self.url}/{path.name}")
                self._stored.add(shard.name)
                write_placeholder(shard, shard.stat().st_size)

    def publish(self) -> None:
        manifest = Store(self.folder).manifest()
        assert manifest is not None
        self._lease.require()
        for name in (manifest["index"], layout.MANIFEST):
            remote.upload(self.folder / name, f"{self.url}/{name}")
        for name, stored in remote.entries(self.url).items():
            if stored and layout.DATA_FILE.fullmatch(name) and not (self.folder / name).exists():
                remote.remove(stored.url)


def _is_whole(shard: Shard) -> bool:
    with shard.path.open("rb") as file:
        return bool(hashlib.file_digest(file, "sha256").hexdigest() == shard.record["sha256"])
