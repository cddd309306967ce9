"""Writes a pack to object storage. It is made in the cache, and each shard leaves the disk once it is uploaded."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reelwright.config.data import PackSettings
from reelwright.data.packs import checksums, layout
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.shards import finished_shards, write_placeholder
from reelwright.data.packs.store import RemoteStore, Store
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.io import cache_entries, remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import write_text
from reelwright.io.locks import acquire_lock
from reelwright.io.remote_cache import entry_folder
from reelwright.io.remote_lease import Lease
from reelwright.io.urls import as_path

_POLL_SECONDS = 0.5


def write_remote_pack(source: Dataset, url: str, settings: PackSettings, **options: Any) -> Pack:
    """Write a pack as `write_pack` does, which also gets the `options`. The manifest is uploaded last."""
    workspace = entry_folder("remote", "packing", url)
    store = RemoteStore(url)
    if remote.stat_object(url) or (
        any(not name.startswith(".") for name in remote.list_folder(url)) and not store.is_pack()
    ):
        raise ReelwrightError(f"{url}: is there already and is not a pack. Give a new or empty folder.")
    store.manifest()  # refuses a newer format
    cache_entries.use(workspace, f"the packing of {url}")
    refusal = f"{url}: another machine is packing here. Wait for it, or give another --out."
    with (
        acquire_lock(workspace / layout.LOCK),
        Lease(url, workspace, refusal) as lease,
        remote.show_as_url(url, workspace / "pack"),
    ):
        stage = _StagingFolder(url, workspace / "pack", lease)
        with ThreadPoolExecutor(1) as pool:
            uploads = pool.submit(stage.upload_until_ended)
            try:
                write_pack(source, stage.folder, settings, leaves_disk=True, **options)
            finally:
                stage.ended.set()
            uploads.result()
        stage.publish()
        shutil.rmtree(stage.folder, ignore_errors=True)
    return Pack.made_from(source, as_path(url))


class _StagingFolder:
    """Stands in for the remote pack in a local folder, where an uploaded shard is its table and a placeholder."""

    def __init__(self, url: str, folder: Path, lease: Lease) -> None:
        self.url = url
        self.folder = folder
        self.ended = threading.Event()
        self._lease = lease
        remote.write(f"{url}/{layout.MARKER}", b"")
        listing = {name: stored for name, stored in remote.list_folder(url).items() if stored}
        self._uploaded = {name for name in listing if name.endswith(".tar") and f"{name[:-4]}.arrow" in listing}
        self._clear_folder()
        write_text(folder / layout.MARKER, "")
        for name, stored in listing.items():
            if name in self._uploaded:
                write_placeholder(folder / name, stored.size)
            elif name == layout.MANIFEST or name.startswith("index-") or f"{name[:-6]}.tar" in self._uploaded:
                stored.download(folder / name)

    def _clear_folder(self) -> None:
        """Remove all but the shards that an earlier command finished and could not upload."""
        pending = {
            shard.path.stem
            for shard in finished_shards(self.folder)
            if shard.path.name not in self._uploaded and checksums.file_sha256(shard.path) == shard.record["sha256"]
        }
        for path in self.folder.glob("*"):
            if path.is_file() and path.stem not in pending:
                path.unlink()

    def upload_until_ended(self) -> None:
        while not self.ended.wait(_POLL_SECONDS):
            self._upload_shards()
        self._upload_shards()

    def _upload_shards(self) -> None:
        for table in sorted(self.folder.glob("shard-*.arrow")):
            shard = table.with_suffix(".tar")
            if shard.name not in self._uploaded and shard.exists():
                self._lease.require()
                for path in (shard, table):  # as on a disk, the table marks a finished shard
                    remote.upload(path, f"{self.url}/{path.name}")
                self._uploaded.add(shard.name)
                write_placeholder(shard, shard.stat().st_size)

    def publish(self) -> None:
        manifest = Store(self.folder).manifest()
        assert manifest is not None
        self._lease.require()
        for name in (manifest["index"], layout.MANIFEST):
            remote.upload(self.folder / name, f"{self.url}/{name}")
        for name, stored in remote.list_folder(self.url).items():
            if stored and layout.DATA_FILE.fullmatch(name) and not (self.folder / name).exists():
                remote.remove(stored.url)
