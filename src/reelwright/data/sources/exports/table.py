"""Reads the rows of an export that is a table, however a spreadsheet saved it."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from reelwright.data.sources.exports.intervals import ExportFile
from reelwright.data.sources.lists.cells import NA_VALUES
from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.lists.sheet import COMMENT_PREFIXES, TOTAL_WORDS
from reelwright.data.sources.lists.text import iter_lines
from reelwright.data.sources.names import as_split, strip_invisible
from reelwright.io.errors import ReelwrightError

HEAD_ROWS = 100
"""A reader sees this many rows in order to recognise its format."""
PATH_HEADINGS = ("path", "filepath", "videopath", "file", "filename", "video", "videofile", "videoname")
_MAX_CELL_LENGTH = 2**31 - 1  # Label Studio puts all of a video's annotations into one


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    cells: list[str]
    """These lack surrounding space, and the empty cells at the end. A row has at least one."""

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def value(self, column: int | None) -> str:
        """Return a cell, which is empty if it says NA or the like."""
        return "" if self.cell(column) in NA_VALUES else self.cell(column)

    @property
    def first(self) -> str:
        return next(filter(None, self.cells))

    @property
    def names(self) -> list[str]:
        """Return the cells as headings, in lower case and without punctuation."""
        return list(map(heading_key, self.cells))


def clean_rows(name: str, numbered: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    for line, raw in numbered:
        cells = list(map(strip_invisible, raw))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(f"{name}, line {line}", cells)


def text_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither empty nor comments, each with its number."""
    for number, raw in enumerate(text.split("\n"), 1):
        if (line := strip_invisible(raw)) and not line.startswith(COMMENT_PREFIXES):
            yield number, line


def separator_candidates(path: Path, text: str) -> Iterator[tuple[list[Row], Callable[[], Iterator[Row]]]]:
    """Yield each separator's first rows and a way to read all, starting with the one that makes the most cells."""

    def rows(separator: str, checked: bool = True) -> Iterator[Row]:
        return clean_rows(str(path), _records(path, text, separator, checked))

    heads = {separator: list(itertools.islice(rows(separator, checked=False), HEAD_ROWS)) for separator in "\t;,|"}
    for separator in sorted(heads, key=lambda separator: -sum(len(row.cells) for row in heads[separator])):
        yield heads[separator], partial(rows, separator)


def _records(path: Path, text: str, separator: str, checked: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(iter_lines(text), delimiter=separator, skipinitialspace=True)
    line = 1
    width = 4
    while (cells := _next_record(reader)) is not None:
        if checked and any(part.count(separator) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
            raise ReelwrightError(f"{path}, line {line}: a quote is never closed. Check the quotes on that line.")
        if len(cells) == 1 and "\n" not in cells[0]:  # a spreadsheet that took a line for one cell saves it in quotes
            cells = _next_record(csv.reader(cells, delimiter=separator)) or []
        yield line, cells
        line = reader.line_num + 1
        width = max(width, len(cells))


def _next_record(reader: Iterator[list[str]]) -> list[str] | None:
    limit = csv.field_size_limit(_MAX_CELL_LENGTH)  # which holds for the whole process
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(limit)


class Table:
    """Holds the rows below a header, and records which column got which role."""

    def __init__(self, file: ExportFile, header: Row, below: Sequence[Row]) -> None:
        self.file = file
        self.header = header
        self.rows = [row for row in below if row.cells != header.cells and not is_comment_or_total(row)]
        self.roles: dict[str, str] = {}

    def column(self, *names: str) -> int | None:
        """Return the column of the first of these headings that the table has."""
        headings = self.header.names
        return next((headings.index(name) for name in names if name in headings), None)

    def explicit_columns(self, role: str) -> list[int]:
        """Return the columns that --columns names for a role."""
        found = {name: self.column(heading_key(name)) for name in self.file.explicit.get(role, []) if name}
        if unknown := [name for name, column in found.items() if column is None]:
            raise ReelwrightError(
                f"{self.header.where}: has no column {unknown[0]!r}. "
                f"Give --columns one of: {', '.join(filter(None, self.header.cells))}."
            )
        return [column for column in found.values() if column is not None]

    def assign(self, role: str, *names: str) -> int | None:
        """Give a role to the column that --columns names, or else to the first of these headings."""
        column = next(iter(self.explicit_columns(role)), None) if role in self.file.explicit else self.column(*names)
        if column is not None:
            self.roles[role] = self.header.cells[column]
        return column

    def require(self, role: str, heading: str, *others: str) -> int:
        column = self.assign(role, heading_key(heading), *others)
        if column is None:
            raise ReelwrightError(
                f"{self.header.where}: has no column {heading!r}, which this tool's export has. Export the "
                "annotations again, or name the columns with --columns path=NAME,label=NAME,start=NAME,end=NAME."
            )
        return column


def parse_split(row: Row, column: int | None) -> str | None:
    return as_split(row.value(column), row.where)


def is_comment_or_total(row: Row) -> bool:
    if row.first.startswith(COMMENT_PREFIXES):
        return True
    others = (cell for cell in row.cells if cell != row.first)
    return heading_key(row.first) in TOTAL_WORDS and not any(re.search(r"[^\W\d]", cell) for cell in others)
