"""Parses labels and times as people write them in a cell."""

import ast
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.lists.sheet import SAMPLE_ROWS, Sheet
from reelwright.data.sources.names import label_names
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import info

NA_VALUES = {"NA", "NaN", "nan", "#N/A", "NULL"}
"""R, pandas, spreadsheets and databases write an empty cell in these ways."""
_PLURALS = {"labels", "classes", "categories", "tags"}
_NUMBER = r"\d{1,12}(?:[.,]\d*)?|[.,]\d+"
_THOUSANDS = re.compile(r"\d{1,3}([,.' \xa0\u202f])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)")
_TIMECODE = re.compile(r"\d{1,2}:[0-5]\d:[0-5]\d[:;]\d{1,3}")
_UNITS = re.compile(rf"(?:({_NUMBER})\s*h)?\s*(?:({_NUMBER})\s*m(?:in)?)?\s*(?:({_NUMBER})\s*(?:s|secs?|seconds?))?")
_BARE_NUMBER = re.compile(r"[-+\d.,' \xa0\u202f\uff0e]+([eE][-+]?\d+)?")
_BLANK_TIME = re.compile(r"(-1([.,]0*)?|[-\u2013\u2014]|N/A|n/a|None|null)?")
_LABEL_WITH_TIMES = re.compile(
    r"""^(\[")?\{['"]|^\["\[|"\d+\.\d+", "\d+\.\d+"|"""
    r"""\d:\d\d[\d.:]*\s*[-\u2013]\s*\d+:\d\d|"""
    r"""\s\d+[.:]\d[\d.:]*(\s*[-\u2013]\s*|\s+)\d+[.:]\d[\d.:]*[)\]]?(;|$)"""
)
"""This matches a JSON object, a nested list, or a name with two times."""


def parse_labels(sheet: Sheet, index: int, separator: str | None) -> list[tuple[str, ...]]:
    column = sheet.columns[index]
    distinct = dict.fromkeys(column)
    lists = {} if separator == "none" else _bracketed_lists(distinct)
    if separator is None:
        if all(re.fullmatch(r"\d+,0+|", cell) for cell in distinct):  # 1.0 with a decimal comma
            return [(cell.partition(",")[0],) if cell else () for cell in column]
        if with_times := next(filter(_LABEL_WITH_TIMES.search, distinct), None):
            raise ReelwrightError(
                f"{sheet.where(column.index(with_times))}: the label {with_times[:80]!r} seems to hold times. "
                "Give each clip a row of path,start,end,label. If it is only a name, give --label-separator none."
            )
        separator = _label_separator(sheet, index, [cell for cell in distinct if cell not in lists])
    labels = {cell: label_names(lists[cell] if cell in lists else _split_labels(cell, separator)) for cell in distinct}
    return list(map(labels.__getitem__, column))


def _bracketed_lists(cells: Collection[str]) -> dict[str, list[Any]]:
    """Parse the cells that are lists, as JSON, pandas and NumPy write them. `[laughs]` is a name, and no list."""
    inner = {cell: cell[1:-1] for cell in cells if cell.startswith("[") and cell.endswith("]")}
    bare = {cell: text.split(",") for cell, text in inner.items() if not set(text) & set("[]")}
    found: dict[str, list[Any]] = bare if any(len(parts) > 1 for parts in bare.values()) else {}
    for cell, text in inner.items():
        if re.fullmatch(r"[-\d. ]*", text):
            found[cell] = text.split()
        elif text.startswith(("'", '"')):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                found[cell] = list(ast.literal_eval(cell.replace("' '", "', '")))
    return found


def _split_labels(cell: str, separator: str) -> list[str]:
    if separator == "none":
        return [cell]
    if cell in NA_VALUES:
        return []
    return cell.split(separator) if separator else [cell]


def _label_separator(sheet: Sheet, index: int, cells: list[str]) -> str:
    plural = heading_key(sheet.heading(index)) in _PLURALS
    if cells and all(re.fullmatch(r"[\d ]*", cell) for cell in cells):
        return " "
    for separator in ";|,":
        if not (joined := [cell for cell in cells if separator in cell]):
            continue
        if separator != "," or plural:
            info(f"{sheet.name}: {joined[0]!r} is read as several labels. If it is one, give --label-separator none.")
            return separator
        # A comma may well be part of one name, unless its parts are labels elsewhere too.
        parts = [part.strip() for cell in joined for part in cell.split(separator)]
        if len(set(parts)) < len(parts) or set(parts) & set(cells):
            raise ReelwrightError(
                f"{sheet.where(sheet.columns[index].index(joined[0]))}: {joined[0]!r} may be one label or several. "
                "Give --label-separator , or --label-separator none."
            )
    return ""


def parse_seconds(cell: str) -> float | None:
    """Parse a time such as 83.5, 83,5, 1:23.5, 0:01:23.5 or 1m 23.5s. Return None for anything else."""
    parts: tuple[str | None, ...] = ()
    cell = cell.removeprefix("0 days ")  # pandas
    if not cell.isascii():  # full-width digits
        cell = unicodedata.normalize("NFKC", cell)
    if cell.endswith("ms") and re.fullmatch(r"\d{1,12}(\.\d+)? ?", cell[:-2]):
        return float(cell[:-2]) / 1000
    if grouped := _THOUSANDS.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    if re.fullmatch(rf"\+?(?:{_NUMBER})(?:[eE][-+]?\d\d?)?", cell):
        parts = (None, None, cell)
    elif cell and (found := _CLOCK.fullmatch(cell) or _UNITS.fullmatch(cell)):
        parts = found.groups()
    values = [float((part or "0").replace(",", ".")) for part in parts]
    return values[0] * 3600 + values[1] * 60 + values[2] if values else None


def is_blank_time(cell: str) -> bool:
    """Return whether the cell is one of the ways to write that a row has no time, such as -1."""
    return cell in NA_VALUES or bool(_BLANK_TIME.fullmatch(cell))


def is_time(cell: str) -> bool:
    return parse_seconds(cell) is not None or bool(_TIMECODE.fullmatch(cell))


def is_bare_number(cell: str) -> bool:
    return bool(_BARE_NUMBER.fullmatch(cell))


def parse_times(sheet: Sheet, index: int, row_fps: Callable[[int], float], default: float, scale: float) -> list[float]:
    """Parse a column of times. `scale` multiplies numbers with no unit, and `row_fps` is called only for timecodes."""
    column = sheet.columns[index]
    comma_is_decimal = any(
        re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", cell) for cells in sheet.columns for cell in cells[:SAMPLE_ROWS]
    )
    times = []
    for row, cell in enumerate(column):
        if not comma_is_decimal and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise ReelwrightError(
                f"{sheet.where(row)}: the time {cell!r} may be {cell.replace(',', '.')} or {cell.replace(',', '')}. "
                "Write it in one of those ways."
            )
        value = default if is_blank_time(cell) else parse_seconds(cell)
        if value is None and _TIMECODE.fullmatch(cell):
            value = timecode_seconds(cell, row_fps(row), drop_frame=";" in cell)
        if value is None:
            raise ReelwrightError(f"{sheet.where(row)}: {cell!r} is not a time. Write seconds (83.5) or 0:01:23.5.")
        times.append(value if scale == 1 or not is_bare_number(cell) else round(value * scale, 9))
    return times


def timecode_seconds(timecode: str, fps: float, drop_frame: bool) -> float:
    """Convert hh:mm:ss:ff to seconds. A drop-frame timecode skips some frame numbers in nine of ten minutes."""
    hours, minutes, seconds, frames = map(int, re.split("[:;]", timecode))
    minutes += 60 * hours
    nominal_fps = max(1, round(fps))
    dropped = round(nominal_fps / 15) * (minutes - minutes // 10) if drop_frame else 0
    return ((minutes * 60 + seconds) * nominal_fps + frames - dropped) / fps
