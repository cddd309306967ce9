"""Trains on drawn videos, so that a first run needs no data."""

import random
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.io import cache_entries
from reelwright.io.errors import UsageError
from reelwright.io.files import atomic_path, unused_path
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
        out = unused_path(Path("runs"), "demo" if task is default else f"demo-{task.name}")
    from reelwright.api.training import run_training  # after the first message, as torch takes seconds to import

    result = run_training(data, out, **options)
    if arguments:
        command = format_command(map(str, ("predict", out, *arguments)))
        info(f"To try the model on video that it has not seen:\n  {command}")
    return result


def demo_to_review(
    data: Path | None, out: Path | None, name: str | None, pretrained: bool
) -> tuple[Path, Path, dict[str, Any]]:
    """Return the data, the list and the options for `review`. Drawn videos come without their labels."""
    options: dict[str, Any] = ({"task": name} if name else {}) | ({} if pretrained else {"pretrained": False})
    task = get_task(name or all_tasks()[0].name)
    if "review" not in task.configs:
        raise UsageError(f"The task {task.name} needs no labels. Leave out --review.")
    if data is None:
        drawn = _draw(task)[0]
        data = _without_labels(drawn if drawn.is_dir() else drawn.parent)
        options["task"] = task.name
    return data, out or unused_path(Path("runs"), f"demo-{task.name}-labels", ".csv"), options


def _without_labels(drawn: Path) -> Path:
    """Copy the videos into one folder, under names that tell nothing."""
    folder = drawn.with_name(f"{drawn.name}-unlabelled")
    cache_entries.use(folder, "the demo's videos", ("*.mp4", "*.partial"))
    videos = sorted(drawn.rglob("*.mp4"))
    random.Random(0).shuffle(videos)
    for number, video in enumerate(videos, 1):
        if not (copy := folder / f"video{number:03}.mp4").exists():
            with atomic_path(copy) as partial:
                shutil.copyfile(video, partial)
    return folder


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
