"""Writes that either happen whole or not at all, and the small file formats that we write."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reelwright.core.errors import ReelwrightError, UsageError
from reelwright.core.machine import cache_folder
from reelwright.core.urls import url_of

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the target's place once it is whole and on disk."""
    require_local(target)
    partial = target.with_name(f"{target.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        if partial.exists():
            partial.unlink()


def unwritable(path: Path, error: OSError) -> ReelwrightError:
    cause = os.strerror(error.errno) if "[errno" in str(error) and error.errno else error.strerror  # Arrow's is long
    remedy = "Free some space or choose another place."
    if Path(path).is_relative_to(cache_folder()):
        remedy = "Free some space, as with `reelwright cache --clear`, or set REELWRIGHT_CACHE to another place."
    return ReelwrightError(f"{path}: cannot be written ({cause or error}). {remedy}")


def require_local(path: Path) -> None:
    """Or a local folder named s3: would appear."""
    if url := url_of(path):
        raise UsageError(f"{url}: only packs and run folders can be written to object storage. Give a local --out.")


def make_folder(folder: Path) -> None:
    require_local(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from error


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_versioned_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Read the file that describes a pack or a run, and refuse a format from the future."""
    try:
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        if record["format"] != f"reelwright-{kind}":
            raise ValueError(f"its format is {record['format']!r}")
        version = int(record["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ReelwrightError(
            f"{path}: does not describe a reelwright {kind} ({error}). Restore the file, or make the {kind} again."
        ) from error
    if version > newest:
        raise ReelwrightError(
            f"{path}: this {kind} has format version {version}, and this reelwright reads up to {newest}. "
            "Upgrade reelwright."
        )
    return record


def write_csv(target: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        atomic_path(target) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[+-]\d+(\.\d+)?", cell):
        return "'" + cell
    return cell
