"""Describes a reading, which gives each column of a list its role, in words and as the --columns that asks for it."""

import re
from collections.abc import Mapping

from reelwright.data.sources.lists.cells import is_bare_number, is_blank_time
from reelwright.data.sources.lists.headings import heading_key, strip_unit, unit_suffix
from reelwright.data.sources.lists.sheet import SAMPLE_ROWS, Sheet
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_command, info

Roles = dict[str, list[int]]
"""This maps each role to its columns. Only labels have several, and an empty list means that none has the role."""

_MAX_LISTED = 12
_UNIT_WORDS = {"": "seconds or hh:mm:ss", "_ms": "milliseconds", "_min": "minutes", "_frame": "frame numbers"}


def column_name(sheet: Sheet, index: int) -> str:
    return repr(sheet.heading(index)) if sheet.heading(index) else f"column {index + 1}"


def print_roles(sheet: Sheet, roles: Roles, unused: list[int]) -> None:
    def names(indices: list[int]) -> str:
        more = f" and {len(indices) - _MAX_LISTED:,} more" if len(indices) > _MAX_LISTED else ""
        return ", ".join(column_name(sheet, index) for index in indices[:_MAX_LISTED]) + more

    parts = [f"{role} from {names(roles[role])}" for role in sorted(roles, key=roles.__getitem__)]
    sentences = [f"{sheet.name}: takes {', '.join(parts)}."]
    if unused:
        sentences.append(f"Not used: {names(unused)}.")
        if not {"start", "end", "offset"} & set(map(strip_unit, roles)):
            sentences.append("Each row stands for its whole video.")
        sentences.append(f"--columns {'chooses others' if 'label' in roles else 'label=NAME names the labels'}.")
    info(" ".join(sentences))


def positional_option(sheet: Sheet, roles: Roles) -> str:
    """Return the value of --columns that gives the roles by position, such as `path,-,label`."""
    role_at = {index: role for role, indices in roles.items() for index in indices}
    return ",".join(role_at.get(index, "-") for index in range(len(sheet.columns)))


def named_option(sheet: Sheet, named: Roles, others: Roles) -> str:
    """Return the value of --columns that names the columns of `named`, or gives all by position if headings clash."""
    headings = [heading_key(sheet.heading(index)) for index in range(len(sheet.columns))]
    indices = [index for found in named.values() for index in found]
    if not all(headings[index] and headings.count(headings[index]) == 1 for index in indices):
        return positional_option(sheet, {role: found for role, found in others.items() if role not in named} | named)
    return ",".join(
        f"{role}={re.sub(r'[,=]', ' ', sheet.heading(found[0])) if found else ''}" for role, found in named.items()
    )


def unit_readings(sheet: Sheet, edges: Mapping[str, int]) -> dict[str, Roles]:
    """Return a reading of these time columns in the unit that their headings state, or else one for each that fits."""
    stated = {unit_suffix(sheet.heading(index)) for index in edges.values()} - {""}
    cells = [cell for index in edges.values() for cell in sheet.columns[index][:SAMPLE_ROWS] if not is_blank_time(cell)]
    units = list(_UNIT_WORDS)
    if stated or not all(map(is_bare_number, cells)):
        units = sorted(stated) or [""]
    elif any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells):
        units.remove("_frame")
    return {
        f"the {' and the '.join(edges)}, in {_UNIT_WORDS[unit]}": {edge + unit: [n] for edge, n in edges.items()}
        for unit in units
    }


def columns_flag(value: str) -> str:
    """Return --columns with its value, as it is typed into a shell."""
    command = format_command([f"--columns={value}"] if value.startswith("-") else ["--columns", value])
    return command.removeprefix("reelwright ")


def ambiguity_error(sheet: Sheet, row: int, cause: str, readings: Mapping[str, str]) -> ReelwrightError:
    """Build the error that shows the --columns for each reading. `readings` maps each meaning to the option's value."""
    lines = "".join(f"\n  {columns_flag(value)}    ({meaning})" for meaning, value in readings.items())
    return ReelwrightError(f"{sheet.where(row)}: {cause}. Say which with --columns:{lines}")
