"""Finds the columns that have no role and may be times. Passing over those would label whole recordings."""

import itertools
import re
from collections.abc import Iterator

from reelwright.data.sources.lists.cells import is_a_time, is_bare_number, is_blank_time, seconds_or_none
from reelwright.data.sources.lists.headings import plain, words_of
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.usual_names import BOOKKEEPING, EDGE_WORDS, LENGTHS, MEASUREMENTS, MOMENTS, STRETCHES

_ROWS_TO_JUDGE = 500
_SINCE_1970 = 1e9  # a number this large is a date
_FIGURES = re.compile(r"""[-+.,]?\d[-+\d.,:;/'" TZ]*(?:[^\W\d]{1,5}\.?)?""")
_TIME = r"\d[\d.:]*(?: ?(?:s|ms|min))?"
_RANGE = re.compile(
    rf"""^{_TIME}(?: ?(?:[-\u2013\u2014~;>]+|\.\.|to) ?| ){_TIME}(?:[;,] ?\d.*)?$"""
    rf"""|[\[(][\\"']*{_TIME}[\\"']*, ?[\\"']*{_TIME}[\\"']*[\])]"""
    r"""|\["\[.*\d|\{.*(?i:start|begin|segment|onset|['"](?:t0|from|von)['"])"""
)
"""Such as 0:05-0:09 and [5, 9], or nested JSON."""
_UNIT = re.compile(r"[(\[](s|min|h)[)\]]|_s$", re.IGNORECASE)
_CLOCK_RANGE = re.compile(r"\d:\d\d[\d.:,]*[^\d:]{1,6}\d+:\d\d")
_SPELLED_OUT = re.compile(r"(PT)?\d[^/\\_]*")
_TWO_NUMBERS = re.compile(r"\d[^\d.,]+\d")
_DATE = re.compile(r"(19|20)\d\d[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.](19|20)\d\d")
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])(:[0-5]\d){1,2}")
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


def holds_other_times(column: list[str], heading: str) -> bool:
    """Whether it has times in a form that is not read, such as "from 1 to 4" under the heading "span"."""
    cells = [column[row][:500] for row in filled_rows(column) if not _DATE.search(column[row])]
    if 2 * sum(bool(_CLOCK_RANGE.search(cell)) for cell in cells) > len(cells):
        return True
    if is_measurement(heading):
        return False
    unread = [cell for cell in cells if not is_a_time(cell)]
    if _mentions(heading, STRETCHES):
        return any(map(_TWO_NUMBERS.search, unread))
    is_named = _mentions(heading, MOMENTS) and not _is_a_length(heading)
    return is_named and not holds_figures(column) and any(map(_SPELLED_OUT.fullmatch, unread))


def holds_clock_times(column: list[str]) -> bool:
    """Whether it has times that state their unit, as 1:30 and 90s do."""
    return any(is_a_time(column[row]) and not is_bare_number(column[row]) for row in filled_rows(column))


def is_measurement(heading: str) -> bool:
    """Whether the heading rules out times, as "width" and "frame rate" do. "Frame no" does not."""
    if heading.startswith("p(") or plain(heading).endswith(("rate", "count", "width", "height", "size")):
        return True
    counts = _mentions(heading, "n num") and not _mentions(heading, LENGTHS)
    return (counts or _mentions(heading, MEASUREMENTS)) and not _names_a_moment(heading)


def describes_the_file(heading: str) -> bool:
    return _is_a_length(heading) or _mentions(heading, "width height bytes fps")


def is_bookkeeping(heading: str) -> bool:
    """Whether the heading rules out labels, as "notes" and "x" do."""
    return describes_the_file(heading) or _mentions(heading, BOOKKEEPING)


def _names_a_moment(heading: str) -> bool:
    """Long words also count at the front of a compound, as in "Zeitpunkt"."""
    words = words_of(heading)
    stems = tuple(word for word in MOMENTS.split() if len(word) > 3)
    if words and (words[-1] in EDGE_WORDS.split() or words[0] in ("from", "to") or words in (["at"], ["when"])):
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
    figures = [n for n in figures if n in varying or not (_is_a_length(sheet.heading(n)) or _is_time_of_day(sheet, n))]
    telling = [n for n in figures if n in varying or _tells_of_times(sheet, n)]
    likely = [pair for pair in _pairs(sheet, figures, telling) if not telling or set(pair) & set(telling)]
    return list(likely[0]) if likely else telling[:2] or _misnamed_edges(sheet, unused, paths)


def _misnamed_edges(sheet: Sheet, unused: list[int], paths: list[str]) -> list[int]:
    """Neighbours that rise like a start and an end, though their headings speak of something else.

    They differ between the rows of one video, or are two places along a single axis, as x0 and x1 with no y are.
    """
    columns = sheet.columns
    headings = [plain(sheet.heading(number)) for number in range(len(columns))]
    has_one_axis = not any(re.fullmatch(r"y(\d|min|max)?", heading) for heading in headings)

    def may_be_an_edge(number: int) -> bool:
        on_the_axis = has_one_axis and re.fullmatch(r"(x|idx|index)(\d|min|max)", headings[number])
        return bool(on_the_axis or differs_within_a_video(paths, columns[number]))

    edges = [number for number in unused if holds_figures(columns[number]) and may_be_an_edge(number)]
    pairs = ([a, b] for a, b in itertools.pairwise(edges) if b == a + 1 and are_start_and_end(columns[a], columns[b]))
    return next(pairs, [])


def _is_time_of_day(sheet: Sheet, number: int) -> bool:
    """As the "time" behind a "date" is, which tells when a video was recorded."""
    if not number or plain(sheet.heading(number)) not in ("time", "uhrzeit", "heure", "hora"):
        return False
    dates, times = sheet.columns[number - 1 : number + 1]
    return all(_DATE.match(dates[row]) and _TIME_OF_DAY.fullmatch(times[row]) for row in filled_rows(times))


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
