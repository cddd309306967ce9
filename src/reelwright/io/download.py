"""Fetches a published file into the cache, once."""

import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path
from reelwright.io.machine import cache_folder
from reelwright.io.progress import ProgressBar

_SILENCE_SECONDS = 30
Content = TypeVar("Content")
Failure = Callable[[str, BaseException], ReelwrightError]


def fetched(url: str, read: Callable[[Path], Content], folder: str, failure: Failure) -> Content:
    """What `read` refuses, such as a proxy's error page, does not stay in the cache."""
    target = cache_folder() / folder / url.rpartition("/")[2]
    cache_entries.use(target, url)
    if not target.exists():
        with atomic_path(target) as partial:
            _download(url, partial, failure)
        cache_entries.trim()
    try:
        return read(target)
    except ReelwrightError as error:
        target.unlink(missing_ok=True)
        raise ReelwrightError(
            f"What came from {url} is of no use, and the next run fetches it again. {error}"
        ) from error


def _download(url: str, target: Path, failure: Failure) -> None:
    with target.open("wb") as file:
        try:
            with (
                urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as reply,
                ProgressBar("Downloading", reply.length or 0) as bar,
            ):
                while piece := reply.read(2**20):
                    file.write(piece)
                    bar.advance(len(piece))
        except (OSError, http.client.HTTPException) as error:
            raise failure(url, error) from error
