"""Reads a list as columns of text under a header, from any of the formats that people save."""

import itertools
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelwright.config.data import DataConfig
from reelwright.data.sources.lists.formats import (
    HEADER_SEARCH_ROWS,
    cell_text,
    json_records,
    parquet_columns,
    workbook_rows,
)
from reelwright.data.sources.lists.header import find_header
from reelwright.data.sources.lists.headings import header_roles, heading_key
from reelwright.data.sources.lists.text import SPACE, Rows, text_rows
from reelwright.data.sources.names import INVISIBLE, is_media_name
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import info
from reelwright.io.text_files import read_text

LIST_SUFFIXES = tuple(".csv .tsv .txt .list .lst .jsonl .ndjson .json .xlsx .xlsm .parquet .eaf".split())
SAMPLE_ROWS = 500
"""What a column holds is inferred from this many rows."""
COMMENT_PREFIXES = ("# ", "##", "// ", "```")
_BATCH_ROWS = 200
_MAX_COLUMNS = 2000
_COMMENT_LINES = re.compile(r"^(#|//|```).*", re.MULTILINE)
_JSON_START = re.compile(r"(\[\s*)?\{")
XLSX_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
PARQUET_MAGIC = b"PAR1"
TOTAL_WORDS = {"total", "totals", "sum", "grandtotal"}
_MAX_INTERNED_CELLS = 100_000


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str] | None
    columns: list[list[str]]
    """All have one length, since a short row is padded with empty cells."""
    lines: Sequence[int]
    space_separated: bool = False

    def where(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def heading(self, index: int) -> str:
        """Return the column's heading, which is empty if it has none."""
        return self.header[index] if self.header and index < len(self.header) else ""


def read_sheet(path: Path, settings: DataConfig, root: str) -> Sheet:
    start = read_magic(path)
    if start == XLSX_MAGIC:
        return _build_sheet(str(path), workbook_rows(path), settings)
    if start == PARQUET_MAGIC:
        return sheet_from_columns(str(path), parquet_columns(path))
    text = read_list_text(path, settings)
    if document := json_text(text):
        return sheet_from_records(str(path), json_records(path, document))
    rows, separator = text_rows(path, text, root, settings.columns)
    return _build_sheet(str(path), rows, settings, space_separated=separator == SPACE)


def json_text(text: str) -> str | None:
    """Return the text without its comment lines if it is JSON, or else None."""
    is_json = _JSON_START.match(_COMMENT_LINES.sub("", text[:2000]).strip(INVISIBLE))
    return _COMMENT_LINES.sub("", text) if is_json else None


def read_magic(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise ReelwrightError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    if start == _XLS_MAGIC:
        raise ReelwrightError(f"{path}: is an old Excel file, or has a password. Save it as plain .xlsx or CSV.")
    return start


def read_list_text(path: Path, settings: DataConfig) -> str:
    text = read_text(path, settings.encoding)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ReelwrightError(f"{path}, line {line}: has a zero byte, which text has not. Save it as CSV in UTF-8.")
    return text


def sheet_from_columns(name: str, columns: Mapping[Any, Iterable[Any]], lines: Sequence[int] | None = None) -> Sheet:
    cells = [list(map(cell_text, column)) for column in columns.values()]
    if not cells or not cells[0]:
        raise ReelwrightError(f"{name}: the list is empty. Give it a row for each video.")
    if len(set(map(len, cells))) > 1:
        raise ReelwrightError(f"{name}: its columns differ in length. Give each one value for each video.")
    return Sheet(name, list(map(str, columns)), cells, lines or range(1, len(cells[0]) + 1))


def _build_sheet(name: str, numbered: Rows, settings: DataConfig, space_separated: bool = False) -> Sheet:
    """Drop the title, empty rows, comments and totals, and store the rest by column."""
    stripped = ((line, [cell.strip(INVISIBLE) for cell in cells]) for line, cells in numbered)
    rows = (row for row in stripped if any(row[1]))
    header, rows_below = _split_header(name, rows, settings, space_separated)
    # The header of a second list that was appended is skipped.
    data = (row for row in rows_below if row[1] != header and not _is_comment(row[1]))
    columns, lines = _transpose(name, data, len(header or ()))
    if not lines:
        cause = "has only a header" if header else "is empty"
        raise ReelwrightError(f"{name}: the list {cause}. Give it a row of path,label for each video.")
    if len(lines) > 1 and _is_total([column[-1] for column in columns], [column[-2] for column in columns]):
        info(f"{name}: line {lines[-1]} is taken for a row of totals, and is not used.")
        columns = [column[:-1] for column in columns]
        lines = lines[:-1]
    return Sheet(name, header, columns, lines, space_separated)


def _split_header(name: str, rows: Rows, settings: DataConfig, space_separated: bool) -> tuple[list[str] | None, Rows]:
    """Return the header and the rows below it, and print what had to be guessed."""
    head = list(itertools.islice(rows, HEADER_SEARCH_ROWS))
    header, first = find_header([cells for _, cells in head], settings, space_separated)
    if title_rows := first - (header is not None):
        info(f"{name}: the list is read from line {head[title_rows][0]}; what stands above is taken for a title.")
    if header and not header_roles(header) and not settings.columns:
        info(f"{name}: line {head[first - 1][0]} is taken for a header.")
    return header, itertools.chain(head[first:], rows)


def _transpose(name: str, rows: Rows, min_width: int) -> tuple[list[list[str]], Sequence[int]]:
    """Return the columns and each row's line number. Equal cells share one string, which saves memory."""
    columns: list[list[str]] = [[] for _ in range(min_width)]
    lines = array("I")
    interned = {"": ""}
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        batch_lines, table = zip(*batch, strict=True)
        width = max(map(len, table))
        if width > _MAX_COLUMNS:
            line = batch_lines[list(map(len, table)).index(width)]
            raise ReelwrightError(f"{name}, line {line}: has over {_MAX_COLUMNS} values. Give a row for each video.")
        columns += [[""] * len(lines) for _ in range(width - len(columns))]
        padded = itertools.chain(itertools.zip_longest(*table, fillvalue=""), itertools.repeat([""] * len(batch)))
        intern = interned.setdefault if len(interned) < _MAX_INTERNED_CELLS else interned.get
        for column, cells in zip(columns, padded, strict=False):
            column += map(intern, cells, cells)  # type: ignore[arg-type]
        lines.extend(batch_lines)
    return columns, lines


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(COMMENT_PREFIXES) and not any(map(is_media_name, cells))


def _is_total(cells: list[str], above: list[str]) -> bool:
    named = heading_key(next(filter(None, cells))) in TOTAL_WORDS
    return named and any(map(is_media_name, above)) and not any(map(is_media_name, cells))


def sheet_from_records(name: str, rows: Iterable[tuple[int, Any]]) -> Sheet:
    """Build a sheet from one mapping for each video, each paired with its line number."""
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    for line, record in rows:
        if not isinstance(record, Mapping):
            raise ReelwrightError(
                f'{name}, line {line}: is no object. Write {{"path": ..., "label": ...}} for each video.'
            )
        for key in record:
            if key not in columns:
                columns[key] = [None] * len(lines)
        if len(columns) > _MAX_COLUMNS:
            raise ReelwrightError(f"{name}, line {line}: has over {_MAX_COLUMNS} keys. Write an object for each video.")
        for key, column in columns.items():
            column.append(record.get(key))
        lines.append(line)
    return sheet_from_columns(name, columns, lines)
