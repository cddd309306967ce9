"""Which columns of ELAN's text export hold the times, and how they are spelt."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reelwright.data.sources.exports.table import Row
from reelwright.data.sources.lists.cells import seconds_or_none
from reelwright.io.errors import ReelwrightError
from reelwright.media.excerpt import Span

_RATES = {"pal": 25.0, "pal50": 50.0, "pal50fps": 50.0, "ntsc": 30000 / 1001}
_BEST_FIRST = ("ssmsec", "msec", "hhmmssms", *_RATES, "timecode")
_AS_WRITTEN = ("hhmmssms", "ssmsec", "msec", "timecode")
_HEADING = re.compile(r"(.+?)(hhmmssms|ssmsec|msec|pal|pal50|pal50fps|ntsc)")
_EDGES = ("begintime", "endtime", "duration")
_TIMECODE = re.compile(r"(\d+):(\d\d):(\d\d)[:;](\d\d)")
_CLOCK = re.compile(r"\d\d:\d\d:\d\d\.\d+")
_ROUNDING_SECONDS = 0.11  # a spreadsheet shows a clock's time to a tenth of a second
_MOST_LEADING_CELLS = 3


@dataclass(frozen=True)
class TimeColumns:
    spelling: str
    begin: int | None
    end: int | None
    duration: int | None
    taken: Sequence[int]
    """All the columns of times, in whichever spelling."""

    def span(self, row: Row) -> Span:
        if self.begin is None:
            end = self._seconds(row, self.end)
            return Span(round(end - self._seconds(row, self.duration), 6), end)
        begin = self._seconds(row, self.begin)
        if self.end is None:
            return Span(begin, round(begin + self._seconds(row, self.duration), 6))
        return Span(begin, self._seconds(row, self.end))

    def _seconds(self, row: Row, column: int | None) -> float:
        if self.spelling == "timecode":
            raise ReelwrightError(
                f"{row.where}: ELAN's timecode does not say whether it is PAL or NTSC. "
                "Export the times as ss.msec, or give the .eaf file."
            )
        if (seconds := _seconds_or_none(row.cell(column), self.spelling)) is None:
            raise ReelwrightError(
                f"{row.where}: {row.cell(column)!r} is not a time as the other rows write it. Correct it."
            )
        return seconds


def _seconds_or_none(cell: str, spelling: str) -> float | None:
    if spelling == "msec":
        grouped = re.fullmatch(r"[1-9]\d{0,2}([^\w:]\d{3})+", cell)
        milliseconds = seconds_or_none(re.sub(r"\D", "", cell) if grouped else cell)
        return milliseconds / 1000 if milliseconds is not None and milliseconds.is_integer() else None
    if spelling in ("ssmsec", "hhmmssms"):
        return seconds_or_none(cell)
    if not (code := _TIMECODE.fullmatch(cell)):
        return None
    hours, minutes, seconds, frames = map(int, code.groups())
    minutes += 60 * hours
    rate = _RATES.get(spelling, 25)
    dropped = 2 * (minutes - minutes // 10) if spelling == "ntsc" else 0
    return ((minutes * 60 + seconds) * round(rate) + frames - dropped) / rate


def by_headings(header: Row) -> TimeColumns | None:
    """Read headings such as Begin Time - ss.msec. ELAN translates the first part, and keeps their order."""
    found = {n: match.groups() for n, name in enumerate(header.names) if (match := _HEADING.fullmatch(name))}
    found = {n: parts for n, parts in found.items() if parts[0] in _EDGES or " - " in header.cells[n]}
    for spelling in _BEST_FIRST:
        columns = [n for n, parts in found.items() if parts[1] == spelling]
        edges = [found[n][0] for n in columns]
        if set(edges) <= set(_EDGES) and len(set(edges)) == len(edges) > 1:
            begin, end, duration = map(dict(zip(edges, columns, strict=True)).get, _EDGES)
            return TimeColumns(spelling, begin, end, duration, list(found))
        if len(columns) > 1:
            return TimeColumns(spelling, columns[0], columns[1], None, list(found))
    return None


def by_content(rows: Sequence[Row]) -> TimeColumns | None:
    """Find the begin, the end and perhaps the duration, each in one or more spellings that agree."""

    def rank(layout: tuple[range, Sequence[str]]) -> tuple[int, int, bool, int, bool]:
        """A participant or an annotation may be a number too, but repeats where a time does not."""
        taken, spellings = layout
        distinct = len({(column, row.cell(column)) for row in rows for column in taken})
        has_values = any(row.cell(taken.stop) for row in rows)
        return len(taken), distinct, has_values, taken.start, ("msec" in spellings) == _are_milliseconds(rows, taken)

    fitting = [layout for layout in _layouts() if 2 * sum(_fits(row, *layout) for row in rows) > len(rows)]
    if not fitting:
        return None
    taken, spellings = max(fitting, key=rank)
    best = min(spellings, key=_BEST_FIRST.index)
    begin, end, *duration = taken[spellings.index(best) :: len(spellings)]
    return TimeColumns(best, begin, end, duration[0] if duration else None, taken)


def _are_milliseconds(rows: Sequence[Row], taken: range) -> bool:
    """Whole numbers are, unless they are so close together that they must be whole seconds."""
    times = [[seconds_or_none("".join(row.cell(column).split())) or 0.0 for column in taken] for row in rows]
    return all(time.is_integer() for row in times for time in row) and any(row[1] - row[0] >= 100 for row in times)


def _layouts() -> Iterator[tuple[range, Sequence[str]]]:
    for first, count, edges in itertools.product(range(_MOST_LEADING_CELLS + 1), range(1, 5), (2, 3)):
        for spellings in itertools.combinations(_AS_WRITTEN, count):
            yield range(first, first + count * edges), spellings


def _fits(row: Row, taken: range, spellings: Sequence[str]) -> bool:
    if _CLOCK.fullmatch(row.cell(taken.stop)):  # the times go on
        return False
    edges = []
    for first in taken[:: len(spellings)]:
        times = []
        for column, spelling in enumerate(spellings, first):
            cell = row.cell(column)
            seconds = _seconds_or_none(cell, spelling)
            if seconds is None or (":" in cell) != (spelling in ("hhmmssms", "timecode")):
                return False
            times.append(seconds)
        exact = times[:-1] if spellings[-1] == "timecode" and times[1:] else times
        if max(exact) - min(exact) > _ROUNDING_SECONDS:
            return False
        edges.append(exact[-1])
    begin, end, *duration = edges
    slack = {"msec": 0.0005, "timecode": 1}.get(spellings[0], _ROUNDING_SECONDS)
    return begin <= end and all(abs(end - begin - one) <= slack for one in duration)
