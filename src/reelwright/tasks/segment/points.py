"""Parses boxes and clicks, from the command line's text or from Python's numbers."""

import itertools
import math
import numbers
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from reelwright.io.errors import UsageError
from reelwright.tasks.segment.models.base import Prompt

Kind = Literal["box", "click"]
_FORMS = {
    "box": "x,y,width,height with a width and height above 0, such as 40,30,200,120 or 20:2=40,30,200,120",
    "click": "x,y or x,y,off, such as 140,90 or 20:2=140,90",
}


@dataclass(frozen=True)
class Point:
    kind: Kind
    frame: int
    object: int | None
    """The object's id, or None for a new object."""
    values: tuple[float, ...]
    """x, y, and then width and height, or whether the click is on the object."""

    def __str__(self) -> str:
        return f"--{self.kind} " + ",".join(f"{value:g}" for value in self.values[: 4 if self.kind == "box" else 2])


def frame_number(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise UsageError(f"{value!r} is not a frame's number. Give a whole number, counted from 0.")
    return int(value)


def object_id(value: Any) -> int:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= 255:
        raise UsageError(f"{value!r} is not an object's id. Give a whole number from 1 to 255.")
    return int(value)


def points_by_frame(kind: Kind, given: Any) -> list[Point]:
    """Parse a dict of points by frame. Anything else is for the first frame."""
    frames = given if isinstance(given, Mapping) else {0: given}
    return [point for frame, value in frames.items() for point in points_in(kind, value, frame_number(frame))]


def points_in(kind: Kind, given: Any, frame: int, number: int | None = None) -> Iterator[Point]:
    """Parse one point, a list, or a dict of either by the object's id."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, Mapping):
        for key, value in given.items():
            yield from points_in(kind, value, frame, object_id(key))
    elif isinstance(given, Sequence) and not isinstance(given, str) and not (given and _is_number(given[0])):
        for value in given:
            yield from points_in(kind, value, frame, number)
    elif given is not None:
        yield _parse_point(kind, given, frame, number)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or (np.shape(value) == () and hasattr(value, "item"))


def _parse_point(kind: Kind, given: Any, frame: int, number: int | None) -> Point:
    parts = given
    if isinstance(given, str) and (found := re.fullmatch(r"(?:(\d{1,9}):)?(?:(\d{1,9})=)?(.*)", given, re.S)):
        frame, number = int(found[1] or frame), object_id(int(found[2])) if found[2] else number
        parts = found[3].split(",")
    try:
        values = tuple(float({"on": 1, "off": 0}.get(part, part) if at == 2 else part) for at, part in enumerate(parts))
    except (TypeError, ValueError):
        values = ()
    if kind == "click" and len(values) == 2:
        values += (1.0,)
    is_valid = len(values) == 4 and min(values[2:]) > 0 if kind == "box" else len(values) == 3 and values[2] in (0, 1)
    if not (is_valid and all(map(math.isfinite, values))):
        raise UsageError(f"--{kind} is {given!r}. Give {_FORMS[kind]}.")
    if kind == "click" and not values[2] and number is None:
        raise UsageError(f"--click is {given!r}, beside an object. Say which, as in 1=140,90,off.")
    return Point(kind, frame, number, values)


def as_prompts(points: Sequence[Point], taken: Collection[int]) -> dict[int, dict[int, Prompt]]:
    """Return prompts by frame and object. A point with no id is a new object, which gets the lowest free id."""
    used = {*taken, *(point.object for point in points)}
    free = (number for number in itertools.count(1) if number not in used)
    by_frame: dict[int, dict[int, Prompt]] = {}
    for point in points:
        prompts = by_frame.setdefault(point.frame, {})
        number = point.object or object_id(next(free))
        prompt = prompts.get(number, Prompt())
        x, y, *rest = point.values
        if point.kind == "click":
            prompts[number] = replace(prompt, clicks=(*prompt.clicks, (x, y, bool(rest[0]))))
        elif prompt.box:
            raise UsageError(f"Object {number} has two boxes in frame {point.frame}. Give one.")
        else:
            prompts[number] = replace(prompt, box=(x, y, rest[0], rest[1]))
    return by_frame
