"""Gives a command the flags of the tasks' configs, and chooses those that its help shows."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from cyclopts import Group, Parameter

from reelwright.api.options import Option, list_options

_SIGNED_LISTS = ("missing", "thresholds", "value_range")
"""A value such as -999,-888 would be taken for a flag."""


def with_flags(function: Callable[..., Any], command: str, task: str | None, everything: bool) -> Callable[..., Any]:
    """Return the function with a keyword for each option in place of `**options`.

    Values stay text, for the API to validate. The help shows the common flags, or `everything`, or all of one `task`.
    """
    shown = {option.name: option for option in list_options(command, task) if everything or task or option.common}
    groups = {option.group: None for option in shown.values()} if everything or task else {}
    panels = {title: Group(title, sort_key=place + 1) for place, title in enumerate(groups)}
    signature = inspect.signature(function)
    parameters = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
    for option in list_options(command):
        if option.name not in signature.parameters:
            described = shown.get(option.name, option)
            annotation = _annotation(described, option.name in shown, panels.get(described.group))
            parameters.append(
                inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )

    @functools.wraps(function)
    def command_with_flags(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    vars(command_with_flags)["__signature__"] = signature.replace(parameters=parameters)
    command_with_flags.__annotations__ = {one.name: one.annotation for one in parameters}
    return command_with_flags


def _annotation(option: Option, show: bool, group: Group | None) -> Any:
    kind = bool if option.is_switch else list[str] if option.is_repeatable else str
    text = option.help
    if option.values.startswith("one of") and option.name != "task" and group:
        text += f" [{option.values.removeprefix('one of ')}]"
    if option.default not in (None, {}, False, "auto"):
        text += f" [default: {option.default}]"
    signed = option.name in _SIGNED_LISTS
    parameter = Parameter(
        help=text, show=show, metavar=option.metavar, group=group or "Parameters", allow_leading_hyphen=signed
    )
    if option.default is False and group is None and show:
        return Annotated[kind | None, parameter, Parameter(negative=())]
    return Annotated[kind | None, parameter]
