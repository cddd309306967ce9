"""A local folder with the names of one on object storage, so that every layout is told as it is on a disk.

Its files are empty until they are fetched. Videos never are: they pass through the bounded cache when they are read.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress

from reelwright.io import cache_entries, remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import unwritable
from reelwright.io.processes import map_ahead
from reelwright.io.progress import ProgressBar, bytes_text, count_text, say
from reelwright.io.remote_cache import folder_for, waited_for
from reelwright.media.remote_video import RemoteVideo
from reelwright.media.video_source import Original, VideoFile

_REQUESTS_AT_ONCE = 8
_WORTH_SAYING_BYTES, _WORTH_SAYING_FILES = 10**8, 1000
# Only a URL that the user gave gets here, so no path in a list can lead to another.
_opened: dict[str, "Skeleton"] = {}


class Skeleton:
    def __init__(self, url: str, objects: Mapping[str, remote.Stored], chosen_by: str = "") -> None:
        """`objects` are by their paths from `url`. `chosen_by` tells apart those that hold only part of the folder."""
        self.url, self.objects, home = url, objects, folder_for("remote", "source", url, chosen_by)
        cache_entries.use(home, chosen_by or url)
        name = url.rpartition("/")[2]
        self.folder, self._lock = home / "files" / (name if name.strip(".") else "folder"), home / "lock"
        try:
            with waited_for(self._lock):
                self._lay_out()
        except FileExistsError as error:
            raise ReelwrightError(
                f"{self.named(error.filename)}: cannot be told from another name there, on this machine's disk. "
                "Rename one of them."
            ) from error
        except OSError as error:
            raise unwritable(self.folder, error) from error
        _opened[str(self.folder)] = self

    def _lay_out(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        kept = set()
        for above, _, files in os.walk(self.folder, topdown=False):
            for path in (os.path.join(above, file) for file in files):
                name = self._name(path)
                if name in self.objects and (not os.path.getsize(path) or self._is_fetched(name)):
                    kept.add(name)
                else:
                    os.unlink(path)
            if above != str(self.folder):
                with suppress(OSError):  # it holds something
                    os.rmdir(above)
        for name in self.objects.keys() - kept:
            os.makedirs(os.path.dirname(path := os.path.join(self.folder, name)), exist_ok=True)
            open(path, "xb").close()

    def _name(self, path: str) -> str:
        return os.path.normpath(path)[len(str(self.folder)) + 1 :].replace(os.sep, "/")

    def _is_fetched(self, name: str) -> bool:
        status, stored = (self.folder / name).stat(), self.objects[name]
        return (status.st_size, int(status.st_mtime)) == (stored.size, _stamp(stored))

    def named(self, text: str) -> str:
        return text.replace(str(self.folder), self.url)

    def fetch(self, names: Iterable[str]) -> None:
        def one(name: str) -> None:
            self.objects[name].download(self.folder / name)
            os.utime(self.folder / name, (_stamp(self.objects[name]),) * 2)

        if not (wanted := [name for name in names if not self._is_fetched(name)]):
            return
        size = sum(self.objects[name].size for name in wanted)
        if told := size > _WORTH_SAYING_BYTES or len(wanted) > _WORTH_SAYING_FILES:
            say(f"Copying {count_text(len(wanted), 'file')} of {self.url} into the cache: {bytes_text(size)}.")
        with waited_for(self._lock), ProgressBar("Copying", len(wanted)) if told else nullcontext() as bar:
            left = (name for name in wanted if not self._is_fetched(name))  # another command may have come first
            for _ in map_ahead(one, left, _REQUESTS_AT_ONCE, 2 * _REQUESTS_AT_ONCE):
                if bar:
                    bar.advance()
        if told:
            cache_entries.trim()


def _stamp(stored: remote.Stored) -> int:
    """A fetched file's date stands for its version, so no record can go out of step with it."""
    return 2**29 + 2 * int(hashlib.sha256(stored.version.encode()).hexdigest()[:7], 16)


def _holding(path: str) -> tuple[Skeleton, str] | None:
    if _opened:
        whole = os.path.normpath(path) + os.sep
        for folder, skeleton in _opened.items():
            if whole.startswith(folder + os.sep):
                return skeleton, skeleton._name(path)
    return None


def as_stored(file: VideoFile) -> VideoFile:
    """The stored video, if the file is its stand-in."""
    if file.inside or (found := _holding(file.name)) is None:
        return file
    skeleton, name = found
    return RemoteVideo(f"{skeleton.url}/{name}", None, file.fps, file.value_range, skeleton.objects.get(name))


def outline_of(original: Original) -> tuple[float, float]:
    """Its length in seconds and its frame rate, also where it is a stand-in."""
    return (as_stored(original) if isinstance(original, VideoFile) else original).outline()


def stand_in_below(root: str, url: str) -> str | None:
    """For a URL in a list, if it lies in the stored folder that `root` stands for."""
    skeleton = _opened.get(root)
    if skeleton is None or not url.startswith(f"{skeleton.url}/"):
        return None
    return os.path.join(root, url.removeprefix(f"{skeleton.url}/"))


def fetched(path: str) -> str:
    """Fills the stand-in of a file, or those that lie directly in a folder."""
    if found := _holding(path):
        skeleton, name = found
        names = [skeleton._name(entry.path) for entry in os.scandir(path)] if os.path.isdir(path) else [name]
        skeleton.fetch(name for name in names if name in skeleton.objects)
    return path
