"""A folder of frames beside a folder of masks, as DAVIS and YouTube-VOS have them, with or without splits above."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from reelwright.config.settings import DataSettings
from reelwright.data.sources.annotated.image_sets import chosen_lists, merges_objects, read_image_set
from reelwright.data.sources.annotated.meta import read_meta
from reelwright.data.sources.annotated.table import Found
from reelwright.data.sources.annotated.video_source import Annotated, Listed
from reelwright.data.sources.annotated.voc import (
    VOC_FOLDERS,
    are_video_frames,
    is_voc,
    picture_splits,
    require_frames,
    steady_masks,
)
from reelwright.data.sources.dataset import SPLIT_NAMES, Example
from reelwright.data.sources.frames import FrameFolder, Still, frame_series
from reelwright.data.sources.names import is_video_name, visible_entries
from reelwright.data.sources.paths import video_file
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import count_text, say
from reelwright.media.mask_files import mask_files_in
from reelwright.media.pictures import IMAGE_SUFFIXES
from reelwright.media.stacks import is_animated
from reelwright.media.video_source import Original

FRAMES_FOLDERS = ("JPEGImages", "frames", "images", "videos")
MASKS_FOLDERS = ("annotations", "masks", "instances", *VOC_FOLDERS)
_RESOLUTION = re.compile(r"[0-9]{3,4}p|full-resolution", re.IGNORECASE)
_CHILDREN_TRIED = 3


def subfolders(folder: Path) -> dict[str, Path]:
    return {entry.name: Path(entry.path) for entry in visible_entries(folder, only_folders=True)}


def _named(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Asks for each spelling, as listing a folder of a million videos is slow."""
    spellings = [(name, name.lower(), name.capitalize(), name.upper()) for name in names]
    found = (next((folder / one for one in ways if os.path.isdir(folder / one)), None) for ways in spellings)
    return [path for path in found if path]


def _holds_pictures(folder: Path, levels: int = 3) -> bool:
    entries = visible_entries(folder)
    return any(entry.name.lower().endswith(IMAGE_SUFFIXES) for entry in entries) or (
        levels > 0 and any(_holds_pictures(Path(entry.path), levels - 1) for entry in entries if entry.is_dir())
    )


def frames_and_masks(root: Path) -> tuple[Path, Path] | None:
    """A classifier's data may have an annotations folder too, but of lists."""
    frames = _named(root, FRAMES_FOLDERS)
    masks = next(filter(_holds_pictures, _named(root, MASKS_FOLDERS)), None) if frames else None
    return (frames[0], masks) if masks else None


def find_in_folder(folder: Path, settings: DataSettings) -> Found | None:
    """None for a folder that is laid out in some other way."""
    if pair := frames_and_masks(folder):
        return _find_in_root(folder, *pair, settings)
    children = subfolders(folder)
    require_frames(folder, children)
    likely = [*list(children)[:_CHILDREN_TRIED], *(name for name in children if name.lower() in SPLIT_NAMES)]
    if not any(frames_and_masks(children[name]) for name in likely):
        return None
    found, long_ids = Found(), []
    for name, child in children.items():
        if not (pair := frames_and_masks(child)):
            cause, remedy = "is left out, as it has no folders of frames and of masks", "To use it, give it by itself."
            found.problems.append(Problem(str(child), "unlisted", cause, remedy, "warning"))
            continue
        split = SPLIT_NAMES.get(name.lower())
        part = _find_in_root(child, *pair, settings, one_video=split is None and len(children) > 1)
        found.examples += [replace(example, split=split or example.split) for example in part.examples]
        found.problems += part.problems
        found.benchmark = found.benchmark or part.benchmark
        long_ids += [f"{name}/{example.id}" for example in part.examples]
    if max(Counter(example.id for example in found.examples).values(), default=0) > 1:
        found.examples = [replace(example, id=id_) for example, id_ in zip(found.examples, long_ids, strict=True)]
    return found


def find_in_list(path: Path, settings: DataSettings) -> Found:
    """One list of ImageSets, given by itself."""
    above = Path(os.path.abspath(path)).parents
    root = settings.root or Path(
        os.path.normpath(path.parent / (".." if above[0].name.lower() == "imagesets" else "../.."))
    )
    if not (frames := _named(root, FRAMES_FOLDERS)):
        raise ReelwrightError(f"{path}: there is no JPEGImages in {root}. Give the folder that holds it with --root.")
    if settings.davis_resolution is None and _RESOLUTION.fullmatch(above[0].name):
        settings = replace(settings, davis_resolution=above[0].name)
    pair = frames_and_masks(root) or (frames[0], root / "Annotations")
    frames_folder, masks = _at_one_resolution(*pair, settings)
    found = _as_listed(_videos(frames_folder, masks, settings), frames_folder, {path: None}, settings, all_wanted=False)
    return replace(found, benchmark=None) if "train" in path.stem.lower() else found


def _find_in_root(root: Path, frames: Path, masks: Path, settings: DataSettings, one_video: bool = False) -> Found:
    frames, masks = _at_one_resolution(frames, masks, settings)
    entries = visible_entries(frames)
    if (
        entries
        and not any(entry.is_dir() or is_video_name(entry.name) for entry in entries)
        and not is_animated(entries[0])
    ):
        exported = is_voc(masks) and are_video_frames([entry.name for entry in entries])
        if not (one_video or exported or frames.name.lower() == "frames"):
            return _stills(frames, masks, picture_splits(root, settings) if is_voc(masks) else {})
        video_source = Annotated(FrameFolder(str(frames), settings.source_fps), steady_masks(masks))
        return Found([Example(Path(os.path.abspath(root)).name, (), None, None, video_source)])
    found = _videos(frames, masks, settings)
    if is_voc(masks):  # whose lists name frames, and not videos
        return found
    for image_sets in _named(root, ("ImageSets",)):
        if lists := chosen_lists(image_sets, frames.name, settings):
            return _as_listed(found, frames, lists, settings, all_wanted=True)
    if (root / "meta.json").is_file() and (meta := read_meta(root / "meta.json")) is not None:
        names = {example.id for example in found.examples}
        found.problems = [problem for problem in found.problems if Path(problem.path).name not in meta]
        found.problems += [_missing(frames / name, root / "meta.json") for name in meta if name not in names]
        found.examples = [_with_listed(example, meta.get(example.id, Listed())) for example in found.examples]
        found.benchmark = None if SPLIT_NAMES.get(root.name.lower()) == "train" else "YouTube-VOS"
    return found


def _at_one_resolution(frames: Path, masks: Path, settings: DataSettings) -> tuple[Path, Path]:
    there = [name for name in subfolders(frames) if _RESOLUTION.fullmatch(name)]
    if not there:
        return frames, masks
    if (name := settings.davis_resolution) and name not in there:
        raise ReelwrightError(f"{frames}: has no {name}. Give --davis-resolution one of {', '.join(there)}.")
    if name is None:
        name = max(there, key=lambda one: ((masks / one).is_dir(), one == "480p"))
        if len(there) > 1:
            say(f"{frames}: using {name}. --davis-resolution chooses another.")
    return frames / name, masks / name


def _videos(frames: Path, masks: Path, settings: DataSettings) -> Found:
    found = Found()
    for place, video in _footage_below(frames, Path(), settings):
        video_source = Annotated(video, masks / place) if (masks / place).is_dir() else video
        split = SPLIT_NAMES.get(place.parts[0].lower()) if len(place.parts) > 1 else None
        found.examples.append(Example(place.as_posix(), (), None, split, video_source))
    tops = {example.id.partition("/")[0] for example in found.examples}
    for name, folder in subfolders(masks).items() if masks.is_dir() else ():
        if name not in tops:
            cause, remedy = f"has masks, and {frames} has no video of that name", "Restore the video, or remove them."
            found.problems.append(Problem(str(folder), "missing-frames", cause, remedy))
    return found


def _footage_below(frames: Path, place: Path, settings: DataSettings) -> Iterator[tuple[Path, Original]]:
    for entry in visible_entries(frames / place):
        if not entry.is_dir():
            if is_video_name(entry.name) or is_animated(entry):
                yield place / Path(entry.name).stem, video_file(entry.path, settings)
        elif (
            len(place.parts) < 2
            and not _holds_pictures(Path(entry.path), 0)
            and (below := list(_footage_below(frames, place / entry.name, settings)))
        ):
            yield from below
        else:
            yield place / entry.name, FrameFolder(entry.path, settings.source_fps)


def _stills(images: Path, masks: Path, splits: Mapping[str, str]) -> Found:
    names = [entry.name for entry in visible_entries(images) if entry.name.lower().endswith(IMAGE_SUFFIXES)]
    if len(names) > 1 and len(series := frame_series(names)) == 1 and re.search(r"\d", series[0][0]):
        say(f"{images}: each picture is an example of its own. If they are one video, name the folder frames.")
    stems = {Path(name).stem for name in names}
    by_stem = {
        path.stem if path.stem in stems else re.sub(r"(?i)[_.-]mask$", "", path.stem): path
        for path in mask_files_in(masks)
    }
    found = Found()
    for name in names:
        stem = Path(name).stem
        still = Still(str(images / name))
        video_source = Annotated(still, by_stem[stem]) if stem in by_stem else still
        found.examples.append(Example(stem, (), None, splits.get(stem), video_source))
    for path in (path for stem, path in by_stem.items() if stem not in stems):
        cause, remedy = f"is a mask, and {images} has no picture of that name", "Restore the picture, or remove it."
        found.problems.append(Problem(str(path), "missing-frames", cause, remedy))
    return found


def _as_listed(
    there: Found, frames: Path, lists: Mapping[Path, str | None], settings: DataSettings, all_wanted: bool
) -> Found:
    """A video that no list names belongs to another year or split, and using it would change the benchmark."""
    by_name, found = {normalize("NFC", example.id): example for example in there.examples}, Found(benchmark="DAVIS")
    splits: dict[str, set[str | None]] = {}
    if merged := merges_objects(first := next(iter(lists)), settings):
        say(f"{first.parent}: as in DAVIS 2016, all the objects of a video count as one.")
    for path, split in lists.items():
        if not (listed := read_image_set(path, settings.encoding)):
            empty = Problem(str(path), "unlisted", "names no videos", "Write the name of a video on each line.")
            found.problems.append(replace(empty, severity="warning") if all_wanted else empty)
        for name, named_frames in listed.items():
            if name in splits and (split is None or split in splits[name]):
                continue
            splits.setdefault(name, set()).add(split)
            if name in by_name:
                example = _with_listed(by_name[name], Listed(path.name, named_frames, merged=merged))
                found.examples.append(replace(example, split=split))
            else:
                found.problems.append(_missing(frames / name, path))
    if all_wanted and (others := [name for name in by_name if name not in splits]):
        cause = f"has {count_text(len(others), 'video')} that no list in {first.parent} names, such as {others[0]}"
        remedy = "Those are left out. To use one, add its name to a list."
        found.problems.append(Problem(str(frames), "unlisted", cause, remedy, "warning"))
    return found


def _with_listed(example: Example, listed: Listed) -> Example:
    if isinstance(example.video_source, Annotated):
        return replace(example, video_source=replace(example.video_source, listed=listed))
    return example


def _missing(folder: Path, listing: Path) -> Problem:
    cause = f"{listing} names this video, and there is no such folder"
    return Problem(str(folder), "missing", cause, "Restore the folder, or take its name off the list.")
