"""Reads DeepEthogram's x_labels.csv, which lies beside the video and has a row for each frame."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, frame_runs
from reelwright.data.sources.exports.table import Row, Table, is_comment_or_total
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.data.sources.names import as_name, is_media_name, is_video_name, visible_entries
from reelwright.io.errors import ReelwrightError

_BACKGROUND = "background"
_INDEX_HEADINGS = ("", "unnamed0", "index", "frame")
_FLAG = re.compile(r"(-1|0|1)([.,]0+)?")
_SUFFIX = re.compile(r"(?i)_labels$")


def is_labels_file(path: Path) -> bool:
    return path.name.lower().endswith("_labels.csv")


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    if (index := _find_header(head)) is None:
        return False
    names = head[index].names
    return _BACKGROUND in names or (is_labels_file(file.path) and not names[0] and bool(_video_beside(file.path)))


def _find_header(rows: Sequence[Row]) -> int | None:
    """Return the index of the row of names that a row of flags follows."""
    filled = ((index, row) for index, row in enumerate(rows) if not is_comment_or_total(row))
    for (index, header), (_, below) in itertools.pairwise(filled):
        starts_with_a_flag = len(header.cells) > 1 and _FLAG.fullmatch(below.cell(_first_class(header)))
        if starts_with_a_flag and not any(map(is_media_name, below.cells)):
            return index
    return None


def _class_columns(table: Table) -> list[int]:
    """Return the columns that hold flags under a name, which a user's own notes do not."""
    named = (column for column, name in enumerate(table.header.names) if name not in (*_INDEX_HEADINGS, _BACKGROUND))
    return [column for column in named if any(_FLAG.fullmatch(row.cell(column)) for row in table.rows)]


def _first_class(header: Row) -> int:
    return len(list(itertools.takewhile(_INDEX_HEADINGS.__contains__, header.names)))


def _video_beside(path: Path) -> str | None:
    stem = _SUFFIX.sub("", path.stem).casefold()
    videos = (Path(entry.path) for entry in visible_entries(path.absolute().parent) if is_video_name(entry.name))
    return next((str(video) for video in videos if video.stem.casefold() == stem), None)


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    index = _find_header(rows) or 0
    table = Table(file, rows[index], rows[index + 1 :])
    first = _first_class(table.header)
    columns = table.explicit_columns("label") or _class_columns(table)
    names = [as_name(table.header.cell(column)) for column in columns]
    if first:
        _require_every_frame(table.rows, first - 1)
    flags = [[_flag(row, column) for row in table.rows] for column in columns]
    video = _video_beside(file.path) or _SUFFIX.sub("", file.path.stem)
    intervals = [
        Interval(video, (label,), span, table.rows[int(span.start)].where)
        for label, present in _tracks(names, flags)
        for is_present, span in frame_runs(present)
        if is_present
    ]
    intervals.sort(key=lambda interval: interval.span.start if interval.span else 0)
    return Export("DeepEthogram's labels", {"label": " + ".join(names)}, intervals, per_frame=True)


def _tracks(names: Sequence[str], flags: Sequence[Sequence[int]]) -> Iterator[tuple[str, list[bool]]]:
    """Yield each label with whether it holds in each frame. A frame is unreviewed if any class is still open."""
    for name, column in zip(names, flags, strict=True):
        yield name, [flag == 1 for flag in column]
    yield UNREVIEWED, [-1 in frame for frame in zip(*flags, strict=True)]
    yield _BACKGROUND, [not any(frame) for frame in zip(*flags, strict=True)]


def _flag(row: Row, column: int) -> int:
    if not (found := _FLAG.fullmatch(row.cell(column))):
        raise ReelwrightError(
            f"{row.where}: column {column + 1} is {row.cell(column)!r}. Write 1 where the behaviour is present, "
            "0 where it is absent, and -1 where nobody looked."
        )
    return int(found[1])


def _require_every_frame(rows: Sequence[Row], column: int) -> None:
    """Raise if rows were removed or sorted, which would move all the later labels."""
    numbers = [as_name(row.cell(column).replace(",", ".")) for row in rows]
    for number, (row, written) in enumerate(zip(rows, numbers, strict=True), int(numbers[0] == "1")):
        if written != str(number):
            raise ReelwrightError(
                f"{row.where}: is numbered {row.cell(column)!r}, where {number} is due. "
                "Give a row for every frame, in their order."
            )
