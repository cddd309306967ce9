"""Reads THUMOS's own annotations: a file such as Diving_val.txt for each class, with a video and two times a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, require_span
from reelwright.data.sources.exports.table import text_lines
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.data.sources.lists.sheet import read_list_text
from reelwright.data.sources.names import as_name
from reelwright.io.errors import ReelwrightError

AMBIGUOUS = "Ambiguous"
VIDEO_ID = re.compile(r"video_(validation|test)_\d+")
_NAME = re.compile(r"(.+)_(val|test)\.txt")
_LINE = re.compile(r"(\S+)\s+(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)")
_SPLITS = {"val": "train", "test": "test"}
"""The benchmark trains on its validation videos, since its training videos are trimmed."""


def is_class_file(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def recognises(text: str, file: ExportFile) -> bool:
    """Tell it from MMAction2's lists, whose two numbers are whole and are no start and end."""
    if not is_class_file(file.path):
        return False
    rows = [_LINE.fullmatch(line) for _, line in text_lines(text[:2000])][:5]
    if rows and rows[0] and VIDEO_ID.match(rows[0][1]):
        return True
    spans = [require_span(row[2], row[3], str(file.path)) for row in rows if row]
    return len(spans) == len(rows) and any(span.start % 1 for span in spans) and all(s.start < s.end for s in spans)


def read(text: str, file: ExportFile) -> Export:
    """Read one class, and the ambiguous times of its videos."""
    intervals = list(_intervals(file.path, text, file))
    ambiguous = file.path.with_name(_NAME.sub(rf"{AMBIGUOUS}_\2.txt", file.path.name))
    if ambiguous != file.path and ambiguous.is_file():
        videos = {interval.path for interval in intervals}
        others = _intervals(ambiguous, read_list_text(ambiguous, file.settings), file)
        intervals += [interval for interval in others if interval.path in videos]
    split = "" if "split" in file.explicit else "the file's name, in which val is for training"
    return Export("THUMOS's annotations", {"label": "the file's name", "split": split}, intervals)


def _intervals(path: Path, text: str, file: ExportFile) -> Iterator[Interval]:
    name, _, part = path.stem.rpartition("_")
    label = UNREVIEWED if name == AMBIGUOUS else as_name(name)
    split = None if "split" in file.explicit else _SPLITS[part]
    for number, line in text_lines(text):
        where = f"{path}, line {number}"
        if not (found := _LINE.fullmatch(line)):
            raise ReelwrightError(f"{where}: {line[:80]!r} is no event. Write a video, a start and an end in seconds.")
        yield Interval(found[1], (label,), require_span(found[2], found[3], where), where, split=split)
