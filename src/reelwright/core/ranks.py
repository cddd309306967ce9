"""This process's place among those that torchrun, srun or `--devices` started together."""

import os
import re
from typing import NamedTuple

_follows = False


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    """Among those on its machine."""


def launched_place() -> Place:
    """A batch script has SLURM's variables too, but is a single process: only srun's tasks have a step's."""
    for names in (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")):
        if all(os.environ.get(name, "").isdecimal() for name in names):
            return Place(*(int(os.environ[name]) for name in names))
    return Place()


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
