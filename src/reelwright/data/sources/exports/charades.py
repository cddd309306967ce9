"""Reads Charades's CSV, where one cell holds a video's actions with their times: c001 0.00 3.60;c002 2.00 5.00."""

import re
from collections.abc import Sequence

from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, require_span, reviewed_recording
from reelwright.data.sources.exports.table import PATH_HEADINGS, Row, Table, parse_split
from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.names import as_name, label_names
from reelwright.io.errors import ReelwrightError
from reelwright.media.subclip import Span

_ACTION = re.compile(r"\s*(\S.*?)\s+(-?\d+(?:[.,]\d+)?)\s+(-?\d+(?:[.,]\d+)?)\s*")
_HEADINGS = ("actions", "action", "labels", "label", "annotations", "events")
_ID_HEADINGS = (*PATH_HEADINGS, "id", "videoid")


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    return _find_header(head) is not None


def _find_header(rows: Sequence[Row]) -> tuple[int, str] | None:
    """Return the header's index, and the heading of the column of actions."""
    for index, row in enumerate(rows):
        names = row.names
        for column, name in enumerate(names if set(names) & set(_ID_HEADINGS) else []):
            if name in _HEADINGS and any(_has_times(below.cell(column), name) for below in rows[index + 1 :]):
                return index, name
    return None


def _has_times(cell: str, heading: str) -> bool:
    """Return whether the cell is an action with times. Under another heading than `actions`, they need decimals."""
    # Labels may be whole numbers too.
    found = _ACTION.fullmatch(cell.partition(";")[0][:200])
    return found is not None and ((heading == "actions" and not found[1].isdigit()) or not found[3].isdigit())


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    index, heading = _find_header(rows) or (0, "actions")
    table = Table(file, rows[index], rows[index + 1 :])
    path = table.require("path", *_ID_HEADINGS)
    actions = table.require("label", heading)
    group = table.assign("group", "group", "subject")
    split = table.assign("split", "split")
    if heading_key(table.header.cell(actions)) == heading:
        table.roles["times"] = table.roles["label"]
    intervals = []
    for row in table.rows:
        if len(row.cells) > len(table.header.cells):
            raise ReelwrightError(
                f"{row.where}: has more values than the header. Put quotes round a value with the separator."
            )
        video = as_name(row.cell(path))
        shared_fields = (row.where, row.value(group) or None, parse_split(row, split))
        if "times" not in table.roles:  # --columns chose a label of the whole video, such as its scene
            intervals.append(Interval(video, label_names(row.value(actions)), None, *shared_fields))
            continue
        found = [_parse_action(text, row) for text in row.value(actions).split(";") if text.strip()]
        intervals += [Interval(video, labels, span, *shared_fields) for labels, span in found]
        if not found:
            intervals.append(reviewed_recording(video, *shared_fields))
    return Export("Charades's CSV", table.roles, intervals)


def _parse_action(text: str, row: Row) -> tuple[tuple[str, ...], Span | None]:
    if not (found := _ACTION.fullmatch(text)):
        raise ReelwrightError(f"{row.where}: {text!r} is no action. Write a class and two times, as in c001 0.0 3.6.")
    return (as_name(found[1]),), require_span(found[2], found[3], row.where)
