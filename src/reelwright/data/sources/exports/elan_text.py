"""Reads ELAN's tab-delimited text: a row for each annotation and no header, or a header and a column for each tier."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reelwright.data.sources.exports import elan
from reelwright.data.sources.exports.elan_times import TimeColumns, infer_times, times_from_header
from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, select_tiers, shift_span
from reelwright.data.sources.exports.table import PATH_HEADINGS, Row, Table, is_comment_or_total, parse_split
from reelwright.data.sources.exports.video_finder import as_path
from reelwright.data.sources.lists.cells import parse_seconds
from reelwright.data.sources.names import is_media_name, is_video_name, label_names
from reelwright.data.sources.paths import resolve
from reelwright.data.sources.remote_mirror import fetch_placeholder
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import info
from reelwright.io.text_files import read_text
from reelwright.media.subclip import Span

_FORMAT = "ELAN's text export"
_MEDIA_LINE = re.compile(r"(?i)#((?:file:.+?)(?= -- |$)|.+?(?= -- offset))(?: -- offset: (-?\d+))?")
_SAMPLE_ROWS = 20


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    if any(_MEDIA_LINE.match(row.first) or times_from_header(row) for row in head):
        return True
    rows = [row for row in head if len(row.cells) > 2 and not is_comment_or_total(row)][:_SAMPLE_ROWS]
    times = infer_times(rows) if rows and not is_media_name(rows[-1].first) else None
    if times is None:
        return False
    if any(_is_eaf(cell) for row in head for cell in row.cells):
        return True
    return _has_times(rows[0]) and _differs_from_plain_list(rows, times, file)


def _differs_from_plain_list(rows: Sequence[Row], times: TimeColumns, file: ExportFile) -> bool:
    """Rule out a plain list with no header, which has a video where ELAN has the tier or the annotation."""
    leading = {cell for row in rows for cell in row.cells[: times.columns[0]]}
    texts = leading | {row.cell(times.columns[-1] + 1) for row in rows}
    try:
        if any(map(is_media_name, texts)) or any(map(file.videos.find, texts)):
            return False
        return len(times.columns) > 2 or "" in leading or file.videos.find(file.path.stem) is not None
    except VideoError:
        return False


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    for index, header in enumerate(rows):
        if times := times_from_header(header):
            file_lines = [row for row in rows[:index] if _is_file_line(row)]
            return _read_columns(Table(file, header, file_lines + list(rows[index + 1 :])), times)
    first = next((n for n, row in enumerate(rows) if _has_times(row)), len(rows))
    kept = [row for n, row in enumerate(rows) if _is_file_line(row) or (n >= first and not is_comment_or_total(row))]
    times = infer_times([row for row in kept if not _is_file_line(row)][:_SAMPLE_ROWS])
    if times is None:
        raise ReelwrightError(
            f"{rows[min(first, len(rows) - 1)].where}: this ELAN export has no begin and end that can be read. "
            "Export it with both times, or give the .eaf file."
        )
    return _read_rows(kept, times, file)


def _read_rows(rows: Sequence[Row], times: TimeColumns, file: ExportFile) -> Export:
    value = times.columns[-1] + 1
    intervals = []
    for row, path, span in _locate_rows(rows, times, None, file):
        tier = next(filter(None, row.cells[: times.columns[0]]), "")
        intervals.append(Interval(path, label_names(row.cell(value)), span, row.where, tier=tier))
    kept, tiers = select_tiers(file, elan.label_by_tier(intervals), "tier")
    roles = {"start": f"column {(times.begin or 0) + 1}", "end": f"column {(times.end or 0) + 1}"}
    return Export(_FORMAT, roles | {"label": f"column {value + 1}" + (f" of {tiers}" if tiers else "")}, kept)


def _read_columns(table: Table, times: TimeColumns) -> Export:
    header = table.header
    path = table.assign("path", *PATH_HEADINGS)
    edges = {"start": times.begin, "end": times.end}
    if None in edges.values():
        edges["duration"] = times.duration
    table.roles |= {role: header.cell(column) for role, column in edges.items() if column is not None}
    group = table.assign("group", "group")
    split = table.assign("split", "split")
    tiers = table.explicit_columns("label") or _tier_columns(table, {*times.columns, group, split})
    table.roles["label"] = " + ".join(map(header.cell, tiers))
    if len(tiers) > 1 and "label" not in table.file.explicit:
        table.roles["label"] += " (--columns label=NAME chooses one tier)"
    intervals = []
    for row, video, span in _locate_rows(table.rows, times, path, table.file):
        labels = tuple(dict.fromkeys(label_names(list(map(row.value, tiers)))))
        intervals.append(Interval(video, labels, span, row.where, row.value(group) or None, parse_split(row, split)))
    return Export(_FORMAT, table.roles, intervals)


def _tier_columns(table: Table, taken: set[int | None]) -> list[int]:
    row_for_each_tier = table.column("tier", "tiername") is not None
    value = table.column("annotation", "value", "label") if row_for_each_tier else table.column("label")
    if value is not None:
        return [value]
    sample = [row for row in table.rows if not _is_file_line(row)][:_SAMPLE_ROWS]
    tiers: list[int] = []
    for column, name in enumerate(table.header.names):
        if name in PATH_HEADINGS or any(_names_a_file(row.cell(column)) for row in sample):
            if tiers:  # ELAN writes the files last, so what follows is the user's own
                break
        elif column not in taken and table.header.cell(column) and name not in ("index", "unnamed0"):
            tiers.append(column)
    return tiers


def _locate_rows(
    rows: Sequence[Row], times: TimeColumns, path: int | None, file: ExportFile
) -> Iterator[tuple[Row, str, Span]]:
    """Return each annotation's video and its times there. Lines that name files hold for the rows below them."""
    media: list[elan.Media] = []
    document = ""
    videos: dict[str, elan.Media] = {}
    for row in rows:
        if _is_file_line(row):
            if videos:  # the next file's lines begin
                media = []
                document = ""
                videos = {}
            if found := _MEDIA_LINE.match(row.first):
                media.append(elan.Media(found[1], int(found[2] or 0) / 1000))
            else:
                document = row.first.removeprefix("#")
            continue
        span = times.span(row)
        named = next(filter(_names_a_file, reversed(row.cells)), "") or row.value(path) or document
        if named not in videos:
            videos[named] = _find_video(named, media, row, file)
        video = videos[named]
        yield row, video.path, shift_span(span, video.origin)


def _find_video(named: str, media: Sequence[elan.Media], row: Row, file: ExportFile) -> elan.Media:
    if named and not _is_eaf(named):
        return elan.Media(named, 0)
    stem = os.path.splitext(as_path(named) or file.path.name)[0]
    media = media or _eaf_media(named or f"{stem}.eaf", file)
    if media and media[0].origin:
        raise ReelwrightError(
            f"{row.where}: ELAN plays {as_path(media[0].path)} from {media[0].origin:g} s on, and a text export does "
            "not say whether its times include that offset. Give the .eaf file in its place."
        )
    video = elan.first_video(media, stem)
    if media or named or file.videos.find(stem):
        return video
    only = list(filter(is_video_name, file.videos.files))
    if len(only) != 1:
        raise ReelwrightError(
            f"{row.where}: this ELAN export names no video, and none below {file.videos.root} is called {stem}. "
            "Name the export like its video, give --root, or give the .eaf file."
        )
    info(f"{file.path}: names no video, and is taken to describe the only one there, {only[0]}.")
    return replace(video, path=only[0])


def _eaf_media(name: str, file: ExportFile) -> list[elan.Media]:
    """Return the files that this .eaf links, if it is below the root."""
    found = file.videos.find(name)
    if not found:
        return []
    path = Path(fetch_placeholder(resolve(file.videos.root, found)))
    return elan.linked_media(elan.parse(path, read_text(path)), path)


def _is_eaf(cell: str) -> bool:
    return cell.lower().endswith(".eaf")


def _names_a_file(cell: str) -> bool:
    return _is_eaf(cell) or is_video_name(cell)


def _is_file_line(row: Row) -> bool:
    """Return whether a row names the video or the .eaf of those below it."""
    return bool(_MEDIA_LINE.match(row.first)) or (len(row.cells) == 1 and _is_eaf(row.first))


def _has_times(row: Row) -> bool:
    cells = ["".join(cell.split()) for cell in row.cells]
    times = [cell for cell in cells if parse_seconds(cell) is not None or cell.count(":") == 3]
    return len(times) > 1 and not _is_file_line(row)
