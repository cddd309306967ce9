"""Finds the videos that an export names, though it was made on another machine."""

import functools
import itertools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import av

from reelwright.config.data import DataConfig
from reelwright.data.sources.names import is_video_name, list_files
from reelwright.data.sources.paths import duration_and_fps, resolve, video_file
from reelwright.data.sources.remote_mirror import resolve_placeholder
from reelwright.io.errors import VideoError, video_error
from reelwright.io.redaction import redact_url
from reelwright.media.container import open_stream

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def as_path(written: str) -> str:
    """Turn a file: URL or a path of Windows into a path with forward slashes."""
    if written.lower().startswith("file:"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", re.sub(r"(?i)^file:(//(?=/))?", "", unquote(written)))
    return written.replace("\\", "/")


def _path_parts(written: str) -> list[str]:
    path = unquote(urlsplit(written).path) if _is_remote(written) else as_path(written)
    return unicodedata.normalize("NFC", path).casefold().split("/")


def _is_remote(written: str) -> bool:
    return bool(re.match(r"(?i)(?!file:)[a-z][a-z0-9]+://[^\[\]/]+/", written))


def _loose_stem(name: str) -> str:
    """Drop the extension, and what ActivityNet's downloads and Label Studio's uploads change in a name."""
    stem = os.path.splitext(name)[0] if is_video_name(name) else name
    return re.sub(r"[^-\w.]", "", UPLOAD_PREFIX.sub("", stem).removeprefix("v_").replace(" ", "_"))


class VideoFinder:
    """Looks for a path as it is written, and then for its name anywhere below the root."""

    def __init__(self, root: str, settings: DataConfig) -> None:
        self.root = root
        self._settings = settings
        self._found: dict[str, str | None] = {}

    @functools.cached_property
    def files(self) -> list[str]:
        """List the videos and ELAN files below the root."""
        below = list_files(Path(self.root))
        wanted = (path for path in below if is_video_name(path.name) or path.suffix.lower() == ".eaf")
        return [path.relative_to(self.root).as_posix() for path in wanted]

    @functools.cached_property
    def _by_name(self) -> dict[tuple[str, str], list[str]]:
        index = defaultdict(list)
        for path in self.files:
            name = _path_parts(path)[-1]
            index["name", name].append(path)
            if is_video_name(name):
                index["stem", os.path.splitext(name)[0]].append(path)
                index["loose", _loose_stem(name)].append(path)
        return dict(index)

    def find(self, written: str) -> str | None:
        """Return the path from the root, or None. Several files that fit equally raise a VideoError."""
        if written not in self._found:
            self._found[written] = self._find_as_written(written) or self._find_by_name(written)
        return self._found[written]

    def _find_as_written(self, written: str) -> str | None:
        path = as_path(written)
        if not path or _is_remote(written):
            return None
        full_path = resolve(self.root, path)
        if not os.path.exists(full_path):
            return None
        if os.path.isdir(full_path) and any(is_video_name(name) for name in os.listdir(full_path)):
            return None  # a folder that is named like its video
        root = os.path.abspath(self.root)
        if os.path.isabs(path) and Path(path).is_relative_to(root):
            return Path(path).relative_to(root).as_posix()
        return posixpath.normpath(path)

    def _find_by_name(self, written: str) -> str | None:
        *folders, name = _path_parts(written)
        keys = [("name", name), ("stem", name), ("name", UPLOAD_PREFIX.sub("", name)), ("loose", _loose_stem(name))]
        candidates = next(filter(None, map(self._by_name.get, keys)), [])

        def shared_folders(path: str) -> int:
            pairs = zip(reversed(folders), reversed(_path_parts(path)[:-1]), strict=False)
            return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

        most = max(map(shared_folders, candidates), default=0)
        best = [path for path in candidates if shared_folders(path) == most]
        if len(best) > 1:
            raise video_error(
                redact_url(written),
                "ambiguous-name",
                f"may be {best[0]} or {best[1]} below {self.root}",
                "Give --root the folder that holds the right one.",
            )
        return best[0] if best else None

    def collisions(self) -> dict[str, str]:
        """Pair the paths of different folders that led to one file by name, as day1/a.mp4 and day2/a.mp4 may."""
        endings: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        with_folder = {written: found for written, found in self._found.items() if found and _path_parts(written)[1:]}
        for written, found in with_folder.items():
            endings[found].setdefault(tuple(_path_parts(written)[-2:]), written)
        return {
            written: other
            for written, found in with_folder.items()
            for ending, other in endings[found].items()
            if _path_parts(written)[-2:] not in (list(ending), _path_parts(found)[-2:])
            and not self._find_as_written(written)
        }

    def expected_path(self, written: str) -> str:
        """Return the path under which a video that was not found is reported as missing."""
        path = urlsplit(written).path if _is_remote(written) else as_path(written)
        return posixpath.basename(path) if re.match(r"/|[A-Za-z]:", path) else path

    def frame_count(self, written: str) -> int:
        """Return the length of a video in its own frames, or 0 if it cannot be found or opened."""
        with suppress(VideoError):  # which is reported with its clips
            if path := self.find(written):
                seconds, fps = duration_and_fps(video_file(resolve(self.root, path), self._settings))
                return round(seconds * fps)
        return 0

    def seconds(self, written: str) -> float:
        """Return a video's length as its container states it, which is what a player goes by."""
        path = self.find(written) or self.expected_path(written)
        video = resolve_placeholder(video_file(resolve(self.root, path), self._settings))
        container, _ = open_stream(video.location)
        with container:
            stated = container.duration
        return stated / av.time_base if stated else video.duration_and_fps()[0]
