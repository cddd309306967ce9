"""Defines the items that a person labels, and the rows that each has in the list."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from reelwright.data.sources.dataset import natural_sort_key
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.media.subclip import Span
from reelwright.media.video_source import VideoSource

BACKGROUND = "background"
GIVEN = "given"

_Seconds = Annotated[float, Field(ge=0, le=10**11)]


class Row(BaseModel):
    """One line of the list, without its video."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    start: _Seconds = 0
    end: _Seconds | None = None
    """None is the video's end. Only the rows of a recording have times: a clip's span belongs to its item."""
    labels: tuple[str, ...] = (UNREVIEWED,)
    origin: str = ""
    picked_by: str = ""
    masks: str = ""
    """The folder of the video's masks, from the list's own folder."""
    cells: dict[str, str] = {}
    """The row's other columns that are not empty, by their headings."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end is not None and self.end < self.start:
            raise ValueError("the end lies before the start")
        return self

    @property
    def is_reviewed(self) -> bool:
        return UNREVIEWED not in self.labels


Rows = tuple[Row, ...]


@dataclass(frozen=True)
class Item:
    """A clip, or a whole recording."""

    path: str
    """The video as the list names it: from the list's own folder, where that is possible."""
    span: Span | None
    name: str
    """What the page calls it."""
    footage: VideoSource
    cells: dict[str, str] = field(default_factory=dict)
    """The cells that describe all of it, such as its group. A new row gets them too."""

    @property
    def key(self) -> str:
        return f"{self.path}#{self.span}" if self.span else self.path


@dataclass(frozen=True)
class Listing:
    """Items with their rows, and the headings of the columns that are carried over."""

    items: list[Item]
    rows: list[Rows]
    headings: list[str]


def blank_row(task: str, item: Item) -> Row:
    """Return the row of an item that nobody has looked at."""
    return Row(labels=() if task == "segment" else (UNREVIEWED,), cells=item.cells)


def classes_in(task: str, rows: Iterable[Rows]) -> list[str]:
    """Return the classes that these rows use, in natural order."""
    names = {name for own in rows for row in own for name in row.labels}
    return sorted(names - {UNREVIEWED, BACKGROUND if task == "events" else UNREVIEWED}, key=natural_sort_key)


def reviewed_labels(rows: Rows) -> tuple[str, ...] | None:
    """Return a clip's labels, or None if nobody has given it any."""
    reviewed = [row for row in rows if row.is_reviewed]
    return tuple(dict.fromkeys(name for row in reviewed for name in row.labels)) if reviewed else None
