"""A reading gives each column of a list its role. This puts one into words, and into the --columns that asks for it."""

import re
from collections.abc import Mapping

from reelwright.data.sources.lists.cells import is_bare_number, is_blank_time
from reelwright.data.sources.lists.headings import edge_of, plain, unit_of
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import command_text, say

Roles = dict[str, list[int]]
"""The columns of each role. Only labels have several. An empty list says that no column has the role."""

_MOST_NAMED = 12
_UNIT_WORDS = {"": "seconds or hh:mm:ss", "_ms": "milliseconds", "_min": "minutes", "_frame": "frame numbers"}


def column_name(sheet: Sheet, number: int) -> str:
    return repr(sheet.heading(number)) if sheet.heading(number) else f"column {number + 1}"


def tell_roles(sheet: Sheet, roles: Roles, unused: list[int]) -> None:
    def names(numbers: list[int]) -> str:
        more = f" and {len(numbers) - _MOST_NAMED:,} more" if len(numbers) > _MOST_NAMED else ""
        return ", ".join(column_name(sheet, number) for number in numbers[:_MOST_NAMED]) + more

    parts = [f"{role} from {names(roles[role])}" for role in sorted(roles, key=roles.__getitem__)]
    sentences = [f"{sheet.name}: takes {', '.join(parts)}."]
    if unused:
        sentences.append(f"Not used: {names(unused)}.")
        if not {"start", "end", "offset"} & set(map(edge_of, roles)):
            sentences.append("Each row stands for its whole video.")
        sentences.append(f"--columns {'chooses others' if 'label' in roles else 'label=NAME names the labels'}.")
    say(" ".join(sentences))


def by_place(sheet: Sheet, roles: Roles) -> str:
    role_at = {number: role for role, numbers in roles.items() for number in numbers}
    return ",".join(role_at.get(number, "-") for number in range(len(sheet.columns)))


def by_name(sheet: Sheet, named: Roles, others: Roles) -> str:
    """Name the columns of `named`. If their headings cannot tell them apart, give all roles by place."""
    headings = [plain(sheet.heading(number)) for number in range(len(sheet.columns))]
    numbers = [number for found in named.values() for number in found]
    if not all(headings[number] and headings.count(headings[number]) == 1 for number in numbers):
        return by_place(sheet, {role: found for role, found in others.items() if role not in named} | named)
    return ",".join(
        f"{role}={re.sub(r'[,=]', ' ', sheet.heading(found[0])) if found else ''}" for role, found in named.items()
    )


def in_each_unit(sheet: Sheet, edges: Mapping[str, int]) -> dict[str, Roles]:
    """The roles of the columns of `edges` in the unit that their headings state, or else in each that they may have."""
    stated = {unit_of(sheet.heading(number)) for number in edges.values()} - {""}
    cells = [cell for number in edges.values() for cell in sheet.columns[number][:500] if not is_blank_time(cell)]
    units = list(_UNIT_WORDS)
    if stated or not all(map(is_bare_number, cells)):
        units = sorted(stated) or [""]
    elif any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells):
        units.remove("_frame")
    return {
        f"the {' and the '.join(edges)}, in {_UNIT_WORDS[unit]}": {edge + unit: [n] for edge, n in edges.items()}
        for unit in units
    }


def ambiguous(sheet: Sheet, row: int, cause: str, readings: Mapping[str, str]) -> ReelwrightError:
    """The error that shows the --columns for each reading. `readings` maps what each means to its option's value."""
    options = {
        meaning: command_text([f"--columns={value}"] if value.startswith("-") else ["--columns", value])
        for meaning, value in readings.items()
    }
    lines = "".join(f"\n  {option.removeprefix('reelwright ')}    ({meaning})" for meaning, option in options.items())
    return ReelwrightError(f"{sheet.at(row)}: {cause}. Say which with --columns:{lines}")
