"""Lists the tasks. Each is one folder, and this table is all that the rest of the package knows of it."""

import importlib
from typing import TYPE_CHECKING

from reelwright.io.errors import ReelwrightError, UsageError

if TYPE_CHECKING:
    from reelwright.tasks.base import Task

TASKS = {
    "classify": "reelwright.tasks.classify.task",
    "events": "reelwright.tasks.events.task",
    "forecast": "reelwright.tasks.forecast.task",
    "segment": "reelwright.tasks.segment.task",
}
"""The module that has each task's `TASK`. The first is the default."""


def get_task(name: object) -> "Task":
    if not isinstance(name, str) or name not in TASKS:
        raise UsageError(f"--task is {name!r}. Give one of {', '.join(TASKS)}.")
    return importlib.import_module(TASKS[name]).TASK


def task_of_run(name: str, record_file: object) -> "Task":
    """Return the task that a run's record names."""
    if name not in TASKS:
        raise ReelwrightError(
            f'{record_file}: its task is "{name}", and this reelwright has {", ".join(TASKS)}. '
            "Restore the file, or upgrade reelwright."
        )
    return get_task(name)


def all_tasks() -> "list[Task]":
    return list(map(get_task, TASKS))
