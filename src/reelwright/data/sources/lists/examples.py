"""Turns a label list into examples."""

import copy
import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.mask_folders import attach_masks
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.exports.video_finder import VideoFinder
from reelwright.data.sources.frames import FrameFolder
from reelwright.data.sources.interval_lists import IntervalList, is_unreviewed
from reelwright.data.sources.lists import reviewed
from reelwright.data.sources.lists.cells import NA_VALUES, parse_labels
from reelwright.data.sources.lists.event_lists import is_events_file, points_or_states, unescape_cells, unit_options
from reelwright.data.sources.lists.headings import strip_unit
from reelwright.data.sources.lists.kinetics import match_downloads
from reelwright.data.sources.lists.other_columns import other_cells
from reelwright.data.sources.lists.path_columns import add_extensions
from reelwright.data.sources.lists.readings import Roles
from reelwright.data.sources.lists.roles import assign_roles
from reelwright.data.sources.lists.sheet import Sheet, read_sheet
from reelwright.data.sources.lists.spans import background_spans, clip_span, is_point, median_duration, parse_spans
from reelwright.data.sources.names import as_name, as_split, decode_labels, is_video_name, ucf_group
from reelwright.data.sources.paths import resolve, video_source_at
from reelwright.io.errors import Problem, ReelwrightError, VideoError
from reelwright.io.progress import format_count, info
from reelwright.media.subclip import Span, Subclip
from reelwright.media.video_source import OriginalSource, VideoSource

Columns = dict[str, list[Any]]
Locator = Callable[[str], OriginalSource]

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


def list_root(path: Path, settings: DataConfig, default: Path | None = None) -> str:
    """Return the folder that the list's paths are relative to: --root, or else the `default`, or else its own."""
    if settings.root is not None and not settings.root.is_dir():
        raise ReelwrightError(f"{settings.root}: there is no such folder. Correct --root.")
    return os.fspath(settings.root or default or path.parent)


def read_label_list(path: Path, settings: DataConfig) -> ExampleTable:
    root = list_root(path, settings)
    return examples_from_sheet(read_sheet(path, settings, root), settings, root)


def examples_from_sheet(sheet: Sheet, settings: DataConfig, root: str) -> ExampleTable:
    separator = settings.label_separator
    reviewed_for = reviewed.reviewed_task(sheet)
    if reviewed_for or is_events_file(sheet):
        sheet = unescape_cells(sheet)
        separator = separator or (None if reviewed_for else "none")
    if reviewed_for and not settings.columns:
        roles = reviewed.reviewed_roles(sheet)
    else:
        sheet, roles = assign_roles(sheet, settings, root)
    written = sheet.columns[roles.get("path", roles.get("youtube_id", []))[0]]
    if not all(written):
        raise ReelwrightError(f"{sheet.where(written.index(''))}: the path is empty. Fill it in, or remove the row.")
    paths = add_extensions(written, root) if "path" in roles else written
    if "path" in roles and "start" in map(strip_unit, roles):
        paths = _find_moved(sheet.name, paths, VideoFinder(root, settings))
    locate = _locator(root, settings)
    if reviewed_for and not separator:
        labels = list(map(functools.cache(reviewed.cell_labels), _cells(sheet, roles, "label")))
    else:
        labels = _row_labels(sheet, roles, separator)
    spans = parse_spans(sheet, roles, paths, locate)
    groups = _cells(sheet, roles, "group")
    if "path" not in roles:
        paths, spans = match_downloads(sheet.name, root, written, spans, labels)
        groups = [group or youtube_id for group, youtube_id in zip(groups, written, strict=True)]
    columns: Columns = {"path": paths, "labels": labels, "group": groups, "split": _row_splits(sheet, roles)}
    if settings.needs.whole_rows:
        columns["cells"] = other_cells(sheet, roles)
    table = examples_from_columns(sheet.name, columns, spans, settings, root)
    if spans:
        ambiguity = points_or_states(sheet, roles, settings, zip(paths, spans, labels, strict=True))
        options = unit_options(sheet, roles, settings)
        describe_list(table, unit_options=options, ambiguity=ambiguity, is_predicted=is_events_file(sheet))
    if "path" not in roles and "split" in roles:
        table.benchmark = "Kinetics"
    if "frames" in roles and "offset" not in roles:
        table.warnings = _stale_count_warnings(list(map(locate, paths)), sheet.columns[roles["frames"][0]])
    if reviewed_for and not settings.needs.whole_rows:
        table = _as_reviewed(table, sheet, reviewed_for, root, list(map(locate, paths)))
    return table


def _as_reviewed(table: ExampleTable, sheet: Sheet, task: str, root: str, videos: list[OriginalSource]) -> ExampleTable:
    """Add what only the list of `review` tells: its task, its masks, and how a model helped."""
    if task == "segment":
        cells = zip(videos, reviewed.cells_of(sheet, reviewed.MASKS), strict=True)
        folders = {Path(video.name): Path(resolve(root, cell)) for video, cell in cells if cell}
        if not folders:
            raise ReelwrightError(f"{sheet.name}: no video has masks yet. Track objects in `review`, and save them.")
        table = attach_masks(table, folders).filter(lambda example: example.footage.has_masks)
    describe_list(table, is_export=task == "events")
    origins, pickers = (reviewed.cells_of(sheet, name) for name in (reviewed.ORIGIN_HEADINGS[task], reviewed.PICKED_BY))
    table.warnings = reviewed.assistance_warnings(sheet.name, origins, pickers)
    return table


def examples_from_columns(
    name: str,
    columns: Columns,
    spans: list[Span | None] | None,
    settings: DataConfig,
    root: str,
    locate: Locator | None = None,
    keeps_unlabelled: bool = True,
) -> ExampleTable:
    """Build the examples of a plain list or an export from the columns path, labels, group and split.

    `spans` is None where the list has no times. One row's None stands for its whole video.
    """
    locate = locate or _locator(root, settings)
    ids = [path.replace("\\", "/") for path in columns["path"]]
    if spans:
        ids = _unify_paths(ids, root)
    # A recording is the group of its clips, and UCF's file names hold theirs.
    implied = ids if spans else list(map(ucf_group, ids))
    named = {cell: "" if cell in NA_VALUES else as_name(cell) for cell in set(columns["group"])}
    groups = [named[given] or found for given, found in zip(columns["group"], implied, strict=True)]
    columns = columns | {"id": ids, "group": groups}
    if not spans:
        paths = columns["path"]
        whole = ExampleTable(name, columns, lambda row: locate(paths[row]))
        table = _examples_among(whole, settings, keeps_unlabelled)
        return table.using("root", "columns", "label_separator")
    clip_spans = [
        clip_span(span, functools.partial(locate, path)) for path, span in zip(columns["path"], spans, strict=True)
    ]
    if (points := sum(map(is_point, spans))) and not settings.needs.events:
        info(f"{name}: has {format_count(points, 'point event')}. As a clip, each is the second around it.")
    columns["span"] = clip_spans
    rows = _cut(name, columns, spans, locate)
    background = () if settings.background is None else (as_name(settings.background),)
    if background and any(spans) and not settings.needs.events:
        columns = _add_background(name, columns, locate, background[0])
    clips = _cut(name, columns, columns["span"], locate) if points or background else rows
    table = _examples_among(clips, settings, keeps_unlabelled)
    table.interval_lists = (IntervalList(rows, table.without_lists(), background=background),)
    table.using("root", "columns", "label_separator")
    return table.using("background") if any(spans) else table


def _cut(name: str, columns: Columns, spans: list[Span | None], locate: Locator) -> ExampleTable:
    """Make a table whose rows are cut by `spans`, and named by the column `span`."""
    paths = columns["path"]
    ids = [f"{id_}#{span}" if span else id_ for id_, span in zip(columns["id"], columns["span"], strict=True)]

    def make_source(row: int) -> VideoSource:
        return Subclip(locate(paths[row]), spans[row]) if spans[row] else locate(paths[row])

    return ExampleTable(name, columns | {"id": ids}, make_source)


def _examples_among(table: ExampleTable, settings: DataConfig, keeps_unlabelled: bool) -> ExampleTable:
    """Leave out the rows that only say that nobody reviewed some time, or that nothing happened in it."""
    labels = table.column("labels")
    hidden = {row for row in set(labels) if any(map(is_unreviewed, row)) or not (row or keeps_unlabelled)}
    if not hidden or settings.needs.whole_rows:
        return copy.copy(table)
    return table.select([index for index, row in enumerate(labels) if row not in hidden])


def describe_list(table: ExampleTable, **facts: Any) -> None:
    """Set the fields of the table's `IntervalList` that only its reader knows."""
    table.interval_lists = tuple(replace(listed, **facts) for listed in table.interval_lists)


def _find_moved(name: str, paths: list[str], videos: VideoFinder) -> list[str]:
    """Find the recordings whose absolute paths are of another machine by their names, where that is unambiguous."""
    moved = {}
    for path in dict.fromkeys(paths):
        if _ABSOLUTE.match(path) and not os.path.exists(path):
            with suppress(VideoError):  # it is reported as missing
                if found := videos.find(path):
                    moved[path] = found
    for path in videos.collisions():
        moved.pop(path, None)
    for path, found in list(moved.items())[:1]:
        count = format_count(len(moved), "recording")
        info(f"{name}: finds {count} by name below {videos.root}, such as {found} for {path}.")
    return [moved.get(path, path) for path in paths]


def _unify_paths(paths: list[str], root: str) -> list[str]:
    """Spell all the paths to one recording as the first of them is spelt."""
    first: dict[str, str] = {}
    unified = {path: first.setdefault(os.path.abspath(os.path.join(root, path)), path) for path in dict.fromkeys(paths)}
    return list(map(unified.__getitem__, paths))


def _locator(root: str, settings: DataConfig) -> Locator:
    return lambda path: video_source_at(resolve(root, path), settings)


def _row_labels(sheet: Sheet, roles: Roles, separator: str | None) -> list[tuple[str, ...]]:
    columns = [parse_labels(sheet, index, separator) for index in roles.get("label", [])]
    if columns and columns[0][0] and is_video_name(columns[0][0][0]):
        raise ReelwrightError(
            f"{sheet.where(0)}: the label {columns[0][0][0]!r} is a video. Give a path and a label a row."
        )
    if len(columns) < 2:
        return decode_labels(columns[0]) if columns else [()] * len(sheet.lines)
    join = functools.cache(lambda parts: tuple(label for part in parts for label in part))
    headings = [re.sub(r"^\D+", "", sheet.heading(index)) for index in roles["label"]]
    rows = list(map(join, zip(*columns, strict=True)))
    return decode_labels(rows, headings if all(headings) and len(rows[0]) == len(headings) else ())


def _cells(sheet: Sheet, roles: Roles, role: str) -> list[str]:
    return sheet.columns[roles[role][0]] if role in roles else [""] * len(sheet.lines)


def _row_splits(sheet: Sheet, roles: Roles) -> list[str | None]:
    cells = _cells(sheet, roles, "split")
    splits = {cell: as_split(cell, sheet.where(cells.index(cell))) for cell in dict.fromkeys(cells)}
    return list(map(splits.__getitem__, cells))


def _add_background(name: str, columns: Columns, locate: Locator, label: str) -> Columns:
    """Add clips for the gaps. Each recording's clips come in the order of time, which a split by order relies on."""
    recordings = defaultdict(list)
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        recordings[row["id"]].append(row)
    pairs = zip(columns["span"], columns["labels"], strict=True)
    clip_length = median_duration([span for span, labels in pairs if not any(map(is_unreviewed, labels))])
    rows = []
    for clips in recordings.values():
        clips.sort(key=lambda row: (row["span"] or Span()).start)
        gaps = []
        for span in background_spans(locate(clips[0]["path"]), [row["span"] for row in clips], clip_length):
            before = [row for row in clips if row["span"].start < span.start]
            gaps.append((before[-1] if before else clips[0]) | {"span": span, "labels": (label,)})
        rows += sorted(clips + gaps, key=lambda row: (row["span"] or Span()).start)
    info(
        f"{name}: the gaps between its clips make {len(rows) - len(columns['id']):,} clips of {label!r}. "
        "A gap under half as long as the median clip is not used."
    )
    return {column: [row[column] for row in rows] for column in columns}


def _stale_count_warnings(folders: list[OriginalSource], stated: list[str]) -> tuple[Problem, ...]:
    problems = []
    for folder, count in zip(folders, stated, strict=True):
        try:
            found = len(folder.files()[0]) if isinstance(folder, FrameFolder) else None
        except VideoError:
            continue  # reported when it is read
        if found is not None and str(found) != as_name(count):
            cause = f"the list says {count} frames, and all {found} that are there are used"
            problems.append(Problem(folder.name, "stale-count", cause, "Check the list.", "warning"))
    return tuple(problems)
