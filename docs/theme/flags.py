"""An MkDocs hook that writes the reference of commands and flags from the parser and the tasks' configs."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from cyclopts import Argument

from reelwright.api.options import Option, list_options
from reelwright.cli.commands import COMMANDS, build_app
from reelwright.config.base import flag
from reelwright.config.data import DataConfig
from reelwright.config.types import describe
from reelwright.tasks import all_tasks

MARKER = "<!-- `make docs` puts the tables of flags here. -->"


class Row(NamedTuple):
    names: tuple[str, ...]
    takes: str
    default: str
    meaning: str


Tables = dict[str, dict[Row, list[str]]]
"""For each group's title, its rows with the tasks that have them."""


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(MARKER, reference()) if MARKER in markdown else markdown


def reference() -> str:
    """Return a section for each command, and one for the flags that all commands on data share."""
    app = build_app()
    data_flags = _task_tables("pack")[DataConfig.title]
    parts = []
    for name, function in COMMANDS.items():
        parameters = inspect.signature(function).parameters
        arguments = app[name].assemble_argument_collection(parse_docstring=True)
        own = [argument for argument in arguments if argument.field_info.name in parameters]
        tables = _task_tables("pack" if name == "bench" else name) if "options" in parameters else {}
        parts += [f"## {name}", f"```text\n{_usage(name, own)}\n```", inspect.getdoc(function).split("\n\n")[0]]
        parts.append(_table({_argument_row(argument): [] for argument in own} | tables.pop("Options", {})))
        if tables.get(DataConfig.title, {}).keys() == data_flags.keys():
            del tables[DataConfig.title]
            parts.append("It also takes the [data flags](#data-flags).")
        for title, rows in tables.items():
            parts += [f"### {title}", _table(rows)]
    return "\n\n".join([*parts, "## Data flags", "These say how to read [the data](data.md).", _table(data_flags)])


def _task_tables(command: str) -> Tables:
    tables: Tables = defaultdict(lambda: defaultdict(list))
    for task in all_tasks():
        if command in task.configs:
            for option in list_options(command, task.name):
                tables[option.group][_option_row(option)].append(task.name)
    return tables


def _option_row(option: Option) -> Row:
    names = [flag(option.name)]
    if option.is_switch and option.default is not False:
        names.append(flag(option.name, False))
    takes = "" if option.is_switch else option.values.removeprefix("it as ")
    if option.is_repeatable:
        takes += ", repeatable"
    return Row(tuple(names), takes, _default(option.default), option.help)


def _argument_row(argument: Argument) -> Row:
    takes = describe(argument.hint)
    default = "required" if argument.required else _default(argument.field_info.default)
    if argument.is_flag() or argument.is_var_positional():
        takes = "" if argument.is_flag() else "one or more"
    return Row(argument.names, takes, default, argument.parameter.help or "")


def _default(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "" if value in (None, {}, (), inspect.Parameter.empty) else str(value)


def _usage(command: str, arguments: list[Argument]) -> str:
    words = ["reelwright", command]
    for argument in arguments:
        if argument.is_var_positional():
            words.append(f"[{argument.name}...]")
        elif argument.is_positional_only():
            words.append(argument.name if argument.required else f"[{argument.name}]")
        elif argument.required:
            words.append(f"{argument.name} PATH")
    return " ".join([*words, "[FLAGS]"])


def _table(rows: dict[Row, list[str]]) -> str:
    lines = ["| Flag | Takes | Default | Tasks | Meaning |", "|---|---|---|---|---|"]
    lines += [f"| {' | '.join(_cells(row, tasks))} |" for row, tasks in rows.items()]
    return "\n".join(lines)


def _cells(row: Row, tasks: list[str]) -> Iterator[str]:
    yield "<br>".join(f'<code class="flag">{name}</code>' for name in row.names)
    yield row.takes
    yield row.default
    yield "all" if len(tasks) in (0, len(all_tasks())) else ", ".join(tasks)
    yield row.meaning.replace("|", r"\|").replace("*", r"\*")
