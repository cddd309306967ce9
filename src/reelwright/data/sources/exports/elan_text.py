"""ELAN's tab-delimited text: a row for each annotation and no header, or a header and a column for each tier."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reelwright.data.sources.exports import elan
from reelwright.data.sources.exports.elan_times import TimeColumns, by_content, by_headings
from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, of_chosen_tiers
from reelwright.data.sources.exports.table import PATH_HEADINGS, Row, Table, is_remark, split_of
from reelwright.data.sources.exports.videos import as_path
from reelwright.data.sources.lists.cells import seconds_or_none
from reelwright.data.sources.lists.headings import looks_like_a_file
from reelwright.data.sources.names import as_name, is_video_name
from reelwright.data.sources.paths import resolve
from reelwright.data.sources.skeleton import fetched
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import say
from reelwright.io.text_files import read_text
from reelwright.media.excerpt import Span

_FORMAT = "ELAN's text export"
_MEDIA_LINE = re.compile(r"(?i)#((?:file:.+?)(?= -- |$)|.+?(?= -- offset))(?: -- offset: (-?\d+))?")
_ROWS_TO_JUDGE = 20


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    if any(_MEDIA_LINE.match(row.first) or by_headings(row) for row in head):
        return True
    rows = [row for row in head if len(row.cells) > 2 and not is_remark(row)][:_ROWS_TO_JUDGE]
    if not rows or looks_like_a_file(rows[-1].first) or (times := by_content(rows)) is None:
        return False
    if any(_is_eaf(cell) for row in head for cell in row.cells):
        return True
    return _has_times(rows[0]) and _is_no_plain_list(rows, times, file)


def _is_no_plain_list(rows: Sequence[Row], times: TimeColumns, file: ExportFile) -> bool:
    """A plain list with no header has a video where ELAN has the tier or the annotation."""
    leading = {cell for row in rows for cell in row.cells[: times.taken[0]]}
    texts = leading | {row.cell(times.taken[-1] + 1) for row in rows}
    try:
        if any(map(looks_like_a_file, texts)) or any(map(file.videos.find, texts)):
            return False
        return len(times.taken) > 2 or "" in leading or file.videos.find(file.path.stem) is not None
    except VideoError:
        return False


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    for number, header in enumerate(rows):
        if times := by_headings(header):
            marks = [row for row in rows[:number] if _is_mark(row)]
            return _read_columns(Table(file, header, marks + list(rows[number + 1 :])), times)
    first = next((n for n, row in enumerate(rows) if _has_times(row)), len(rows))
    kept = [row for n, row in enumerate(rows) if _is_mark(row) or (n >= first and not is_remark(row))]
    if (times := by_content([row for row in kept if not _is_mark(row)][:_ROWS_TO_JUDGE])) is None:
        raise ReelwrightError(
            f"{rows[min(first, len(rows) - 1)].where}: this ELAN export has no begin and end that can be read. "
            "Export it with both times, or give the .eaf file."
        )
    return _read_rows(kept, times, file)


def _read_rows(rows: Sequence[Row], times: TimeColumns, file: ExportFile) -> Export:
    value = times.taken[-1] + 1
    intervals = []
    for row, path, span in _located(rows, times, None, file):
        tier = next(filter(None, row.cells[: times.taken[0]]), "")
        label = as_name(row.cell(value))
        intervals.append(Interval(path, (label,) if label else (), span, row.where, tier=tier))
    kept, tiers = of_chosen_tiers(file, elan.named_by_tier(intervals), "tier")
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
    tiers = table.chosen("label") or _tier_columns(table, {*times.taken, group, split})
    table.roles["label"] = " + ".join(map(header.cell, tiers))
    if len(tiers) > 1 and "label" not in table.file.chosen:
        table.roles["label"] += " (--columns label=NAME chooses one tier)"
    intervals = []
    for row, video, span in _located(table.rows, times, path, table.file):
        labels = tuple(dict.fromkeys(filter(None, (as_name(row.value(column)) for column in tiers))))
        intervals.append(Interval(video, labels, span, row.where, row.value(group) or None, split_of(row, split)))
    return Export(_FORMAT, table.roles, intervals)


def _tier_columns(table: Table, taken: set[int | None]) -> list[int]:
    row_for_each_tier = table.column("tier", "tiername") is not None
    if (
        value := table.column("annotation", "value", "label") if row_for_each_tier else table.column("label")
    ) is not None:
        return [value]
    sample = [row for row in table.rows if not _is_mark(row)][:_ROWS_TO_JUDGE]
    tiers: list[int] = []
    for column, name in enumerate(table.header.names):
        if name in PATH_HEADINGS or any(_names_a_file(row.cell(column)) for row in sample):
            if tiers:  # ELAN writes the files last, so what follows is the user's own
                break
        elif column not in taken and table.header.cell(column) and name not in ("index", "unnamed0"):
            tiers.append(column)
    return tiers


def _located(
    rows: Sequence[Row], times: TimeColumns, path: int | None, file: ExportFile
) -> Iterator[tuple[Row, str, Span]]:
    """Give each annotation's video and its times there. Lines that name files hold for the rows below them."""
    media: list[elan.Media] = []
    document = ""
    videos: dict[str, elan.Media] = {}
    for row in rows:
        if _is_mark(row):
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
            videos[named] = _video(named, media, row, file)
        video = videos[named]
        yield row, video.path, Span(round(span.start + video.origin, 6), round(span.end + video.origin, 6))


def _video(named: str, media: Sequence[elan.Media], row: Row, file: ExportFile) -> elan.Media:
    if named and not _is_eaf(named):
        return elan.Media(named, 0)
    stem = os.path.splitext(as_path(named) or file.path.name)[0]
    if not media and (found := file.videos.find(named or f"{stem}.eaf")):
        path = Path(fetched(resolve(file.videos.root, found)))
        media = elan.linked_media(elan.parse(path, read_text(path)), path)
    if media and media[0].origin:
        raise ReelwrightError(
            f"{row.where}: ELAN plays {as_path(media[0].path)} from {media[0].origin:g} s on, and a text export does "
            "not say whether its times include that offset. Give the .eaf file in its place."
        )
    video = elan.video_among(media, stem)
    if media or named or file.videos.find(stem):
        return video
    only = list(filter(is_video_name, file.videos.files))
    if len(only) != 1:
        raise ReelwrightError(
            f"{row.where}: this ELAN export names no video, and none below {file.videos.root} is called {stem}. "
            "Name the export like its video, give --root, or give the .eaf file."
        )
    say(f"{file.path}: names no video, and is taken to describe the only one there, {only[0]}.")
    return replace(video, path=only[0])


def _is_eaf(cell: str) -> bool:
    return cell.lower().endswith(".eaf")


def _names_a_file(cell: str) -> bool:
    return _is_eaf(cell) or is_video_name(cell)


def _is_mark(row: Row) -> bool:
    """Tell whether a row names the video or the .eaf of those below it."""
    return bool(_MEDIA_LINE.match(row.first)) or (len(row.cells) == 1 and _is_eaf(row.first))


def _has_times(row: Row) -> bool:
    cells = ["".join(cell.split()) for cell in row.cells]
    times = [cell for cell in cells if seconds_or_none(cell) is not None or cell.count(":") == 3]
    return len(times) > 1 and not _is_mark(row)
