"""Finds the columns that have no role and may be times. Passing over those would label whole recordings."""

import itertools
import re

from reelwright.sources.lists.cells import is_a_time, is_bare_number, is_blank_time, seconds_or_none
from reelwright.sources.lists.headings import words_of
from reelwright.sources.lists.sheet import Sheet
from reelwright.sources.usual_names import LENGTHS, MEASUREMENTS, MOMENTS

_ROWS_TO_JUDGE = 500
_SINCE_1970 = 1e9  # a number this large is a date
_FIGURES = re.compile(r"[-+\d.,:;/ TZ]*\d[-+\d.,:;/ TZ]*")
_TIME = r"\d[\d.:]*(?: ?(?:s|ms|min))?"
_RANGE = re.compile(
    rf"""^{_TIME}(?: ?(?:[-\u2013\u2014~;>]+|\.\.|to) ?| ){_TIME}(?:[;,] ?\d.*)?$"""
    rf"""|[\[(][\\"']*{_TIME}[\\"']*, ?[\\"']*{_TIME}[\\"']*[\])]"""
    r"""|\["\[.*\d|\{.*(?i:start|begin|segment|time|frame|onset)"""
)
"""Such as 0:05-0:09 and [5, 9], or nested JSON."""
_UNIT = re.compile(r"[(\[](s|min|h)[)\]]|_s$", re.IGNORECASE)
_MONTH = re.compile(r"(19|20)\d\d-[01]\d")


def filled_rows(column: list[str]) -> list[int]:
    """The first rows that have a value."""
    return list(itertools.islice((row for row, cell in enumerate(column) if not is_blank_time(cell)), _ROWS_TO_JUDGE))


def holds_figures(column: list[str]) -> bool:
    """Whether most of its values are numbers, times or dates."""
    cells = [column[row] for row in filled_rows(column)]
    return 2 * sum(bool(_FIGURES.fullmatch(cell)) or is_a_time(cell) for cell in cells) > len(cells)


def holds_ranges(column: list[str]) -> bool:
    cells = [column[row][:500] for row in filled_rows(column) if column[row] != "[]"]
    return 2 * sum(bool(_RANGE.search(cell)) and not _MONTH.fullmatch(cell) for cell in cells) > len(cells)


def holds_clock_times(column: list[str]) -> bool:
    """Whether it has times that state their unit, as 1:30 and 90s do."""
    return any(is_a_time(column[row]) and not is_bare_number(column[row]) for row in filled_rows(column))


def is_measurement(heading: str) -> bool:
    """Whether the heading rules out times, as "width" and "frame rate" do. "Frame no" does not."""
    if heading.startswith("p(") or _mentions(heading, "rate count width height size"):
        return True
    return _mentions(heading, MEASUREMENTS) and not _mentions(heading, MOMENTS)


def _mentions(heading: str, words: str) -> bool:
    return not set(words_of(heading)).isdisjoint(words.split())


def are_start_and_end(starts: list[str], ends: list[str]) -> bool:
    """Whether the second is the later in most rows, and the earlier in no more than a slip of the pen explains."""
    pairs = [(seconds_or_none(starts[row]), seconds_or_none(ends[row])) for row in filled_rows(ends)]
    lengths = [end - start for start, end in pairs if start is not None and end is not None]
    later = sum(length > 0 for length in lengths)
    return 2 * later >= len(pairs) > 0 and 5 * sum(length < 0 for length in lengths) <= len(lengths)


def differs_within_a_video(paths: list[str], column: list[str]) -> bool:
    """Rows of one video that differ in a number most likely describe parts of it."""
    return len(set(zip(paths, column, strict=True))) > len(set(paths))


def may_be_times(sheet: Sheet, unused: list[int], paths: list[str]) -> list[int]:
    """The one or two columns that look most like times, as a start and its end or length. Empty if none does."""
    figures = [n for n in unused if not is_measurement(sheet.heading(n)) and holds_figures(sheet.columns[n])]
    varying = [n for n in figures if differs_within_a_video(paths, sheet.columns[n])]
    figures = [n for n in figures if n in varying or not _is_a_length_or_a_date(sheet, n)]
    telling = [n for n in figures if n in varying or _tells_of_times(sheet, n)]
    neighbours = [(a, b) for a, b in itertools.pairwise(figures) if b == a + 1 and _may_be_a_length(sheet.columns[b])]
    pairs = [*itertools.permutations(telling[:6], 2), *itertools.pairwise(figures)]
    ordered = [(a, b) for a, b in pairs if are_start_and_end(sheet.columns[a], sheet.columns[b])]
    likely = [pair for pair in (*ordered, *neighbours) if not telling or set(pair) & set(telling)]
    return list(likely[0]) if likely else telling[:2]


def _tells_of_times(sheet: Sheet, number: int) -> bool:
    heading = sheet.heading(number)
    return _mentions(heading, MOMENTS) or bool(_UNIT.search(heading)) or holds_clock_times(sheet.columns[number])


def _may_be_a_length(column: list[str]) -> bool:
    """A length is never zero, and marks and shares never pass one."""
    lengths = [seconds_or_none(column[row]) or 0 for row in filled_rows(column)]
    return min(lengths) > 0 and max(lengths) > 1


def _is_a_length_or_a_date(sheet: Sheet, number: int) -> bool:
    heading = sheet.heading(number)
    if _mentions(heading, LENGTHS) and not _mentions(heading, "start begin end stop from to first last"):
        return words_of(heading)[0] in f"{LENGTHS} n num number total video clip".split()
    column = sheet.columns[number]
    cells = [column[row] for row in filled_rows(column)]
    return not any(is_a_time(cell) and (seconds_or_none(cell) or 0) < _SINCE_1970 for cell in cells)
