"""Which column of a list is which: by option, by its heading, or by what it holds."""

import itertools
import os
import re
from dataclasses import replace

from reelwright.core.errors import ReelwrightError, UsageError
from reelwright.core.progress import say
from reelwright.core.settings import DataSettings
from reelwright.sources.dataset import SPLIT_NAMES
from reelwright.sources.frames import FrameFolder
from reelwright.sources.lists.cells import seconds_or_none
from reelwright.sources.lists.headings import ROLES, looks_like_a_file, plain, role_of
from reelwright.sources.lists.sheet import Sheet
from reelwright.sources.paths import resolve

Roles = dict[str, list[int]]
"""The columns of each role. Only labels have several."""

_ROWS_TO_JUDGE = 500


def assign_roles(sheet: Sheet, settings: DataSettings, root: str) -> tuple[Sheet, Roles]:
    pairs = [part.strip() for part in settings.columns.split(",")] if settings.columns else []
    if any(pair.partition("=")[0] not in (*ROLES, "-") for pair in pairs):
        raise UsageError(f"--columns is {settings.columns!r}. Its names are {', '.join(ROLES)}, and - for none.")
    if pairs and "=" not in pairs[0]:
        sheet = _fitted(sheet, len(pairs), pairs[-1] == "label")
        return sheet, _by_place(pairs)
    if sheet.header is None and not pairs:
        return sheet, _by_content(sheet, root)
    header = sheet.header or []
    if len(sheet.columns) == len(header) + 1 and _counts_rows(sheet.columns[0]):
        header = ["", *header]  # R leaves its row names without a heading
        sheet = replace(sheet, header=header)
    roles = _by_heading(sheet, header, dict(pair.partition("=")[::2] for pair in pairs))
    sheet = _fitted(sheet, len(header), len(header) - 1 in roles.get("label", []))
    if not roles.keys() & {"path", "youtube_id"}:
        if not roles:
            return sheet, _by_content(sheet, root)
        path = _path_column(sheet, root)
        roles = {role: numbers for role, numbers in roles.items() if path not in numbers} | {"path": [path]}
    used = set(itertools.chain(*roles.values()))
    unused = [
        n for n in range(len(header)) if n not in used and any(sheet.columns[n]) and not _counts_rows(sheet.columns[n])
    ]
    if not pairs:
        _require_both_edges(sheet, roles, unused)
    unused = [
        n for n in unused if not re.fullmatch(r"(Unnamed: 0|index)?", header[n]) or not sheet.columns[n][0].isdigit()
    ]
    if folder := _folder_column(sheet, roles, unused, root):
        joined = [
            os.path.join(*parts)
            for parts in zip(sheet.columns[folder[0]], sheet.columns[roles["path"][0]], strict=True)
        ]
        sheet, roles["path"] = replace(sheet, columns=[*sheet.columns, joined]), [len(sheet.columns)]
        unused.remove(folder[0])
    if "label" not in roles and len(unused) == 1 and "youtube_id" not in roles:
        roles["label"] = [unused.pop()]
        say(f"{sheet.name}: the column {header[roles['label'][0]]!r} is taken for the labels.")
    if unused:
        names = ", ".join(header[n] or f"number {n + 1}" for n in unused)
        say(f"{sheet.name}: these columns are not used: {names}. --columns can name one, as in label=NAME.")
    return sheet, roles


def _require_both_edges(sheet: Sheet, roles: Roles, unused: list[int]) -> None:
    """A start with no end, beside numbers under an unknown heading, would give clips of the wrong length."""
    header, edges = sheet.header or [], {role.partition("_")[0] for role in roles}
    if "start" in edges and not edges & {"end", "duration"}:
        for number in unused:
            if seconds_or_none(sheet.columns[number][0]) is not None and not plain(header[number]).endswith("id"):
                raise ReelwrightError(
                    f"{sheet.at(0)}: has a start and no end, and {header[number]!r} may be one. "
                    "Give --columns end=NAME or duration=NAME, or end= for none."
                )


def _folder_column(sheet: Sheet, roles: Roles, unused: list[int], root: str) -> list[int]:
    """The column that must go in front of the file names for the files to be found, if there is one."""
    names = sheet.columns[roles["path"][0]][:20] if "path" in roles else []
    if any(os.path.exists(resolve(root, name)) for name in names):
        return []
    return [
        n
        for n in unused
        if any(
            os.path.exists(resolve(root, f"{a}/{b}")) for a, b in zip(sheet.columns[n], names, strict=False) if a and b
        )
    ][:1]


def _by_place(names: list[str]) -> Roles:
    roles: Roles = {}
    for number, name in enumerate(names):
        if name != "-":
            roles.setdefault(name, []).append(number)
    if not roles.keys() & {"path", "youtube_id"}:
        raise UsageError(f"--columns is {','.join(names)!r}. One of them must be path.")
    return roles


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


def _by_heading(sheet: Sheet, header: list[str], chosen: dict[str, str]) -> Roles:
    roles: Roles = {}
    for role, name in chosen.items():
        if name and not (found := [n for n, heading in enumerate(header) if plain(heading) == plain(name)]):
            raise ReelwrightError(f"{sheet.name}: has no column {name!r}. Give --columns one of: {', '.join(header)}.")
        roles[role] = found[:1] if name else []
    taken = set(itertools.chain(*roles.values()))
    candidates: dict[str, list[tuple[bool, int, int]]] = {}
    for number, heading in enumerate(header):
        if (known := role_of(heading)) and known[0] not in roles and number not in taken:
            sample = sheet.columns[number][:_ROWS_TO_JUDGE]
            is_path, has_files = known[0] == "path", any(map(looks_like_a_file, sample))
            if known[0] == "split" and known[1] and not _names_splits(sample):
                continue  # "set" and "phase" have other meanings
            if known[0] in ("start", "end", "duration") and known[1] > 1 and seconds_or_none(sample[0]) is None:
                continue  # and so have "from", "out" and "length"
            candidates.setdefault(known[0], []).append((is_path and not has_files, known[1], number))
    for role, ranked in candidates.items():
        roles[role] = [number for *rank, number in ranked if rank == [*min(ranked)[:2]]]
        if len({plain(header[number]) for number in roles[role]}) < len(roles[role]):
            raise ReelwrightError(f"{sheet.name}: two columns are called {header[roles[role][0]]}. Rename one.")
    if "end" in roles and min(candidates.get("end", [(0, 0)]))[1] > 2 and not roles.keys() & {"start", "start_ms"}:
        del roles["end"]
    if "path" in roles and "path" not in chosen and min(candidates["path"])[0]:
        # "folder" or "video" may hold an id, beside a column of another name that holds the files.
        with_files = [n for n, column in enumerate(sheet.columns) if looks_like_a_file(column[0])]
        roles["path"] = with_files[:1] or roles["path"]
    return {role: numbers for role, numbers in roles.items() if numbers}


def _counts_rows(column: list[str]) -> bool:
    return column[0] in ("0", "1") and all(cell == str(n) for n, cell in enumerate(column, int(column[0])))


def _names_splits(sample: list[str]) -> bool:
    return any(sample) and all(cell.lower() in SPLIT_NAMES for cell in sample if cell)


def _path_column(sheet: Sheet, root: str) -> int:
    def likeness(column: list[str]) -> tuple[int, int, int]:
        sample = list(filter(None, column[:50]))
        there = sum(os.path.exists(resolve(root, cell)) for cell in set(sample))
        return sum(map(looks_like_a_file, sample)), there, sum("/" in cell or "\\" in cell for cell in sample)

    likenesses = list(map(likeness, sheet.columns))
    if not any(max(likenesses)) and not sheet.spaced:
        raise ReelwrightError(
            f"{sheet.at(0)}: no column holds paths of videos. Start the list with the header path,label, "
            "or name its columns with --columns."
        )
    return likenesses.index(max(likenesses))


def _by_content(sheet: Sheet, root: str) -> Roles:
    path = _path_column(sheet, root)
    roles = {"path": [path]}
    samples = {n: column[:_ROWS_TO_JUDGE] for n, column in enumerate(sheet.columns) if n != path and any(column)}
    if len(samples) > 1 and path > 0 and 0 in samples and _counts_rows(sheet.columns[0]):
        del samples[0]
    if len(samples) > 1 and (splits := [n for n in samples if _names_splits(samples[n])]):
        roles["split"] = [splits[-1]]
        del samples[splits[-1]]
    rest = list(samples)
    whole_numbers = all(cell.removesuffix(".0").lstrip("-").isdecimal() for n in rest for cell in samples[n] if cell)
    if sheet.spaced and whole_numbers and rest:
        paths = sheet.columns[path][:_ROWS_TO_JUDGE]
        if (
            len(rest) == 3
            and looks_like_a_file(paths[0])
            and all(samples[rest[2]])
            and any(_are_times(samples[a], samples[b]) for a, b in itertools.pairwise(rest))
        ):
            raise _ambiguous(sheet, "path,start,end,label or path,label,label,label")
        return roles | _mmaction_roles(sheet, path, rest, root)
    if len(rest) > 2:
        pairs = [(a, b) for a, b in itertools.pairwise(rest) if _are_times(samples[a], samples[b])]
        if len(pairs) == 1:
            roles |= {"start": [pairs[0][0]], "end": [pairs[0][1]]}
            rest = [n for n in rest if n not in pairs[0]]
    if len(rest) == 2 and path < rest[0] and not sheet.spaced and _label_then_group(samples[rest[0]], samples[rest[1]]):
        roles["group"] = [rest.pop()]
    if len(rest) > 1:
        raise _ambiguous(
            sheet,
            "path,label (a label of several words) or " * sheet.spaced + "path,label,group or path,start,end,label",
        )
    roles |= {"label": rest} if rest else {}
    if len(sheet.columns) > 2:
        order = [next((role for role in roles if n in roles[role]), "-") for n in range(len(sheet.columns))]
        say(f"{sheet.name}: its columns are taken for {','.join(order)}. If that is wrong, give --columns.")
    return roles


def _ambiguous(sheet: Sheet, readings: str) -> ReelwrightError:
    row = max(range(min(len(sheet.lines), _ROWS_TO_JUDGE)), key=lambda r: sum(bool(c[r]) for c in sheet.columns))
    values = [column[row] for column in sheet.columns]
    return ReelwrightError(
        f"{sheet.at(row)}: it is not clear what the values {values} are. "
        f"Add a header, or give --columns, such as {readings}."
    )


def _are_times(starts: list[str], ends: list[str]) -> bool:
    pairs = zip(map(seconds_or_none, starts), map(seconds_or_none, ends), strict=True)
    return all(start is not None and end is not None and start < end for start, end in pairs)


def _label_then_group(first: list[str], second: list[str]) -> bool:
    """The documented order, unless the second could be a time or another label."""
    if not all(first) or not all(second) or set(first) & set(second) or seconds_or_none(second[0]) is not None:
        return False
    return len(set(first)) <= len(set(second))


def _mmaction_roles(sheet: Sheet, path: int, numbers: list[int], root: str) -> Roles:
    """After a video come labels. After a folder comes its frame count, perhaps behind an offset, and then labels."""
    paths = sheet.columns[path][:50]
    if len(numbers) == 1 or any(looks_like_a_file(p) or os.path.isfile(resolve(root, p)) for p in paths):
        return {"label": numbers}
    counted = {"frames": numbers[:1], "label": numbers[1:]}
    if len(numbers) == 2 or not all(sheet.columns[numbers[2]]):
        return counted
    stated = [[int(float(cell or 0)) for cell in sheet.columns[n][:50]] for n in numbers[:2]]
    try:
        rows = [(len(FrameFolder(resolve(root, p), None).files()[0]), *n) for p, *n in zip(paths, *stated, strict=True)]
    except ReelwrightError:
        rows = []
    if rows and 2 * sum(on_disk == first for on_disk, first, _ in rows) > len(rows):
        return counted
    if rows and all(first + second <= on_disk + 1 for on_disk, first, second in rows):
        say(f"{sheet.name}: its numbers are taken for offset,frames,label. If that is wrong, give --columns.")
        return {"offset": numbers[:1], "frames": numbers[1:2], "label": numbers[2:]}
    raise _ambiguous(sheet, "path,offset,frames,label or path,frames,label")
