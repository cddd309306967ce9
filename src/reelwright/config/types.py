"""Defines the types of options, parses their text forms, and describes them for messages and help."""

import os
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

from annotated_types import Interval, Predicate
from pydantic import AfterValidator, BeforeValidator, PlainValidator

from reelwright.io.urls import as_path


@dataclass(frozen=True)
class Expected:
    """Says what an option takes, where its type alone would not. It follows the word "Give"."""

    text: str


class Repeatable:
    """Marks an option whose flag may be given several times."""


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(","))
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _split_sides(value: Any) -> Any:
    sides = _split(value)
    return sides * 2 if len(sides) == 1 else sides


def _as_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError
    return as_path(value)


def _split_terms(value: Any) -> Any:
    terms = value.items() if isinstance(value, Mapping) else [str(term).split("=") for term in _split(value)]
    weights = {}
    for name, *weight in terms:
        (weights[name.strip().lower().replace("_", "-")],) = weight or [1]
    if len(weights) < len(terms):
        raise ValueError
    return weights


def comma_separated(expected: str, check: Callable[..., bool] = lambda *values: True) -> tuple[Any, ...]:
    """Return the annotations of a tuple that may be typed as text with commas, and whose values must pass `check`."""
    return BeforeValidator(_split), Predicate(lambda values: bool(values) and check(*values)), Expected(expected)


def weighted_sum(names: tuple[str, ...], example: str) -> tuple[Any, ...]:
    """Return the annotations of a dict of weights that may be typed as `name=weight,name`."""

    def is_valid(weights: dict[str, float]) -> bool:
        return set(weights) <= set(names) and all(0 <= w <= 1e9 for w in weights.values()) and any(weights.values())

    expected = f"one of {', '.join(names)}, or a sum such as {example}, with weights of 0 to 1,000,000,000"
    without_zeros = AfterValidator(lambda weights: {name: weight for name, weight in weights.items() if weight})
    return BeforeValidator(_split_terms), Predicate(is_valid), without_zeros, Expected(expected)


Frames = Annotated[int, Interval(ge=1, le=10_000)]
Stride = Annotated[int, Interval(ge=1, le=100_000)]
Fps = Annotated[float, Interval(ge=1e-6, le=10**6)]
Count = Annotated[int, Interval(ge=1, le=10**9)]
Step = Annotated[int, Interval(ge=0, le=10**9)]
Width = Annotated[int, Interval(ge=1, le=100_000)]
BatchSize = Annotated[int, Interval(ge=1, le=65_536)]
Workers = Annotated[int, Interval(ge=0, le=256)]
Processes = Annotated[int, Interval(ge=1, le=64)]
Seed = Annotated[int, Interval(ge=0, le=2**32 - 1)]
Share = Annotated[float, Interval(ge=0, le=1)]
Fraction = Annotated[float, Interval(ge=0, lt=1)]
# Ten times this is still a float32. A rate that is merely too high ends the run with its own message.
LearningRate = Annotated[float, Interval(gt=0, le=1e30)]
Location = Annotated[Path, PlainValidator(_as_path)]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]

_Side = Annotated[int, Interval(ge=1, le=8192)]
_SIDES = "one side, as in 224, or height and width, as in 180,320, of 1 to 8,192 pixels"
Size = Annotated[tuple[_Side, _Side], BeforeValidator(_split_sides), Expected(_SIDES)]
SizeLike = int | str | tuple[int, int]
"""One side of a square, or height and width: as a pair, or as text with a comma."""
CropSize = Annotated[
    Size | Literal[0], BeforeValidator(lambda value: 0 if value == "0" else value), Expected(f"{_SIDES}; or 0")
]

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}


def alternatives(kind: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield each type of a union but None, with its annotations. The outermost annotations come first."""
    if typing.get_origin(kind) is Annotated:
        for inner, annotations in alternatives(kind.__origin__):
            yield inner, (*reversed(kind.__metadata__), *annotations)
    elif typing.get_origin(kind) in (typing.Union, UnionType):
        for member in typing.get_args(kind):
            yield from alternatives(member)
    elif kind is not NoneType:
        yield kind, ()


def describe(kind: Any) -> str:
    """Say what a value of this type must be, such as "a whole number: 1 to 64"."""
    base, annotations = next(alternatives(kind))
    for annotation in annotations:
        if isinstance(annotation, Expected):
            return annotation.text
        if isinstance(annotation, Interval):
            return f"{_WORDS[base]}: {_describe_bounds(annotation)}"
    if typing.get_origin(base) is Literal:
        return "one of " + ", ".join(map(str, typing.get_args(base)))
    return _WORDS.get(base, "text")


def _describe_bounds(bounds: Interval) -> str:
    ge, gt, le, lt = (
        format(end or 0, "," if isinstance(end, int) else "g") for end in (bounds.ge, bounds.gt, bounds.le, bounds.lt)
    )
    if bounds.gt is not None:
        return f"more than {gt}, and at most {le}"
    return f"{ge} to {le}" if bounds.lt is None else f"{ge} or more, and less than {lt}"


Names = Annotated[tuple[str, ...], *comma_separated("names with commas between them", lambda *names: all(names))]
