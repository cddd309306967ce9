"""Reads groundTruth/NAME.txt, with a label for each frame, as Breakfast, 50Salads and GTEA are passed around."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reelwright.data.sources.arrays.stores import open_stores
from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, frame_runs
from reelwright.data.sources.exports.table import text_lines
from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.lists.sheet import read_list_text
from reelwright.data.sources.names import as_name, split_in_name
from reelwright.data.sources.remote_mirror import fetch_placeholder
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import info

_BUNDLE = re.compile(r".*split(\d+)\.bundle")
_SEVERAL_NUMBERS = re.compile(r"-?[\d.]+([\s,;]+-?[\d.]+)+")
_SUBJECT = re.compile(r"P\d\d(?=_(?:cam|webcam|stereo)\d)|S\d(?=_\w+_C\d$)|rgb-\d\d(?=-\d$)")
"""The names of Breakfast, GTEA and 50Salads begin with the person, whom several recordings show."""


def is_labels_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and heading_key(path.absolute().parent.name) == "groundtruth"


def recognises(text: str) -> bool:
    """Tell it from a list of videos or of boxes: its lines repeat, and are no rows of numbers."""
    lines = [line for _, line in text_lines(text)]
    return 2 * len(set(lines)) <= len(lines) > 0 and not _SEVERAL_NUMBERS.fullmatch(lines[0])


def read(paths: Sequence[Path], file: ExportFile) -> Export:
    home = paths[0].absolute().parent.parent
    names = _mapping(home / "mapping.txt", file)
    splits = {} if "split" in file.explicit else _splits(home / "splits", file)
    intervals = []
    transposed = set()
    roles = {"path": "the videos of the same names", "label": "each line"}
    for path in paths:
        lines = list(text_lines(read_list_text(path, file.settings)))
        if not lines:
            file.skip(str(path), "label-count", "is empty", "Give a line for each frame, or remove the file.")
            continue
        recording = path.stem
        if features := _features(path.stem, Path(file.videos.root)):
            recording = features.relative_to(file.videos.root).as_posix()
            roles["path"] = "the features of the same names"
            if file.settings.axes is None and _has_time_last(features, len(lines)):
                transposed.add(recording)
        subject = None if "group" in file.explicit else _SUBJECT.match(path.stem)
        shared = (subject[0] if subject else None, splits.get(path.stem))
        for label, span in frame_runs(as_name(line) for _, line in lines):
            where = f"{path}, line {lines[int(span.start)][0]}"
            intervals.append(Interval(recording, (names.get(label, label),), span, where, *shared))
    return Export(
        "a label for each frame", roles, intervals, per_frame=True, background=("SIL",), time_last=frozenset(transposed)
    )


def _features(name: str, root: Path) -> Path | None:
    return next(filter(Path.is_file, (root / "features" / f"{name}.npy", root / f"{name}.npy")), None)


def _has_time_last(path: Path, count: int) -> bool:
    """Return whether the features are (F, T), which is the custom, unless their first axis fits the labels better."""
    with suppress(VideoError):  # which is reported when they are read
        for store in open_stores(Path(fetch_placeholder(str(path)))).values():
            return len(store.shape) == 2 and abs(store.shape[1] - count) <= abs(store.shape[0] - count)
    return False


def _mapping(path: Path, file: ExportFile) -> dict[str, str]:
    """Return the name of each class number, from lines such as `0 SIL`."""
    if not path.is_file():
        return {}
    pairs = (line.split(maxsplit=1) for _, line in text_lines(read_list_text(path, file.settings)))
    return {pair[0]: as_name(pair[1]) for pair in pairs if len(pair) == 2 and pair[0].isdecimal()}


def _splits(folder: Path, file: ExportFile) -> dict[str, str | None]:
    """Return each recording's split, from files such as train.split1.bundle."""
    bundles = {path: int(found[1]) for path in sorted(folder.glob("*.bundle")) if (found := _BUNDLE.match(path.name))}
    if not bundles:
        return {}
    number = file.settings.official_split or 1
    if number not in bundles.values():
        raise ReelwrightError(f"{folder}: has no lists for split {number}. Give another --official-split.")
    info(f"{folder}: using official split {number}. --official-split chooses another.")
    return {
        re.split(r"[/\\]", line)[-1].removesuffix(".txt"): split_in_name(path.name)
        for path in bundles
        if bundles[path] == number
        for _, line in text_lines(read_list_text(Path(fetch_placeholder(str(path))), file.settings))
    }
