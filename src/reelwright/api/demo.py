"""Trains on drawn videos, so that a first run needs no data."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.io import cache_entries
from reelwright.io.errors import UsageError
from reelwright.io.machine import cache_folder
from reelwright.io.progress import format_command, info
from reelwright.tasks import all_tasks, get_task
from reelwright.tasks.base import Task

if TYPE_CHECKING:
    from reelwright.engine.outcome import TrainResult


def demo(data: Path | None, out: Path | None, **options: Any) -> "TrainResult":
    """Train on `data`, or on drawn videos. Without `out` the run takes a new folder, so that no earlier one is lost."""
    default = all_tasks()[0]
    task = get_task(options.get("task") or default.name)
    arguments = None
    if data is None:
        data, arguments = _draw(task)
        options["minutes"] = options.get("minutes") or (task.demo and task.demo.minutes)
    if out is None:
        stem = "runs/demo" if task is default else f"runs/demo-{task.name}"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        out = next(path for path in map(Path, names) if not path.exists())
    from reelwright.api.training import run_training  # after the first message, as torch takes seconds to import

    result = run_training(data, out, **options)
    if arguments:
        command = format_command(map(str, ("predict", out, *arguments)))
        info(f"To try the model on video that it has not seen:\n  {command}")
    return result


def _draw(task: Task) -> tuple[Path, list[str | Path]]:
    """Draw a folder to train on, and return it with the arguments that predict a few other videos."""
    if task.demo is None:
        raise UsageError(f"The task {task.name} has no drawn videos. Give your own data.")
    data = cache_folder() / task.demo.folder
    unseen = data.with_name(f"{data.name}-unseen")
    for folder in (data, unseen):
        cache_entries.use(folder, "the demo's videos", ("*.mp4", "*.png", "*.csv", "*.partial"))
    info(f"Drawing videos of shapes {task.demo.description} into {data}.")
    return data / task.demo.labels, task.draw_demo(data, unseen)
