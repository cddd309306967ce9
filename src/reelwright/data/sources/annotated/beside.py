"""Gives masks to videos that were found without them: from a folder beside each, or from --masks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from reelwright.config.settings import DataSettings
from reelwright.data.sources.annotated.layouts import FRAMES_FOLDERS, MASKS_FOLDERS, frames_and_masks, subfolders
from reelwright.data.sources.annotated.table import Found, annotated_table, whole, with_whole
from reelwright.data.sources.annotated.video_source import Annotated
from reelwright.data.sources.annotated.voc import masks_within
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.frames import FrameFolder, Still
from reelwright.io.errors import ReelwrightError, UsageError, VideoError
from reelwright.io.progress import say, warn
from reelwright.media.mask_files import mask_files_in
from reelwright.media.mask_values import MaskImage
from reelwright.media.pictures import IMAGE_SUFFIXES
from reelwright.media.video_source import Original, VideoFile, VideoSource

_FEW_VALUES = 32
_FLAT_SHARE = 0.7
_FOLDERS_TRIED = 3


def folders_beside(videos: Sequence[Path], files: Sequence[Path], settings: DataSettings) -> dict[Path, Path]:
    """For each video that has a folder of masks beside it, that folder."""
    folders = {os.path.dirname(path) for path in files}
    found = {}
    for video in videos:
        stem = os.path.splitext(video)[0]
        names = [stem, f"{stem}_masks"]
        if len(videos) == 1:
            names += [os.path.join(os.path.dirname(video), name) for name in MASKS_FOLDERS]
        if name := next((name for name in names if name in folders and mask_files_in(Path(name))), None):
            found[video] = Path(name)
    # Frames are often extracted into just such a folder.
    tried = list(found.values())[:_FOLDERS_TRIED]
    return found if settings.task == "segment" or any(map(_looks_like_masks, tried)) else {}


def _looks_like_masks(folder: Path) -> bool:
    """A mask has few values, or if it is smoothed, large flat areas of black or white. A photo has neither."""
    files = mask_files_in(folder)
    for path in (files[len(files) // 2], files[0]):
        with suppress(VideoError):
            values = MaskImage.at(path).decode(str(folder)).values
            flat = (values[1:, 1:] == values[1:, :-1]) & (values[1:, 1:] == values[:-1, 1:])
            few = len(np.unique(values)) <= _FEW_VALUES
            return bool(values.min() == 0 or values.max() == 255) and (few or flat.mean() >= _FLAT_SHARE)
    return False


def without_masks(folder: Path, files: list[Path], beside: Iterable[Path], given: Path | None) -> list[Path]:
    """So that masks are not taken for frames."""
    gone = {os.path.abspath(path) for path in beside}
    if given and Path(os.path.abspath(folder)) in (given := Path(os.path.abspath(given))).parents:
        gone |= {str(given), *map(str, subfolders(given).values() if given.is_dir() else ())}
    if not gone:
        return files
    return [p for p in files if os.path.abspath(p.parent) not in gone or not p.name.lower().endswith(IMAGE_SUFFIXES)]


def with_masks(table: ExampleTable, folders: Mapping[Path, Path]) -> ExampleTable:
    """`folders` are by the path of the video."""
    examples = []
    for example in table:
        video = _bare(example.video_source)
        if isinstance(video, Original) and (place := folders.get(Path(video.name))):
            example = with_whole(example, Annotated(video, place))
        examples.append(example)
    return annotated_table(table.name, Found(examples, [*table.skipped, *table.warnings]))


def _bare(video_source: VideoSource) -> VideoSource:
    found = whole(video_source)
    return found.video if isinstance(found, Annotated) else found


def with_masks_nearby(table: ExampleTable, path: Path, settings: DataSettings) -> ExampleTable:
    """For one video, or a part of a larger layout, whose masks lie outside the path that was given."""
    if not settings.reads_masks or settings.masks:
        return table
    found: dict[Path, Path] = {}
    if mirror := _mirrored(path):
        for video in (Path(example.video_source.name) for example in table):
            place = mirror / video.relative_to(path) if video != path else mirror
            if (place := place if video.is_dir() else place.with_suffix("")).is_dir():
                found[video] = place
    elif path.is_file():
        folders = [path.with_suffix(""), path.with_name(f"{path.stem}_masks")]
        masks = [file for folder in folders if folder.is_dir() for file in mask_files_in(folder)[:1]]
        found = folders_beside([path], masks, settings)
    if not found:
        return table
    say(f"{path}: using the masks in {next(iter(found.values())) if len(found) == 1 else mirror}.")
    return with_masks(table, found)


def _mirrored(path: Path) -> Path | None:
    """Annotations/480p/NAME for JPEGImages/480p/NAME."""
    path = Path(os.path.abspath(path))
    for frames in (path, *path.parents[:2]):
        if frames.name.lower() in map(str.lower, FRAMES_FOLDERS) and (pair := frames_and_masks(frames.parent)):
            return pair[1] / path.relative_to(frames)
    return None


def with_given_masks(table: ExampleTable, given: Path) -> ExampleTable:
    if not given.is_dir():
        other = " To predict from this one, give it as --mask." * given.is_file()
        raise ReelwrightError(f"{given}: is not a folder. Give --masks the folder that holds the masks.{other}")
    given = masks_within(given)
    videos = [(example.id, _bare(example.video_source)) for example in table]
    if not all(isinstance(video, VideoFile | FrameFolder | Still) for _, video in videos):
        raise UsageError(f"{table.name}: --masks is for video files and folders of frames. Leave it out.")
    found: dict[Path, Path] = {}
    for id_, video in videos:
        path = Path(video.name)
        if isinstance(video, Still):
            places = [place for place in [given / f"{path.stem}.png"] if place.is_file()]
        else:
            names = [id_, Path(os.path.abspath(path)).name]
            names = [os.path.splitext(name)[0] for name in names] if isinstance(video, VideoFile) else names
            places = [given / name for name in names if not os.path.isabs(name) and (given / name).is_dir()]
        found |= {path: places[0]} if places else {}
    paths = {Path(video.name) for _, video in videos}
    if not found and len(paths) == 1 and mask_files_in(given):
        found = {paths.pop(): given}
    if not found and table.has_masks():
        warn(f"{given}: has no masks for {table.name}, which keeps its own.")
    elif not found:
        raise ReelwrightError(
            f"{given}: has no masks for {table.name}. It needs a folder for each video that is named like it, such as "
            f"{Path(videos[0][1].name).stem}. For one video, it may hold the masks itself."
        )
    return with_masks(table, found)
