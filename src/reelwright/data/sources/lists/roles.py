"""Which column of a list is which: by --columns, or by its heading."""

import itertools
import os
import re
from collections import defaultdict
from dataclasses import replace

from reelwright.config.settings import DataSettings
from reelwright.data.sources.groups import is_placeholder
from reelwright.data.sources.lists.ambiguity import require_one_reading
from reelwright.data.sources.lists.headings import (
    EDGES,
    ROLES,
    TIME_ROLES,
    edge_of,
    looks_like_a_file,
    names_a_unit,
    plain,
    role_of,
    unit_of,
)
from reelwright.data.sources.lists.headless import counts_rows, names_splits, roles_by_content
from reelwright.data.sources.lists.locating import folder_column, path_column
from reelwright.data.sources.lists.readings import Roles, ambiguous, by_name, column_name, in_each_unit, tell_roles
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.lists.unread_times import (
    describes_the_file,
    holds_clock_times,
    holds_figures,
    is_bookkeeping,
)
from reelwright.data.sources.usual_names import RECORDINGS
from reelwright.io.errors import ReelwrightError, UsageError

_ROWS_TO_JUDGE = 500
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_ALWAYS_A_TIME = ("start", "begin", "onset")


def assign_roles(sheet: Sheet, settings: DataSettings, root: str) -> tuple[Sheet, Roles]:
    """Choose the roles and print them. The sheet comes back with as many columns as they describe."""
    parts = [part.partition("=") for part in settings.columns.split(",")] if settings.columns else []
    names = [name.strip() for name, _, _ in parts]
    if not {*ROLES, "-"}.issuperset(names) or len({mark for _, mark, _ in parts}) > 1:
        raise UsageError(
            f"--columns is {settings.columns!r}. Give a role for each column, as in path,-,label, or pairs such as "
            f"label=HEADING. The roles are {', '.join(ROLES)}, and - for none."
        )
    if parts and not parts[0][1]:
        sheet = _fitted(sheet, len(names), names[-1] == "label")
        roles = _by_place(sheet, names)
    elif sheet.header is None and not parts:
        roles = roles_by_content(sheet, root)
    else:
        headings = [heading.strip() for _, _, heading in parts]
        sheet, roles = _by_heading(sheet, _chosen(sheet, dict(zip(names, headings, strict=True))), root)
    roles = {role: numbers for role, numbers in roles.items() if numbers}
    tell_roles(sheet, roles, _unused(sheet, roles))
    if "folder" in roles:
        folders, files = (sheet.columns[roles[role][0]] for role in ("folder", "path"))
        roles["path"] = [len(sheet.columns)]
        sheet = replace(sheet, columns=[*sheet.columns, list(map(os.path.join, folders, files))])
    return sheet, roles


def _with_unit(sheet: Sheet, role: str, number: int) -> str:
    """`start` is in the unit that its column's heading states."""
    return role + unit_of(sheet.heading(number)) if role in EDGES else role


def _by_place(sheet: Sheet, names: list[str]) -> Roles:
    roles: Roles = {}
    for number, name in enumerate(names):
        if name != "-":
            roles.setdefault(_with_unit(sheet, name, number), []).append(number)
    if not roles.keys() & {"path", "youtube_id"}:
        raise UsageError(f"--columns is {','.join(names)!r}. One of them must be path.")
    single = [edge_of(name) for name in names if name not in ("-", "label")]
    if len(set(single)) < len(single):
        raise UsageError(f"--columns is {','.join(names)!r}. Only label may stand twice. Write - for the others.")
    return roles


def _chosen(sheet: Sheet, headings: dict[str, str]) -> Roles:
    """The roles that --columns names. A role with no heading is given to no column."""
    if sheet.header is None:
        raise ReelwrightError(
            f"{sheet.name}: has no header. Give --columns a role for each column, as in path,-,label."
        )
    header = _whole_header(sheet)
    roles: Roles = {}
    for role, name in headings.items():
        found = [n for n, heading in enumerate(header) if plain(name) and plain(heading) == plain(name)]
        if name and not found:
            raise ReelwrightError(f"{sheet.name}: has no column {name!r}. Give --columns one of: {', '.join(header)}.")
        roles[role + unit_of(name) if role in EDGES else role] = found[:1]
    return roles


def _whole_header(sheet: Sheet) -> list[str]:
    """R leaves its row names without a heading."""
    header = sheet.header or []
    return ["", *header] if len(sheet.columns) == len(header) + 1 and counts_rows(sheet.columns[0]) else header


def _fitted(sheet: Sheet, width: int, label_is_last: bool) -> Sheet:
    """With this many columns. In a list separated by spaces, a label at the end takes the rest of its line."""
    columns, extra = sheet.columns[:width], sheet.columns[width:]
    if extra and sheet.spaced and label_is_last:
        columns[-1] = [" ".join(filter(None, cells)) for cells in zip(columns[-1], *extra, strict=True)]
    elif (row := next((row for row, cells in enumerate(zip(*extra, strict=True)) if any(cells)), None)) is not None:
        raise ReelwrightError(
            f"{sheet.at(row)}: has more values than the {width} columns. Put quotes round a value with the separator."
        )
    return replace(sheet, columns=columns + [[""] * len(sheet.lines)] * (width - len(columns)))


def _unused(sheet: Sheet, roles: Roles) -> list[int]:
    """The columns that have values and no role. An index of the rows is not among them."""
    used = set(itertools.chain(*roles.values()))

    def is_index(number: int) -> bool:
        column = sheet.columns[number]
        if number == 0 and sheet.header and re.fullmatch(r"(Unnamed: 0|index)?", sheet.heading(0)):
            return column[0].isdigit()
        return number == 0 and counts_rows(column) and not role_of(sheet.heading(0))

    return [n for n, column in enumerate(sheet.columns) if n not in used and any(column) and not is_index(n)]


def _by_heading(sheet: Sheet, chosen: Roles, root: str) -> tuple[Sheet, Roles]:
    header = _whole_header(sheet)
    sheet = replace(sheet, header=header)
    candidates = _candidates(sheet, chosen)
    roles = _best_of_each(sheet, candidates) | chosen
    sheet = _fitted(sheet, len(header), len(header) - 1 in roles.get("label", []))
    knows_headings = any(roles.values())
    if not (roles.get("path") or roles.get("youtube_id")):
        taken = set(itertools.chain(*roles.values()))
        with_files = [n for n, column in enumerate(sheet.columns) if looks_like_a_file(column[0])]
        path = path_column(sheet, with_files or sorted(set(range(len(header))) - taken), root)
        roles = {role: numbers for role, numbers in roles.items() if path not in numbers} | {"path": [path]}
    roles = _with_one_unit(sheet, roles, chosen)
    _require_both_units(sheet, roles, chosen)
    if (
        roles.get("path")
        and (folder := folder_column(sheet, roles["path"][0], _unused(sheet, roles), root)) is not None
    ):
        roles["folder"] = [folder]
    roles |= _implied(sheet, roles)
    require_one_reading(sheet, roles, chosen, _unused(sheet, roles))
    if "label" not in roles and "youtube_id" not in roles:
        roles["label"] = _only_label(sheet, roles, chosen, knows_headings)
    return sheet, roles


def _candidates(sheet: Sheet, chosen: Roles) -> dict[str, list[tuple[bool, int, int]]]:
    """For each role that --columns leaves open: whether a column's values fit it badly, its rank, and its number."""
    taken = set(itertools.chain(*chosen.values()))
    settled = set(map(edge_of, chosen))
    candidates = defaultdict(list)
    for number, heading in enumerate(sheet.header or []):
        role, rank = role_of(heading) or ("", 0)
        if role and edge_of(role) not in settled and number not in taken and _may_have(sheet, number, role, rank):
            column = sheet.columns[number]
            unfit = role == "path" and not any(map(looks_like_a_file, column[:_ROWS_TO_JUDGE]))
            unfit |= role == "group" and not _tells_groups_apart(column)
            candidates[role].append((unfit, rank, number))
    return candidates


def _may_have(sheet: Sheet, number: int, role: str, rank: int) -> bool:
    """Many headings have other meanings too, as "set", "stop" and "y" have."""
    column = sheet.columns[number]
    if role == "split" and rank:
        return names_splits(column)
    if role in TIME_ROLES and plain(sheet.heading(number)) not in (*_ALWAYS_A_TIME, "end"):
        return holds_figures(column) or (not rank and role != "duration")
    if plain(sheet.heading(number)) == "y":
        return not any(plain(sheet.heading(n)) == "x" and holds_figures(cells) for n, cells in enumerate(sheet.columns))
    return True


def _tells_groups_apart(column: list[str]) -> bool:
    return len({cell.casefold() for cell in set(column) if not is_placeholder(cell)}) > 1


def _best_of_each(sheet: Sheet, candidates: dict[str, list[tuple[bool, int, int]]]) -> Roles:
    roles: Roles = {}
    for role, ranked in candidates.items():
        best = [number for unfit, rank, number in ranked if (unfit, rank) == min(ranked)[:2]]
        if len({plain(sheet.heading(number)) for number in best}) < len(best):
            raise ReelwrightError(f"{sheet.name}: two columns are called {sheet.heading(best[0])}. Rename one.")
        roles[role] = best if role == "label" else best[:1]
    if "path" in roles and min(candidates["path"])[0]:
        # "folder" or "video" may hold an id, beside a column of another name that holds the files.
        with_files = [n for n, column in enumerate(sheet.columns) if looks_like_a_file(column[0])]
        roles["path"] = with_files[:1] or roles["path"]
    elif (
        "path" in roles and "start" not in map(edge_of, roles) and plain(sheet.heading(roles["path"][0])) in RECORDINGS
    ):
        # Beside a column that names each row's own file, "video" is the recording that it was cut from.
        with_files = [number for unfit, _, number in sorted(candidates["path"]) if not unfit]
        roles["path"] = [max(with_files, key=lambda number: len(set(sheet.columns[number])))]
    return roles


def _with_one_unit(sheet: Sheet, roles: Roles, chosen: Roles) -> Roles:
    """Keep one start, and one end or duration. A list may give each of them in several units."""
    times = [role for role in TIME_ROLES if roles.get(role)]
    for edge in EDGES:
        if {edge, f"{edge}_min"} <= set(times):
            names = " and ".join(column_name(sheet, roles[role][0]) for role in (f"{edge}_min", edge))
            raise ReelwrightError(
                f"{sheet.name}: {names} may be two parts of one time. Write it in one column, as in 1:30, or name the "
                f"column that has all of it: --columns {edge}=NAME."
            )
    starts = [role for role in times if edge_of(role) == "start"]
    ends = [role for role in times if edge_of(role) == "end" or (starts and role not in starts)]
    pairs = sorted(itertools.product(starts, ends), key=lambda pair: -len(chosen.keys() & pair))
    alike = (pair for pair in pairs if pair[0].endswith("_frame") == pair[1].endswith("_frame"))
    kept = next(alike, (*starts[:1], *ends[:1]))
    return {role: numbers for role, numbers in roles.items() if role in kept or role not in times}


def _require_both_units(sheet: Sheet, roles: Roles, chosen: Roles) -> None:
    """Beside "Start (min)", the numbers under "Duration" may be minutes or seconds."""
    scaled = [role for role in ("start_ms", "start_min") if roles.get(role)]
    for edge in ("end", "duration") if scaled else ():
        if edge in chosen or not (found := roles.get(edge)):
            continue
        if not names_a_unit(sheet.heading(found[0])) and not holds_clock_times(sheet.columns[found[0]]):
            others = {role: numbers for role, numbers in roles.items() if role != edge}
            options = in_each_unit(sheet, {edge: found[0]})
            readings = {
                meaning: by_name(sheet, chosen | option, others)
                for meaning, option in options.items()
                if f"{edge}_frame" not in option
            }
            cause = f"{column_name(sheet, roles[scaled[0]][0])} has a unit, and {column_name(sheet, found[0])} has none"
            raise ambiguous(sheet, 0, cause, readings)


def _implied(sheet: Sheet, roles: Roles) -> Roles:
    """A column of train and test gives the splits, and one that names the clips' recordings gives the groups."""
    implied: Roles = {}
    named = roles.get("group")
    needs_group = named is None or (bool(named) and not _tells_groups_apart(sheet.columns[named[0]]))
    for number in reversed(_unused(sheet, roles)):
        column = sheet.columns[number]
        heading = plain(sheet.heading(number))
        if "split" not in roles and names_splits(column) and len(set(column)) > 1:
            implied["split"] = [number]
        # A video's id that no two rows share only repeats the path.
        elif needs_group and heading in RECORDINGS and (heading == "recording" or len(set(column)) < len(column)):
            implied["group"] = [number]
    return implied


def _holds_fractions(column: list[str]) -> bool:
    return holds_figures(column) and any(map(_FRACTION.fullmatch, column[:_ROWS_TO_JUDGE]))


def _only_label(sheet: Sheet, roles: Roles, chosen: Roles, knows_headings: bool) -> list[int]:
    """Where no heading names the labels, they are in the only column that can hold them, if there is one."""
    unused = [number for number in _unused(sheet, roles) if not role_of(sheet.heading(number))]
    likely = [number for number in unused if not _holds_fractions(sheet.columns[number])]
    # Alone beside the paths, a column such as "animal id" is there to be learnt.
    if len(unused) > 1 or (likely and describes_the_file(sheet.heading(likely[0]))):
        likely = [number for number in likely if not is_bookkeeping(sheet.heading(number))]
    if chosen.get("start") == []:  # the figures that might have been times are not wanted
        likely = [number for number in likely if not holds_figures(sheet.columns[number])] or likely
    if len(likely) > 1 and not knows_headings:
        readings = {column_name(sheet, n): by_name(sheet, chosen | {"label": [n]}, roles) for n in likely}
        readings["no labels"] = by_name(sheet, chosen | {"label": []}, roles)
        raise ambiguous(sheet, 0, "no heading is known, and several columns may hold the labels", readings)
    return likely if len(likely) == 1 else []
