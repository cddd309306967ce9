"""Finds the column that names the videos, and the files that ids stand for."""

import os
from collections import defaultdict
from collections.abc import Iterable

from reelwright.data.sources.lists.sheet import Sheet
from reelwright.data.sources.names import is_media_name, is_video_name, visible_entries
from reelwright.data.sources.paths import resolve
from reelwright.io.errors import ReelwrightError


def add_extensions(written: list[str], root: str) -> list[str]:
    """Complete each id, which is a file's name without its extension, from the files on disk."""
    ids = defaultdict(set)
    for path in (path for path in written if path and not is_media_name(path)):
        ids[os.path.dirname(path.replace("\\", "/"))].add(path)
    files = {}
    for parent, paths in ids.items():
        folder = resolve(root, parent) or "."
        if not os.path.isdir(folder):
            continue
        names = {entry.name for entry in visible_entries(folder)}
        suffixes = defaultdict(list)
        for stem, suffix in map(os.path.splitext, sorted(filter(is_video_name, names))):
            suffixes[stem].append(suffix)
        for path in paths:
            name = os.path.basename(path.replace("\\", "/"))
            if name in names or name not in suffixes:
                continue
            if len(suffixes[name]) > 1:
                both = " and ".join(name + suffix for suffix in suffixes[name])
                raise ReelwrightError(f"{folder}: has both {both}. Write the extension in the list.")
            files[path] = path + suffixes[name][0]
    return [files.get(path, path) for path in written] if files else written


def find_path_column(sheet: Sheet, candidates: Iterable[int], root: str) -> int:
    """Find the column with names of videos, or else of things that exist, where the headings do not say."""
    samples = {index: list(filter(None, sheet.columns[index][:50])) for index in candidates}
    if not any(is_media_name(cell) for sample in samples.values() for cell in sample):
        samples = {index: add_extensions(sample, root) for index, sample in samples.items()}

    def score(index: int) -> tuple[int, int, int]:
        sample = samples[index]
        existing = sum(os.path.exists(resolve(root, cell)) for cell in set(sample))
        return sum(map(is_media_name, sample)), existing, sum("/" in cell or "\\" in cell for cell in sample)

    best = max(samples, key=score, default=None)
    if best is None or not (any(score(best)) or sheet.space_separated):
        raise ReelwrightError(
            f"{sheet.where(0)}: no column holds paths of videos, or the ids of videos in {root or 'this folder'}. "
            "Start the list with the header path,label, name its columns with --columns, or their folder with --root."
        )
    return best


def find_folder_column(sheet: Sheet, path: int, unused: list[int], root: str) -> int | None:
    """Find the column that must go in front of the file names for the files to be found, if there is one."""
    names = sheet.columns[path][:20]
    if any(os.path.exists(resolve(root, name)) for name in names):
        return None
    for index in unused:
        pairs = zip(sheet.columns[index], names, strict=False)
        if any(os.path.exists(resolve(root, f"{folder}/{name}")) for folder, name in pairs if folder and name):
            return index
    return None
