"""Reads the spans that a list cuts from recordings, and finds the background between them."""

import bisect
import functools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from reelwright.data.sources.lists.cells import is_bare_number, is_blank_time, parse_seconds, parse_times
from reelwright.data.sources.lists.headings import EDGES, strip_unit
from reelwright.data.sources.lists.readings import Roles
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.paths import duration_and_fps
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.media.subclip import Span
from reelwright.media.video_source import OriginalSource

_SECONDS_PER_UNIT = {"ms": 0.001, "min": 60}
_POINT_MARGIN_SECONDS = 0.5


def parse_spans(
    sheet: Sheet, roles: Roles, paths: Sequence[str], locate: Callable[[str], OriginalSource]
) -> list[Span | None] | None:
    """Return each row's span, which is None for a whole video. Return None for a list that has no times."""
    fps = functools.cache(lambda path: duration_and_fps(locate(path))[1])

    def times(role: str | None, default: float) -> list[float]:
        if role is None or role not in roles:
            return [default] * len(paths)
        if blank := sum(map(is_blank_time, sheet.columns[roles[role][0]])):
            edge = "end" if default else "beginning"
            info(f"{sheet.name}: {role} is empty in {format_count(blank, 'row')}, and is taken for the video's {edge}.")
        _require_unit(sheet, roles[role][0], role)
        scale = _SECONDS_PER_UNIT.get(role.partition("_")[2], 1)
        return parse_times(sheet, roles[role][0], lambda row: fps(paths[row]), default, scale)

    if "offset" in roles:
        pairs = zip(times("offset", 0), times("frames", math.inf), strict=True)
        return [Span(first, first + count, True) for first, count in pairs]
    start, end, length = (next((role for role in roles if strip_unit(role) == edge), None) for edge in EDGES)
    if not (start or end):
        return None
    in_frames = {role.endswith("_frame") for role in (start, end or length) if role}
    if len(in_frames) > 1:
        raise ReelwrightError(
            f"{sheet.name}: has one edge in seconds and one in frames. Give both in one unit, or name their units "
            "with --columns, as in start_frame=NAME,duration_frame=NAME."
        )
    starts = times(start, 0)
    ends = times(end or length, math.inf)
    if not end and length:
        ends = [first + duration for first, duration in zip(starts, ends, strict=True)]
    elif not end:
        info(f"{sheet.name}: has no column for the end, so each clip lasts until the next of its recording.")
        ends = next_starts(paths, starts)
    return _build_spans(sheet, starts, ends, in_frames.pop())


def _build_spans(sheet: Sheet, starts: list[float], ends: list[float], in_frames: bool) -> list[Span | None]:
    for row, (first, last) in enumerate(zip(starts, ends, strict=True)):
        if last < first:
            raise ReelwrightError(f"{sheet.where(row)}: the end {last:g} is not after the start {first:g}. Correct it.")
    return [Span(s, e, in_frames) if s or e < math.inf else None for s, e in zip(starts, ends, strict=True)]


def _require_unit(sheet: Sheet, index: int, role: str) -> None:
    """Refuse 1.30 under the heading "mm.ss", which is not 1.3 seconds, and 0:05 where frames are counted."""
    heading = sheet.heading(index)
    if role.endswith("_frame"):
        remedy = "a frame number. Correct it, or name the column with --columns start=NAME or end=NAME"
    elif re.search(r"(?i)m[:.]?ss|min[:.]sec", heading):
        remedy = f"written as its heading {heading!r} says. Write it with a colon, as in 1:30"
    else:
        return
    for row, cell in enumerate(sheet.columns[index]):
        if parse_seconds(cell) and is_bare_number(cell) != role.endswith("_frame"):
            raise ReelwrightError(f"{sheet.where(row)}: {cell!r} is not {remedy}.")


def next_starts(recordings: Sequence[object], starts: Sequence[float]) -> list[float]:
    """Return the next later start in each clip's recording, which is its end where only starts are given."""
    by_recording = defaultdict(list)
    for recording, start in zip(recordings, starts, strict=True):
        by_recording[recording].append(start)
    sorted_starts = {recording: [*sorted(found), math.inf] for recording, found in by_recording.items()}
    return [
        sorted_starts[r][bisect.bisect_right(sorted_starts[r], start)]
        for r, start in zip(recordings, starts, strict=True)
    ]


def is_point(span: Span | None) -> bool:
    return span is not None and span.start == span.end


def clip_span(span: Span | None, original: Callable[[], OriginalSource]) -> Span | None:
    """Return the span that a row's clip is cut by, which for a point event is the second around it."""
    if span is None or not is_point(span):
        return span
    margin = _POINT_MARGIN_SECONDS
    if span.in_frames:
        margin = max(1, round(margin * duration_and_fps(original())[1]))
    return Span(max(0, round(span.start - margin, 6)), round(span.start + margin, 6), span.in_frames)


def median_duration(spans: Sequence[Span | None]) -> float:
    return statistics.median([span.end - span.start for span in spans if span and span.end < math.inf] or [math.inf])


def background_spans(original: OriginalSource, labelled: Sequence[Span | None], clip_length: float) -> Iterator[Span]:
    """Yield the gaps in pieces of about `clip_length`, so that length does not give the class away."""
    spans = sorted((span for span in labelled if span), key=lambda span: span.start)
    if len(spans) < len(labelled):
        return
    in_frames = spans[0].in_frames
    seconds, fps = duration_and_fps(original)
    length = round(seconds * fps) if in_frames else seconds
    gap_start = 0.0
    for span in [*spans, Span(length, math.inf)]:
        gap = min(span.start, length) - gap_start
        if gap + 1e-6 >= max(clip_length / 2, 1 if in_frames else 1 / fps):
            count = max(1, round(gap / clip_length))
            edges = [round(gap_start + gap * n / count, 0 if in_frames else 6) for n in range(count + 1)]
            yield from (Span(edges[n], edges[n + 1], in_frames) for n in range(count))
        gap_start = max(gap_start, span.end)
