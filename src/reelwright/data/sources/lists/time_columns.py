"""Finds the columns that have no role and may be times. Ignoring those would label whole recordings."""

import itertools
import re
from collections.abc import Iterator

from reelwright.data.sources.aliases import (
    EDGE_WORDS,
    INTERVAL_WORDS,
    LENGTH_WORDS,
    MEASUREMENT_WORDS,
    METADATA_WORDS,
    TIME_WORDS,
)
from reelwright.data.sources.lists.cells import is_bare_number, is_blank_time, is_time, parse_seconds
from reelwright.data.sources.lists.headings import heading_key, heading_words
from reelwright.data.sources.lists.sheet import SAMPLE_ROWS, Sheet

_MIN_UNIX_TIME = 1e9  # a number this large is a date
_NUMERIC = re.compile(r"""[-+.,]?\d[-+\d.,:;/'" TZ]*(?:[^\W\d]{1,5}\.?)?""")
_TIME = r"\d[\d.:]*(?: ?(?:s|ms|min))?"
_RANGE = re.compile(
    rf"""^{_TIME}(?: ?(?:[-\u2013\u2014~;>]+|\.\.|to) ?| ){_TIME}(?:[;,] ?\d.*)?$"""
    rf"""|[\[(][\\"']*{_TIME}[\\"']*, ?[\\"']*{_TIME}[\\"']*[\])]"""
    r"""|\["\[.*\d|\{.*(?i:start|begin|segment|onset|['"](?:t0|from|von)['"])"""
)
"""This matches ranges such as 0:05-0:09 and [5, 9], and nested JSON."""
_UNIT = re.compile(r"[(\[](s|min|h)[)\]]|_s$", re.IGNORECASE)
_CLOCK_RANGE = re.compile(r"\d:\d\d[\d.:,]*[^\d:]{1,6}\d+:\d\d")
_SPELLED_OUT = re.compile(r"(PT)?\d[^/\\_]*")
_TWO_NUMBERS = re.compile(r"\d[^\d.,]+\d")
_DATE = re.compile(r"(19|20)\d\d[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.](19|20)\d\d")
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])(:[0-5]\d){1,2}")
_MONTH = re.compile(r"(19|20)\d\d-[01]\d")


def filled_rows(column: list[str]) -> list[int]:
    """Return the indices of the first rows that have a value."""
    return list(itertools.islice((row for row, cell in enumerate(column) if not is_blank_time(cell)), SAMPLE_ROWS))


def is_numeric(column: list[str]) -> bool:
    """Return whether most of the column's values are numbers, times or dates."""
    cells = [column[row] for row in filled_rows(column)]
    return 2 * sum(bool(_NUMERIC.fullmatch(cell)) or is_time(cell) for cell in cells) > len(cells)


def holds_ranges(column: list[str], heading: str = "") -> bool:
    """Return whether most of the column's cells hold a start and an end together."""
    cells = [column[row][:500] for row in filled_rows(column) if column[row] != "[]"]
    nested = ("{", "[") if _is_time_heading(heading) else ()
    ranges = [cell for cell in cells if cell.startswith(nested) or (_RANGE.search(cell) and not _MONTH.fullmatch(cell))]
    return 2 * len(ranges) > len(cells)


def holds_unparsed_times(column: list[str], heading: str) -> bool:
    """Return whether the column has times in a form that is not read, such as "from 1 to 4" under "span"."""
    cells = [column[row][:500] for row in filled_rows(column) if not _DATE.search(column[row])]
    if 2 * sum(bool(_CLOCK_RANGE.search(cell)) for cell in cells) > len(cells):
        return True
    if is_measurement(heading):
        return False
    unparsed = [cell for cell in cells if not is_time(cell)]
    if _mentions(heading, INTERVAL_WORDS):
        return any(map(_TWO_NUMBERS.search, unparsed))
    is_named = _mentions(heading, TIME_WORDS) and not _is_length_heading(heading)
    return is_named and not is_numeric(column) and any(map(_SPELLED_OUT.fullmatch, unparsed))


def holds_clock_times(column: list[str]) -> bool:
    """Return whether the column has times that state their unit, as 1:30 and 90s do."""
    return any(is_time(column[row]) and not is_bare_number(column[row]) for row in filled_rows(column))


def is_measurement(heading: str) -> bool:
    """Return whether the heading rules out times, as "width" and "frame rate" do. "Frame no" does not."""
    if heading.startswith("p(") or heading_key(heading).endswith(("rate", "count", "width", "height", "size")):
        return True
    counts = _mentions(heading, "n num") and not _mentions(heading, LENGTH_WORDS)
    return (counts or _mentions(heading, MEASUREMENT_WORDS)) and not _is_time_heading(heading)


def is_file_property(heading: str) -> bool:
    return _is_length_heading(heading) or _mentions(heading, "width height bytes fps")


def is_metadata(heading: str) -> bool:
    """Return whether the heading rules out labels, as "notes" and "x" do."""
    return is_file_property(heading) or _mentions(heading, METADATA_WORDS)


def _is_time_heading(heading: str) -> bool:
    """Return whether the heading speaks of a time. Long words also count at a compound's front, as in "Zeitpunkt"."""
    words = heading_words(heading)
    stems = tuple(word for word in TIME_WORDS.split() if len(word) > 3)
    if words and (words[-1] in EDGE_WORDS.split() or words[0] in ("from", "to") or words in (["at"], ["when"])):
        return True
    return _mentions(heading, TIME_WORDS) or any(word.startswith(stems) for word in words)


def _mentions(heading: str, words: str) -> bool:
    return not set(heading_words(heading)).isdisjoint(words.split())


def are_start_and_end(starts: list[str], ends: list[str]) -> bool:
    """Return whether the end is after the start in most rows, and before it in no more than typing slips explain."""
    pairs = [(parse_seconds(starts[row]), parse_seconds(ends[row])) for row in filled_rows(ends)]
    lengths = [end - start for start, end in pairs if start is not None and end is not None]
    later = sum(length > 0 for length in lengths)
    return 2 * later >= len(pairs) > 0 and 5 * sum(length < 0 for length in lengths) <= len(lengths)


def varies_within_video(paths: list[str], column: list[str]) -> bool:
    """Return whether rows of one video differ in this column, which suggests that they describe parts of it."""
    return len(set(zip(paths, column, strict=True))) > len(set(paths))


def likely_time_columns(sheet: Sheet, unused: list[int], paths: list[str]) -> list[int]:
    """Return the one or two columns that look most like a start and its end or duration, or none if none does."""
    numeric = numeric_columns(sheet, unused)
    varying = [n for n in numeric if varies_within_video(paths, sheet.columns[n])]
    numeric = [
        n for n in numeric if n in varying or not (_is_length_heading(sheet.heading(n)) or _is_time_of_day(sheet, n))
    ]
    suggestive = [n for n in numeric if n in varying or _suggests_times(sheet, n)]
    likely = [pair for pair in _time_pairs(sheet, numeric, suggestive) if not suggestive or set(pair) & set(suggestive)]
    return list(likely[0]) if likely else suggestive[:2] or _misnamed_edges(sheet, unused, paths)


def _misnamed_edges(sheet: Sheet, unused: list[int], paths: list[str]) -> list[int]:
    """Find neighbouring columns that rise like a start and an end, though their headings speak of something else.

    They differ between the rows of one video, or are two places along a single axis, as x0 and x1 with no y are.
    """
    columns = sheet.columns
    headings = [heading_key(sheet.heading(index)) for index in range(len(columns))]
    has_one_axis = not any(re.fullmatch(r"y(\d|min|max)?", heading) for heading in headings)

    def may_be_an_edge(index: int) -> bool:
        on_the_axis = has_one_axis and re.fullmatch(r"(x|idx|index)(\d|min|max)", headings[index])
        return bool(on_the_axis or varies_within_video(paths, columns[index]))

    edges = [index for index in unused if is_numeric(columns[index]) and may_be_an_edge(index)]
    pairs = ([a, b] for a, b in itertools.pairwise(edges) if b == a + 1 and are_start_and_end(columns[a], columns[b]))
    return next(pairs, [])


def _is_time_of_day(sheet: Sheet, index: int) -> bool:
    """Return whether the column is a "time" behind a "date", which says when a video was recorded."""
    if not index or heading_key(sheet.heading(index)) not in ("time", "uhrzeit", "heure", "hora"):
        return False
    dates, times = sheet.columns[index - 1 : index + 1]
    return all(_DATE.match(dates[row]) and _TIME_OF_DAY.fullmatch(times[row]) for row in filled_rows(times))


def numeric_columns(sheet: Sheet, indices: list[int]) -> list[int]:
    """Return those of the columns that are numeric, under a heading that does not rule out times."""
    return [n for n in indices if not is_measurement(sheet.heading(n)) and is_numeric(sheet.columns[n])]


def _time_pairs(sheet: Sheet, numeric: list[int], suggestive: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that could be a start and an end, and then neighbours that could be a start and a duration."""
    for first, second in (*itertools.permutations(suggestive[:6], 2), *itertools.pairwise(numeric)):
        if are_start_and_end(sheet.columns[first], sheet.columns[second]):
            yield first, second
    for first, second in itertools.pairwise(numeric):
        starts, lengths = (_sample_seconds(sheet.columns[index]) for index in (first, second))
        # A length is never zero, and marks and shares never pass one.
        fit = bool(starts and lengths) and min(lengths) > 0 and max(lengths) > 1
        if second == first + 1 and (fit or not (starts or lengths)):  # or both are written in a way that is not read
            yield first, second


def _sample_seconds(column: list[str]) -> list[float]:
    """Return the column's first values that can be times within a video."""
    values = (parse_seconds(column[row]) for row in filled_rows(column))
    return [value for value in values if value is not None and value < _MIN_UNIX_TIME]


def _suggests_times(sheet: Sheet, index: int) -> bool:
    heading = sheet.heading(index)
    named = _is_time_heading(heading) or bool(_UNIT.search(heading))
    return (named and bool(_sample_seconds(sheet.columns[index]))) or holds_clock_times(sheet.columns[index])


def _is_length_heading(heading: str) -> bool:
    """Return whether it names a video's length, as "duration" and "total frames" do, and "start frames" does not."""
    whole_video_words = f"{LENGTH_WORDS} n num number total video clip".split()
    if not _mentions(heading, LENGTH_WORDS) or _mentions(heading, EDGE_WORDS):
        return False
    return heading_words(heading)[0] in whole_video_words
