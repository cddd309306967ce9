"""What the cache holds, who uses it, and its size limit.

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
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from reelwright.io.errors import UsageError
from reelwright.io.machine import cache_folder
from reelwright.io.progress import bytes_text, say, warn

LIMIT_VARIABLE = "REELWRIGHT_CACHE_LIMIT"
PACK_FILES = ("manifest.json*", "index-*.arrow*", "shard-*.arrow*", "shard-*.tar*", ".lock", ".reelwright-pack")
"""In the order of removal, so that what an interruption leaves is an unfinished pack."""

_BOOKS = ".entries"
_NAMED_BY_US = re.compile(r"packs/[0-9a-f]{16}|unzipped/[0-9a-f]{32}")
_COMPANION = re.compile(r"\.(\d+\.partial|broken)$")
_MANY_ENTRIES, _SECONDS_BETWEEN_LONG_TRIMS, _MOST_NAMED = 200, 30, 5


@dataclass(frozen=True)
class Entry:
    path: Path
    source: str
    bytes: int
    last_used: float
    in_use: bool
    files: Sequence[Path] = field(repr=False)


@dataclass
class _User:
    """This process. It holds one lock, however many entries it uses."""

    lock: filelock.BaseFileLock
    uses: Path
    marked: set[str] = field(default_factory=set)
    next_trim: float = 0.0
    warned: bool = False


_users: dict[tuple[Path, int], _User] = {}


def size_limit() -> int | None:
    """In bytes. By default a quarter of the disk, since a cluster's packs would not fit a laptop's limit."""
    if not (text := os.environ.get(LIMIT_VARIABLE, "").strip()):
        root = cache_folder()
        return shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).total // 4 or None
    if text.lower() == "none":
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?)b?|b)", "0b" if text == "0" else text.lower())):
        raise UsageError(f"{LIMIT_VARIABLE} is {text!r}. Give a size with its unit, such as 50GB or 1.5TB, or none.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def use(path: Path, source: str, names: Sequence[str] = ("*",)) -> None:
    """`names` are patterns for the files that we write, where the entry is a folder."""
    size_limit()  # a wrong value is refused before the work, not after it
    root = cache_folder()
    name = path.relative_to(root).as_posix()
    source = os.path.abspath(source) if os.path.exists(source) else source
    # A cache that cannot be written can still be read, and whatever does write there names the fault.
    with suppress(OSError), _guarded(root):
        user, record = _this_user(root), _record(root, name)
        if name not in user.marked:
            with user.uses.open("a", encoding="utf-8") as file:
                file.write(f"{record.name}\n")
            user.marked.add(name)
        if record.exists():
            os.utime(record)
        elif not path.exists() or _NAMED_BY_US.fullmatch(name):
            try:
                record.write_text(json.dumps({"name": name, "source": source, "names": list(names)}), encoding="utf-8")
            except OSError:
                record.unlink(missing_ok=True)
                raise


def entries() -> list[Entry]:
    """Those used longest ago come first."""
    if not (root := cache_folder()).is_dir():
        return []
    with _guarded(root):
        return _entries(root)


def trim() -> None:
    """Brings the cache within its limit, as far as entries in use allow, and says what it removes."""
    root, limit = cache_folder(), size_limit()
    if limit is None:
        return
    with suppress(OSError), _guarded(root):
        user = _this_user(root)
        if time.monotonic() < user.next_trim:
            return
        found = _entries(root)
        if len(found) > _MANY_ENTRIES:  # thousands of compressed files must not each look at all the others
            user.next_trim = time.monotonic() + _SECONDS_BETWEEN_LONG_TRIMS
        total, removed = sum(entry.bytes for entry in found), []
        for entry in found:
            if total > limit and not entry.in_use and _remove(root, entry):
                total -= entry.bytes
                removed.append(entry)
        if removed:
            named = ", ".join(f"{entry.source} ({bytes_text(entry.bytes)})" for entry in removed[:_MOST_NAMED])
            more = f", and {len(removed) - _MOST_NAMED:,} more" if len(removed) > _MOST_NAMED else ""
            say(
                f"Removed from the cache, to keep it under {bytes_text(limit)}: {named}{more}. "
                f"{LIMIT_VARIABLE} sets that limit."
            )
        if total > limit and not user.warned:
            user.warned = True
            warn(
                f"{root}: the cache holds {bytes_text(total)} that are in use, past its limit of {bytes_text(limit)}. "
                f"A later command may remove them. To keep them, raise {LIMIT_VARIABLE}, or use `reelwright pack`."
            )


def clear(chosen: Callable[[Entry], bool]) -> list[Entry]:
    """Removes the chosen entries that are not in use, and returns them."""
    if not (root := cache_folder()).is_dir():
        return []
    with _guarded(root):
        return [entry for entry in _entries(root) if chosen(entry) and not entry.in_use and _remove(root, entry)]


@contextmanager
def _guarded(root: Path) -> Iterator[None]:
    (root / _BOOKS).mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / _BOOKS / "guard"):
        yield


def _record(root: Path, name: str) -> Path:
    return root / _BOOKS / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.json"


def _this_user(root: Path) -> _User:
    user = _users.get((root, os.getpid()))
    if user is None or not user.uses.exists():  # or someone has deleted the cache meanwhile
        _marked_records(root)  # tidies up after processes that have ended
        uses = root / _BOOKS / f"{uuid.uuid4().hex}.uses"
        uses.touch()
        user = _User(filelock.FileLock(uses.with_suffix(".lock"), thread_local=False), uses)
        user.lock.acquire()
        _users[root, os.getpid()] = user
    return user


def _marked_records(root: Path) -> set[str]:
    """The records of the entries in use. The lists of processes that have ended are deleted."""
    marked, own = set(), _users.get((root, os.getpid()))
    for uses in (root / _BOOKS).glob("*.uses"):
        # Over NFS a process can take its own lock again.
        if (own and uses == own.uses) or _is_held(uses.with_suffix(".lock")):
            marked |= set(uses.read_text(encoding="utf-8").split())
        else:
            with suppress(OSError):
                uses.with_suffix(".lock").unlink(missing_ok=True)
                uses.unlink()
    return marked


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except OSError:  # a timeout, or another user's file, of which nothing is known
        return True


def _entries(root: Path) -> list[Entry]:
    marked, found, companions = _marked_records(root), [], functools.cache(_companions)
    for record, name, source, names, last_used in _recorded(root):
        path = root / name
        files = [*_files_of(path, names), *companions(path.parent).get(path.name, ())]
        if files:
            found.append(Entry(path, source, sum(map(_size, files)), last_used, record.name in marked, files))
        elif record.name not in marked:
            record.unlink(missing_ok=True)
    return sorted(found, key=lambda entry: entry.last_used)


def _recorded(root: Path) -> Iterator[tuple[Path, str, str, Sequence[str], float]]:
    seen = set()
    for record in (root / _BOOKS).glob("*.json"):
        try:
            told = json.loads(record.read_text(encoding="utf-8"))
            name, source, names = told["name"], told["source"], told["names"]
            if record == _record(root, name) and not Path(name).is_absolute() and ".." not in Path(name).parts:
                seen.add(name)
                yield record, name, source, names, record.stat().st_mtime
        except (ValueError, KeyError, TypeError):
            record.unlink()  # its writer was killed
    for marker in root.glob(f"packs/*/{PACK_FILES[-1]}"):
        if (name := f"packs/{marker.parent.name}") not in seen and _NAMED_BY_US.fullmatch(name):
            yield _record(root, name), name, "a pack whose source is not recorded", PACK_FILES, marker.stat().st_mtime


def _files_of(path: Path, names: Sequence[str]) -> list[Path]:
    """Links are the user's, and are not followed."""
    if path.is_symlink() or not path.is_dir():
        return [path] if path.is_file() and not path.is_symlink() else []
    levels = itertools.islice(os.walk(path), 1 if tuple(names) == PACK_FILES else None)  # a pack has no subfolders
    below = [Path(folder, name) for folder, _, files in levels for name in files]
    ours = (file for pattern in names for file in below if fnmatch.fnmatchcase(file.name, pattern))
    return [file for file in dict.fromkeys(ours) if not file.is_symlink()]


def _companions(folder: Path) -> dict[str, list[Path]]:
    """Half-written copies and notes, by the name of the file that they belong to."""
    found = defaultdict(list)
    for path in folder.glob("*.*"):
        if match := _COMPANION.search(path.name):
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
    _record(root, entry.path.relative_to(root).as_posix()).unlink(missing_ok=True)
    return True
