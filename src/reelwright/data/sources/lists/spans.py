"""The stretches that a list cuts from recordings, and the background between them."""

import bisect
import functools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from reelwright.data.sources.lists.cells import is_bare_number, is_blank_time, seconds_or_none, times_in
from reelwright.data.sources.lists.headings import EDGES, edge_of
from reelwright.data.sources.lists.readings import Roles
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.skeleton import outline_of
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import count_text, say
from reelwright.media.excerpt import Span
from reelwright.media.video_source import Original

_SECONDS_IN = {"ms": 0.001, "min": 60}


def spans_in(
    sheet: Sheet, roles: Roles, paths: Sequence[str], locate: Callable[[str], Original]
) -> list[Span | None] | None:
    """None for a row that takes its whole video, and for a list that cuts nothing."""
    rate = functools.cache(lambda path: _length_and_rate(locate(path))[1])

    def times(role: str | None, empty: float) -> list[float]:
        if role is None or role not in roles:
            return [empty] * len(paths)
        if blank := sum(map(is_blank_time, sheet.columns[roles[role][0]])):
            edge = "end" if empty else "beginning"
            say(f"{sheet.name}: {role} is empty in {count_text(blank, 'row')}, and is taken for the video's {edge}.")
        _require_unit(sheet, roles[role][0], role)
        scale = _SECONDS_IN.get(role.partition("_")[2], 1)
        return times_in(sheet, roles[role][0], lambda row: rate(paths[row]), empty, scale)

    if "offset" in roles:
        pairs = zip(times("offset", 0), times("frames", math.inf), strict=True)
        return [Span(first, first + count, True) for first, count in pairs]
    start, end, length = (next((role for role in roles if edge_of(role) == edge), None) for edge in EDGES)
    if not (start or end):
        return None
    in_frames = {role.endswith("_frame") for role in (start, end or length) if role}
    if len(in_frames) > 1:
        raise ReelwrightError(
            f"{sheet.name}: has one edge in seconds and one in frames. Give both in one unit, or name their units "
            "with --columns, as in start_frame=NAME,duration_frame=NAME."
        )
    starts, ends = times(start, 0), times(end or length, math.inf)
    if not end and length:
        ends = [first + lasting for first, lasting in zip(starts, ends, strict=True)]
    elif not end:
        say(f"{sheet.name}: has no column for the end, so each clip lasts until the next of its recording.")
        ends = next_starts(paths, starts)
    return _spans(sheet, starts, ends, in_frames.pop())


def _spans(sheet: Sheet, starts: list[float], ends: list[float], in_frames: bool) -> list[Span | None]:
    for row, (first, last) in enumerate(zip(starts, ends, strict=True)):
        if last <= first:
            raise ReelwrightError(f"{sheet.at(row)}: the end {last:g} is not after the start {first:g}. Correct it.")
    return [Span(s, e, in_frames) if s or e < math.inf else None for s, e in zip(starts, ends, strict=True)]


def _require_unit(sheet: Sheet, number: int, role: str) -> None:
    """Refuse 1.30 under the heading "mm.ss", which is not 1.3 seconds, and 0:05 where frames are counted."""
    heading = sheet.heading(number)
    if role.endswith("_frame"):
        remedy = "a frame number. Correct it, or name the column with --columns start=NAME or end=NAME"
    elif re.search(r"(?i)m[:.]?ss|min[:.]sec", heading):
        remedy = f"written as its heading {heading!r} says. Write it with a colon, as in 1:30"
    else:
        return
    for row, cell in enumerate(sheet.columns[number]):
        if seconds_or_none(cell) and is_bare_number(cell) != role.endswith("_frame"):
            raise ReelwrightError(f"{sheet.at(row)}: {cell!r} is not {remedy}.")


def next_starts(recordings: Sequence[object], starts: Sequence[float]) -> list[float]:
    """Where only starts are given, a clip lasts until the next one of its recording."""
    by_recording = defaultdict(list)
    for recording, start in zip(recordings, starts, strict=True):
        by_recording[recording].append(start)
    rising = {recording: [*sorted(found), math.inf] for recording, found in by_recording.items()}
    return [rising[r][bisect.bisect_right(rising[r], start)] for r, start in zip(recordings, starts, strict=True)]


def _length_and_rate(original: Original) -> tuple[float, float]:
    try:
        return outline_of(original)
    except VideoError:  # the recording is reported with its clips
        return 0, 1


def usual_length(spans: Sequence[Span | None]) -> float:
    return statistics.median([span.end - span.start for span in spans if span and span.end < math.inf] or [math.inf])


def background_spans(original: Original, taken: Sequence[Span | None], piece: float) -> Iterator[Span]:
    """The gaps, in pieces as long as the usual clip, so that length does not give the class away."""
    spans = sorted((span for span in taken if span), key=lambda span: span.start)
    if len(spans) < len(taken):
        return
    in_frames, (seconds, fps) = spans[0].in_frames, _length_and_rate(original)
    length, free_from = round(seconds * fps) if in_frames else seconds, 0.0
    for span in [*spans, Span(length, math.inf)]:
        gap = min(span.start, length) - free_from
        if gap + 1e-6 >= max(piece / 2, 1 if in_frames else 1 / fps):
            count = max(1, round(gap / piece))
            edges = [round(free_from + gap * n / count, 0 if in_frames else 6) for n in range(count + 1)]
            yield from (Span(edges[n], edges[n + 1], in_frames) for n in range(count))
        free_from = max(free_from, span.end)
