"""Reads a folder for each class, with or without train/, val/ and test/ above them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

from reelwright.config.data import DataConfig
from reelwright.data.sources.dataset import SPLIT_NAMES, Example, ExampleTable
from reelwright.data.sources.frames import frame_series
from reelwright.data.sources.names import is_gridded_name, is_image_name, is_video_name, subfolders, ucf_group
from reelwright.data.sources.paths import video_source_at
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, warn
from reelwright.media.stacks import ANIMATED_SUFFIXES, is_animated

_FEW_PICTURES = 8


def video_files(files: Sequence[Path]) -> list[Path]:
    """Returns the files with a video's extension, and the TIFF stacks and animated pictures."""
    videos = [path for path in files if is_video_name(path.name)]
    video_folders = {path.parent for path in videos}
    stems = {path.with_suffix("") for path in videos}
    by_folder = defaultdict(list)
    for path in files:
        # One that is named like a video beside it is that video's preview.
        if path.name.lower().endswith(ANIMATED_SUFFIXES) and not (stems and path.with_suffix("") in stems):
            by_folder[path.parent].append(path)
    for parent, paths in by_folder.items():
        # A data set of frames has millions of files, so a few speak for their folder.
        probed = paths if len(paths) <= _FEW_PICTURES else (paths[0], paths[len(paths) // 2], paths[-1])
        if parent in video_folders or any(map(is_animated, probed)):
            videos += filter(is_animated, paths)
    return videos


def find_videos(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Returns the video files and the folders of frames, in the files' order, and warns of the other files."""
    whole_videos = set(video_files(files))
    frame_folders = _find_frame_folders(folder, files, {path.parent for path in whole_videos})
    gridded = {path for path in files if is_gridded_name(path.name)}
    if len(gridded) >= max(1, len(whole_videos)):  # any videos and pictures beside them are previews
        whole_videos = gridded | set(filter(_is_npy, files))
        frame_folders = set()
    elif not whole_videos and _are_mostly_arrays(files, frame_folders):
        whole_videos = {path for path in files if _is_npy(path)}
        frame_folders = set()
    videos: dict[Path, None] = {}
    others = []
    for path in files:
        if path.parent in frame_folders:
            videos[path.parent] = None
        elif path in whole_videos:
            videos[path] = None
        else:
            others.append(path)
    if not videos:
        raise ReelwrightError(
            f"{folder}: holds no videos, frames or records. Give a folder with a subfolder of videos for each class, "
            "or a CSV with the columns path and label, which may name files of any extension."
        )
    if others:
        warn(f"{folder}: passed over {format_count(len(others), 'file')} with no video extension, such as {others[0]}.")
    return [*videos, *_find_failed_extractions(folder, files, frame_folders)]


def _find_frame_folders(folder: Path, files: Sequence[Path], video_folders: set[Path]) -> set[Path]:
    found = set()
    for parent, paths in itertools.groupby(sorted(files, key=lambda path: path.parent), lambda path: path.parent):
        series = [] if parent in video_folders else frame_series(path.name for path in paths)
        # Among video files, a few pictures are more likely thumbnails.
        if series and (not video_folders or (len(series[0]) > 3 and folder not in (parent, parent.parent))):
            found.add(parent)
    return found - {ancestor for path in found for ancestor in path.parents}


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _are_mostly_arrays(files: Sequence[Path], frame_folders: set[Path]) -> bool:
    frames = sum(path.parent in frame_folders and not _is_npy(path) for path in files)
    return sum(map(_is_npy, files)) > frames


def _find_failed_extractions(folder: Path, files: Sequence[Path], frame_folders: set[Path]) -> list[Path]:
    """Returns the folders with no images beside folders of frames, each a video whose extraction failed."""
    with_media = {path.parent for path in files if is_image_name(path.name) or is_video_name(path.name)}
    with_media |= {ancestor for path in with_media for ancestor in path.parents}
    classes = sorted({path.parent for path in frame_folders} - {folder, folder.parent})
    return [path for parent in classes for path in subfolders(parent).values() if path not in with_media]


def read_class_folders(folder: Path, files: Sequence[Path], settings: DataConfig) -> ExampleTable:
    paths = [path.relative_to(folder) for path in find_videos(folder, files)]
    top_folders = {path.parts[0] for path in paths if len(path.parts) > 1}
    has_splits = _has_split_folders(folder, paths, top_folders)
    if top_folders and not has_splits and not is_gridded_name(paths[0].name):
        for name, subfolder in subfolders(folder).items():
            if name not in top_folders and Path(name) not in paths:
                warn(f"{subfolder}: holds no videos, so it is not a class.")
    ids = [path.as_posix() if path.parts else folder.name for path in paths]
    parents = [path.parts[:-1] for path in paths]
    class_level = slice(1, 2) if has_splits else slice(1)
    columns: dict[str, list[Any]] = {
        "id": ids,
        "labels": [tuple(normalize("NFC", name) for name in parts[class_level]) for parts in parents],
        "group": list(map(ucf_group, ids)),
        "split": [SPLIT_NAMES[parts[0].lower()] if has_splits and parts else None for parts in parents],
    }
    return ExampleTable(str(folder), columns, lambda row: video_source_at(str(folder / paths[row]), settings))


def _has_split_folders(folder: Path, paths: Sequence[Path], top_folders: set[str]) -> bool:
    """Tells whether the top folders are splits, and refuses a mixture of splits and other folders."""
    others = sorted(name for name in top_folders if name.lower() not in SPLIT_NAMES)
    # One class may well be called "train", so a split folder is one that holds class folders.
    if not any(len(path.parts) > 2 and path.parts[0].lower() in SPLIT_NAMES for path in paths):
        return len(top_folders) > 1 and not others
    if others:
        raise ReelwrightError(
            f"{folder}: has split folders, and beside them videos in {', '.join(others)}. "
            "Move those into train/, val/ or test/, or out of this folder."
        )
    return True


def read_unlabelled_folder(folder: Path, files: Sequence[Path], settings: DataConfig) -> ExampleTable:
    paths = list(map(str, find_videos(folder, files)))
    return ExampleTable.of(
        str(folder), (Example(path, (), None, None, video_source_at(path, settings)) for path in paths)
    )
