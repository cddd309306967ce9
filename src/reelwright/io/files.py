"""Writes files atomically, and in the small formats that we use."""

import csv
import errno
import itertools
import json
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.machine import cache_folder
from reelwright.io.urls import refuse_other_url, storage_url

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


class ProtectedOutput(Protocol):
    """A file that a user asked for, from `io.outputs`."""

    path: Path

    def writing(self) -> AbstractContextManager[Path]: ...


WriteTarget = Path | ProtectedOutput
"""A bare path is for a folder that is ours and is locked as a whole: a run, a pack or the cache."""


def atomic_path(target: WriteTarget) -> AbstractContextManager[Path]:
    """Yield a path to write, which takes the target's place once it is whole and on disk."""
    if isinstance(target, Path):
        thread = "" if threading.current_thread() is threading.main_thread() else threading.get_native_id()
        return atomic_replace(target, target.with_name(f"{target.name}.{os.getpid()}{thread}{PARTIAL_SUFFIX}"))
    return target.writing()


def strip_partial_suffix(name: str) -> str:
    """Return the name of the file that a leftover of `atomic_path` was to become. Any other name stays as it is."""
    return re.sub(rf"\.\d+{re.escape(PARTIAL_SUFFIX)}$", "", name)


@contextmanager
def atomic_replace(target: Path, partial: Path) -> Iterator[Path]:
    require_local(target)
    try:
        with explain_write_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(OSError):  # a file that its owner made private stays so
                shutil.copymode(target, partial)
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # that is stdout's reader leaving, and no fault of the disk
        raise
    except OSError as error:
        raise write_error(path, error) from error


def write_error(path: Path, error: OSError) -> ReelwrightError:
    cause = os.strerror(error.errno) if "[errno" in str(error) and error.errno else error.strerror  # Arrow's is long
    remedy = "Free some space or choose another place."
    if error.errno not in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Choose another place, or check its permissions."
    if Path(path).is_relative_to(cache_folder()):
        remedy = "Free some space, as with `reelwright cache --clear`, or set REELWRIGHT_CACHE to another place."
    return ReelwrightError(f"{path}: cannot be written ({cause or error}). {remedy}")


def require_local(path: Path) -> None:
    """Refuse a URL, which would otherwise become a local folder named s3:."""
    refuse_other_url(path)
    if url := storage_url(path):
        raise UsageError(f"{url}: only packs and run folders can be written to object storage. Give a local --out.")


def make_folder(folder: Path) -> None:
    require_local(folder)
    with explain_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """Return the first of stem, stem-2, stem-3 and so on that the folder does not have."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := folder / f"{name}{suffix}").exists())


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_versioned_json(path: Path, kind: str, newest: int, content: bytes | None = None) -> dict[str, Any]:
    """Read the file that describes a pack or a run, unless its `content` is given. Refuse a newer format."""
    try:
        record: dict[str, Any] = json.loads((path.read_bytes() if content is None else content).decode())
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


def write_csv(target: WriteTarget, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        atomic_path(target) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(escape_formula, header))
        writer.writerows(map(escape_formula, row) for row in rows)


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would run."""
    if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[+-]\d+(\.\d+)?", cell):
        return "'" + cell
    return cell
