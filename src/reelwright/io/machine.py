"""Finds this machine's cores, memory and cache folder."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import platformdirs

from reelwright.io import cgroups

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
_owns_process = False


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity and the quota of its container or job."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min([cores, *cgroups.core_quotas()])))


def usable_memory() -> float:
    """Return the bytes of memory within the container's or job's limit, or infinity if the system does not tell."""
    found = [math.inf, *cgroups.memory_limits()]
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
