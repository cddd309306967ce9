"""Keeps local copies of what was read from object storage, and evicts the least recently used."""

import hashlib
import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from reelwright.io import cache_entries
from reelwright.io.files import PARTIAL_SUFFIX
from reelwright.io.locks import acquire_lock
from reelwright.io.machine import cache_folder
from reelwright.io.remote import RemoteObject, SeekableReader

PIECE_BYTES = 8 * 2**20
"""The training order of a remote pack depends on this."""
CACHE_BYTES = 8 * 10**9
"""This holds unless the user has set the cache's limit."""

_SECONDS_BETWEEN_TRIMS = 30
# Counting many small files at each fetch would take longer than the fetch. So a process counts only when it has
# fetched its allowance, and the last eighth of the capacity is kept for the allowances of 32 processes.
_ALLOWANCES = 256
_KEPT_FREE = 32
_next_trim: dict[tuple[Path, int], float] = {}
_allowed: dict[tuple[Path, int], int] = {}


def capacity() -> int:
    """Return the bytes that all the pieces may take together."""
    if (limit := cache_entries.size_limit()) is None:
        return CACHE_BYTES
    return limit // 2 if os.environ.get(cache_entries.LIMIT_VARIABLE, "").strip() else min(CACHE_BYTES, limit // 2)


def piece_download_bytes() -> int:
    """Return the size of one download. Pieces overlap, so that a video at the end of one needs no second."""
    return PIECE_BYTES + PIECE_BYTES // 8


def entry_folder(kind: str, *identity: object) -> Path:
    return cache_folder() / kind / hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]


def local_copy(stored: RemoteObject, start: int = 0, end: int | None = None) -> Path:
    """Return a copy that is named after the object's version, so never stale. Open it before it is evicted."""
    end = stored.size if end is None else min(end, stored.size)
    folder = cache_folder() / "remote" / "pieces"
    name = hashlib.sha256(ascii((stored, start, end)).encode()).hexdigest()
    path = folder / (name[:32] + Path(stored.url).suffix[:12])  # FFmpeg knows some formats only by that
    if (process := (folder, os.getpid())) not in _next_trim:
        cache_entries.use(folder, "pieces of packs and videos on object storage")
        _next_trim[process] = 0
    if not _touch_if_whole(path, end - start):
        with acquire_lock(folder / f"{name[:2]}.lock"):  # so that the workers fetch it once between them
            if not _touch_if_whole(path, end - start):
                _allowed[process] = _allowed.get(process, 0) - (end - start)
                if _allowed[process] < 0:
                    _allowed[process] = allowance = capacity() // _ALLOWANCES
                    _evict(folder, end - start + _KEPT_FREE * allowance)
                stored.download(path, start, end)
        if time.monotonic() > _next_trim[process]:
            _next_trim[process] = time.monotonic() + _SECONDS_BETWEEN_TRIMS
            cache_entries.trim()
    return path


def open_in_pieces(stored: RemoteObject, start: int) -> BinaryIO:
    """Open the object for reading a little from `start` on."""
    piece = start // PIECE_BYTES
    length = piece_download_bytes()

    def read_at(position: int, max_bytes: int) -> bytes:
        nonlocal piece
        if not 0 <= position - piece * PIECE_BYTES < length:
            piece = position // PIECE_BYTES
        first = piece * PIECE_BYTES
        while True:
            path = local_copy(stored, first, first + length)
            with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:  # or it was evicted just now
                file.seek(position - first)
                return file.read(max_bytes)

    return io.BufferedReader(SeekableReader(stored.size, read_at), 2**16)


def _touch_if_whole(path: Path, size: int) -> bool:
    try:
        os.utime(path)
        return path.stat().st_size == size
    except OSError:
        return False


def _evict(folder: Path, needed: int) -> None:
    copies = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            if entry.name.endswith(PARTIAL_SUFFIX):
                with filelock.FileLock(folder / f"{entry.name[:2]}.lock", timeout=0):  # free, so its writer was killed
                    os.unlink(entry.path)
            elif not entry.name.endswith(".lock") and not entry.name.startswith("."):
                copies.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    excess = sum(size for _, size, _ in copies) + needed - capacity()
    for _, size, path in sorted(copies):
        if excess <= 0:
            break
        with suppress(OSError):  # Windows keeps a file that is being read
            os.unlink(path)
        excess -= size
