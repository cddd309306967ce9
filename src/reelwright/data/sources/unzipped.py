"""Plain copies of compressed data in the cache, since a compressed stream cannot be read from its middle."""

import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator

from reelwright.io import cache_entries
from reelwright.io.files import atomic_path
from reelwright.io.machine import cache_folder
from reelwright.io.progress import say
from reelwright.media.video_source import digest_of

PIECE_BYTES = 2**20
_BYTES_WORTH_A_NOTE = 2**28


def unzipped(name: str, version: str, pieces: Callable[[], Iterator[bytes]]) -> tuple[str, bool]:
    """The copy's path, and whether the stream broke off. `version` changes whenever the source does."""
    whole = cache_folder() / "unzipped" / digest_of(version)
    broken = whole.with_suffix(".broken")
    cache_entries.use(whole, name)
    if not whole.exists():
        with atomic_path(whole) as partial, partial.open("wb") as file:
            try:
                for piece in pieces():
                    if file.tell() < _BYTES_WORTH_A_NOTE <= file.tell() + len(piece):
                        say(f"Decompressing {name} into {whole.parent}.")
                    file.write(piece)
            except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
                broken.touch()
        cache_entries.trim()
    return str(whole), broken.exists()
