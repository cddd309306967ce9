"""Mirrors the names of a folder on object storage locally, so that every layout is detected as it is on a disk.

Its files are empty placeholders until they are fetched. Videos never are: they are read through the bounded cache.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress

from reelwright.io import cache_entries, remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import write_error
from reelwright.io.locks import acquire_lock
from reelwright.io.processes import prefetch_map
from reelwright.io.progress import ProgressBar, format_bytes, format_count, info
from reelwright.io.remote_cache import entry_folder
from reelwright.media.remote_video import RemoteVideo
from reelwright.media.video_source import VideoFile

_REQUESTS_AT_ONCE = 8
_LARGE_COPY_BYTES = 10**8
_LARGE_COPY_FILES = 1000
# Only a URL that the user gave gets here, so no path in a list can lead to another.
_mirrors: dict[str, "RemoteMirror"] = {}


class RemoteMirror:
    def __init__(self, url: str, objects: Mapping[str, remote.RemoteObject], chosen_by: str = "") -> None:
        """Takes `objects` by their paths from `url`. `chosen_by` tells apart mirrors of only a part of the folder."""
        self.url = url
        self.objects = objects
        home = entry_folder("remote", "source", url, chosen_by)
        cache_entries.use(home, chosen_by or url)
        name = url.rpartition("/")[2]
        self.folder = home / "files" / (name if name.strip(".") else "folder")
        self._lock = home / "lock"
        try:
            with acquire_lock(self._lock):
                self._create_placeholders()
        except FileExistsError as error:
            raise ReelwrightError(
                f"{self.restore_urls(error.filename)}: cannot be told from another name there, on this machine's disk. "
                "Rename one of them."
            ) from error
        except OSError as error:
            raise write_error(self.folder, error) from error
        _mirrors[str(self.folder)] = self

    def _create_placeholders(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        kept = set()
        for parent, _, files in os.walk(self.folder, topdown=False):
            for path in (os.path.join(parent, file) for file in files):
                name = self._object_name(path)
                if name in self.objects and (not os.path.getsize(path) or self._is_fetched(name)):
                    kept.add(name)
                else:
                    os.unlink(path)
            if parent != str(self.folder):
                with suppress(OSError):  # it holds something
                    os.rmdir(parent)
        for name in self.objects.keys() - kept:
            path = os.path.join(self.folder, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "xb").close()

    def _object_name(self, path: str) -> str:
        return os.path.normpath(path)[len(str(self.folder)) + 1 :].replace(os.sep, "/")

    def _is_fetched(self, name: str) -> bool:
        status = (self.folder / name).stat()
        stored = self.objects[name]
        return (status.st_size, int(status.st_mtime)) == (stored.size, _version_mtime(stored))

    def restore_urls(self, text: str) -> str:
        return text.replace(str(self.folder), self.url)

    def fetch(self, names: Iterable[str]) -> None:
        def download(name: str) -> None:
            self.objects[name].download(self.folder / name)
            os.utime(self.folder / name, (_version_mtime(self.objects[name]),) * 2)

        if not (wanted := [name for name in names if not self._is_fetched(name)]):
            return
        size = sum(self.objects[name].size for name in wanted)
        is_large = size > _LARGE_COPY_BYTES or len(wanted) > _LARGE_COPY_FILES
        if is_large:
            info(f"Copying {format_count(len(wanted), 'file')} of {self.url} into the cache: {format_bytes(size)}.")
        with acquire_lock(self._lock), ProgressBar("Copying", len(wanted)) if is_large else nullcontext() as bar:
            left = (name for name in wanted if not self._is_fetched(name))  # another command may have come first
            for _ in prefetch_map(download, left, _REQUESTS_AT_ONCE, 2 * _REQUESTS_AT_ONCE):
                if bar:
                    bar.advance()
        if is_large:
            cache_entries.trim()


def _version_mtime(stored: remote.RemoteObject) -> int:
    """Encodes an object's version as a modification time, so that no separate record can go out of step with it."""
    return 2**29 + 2 * int(hashlib.sha256(stored.version.encode()).hexdigest()[:7], 16)


def _find_mirror(path: str) -> tuple[RemoteMirror, str] | None:
    if _mirrors:
        normalised = os.path.normpath(path) + os.sep
        for folder, mirror in _mirrors.items():
            if normalised.startswith(folder + os.sep):
                return mirror, mirror._object_name(path)
    return None


def resolve_placeholder(file: VideoFile) -> VideoFile:
    """Returns the remote video if the file is its placeholder, and otherwise the file."""
    if file.inside or (found := _find_mirror(file.name)) is None:
        return file
    mirror, name = found
    return RemoteVideo(f"{mirror.url}/{name}", None, file.fps, file.value_range, mirror.objects.get(name))


def placeholder_for_url(root: str, url: str) -> str | None:
    """Returns the placeholder for a URL in a list, if it lies in the remote folder that `root` mirrors."""
    mirror = _mirrors.get(root)
    if mirror is None or not url.startswith(f"{mirror.url}/"):
        return None
    return os.path.join(root, url.removeprefix(f"{mirror.url}/"))


def fetch_placeholder(path: str) -> str:
    """Downloads into a placeholder, or into those that lie directly in a folder, and returns the path."""
    if found := _find_mirror(path):
        mirror, name = found
        names = [mirror._object_name(entry.path) for entry in os.scandir(path)] if os.path.isdir(path) else [name]
        mirror.fetch(name for name in names if name in mirror.objects)
    return path
