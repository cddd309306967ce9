"""Reads and writes the list that `review` keeps its labels in."""

import csv
import io
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.labelling.reading import read_listing
from reelwright.data.labelling.rows import Item, Listing, Row
from reelwright.data.opening import normalise_names
from reelwright.data.sources.exports.examples import open_export
from reelwright.data.sources.lists.examples import examples_from_sheet
from reelwright.data.sources.lists.reviewed import MASKS, ORIGIN_HEADINGS, PICKED_BY, label_cell, reviewed_task
from reelwright.data.sources.lists.sheet import read_sheet
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import escape_formula
from reelwright.io.text_files import decode_text


def stored_task(path: Path) -> str | None:
    """Return the task that `review` wrote this file for, if it did."""
    return reviewed_task(read_sheet(path, DataConfig(), str(path.parent)))


def read_list(path: Path, task: str, settings: DataConfig) -> Listing:
    """Read the file as `train` would, however another program has saved it."""
    with suppress(OSError):  # the sheet's reader names that. Its own remedy here would be --encoding, which is DATA's.
        decode_text(path.read_bytes(), path, remedy='Save it as "CSV UTF-8".')
    sheet = read_sheet(path, settings, str(path.parent))
    written_for = reviewed_task(sheet)
    if written_for not in (None, task):
        raise UsageError(f"{path}: has labels for --task {written_for}, and this is {task}. Give another --out.")
    if written_for is None and open_export(path, settings) is not None:
        raise UsageError(f"{path}: is another tool's export, and would be lost. Give it as DATA, with another --out.")
    table = examples_from_sheet(sheet, settings, str(path.parent))
    table.opened_with = settings
    return read_listing(normalise_names(table, settings), task, path.parent)


def list_bytes(listing: Listing, task: str) -> bytes:
    """Return the file's content."""
    pairs = [(item, row) for item, rows in zip(listing.items, listing.rows, strict=True) for row in rows]
    columns = dict(_own_columns(pairs, task))
    for heading in listing.headings:
        name = heading
        while name in columns:
            name += "_original"
        columns[name] = [row.cells.get(heading, "") for _, row in pairs]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(escape_formula, columns))
    writer.writerows(zip(*(map(escape_formula, column) for column in columns.values()), strict=True))
    try:
        return text.getvalue().encode()
    except UnicodeEncodeError as error:
        line = error.object[: error.end].rpartition("\n")[2]
        raise ReelwrightError(f"{line!a}: this name is not Unicode, so no list can hold it. Rename it.") from error


def _own_columns(pairs: list[tuple[Item, Row]], task: str) -> Iterator[tuple[str, list[str]]]:
    yield "path", [f"./{item.path}" if item.path.startswith(("#", "`", "'", " ")) else item.path for item, _ in pairs]
    units = {item.span.in_frames for item, _ in pairs if item.span}
    if len(units) > 1:
        raise ReelwrightError("Some clips are cut by seconds and others by frames. Give each kind its own --out.")
    if task == "events" or units:
        unit = "_frame" if True in units else ""
        spans = [item.span or row for item, row in pairs]
        whole = [not span.start and span.end in (None, math.inf) for span in spans]
        yield f"start{unit}", ["" if no else _number(span.start) for span, no in zip(spans, whole, strict=True)]
        yield f"end{unit}", [_number(span.end) for span in spans]
    cells = {labels: label_cell(labels) for labels in {row.labels for _, row in pairs}}
    if task != "segment" or any(cells.values()):
        yield "label", [cells[row.labels] for _, row in pairs]
    if task == "segment":
        yield MASKS, [row.masks for _, row in pairs]
    yield ORIGIN_HEADINGS[task], [row.origin for _, row in pairs]
    if task != "segment":
        yield PICKED_BY, [row.picked_by for _, row in pairs]


def _number(value: float | None) -> str:
    return "" if value is None or value == math.inf else f"{value:.6f}".rstrip("0").rstrip(".")
