"""Tells which tool made a file, reads its intervals, and finds their videos."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.config.settings import DataSettings
from reelwright.data.sources.exports import activitynet, boris, charades, elan, elan_text, label_studio, via
from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, as_the_tool_writes_it
from reelwright.data.sources.exports.table import HEAD_ROWS, rows_of, text_readings
from reelwright.data.sources.exports.videos import VideoFinder
from reelwright.data.sources.lists.formats import workbook_sheets
from reelwright.data.sources.lists.sheet import PARQUET, WORKBOOK, first_bytes, json_text, list_text
from reelwright.data.sources.names import label_names
from reelwright.io.errors import BadVideosError, ReelwrightError, UsageError, VideoError
from reelwright.io.progress import count_text, say, warn
from reelwright.io.redaction import public_name

_TABLE_READERS = (boris, via, label_studio, charades, elan_text)
_JSON_READERS = (label_studio, via, activitynet)
_KEYS_OF_EXPORTS = re.compile(r'"(annotations|completions|actions|annotation_id|timelinelabels|fid_list)"')
_CHOOSABLE = ("label", "group", "split")


def read_export(path: Path, settings: DataSettings, root: str) -> Export | None:
    """Give an export's intervals and what could not be used, or None for a file that is a plain list."""
    if (chosen := _chosen(path, settings.columns)) is None:
        return None
    file = ExportFile(path, settings, VideoFinder(root, settings), chosen)
    if not (exports := list(_exports(file))):
        return None
    roles = ", ".join(f"{role}={name}" for export in exports[:1] for role, name in export.roles.items() if name)
    say(f"{path}: read as {exports[0].format}, with {roles}.")
    intervals = [one for export in exports for one in export.intervals]
    if (separator := settings.label_separator) not in (None, "none"):
        intervals = [replace(one, labels=_parted(one.labels, separator)) for one in intervals]
    if intervals := _located(list(_usable(intervals, file)), file):
        return replace(exports[0], intervals=intervals, problems=file.problems)
    if file.problems:
        raise BadVideosError.for_all(file.problems)
    raise ReelwrightError(
        f"{path}: is {exports[0].format} with no label on a video or on a stretch of one. Export it again with "
        "its annotations. Boxes and other shapes are not read."
    )


def _chosen(path: Path, columns: str | None) -> dict[str, list[str]] | None:
    """Give the names that --columns has for each role, or None if it lays the file out as a plain list."""
    pairs = [part.strip().partition("=") for part in columns.split(",")] if columns else []
    if all(sign and role in _CHOOSABLE for role, sign, _ in pairs):
        return {role: [name for other, _, name in pairs if other == role] for role, _, _ in pairs}
    if path.suffix.lower() == ".eaf":
        raise UsageError(f"{path}: has tiers and no columns. Give --columns only label=TIER.")
    return None


def _exports(file: ExportFile) -> Iterator[Export]:
    start = first_bytes(file.path)
    if start == WORKBOOK:
        yield from _in_workbook(file)
    elif start != PARQUET:
        text = list_text(file.path, file.settings)
        if elan.recognises(text, file):
            yield elan.read(text, file)
        elif document := json_text(text):
            yield from _in_json(document, file)
        else:
            yield from _in_text(text, file)


def _in_workbook(file: ExportFile) -> Iterator[Export]:
    """BORIS may write a sheet for each observation."""
    heads = workbook_sheets(file.path, HEAD_ROWS)
    readers = {
        title: reader
        for title, head in heads.items()
        for reader in reversed(_TABLE_READERS)
        if reader.recognises(list(rows_of(title, enumerate(head, 1))), file)
    }
    sheets = workbook_sheets(file.path) if readers else {}
    for title, reader in readers.items():
        name = f"{file.path}, sheet {title!r}" if len(sheets) > 1 else str(file.path)
        yield reader.read(list(rows_of(name, enumerate(sheets[title], 1))), file)


def _in_text(text: str, file: ExportFile) -> Iterator[Export]:
    for head, rows in text_readings(file.path, text):
        if reader := next((reader for reader in _TABLE_READERS if reader.recognises(head, file)), None):
            yield reader.read(list(rows()), file)
            return


def _in_json(text: str, file: ExportFile) -> Iterator[Export]:
    if not _KEYS_OF_EXPORTS.search(text):  # which spares a long plain list a second parse
        return
    document = _document(text)
    if reader := next((reader for reader in _JSON_READERS if reader.recognises_json(document)), None):
        with as_the_tool_writes_it(file.path):
            yield reader.read_json(document, file)


def _document(text: str) -> Any:
    """Give None for what is not JSON, since the plain reader names the line."""
    decoder = json.JSONDecoder()
    text = text.strip()
    try:
        first, end = decoder.raw_decode(text)
        if end == len(text):
            return first
        if label_studio.recognises_json(first):  # a task on each line
            return [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError):
        pass
    return None


def _parted(labels: Sequence[str], separator: str | None) -> tuple[str, ...]:
    return label_names([part for label in labels for part in label.split(separator)])


def _usable(intervals: Sequence[Interval], file: ExportFile) -> Iterator[Interval]:
    if unlabelled := [interval for interval in intervals if not interval.labels]:
        others = f" The same goes for {len(unlabelled) - 1:,} more." if unlabelled[1:] else ""
        say(f"{unlabelled[0].where}: has no label, and is not used.{others}")
    for interval in intervals:
        span = interval.span
        if not interval.labels:
            continue
        if not interval.path:
            file.leave_out(interval.where, "missing", "names no video", "Fill it in, or remove it.")
        elif span and (span.end < max(span.start, 0)):
            cause = f"runs from {span.start:g} to {span.end:g}, which is no part of its video"
            file.leave_out(interval.where, "bad-times", cause, "Correct its times.")
        else:
            yield replace(interval, span=replace(span, start=0)) if span and span.start < 0 else interval


def _located(intervals: Sequence[Interval], file: ExportFile) -> list[Interval]:
    """Give each interval the path of its video on this machine."""
    videos = file.videos
    first_named = {interval.path: interval.where for interval in reversed(intervals)}
    found: dict[str, str | None] = {}
    for written, where in reversed(first_named.items()):
        try:
            found[written] = videos.find(written)
        except VideoError as error:
            file.leave_out(where, error.problem.code, error.problem.finding, error.problem.remedy)
    for written, rival in videos.rivals().items():
        if found.pop(written, None):
            cause = f"{public_name(written)} and {public_name(rival)} both lead to the one file {videos.find(written)}"
            remedy = f"Put each video into a folder below {videos.root} that is named as in its path."
            file.leave_out(first_named[written], "ambiguous-name", cause, remedy)
    paths = {written: path or videos.expected_at(written) for written, path in found.items()}
    if missing := [path for written, path in paths.items() if not found[written]]:
        warn(
            f"{file.path}: {len(missing):,} of its {count_text(len(paths), 'video')} cannot be found below "
            f"{videos.root}, such as {missing[0]}. Give --root the folder that holds them."
        )
    return [replace(interval, path=paths[interval.path]) for interval in intervals if interval.path in paths]
