"""Finds which columns of ELAN's text export hold the times, and in which format."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reelwright.data.sources.exports.table import Row
from reelwright.data.sources.lists.cells import parse_seconds, timecode_seconds
from reelwright.io.errors import ReelwrightError
from reelwright.media.subclip import Span

_RATES = {"pal": 25.0, "pal50": 50.0, "pal50fps": 50.0, "ntsc": 30000 / 1001}
_FORMATS_BY_PRECISION = ("ssmsec", "msec", "hhmmssms", *_RATES, "timecode")
_FORMATS_IN_FILE_ORDER = ("hhmmssms", "ssmsec", "msec", "timecode")
_HEADING = re.compile(r"(.+?)(hhmmssms|ssmsec|msec|pal|pal50|pal50fps|ntsc)")
_EDGES = ("begintime", "endtime", "duration")
_TIMECODE = re.compile(r"\d+:\d\d:\d\d[:;]\d\d")
_CLOCK = re.compile(r"\d\d:\d\d:\d\d\.\d+")
_ROUNDING_SECONDS = 0.11  # a spreadsheet shows a clock's time to a tenth of a second
_MAX_LEADING_CELLS = 3


@dataclass(frozen=True)
class TimeColumns:
    time_format: str
    begin: int | None
    end: int | None
    duration: int | None
    columns: Sequence[int]
    """These are all the columns of times, in whichever format."""

    def span(self, row: Row) -> Span:
        if self.begin is None:
            end = self._seconds(row, self.end)
            return Span(round(end - self._seconds(row, self.duration), 6), end)
        begin = self._seconds(row, self.begin)
        if self.end is None:
            return Span(begin, round(begin + self._seconds(row, self.duration), 6))
        return Span(begin, self._seconds(row, self.end))

    def _seconds(self, row: Row, column: int | None) -> float:
        if self.time_format == "timecode":
            raise ReelwrightError(
                f"{row.where}: ELAN's timecode does not say whether it is PAL or NTSC. "
                "Export the times as ss.msec, or give the .eaf file."
            )
        seconds = _parse_time(row.cell(column), self.time_format)
        if seconds is None:
            raise ReelwrightError(
                f"{row.where}: {row.cell(column)!r} is not a time as the other rows write it. Correct it."
            )
        return seconds


def _parse_time(cell: str, time_format: str) -> float | None:
    if time_format == "msec":
        grouped = re.fullmatch(r"[1-9]\d{0,2}([^\w:]\d{3})+", cell)
        milliseconds = parse_seconds(re.sub(r"\D", "", cell) if grouped else cell)
        return milliseconds / 1000 if milliseconds is not None and milliseconds.is_integer() else None
    if time_format in ("ssmsec", "hhmmssms"):
        return parse_seconds(cell)
    if not _TIMECODE.fullmatch(cell):
        return None
    return timecode_seconds(cell, _RATES.get(time_format, 25), drop_frame=time_format == "ntsc")


def times_from_header(header: Row) -> TimeColumns | None:
    """Read headings such as Begin Time - ss.msec. ELAN translates the first part, and keeps their order."""
    found = {n: match.groups() for n, name in enumerate(header.names) if (match := _HEADING.fullmatch(name))}
    found = {n: parts for n, parts in found.items() if parts[0] in _EDGES or " - " in header.cells[n]}
    for time_format in _FORMATS_BY_PRECISION:
        matching = [n for n, parts in found.items() if parts[1] == time_format]
        edges = [found[n][0] for n in matching]
        if set(edges) <= set(_EDGES) and len(set(edges)) == len(edges) > 1:
            begin, end, duration = map(dict(zip(edges, matching, strict=True)).get, _EDGES)
            return TimeColumns(time_format, begin, end, duration, list(found))
        if len(matching) > 1:
            return TimeColumns(time_format, matching[0], matching[1], None, list(found))
    return None


def infer_times(rows: Sequence[Row]) -> TimeColumns | None:
    """Find the begin, the end and perhaps the duration, each in one or more formats that agree."""

    def rank(layout: tuple[range, Sequence[str]]) -> tuple[int, int, bool, int, bool]:
        """Prefer wide and varied columns. A participant or an annotation may be a number too, but it repeats."""
        columns, formats = layout
        distinct = len({(column, row.cell(column)) for row in rows for column in columns})
        has_values = any(row.cell(columns.stop) for row in rows)
        return (
            len(columns),
            distinct,
            has_values,
            columns.start,
            ("msec" in formats) == _are_milliseconds(rows, columns),
        )

    fitting = [layout for layout in _layouts() if 2 * sum(_fits(row, *layout) for row in rows) > len(rows)]
    if not fitting:
        return None
    columns, formats = max(fitting, key=rank)
    best = min(formats, key=_FORMATS_BY_PRECISION.index)
    begin, end, *duration = columns[formats.index(best) :: len(formats)]
    return TimeColumns(best, begin, end, duration[0] if duration else None, columns)


def _are_milliseconds(rows: Sequence[Row], columns: range) -> bool:
    """Return whether the times are whole numbers that lie too far apart to be whole seconds."""
    times = [[parse_seconds("".join(row.cell(column).split())) or 0.0 for column in columns] for row in rows]
    return all(time.is_integer() for row in times for time in row) and any(row[1] - row[0] >= 100 for row in times)


def _layouts() -> Iterator[tuple[range, Sequence[str]]]:
    for first, count, edges in itertools.product(range(_MAX_LEADING_CELLS + 1), range(1, 5), (2, 3)):
        for formats in itertools.combinations(_FORMATS_IN_FILE_ORDER, count):
            yield range(first, first + count * edges), formats


def _fits(row: Row, columns: range, formats: Sequence[str]) -> bool:
    if _CLOCK.fullmatch(row.cell(columns.stop)):  # the times go on
        return False
    edges = []
    for first in columns[:: len(formats)]:
        times = []
        for column, time_format in enumerate(formats, first):
            cell = row.cell(column)
            seconds = _parse_time(cell, time_format)
            if seconds is None or (":" in cell) != (time_format in ("hhmmssms", "timecode")):
                return False
            times.append(seconds)
        exact = times[:-1] if formats[-1] == "timecode" and times[1:] else times
        if max(exact) - min(exact) > _ROUNDING_SECONDS:
            return False
        edges.append(exact[-1])
    begin, end, *duration = edges
    tolerance = {"msec": 0.0005, "timecode": 1}.get(formats[0], _ROUNDING_SECONDS)
    return begin <= end and all(abs(end - begin - length) <= tolerance for length in duration)
