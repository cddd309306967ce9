"""Reads the VGG Image Annotator, version 3: its two kinds of CSV, and its project file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from reelwright.data.sources.exports.intervals import (
    Export,
    ExportFile,
    Interval,
    require_span,
    schema_errors,
    select_tiers,
)
from reelwright.data.sources.exports.table import Row, Table
from reelwright.data.sources.names import as_name, label_names
from reelwright.io.errors import ReelwrightError

_CHECKBOX = 2
_UNSET = "_DEFAULT"
_STRING_OR_BARE_KEY = re.compile(r'"(?:[^"\\]|\\.)*"|,([^,":{}]+):')
_ATTRIBUTES_LINE = re.compile(r"(?i)#\s*ATTRIBUTES?\s*=\s*")


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    return any(map(_parse_header, head))


def _parse_header(row: Row) -> Row | None:
    """Return the row as a header, if it is one. It is a comment, which a spreadsheet may have split at its commas."""
    cells = [re.sub(r"(?i)^#\s*CSV_HEADER\s*=", "", cell) for cell in row.cells]
    header = Row(row.where, [part.strip() for cell in cells for part in cell.rstrip(",").split(",")])
    return header if "filelist" in header.names and {"metadata", "metadataid"} & set(header.names) else None


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    index, header = next((n, header) for n, row in enumerate(rows) if (header := _parse_header(row)))
    attributes = _parse_attributes(rows[:index])
    below = [row for row in rows[index + 1 :] if not row.first.startswith("#")]
    table = Table(replace(file, explicit={}), header, below)  # --columns names an attribute here
    files = table.require("path", "file_list")
    values = table.require("label", "metadata")
    coordinates = table.column("spatialcoordinates")
    times_column = table.assign("times", "temporalcoordinates")
    if times_column is None:
        edges = [table.require("start", "temporal_segment_start"), table.require("end", "temporal_segment_end")]
    intervals: list[Interval] = []
    for row in table.rows:
        times = _edges(row, *edges) if times_column is None else _json_cell(row, times_column, list)
        if coordinates is None or not _json_cell(row, coordinates, list):
            path = str(next(iter(_json_cell(row, files, list)), ""))
            with schema_errors(row.where):
                intervals += _intervals(path, times, _json_cell(row, values, dict), attributes, row.where)
    kept, table.roles["label"] = select_tiers(file, intervals, "attribute")
    return Export("VIA's CSV", table.roles, kept)


def _edges(row: Row, start: int, end: int) -> list[str]:
    """Return a row's start and end. A single frame has no end, and the whole video has neither."""
    return [row.cell(start), row.cell(end)] if row.value(end) else list(filter(None, [row.value(start)]))


def _json_cell(row: Row, column: int, kind: type) -> Any:
    try:
        value = json.loads(row.cell(column))
    except ValueError:
        value = None
    if not isinstance(value, kind):
        raise ReelwrightError(
            f"{row.where}: column {column + 1} is {row.cell(column)[:40]!r}, where VIA writes a JSON "
            f"{'list' if kind is list else 'object'}. Export the annotations again."
        )
    return value


def _parse_attributes(comments: Sequence[Row]) -> dict[str, Any]:
    """Read the comment that names the attributes and their options."""
    row = next((row for row in comments if _ATTRIBUTES_LINE.match(row.first)), None)
    if row is None:
        return {}
    text = _ATTRIBUTES_LINE.sub("", ",".join(filter(None, row.cells)))
    try:  # reading the line as CSV took the quotes from each key that follows a comma
        found = json.loads(_STRING_OR_BARE_KEY.sub(lambda part: f',"{part[1]}":' if part[1] else part[0], text))
    except ValueError as error:
        raise ReelwrightError(
            f"{row.where}: VIA's list of attributes cannot be read ({error}). Give the project's JSON file instead."
        ) from error
    with schema_errors(row.where):
        return {key: value if isinstance(value, dict) else {"aname": value} for key, value in found.items()}


def recognises_json(document: Any) -> bool:
    return isinstance(document, dict) and {"attribute", "file", "metadata", "view"} <= document.keys()


def read_json(document: Any, file: ExportFile) -> Export:
    intervals: list[Interval] = []
    for key, entry in document["metadata"].items():
        if not entry.get("xy"):
            video = document["file"][str(document["view"][str(entry["vid"])]["fid_list"][0])]
            source = video.get("src") or ""
            path = source if source.endswith(video["fname"]) else video["fname"]
            intervals += _intervals(path, entry["z"], entry["av"], document["attribute"], f"{file.path}, entry {key}")
    kept, names = select_tiers(file, intervals, "attribute")
    return Export("a VIA project", {"label": names}, kept)


def _intervals(
    path: str, times: Sequence[Any], values: Mapping[str, Any], attributes: Mapping[str, Any], where: str
) -> Iterator[Interval]:
    """Yield an interval for each attribute. Two times are a segment, one is a frame, and none is the whole video."""
    span = require_span(times[0], times[-1], where) if times else None
    for key, value in values.items():
        attribute = attributes.get(key, {})
        options = attribute.get("options") or {}
        selected = as_name(value).split(",") if attribute.get("type") == _CHECKBOX else [as_name(value)]
        if labels := label_names([options.get(option, option) for option in selected if option != _UNSET]):
            yield Interval(path, labels, span, where, tier=attribute.get("aname", key))
