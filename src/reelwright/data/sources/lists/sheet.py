"""A list as columns of text under its header, from any of the formats that people save."""

import itertools
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelwright.config.settings import DataSettings
from reelwright.data.sources.lists.formats import cell_text, json_records, parquet_columns, workbook_rows
from reelwright.data.sources.lists.header import find_header
from reelwright.data.sources.lists.headings import header_roles, looks_like_a_file, plain
from reelwright.data.sources.lists.text import SPACE, Rows, text_rows
from reelwright.data.sources.names import INVISIBLE
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import say
from reelwright.io.text_files import read_text

LIST_SUFFIXES = tuple(".csv .tsv .txt .list .lst .jsonl .ndjson .json .xlsx .xlsm .parquet .eaf".split())
_ROWS_TO_SEARCH, _ROWS_AT_ONCE = 50, 200
_MOST_COLUMNS = 2000
_COMMENT_LINES = re.compile(r"^(#|//|```).*", re.MULTILINE)
_LINE = re.compile(r".*\n|.+")
_JSON_START = re.compile(r"(\[\s*)?\{")
WORKBOOK = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
PARQUET = b"PAR1"
_TOTALS = {"total", "totals", "sum", "grandtotal"}
_MOST_SHARED_CELLS = 100_000


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str] | None
    columns: list[list[str]]
    """All of one length; a short row is filled with empty cells."""
    lines: Sequence[int]
    spaced: bool = False

    def at(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def heading(self, number: int) -> str:
        """Empty for a column that has none."""
        return self.header[number] if self.header and number < len(self.header) else ""


def read_sheet(path: Path, settings: DataSettings, root: str) -> Sheet:
    start = first_bytes(path)
    if start == WORKBOOK:
        return _sheet(str(path), workbook_rows(path), settings)
    if start == PARQUET:
        return sheet_of_columns(str(path), parquet_columns(path))
    text = list_text(path, settings)
    if document := json_text(text):
        return sheet_of_rows(str(path), json_records(path, document))
    lines = (found[0] for found in _LINE.finditer(text))  # StringIO would hold four bytes a character
    rows, separator = text_rows(path, lines, root, settings.columns)
    return _sheet(str(path), rows, settings, spaced=separator == SPACE)


def json_text(text: str) -> str | None:
    """Give the text without its comment lines, if it is JSON."""
    is_json = _JSON_START.match(_COMMENT_LINES.sub("", text[:2000]).strip(INVISIBLE))
    return _COMMENT_LINES.sub("", text) if is_json else None


def first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise ReelwrightError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    if start == _OLD_WORKBOOK:
        raise ReelwrightError(f"{path}: is an old Excel file, or has a password. Save it as plain .xlsx or CSV.")
    return start


def list_text(path: Path, settings: DataSettings) -> str:
    text = read_text(path, settings.encoding)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ReelwrightError(f"{path}, line {line}: has a zero byte, which text has not. Save it as CSV in UTF-8.")
    return text


def sheet_of_columns(name: str, columns: Mapping[Any, Iterable[Any]], lines: Sequence[int] | None = None) -> Sheet:
    cells = [list(map(cell_text, column)) for column in columns.values()]
    if not cells or not cells[0]:
        raise ReelwrightError(f"{name}: the list is empty. Give it a row for each video.")
    if len(set(map(len, cells))) > 1:
        raise ReelwrightError(f"{name}: its columns differ in length. Give each one value for each video.")
    return Sheet(name, list(map(str, columns)), cells, lines or range(1, len(cells[0]) + 1))


def _sheet(name: str, numbered: Rows, settings: DataSettings, spaced: bool = False) -> Sheet:
    rows = ((line, cells) for line, raw in numbered if any(cells := [cell.strip(INVISIBLE) for cell in raw]))
    head = list(itertools.islice(rows, _ROWS_TO_SEARCH))
    header, first = find_header([cells for _, cells in head], settings, spaced)
    if above := first - (header is not None):
        say(f"{name}: the list is read from line {head[above][0]}; what stands above is taken for a title.")
    if header and not header_roles(header) and not settings.columns:
        say(f"{name}: line {head[first - 1][0]} is taken for a header.")
    columns: list[list[str]] = [[] for _ in header or ()]
    lines, shared = array("I"), {"": ""}
    # The header of a second list that was joined on is passed over.
    data = (row for row in itertools.chain(head[first:], rows) if row[1] != header and not _is_comment(row[1]))
    while batch := list(itertools.islice(data, _ROWS_AT_ONCE)):
        numbers, table = zip(*batch, strict=True)
        if (width := max(map(len, table))) > _MOST_COLUMNS:
            line = numbers[list(map(len, table)).index(width)]
            raise ReelwrightError(f"{name}, line {line}: has over {_MOST_COLUMNS} values. Give a row for each video.")
        columns += [[""] * len(lines) for _ in range(width - len(columns))]
        found = itertools.chain(itertools.zip_longest(*table, fillvalue=""), itertools.repeat([""] * len(batch)))
        share = shared.setdefault if len(shared) < _MOST_SHARED_CELLS else shared.get
        for column, cells in zip(columns, found, strict=False):
            column += map(share, cells, cells)  # type: ignore[arg-type]
        lines.extend(numbers)
    if not lines:
        has = "has only a header" if header else "is empty"
        raise ReelwrightError(f"{name}: the list {has}. Give it a row of path,label for each video.")
    if len(lines) > 1 and _is_a_total(*([column[row] for column in columns] for row in (-1, -2))):
        say(f"{name}: line {lines.pop()} is taken for a row of totals, and is not used.")
        columns = [column[:-1] for column in columns]
    return Sheet(name, header, columns, lines, spaced)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "##", "// ", "```")) and not any(map(looks_like_a_file, cells))


def _is_a_total(cells: list[str], above: list[str]) -> bool:
    named = plain(next(filter(None, cells))) in _TOTALS
    return named and any(map(looks_like_a_file, above)) and not any(map(looks_like_a_file, cells))


def sheet_of_rows(name: str, rows: Iterable[tuple[int, Any]]) -> Sheet:
    """From a mapping for each video, each with its line."""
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
        if len(columns) > _MOST_COLUMNS:
            raise ReelwrightError(
                f"{name}, line {line}: has over {_MOST_COLUMNS} keys. Write an object for each video."
            )
        for key, column in columns.items():
            column.append(record.get(key))
        lines.append(line)
    return sheet_of_columns(name, columns, lines)
