"""Finds this machine's cores, memory and cache folder.

Under SLURM or systemd the limits stand on a control group far down. joblib's `cpu_count` reads only the root group, and
no memory.
"""

import atexit
import ctypes
import gc
import math
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import platformdirs

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
_owns_process = False
_sharers: list[int] = []
_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Count the cores that the caller may use: its share of the process's affinity, and of its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min([core_share() or cores, cores, *_core_quotas()])))


@contextmanager
def sharing_cores(cores: int) -> Iterator[None]:
    """Divide these cores among the threads that are in such a block.

    So work that would fill the machine for one video takes one core beside many others, and more as they end.
    """
    _sharers.append(cores)
    try:
        yield
    finally:
        _sharers.remove(cores)


def core_share() -> int | None:
    """Return the cores that each thread within `sharing_cores` has for now, or None if there is no such thread."""
    return max(1, min(sharers) // len(sharers)) if (sharers := _sharers.copy()) else None


def usable_memory() -> float:
    """Return the bytes of memory within the container's or job's limit, or infinity if the system does not tell."""
    found = [math.inf, *_memory_limits()]
    with suppress(AttributeError, OSError, ValueError):
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(found)


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether memory ran out. PyTorch raises a RuntimeError, whose words vary with the device and the system."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY)


def cache_folder() -> Path:
    chosen = os.environ.get("REELWRIGHT_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("reelwright")


def take_over_process() -> None:
    """Declare that no other program shares this process, so that its settings may be changed for good."""
    global _owns_process
    _owns_process = True
    collect_old_objects_rarely()
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    """They take half a second. But Triton, which training imports, prints each object that was not freed as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def collect_old_objects_rarely() -> None:
    """Full collections take a seventh of the time that PyTorch and its libraries need to import, and free nothing."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)


def owns_process() -> bool:
    return _owns_process


def reuse_freed_memory() -> None:
    """Have glibc keep large blocks for the next batch. Fresh pages cost a third of a training step on a CPU.

    This cannot be undone: glibc tells no earlier values, and never again adapts its thresholds by itself.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def _core_quotas() -> Iterator[float]:
    for folder in _cgroups("cpu"):
        words = _read_words(folder, "cpu.max") or _read_words(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():  # no limit is "max" in version 2, and -1 in version 1
            yield int(words[0]) / int(words[1])


def _memory_limits() -> Iterator[int]:
    for folder in _cgroups("memory"):
        words = _read_words(folder, "memory.max") or _read_words(folder, "memory.limit_in_bytes")
        yield from map(int, filter(str.isdecimal, words))


def _cgroups(controller: str) -> Iterator[Path]:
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


def _read_words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in _read_text(folder / name).split()]


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    return ""
