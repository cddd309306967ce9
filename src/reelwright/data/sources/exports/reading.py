"""Detects which tool made a file, reads its intervals, and finds their videos."""

import json
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.config.data import DataConfig
from reelwright.data.sources.exports import (
    activitynet,
    boris,
    boris_project,
    charades,
    cvat,
    deepethogram,
    elan,
    elan_text,
    label_studio,
    thumos,
    via,
)
from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, schema_errors
from reelwright.data.sources.exports.table import HEAD_ROWS, clean_rows, separator_candidates
from reelwright.data.sources.exports.video_finder import VideoFinder
from reelwright.data.sources.interval_lists import UNREVIEWED, is_unreviewed
from reelwright.data.sources.lists.formats import workbook_sheets
from reelwright.data.sources.lists.sheet import PARQUET_MAGIC, XLSX_MAGIC, json_text, read_list_text, read_magic
from reelwright.data.sources.names import label_names
from reelwright.io.errors import BadVideosError, ReelwrightError, UsageError, VideoError
from reelwright.io.progress import format_count, info, warn
from reelwright.io.redaction import redact_url

_TABLE_READERS = (boris, via, label_studio, charades, deepethogram, elan_text)
_TEXT_READERS = (elan, cvat, thumos)
_JSON_READERS = (label_studio, via, boris_project, activitynet)
_EXPORT_KEYS = re.compile(r'"(annotations|completions|actions|annotation_id|timelinelabels|fid_list|behaviors_conf)"')
_SELECTABLE_ROLES = ("label", "group", "split")


def read_export(path: Path, settings: DataConfig, root: str) -> Export | None:
    """Return an export's intervals and what could not be used, or None for a file that is a plain list."""
    explicit = explicit_columns(path, settings.columns)
    if explicit is None:
        return None
    file = ExportFile(path, settings, VideoFinder(root, settings), explicit)
    if not (exports := list(read_exports(file))):
        return None
    return finish_export(exports, file)


def finish_export(exports: Sequence[Export], file: ExportFile) -> Export:
    """Join what the readers found, set aside the intervals that cannot be used, and find the videos."""
    path = file.path
    roles = ", ".join(f"{role}={name}" for role, name in exports[0].roles.items() if name)
    info(f"{path}: read as {exports[0].format}, with {roles}.")
    found = [interval for export in exports for interval in export.intervals]
    separator = file.settings.label_separator
    if separator not in (None, "none"):
        found = [replace(interval, labels=_split_labels(interval.labels, separator)) for interval in found]
    intervals = _locate_videos(list(_usable_intervals(found, file)), file)
    has_labels = any(not any(map(is_unreviewed, interval.labels)) for interval in intervals)
    if has_labels or (intervals and not file.problems):
        intervals += _empty_recordings(found, {interval.path for interval in intervals}, file)
        return replace(exports[0], intervals=intervals, problems=file.problems)
    if file.problems:
        raise BadVideosError.for_all(file.problems)
    raise ReelwrightError(
        f"{path}: is {exports[0].format} with no label on a video or on a part of one. Export it again with "
        "its annotations. Boxes and other shapes are not read."
    )


def _empty_recordings(intervals: Sequence[Interval], labelled: Set[str], file: ExportFile) -> list[Interval]:
    """Return the reviewed recordings that have no label, with their paths on this machine."""
    written = {interval.path for interval in intervals if interval.labels}
    empty = {}
    for interval in intervals:
        if interval.is_empty and interval.path and interval.path not in written:
            try:
                path = file.videos.find(interval.path)
            except VideoError:  # it is reported as missing by the task that needs it
                path = None
            path = path or file.videos.expected_path(interval.path)
            empty[path] = replace(interval, path=path, span=None)
    if unseen := [interval for path, interval in empty.items() if path not in labelled]:
        info(f"{file.path}: has {format_count(len(unseen), 'recording')} with no label. Only --task events uses those.")
    return unseen


def explicit_columns(path: Path, columns: str | None) -> dict[str, list[str]] | None:
    """Return the names that --columns has for each role, or None if it lays the file out as a plain list."""
    pairs = [part.strip().partition("=") for part in columns.split(",")] if columns else []
    if all(sign and role in _SELECTABLE_ROLES for role, sign, _ in pairs):
        return {role: [name for other, _, name in pairs if other == role] for role, _, _ in pairs}
    if path.suffix.lower() == ".eaf":
        raise UsageError(f"{path}: has tiers and no columns. Give --columns only label=TIER.")
    return None


def read_exports(file: ExportFile) -> Iterator[Export]:
    """Yield what the reader of the file's format finds, or nothing if no tool made it."""
    start = read_magic(file.path)
    if start == XLSX_MAGIC:
        cvat.refuse_archive(file.path)
        yield from _read_workbook(file)
    elif start != PARQUET_MAGIC:
        text = read_list_text(file.path, file.settings)
        if reader := next((reader for reader in _TEXT_READERS if reader.recognises(text, file)), None):
            yield reader.read(text, file)
        elif document := json_text(text):
            yield from _read_json(document, file)
        else:
            yield from _read_text(text, file)


def _read_workbook(file: ExportFile) -> Iterator[Export]:
    """Read each worksheet that a reader recognises, since BORIS may write one for each observation."""
    heads = workbook_sheets(file.path, HEAD_ROWS)
    readers = {
        title: reader
        for title, head in heads.items()
        for reader in reversed(_TABLE_READERS)
        if reader.recognises(list(clean_rows(title, enumerate(head, 1))), file)
    }
    sheets = workbook_sheets(file.path) if readers else {}
    for title, reader in readers.items():
        name = f"{file.path}, sheet {title!r}" if len(sheets) > 1 else str(file.path)
        yield reader.read(list(clean_rows(name, enumerate(sheets[title], 1))), file)


def _read_text(text: str, file: ExportFile) -> Iterator[Export]:
    for head, rows in separator_candidates(file.path, text):
        if reader := next((reader for reader in _TABLE_READERS if reader.recognises(head, file)), None):
            yield reader.read(list(rows()), file)
            return


def _read_json(text: str, file: ExportFile) -> Iterator[Export]:
    if not _EXPORT_KEYS.search(text):  # which spares a long plain list a second parse
        return
    document = _parse_json(text)
    if reader := next((reader for reader in _JSON_READERS if reader.recognises_json(document)), None):
        with schema_errors(file.path):
            yield reader.read_json(document, file)


def _parse_json(text: str) -> Any:
    """Return the document, or None if it is not JSON, since the plain reader then names the line."""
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


def _split_labels(labels: Sequence[str], separator: str | None) -> tuple[str, ...]:
    return label_names([part for label in labels for part in label.split(separator)])


def _usable_intervals(intervals: Sequence[Interval], file: ExportFile) -> Iterator[Interval]:
    if unlabelled := [interval for interval in intervals if not (interval.labels or interval.is_empty)]:
        others = f" The same goes for {len(unlabelled) - 1:,} more." if unlabelled[1:] else ""
        info(f"{unlabelled[0].where}: has no label, and is not used.{others}")
    for interval in intervals:
        span = interval.span
        if not interval.labels:
            continue
        if not interval.path:
            file.skip(interval.where, "missing", "names no video", "Fill it in, or remove it.")
        elif span and (span.end < max(span.start, 0)):
            cause = f"runs from {span.start:g} to {span.end:g}, which is no part of its video"
            file.skip(interval.where, "bad-times", cause, "Correct its times.")
            if span.end >= 0:  # whatever happened between the two times is not known to be background
                yield replace(interval, labels=(UNREVIEWED,), span=replace(span, start=span.end, end=span.start))
        else:
            yield replace(interval, span=replace(span, start=0)) if span and span.start < 0 else interval


def _locate_videos(intervals: Sequence[Interval], file: ExportFile) -> list[Interval]:
    """Give each interval the path of its video on this machine."""
    videos = file.videos
    first_named = {interval.path: interval.where for interval in reversed(intervals)}
    found: dict[str, str | None] = {}
    for written, where in reversed(first_named.items()):
        try:
            found[written] = videos.find(written)
        except VideoError as error:
            file.skip(where, error.problem.code, error.problem.finding, error.problem.remedy)
    for written, other in videos.collisions().items():
        if found.pop(written, None):
            cause = f"{redact_url(written)} and {redact_url(other)} both lead to the one file {videos.find(written)}"
            remedy = f"Put each video into a folder below {videos.root} that is named as in its path."
            file.skip(first_named[written], "ambiguous-name", cause, remedy)
    paths = {written: path or videos.expected_path(written) for written, path in found.items()}
    if missing := [path for written, path in paths.items() if not found[written]]:
        warn(
            f"{file.path}: {len(missing):,} of its {format_count(len(paths), 'video')} cannot be found below "
            f"{videos.root}, such as {missing[0]}. Give --root the folder that holds them."
        )
    return [replace(interval, path=paths[interval.path]) for interval in intervals if interval.path in paths]
