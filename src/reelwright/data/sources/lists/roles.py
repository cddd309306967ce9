"""Gives each column of a list its role, by --columns or by its heading."""

import itertools
import os
import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from reelwright.config.data import DataConfig
from reelwright.data.sources.aliases import RECORDING_HEADINGS
from reelwright.data.sources.groups import is_placeholder
from reelwright.data.sources.lists.ambiguity import require_one_reading
from reelwright.data.sources.lists.event_lists import point_roles
from reelwright.data.sources.lists.headerless import holds_splits, infer_roles, is_row_index
from reelwright.data.sources.lists.headings import (
    EDGES,
    ROLES,
    TIME_ROLES,
    has_time_unit,
    heading_key,
    heading_role,
    strip_unit,
    unit_suffix,
)
from reelwright.data.sources.lists.path_columns import find_folder_column, find_path_column
from reelwright.data.sources.lists.readings import (
    Roles,
    ambiguity_error,
    column_name,
    named_option,
    print_roles,
    unit_readings,
)
from reelwright.data.sources.lists.sheet import SAMPLE_ROWS, Sheet
from reelwright.data.sources.lists.time_columns import holds_clock_times, is_file_property, is_metadata, is_numeric
from reelwright.data.sources.names import is_media_name
from reelwright.io.errors import ReelwrightError, UsageError

_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_CERTAIN_TIME_HEADINGS = ("start", "begin", "onset", "end")


class _Candidate(NamedTuple):
    """Ranks a column whose heading names a role. The best one sorts first."""

    unfit: bool
    """This is true where its values do not suit the role."""
    rank: int
    column: int


def assign_roles(sheet: Sheet, settings: DataConfig, root: str) -> tuple[Sheet, Roles]:
    """Choose the roles and print them. The sheet comes back with as many columns as they describe."""
    parts = [part.partition("=") for part in settings.columns.split(",")] if settings.columns else []
    names = [name.strip() for name, _, _ in parts]
    if not {*ROLES, "-"}.issuperset(names) or len({mark for _, mark, _ in parts}) > 1:
        raise UsageError(
            f"--columns is {settings.columns!r}. Give a role for each column, as in path,-,label, or pairs such as "
            f"label=HEADING. The roles are {', '.join(ROLES)}, and - for none."
        )
    if parts and not parts[0][1]:
        sheet = _fit_width(sheet, len(names), names[-1] == "label")
        roles = _roles_by_position(sheet, names)
    elif sheet.header is None and not parts:
        roles = infer_roles(sheet, root)
    else:
        headings = [heading.strip() for _, _, heading in parts]
        explicit = _explicit_roles(sheet, dict(zip(names, headings, strict=True)))
        if settings.needs.events:
            explicit |= point_roles(_aligned_header(sheet), explicit)
        sheet, roles = _roles_by_heading(sheet, explicit, root)
    roles = {role: indices for role, indices in roles.items() if indices}
    print_roles(sheet, roles, _unused_columns(sheet, roles))
    if "folder" in roles:
        folders, files = (sheet.columns[roles[role][0]] for role in ("folder", "path"))
        roles["path"] = [len(sheet.columns)]
        sheet = replace(sheet, columns=[*sheet.columns, list(map(os.path.join, folders, files))])
    return sheet, roles


def _add_unit(role: str, heading: str) -> str:
    """Add the unit that a heading states to a role such as `start`."""
    return role + unit_suffix(heading) if role in EDGES else role


def _roles_by_position(sheet: Sheet, names: list[str]) -> Roles:
    roles: Roles = {}
    for index, name in enumerate(names):
        if name != "-":
            roles.setdefault(_add_unit(name, sheet.heading(index)), []).append(index)
    if not roles.keys() & {"path", "youtube_id"}:
        raise UsageError(f"--columns is {','.join(names)!r}. One of them must be path.")
    single = [strip_unit(name) for name in names if name not in ("-", "label")]
    if len(set(single)) < len(single):
        raise UsageError(f"--columns is {','.join(names)!r}. Only label may stand twice. Write - for the others.")
    return roles


def _explicit_roles(sheet: Sheet, headings: dict[str, str]) -> Roles:
    """Return the roles that --columns names. A role with no heading is given to no column."""
    if sheet.header is None:
        raise ReelwrightError(
            f"{sheet.name}: has no header. Give --columns a role for each column, as in path,-,label."
        )
    header = _aligned_header(sheet)
    roles: Roles = {}
    for role, name in headings.items():
        found = [
            n for n, heading in enumerate(header) if heading_key(name) and heading_key(heading) == heading_key(name)
        ]
        if name and not found:
            raise ReelwrightError(f"{sheet.name}: has no column {name!r}. Give --columns one of: {', '.join(header)}.")
        roles[_add_unit(role, name)] = found[:1]
    return roles


def _aligned_header(sheet: Sheet) -> list[str]:
    """Return the header with an empty heading in front where R has left its row names without one."""
    header = sheet.header or []
    return ["", *header] if len(sheet.columns) == len(header) + 1 and is_row_index(sheet.columns[0]) else header


def _fit_width(sheet: Sheet, width: int, label_is_last: bool) -> Sheet:
    """Cut or pad the sheet to `width` columns. In a space-separated list, a last label takes the rest of its line."""
    columns = sheet.columns[:width]
    extra = sheet.columns[width:]
    if extra and sheet.space_separated and label_is_last:
        columns[-1] = [" ".join(filter(None, cells)) for cells in zip(columns[-1], *extra, strict=True)]
        extra = []
    row = next((row for row, cells in enumerate(zip(*extra, strict=True)) if any(cells)), None)
    if row is not None:
        raise ReelwrightError(
            f"{sheet.where(row)}: has more values than the {width} columns. "
            "Put quotes round a value with the separator."
        )
    return replace(sheet, columns=columns + [[""] * len(sheet.lines)] * (width - len(columns)))


def _unused_columns(sheet: Sheet, roles: Roles) -> list[int]:
    """Return the columns that have values and no role, other than an index of the rows."""
    used = set(itertools.chain(*roles.values()))

    def is_index_column(index: int) -> bool:
        column = sheet.columns[index]
        if index == 0 and sheet.header and re.fullmatch(r"(Unnamed: 0|index)?", sheet.heading(0)):
            return column[0].isdigit()
        return index == 0 and is_row_index(column) and not heading_role(sheet.heading(0))

    return [n for n, column in enumerate(sheet.columns) if n not in used and any(column) and not is_index_column(n)]


def _roles_by_heading(sheet: Sheet, explicit: Roles, root: str) -> tuple[Sheet, Roles]:
    header = _aligned_header(sheet)
    sheet = replace(sheet, header=header)
    candidates = _candidates(sheet, explicit)
    roles = _best_candidates(sheet, candidates) | explicit
    sheet = _fit_width(sheet, len(header), len(header) - 1 in roles.get("label", []))
    knows_headings = any(roles.values())
    if not (roles.get("path") or roles.get("youtube_id")):
        taken = set(itertools.chain(*roles.values()))
        path = find_path_column(sheet, _file_columns(sheet) or sorted(set(range(len(header))) - taken), root)
        roles = {role: indices for role, indices in roles.items() if path not in indices} | {"path": [path]}
    roles = _keep_one_unit(sheet, roles, explicit)
    _require_both_units(sheet, roles, explicit)
    if roles.get("path"):
        folder = find_folder_column(sheet, roles["path"][0], _unused_columns(sheet, roles), root)
        if folder is not None:
            roles["folder"] = [folder]
    roles |= _implied_roles(sheet, roles)
    require_one_reading(sheet, roles, explicit, _unused_columns(sheet, roles))
    if "label" not in roles and "youtube_id" not in roles:
        roles["label"] = _infer_label_column(sheet, roles, explicit, knows_headings)
    return sheet, roles


def _candidates(sheet: Sheet, explicit: Roles) -> dict[str, list[_Candidate]]:
    """Return the candidate columns for each role that --columns leaves open."""
    taken = set(itertools.chain(*explicit.values()))
    settled = set(map(strip_unit, explicit))
    candidates = defaultdict(list)
    for index, heading in enumerate(sheet.header or []):
        role, rank = heading_role(heading) or ("", 0)
        if role and strip_unit(role) not in settled and index not in taken and _fits_role(sheet, index, role, rank):
            column = sheet.columns[index]
            unfit = role == "path" and not any(map(is_media_name, column[:SAMPLE_ROWS]))
            unfit |= role == "group" and not _has_several_groups(column)
            candidates[role].append(_Candidate(unfit, rank, index))
    return candidates


def _fits_role(sheet: Sheet, index: int, role: str, rank: int) -> bool:
    """Return whether the values suit the role, since headings such as "set", "stop" and "y" have other meanings too."""
    column = sheet.columns[index]
    if role == "split" and rank:
        return holds_splits(column)
    if role in TIME_ROLES and heading_key(sheet.heading(index)) not in _CERTAIN_TIME_HEADINGS:
        return is_numeric(column) or (not rank and role != "duration")
    if heading_key(sheet.heading(index)) == "y":
        return not any(
            heading_key(sheet.heading(n)) == "x" and is_numeric(cells) for n, cells in enumerate(sheet.columns)
        )
    return True


def _has_several_groups(column: list[str]) -> bool:
    return len({cell.casefold() for cell in set(column) if not is_placeholder(cell)}) > 1


def _best_candidates(sheet: Sheet, candidates: dict[str, list[_Candidate]]) -> Roles:
    roles: Roles = {}
    for role, ranked in candidates.items():
        best = [index for unfit, rank, index in ranked if (unfit, rank) == min(ranked)[:2]]
        if len({heading_key(sheet.heading(index)) for index in best}) < len(best):
            raise ReelwrightError(f"{sheet.name}: two columns are called {sheet.heading(best[0])}. Rename one.")
        roles[role] = best if role == "label" else best[:1]
    if "path" not in roles:
        return roles
    if min(candidates["path"]).unfit:
        # "folder" or "video" may hold an id, beside a column of another name that holds the files.
        roles["path"] = _file_columns(sheet)[:1] or roles["path"]
    elif "start" not in map(strip_unit, roles) and heading_key(sheet.heading(roles["path"][0])) in RECORDING_HEADINGS:
        # Beside a column that names each row's own file, "video" is the recording that it was cut from.
        with_files = [index for unfit, _, index in sorted(candidates["path"]) if not unfit]
        roles["path"] = [max(with_files, key=lambda index: len(set(sheet.columns[index])))]
    return roles


def _file_columns(sheet: Sheet) -> list[int]:
    return [index for index, column in enumerate(sheet.columns) if is_media_name(column[0])]


def _keep_one_unit(sheet: Sheet, roles: Roles, explicit: Roles) -> Roles:
    """Keep one start, and one end or duration. A list may give each of them in several units."""
    times = [role for role in TIME_ROLES if roles.get(role)]
    for edge in EDGES:
        if {edge, f"{edge}_min"} <= set(times):
            names = " and ".join(column_name(sheet, roles[role][0]) for role in (f"{edge}_min", edge))
            raise ReelwrightError(
                f"{sheet.name}: {names} may be two parts of one time. Write it in one column, as in 1:30, or name the "
                f"column that has all of it: --columns {edge}=NAME."
            )
    starts = [role for role in times if strip_unit(role) == "start"]
    ends = [role for role in times if strip_unit(role) == "end" or (starts and role not in starts)]
    pairs = sorted(itertools.product(starts, ends), key=lambda pair: -len(explicit.keys() & pair))
    same_kind = (pair for pair in pairs if pair[0].endswith("_frame") == pair[1].endswith("_frame"))
    kept = next(same_kind, (*starts[:1], *ends[:1]))
    return {role: indices for role, indices in roles.items() if role in kept or role not in times}


def _require_both_units(sheet: Sheet, roles: Roles, explicit: Roles) -> None:
    """Raise if only the start has a unit. Beside "Start (min)", a "Duration" may be in minutes or in seconds."""
    scaled = [role for role in ("start_ms", "start_min") if roles.get(role)]
    for edge in ("end", "duration") if scaled else ():
        if edge in explicit or not (found := roles.get(edge)):
            continue
        if not has_time_unit(sheet.heading(found[0])) and not holds_clock_times(sheet.columns[found[0]]):
            others = {role: indices for role, indices in roles.items() if role != edge}
            options = unit_readings(sheet, {edge: found[0]})
            readings = {
                meaning: named_option(sheet, explicit | option, others)
                for meaning, option in options.items()
                if f"{edge}_frame" not in option
            }
            cause = f"{column_name(sheet, roles[scaled[0]][0])} has a unit, and {column_name(sheet, found[0])} has none"
            raise ambiguity_error(sheet, 0, cause, readings)


def _implied_roles(sheet: Sheet, roles: Roles) -> Roles:
    """Take the splits from a column of train and test, and the groups from one that names the clips' recordings."""
    implied: Roles = {}
    named = roles.get("group")
    needs_group = named is None or (bool(named) and not _has_several_groups(sheet.columns[named[0]]))
    for index in reversed(_unused_columns(sheet, roles)):
        column = sheet.columns[index]
        heading = heading_key(sheet.heading(index))
        if "split" not in roles and holds_splits(column) and len(set(column)) > 1:
            implied["split"] = [index]
        # A video's id that no two rows share only repeats the path.
        elif (
            needs_group and heading in RECORDING_HEADINGS and (heading == "recording" or len(set(column)) < len(column))
        ):
            implied["group"] = [index]
    return implied


def _holds_fractions(column: list[str]) -> bool:
    return is_numeric(column) and any(map(_FRACTION.fullmatch, column[:SAMPLE_ROWS]))


def _infer_label_column(sheet: Sheet, roles: Roles, explicit: Roles, knows_headings: bool) -> list[int]:
    """Return the only column that can hold the labels, if there is one, for a list where no heading names them."""
    unused = [index for index in _unused_columns(sheet, roles) if not heading_role(sheet.heading(index))]
    likely = [index for index in unused if not _holds_fractions(sheet.columns[index])]
    # Alone beside the paths, a column such as "animal id" is there to be learnt.
    if len(unused) > 1 or (likely and is_file_property(sheet.heading(likely[0]))):
        likely = [index for index in likely if not is_metadata(sheet.heading(index))]
    if explicit.get("start") == []:  # the numbers that might have been times are not wanted
        likely = [index for index in likely if not is_numeric(sheet.columns[index])] or likely
    if len(likely) > 1 and not knows_headings:
        readings = {column_name(sheet, n): named_option(sheet, explicit | {"label": [n]}, roles) for n in likely}
        readings["no labels"] = named_option(sheet, explicit | {"label": []}, roles)
        raise ambiguity_error(sheet, 0, "no heading is known, and several columns may hold the labels", readings)
    return likely if len(likely) == 1 else []
