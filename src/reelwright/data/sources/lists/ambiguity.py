"""Stops with an error where a table with a header can be read both with times and without."""

from reelwright.data.sources.lists.headings import heading_key, strip_unit
from reelwright.data.sources.lists.readings import Roles, ambiguity_error, column_name, named_option, unit_readings
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.lists.time_columns import (
    are_start_and_end,
    filled_rows,
    holds_ranges,
    holds_unparsed_times,
    is_measurement,
    likely_time_columns,
    numeric_columns,
)
from reelwright.io.errors import ReelwrightError

_NO_TIMES = "no times: each row stands for its whole video"
_WEAK_START_HEADINGS = ("from", "in", "t0")


def require_one_reading(sheet: Sheet, roles: Roles, explicit: Roles, unused: list[int]) -> None:
    """Raise if the times are ambiguous. `explicit` is the part of `roles` that --columns gave, which is trusted."""
    edges = {strip_unit(role): indices[0] for role, indices in roles.items() if indices}
    settled = set(map(strip_unit, explicit))
    ends = [edge for edge in ("end", "duration") if edge in edges]
    if "start" in edges:
        if not ends and not settled & {"end", "duration"}:
            _require_no_unused_end(sheet, roles, explicit, unused, edges["start"])
    elif "start" in settled:
        return
    elif "end" in edges:
        if "end" not in settled:
            _refuse_lone_end(sheet, roles, explicit, unused, edges["end"])
    else:
        _require_no_unused_times(sheet, roles, explicit, unused)


def _require_no_unused_times(sheet: Sheet, roles: Roles, explicit: Roles, unused: list[int]) -> None:
    no_times = named_option(sheet, explicit | {"start": []}, roles)
    for index in unused:
        heading = sheet.heading(index)
        column = sheet.columns[index]
        if (holds_ranges(column, heading) and not is_measurement(heading)) or holds_unparsed_times(column, heading):
            row = filled_rows(column)[0]
            cause = (
                f"{column_name(sheet, index)} seems to hold times, such as {column[row][:80]!r}. To cut clips, give "
                "each a row of path,start,end,label"
            )
            raise ambiguity_error(sheet, row, cause, {_NO_TIMES: no_times})
    paths = sheet.columns[(roles.get("path") or roles["youtube_id"])[0]]
    if not (found := likely_time_columns(sheet, unused, paths)):
        return
    if len(found) == 1:
        options = [{"start": found[0]}]
    else:
        ordered = are_start_and_end(*(sheet.columns[index] for index in found))
        options = [{"start": found[0], edge: found[1]} for edge in ("end", "duration") if ordered or edge != "end"]
    raise _time_ambiguity_error(sheet, roles, explicit, options, {_NO_TIMES: {"start": []}})


def _require_no_unused_end(sheet: Sheet, roles: Roles, explicit: Roles, unused: list[int], start: int) -> None:
    """Raise if a start has no end beside numbers under an unknown heading, since clips could get the wrong length."""
    until_next: dict[str, Roles] = {"no end: each clip lasts until the next": {"end": []}}
    if indices := numeric_columns(sheet, unused):
        options = [{"start": start, edge: indices[0]} for edge in ("end", "duration")]
        raise _time_ambiguity_error(sheet, roles, explicit, options, until_next)
    if heading_key(sheet.heading(start)) in _WEAK_START_HEADINGS and [start] not in explicit.values():
        raise _time_ambiguity_error(sheet, roles, explicit, [{"start": start}], {_NO_TIMES: {"start": []}})


def _refuse_lone_end(sheet: Sheet, roles: Roles, explicit: Roles, unused: list[int], end: int) -> None:
    """Raise for an end with no start, since a "stop" may well be a bus stop, and an "offset" may be the start."""
    options = [{"end": end}]
    if others := numeric_columns(sheet, unused):
        options = [{"start": others[0], "end": end} if others[0] < end else {"start": end, "duration": others[0]}]
    raise _time_ambiguity_error(sheet, roles, explicit, options, {_NO_TIMES: {"start": [], "end": []}})


def _time_ambiguity_error(
    sheet: Sheet, roles: Roles, explicit: Roles, options: list[dict[str, int]], otherwise: dict[str, Roles]
) -> ReelwrightError:
    """Build the error for columns that may be times. Each option gives the columns of a start, an end or a duration."""
    readings = {meaning: found for edges in options for meaning, found in unit_readings(sheet, edges).items()}
    indices = list(options[0].values())
    row = next(iter(filled_rows(sheet.columns[indices[-1]])), 0)
    names = " and ".join(f"{column_name(sheet, index)} ({sheet.columns[index][row]})" for index in indices)

    def option(changes: Roles) -> str:
        changed = set(map(strip_unit, changes))
        named = {role: found for role, found in explicit.items() if strip_unit(role) not in changed}
        others = {role: found for role, found in roles.items() if strip_unit(role) not in changed}
        return named_option(sheet, named | changes, others)

    cause = f"{names} may tell where in its video a clip lies, or may not"
    return ambiguity_error(
        sheet, row, cause, {meaning: option(found) for meaning, found in (readings | otherwise).items()}
    )
