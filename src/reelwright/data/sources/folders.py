"""A folder for each class, with or without train/, val/ and test/ above them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

from reelwright.config.settings import DataSettings
from reelwright.data.sources.dataset import SPLIT_NAMES, Example, ExampleTable
from reelwright.data.sources.frames import frame_series
from reelwright.data.sources.names import VIDEO_SUFFIXES, is_video_name, ucf_group, visible_entries
from reelwright.data.sources.paths import footage_at
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import count_text, warn
from reelwright.media.pictures import IMAGE_SUFFIXES
from reelwright.media.stacks import ANIMATED_SUFFIXES, is_animated

_FEW_PICTURES = 8


def video_files(files: Sequence[Path]) -> list[Path]:
    """Those with a video's extension, and the TIFF stacks and animated pictures."""
    named = [path for path in files if is_video_name(path.name)]
    with_videos = {path.parent for path in named}
    stems = {path.with_suffix("") for path in named}
    by_folder = defaultdict(list)
    for path in files:
        # One that is named like a video beside it is that video's preview.
        if path.name.lower().endswith(ANIMATED_SUFFIXES) and not (stems and path.with_suffix("") in stems):
            by_folder[path.parent].append(path)
    for parent, paths in by_folder.items():
        # A data set of frames has millions of files, so a few speak for their folder.
        probed = paths if len(paths) <= _FEW_PICTURES else (paths[0], paths[len(paths) // 2], paths[-1])
        if parent in with_videos or any(map(is_animated, probed)):
            named += filter(is_animated, paths)
    return named


def videos_among(folder: Path, files: Sequence[Path]) -> list[Path]:
    """The video files, and the folders of frames, in the files' order. Says what it passed over."""
    whole_videos = set(video_files(files))
    with_videos = {path.parent for path in whole_videos}
    frame_folders = set()
    for parent, paths in itertools.groupby(sorted(files, key=lambda path: path.parent), lambda path: path.parent):
        series = [] if parent in with_videos else frame_series(path.name for path in paths)
        # Among video files, a few pictures are more likely thumbnails.
        if series and (not with_videos or (len(series[0]) > 3 and parent != folder and parent.parent != folder)):
            frame_folders.add(parent)
    frame_folders -= {above for path in frame_folders for above in path.parents}
    arrays = sum(path.suffix.lower() == ".npy" for path in files)
    if not with_videos and arrays > sum(
        path.parent in frame_folders and path.suffix.lower() != ".npy" for path in files
    ):
        frame_folders = set()
    # Beside folders of frames, one with no pictures is a video whose extraction failed.
    filled = {path.parent for path in files if path.name.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES))}
    holding = {above for path in filled for above in (path, *path.parents)}
    classes = sorted({path.parent for path in frame_folders} - {folder, folder.parent})
    empty = [
        Path(e.path)
        for parent in classes
        for e in visible_entries(parent)
        if e.is_dir() and Path(e.path) not in holding
    ]
    arrays_count = not with_videos and not frame_folders
    videos: dict[Path, None] = {}
    others = []
    for path in files:
        if path.parent in frame_folders:
            videos[path.parent] = None
        elif path in whole_videos or (arrays_count and path.suffix.lower() == ".npy"):
            videos[path] = None
        else:
            others.append(path)
    if not videos:
        raise ReelwrightError(
            f"{folder}: holds no videos, frames or records. Give a folder with a subfolder of videos for each class, "
            "or a CSV with the columns path and label, which may name files of any extension."
        )
    if others:
        warn(f"{folder}: passed over {count_text(len(others), 'file')} with no video extension, such as {others[0]}.")
    return [*videos, *empty]


def read_class_folders(folder: Path, files: Sequence[Path], settings: DataSettings) -> ExampleTable:
    places = [path.relative_to(folder) for path in videos_among(folder, files)]
    tops = {place.parts[0] for place in places if len(place.parts) > 1}
    # One class may well be called "train", so a split folder is one that holds class folders.
    has_splits = any(len(place.parts) > 2 and place.parts[0].lower() in SPLIT_NAMES for place in places) or (
        len(tops) > 1 and all(top.lower() in SPLIT_NAMES for top in tops)
    )
    if has_splits and (strays := sorted(top for top in tops if top.lower() not in SPLIT_NAMES)):
        raise ReelwrightError(
            f"{folder}: has split folders, and beside them videos in {', '.join(strays)}. "
            "Move those into train/, val/ or test/, or out of this folder."
        )
    if tops and not has_splits:
        for entry in visible_entries(folder):
            if entry.is_dir() and entry.name not in tops and Path(entry.name) not in places:
                warn(f"{entry.path}: holds no videos, so it is not a class.")
    ids = [place.as_posix() if place.parts else folder.name for place in places]
    above = [place.parts[:-1] for place in places]
    columns: dict[str, list[Any]] = {
        "id": ids,
        "labels": [tuple(normalize("NFC", name) for name in parts[has_splits:][:1]) for parts in above],
        "group": list(map(ucf_group, ids)),
        "split": [SPLIT_NAMES[parts[0].lower()] if has_splits and parts else None for parts in above],
    }
    return ExampleTable(str(folder), columns, lambda row: footage_at(str(folder / places[row]), settings))


def read_unlabelled_folder(folder: Path, files: Sequence[Path], settings: DataSettings) -> ExampleTable:
    paths = list(map(str, videos_among(folder, files)))
    return ExampleTable.of(str(folder), (Example(path, (), None, None, footage_at(path, settings)) for path in paths))
