"""Parses the user's masks, boxes and clicks, before they are checked against a video."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.file_objects import refuse_file_object
from reelwright.tasks.segment.points import Point, frame_number, points_by_frame

if TYPE_CHECKING:
    from reelwright.tasks.segment.model import SegmentModel


@dataclass(frozen=True)
class UserPrompts:
    masks: Sequence[tuple[int | None, Any]]
    """Each is a `Path`, an array, or arrays by id; with its frame, where that was given."""
    points: Sequence[Point]

    @classmethod
    def of(cls, mask: Any, box: Any, click: Any) -> Self:
        return cls(list(_masks(mask)), [*points_by_frame("box", box), *points_by_frame("click", click)])

    def __bool__(self) -> bool:
        return bool(self.masks or self.points)

    @property
    def paths(self) -> list[Path]:
        return [source for _, source in self.masks if isinstance(source, Path)]

    @property
    def only_folders(self) -> bool:
        return not self.points and sum(path.is_dir() for path in self.paths) == len(self.masks)

    def require_supported_by(self, model: SegmentModel) -> None:
        if self.points and not model.module.takes_points:
            raise UsageError(
                f"{model.name} starts from a mask, and not from a {self.points[0].kind}. Give --mask, or take "
                "sam2.1-tiny, whose first mask will also do for this model."
            )


def _masks(given: Any) -> Iterator[tuple[int | None, Any]]:
    if isinstance(given, Mapping):
        yield from (_resolve_mask(frame_number(frame), source) for frame, source in given.items())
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
        return frame or 0, source
    if not os.fspath(source) or not (path := Path(source).expanduser()).exists():
        raise ReelwrightError(f"{source}: there is no such mask or folder of masks. Check the path.")
    if frame is not None and path.is_dir():
        raise UsageError(f"{path}: is a folder, whose masks name their own frames. Leave out {frame}:.")
    return frame, path
