"""Reads the file that --labels names: an array, or a line for each video."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from reelwright.data.sources.arrays.stores import NPY_MAGIC, open_stores
from reelwright.data.sources.lists.headings import heading_role
from reelwright.data.sources.names import as_name, strip_invisible
from reelwright.io.errors import ReelwrightError
from reelwright.io.text_files import read_text


def read_labels_file(path: Path, encoding: str | None) -> list[Any]:
    try:
        with path.open("rb") as file:
            if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
                return list(np.atleast_1d(open_stores(path)["video"].read()))
        rows = _split_rows(read_text(path, encoding))
    except (OSError, csv.Error) as error:
        raise ReelwrightError(f"{path}: cannot be read ({error}). Correct --labels.") from error
    label_columns = [n for n, cell in enumerate(rows[0] if rows else ()) if (heading_role(cell) or ("",))[0] == "label"]
    if label_columns and rows[0] not in rows[1:]:
        return [[row[n] for n in label_columns if n < len(row)] for row in rows[1:]]
    if len(rows) > 2 and len(rows[0]) > 1 and len({tuple(row[:1]) for row in rows}) == len(rows):
        raise ReelwrightError(f"{path}, line 1: has several columns. Add a header that calls the right one label.")
    return rows


def _split_rows(text: str) -> list[list[str]]:
    """Splits at the separator that the first line has. Spaces separate only numbers."""
    lines = text.rstrip().splitlines()
    all_numbers = all(re.fullmatch(r"[-+\d.e ]*", line) for line in lines)
    separator = next((mark for mark in "\t;," if lines and mark in lines[0]), " " if all_numbers else "\t")
    return [list(map(as_name, row)) for row in csv.reader(map(strip_invisible, lines), delimiter=separator)]
