"""Prints the cache's entries."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from reelwright.cli.stdout import print_json, print_line, print_table
from reelwright.io.progress import format_bytes

if TYPE_CHECKING:
    from reelwright.api.cache import CacheReport
    from reelwright.io.cache_entries import Entry


def cache(report: "CacheReport", as_json: bool) -> None:
    total = sum(entry.bytes for entry in report.entries)
    if as_json:
        lists = {"entries": list(map(_plain, report.entries)), "removed": list(map(_plain, report.removed or ()))}
        return print_json({"folder": str(report.folder), "bytes": total, "limit": report.limit, **lists})
    for entry in report.removed or ():
        print_line(f"Removed {entry.source} ({format_bytes(entry.bytes)}).")
    if report.entries:
        rows = [
            [
                entry.path.relative_to(report.folder).as_posix(),
                f"{format_bytes(entry.bytes):>8}",
                "in use" if entry.in_use else f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}",
                entry.source,
            ]
            for entry in report.entries
        ]
        print_table([["Entry", "    Size", "Last use", "Source"], *rows])
        if report.removed is not None and any(entry.in_use for entry in report.entries):
            print_line("What a running command uses is kept. Clear again when it has ended.")
    limit = "no limit" if report.limit is None else f"a limit of {format_bytes(report.limit)}"
    return print_line(f"{report.folder}: {format_bytes(total) if report.entries else 'no entries'}, with {limit}.")


def _plain(entry: "Entry") -> dict[str, Any]:
    last_used = datetime.fromtimestamp(entry.last_used).astimezone().isoformat(timespec="seconds")
    facts = {"bytes": entry.bytes, "last_used": last_used, "in_use": entry.in_use}
    return {"path": str(entry.path), "source": entry.source, **facts}
