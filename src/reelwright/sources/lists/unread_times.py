"""Finds the columns that have no role and may be times. Passing over those would label whole recordings."""

import itertools
import re
from collections.abc import Iterator

from reelwright.sources.lists.cells import is_a_time, is_bare_number, is_blank_time, seconds_or_none
from reelwright.sources.lists.headings import plain, words_of
from reelwright.sources.lists.sheet import Sheet
from reelwright.sources.usual_names import EDGE_WORDS, LENGTHS, MEASUREMENTS, MOMENTS

_ROWS_TO_JUDGE = 500
_SINCE_1970 = 1e9  # a number this large is a date
_FIGURES = re.compile(r"""[-+.,]?\d[-+\d.,:;/'" TZ]*(?:[^\W\d]{1,5}\.?)?""")
_TIME = r"\d[\d.:]*(?: ?(?:s|ms|min))?"
_RANGE = re.compile(
    rf"""^{_TIME}(?: ?(?:[-\u2013\u2014~;>]+|\.\.|to) ?| ){_TIME}(?:[;,] ?\d.*)?$"""
    rf"""|[\[(][\\"']*{_TIME}[\\"']*, ?[\\"']*{_TIME}[\\"']*[\])]"""
    r"""|\["\[.*\d|\{.*(?i:start|begin|segment|onset)"""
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


def holds_ranges(column: list[str], heading: str = "") -> bool:
    """Whether most of its cells hold a start and an end together."""
    cells = [column[row][:500] for row in filled_rows(column) if column[row] != "[]"]
    nested = ("{", "[") if _names_a_moment(heading) else ()
    ranges = [cell for cell in cells if cell.startswith(nested) or (_RANGE.search(cell) and not _MONTH.fullmatch(cell))]
    return 2 * len(ranges) > len(cells)


def holds_clock_times(column: list[str]) -> bool:
    """Whether it has times that state their unit, as 1:30 and 90s do."""
    return any(is_a_time(column[row]) and not is_bare_number(column[row]) for row in filled_rows(column))


def is_measurement(heading: str) -> bool:
    """Whether the heading rules out times, as "width" and "frame rate" do. "Frame no" does not."""
    if heading.startswith("p(") or plain(heading).endswith(("rate", "count", "width", "height", "size")):
        return True
    counts = _mentions(heading, "n num") and not _mentions(heading, LENGTHS)
    return (counts or _mentions(heading, MEASUREMENTS)) and not _names_a_moment(heading)


def _names_a_moment(heading: str) -> bool:
    """Long words also count at the front of a compound, as in "Zeitpunkt"."""
    words = words_of(heading)
    stems = tuple(word for word in MOMENTS.split() if len(word) > 3)
    if words and words[-1] in EDGE_WORDS.split():
        return True
    return _mentions(heading, MOMENTS) or any(word.startswith(stems) for word in words)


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
    figures = figure_columns(sheet, unused)
    varying = [n for n in figures if differs_within_a_video(paths, sheet.columns[n])]
    figures = [n for n in figures if n in varying or not _is_a_length(sheet.heading(n))]
    telling = [n for n in figures if n in varying or _tells_of_times(sheet, n)]
    likely = [pair for pair in _pairs(sheet, figures, telling) if not telling or set(pair) & set(telling)]
    return list(likely[0]) if likely else telling[:2]


def figure_columns(sheet: Sheet, numbers: list[int]) -> list[int]:
    """Those of the columns that hold figures, under a heading that does not rule out times."""
    return [n for n in numbers if not is_measurement(sheet.heading(n)) and holds_figures(sheet.columns[n])]


def _pairs(sheet: Sheet, figures: list[int], telling: list[int]) -> Iterator[tuple[int, int]]:
    """First those that could be a start and an end, and then neighbours that could be a start and a length."""
    for first, second in (*itertools.permutations(telling[:6], 2), *itertools.pairwise(figures)):
        if are_start_and_end(sheet.columns[first], sheet.columns[second]):
            yield first, second
    for first, second in itertools.pairwise(figures):
        starts, lengths = (_seconds(sheet.columns[number]) for number in (first, second))
        # A length is never zero, and marks and shares never pass one.
        fit = bool(starts and lengths) and min(lengths) > 0 and max(lengths) > 1
        if second == first + 1 and (fit or not (starts or lengths)):  # or both are written in a way that is not read
            yield first, second


def _seconds(column: list[str]) -> list[float]:
    """Its first values that can be times within a video."""
    values = (seconds_or_none(column[row]) for row in filled_rows(column))
    return [value for value in values if value is not None and value < _SINCE_1970]


def _tells_of_times(sheet: Sheet, number: int) -> bool:
    heading = sheet.heading(number)
    named = _names_a_moment(heading) or bool(_UNIT.search(heading))
    return (named and bool(_seconds(sheet.columns[number]))) or holds_clock_times(sheet.columns[number])


def _is_a_length(heading: str) -> bool:
    """As "duration" and "total frames" are, and "start frames" is not."""
    of_the_whole = f"{LENGTHS} n num number total video clip".split()
    if not _mentions(heading, LENGTHS) or _mentions(heading, EDGE_WORDS):
        return False
    return words_of(heading)[0] in of_the_whole
