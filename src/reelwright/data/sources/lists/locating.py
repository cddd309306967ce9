"""Finds the column that names the videos, and the files that ids stand for."""

import os
from collections import defaultdict
from collections.abc import Iterable

from reelwright.data.sources.lists.headings import looks_like_a_file
from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.names import is_video_name, visible_entries
from reelwright.data.sources.paths import resolve
from reelwright.io.errors import ReelwrightError


def with_suffixes(written: list[str], root: str) -> list[str]:
    """A list may give ids, which are the files' names without their extension."""
    ids = defaultdict(set)
    for path in (path for path in written if path and not looks_like_a_file(path)):
        ids[os.path.dirname(path.replace("\\", "/"))].add(path)
    files = {}
    for above, paths in ids.items():
        if not os.path.isdir(folder := resolve(root, above) or "."):
            continue
        names = {entry.name for entry in visible_entries(folder)}
        suffixes = defaultdict(list)
        for stem, suffix in map(os.path.splitext, sorted(filter(is_video_name, names))):
            suffixes[stem].append(suffix)
        for path in paths:
            if (name := os.path.basename(path.replace("\\", "/"))) in names or name not in suffixes:
                continue
            if len(suffixes[name]) > 1:
                there = " and ".join(name + suffix for suffix in suffixes[name])
                raise ReelwrightError(f"{folder}: has both {there}. Write the extension in the list.")
            files[path] = path + suffixes[name][0]
    return [files.get(path, path) for path in written] if files else written


def path_column(sheet: Sheet, candidates: Iterable[int], root: str) -> int:
    """For a list whose headings do not tell: the column with names of videos, or else of things that are there."""
    samples = {number: list(filter(None, sheet.columns[number][:50])) for number in candidates}
    if not any(looks_like_a_file(cell) for sample in samples.values() for cell in sample):
        samples = {number: with_suffixes(sample, root) for number, sample in samples.items()}

    def likeness(number: int) -> tuple[int, int, int]:
        sample = samples[number]
        there = sum(os.path.exists(resolve(root, cell)) for cell in set(sample))
        return sum(map(looks_like_a_file, sample)), there, sum("/" in cell or "\\" in cell for cell in sample)

    best = max(samples, key=likeness, default=None)
    if best is None or not (any(likeness(best)) or sheet.spaced):
        raise ReelwrightError(
            f"{sheet.at(0)}: no column holds paths of videos, or the ids of videos in {root or 'this folder'}. Start "
            "the list with the header path,label, name its columns with --columns, or their folder with --root."
        )
    return best


def folder_column(sheet: Sheet, path: int, unused: list[int], root: str) -> int | None:
    """The column that must go in front of the file names for the files to be found, if there is one."""
    names = sheet.columns[path][:20]
    if any(os.path.exists(resolve(root, name)) for name in names):
        return None
    for number in unused:
        pairs = zip(sheet.columns[number], names, strict=False)
        if any(os.path.exists(resolve(root, f"{folder}/{name}")) for folder, name in pairs if folder and name):
            return number
    return None
