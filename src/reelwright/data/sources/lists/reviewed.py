"""Defines the list that `review` writes. Its column of origins tells it from others, and names its task."""

import json
from collections.abc import Sequence
from contextlib import suppress

from reelwright.data.sources.lists.cells import NA_VALUES
from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.lists.readings import Roles, print_roles
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.names import label_names
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import format_count

ORIGIN_HEADINGS = {"classify": "label_origin", "events": "event_origin", "segment": "mask_origin"}
PICKED_BY = "picked_by"
MASKS = "masks"
ROLE_HEADINGS = ("path", "start", "end", "start_frame", "end_frame", "label", "group", "split")
ACCEPTED = "accepted"
BY_MODEL = "model"
MODEL_ASSISTED = "model-assisted"


def column_of(sheet: Sheet, heading: str) -> int | None:
    keys = list(map(heading_key, sheet.header or ()))
    return keys.index(heading_key(heading)) if heading_key(heading) in keys else None


def cells_of(sheet: Sheet, heading: str) -> list[str]:
    index = column_of(sheet, heading)
    return [""] * len(sheet.lines) if index is None else sheet.columns[index]


def reviewed_task(sheet: Sheet) -> str | None:
    """Return the task that `review` wrote this list for, or None for any other list."""
    return next((task for task, name in ORIGIN_HEADINGS.items() if column_of(sheet, name) is not None), None)


def reviewed_roles(sheet: Sheet) -> Roles:
    """Take only our own headings, so that a column which was carried over never gets a role."""
    roles = {name: [index] for name in ROLE_HEADINGS if (index := column_of(sheet, name)) is not None}
    if "path" not in roles:
        raise ReelwrightError(f"{sheet.name}: has no column path. Restore its heading, or give --columns path=NAME.")
    print_roles(sheet, roles, [])
    return roles


def label_cell(labels: Sequence[str]) -> str:
    """Join labels by semicolons. Where that would be read as other labels, the cell is a JSON list."""
    cell = ";".join(labels)
    is_plain = cell_labels(cell) == tuple(labels) and not cell.startswith("'")  # which may pass for an escape
    return cell if is_plain else json.dumps(labels, ensure_ascii=False)


def cell_labels(cell: str) -> tuple[str, ...]:
    parts = [] if cell in NA_VALUES else cell.split(";")
    if cell.startswith('["'):
        with suppress(ValueError, RecursionError):
            parts = json.loads(cell)
    return tuple(dict.fromkeys(label_names(parts)))


def assistance_warnings(name: str, origins: Sequence[str], pickers: Sequence[str]) -> tuple[Problem, ...]:
    """Say how a model had a hand in these labels, since a score on them then needs care."""
    findings = []
    if picked := pickers.count(BY_MODEL):
        cause = f"a model picked {picked:,} of the labelled examples, so they are no fair sample of the data"
        findings.append((cause, "For a score that holds elsewhere, also label some that are picked at random."))
    if accepted := origins.count(ACCEPTED):
        cause = f"the labels include {format_count(accepted, 'accepted prediction')}, which may flatter a like model"
        findings.append((cause, "Watch what you accept, or score on labels that were made without a model."))
    return tuple(Problem(name, MODEL_ASSISTED, cause, remedy, "warning") for cause, remedy in findings)
