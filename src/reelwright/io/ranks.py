"""Finds this process's rank among those that torchrun, srun, Kubeflow or `--devices` started together."""

import os
import re
from typing import NamedTuple

_INTERACTIVE_STEP = str(0xFFFFFFFA)
"""SLURM gives this step number to salloc's shell."""
_silenced = False


class RankInfo(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    """This is its rank among the processes of its machine."""


def rank_info() -> RankInfo:
    return _from_variables("RANK", "WORLD_SIZE", "LOCAL_RANK") or _from_slurm() or _from_kubeflow() or RankInfo()


def _from_variables(*variables: str) -> RankInfo | None:
    values = [os.environ.get(name, "") for name in variables]
    return RankInfo(*map(int, values)) if all(map(str.isdecimal, values)) else None


def _from_slurm() -> RankInfo | None:
    """Read a step's variables, which only srun's tasks have. A batch script has the others, but is one process."""
    found = _from_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
    return None if found is None or (found.rank == 0 and _is_interactive()) else found


def _is_interactive() -> bool:
    """Tell whether this command was typed into the shell of `srun --pty bash` or salloc, so no other task runs it.

    An srun that is typed there hands the terminal's variables on to its tasks. A task, or a script's command, is in
    the task's process group, whereas an interactive shell gives each command a new one.
    """
    if "SLURM_PTY_PORT" not in os.environ and os.environ.get("SLURM_STEP_ID") != _INTERACTIVE_STEP:
        return False
    try:
        return os.getpgid(int(os.environ["SLURM_TASK_PID"])) != os.getpgrp()
    except (KeyError, ValueError, OSError):
        return True


def _from_kubeflow() -> RankInfo | None:
    """Read a pod's rank. It has no local one, and its WORLD_SIZE counts on torchrun's processes in each pod."""
    if "MASTER_ADDR" not in os.environ:
        return None
    return _from_variables("RANK", "PET_NNODES") or _from_variables("RANK", "WORLD_SIZE")


def local_world_size() -> int:
    """Count the processes that share these cores and this memory. SLURM gives each task its own."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def slurm_master_address() -> tuple[str, int]:
    """Return the first node of a list such as `gpu[07-09,12],other`, and a port that is unlikely to be shared."""
    nodes = re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_JOB_NODELIST"])
    job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return nodes.split(",")[0], 15_000 + (job * 16 + step) % 15_000


def silence_this_rank() -> None:
    global _silenced
    _silenced = True


def is_rank0() -> bool:
    """Tell whether this process prints messages, which in a process group only rank 0 does."""
    return not _silenced
