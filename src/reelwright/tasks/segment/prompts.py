"""Parses the user's masks, boxes and clicks, before they are checked against a video."""

import math
import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.file_objects import refuse_file_object

Kind = Literal["box", "click"]
_FORMS = {
    "box": "x,y,width,height with a width and height above 0, such as 40,30,200,120 or 20:2=40,30,200,120",
    "click": "x,y or x,y,off, such as 140,90 or 20:2=140,90",
}


@dataclass(frozen=True)
class Point:
    kind: Kind
    frame: int | None
    """None stands for the first frame that is tracked."""
    object: int | None
    """The object's id, or None for a new object."""
    values: tuple[float, ...]
    """x, y, and then width and height, or whether the click is on the object."""

    def __str__(self) -> str:
        return f"--{self.kind} " + ",".join(f"{value:g}" for value in self.values[: 4 if self.kind == "box" else 2])


@dataclass(frozen=True)
class UserPrompts:
    masks: Sequence[tuple[int | None, Any]]
    """Each is a `Path`, an array, or arrays by id; with its frame, where that was given."""
    points: Sequence[Point]

    @classmethod
    def of(cls, mask: Any, box: Any, click: Any) -> Self:
        return cls(list(_masks(mask)), [*_points_by_frame("box", box), *_points_by_frame("click", click)])

    def __bool__(self) -> bool:
        return bool(self.masks or self.points)

    @property
    def paths(self) -> list[Path]:
        return [source for _, source in self.masks if isinstance(source, Path)]

    @property
    def only_folders(self) -> bool:
        return not self.points and sum(path.is_dir() for path in self.paths) == len(self.masks)


def _masks(given: Any) -> Iterator[tuple[int | None, Any]]:
    if isinstance(given, Mapping):
        yield from (_resolve_mask(_frame_number(frame), source) for frame, source in given.items())
    elif isinstance(given, list | tuple) and all(isinstance(item, str | os.PathLike) for item in given):
        for item in given:
            yield from _masks(item)
    # A drive is a letter, so C:\first.png is no frame.
    elif isinstance(given, str) and not os.path.exists(given) and (found := re.fullmatch(r"(\d{1,9}):(.+)", given)):
        yield _resolve_mask(int(found[1]), found[2])
    elif given is not None:
        yield _resolve_mask(None, given)


def _resolve_mask(frame: int | None, source: Any) -> tuple[int | None, Any]:
    if not isinstance(source, str | os.PathLike):
        refuse_file_object(source)
        return frame, source
    if not os.fspath(source) or not (path := Path(source).expanduser()).exists():
        raise ReelwrightError(f"{source}: there is no such mask or folder of masks. Check the path.")
    if frame is not None and path.is_dir():
        raise UsageError(f"{path}: is a folder, whose masks name their own frames. Leave out {frame}:.")
    return frame, path


def _frame_number(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise UsageError(f"{value!r} is not a frame's number. Give a whole number, counted from 0.")
    return int(value)


def object_id(value: Any) -> int:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= 255:
        raise UsageError(f"{value!r} is not an object's id. Give a whole number from 1 to 255.")
    return int(value)


def _points_by_frame(kind: Kind, given: Any) -> list[Point]:
    """Parse a dict of points by frame. Anything else is for the first frame."""
    if not isinstance(given, Mapping):
        return list(_points_in(kind, given, None))
    return [point for frame, value in given.items() for point in _points_in(kind, value, _frame_number(frame))]


def _points_in(kind: Kind, given: Any, frame: int | None, number: int | None = None) -> Iterator[Point]:
    """Parse one point, a list, or a dict of either by the object's id."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, Mapping):
        for key, value in given.items():
            yield from _points_in(kind, value, frame, object_id(key))
    elif isinstance(given, Sequence) and not isinstance(given, str) and not (given and _is_number(given[0])):
        for value in given:
            yield from _points_in(kind, value, frame, number)
    elif given is not None:
        yield _parse_point(kind, given, frame, number)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0


def _parse_point(kind: Kind, given: Any, frame: int | None, number: int | None) -> Point:
    parts = given
    if isinstance(given, str) and (found := re.fullmatch(r"(?:(\d{1,9}):)?(?:(\d{1,9})=)?(.*)", given, re.S)):
        frame = int(found[1]) if found[1] else frame
        number = object_id(int(found[2])) if found[2] else number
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
