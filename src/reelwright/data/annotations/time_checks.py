"""Finds the times that do not fit their recordings: past the end, in another unit, or on a clock that is not there."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from reelwright.data.annotations.gathering import ListedRecording, Row
from reelwright.data.annotations.placing import Clock, is_outside
from reelwright.data.packs.recordings import PackedRecording
from reelwright.data.sources.interval_lists import IntervalList
from reelwright.io.errors import Problem
from reelwright.io.progress import format_count

_OVERHANG_SECONDS = 0.5
"""A player and a decoder may differ by this much on a recording's length."""
_SPARE_FRAMES = 5
_SPARE_SHARE = 0.01
_MIN_EVENTS_FOR_MINUTES = 5
_END_REMEDY = "Correct the times, or give the whole recording."


class _Timed(NamedTuple):
    """Holds a row whose times were read as seconds."""

    start: float
    end: float
    clock: Clock


def unusable_recordings(clocks: Mapping[ListedRecording, Clock]) -> dict[ListedRecording, Problem]:
    """Return the recordings none of whose times can be trusted. One list in a wrong unit spoils all of its own."""
    found = {}
    for origin, members in _by_list(clocks):
        timed = {one: _timed_rows(one, origin, clocks[one]) for one in members}
        shared = _unit_error(origin.rows.name, [row for rows in timed.values() for row in rows], origin.unit_options)
        for one, rows in timed.items():
            name = one.source.name
            problem = _rate_error(name, rows, origin) or shared or _unit_error(name, rows, {})
            if problem := problem or _count_error(one, origin, clocks[one]) or _mismatch_error(one, clocks[one]):
                found[one] = problem
    return found


def _by_list(clocks: Mapping[ListedRecording, Clock]) -> list[tuple[IntervalList, list[ListedRecording]]]:
    origins = {}
    members = defaultdict(list)
    for one in clocks:
        for key, origin in {id(row.origin): row.origin for row in one.rows}.items():
            origins[key] = origin
            members[key].append(one)
    return [(origin, members[key]) for key, origin in origins.items()]


def _timed_rows(one: ListedRecording, origin: IntervalList, clock: Clock) -> list[_Timed]:
    spans = (row.span for row in one.rows if row.origin is origin and row.span and not row.span.in_frames)
    return [_Timed(span.start, span.end if span.end < math.inf else span.start, clock) for span in spans]


def _are_whole(rows: Sequence[_Timed]) -> bool:
    return all(row.start % 1 == row.end % 1 == 0 for row in rows)


def _rate_error(name: str, rows: Sequence[_Timed], origin: IntervalList) -> Problem | None:
    """Refuse seconds where there is no rate. A plain list's whole numbers may count the rows of features."""
    if not rows or (recording := rows[0].clock.recording).fps:
        return None
    if _are_whole(rows) and not origin.is_export and not isinstance(recording, PackedRecording):
        return None
    return Problem(name, "bad-times", "is labelled in seconds, and has no frame rate", "Give --source-fps.")


def _unit_error(name: str, rows: Sequence[_Timed], options: Mapping[str, str]) -> Problem | None:
    """Return an error if most rows end far past their recordings, and all would fit in another unit."""
    late = [row for row in rows if row.end > row.clock.seconds + _OVERHANG_SECONDS]
    worst = max(late, key=lambda row: row.end / row.clock.seconds, default=None)
    if worst is None or 2 * len(late) <= len(rows) or worst.end < 2 * worst.clock.seconds:
        return None
    units = {}
    if _are_whole(rows) and all(row.end <= _most_frames(row.clock) for row in rows):
        units["_frame"] = "frame numbers"
    if worst.clock.recording.fps and all(row.end / 1000 <= row.clock.seconds + _OVERHANG_SECONDS for row in rows):
        units["_ms"] = "milliseconds"
    if not units:
        return None
    cause = (
        f"its times look like {' or '.join(units.values())}: read as seconds, {len(late):,} of {len(rows):,} rows "
        f"pass the end of their recording, as {worst.end:.10g} does in {_describe(worst.clock)}"
    )
    flags = [f"{options[unit]} for {word}" for unit, word in units.items() if unit in options]
    return Problem(name, "time-unit", cause, f"Give {', or '.join(flags)}." if flags else "Correct them, in seconds.")


def _most_frames(clock: Clock) -> float:
    length = clock.recording.length
    return length + max(_SPARE_FRAMES, _SPARE_SHARE * length)


def _describe(clock: Clock) -> str:
    recording = clock.recording
    length = format_count(recording.length, "frame") + (f" in {clock.seconds:.2f} s" if recording.fps else "")
    return f"{recording.name}, which has {length}"


def _count_error(one: ListedRecording, origin: IntervalList, clock: Clock) -> Problem | None:
    """Refuse labels for each frame that are too many or too few, since they may have been made at another rate."""
    if not origin.per_frame:
        return None
    count = int(max(row.span.end for row in one.rows if row.origin is origin and row.span))
    length = clock.recording.length
    if abs(count - length) <= _most_frames(clock) - length:
        return None
    return Problem(
        one.source.name,
        "label-count",
        f"has {format_count(length, 'frame')}, and its file of labels has {count:,}",
        "Give the recording that was labelled, at the same rate. If the labels stop early, mark the other frames as "
        "unreviewed.",
    )


def _mismatch_error(one: ListedRecording, clock: Clock) -> Problem | None:
    """Refuse a recording that lacks most of its events. Without them, it would pass for background."""
    events = [row for row in one.rows if row.labels and not row.origin.per_frame]
    outside = [row for row in events if is_outside(clock.period(row.span), clock)]
    return _past_end(one, outside, clock) if 2 * len(outside) > len(events) else None


def _past_end(one: ListedRecording, rows: Sequence[Row], clock: Clock) -> Problem:
    cause = f"{_name_rows(rows)} lies past the end of {_describe(clock)}"
    return Problem(one.source.name, "past-end", cause, _END_REMEDY)


def end_findings(one: ListedRecording, clock: Clock) -> Iterator[Problem]:
    """Yield an error for the events that lie wholly past the end, and a warning for those that are cut short."""
    events = [(row, clock.period(row.span)) for row in one.rows if row.labels and not row.origin.per_frame]
    outside = [row for row, period in events if is_outside(period, clock)]
    limit = clock.seconds + max(_OVERHANG_SECONDS, clock.step)
    overhanging = [row for row, period in events if period[1] > limit and not is_outside(period, clock)]
    if outside:
        yield _past_end(one, outside, clock)
    if overhanging:
        cause = f"{_name_rows(overhanging)} is cut short at the end of {_describe(clock)}"
        yield Problem(one.source.name, "past-end", cause, _END_REMEDY, "warning")


def _name_rows(rows: Sequence[Row]) -> str:
    others = f", like {len(rows) - 1:,} more," if rows[1:] else ""
    return f"{rows[0].labels[0]!r} at {rows[0].span}{others}"


def unit_warnings(clocks: Mapping[ListedRecording, Clock]) -> Iterator[Problem]:
    """Yield a warning for each list whose times may count minutes, or are taken to count the rows of features."""
    for origin, members in _by_list(clocks):
        rows = [row for one in members for row in _timed_rows(one, origin, clocks[one])]
        name = origin.rows.name
        if any(not row.clock.recording.fps for row in rows):
            cause = "its features have no rate, so its times are taken to count their rows"
            yield Problem(name, "no-rate", cause, "If they are seconds, give --source-fps.", "warning")
        elif len(rows) >= _MIN_EVENTS_FOR_MINUTES and all(60 * row.end <= row.clock.seconds + 1 for row in rows):
            cause = "all its times lie in the first sixtieth of their recordings, as minutes would"
            flag = origin.unit_options.get("_min")
            remedy = f"If they are minutes, {f'give {flag}' if flag else 'write seconds'}. "
            yield Problem(
                name, "time-unit", cause, remedy + "If labelling stopped, mark the rest unreviewed.", "warning"
            )
