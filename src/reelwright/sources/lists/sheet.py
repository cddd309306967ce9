"""A list as columns of text under its header, from any of the formats that people save."""

import datetime
import itertools
import json
import re
import warnings
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelwright.core.errors import ReelwrightError
from reelwright.core.progress import say
from reelwright.core.settings import DataSettings
from reelwright.sources.lists.headings import header_roles, looks_like_a_file, plain
from reelwright.sources.lists.text import SPACE, Rows, open_text, text_rows
from reelwright.sources.names import INVISIBLE, trimmed

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".lst", ".jsonl", ".ndjson", ".json", ".xlsx", ".xlsm", ".parquet")
_ROWS_TO_SEARCH, _ROWS_AT_ONCE = 50, 200
_MOST_COLUMNS = 2000
_COMMENT_LINES = re.compile(r"^(#|//|```).*", re.MULTILINE)
_TOTALS = {"total", "totals", "sum", "grandtotal"}
_JSON_START = re.compile(r"[^\s\ufeff]")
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


def read_sheet(path: Path, settings: DataSettings, root: str) -> Sheet:
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PK\x03\x04":
            return _sheet(str(path), _workbook_rows(path), settings)
        if start == b"\xd0\xcf\x11\xe0":
            raise ReelwrightError(f"{path}: is an old Excel file, or has a password. Save it as plain .xlsx or CSV.")
        if start == b"PAR1":
            return sheet_of_columns(str(path), _parquet_columns(path))
        with open_text(path, settings.encoding, root) as text:
            first = trimmed(_COMMENT_LINES.sub("", text.read(2000)))[:40]
            text.seek(0)
            if first.startswith("{") or "".join(first.split()).startswith("[{"):
                return _json_sheet(path, _COMMENT_LINES.sub("", text.read()))
            rows, separator = text_rows(path, text)
            return _sheet(str(path), rows, settings, spaced=separator == SPACE)
    except OSError as error:
        raise ReelwrightError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error


def sheet_of_columns(name: str, columns: Mapping[Any, Iterable[Any]], lines: Sequence[int] | None = None) -> Sheet:
    cells = [list(map(_cell, column)) for column in columns.values()]
    if not cells or not cells[0]:
        raise ReelwrightError(f"{name}: the list is empty. Give it a row for each video.")
    if len(set(map(len, cells))) > 1:
        raise ReelwrightError(f"{name}: its columns differ in length. Give each one value for each video.")
    return Sheet(name, list(map(str, columns)), cells, lines or range(1, len(cells[0]) + 1))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return trimmed(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return json.dumps([_cell(part) for part in value])
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None or str(value) in ("nan", "<NA>", "NaT") else str(value)


def _sheet(name: str, numbered: Rows, settings: DataSettings, spaced: bool = False) -> Sheet:
    rows = ((line, cells) for line, raw in numbered if any(cells := [cell.strip(INVISIBLE) for cell in raw]))
    head = list(itertools.islice(rows, _ROWS_TO_SEARCH))
    header, first = _find_header([cells for _, cells in head], settings, spaced)
    if above := first - (header is not None):
        say(f"{name}: the list is read from line {head[above][0]}; what stands above is taken for a title.")
    columns: list[list[str]] = [[] for _ in header or ()]
    lines, shared = array("I"), {"": ""}
    # The header of a second list that was joined on is passed over, and so is a comment.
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
    return cells[0].startswith(("#", "// ", "```")) and not any(map(looks_like_a_file, cells))


def _is_a_total(cells: list[str], above: list[str]) -> bool:
    named = plain(next(filter(None, cells))) in _TOTALS
    return named and any(map(looks_like_a_file, above)) and not any(map(looks_like_a_file, cells))


def _find_header(rows: list[list[str]], settings: DataSettings, spaced: bool) -> tuple[list[str] | None, int]:
    """The header, and the number of the first row of data."""
    first_file = next((n for n, row in enumerate(rows) if any(map(looks_like_a_file, row))), None)
    wanted = {plain(pair.partition("=")[2]) for pair in (settings.columns or "").split(",") if "=" in pair} - {""}

    def fitness(number: int) -> tuple[int, int]:
        row = rows[number]
        return len(header_roles(row)) + 2 * len(wanted & set(map(plain, row))), number

    if first_file is None:  # folders of frames, or ids
        found = [
            n
            for n in range(len(rows))
            if header_roles(rows[n]) & {"path", "youtube_id"} or wanted & set(map(plain, rows[n]))
        ]
        best = max(found, key=lambda n: (fitness(n)[0], -n), default=None)
        if best is None or (spaced and rows[best][-1].isdigit()):
            return None, 0
        return rows[best], best + 1
    width = sum(map(bool, rows[first_file]))
    wide = [n for n in range(first_file) if sum(map(bool, rows[n])) >= min(2, width)]
    if spaced:
        wide = [n for n in wide if 2 * len(header_roles(rows[n])) > len(rows[n]) or wanted]
    best = max(wide, key=fitness, default=None)
    if best is not None and fitness(best)[0]:
        return rows[best], best + 1
    # Rows that name a folder or a file of an unknown kind are data.
    data = [
        n for n in range(first_file) if len(rows[n]) > 1 and any("/" in cell and " " not in cell for cell in rows[n])
    ]
    if data:
        return None, data[0]
    return (rows[best], best + 1) if best is not None else (None, first_file)


def _json_sheet(path: Path, text: str) -> Sheet:
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    for line, record in _json_records(path, text):
        if not isinstance(record, dict):
            raise ReelwrightError(
                f'{path}, line {line}: is no object. Write {{"path": ..., "label": ...}} for each video.'
            )
        for name in record:
            if name not in columns:
                columns[name] = [None] * len(lines)
        if len(columns) > _MOST_COLUMNS:
            raise ReelwrightError(
                f"{path}, line {line}: has over {_MOST_COLUMNS} keys. Write an object for each video."
            )
        for name, column in columns.items():
            column.append(record.get(name))
        lines.append(line)
    return sheet_of_columns(str(path), columns, lines)


def _json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """One object after another, or one array of them."""
    decoder, line, at = json.JSONDecoder(), 1, 0
    while found := _JSON_START.search(text, at):
        line += text.count("\n", at, found.start())
        try:
            value, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            where = f"{path}, line {getattr(error, 'lineno', line)}"
            raise ReelwrightError(f"{where}: is not JSON ({getattr(error, 'msg', error)}). Correct it.") from error
        yield from ((line, record) for record in (value if isinstance(value, list) else [value]))
        line += text.count("\n", found.start(), at)


def _parquet_columns(path: Path) -> dict[str, list[Any]]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            return pyarrow.parquet.read_table(file).to_pydict()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise ReelwrightError(f"{path}: is a damaged Parquet file ({error}). Save it again.") from error


def _workbook_rows(path: Path) -> Rows:
    """Of the one worksheet that names videos."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some writers state them wrongly
                sheets[sheet.title] = [list(map(_cell, row)) for row in sheet.iter_rows(values_only=True)]
    except Exception as error:  # the ZIP and XML readers beneath it raise their own
        raise ReelwrightError(
            f"{path}: is not an Excel workbook that can be read ({error}). Save it as CSV."
        ) from error
    lists = [
        name for name, rows in sheets.items() if any(map(looks_like_a_file, itertools.chain(*rows[:_ROWS_TO_SEARCH])))
    ]
    if len(lists) > 1:
        raise ReelwrightError(f"{path}: the sheets {', '.join(lists)} all name videos. Join them, or save one as CSV.")
    return enumerate(sheets[lists[0]] if lists else next(iter(sheets.values()), []), 1)
