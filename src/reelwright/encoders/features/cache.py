"""Keeps features in the user's cache, by the content that they were computed from.

Each data set has one entry, with a file for each clip and encoder. A file appears whole or not at all, and two runs
that write the same one write the same features, so nothing is locked. What another entry has is copied from there.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

from torch import Tensor

from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import warn
from reelwright.io.remote_cache import entry_folder
from reelwright.io.urls import storage_url

_FILES = ("*.safetensors", "*.partial", ".tmp*")  # the last two are what a kill leaves


class FeatureCache:
    def __init__(self, source: str) -> None:
        """Open the entry of the data that has this name."""
        self._folder = entry_folder("features", storage_url(source) or os.path.abspath(source))
        cache_entries.use(self._folder, storage_url(source) or source, _FILES)
        others = [folder for folder in self._folder.parent.glob("*") if folder != self._folder]
        self._searched = [self._folder, *others]
        self._warned = False

    def __contains__(self, key: str) -> bool:
        return any((folder / _file(key)).is_file() for folder in self._searched)

    def get(self, key: str) -> dict[str, Tensor] | None:
        for folder in self._searched:
            tensors = None
            with suppress(ReelwrightError):  # it is missing or damaged, and will be computed again
                tensors = read_tensors(folder / _file(key))[0]
            if tensors is not None:
                if folder != self._folder:
                    self.put(key, tensors)
                return tensors
        return None

    def put(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        """Store the tensors. A cache that is full or read-only costs the next run time, and does not stop this one."""
        try:
            write_tensors(self._folder / _file(key), tensors)
        except ReelwrightError as error:
            if not self._warned:
                warn(f"features are not being kept. {error}")
            self._warned = True


def _file(key: str) -> str:
    return f"{key[0]}/{key}.safetensors"
