"""A folder for each class, with or without train/, val/ and test/ above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from reelwright.core.errors import ReelwrightError
from reelwright.core.progress import count_text, warn
from reelwright.core.settings import DataSettings
from reelwright.media.footage import VideoFile
from reelwright.sources.dataset import SPLIT_NAMES, Example, natural_order

VIDEO_SUFFIXES = frozenset(
    ".3g2 .3gp .264 .265 .asf .avi .dav .divx .dv .f4v .flv .gif .h264 .h265 .hevc .ivf .m2t .m2ts .m2v .m4v .mjpeg "
    ".mjpg .mkv .mod .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .tod .ts .vob .webm .wmv .y4m".split()
)
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information"}


def is_video_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _SYSTEM_NAMES]
    except OSError as error:
        raise ReelwrightError(f"{folder}: cannot be listed ({error.strerror}). Check its permissions.") from error
    return sorted(kept, key=lambda entry: natural_order(entry.name))


def _files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back to a folder that holds it
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _files_below(Path(entry.path), above | {real})
        else:
            yield Path(entry.path)


def videos_below(folder: Path) -> list[Path]:
    """Every video in a folder and its subfolders, in natural order. Says what it passed over."""
    files = list(_files_below(folder))
    videos = [path for path in files if is_video_name(path.name)]
    if not videos:
        raise ReelwrightError(
            f"{folder}: holds no video files. Give a folder with a subfolder of videos for each class, "
            "or a CSV with the columns path and label, which may name files of any extension."
        )
    if others := [path for path in files if not is_video_name(path.name)]:
        warn(f"{folder}: passed over {count_text(len(others), 'file')} with no video extension, such as {others[0]}.")
    return videos


def read_class_folders(folder: Path, settings: DataSettings) -> list[Example]:
    places = [path.relative_to(folder) for path in videos_below(folder)]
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
    examples = []
    for place in places:
        folders = list(place.parts[:-1])
        split = SPLIT_NAMES[folders.pop(0).lower()] if has_splits and folders else None
        footage = VideoFile(str(folder / place), settings.deinterlace)
        examples.append(Example(place.as_posix(), tuple(folders[:1]), None, split, footage))
    if not has_splits:
        for entry in visible_entries(folder):
            if entry.is_dir() and entry.name not in tops:
                warn(f"{entry.path}: holds no videos, so it is not a class.")
    return examples
