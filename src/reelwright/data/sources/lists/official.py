"""Reads the official lists of UCF101 and HMDB51, from one file or from the folder that holds them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.data.sources.lists.examples import list_root
from reelwright.data.sources.names import strip_invisible, ucf_group
from reelwright.data.sources.paths import resolve, video_source_at
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.io.redaction import redact_url
from reelwright.io.text_files import read_text

_UCF = re.compile(r"(train|test)list0(\d)\.txt", re.IGNORECASE)
_HMDB = re.compile(r"(.+)_test_split(\d)\.txt")
_CLASS_NUMBER = re.compile(r"\s\d+$")
_HMDB_SPLITS = {"0": None, "1": "train", "2": "test"}


def is_official_list(path: Path) -> bool:
    return bool(_UCF.fullmatch(path.name) or _HMDB.fullmatch(path.name))


def read_official_folder(folder: Path, lists: Sequence[Path], settings: DataConfig) -> ExampleTable:
    if len({bool(_UCF.fullmatch(path.name)) for path in lists}) > 1:
        raise ReelwrightError(f"{folder}: has lists of both UCF101 and HMDB51. Give one list, or a folder of one kind.")
    number = settings.official_split or 1
    if not (chosen := [path for path in lists if path.stem[-1] == str(number)]):
        raise ReelwrightError(f"{folder}: has no lists for split {number}. Give another --official-split.")
    info(f"{folder}: using official split {number}. --official-split chooses another.")
    return read_official_lists(str(folder), sorted(chosen, key=lambda p: not p.name.startswith("trainlist")), settings)


def read_official_lists(name: str, lists: Sequence[Path], settings: DataConfig) -> ExampleTable:
    root = list_root(lists[0], settings)
    rows = [row for path in lists for row in (_ucf_rows if _UCF.fullmatch(path.name) else _hmdb_rows)(path, settings)]
    if unused := sum(split is None for *_, split in rows):
        info(f"{name}: {format_count(unused, 'row')} that the official split does not use will be left out.")
    examples = []
    for path, label, split in rows:
        if split is not None:
            # HMDB51's lists leave out the class folder.
            full_path = f"{label}/{path}" if "/" not in path and not os.path.exists(resolve(root, path)) else path
            source = video_source_at(resolve(root, full_path), settings)
            examples.append(Example(full_path, (label,), ucf_group(path), split, source))
    if not examples:
        raise ReelwrightError(f"{name}: names no videos. Fetch the lists again.")
    table = ExampleTable.of(name, examples)
    table.benchmark = "UCF101" if _UCF.fullmatch(lists[0].name) else "HMDB51"
    return table.using("root", "encoding")


def _lines(path: Path, settings: DataConfig) -> Iterator[tuple[str, str]]:
    lines = map(strip_invisible, read_text(path, settings.encoding).split("\n"))
    return ((f"{path}, line {number}", line) for number, line in enumerate(lines, 1) if line)


def _ucf_rows(path: Path, settings: DataConfig) -> Iterator[tuple[str, str, str | None]]:
    index = path.with_name("classInd.txt")
    names = _class_names(index, settings)
    spellings = {name.casefold(): name for name in names.values()}
    split = "train" if path.name.lower().startswith("train") else "test"
    lines = list(_lines(path, settings))
    folders_are_classes = _has_one_class_per_folder(line for _, line in lines)
    for where, line in lines:
        video, *number = line.rsplit(None, 1) if _CLASS_NUMBER.search(line) else [line]
        video = redact_url(video.replace("\\", "/"))  # or a password could be taken for the class folder
        folder = video.split("/")[-2] if "/" in video and folders_are_classes else ""
        label = spellings.get(folder.casefold(), folder)
        if number and names and names.get(number[0]) != label:
            listed = names.get(number[0])
            if listed is None or folder.casefold() in spellings:
                raise ReelwrightError(f"{where}: class {number[0]} is not {folder} in {index}. Correct one of them.")
            label = listed
        if not (label or number):
            raise ReelwrightError(f"{where}: has neither a class folder nor a number. Write Class/video.avi.")
        yield video, label or number[0], split


def _class_names(index: Path, settings: DataConfig) -> dict[str, str]:
    """Read the name of each class number from classInd.txt, if it is there."""
    return {line.split()[0]: line.split(None, 1)[-1] for _, line in _lines(index, settings)} if index.exists() else {}


def _has_one_class_per_folder(lines: Iterable[str]) -> bool:
    """Return whether folders are classes, as in UCF101. Other data sets copy its lists' names, and mix classes."""
    pairs = {
        (os.path.dirname(line.replace("\\", "/")), line.split()[-1]) for line in filter(_CLASS_NUMBER.search, lines)
    }
    return len(pairs) == len({folder for folder, _ in pairs})


def _hmdb_rows(path: Path, settings: DataConfig) -> Iterator[tuple[str, str, str | None]]:
    label = path.name.rpartition("_test_split")[0]
    for where, line in _lines(path, settings):
        *video, number = line.rsplit(None, 1)
        if not video or number not in _HMDB_SPLITS:
            raise ReelwrightError(f"{where}: is not a name and a split. End it in 1 (train), 2 (test) or 0 (unused).")
        yield video[0], label, _HMDB_SPLITS[number]
