"""What this machine has."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import platformdirs

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


def usable_cores() -> int:
    """Cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, round(int(quota) / int(period))))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        return cores


def usable_memory() -> float:
    """Bytes, within the container's quota. Infinite where the system does not tell."""
    found = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            found.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(found)


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch raises a RuntimeError, whose words vary with the device and the system."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY)


def cache_folder() -> Path:
    chosen = os.environ.get("REELWRIGHT_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("reelwright")


def reuse_freed_memory() -> None:
    """Have glibc keep large blocks for the next batch. Fresh pages cost a third of a training step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
