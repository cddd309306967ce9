"""Decides how many videos are worked on at once, and with how many threads each."""

from dataclasses import dataclass
from typing import Self

import torch

from reelwright.io.errors import ReelwrightError
from reelwright.io.machine import usable_cores, usable_memory
from reelwright.io.ranks import rank_info

_MEMORY_FOR_A_VIDEO = 2 * 2**30
_GPU_MEMORY_FOR_A_VIDEO = 4 * 2**30
_MAX_VIDEOS_ON_A_GPU = 8


@dataclass(frozen=True)
class Layout:
    processes: int
    cores: int
    """The cores of each process."""
    videos: int
    """How many videos each process works on at once, each in a thread."""
    threads: int
    """PyTorch's threads for each video. Their number can change the rounding, so --devices leaves it as it is."""

    @classmethod
    def choose(cls, device: str, devices: int | None, jobs: int, thread_safe: bool) -> Self:
        """Without `devices`, a CPU gets one process, and GPUs as many as the videos keep busy."""
        present = torch.cuda.device_count() if device == "cuda" else 1
        if device != "cpu" and (devices or 1) > present:
            raise ReelwrightError(f"--devices is {devices}, and there are only {present}. Give fewer, or --device cpu.")
        cores = usable_cores() if device == "cuda" else min(usable_cores(), torch.get_num_threads())
        at_once = max(1, int(min(cores, jobs, usable_memory() / _MEMORY_FOR_A_VIDEO)))
        if not thread_safe or device == "mps":
            at_once = 1
        if device != "cuda":
            processes = max(1, min(devices or 1, jobs))
            threads = max(1, cores // max(at_once, processes))
            return cls(processes, max(1, cores // processes), max(1, at_once // processes), threads)
        memory = torch.cuda.get_device_properties().total_memory
        on_a_gpu = max(1, min(_MAX_VIDEOS_ON_A_GPU, memory // _GPU_MEMORY_FOR_A_VIDEO))
        free = present if thread_safe and rank_info().size == 1 else 1  # a launcher's other ranks have the others
        processes = max(1, min(devices, jobs) if devices else min(free, jobs // on_a_gpu))
        return cls(processes, max(1, cores // processes), max(1, min(on_a_gpu, at_once // processes)), 1)
