"""Gives masks to videos that were found without them: from a folder beside each, or from --masks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.layouts import FRAMES_FOLDERS, MASKS_FOLDERS, find_frames_and_masks
from reelwright.data.sources.annotated.video_source import Annotated, base_source
from reelwright.data.sources.annotated.voc import export_mask_folder
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.frames import FrameFolder, Still
from reelwright.data.sources.names import is_image_name, subfolders
from reelwright.io.errors import ReelwrightError, UsageError, VideoError
from reelwright.io.progress import info, warn
from reelwright.media.mask_files import list_mask_files
from reelwright.media.mask_values import MaskImage
from reelwright.media.video_source import VideoFile, VideoSource

_FEW_VALUES = 32
_FLAT_SHARE = 0.7
_FOLDERS_PROBED = 3


def find_mask_folders(videos: Sequence[Path], files: Sequence[Path], settings: DataConfig) -> dict[Path, Path]:
    """Maps each video that has a folder of masks beside it to that folder."""
    folders = {os.path.dirname(path) for path in files}
    found = {}
    for video in videos:
        stem = os.path.splitext(video)[0]
        names = [stem, f"{stem}_masks"]
        if len(videos) == 1:
            names += [os.path.join(os.path.dirname(video), name) for name in MASKS_FOLDERS]
        if name := next((name for name in names if name in folders and list_mask_files(Path(name))), None):
            found[video] = Path(name)
    # Frames are often extracted into just such a folder.
    probed = list(found.values())[:_FOLDERS_PROBED]
    return found if settings.needs.masks == "required" or any(map(_looks_like_masks, probed)) else {}


def _looks_like_masks(folder: Path) -> bool:
    """Looks for few values, or for the large flat areas of black or white in a smoothed mask. A photo has neither."""
    files = list_mask_files(folder)
    for path in (files[len(files) // 2], files[0]):
        with suppress(VideoError):
            values = MaskImage.at(path).decode(str(folder)).values
            flat = (values[1:, 1:] == values[1:, :-1]) & (values[1:, 1:] == values[:-1, 1:])
            few = len(np.unique(values)) <= _FEW_VALUES
            return bool(values.min() == 0 or values.max() == 255) and (few or flat.mean() >= _FLAT_SHARE)
    return False


def exclude_masks(folder: Path, files: list[Path], beside: Iterable[Path], given: Path | None) -> list[Path]:
    """Drops the mask images, so that they are not taken for frames."""
    mask_folders = {os.path.abspath(path) for path in beside}
    given = Path(os.path.abspath(given)) if given else None
    if given and Path(os.path.abspath(folder)) in given.parents:
        mask_folders |= {str(given), *map(str, subfolders(given).values() if given.is_dir() else ())}
    if not mask_folders:
        return files
    return [p for p in files if os.path.abspath(p.parent) not in mask_folders or not is_image_name(p.name)]


def attach_masks(table: ExampleTable, folders: Mapping[Path, Path]) -> ExampleTable:
    """Gives each video the masks that `folders` has for its path."""

    def attach(recording: VideoSource) -> VideoSource:
        mask_path = folders.get(Path(recording.name))
        return Annotated(base_source(recording), mask_path) if mask_path else recording

    table.map_recordings(attach)
    table.make_sources()
    table.benchmark = None  # whose own masks these are not
    return table


def attach_nearby_masks(table: ExampleTable, path: Path, settings: DataConfig) -> ExampleTable:
    """Finds masks outside the given path, which may be one video or a part of a larger layout."""
    if not settings.reads_masks or settings.masks:
        return table
    found: dict[Path, Path] = {}
    if mirror := _parallel_mask_folder(path):
        for video in (Path(example.footage.name) for example in table):
            mask_path = mirror / video.relative_to(path) if video != path else mirror
            mask_path = mask_path if video.is_dir() else mask_path.with_suffix("")
            if mask_path.is_dir():
                found[video] = mask_path
    elif path.is_file():
        folders = [path.with_suffix(""), path.with_name(f"{path.stem}_masks")]
        masks = [file for folder in folders if folder.is_dir() for file in list_mask_files(folder)[:1]]
        found = find_mask_folders([path], masks, settings)
    if not found:
        return table
    info(f"{path}: using the masks in {next(iter(found.values())) if len(found) == 1 else mirror}.")
    return attach_masks(table, found)


def _parallel_mask_folder(path: Path) -> Path | None:
    """Returns Annotations/480p/NAME for JPEGImages/480p/NAME."""
    path = Path(os.path.abspath(path))
    for frames in (path, *path.parents[:2]):
        if frames.name.lower() in map(str.lower, FRAMES_FOLDERS) and (pair := find_frames_and_masks(frames.parent)):
            return pair[1] / path.relative_to(frames)
    return None


def attach_given_masks(table: ExampleTable, given: Path) -> ExampleTable:
    if not given.is_dir():
        other = " To predict from this one, give it as --mask." if given.is_file() else ""
        if given.suffix.lower() in (".json", ".xml"):
            other = " Give an export as the data, with --root for the folder of its videos."
        raise ReelwrightError(f"{given}: is not a folder. Give --masks the folder that holds the masks.{other}")
    given = export_mask_folder(given)
    videos = [(example.id, base_source(example.footage)) for example in table]
    if not all(isinstance(video, VideoFile | FrameFolder | Still) for _, video in videos):
        raise UsageError(f"{table.name}: --masks is for video files and folders of frames. Leave it out.")
    found = {Path(video.name): mask_path for id_, video in videos if (mask_path := _find_masks(given, id_, video))}
    paths = {Path(video.name) for _, video in videos}
    if not found and len(paths) == 1 and list_mask_files(given):
        found = {paths.pop(): given}
    if not found and table.has_masks():
        warn(f"{given}: has no masks for {table.name}, which keeps its own.")
    elif not found:
        raise ReelwrightError(
            f"{given}: has no masks for {table.name}. It needs a folder for each video that is named like it, such as "
            f"{Path(videos[0][1].name).stem}. For one video, it may hold the masks itself."
        )
    return attach_masks(table, found)


def _find_masks(folder: Path, id_: str, video: VideoSource) -> Path | None:
    """Returns the subfolder that is named after the video, or the one mask of a still."""
    if isinstance(video, Still):
        mask = folder / f"{Path(video.name).stem}.png"
        return mask if mask.is_file() else None
    names = [id_, Path(os.path.abspath(video.name)).name]
    if isinstance(video, VideoFile):
        names = [os.path.splitext(name)[0] for name in names]
    return next((folder / name for name in names if not os.path.isabs(name) and (folder / name).is_dir()), None)
