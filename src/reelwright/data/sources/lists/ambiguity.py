"""Stops where a table with a header can be read with times, or without."""

from reelwright.data.sources.lists.headings import edge_of, plain
from reelwright.data.sources.lists.readings import Roles, ambiguous, by_name, column_name, in_each_unit
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.lists.unread_times import (
    are_start_and_end,
    figure_columns,
    filled_rows,
    holds_other_times,
    holds_ranges,
    is_measurement,
    may_be_times,
)
from reelwright.io.errors import ReelwrightError

_WHOLE = "no times: each row stands for its whole video"
_SELDOM_A_START = ("from", "in", "t0")


def require_one_reading(sheet: Sheet, roles: Roles, chosen: Roles, unused: list[int]) -> None:
    """`chosen` is the part of `roles` that --columns gave, which is not doubted."""
    edges = {edge_of(role): numbers[0] for role, numbers in roles.items() if numbers}
    settled = set(map(edge_of, chosen))
    ends = [edge for edge in ("end", "duration") if edge in edges]
    if "start" in edges:
        if not ends and not settled & {"end", "duration"}:
            _require_no_unread_end(sheet, roles, chosen, unused, edges["start"])
    elif "start" in settled:
        return
    elif "end" in edges:
        if "end" not in settled:
            _refuse_lone_end(sheet, roles, chosen, unused, edges["end"])
    else:
        _require_no_unread_times(sheet, roles, chosen, unused)


def _require_no_unread_times(sheet: Sheet, roles: Roles, chosen: Roles, unused: list[int]) -> None:
    whole = by_name(sheet, chosen | {"start": []}, roles)
    for number in unused:
        heading = sheet.heading(number)
        column = sheet.columns[number]
        if (holds_ranges(column, heading) and not is_measurement(heading)) or holds_other_times(column, heading):
            row = filled_rows(column)[0]
            cause = (
                f"{column_name(sheet, number)} seems to hold times, such as {column[row][:80]!r}. To cut clips, give "
                "each a row of path,start,end,label"
            )
            raise ambiguous(sheet, row, cause, {_WHOLE: whole})
    paths = sheet.columns[(roles.get("path") or roles["youtube_id"])[0]]
    if not (found := may_be_times(sheet, unused, paths)):
        return
    if len(found) == 1:
        options = [{"start": found[0]}]
    else:
        ordered = are_start_and_end(*(sheet.columns[number] for number in found))
        options = [{"start": found[0], edge: found[1]} for edge in ("end", "duration") if ordered or edge != "end"]
    raise _times_or_not(sheet, roles, chosen, options, {_WHOLE: {"start": []}})


def _require_no_unread_end(sheet: Sheet, roles: Roles, chosen: Roles, unused: list[int], start: int) -> None:
    """A start with no end, beside numbers under an unknown heading, would give clips of the wrong length."""
    until_next: dict[str, Roles] = {"no end: each clip lasts until the next": {"end": []}}
    if numbers := figure_columns(sheet, unused):
        options = [{"start": start, edge: numbers[0]} for edge in ("end", "duration")]
        raise _times_or_not(sheet, roles, chosen, options, until_next)
    if plain(sheet.heading(start)) in _SELDOM_A_START and [start] not in chosen.values():
        raise _times_or_not(sheet, roles, chosen, [{"start": start}], {_WHOLE: {"start": []}})


def _refuse_lone_end(sheet: Sheet, roles: Roles, chosen: Roles, unused: list[int], end: int) -> None:
    """With no start, a "stop" may well be a bus stop, and an "offset" may be the start."""
    options = [{"end": end}]
    if others := figure_columns(sheet, unused):
        options = [{"start": others[0], "end": end} if others[0] < end else {"start": end, "duration": others[0]}]
    raise _times_or_not(sheet, roles, chosen, options, {_WHOLE: {"start": [], "end": []}})


def _times_or_not(
    sheet: Sheet, roles: Roles, chosen: Roles, options: list[dict[str, int]], otherwise: dict[str, Roles]
) -> ReelwrightError:
    """Each option gives the columns of a start, an end or a duration."""
    readings = {meaning: found for edges in options for meaning, found in in_each_unit(sheet, edges).items()}
    numbers = list(options[0].values())
    row = next(iter(filled_rows(sheet.columns[numbers[-1]])), 0)
    names = " and ".join(f"{column_name(sheet, number)} ({sheet.columns[number][row]})" for number in numbers)

    def option(changes: Roles) -> str:
        changed = set(map(edge_of, changes))
        named, others = (
            {r: found for r, found in part.items() if edge_of(r) not in changed} for part in (chosen, roles)
        )
        return by_name(sheet, named | changes, others)

    cause = f"{names} may tell where in its video a clip lies, or may not"
    return ambiguous(sheet, row, cause, {meaning: option(found) for meaning, found in (readings | otherwise).items()})
