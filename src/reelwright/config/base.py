"""Defines the base of all groups of options. Each field is a flag, a keyword and a key of a settings file."""

import difflib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, ValidationInfo, field_validator, with_config
from pydantic.fields import FieldInfo

from reelwright.config.types import Size, SizeLike, alternatives, describe
from reelwright.io.errors import UsageError
from reelwright.io.urls import storage_url

Group = TypeVar("Group", bound="Config")

no_other_keys = with_config(ConfigDict(extra="forbid"))
"""Makes a dataclass that is read from a file refuse unknown keys, which may be misspelt ones."""


@dataclass(frozen=True)
class Rule:
    """Names options that have no effect under some condition, so that giving them is refused."""

    names: str
    """The options, with spaces between them."""
    reason: str
    when: Callable[[Any], Any] = lambda values: True
    """The condition. Its argument has each option as an attribute, and whatever else the command passes."""


Rules = tuple[Rule, ...]


class Config(BaseModel):
    """A group of options. A command's config is composed of several groups, and stays as flat as its flags."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    title: ClassVar[str] = "Options"
    """The heading of this group's own fields in the help and the reference."""
    common: ClassVar[str] = ""
    """The fields that the short help shows, with spaces between them."""
    rules: ClassVar[Rules] = ()
    """They add to the rules of the groups that this one is composed of."""

    @classmethod
    def options(cls) -> dict[str, FieldInfo]:
        """Return the fields that a user can give."""
        return {name: field for name, field in cls.model_fields.items() if not field.exclude}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's keywords, flags or settings. A mistake raises a `UsageError` with its remedy."""
        known = cls.options()
        for name in values.keys() - known.keys():
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(known)}."
            raise UsageError(f"There is no setting {name!r}. {advice}")
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), UsageError):
                raise cause from None
            name = str(first["loc"][0])
            raise _invalid(name, values[name], known[name].rebuild_annotation()) from None

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        """Keep True from being read as the number 1."""
        if isinstance(value, bool):
            kinds = [kind for kind, _ in alternatives(cls.model_fields[str(info.field_name)].annotation)]
            if bool not in kinds and Any not in kinds:
                raise ValueError
        return value

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these values, which must have the fields' own types."""
        return self.model_copy(update=changes)

    def part(self, group: type[Group]) -> Group:
        """Return only the fields of one of the groups that this config is composed of."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})

    def changed(self, *names: str) -> list[str]:
        """Return the flags of those fields that are not at their defaults."""
        fields = type(self).model_fields
        return [flag(name, getattr(self, name)) for name in names if getattr(self, name) != fields[name].default]

    def to_dict(self) -> dict[str, Any]:
        """Return the options as their flags would spell them, which JSON and TOML can hold."""
        return {name: _as_typed(getattr(self, name)) for name in self.options()}

    def unused(self, **context: Any) -> Iterator[Rule]:
        """Yield the rules whose conditions hold."""
        values = SimpleNamespace(**vars(self) | context)
        for group in reversed(type(self).__mro__):
            yield from (rule for rule in vars(group).get("rules", ()) if rule.when(values))

    def refuse_unused(self, *rules: Rule, **context: Any) -> None:
        """Raise if an option was given that has no effect by these rules, or else by the config's own."""
        fields = self.options()
        for rule in rules or self.unused(**context):
            names = [name for name in rule.names.split() if name in fields]
            if given := self.changed(*(name for name in names if is_given(getattr(self, name), fields[name]))):
                raise UsageError(f"{rule.reason}, so leave out {', '.join(given)}.")


def flag(name: str, value: Any = None) -> str:
    """Return an option's flag, which is the negative one for the value False."""
    return ("--no-" if value is False else "--") + name.replace("_", "-")


def is_given(value: Any, field: FieldInfo) -> bool:
    """Tell whether a value asks for anything. Turning off a switch that is off by default does not."""
    if field.default is None:  # the value may be an array, which `!=` would compare by element
        return value is not None and value is not False
    return value is not None and value != field.default


def require_valid(kind: Any, **values: Any) -> None:
    """Raise a `UsageError` for the first of a function's numbers that is neither of this type nor None."""
    for name, value in values.items():
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        try:
            _adapter(kind | None).validate_python(number, strict=True)
        except ValidationError:
            raise _invalid(name, value, kind) from None


def height_and_width(size: SizeLike) -> tuple[int, int]:
    try:
        return _adapter(Size).validate_python(size)
    except ValidationError:
        raise _invalid("size", size, Size) from None


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _invalid(name: str, value: Any, kind: Any) -> UsageError:
    shown = repr(value)
    with suppress(TypeError, ValueError, OverflowError):
        float(value)
        shown = str(value)
    return UsageError(f"{flag(name)} is {shown}. Give {describe(kind)}.")


def _as_typed(value: Any) -> Any:
    if isinstance(value, Path):
        return storage_url(value) or os.path.abspath(value)
    if isinstance(value, dict):
        value = tuple(f"{key}={_as_typed((item,))}" for key, item in value.items())
    if isinstance(value, tuple):
        return (
            ",".join(repr(item).removesuffix(".0") if isinstance(item, float) else str(item) for item in value) or None
        )
    return value
