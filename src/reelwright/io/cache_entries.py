"""Tracks what the cache holds and who uses it, and keeps it within its size limit.

An entry is a file or a folder below `cache_folder()`. To keep something there:

    use(path, source)    # before you look for it, make it or read it; `source` is what `reelwright cache` shows
    ...                  # write it, if it is not there
    trim()               # after writing: removes the entries used longest ago, until the cache is within its limit

`use` dates the entry and marks it as in use until this process ends, so there is nothing to release. Each process
lists its entries in `.entries/TOKEN.uses`, and holds the system's lock on `.entries/TOKEN.lock`. The system drops that
lock however the process ends. An entry is in use while a list whose lock is held names it. Marking and removing
exclude each other by one more lock.

REELWRIGHT_CACHE may hold the user's own files. So only a path that was given to `use` before it existed is ever listed
or removed, and in a folder only the files that match `names`.
"""

import fnmatch
import functools
import hashlib
import itertools
import json
import os
import re
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from reelwright.io.errors import UsageError
from reelwright.io.machine import cache_folder
from reelwright.io.progress import format_bytes, info, warn

LIMIT_VARIABLE = "REELWRIGHT_CACHE_LIMIT"
PACK_FILES = ("manifest.json*", "index-*.arrow*", "shard-*.arrow*", "shard-*.tar*", ".lock", ".reelwright-pack")
"""They are removed in this order, so that what an interruption leaves is an unfinished pack."""

_INDEX_FOLDER = ".entries"
_NAMED_BY_US = re.compile(r"packs/[0-9a-f]{16}|unzipped/[0-9a-f]{32}")
_SIDECAR_SUFFIX = re.compile(r"\.(\d+\.partial|broken)$")
_MANY_ENTRIES = 200
_SECONDS_BETWEEN_LONG_TRIMS = 30
_MAX_LISTED = 5


@dataclass(frozen=True)
class Entry:
    path: Path
    source: str
    bytes: int
    last_used: float
    in_use: bool
    files: Sequence[Path] = field(repr=False)


@dataclass
class _Session:
    """The state of this process, which holds one lock however many entries it uses."""

    lock: filelock.BaseFileLock
    uses: Path
    marked: set[str] = field(default_factory=set)
    next_trim: float = 0.0
    warned: bool = False


_sessions: dict[tuple[Path, int], _Session] = {}


def size_limit() -> int | None:
    """Return the limit in bytes. The default is a quarter of the disk, which suits a laptop and a cluster alike."""
    if not (text := os.environ.get(LIMIT_VARIABLE, "").strip()):
        root = cache_folder()
        return shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).total // 4 or None
    if text.lower() == "none":
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?)b?|b)", "0b" if text == "0" else text.lower())):
        raise UsageError(f"{LIMIT_VARIABLE} is {text!r}. Give a size with its unit, such as 50GB or 1.5TB, or none.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def use(path: Path, source: str, names: Sequence[str] = ("*",)) -> None:
    """Mark an entry as in use. Where it is a folder, `names` are patterns for the files that we write."""
    size_limit()  # a wrong value is refused before the work, not after it
    root = cache_folder()
    name = path.relative_to(root).as_posix()
    source = os.path.abspath(source) if os.path.exists(source) else source
    # A cache that cannot be written can still be read, and whatever does write there names the fault.
    with suppress(OSError), _lock_index(root):
        session = _session(root)
        record = _record_path(root, name)
        if name not in session.marked:
            with session.uses.open("a", encoding="utf-8") as file:
                file.write(f"{record.name}\n")
            session.marked.add(name)
        if record.exists():
            os.utime(record)
        elif not path.exists() or _NAMED_BY_US.fullmatch(name):
            try:
                record.write_text(json.dumps({"name": name, "source": source, "names": list(names)}), encoding="utf-8")
            except OSError:
                record.unlink(missing_ok=True)
                raise


def entries() -> list[Entry]:
    """List the entries, the least recently used first."""
    if not (root := cache_folder()).is_dir():
        return []
    with _lock_index(root):
        return _entries(root)


def trim(growing: Mapping[Path, int] | None = None) -> None:
    """Bring the cache within its limit, as far as entries in use allow, and say what it removes.

    `growing` has the bytes that entries are about to reach, for which room is made too.
    """
    if (limit := size_limit()) is None:
        return
    root = cache_folder()
    with suppress(OSError), _lock_index(root):
        session = _session(root)
        if time.monotonic() < session.next_trim and not growing:
            return
        found = _entries(root)
        if len(found) > _MANY_ENTRIES:  # thousands of compressed files must not each look at all the others
            session.next_trim = time.monotonic() + _SECONDS_BETWEEN_LONG_TRIMS
        total = sum(entry.bytes for entry in found)
        sizes = {entry.path: entry.bytes for entry in found}
        to_come = sum(max(0, size - sizes.get(path, 0)) for path, size in (growing or {}).items())
        removed = []
        for entry in found:
            if total + to_come > limit and not entry.in_use and _remove(root, entry):
                total -= entry.bytes
                removed.append(entry)
        if removed:
            named = ", ".join(f"{entry.source} ({format_bytes(entry.bytes)})" for entry in removed[:_MAX_LISTED])
            more = f", and {len(removed) - _MAX_LISTED:,} more" if len(removed) > _MAX_LISTED else ""
            info(
                f"Removed from the cache, to keep it under {format_bytes(limit)}: {named}{more}. "
                f"{LIMIT_VARIABLE} sets that limit."
            )
        if total > limit and not session.warned:
            session.warned = True
            warn(
                f"{root}: the cache holds {format_bytes(total)} that are in use, past its limit of "
                f"{format_bytes(limit)}. "
                f"A later command may remove them. To keep them, raise {LIMIT_VARIABLE}, or use `reelwright pack`."
            )


def clear(predicate: Callable[[Entry], bool]) -> list[Entry]:
    """Remove the chosen entries that are not in use, and return them."""
    if not (root := cache_folder()).is_dir():
        return []
    with _lock_index(root):
        return [entry for entry in _entries(root) if predicate(entry) and not entry.in_use and _remove(root, entry)]


def _lock_index(root: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(root / _INDEX_FOLDER / "guard")  # it makes the folder


def _record_path(root: Path, name: str) -> Path:
    return root / _INDEX_FOLDER / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.json"


def _session(root: Path) -> _Session:
    session = _sessions.get((root, os.getpid()))
    if session is None or not session.uses.exists():  # or someone has deleted the cache meanwhile
        _records_in_use(root)  # tidies up after processes that have ended
        uses = root / _INDEX_FOLDER / f"{uuid.uuid4().hex}.uses"
        uses.touch()
        session = _Session(filelock.FileLock(uses.with_suffix(".lock"), thread_local=False), uses)
        session.lock.acquire()
        _sessions[root, os.getpid()] = session
    return session


def _records_in_use(root: Path) -> set[str]:
    """Return the records of the entries in use, and delete the lists of processes that have ended."""
    marked = set()
    session = _sessions.get((root, os.getpid()))
    for uses in (root / _INDEX_FOLDER).glob("*.uses"):
        # Over NFS a process can take its own lock again.
        if (session and uses == session.uses) or _is_locked(uses.with_suffix(".lock")):
            marked |= set(uses.read_text(encoding="utf-8").split())
        else:
            with suppress(OSError):
                uses.with_suffix(".lock").unlink(missing_ok=True)
                uses.unlink()
    return marked


def _is_locked(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except OSError:  # a timeout, or another user's file, of which nothing is known
        return True


def _entries(root: Path) -> list[Entry]:
    marked = _records_in_use(root)
    sidecars = functools.cache(_sidecar_files)
    found = []
    for record, name, source, names, last_used in _read_records(root):
        path = root / name
        files = [*_entry_files(path, names), *sidecars(path.parent).get(path.name, ())]
        if files:
            found.append(Entry(path, source, sum(map(_size, files)), last_used, record.name in marked, files))
        elif record.name not in marked:
            record.unlink(missing_ok=True)
    return sorted(found, key=lambda entry: entry.last_used)


def _read_records(root: Path) -> Iterator[tuple[Path, str, str, Sequence[str], float]]:
    seen = set()
    for record in (root / _INDEX_FOLDER).glob("*.json"):
        try:
            fields = json.loads(record.read_text(encoding="utf-8"))
            name = fields["name"]
            source = fields["source"]
            names = fields["names"]
            if record == _record_path(root, name) and not Path(name).is_absolute() and ".." not in Path(name).parts:
                seen.add(name)
                yield record, name, source, names, record.stat().st_mtime
        except (ValueError, KeyError, TypeError):
            record.unlink()  # its writer was killed
    for marker in root.glob(f"packs/*/{PACK_FILES[-1]}"):
        if (name := f"packs/{marker.parent.name}") not in seen and _NAMED_BY_US.fullmatch(name):
            source = "a pack whose source is not recorded"
            yield _record_path(root, name), name, source, PACK_FILES, marker.stat().st_mtime


def _entry_files(path: Path, names: Sequence[str]) -> list[Path]:
    """List an entry's files. Links are the user's, and are not followed."""
    if path.is_symlink() or not path.is_dir():
        return [path] if path.is_file() and not path.is_symlink() else []
    levels = itertools.islice(os.walk(path), 1 if tuple(names) == PACK_FILES else None)  # a pack has no subfolders
    below = [Path(folder, name) for folder, _, files in levels for name in files]
    ours = (file for pattern in names for file in below if fnmatch.fnmatchcase(file.name, pattern))
    return [file for file in dict.fromkeys(ours) if not file.is_symlink()]


def _sidecar_files(folder: Path) -> dict[str, list[Path]]:
    """Find half-written copies and notes, by the name of the file that they belong to."""
    found = defaultdict(list)
    for path in folder.glob("*.*"):
        if match := _SIDECAR_SUFFIX.search(path.name):
            found[path.name[: match.start()]].append(path)
    return found


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # renamed by the command that is writing it
        return 0


def _remove(root: Path, entry: Entry) -> bool:
    try:
        for file in entry.files:
            file.unlink(missing_ok=True)
    except OSError as error:
        warn(f"{entry.path}: cannot be removed from the cache ({error.strerror}). Delete it yourself.")
        return False
    for folder, _, _ in os.walk(entry.path, topdown=False):
        with suppress(OSError):  # it holds something of the user's
            os.rmdir(folder)
    _record_path(root, entry.path.relative_to(root).as_posix()).unlink(missing_ok=True)
    return True
