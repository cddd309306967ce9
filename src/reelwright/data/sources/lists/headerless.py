"""Infers the roles in a list with no header. Only the documented orders are read, and any other needs --columns."""

import itertools
import os

from reelwright.data.sources.dataset import SPLIT_NAMES
from reelwright.data.sources.frames import FrameFolder
from reelwright.data.sources.lists.path_columns import add_extensions, find_path_column
from reelwright.data.sources.lists.readings import Roles, ambiguity_error, positional_option, unit_readings
from reelwright.data.sources.lists.sheet import SAMPLE_ROWS, Sheet
from reelwright.data.sources.lists.time_columns import (
    are_start_and_end,
    holds_clock_times,
    holds_ranges,
    is_numeric,
    varies_within_video,
)
from reelwright.data.sources.names import is_media_name
from reelwright.data.sources.paths import resolve
from reelwright.io.errors import ReelwrightError


def is_row_index(column: list[str]) -> bool:
    return column[0] in ("0", "1") and all(cell == str(n) for n, cell in enumerate(column, int(column[0])))


def holds_splits(column: list[str]) -> bool:
    sample = column[:SAMPLE_ROWS]
    return any(sample) and all(cell.lower() in SPLIT_NAMES for cell in sample if cell)


def infer_roles(sheet: Sheet, root: str) -> Roles:
    path = find_path_column(sheet, range(len(sheet.columns)), root)
    known = {"path": [path]}
    rest = _value_columns(sheet, path)
    splits = [index for index in rest if holds_splits(sheet.columns[index])]
    if splits and len(rest) > 1:
        known["split"] = splits[-1:]
        rest.remove(splits[-1])
    if sheet.space_separated and rest and all(_holds_integers(sheet.columns[index]) for index in rest):
        return known | _mmaction_roles(sheet, known, rest, root)
    return _documented_roles(sheet, known, rest)


def _value_columns(sheet: Sheet, path: int) -> list[int]:
    """Return the columns with values, other than the path and an index of the rows."""
    rest = [index for index, column in enumerate(sheet.columns) if index != path and any(column)]
    return rest[1:] if len(rest) > 1 and rest[0] == 0 and is_row_index(sheet.columns[0]) else rest


def _documented_roles(sheet: Sheet, known: Roles, rest: list[int]) -> Roles:
    """Read the remaining columns as a start and an end, a label and a group, as far as they are there."""
    roles = dict(known)
    left = list(rest)
    if len(rest) > 2:
        if _are_ragged_integers([sheet.columns[index] for index in rest]):
            raise _no_header_error(sheet, known, rest)
        pairs = _start_end_pairs(sheet, rest)
        if len(pairs) == 1:
            roles |= {"start": [pairs[0][0]], "end": [pairs[0][1]]}
            left = [index for index in rest if index not in pairs[0]]
    if len(left) == 2 and not sheet.space_separated and _are_label_and_group(sheet, roles, *left):
        roles["group"] = [left.pop()]
    if len(left) > 1 or (left and holds_clock_times(sheet.columns[left[0]])):
        raise _no_header_error(sheet, known, rest)
    return roles | {"label": left}


def _holds_integers(column: list[str]) -> bool:
    return all(cell.removesuffix(".0").lstrip("-").isdecimal() for cell in column[:SAMPLE_ROWS] if cell)


def _are_ragged_integers(columns: list[list[str]]) -> bool:
    """Return whether these may be MMAction2's labels as a spreadsheet saves them, or ranges of frames."""
    return all(map(_holds_integers, columns)) and not all(columns[-1]) and not all(columns[-2])


def _start_end_pairs(sheet: Sheet, indices: list[int]) -> list[tuple[int, int]]:
    return [(a, b) for a, b in itertools.pairwise(indices) if are_start_and_end(sheet.columns[a], sheet.columns[b])]


def _are_label_and_group(sheet: Sheet, roles: Roles, label: int, group: int) -> bool:
    """Return whether the documented order fits: neither column could be a time, nor the second another label."""
    (path,) = roles["path"]
    labels = sheet.columns[label][:SAMPLE_ROWS]
    groups = sheet.columns[group][:SAMPLE_ROWS]
    if path > label or not all(labels + groups) or set(labels) & set(groups):
        return False
    if is_numeric(groups) or holds_ranges(groups) or holds_ranges(labels):
        return False
    if is_numeric(labels) and "start" not in roles:
        paths = sheet.columns[path]
        if not _holds_integers(labels) or varies_within_video(paths, sheet.columns[label]):
            return False
    return len(set(labels)) <= len(set(groups))


def _mmaction_roles(sheet: Sheet, roles: Roles, indices: list[int], root: str) -> Roles:
    """Read MMAction2's orders: `video labels`, `folder frames labels` and `folder offset frames labels`."""
    if len(indices) == 1:
        return {"label": indices}
    paths = add_extensions(sheet.columns[roles["path"][0]][:50], root)
    if any(is_media_name(path) or os.path.isfile(resolve(root, path)) for path in paths):
        if _may_be_frame_ranges(sheet, roles["path"][0], indices):
            raise _no_header_error(sheet, roles, indices)
        return {"label": indices}
    with_count = {"frames": indices[:1], "label": indices[1:]}
    if len(indices) == 2 or not all(sheet.columns[indices[2]]):
        return with_count
    with_offset = {"offset": indices[:1], "frames": indices[1:2], "label": indices[2:]}
    rows = _frame_counts(sheet, paths, indices[:2], root)
    if rows and 2 * sum(on_disk == first for on_disk, first, _ in rows) > len(rows):
        return with_count
    if rows and all(first + second <= on_disk + 1 for on_disk, first, second in rows):
        return with_offset
    readings = {"a first frame, a count of frames and labels": with_offset, "a count of frames and labels": with_count}
    raise _no_header_error(sheet, roles, indices, readings)


def _frame_counts(sheet: Sheet, folders: list[str], indices: list[int], root: str) -> list[tuple[int, ...]]:
    """Return each folder's count of frames on disk with its numbers in these columns, or nothing if one is bad."""
    stated = [[int(float(cell or 0)) for cell in sheet.columns[index][: len(folders)]] for index in indices]
    try:
        on_disk = [len(FrameFolder(resolve(root, folder), None).files()[0]) for folder in folders]
    except ReelwrightError:
        return []
    return list(zip(on_disk, *stated, strict=True))


def _may_be_frame_ranges(sheet: Sheet, path: int, indices: list[int]) -> bool:
    """Return whether the numbers may be times, which come in pairs. Labels come in any number, on one row a video."""
    rows = [list(filter(None, row)) for row in zip(*(sheet.columns[n][:SAMPLE_ROWS] for n in indices), strict=True)]
    cells = set(itertools.chain(*rows))
    counts = {len(row) for row in rows if len(row) > 1}
    if any(cell.startswith("-") for cell in cells):
        return True
    if cells <= {"0", "1"} or len({count % 2 for count in counts}) != 1:
        return False
    if any(varies_within_video(sheet.columns[path], sheet.columns[index]) for index in indices):
        return True
    return min(counts) > 2 and bool(_start_end_pairs(sheet, indices))


def _no_header_error(
    sheet: Sheet, known: Roles, rest: list[int], extra: dict[str, Roles] | None = None
) -> ReelwrightError:
    """Build the error that shows each way to read the columns of `rest`."""
    words = [index for index in rest if not is_numeric(sheet.columns[index])]
    readings = (extra or {}) | _time_readings(sheet, rest, words)
    if len(rest) == 2:
        readings["a label and a group"] = {"label": rest[:1], "group": rest[1:]}
    readings["all of them labels of the whole video"] = {"label": rest}
    readings["one label of the whole video"] = {"label": (words or rest)[:1]}
    options = {}
    if sheet.space_separated and words and known["path"][0] < rest[0]:
        # The last column takes the rest of its line.
        names = positional_option(sheet, known | {"label": rest[:1]}).split(",")[: rest[0] + 1]
        options["one label of several words"] = ",".join(names)
    options |= {meaning: positional_option(sheet, known | roles) for meaning, roles in readings.items()}
    sample = range(min(len(sheet.lines), SAMPLE_ROWS))
    fullest = max(sample, key=lambda row: sum(bool(column[row]) for column in sheet.columns))
    values = [sheet.columns[index][fullest] for index in rest]
    cause = f"there is no header, and the values {values} can be read in several ways"
    return ambiguity_error(sheet, fullest, cause, options)


def _time_readings(sheet: Sheet, rest: list[int], words: list[int]) -> dict[str, Roles]:
    """Return the readings in which the numeric columns are times. `words` are the others."""
    numeric = [index for index in rest if index not in words]
    options = [{"start": start, "end": end} for start, end in _start_end_pairs(sheet, numeric)[:2]]
    if numeric and not options:
        options = [dict(zip(("start", "duration"), numeric, strict=False))]
    readings = {}
    for edges in options:
        label = (words or [index for index in rest if index not in edges.values()])[:1]
        positions = " and ".join(str(index + 1) for index in edges.values())
        for meaning, roles in unit_readings(sheet, edges).items():
            readings[f"column {positions}: {meaning}"] = roles | {"label": label}
    return readings
