"""Finds the task that a command is for: from --task, the model, the other options, or else the data."""

from collections.abc import Callable, Mapping
from typing import Any

from reelwright.config.data import DataConfig, DataNeeds
from reelwright.data.opening import Data, each_source
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import UsageError
from reelwright.tasks import all_tasks, get_task
from reelwright.tasks.base import Task
from reelwright.tasks.listing import list_models


def task_of_model(name: object) -> Task | None:
    return next((get_task(model["task"]) for model in list_models() if model["name"] == name), None)


def stated_task(options: Mapping[str, Any], data: Data) -> Task | None:
    """Return the task if it is known before the data is opened."""
    if options.get("task") is not None:
        return get_task(options["task"])
    first = each_source(data)[0]
    implied = (task for task in all_tasks() if task.is_implied(options, first))
    owner = task_of_model(options.get("model"))
    # The default task has models that are not listed, so a name of its own decides no more than those do.
    return next(implied, None) if owner in (None, all_tasks()[0]) else owner


def task_for(data: Dataset, stated: Task | None, options: Mapping[str, Any]) -> Task:
    task = stated or next((task for task in all_tasks() if task.suits(data, options)), all_tasks()[0])
    task.require_data(data)
    return task


def early_config(command: str, names: set[str], stated: Task | None, parse: Callable[[Task], Any]) -> Any:
    """Return a config to open the data with, so that a mistake is refused before any file is read.

    With no task yet, the options must suit some task. `names` are those that were given.
    """
    if stated:
        return parse(stated)
    tasks = [task for task in all_tasks() if command in task.configs]
    unknown = {task.name: len(names - task.configs[command].options().keys()) for task in tasks}
    errors = {}
    for name in sorted(unknown, key=unknown.__getitem__):
        try:
            config: DataConfig = parse(get_task(name))
            return config.replace(needs=DataNeeds())
        except UsageError as error:
            errors[name] = error
    possible = {name: str(error) for name, error in errors.items() if not unknown[name]}
    if len(set(possible.values())) > 1:
        raise UsageError("\n".join(f"To {name}: {message}" for name, message in possible.items()))
    raise next(iter(errors.values()))


def configure(command: str, options: Mapping[str, Any], data: Data) -> tuple[Task | None, Any]:
    """Return the stated task, if any, and the `early_config`."""
    stated = stated_task(options, data)
    return stated, early_config(command, set(options), stated, lambda task: task.config(command, options))
