"""Shows and clears the cache."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reelwright.io import cache_entries
from reelwright.io.cache_entries import Entry
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import write_error
from reelwright.io.machine import cache_folder


@dataclass(frozen=True)
class CacheReport:
    folder: Path
    limit: int | None
    entries: list[Entry]
    """The latest first."""
    removed: list[Entry] | None
    """None unless it was cleared."""


def cache(sources: Sequence[str], clear: bool) -> CacheReport:
    """List or clear the entries that were made from these sources, or all. A source may also be an entry's path."""

    def made_from(entry: Entry, source: str) -> bool:
        return not {source, os.path.abspath(os.path.expanduser(source))}.isdisjoint({entry.source, str(entry.path)})

    def chosen(entry: Entry) -> bool:
        return not sources or any(made_from(entry, source) for source in sources)

    limit = cache_entries.size_limit()
    try:
        found = cache_entries.entries()
        for source in sources:
            if not any(made_from(entry, source) for entry in found):
                raise ReelwrightError(f"{source}: has no entry in the cache. `reelwright cache` lists the sources.")
        removed = cache_entries.clear(chosen) if clear else None
        left = cache_entries.entries() if clear else found
    except OSError as error:
        raise write_error(cache_folder(), error) from error
    return CacheReport(cache_folder(), limit, list(filter(chosen, reversed(left))), removed)
