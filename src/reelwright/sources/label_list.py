"""A CSV of path and label, with optional group and split."""

import codecs
import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path

from reelwright.core.errors import ReelwrightError
from reelwright.core.progress import say
from reelwright.core.settings import DataSettings
from reelwright.media.footage import VideoFile
from reelwright.sources.dataset import SPLIT_NAMES, Example
from reelwright.sources.folders import is_video_name

_COLUMNS = ("path", "label", "group", "split")


def read_label_list(path: Path, settings: DataSettings) -> list[Example]:
    rows = list(_rows(path))
    if not rows:
        raise ReelwrightError(f"{path}: the list is empty. Give it a row of path,label for each video.")
    line, first = rows[0]
    names = [cell.lower() for cell in first]
    if "path" in names:
        if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
            raise ReelwrightError(f"{path}, line {line}: two columns are called {repeated[0]}. Rename one.")
        if unused := [cell for cell in first if cell and cell.lower() not in _COLUMNS]:
            say(f"{path}: these columns are not used: {', '.join(unused)}.")
        del rows[0]
    elif len(first) == 2 and is_video_name(first[0]):
        names = ["path", "label"]
    else:
        raise ReelwrightError(
            f"{path}, line {line}: no column is called path. "
            "Start the list with the header path,label and, if you have them, group and split."
        )
    if not rows:
        raise ReelwrightError(f"{path}: the list has only a header. Give it a row for each video.")
    root = os.fspath(path.parent if settings.root is None else settings.root)
    examples = []
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise ReelwrightError(
                f"{path}, line {line}: has {len(cells)} values for {len(names)} columns. "
                "Put quotes round a value that holds the separator."
            )
        row = dict(zip(names, cells, strict=False))
        if not row.get("path"):
            raise ReelwrightError(f"{path}, line {line}: the path is empty. Fill it in, or remove the row.")
        split = row.get("split", "").lower()
        if split and split not in SPLIT_NAMES:
            raise ReelwrightError(f"{path}, line {line}: the split is {row['split']!r}. Write train, val or test.")
        labels = (row["label"],) if row.get("label") else ()
        footage = VideoFile(os.path.join(root, row["path"]), settings.deinterlace)
        examples.append(Example(row["path"], labels, row.get("group") or None, SPLIT_NAMES.get(split), footage))
    return examples


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise ReelwrightError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ReelwrightError(f"{path}, line {line}: is not UTF-8 text. Save the list as CSV UTF-8.") from error
    first_line = text.lstrip().partition("\n")[0]
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=max(",;\t", key=first_line.count), skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise ReelwrightError(f"{path}, line {reader.line_num}: {error}. Check the quotes up to there.") from error
