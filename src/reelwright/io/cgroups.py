"""Reads the limits of this process's control groups on Linux.

Under SLURM or systemd they stand on a group far down. joblib's `cpu_count` reads only the root group, and no memory.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def core_quotas() -> Iterator[float]:
    for folder in _groups("cpu"):
        words = _read_words(folder / "cpu.max") or _read_words(folder / "cpu.cfs_quota_us") + _read_words(
            folder / "cpu.cfs_period_us"
        )
        if len(words) == 2 and words[0].isdecimal():  # no limit is "max" in version 2, and -1 in version 1
            yield int(words[0]) / int(words[1])


def memory_limits() -> Iterator[int]:
    for folder in _groups("memory"):
        words = _read_words(folder / "memory.max") or _read_words(folder / "memory.limit_in_bytes")
        yield from map(int, filter(str.isdecimal, words))


def _groups(controller: str) -> Iterator[Path]:
    """Yield the process's own group and all above it, since each of their limits holds.

    A container may have its own group mounted as the root. The folders below that are then missing, and tell nothing.
    """
    roots = {"": _MOUNT, controller: _MOUNT / controller}  # version 2 names no controller
    yield from roots.values()
    for line in _read_text(_MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        leaf = PurePosixPath(path.lstrip("/"))
        for name in roots.keys() & controllers.split(","):
            yield from (roots[name] / group for group in (leaf, *leaf.parents))


def _read_words(path: Path) -> list[str]:
    return _read_text(path).split()


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    return ""
