"""The file that --labels names: an array, or a line for each video."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from reelwright.data.sources.arrays.stores import NPY_MAGIC, stores_in
from reelwright.data.sources.lists.headings import role_of
from reelwright.data.sources.names import as_name, trimmed
from reelwright.io.errors import ReelwrightError
from reelwright.io.text_files import read_text


def read_labels_file(path: Path, encoding: str | None) -> list[Any]:
    try:
        with path.open("rb") as file:
            if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
                return list(np.atleast_1d(stores_in(path)["video"].read()))
        lines = read_text(path, encoding).rstrip().splitlines()
        numbers = all(re.fullmatch(r"[-+\d.e ]*", line) for line in lines)
        separator = next((mark for mark in "\t;," if lines and mark in lines[0]), " " if numbers else "\t")
        rows = [list(map(as_name, row)) for row in csv.reader(map(trimmed, lines), delimiter=separator)]
    except (OSError, csv.Error) as error:
        raise ReelwrightError(f"{path}: cannot be read ({error}). Correct --labels.") from error
    named = [n for n, cell in enumerate(rows[0] if rows else ()) if (role_of(cell) or ("",))[0] == "label"]
    if named and rows[0] not in rows[1:]:
        return [[row[n] for n in named if n < len(row)] for row in rows[1:]]
    if len(rows) > 2 and len(rows[0]) > 1 and len({tuple(row[:1]) for row in rows}) == len(rows):
        raise ReelwrightError(f"{path}, line 1: has several columns. Add a header that calls the right one label.")
    return rows
