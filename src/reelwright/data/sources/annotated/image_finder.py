"""Finds the image files that an export names, though it was made on another machine."""

import functools
import os
import posixpath
from collections import defaultdict
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from reelwright.data.sources.dataset import SPLIT_NAMES
from reelwright.data.sources.exports.video_finder import UPLOAD_PREFIX, as_path
from reelwright.data.sources.names import is_image_name, list_files, split_in_name
from reelwright.data.sources.paths import resolve

_Parts = tuple[str, ...]


def _parts(path: str) -> _Parts:
    return tuple(normalize("NFC", path).casefold().split("/"))


class ImageFinder:
    """Looks for a path as it is written, and then for its last folder and name, or its name, below the root."""

    def __init__(self, root: str, export: Path, written: list[str]) -> None:
        self._root = root
        self._beside = str(export.parent)
        self._found: dict[tuple[str, str], str | None] = {}
        self._folders_of: dict[str, set[_Parts]] = defaultdict(set)
        for name in written:
            parts = _parts(as_path(name))
            self._folders_of[parts[-1]].add(parts[:-1])

    @functools.cached_property
    def files(self) -> list[str]:
        """List the images below the root, by their paths from it."""
        return [p.relative_to(self._root).as_posix() for p in list_files(Path(self._root)) if is_image_name(p.name)]

    @functools.cached_property
    def _index(self) -> dict[_Parts, list[str]]:
        index: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in self.files:
            *folders, name = _parts(path)
            for key in (name, os.path.splitext(name)[0]):  # CVAT leaves out the extension
                index[key,].append(path)
                if folders:
                    index[folders[-1], key].append(path)
        return dict(index)

    def find(self, written: str, subset: str) -> str | None:
        """Return None unless exactly one file fits best."""
        if (written, subset) not in self._found:
            self._found[written, subset] = self._as_written(written, subset) or self._by_name(written, subset)
        return self._found[written, subset]

    def _as_written(self, written: str, subset: str) -> str | None:
        if "://" in written or not is_image_name(written):
            return None
        images = os.path.join(self._root, "images")
        paths = (resolve(base, written) for base in (os.path.join(images, subset), images, self._root, self._beside))
        return next((os.path.normpath(path) for path in paths if os.path.isfile(path)), None)

    def _by_name(self, written: str, subset: str) -> str | None:
        *folders, name = parts = _parts(as_path(written))
        keys = [parts[-2:]]
        if len(self._folders_of[name]) <= 1:  # or else it may be the frame of another video
            keys += [(name,), (UPLOAD_PREFIX.sub("", name),), (posixpath.basename(unquote(name)),)]
        split = split_in_name(subset)

        def fit(path: str) -> tuple[int, ...]:
            own = _parts(path)[:-1]
            shared = sum(own[-count:] == tuple(folders[-count:]) for count in range(1, len(folders) + 1))
            is_mask = any(word in folder for folder in own for word in ("mask", "segmentation", "annotation"))
            return shared, subset.casefold() in own, any(split_in_name(one) == split for one in own), not is_mask

        for key in keys:
            paths = [path for path in self._index.get(key, ()) if not _in_other_split(path, split)]
            if paths:
                best = max(map(fit, paths))
                first, *others = (path for path in paths if fit(path) == best)
                return None if others else os.path.normpath(os.path.join(self._root, first))
        return None


def _in_other_split(path: str, split: str | None) -> bool:
    return split is not None and any(SPLIT_NAMES.get(folder, split) != split for folder in _parts(path)[:-1])
