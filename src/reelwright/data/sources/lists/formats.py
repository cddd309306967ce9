"""Reads the lists that are not plain text: JSON, Parquet and Excel."""

import datetime
import itertools
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelwright.data.sources.lists.text import Rows
from reelwright.data.sources.names import decode_bytes, is_media_name, strip_invisible
from reelwright.io.errors import ReelwrightError

_JSON_START = re.compile(r"[^\s\ufeff]")
HEADER_SEARCH_ROWS = 50


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return strip_invisible(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return json.dumps([cell_text(part) for part in value], ensure_ascii=False)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, bytes):
        return decode_bytes(value)
    return "" if value is None or str(value) in ("nan", "<NA>", "NaT") else str(value)


def _records_in(value: Any) -> list[Any]:
    """Unpack a JSON value that is a record, or holds them: in a list, by file name, under a key, or by column."""
    if not isinstance(value, dict) or not value:
        return value if isinstance(value, list) else [value]
    if all(map(is_media_name, value)):
        return [_record_for(path, fields) for path, fields in value.items()]
    parts = value.values()
    if any(isinstance(part, str) and is_media_name(part) for part in parts):
        return [value]
    nested = list(filter(_is_record_list, parts))
    if len(nested) == 1:
        return nested[0]
    return _columns_to_records(value) if all(isinstance(part, dict | list) for part in parts) else [value]


def _record_for(path: str, fields: Any) -> dict[str, Any]:
    return {"path": path} | (fields if isinstance(fields, dict) else {"label": fields})


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _columns_to_records(table: dict[str, Any]) -> list[dict[str, Any]]:
    columns = {name: part if isinstance(part, dict) else dict(enumerate(part)) for name, part in table.items()}
    rows = dict.fromkeys(row for column in columns.values() for row in column)
    return [{name: column.get(row) for name, column in columns.items()} for row in rows]


def json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yield each record with its line number, from consecutive JSON objects or from one array of them."""
    decoder = json.JSONDecoder()
    line = 1
    position = 0
    while found := _JSON_START.search(text, position):
        line += text.count("\n", position, found.start())
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            where = f"{path}, line {getattr(error, 'lineno', line)}"
            raise ReelwrightError(f"{where}: is not JSON ({getattr(error, 'msg', error)}). Correct it.") from error
        yield from ((line, record) for record in _records_in(value))
        line += text.count("\n", found.start(), position)


def parquet_columns(path: Path) -> dict[str, list[Any]]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            return pyarrow.parquet.read_table(file).to_pydict()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise ReelwrightError(f"{path}: is a damaged Parquet file ({error}). Save it again.") from error


def workbook_sheets(path: Path, max_rows: int | None = None) -> dict[str, list[list[str]]]:
    """Return the rows of each worksheet, by its title."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some writers state them wrongly
                rows = itertools.islice(sheet.iter_rows(values_only=True), max_rows)
                sheets[sheet.title] = [list(map(cell_text, row)) for row in rows]
    except Exception as error:  # the ZIP and XML readers beneath it raise their own
        raise ReelwrightError(
            f"{path}: is not an Excel workbook that can be read ({error}). Save it as CSV."
        ) from error
    return sheets


def workbook_rows(path: Path) -> Rows:
    """Return the rows of the one worksheet that names videos."""
    sheets = workbook_sheets(path)
    lists = [
        name for name, rows in sheets.items() if any(map(is_media_name, itertools.chain(*rows[:HEADER_SEARCH_ROWS])))
    ]
    if len(lists) > 1:
        raise ReelwrightError(f"{path}: the sheets {', '.join(lists)} all name videos. Join them, or save one as CSV.")
    return enumerate(sheets[lists[0]] if lists else next(iter(sheets.values()), []), 1)
