"""Decompresses data into the cache, since a compressed stream cannot be read from its middle."""

import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator

from reelwright.io import cache_entries
from reelwright.io.files import atomic_path
from reelwright.io.machine import cache_folder
from reelwright.io.progress import info
from reelwright.media.video_source import hash_parts

CHUNK_BYTES = 2**20
_BYTES_WORTH_A_NOTE = 2**28


def decompress_to_cache(name: str, version: str, chunks: Callable[[], Iterator[bytes]]) -> tuple[str, bool]:
    """Returns the copy's path, and whether the stream broke off. `version` changes whenever the source does."""
    path = cache_folder() / "unzipped" / hash_parts(version)
    broken = path.with_suffix(".broken")
    cache_entries.use(path, name)
    if not path.exists():
        with atomic_path(path) as partial, partial.open("wb") as file:
            try:
                for chunk in chunks():
                    if file.tell() < _BYTES_WORTH_A_NOTE <= file.tell() + len(chunk):
                        info(f"Decompressing {name} into {path.parent}.")
                    file.write(chunk)
            except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
                broken.touch()
        cache_entries.trim()
    return str(path), broken.exists()
