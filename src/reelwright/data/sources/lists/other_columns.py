"""Keeps the columns of a list that say nothing of paths, labels or times, for a list that is made from it."""

from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.lists.readings import Roles
from reelwright.data.sources.lists.reviewed import MASKS, ORIGIN_HEADINGS, PICKED_BY, ROLE_HEADINGS, reviewed_task
from reelwright.data.sources.lists.sheet import Sheet

_OWN_HEADINGS = {heading_key(name): name for name in (*ROLE_HEADINGS, *ORIGIN_HEADINGS.values(), PICKED_BY, MASKS)}


def other_cells(sheet: Sheet, roles: Roles) -> list[dict[str, str]]:
    """Return each row's other cells by heading. A heading that repeats, or that `review` has a use for, is extended."""
    role_at = {index: role for role, indices in roles.items() for index in indices}
    is_reviewed = reviewed_task(sheet) is not None
    kept: dict[str, list[str]] = {}
    for index, column in enumerate(sheet.columns):
        role = role_at.get(index)
        if role not in (None, "group", "split", "folder", "youtube_id") or not (any(column) or sheet.heading(index)):
            continue
        name = sheet.heading(index) or role or f"column {index + 1}"
        if own := _OWN_HEADINGS.get(heading_key(name)):
            name = own if own == role or (is_reviewed and own not in ROLE_HEADINGS) else f"{name}_original"
        while name in kept:
            name += "_2"
        kept[name] = column
    return [{name: column[row] for name, column in kept.items()} for row in range(len(sheet.lines))]
