"""Lists each command's options over all tasks, for the flags, their help, the typed keywords and the reference."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from reelwright.config.base import Config
from reelwright.config.types import Repeatable, alternatives, describe
from reelwright.io.errors import UsageError
from reelwright.tasks import all_tasks, get_task

_SEVERAL = "Depending on the task"


@dataclass(frozen=True)
class Option:
    name: str
    kinds: tuple[Any, ...]
    """Its type in each task that has it."""
    help: str
    group: str
    default: Any = None
    common: bool = False
    """Whether the short help shows it."""

    @property
    def is_switch(self) -> bool:
        return next(alternatives(self.kinds[0]))[0] is bool

    @property
    def is_repeatable(self) -> bool:
        return Repeatable in next(alternatives(self.kinds[0]))[1]

    @property
    def metavar(self) -> str | None:
        """The word that stands for its value in the help."""
        base = next(alternatives(self.kinds[0]))[0]
        return {bool: None, int: "INT", float: "FLOAT", Path: "PATH"}.get(base, "TEXT")

    @property
    def values(self) -> str:
        """What it takes, in words."""
        return "; or ".join(dict.fromkeys(map(describe, self.kinds)))


def list_options(command: str, task: str | None = None) -> list[Option]:
    """Return the options that a command has for one task, or for any."""
    variants: defaultdict[str, dict[str, Option]] = defaultdict(dict)
    tasks = [one for one in ([get_task(task)] if task else all_tasks()) if command in one.configs]
    for one in tasks:
        for name in one.configs[command].options():
            variants[name][one.name] = _describe(one.configs[command], name)
    names = tuple(one.name for one in all_tasks() if command != "review" or command in one.configs)
    choose = f"{', '.join(names)}. By default the data's."
    common = command in ("train", "check", "show", "review")
    options = [Option("task", (Literal[names],), choose, Config.title, common=common)]
    return options + [_merge(by_task, len(tasks)) for by_task in variants.values()]


def check_values(command: str, options: Mapping[str, Any]) -> None:
    """Refuse values that no task would take, before a model is downloaded. The model's own task checks the rest."""
    errors = []
    for task in all_tasks():
        if command in task.configs and options.keys() <= task.configs[command].options().keys():
            try:
                task.config(command, options)
                return
            except UsageError as error:
                errors.append(error)
    if errors:
        raise errors[0]


def _describe(config: type[Config], name: str) -> Option:
    field = config.options()[name]
    group: Any = next(group for group in config.__mro__ if name in vars(group).get("__annotations__", ()))
    text = " ".join(str(field.description).split())
    common = any(name in vars(part).get("common", "").split() for part in config.__mro__)
    title = vars(group).get("title", Config.title)
    return Option(name, (field.rebuild_annotation(),), text, title, field.default, common)


def _merge(by_task: dict[str, Option], tasks: int) -> Option:
    first = next(iter(by_task.values()))
    users: defaultdict[str, list[str]] = defaultdict(list)
    for task, option in by_task.items():
        users[option.help].append(task)
    if len(users) == 1 and len(by_task) == tasks:
        return first
    text = " ".join(f"To {' or '.join(names)}: {help}" for help, names in users.items())
    group = first.group if len({option.group for option in by_task.values()}) == 1 else _SEVERAL
    return Option(
        first.name, tuple(option.kinds[0] for option in by_task.values()), text, group, first.default, first.common
    )
