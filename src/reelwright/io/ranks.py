"""This process's place among those that torchrun, srun, Kubeflow or `--devices` started together."""

import os
import re
from typing import NamedTuple

_INTERACTIVE_STEP = str(0xFFFFFFFA)
"""The step of salloc's shell."""
_follows = False


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    """Among those on its machine."""


def launched_place() -> Place:
    return _given_by("RANK", "WORLD_SIZE", "LOCAL_RANK") or _place_in_slurm() or _place_of_pod() or Place()


def _given_by(*variables: str) -> Place | None:
    values = [os.environ.get(name, "") for name in variables]
    return Place(*map(int, values)) if all(map(str.isdecimal, values)) else None


def _place_in_slurm() -> Place | None:
    """A batch script has SLURM's variables too, but is a single process: only srun's tasks have a step's."""
    place = _given_by("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
    return None if place is None or (place.rank == 0 and _was_typed_in_a_task()) else place


def _was_typed_in_a_task() -> bool:
    """`srun --pty bash` and salloc make a shell the first task, and no other task runs what is typed there.

    An srun that is typed there hands the terminal's variables on to its tasks. A task, or a script's command, is in
    the task's process group, whereas an interactive shell gives each command a new one.
    """
    if "SLURM_PTY_PORT" not in os.environ and os.environ.get("SLURM_STEP_ID") != _INTERACTIVE_STEP:
        return False
    try:
        return os.getpgid(int(os.environ["SLURM_TASK_PID"])) != os.getpgrp()
    except (KeyError, ValueError, OSError):
        return True


def _place_of_pod() -> Place | None:
    """Kubeflow gives each pod a rank, and no local one. Its WORLD_SIZE counts on torchrun's processes in each pod."""
    if "MASTER_ADDR" not in os.environ:
        return None
    return _given_by("RANK", "PET_NNODES") or _given_by("RANK", "WORLD_SIZE")


def neighbours() -> int:
    """The processes that share this one's cores and memory, with itself. SLURM gives each task its own."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def slurm_meeting_point() -> tuple[str, int]:
    """The step's first node, as in `gpu[07-09,12],other`, and a port that jobs on one node are unlikely to share."""
    nodes = re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_JOB_NODELIST"])
    job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return nodes.split(",")[0], 15_000 + (job * 16 + step) % 15_000


def follow() -> None:
    global _follows
    _follows = True


def is_first() -> bool:
    """Of processes that work together, the first alone speaks."""
    return not _follows
