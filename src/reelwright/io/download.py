"""Downloads a published file into the cache, once."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path
from reelwright.io.machine import cache_folder
from reelwright.io.progress import info

Content = TypeVar("Content")


def cached_download(
    url: str, read: Callable[[Path], Content], folder: str, make_error: Callable[[str, BaseException], ReelwrightError]
) -> Content:
    """Return `read` of the cached file. A file that it refuses, such as a proxy's error page, is removed."""
    target = cache_folder() / folder / url.rpartition("/")[2]
    cache_entries.use(target, url)
    if not target.exists():
        import pooch

        info(f"Downloading {url}")
        download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=30)
        # After a kill, pooch.retrieve would leave a temporary file that the cache cannot tell from the user's own.
        with atomic_path(target) as partial, partial.open("wb") as file:
            try:
                download(url, file, None)
            except OSError as error:
                raise make_error(url, error) from error
        cache_entries.trim()
    try:
        return read(target)
    except ReelwrightError as error:
        target.unlink(missing_ok=True)
        raise ReelwrightError(
            f"What came from {url} is of no use, and the next run fetches it again. {error}"
        ) from error
