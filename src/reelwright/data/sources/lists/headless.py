"""The roles in a list that has no header. Only the documented orders are read, and anything else needs --columns."""

import itertools
import os

from reelwright.data.sources.dataset import SPLIT_NAMES
from reelwright.data.sources.frames import FrameFolder
from reelwright.data.sources.lists.headings import looks_like_a_file
from reelwright.data.sources.lists.locating import path_column, with_suffixes
from reelwright.data.sources.lists.readings import Roles, ambiguous, by_place, in_each_unit
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.lists.unread_times import (
    are_start_and_end,
    differs_within_a_video,
    holds_clock_times,
    holds_figures,
    holds_ranges,
)
from reelwright.data.sources.paths import resolve
from reelwright.io.errors import ReelwrightError

_ROWS_TO_JUDGE = 500


def counts_rows(column: list[str]) -> bool:
    return column[0] in ("0", "1") and all(cell == str(n) for n, cell in enumerate(column, int(column[0])))


def names_splits(column: list[str]) -> bool:
    sample = column[:_ROWS_TO_JUDGE]
    return any(sample) and all(cell.lower() in SPLIT_NAMES for cell in sample if cell)


def roles_by_content(sheet: Sheet, root: str) -> Roles:
    columns = sheet.columns
    path = path_column(sheet, range(len(columns)), root)
    roles = {"path": [path]}
    rest = [number for number, column in enumerate(columns) if number != path and any(column)]
    if len(rest) > 1 and rest[0] == 0 and counts_rows(columns[0]):
        del rest[0]
    if len(rest) > 1 and (splits := [number for number in rest if names_splits(columns[number])]):
        roles["split"] = splits[-1:]
        rest.remove(splits[-1])
    if sheet.spaced and rest and all(_holds_whole_numbers(columns[number]) for number in rest):
        return roles | _mmaction_roles(sheet, roles, rest, root)
    if len(rest) > 2 and _are_ragged_numbers([columns[number] for number in rest]):
        raise _unclear(sheet, roles, rest)
    if len(rest) > 2 and len(pairs := _ordered_pairs(sheet, rest)) == 1:
        roles |= {"start": [pairs[0][0]], "end": [pairs[0][1]]}
    left = [number for number in rest if [number] not in roles.values()]
    if len(left) == 2 and not sheet.spaced and _are_label_and_group(sheet, roles, *left):
        roles["group"] = [left.pop()]
    if len(left) > 1 or (left and holds_clock_times(columns[left[0]])):
        raise _unclear(sheet, {role: roles[role] for role in roles.keys() & {"path", "split"}}, rest)
    return roles | ({"label": left} if left else {})


def _holds_whole_numbers(column: list[str]) -> bool:
    return all(cell.removesuffix(".0").lstrip("-").isdecimal() for cell in column[:_ROWS_TO_JUDGE] if cell)


def _are_ragged_numbers(columns: list[list[str]]) -> bool:
    """As a spreadsheet saves MMAction2's labels, or ranges of frames behind a label. Seconds are the least likely."""
    return all(map(_holds_whole_numbers, columns)) and not all(columns[-1]) and not all(columns[-2])


def _ordered_pairs(sheet: Sheet, numbers: list[int]) -> list[tuple[int, int]]:
    return [(a, b) for a, b in itertools.pairwise(numbers) if are_start_and_end(sheet.columns[a], sheet.columns[b])]


def _are_label_and_group(sheet: Sheet, roles: Roles, label: int, group: int) -> bool:
    """The documented order, unless either could be a time, or the second another label."""
    (path,) = roles["path"]
    labels = sheet.columns[label][:_ROWS_TO_JUDGE]
    groups = sheet.columns[group][:_ROWS_TO_JUDGE]
    if path > label or not all(labels + groups) or set(labels) & set(groups):
        return False
    if holds_figures(groups) or holds_ranges(groups) or holds_ranges(labels):
        return False
    if holds_figures(labels) and "start" not in roles:
        paths = sheet.columns[path]
        if not _holds_whole_numbers(labels) or differs_within_a_video(paths, sheet.columns[label]):
            return False
    return len(set(labels)) <= len(set(groups))


def _mmaction_roles(sheet: Sheet, roles: Roles, numbers: list[int], root: str) -> Roles:
    """After a video come labels. After a folder comes its frame count, perhaps behind an offset, and then labels."""
    if len(numbers) == 1:
        return {"label": numbers}
    paths = with_suffixes(sheet.columns[roles["path"][0]][:50], root)
    if any(looks_like_a_file(path) or os.path.isfile(resolve(root, path)) for path in paths):
        if _may_be_frame_ranges(sheet, roles["path"][0], numbers):
            raise _unclear(sheet, roles, numbers)
        return {"label": numbers}
    counted = {"frames": numbers[:1], "label": numbers[1:]}
    if len(numbers) == 2 or not all(sheet.columns[numbers[2]]):
        return counted
    cut = {"offset": numbers[:1], "frames": numbers[1:2], "label": numbers[2:]}
    stated = [[int(float(cell or 0)) for cell in sheet.columns[n][:50]] for n in numbers[:2]]
    try:
        rows = [(len(FrameFolder(resolve(root, p), None).files()[0]), *n) for p, *n in zip(paths, *stated, strict=True)]
    except ReelwrightError:
        rows = []
    if rows and 2 * sum(on_disk == first for on_disk, first, _ in rows) > len(rows):
        return counted
    if rows and all(first + second <= on_disk + 1 for on_disk, first, second in rows):
        return cut
    readings = {"a first frame, a count of frames and labels": cut, "a count of frames and labels": counted}
    raise _unclear(sheet, roles, numbers, readings)


def _may_be_frame_ranges(sheet: Sheet, path: int, numbers: list[int]) -> bool:
    """Times come in pairs, whereas videos have any number of labels and need only one row each."""
    rows = [list(filter(None, row)) for row in zip(*(sheet.columns[n][:_ROWS_TO_JUDGE] for n in numbers), strict=True)]
    cells = set(itertools.chain(*rows))
    counts = {len(row) for row in rows if len(row) > 1}
    if any(cell.startswith("-") for cell in cells):
        return True
    if cells <= {"0", "1"} or len({count % 2 for count in counts}) != 1:
        return False
    if any(differs_within_a_video(sheet.columns[path], sheet.columns[number]) for number in numbers):
        return True
    return min(counts) > 2 and bool(_ordered_pairs(sheet, numbers))


def _unclear(sheet: Sheet, known: Roles, rest: list[int], more: dict[str, Roles] | None = None) -> ReelwrightError:
    readings = dict(more or {})
    figures = [number for number in rest if holds_figures(sheet.columns[number])]
    words = [number for number in rest if number not in figures]
    if pairs := _ordered_pairs(sheet, figures):
        edges = [{"start": start, "end": end} for start, end in pairs[:2]]
    else:
        edges = [dict(zip(("start", "duration"), figures, strict=False))] if figures else []
    for edge in edges:
        label = (words or [number for number in rest if number not in edge.values()])[:1]
        places = " and ".join(str(number + 1) for number in edge.values())
        for meaning, roles in in_each_unit(sheet, edge).items():
            readings[f"column {places}: {meaning}"] = roles | {"label": label}
    if sheet.spaced and words:
        width = rest[0] + 1  # the last column takes the rest of its line
        cut = by_place(sheet, known | {"label": rest[:1]}).split(",")[:width]
        options = {"one label of several words": ",".join(cut)} if "path" in cut else {}
    else:
        options = {}
    if len(rest) == 2:
        readings["a label and a group"] = {"label": rest[:1], "group": rest[1:]}
    readings["all of them labels of the whole video"] = {"label": rest}
    readings["one label of the whole video"] = {"label": (words or rest)[:1]}
    options |= {meaning: by_place(sheet, known | roles) for meaning, roles in readings.items()}
    row = max(range(min(len(sheet.lines), _ROWS_TO_JUDGE)), key=lambda r: sum(bool(c[r]) for c in sheet.columns))
    values = [sheet.columns[number][row] for number in rest]
    return ambiguous(sheet, row, f"there is no header, and the values {values} can be read in several ways", options)
