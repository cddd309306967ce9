"""Reads what is particular to a list of events: points, starts with no ends, and the file that `predict` writes."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace

from reelwright.config.data import DataConfig
from reelwright.data.sources.lists.headings import EDGES, heading_key, heading_role, strip_unit, unit_suffix
from reelwright.data.sources.lists.readings import Roles, ambiguity_error, columns_flag, named_option, positional_option
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.io.files import escape_formula
from reelwright.media.subclip import Span

_EVENTS_HEADER = ["path", "label", "start", "end", "confidence"]
_POINT_HEADING = re.compile(r"(event)?(time|timestamp|t)(in)?(s|secs?|seconds?|ms|msecs?)?|seconds?|(?P<frame>frame)")


def is_events_file(sheet: Sheet) -> bool:
    """Return whether this is an events.csv of `predict`, in which a cell is one label whatever it holds."""
    return list(map(heading_key, sheet.header or ())) == _EVENTS_HEADER


def unescape_cells(sheet: Sheet) -> Sheet:
    """Take off the apostrophes that keep a spreadsheet from running a name as a formula."""
    header, *columns = (
        [cell[1:] if cell[:1] == "'" and escape_formula(cell[1:]) == cell else cell for cell in cells]
        for cells in (sheet.header or [], *sheet.columns)
    )
    return replace(sheet, header=header, columns=columns)


def point_roles(header: list[str], explicit: Roles) -> Roles:
    """Make a column such as `time` both the start and the end, if the list has no other times."""
    named = [*explicit, *(found[0] for found in map(heading_role, header) if found)]
    found = {n: match for n, name in enumerate(header) if (match := _POINT_HEADING.fullmatch(heading_key(name)))}
    free = found.keys() - set(itertools.chain(*explicit.values()))
    if len(free) != 1 or not set(map(strip_unit, named)).isdisjoint(EDGES):
        return {}
    index = free.pop()
    unit = "_frame" if found[index]["frame"] else unit_suffix(header[index])
    return {f"start{unit}": [index], f"end{unit}": [index]}


def points_or_states(
    sheet: Sheet, roles: Roles, settings: DataConfig, rows: Iterable[tuple[str, Span | None, tuple[str, ...]]]
) -> str | None:
    """Return the error for a list of starts alone in which a label follows itself, as points do and states do not."""
    edges = {strip_unit(role): role for role in roles if strip_unit(role) in EDGES}
    chosen = {part.partition("=")[0].strip() for part in (settings.columns or "").split(",")}
    if list(edges) != ["start"] or "end" in chosen or _is_positional(sheet, settings):
        return None
    ordered = sorted((path, span.start if span else 0, labels, row) for row, (path, span, labels) in enumerate(rows))
    repeats = (b[3] for a, b in itertools.pairwise(ordered) if (a[0], a[2]) == (b[0], b[2]))
    if (row := next(repeats, None)) is None:
        return None
    start = {edges["start"]: roles[edges["start"]]}
    points = start | {edges["start"].replace("start", "end"): roles[edges["start"]]}
    readings = {
        "point events": _with_times(sheet, roles, settings, points),
        "states: each lasts until the next row": _with_times(sheet, roles, settings, start | {"end": []}),
    }
    return str(ambiguity_error(sheet, row, "has starts and no ends, and a label follows itself", readings))


def unit_options(sheet: Sheet, roles: Roles, settings: DataConfig) -> dict[str, str]:
    """Return the --columns that reads the times in each unit, by the unit's suffix."""
    edges = {strip_unit(role): indices for role, indices in roles.items() if strip_unit(role) in EDGES}
    return {
        unit: columns_flag(_with_times(sheet, roles, settings, {edge + unit: found for edge, found in edges.items()}))
        for unit in ("_frame", "_ms", "_min")
    }


def _is_positional(sheet: Sheet, settings: DataConfig) -> bool:
    return sheet.header is None or "=" not in (settings.columns or "=")


def _with_times(sheet: Sheet, roles: Roles, settings: DataConfig, times: Roles) -> str:
    """Return the value of --columns with these roles for the times, and the rest as it was given."""
    others = {role: indices for role, indices in roles.items() if strip_unit(role) not in EDGES}
    if _is_positional(sheet, settings):
        return positional_option(sheet, others | times)
    option = named_option(sheet, times, others)
    given = settings.columns.split(",") if settings.columns and "=" in option else []
    return ",".join([*(part for part in given if strip_unit(part.partition("=")[0].strip()) not in EDGES), option])
