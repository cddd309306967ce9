"""Finds a folder of frames beside a folder of masks, as in DAVIS and YouTube-VOS, with or without splits above."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.image_sets import choose_lists, merges_objects, read_image_set
from reelwright.data.sources.annotated.meta import read_meta
from reelwright.data.sources.annotated.video_source import Annotated, VideoListing
from reelwright.data.sources.annotated.voc import (
    VOC_FOLDERS,
    are_video_frames,
    image_splits,
    is_voc,
    require_frames,
    stable_id_masks,
)
from reelwright.data.sources.dataset import SPLIT_NAMES, Example, ExampleTable
from reelwright.data.sources.frames import FrameFolder, Still, frame_series
from reelwright.data.sources.names import is_image_name, is_video_name, subfolders, visible_entries
from reelwright.data.sources.paths import video_file
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.media.mask_files import list_mask_files
from reelwright.media.stacks import is_animated
from reelwright.media.video_source import OriginalSource

FRAMES_FOLDERS = ("JPEGImages", "frames", "images", "videos")
MASKS_FOLDERS = ("annotations", "masks", "instances", *VOC_FOLDERS)
_RESOLUTION = re.compile(r"[0-9]{3,4}p|full-resolution", re.IGNORECASE)
_CHILDREN_PROBED = 3
MASK_LAYOUTS_HELP = (
    "Masks are found in DAVIS and YouTube-VOS folders, in COCO and CVAT exports, in FEELVOS's records, in a folder "
    "NAME beside NAME.mp4, in masks/NAME beside frames/NAME, and in masks/x.png beside images/x.jpg. Otherwise give "
    "their folder with --masks."
)


@dataclass
class FoundExamples:
    examples: list[Example] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    benchmark: str | None = None

    def to_table(self, name: str) -> ExampleTable:
        table = ExampleTable.of(name, self.examples, self.problems)
        if not table:
            raise ReelwrightError(f"{name}: has no videos. {MASK_LAYOUTS_HELP}")
        table.benchmark = self.benchmark
        return table.using("davis_year", "davis_resolution", "encoding")


def _find_folders(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Asks for each spelling, as listing a folder of a million videos is slow."""
    spellings = [(name, name.lower(), name.capitalize(), name.upper()) for name in names]
    found = (next((folder / name for name in variants if os.path.isdir(folder / name)), None) for variants in spellings)
    return [path for path in found if path]


def _holds_images(folder: Path, levels: int = 3) -> bool:
    entries = visible_entries(folder)
    return any(is_image_name(entry.name) for entry in entries) or (
        levels > 0 and any(_holds_images(Path(entry.path), levels - 1) for entry in entries if entry.is_dir())
    )


def find_frames_and_masks(root: Path) -> tuple[Path, Path] | None:
    """Returns the two folders. The second must hold images, since a folder of annotations may also hold lists."""
    frames = _find_folders(root, FRAMES_FOLDERS)
    masks = next(filter(_holds_images, _find_folders(root, MASKS_FOLDERS)), None) if frames else None
    return (frames[0], masks) if masks else None


def find_in_folder(folder: Path, settings: DataConfig) -> FoundExamples | None:
    """Returns None for a folder that is laid out in some other way."""
    if pair := find_frames_and_masks(folder):
        return _find_in_root(folder, *pair, settings)
    children = subfolders(folder)
    require_frames(folder, children)
    likely = [*list(children)[:_CHILDREN_PROBED], *(name for name in children if name.lower() in SPLIT_NAMES)]
    if not any(find_frames_and_masks(children[name]) for name in likely):
        return None
    found = FoundExamples()
    long_ids = []
    for name, child in children.items():
        if not (pair := find_frames_and_masks(child)):
            cause = "is left out, as it has no folders of frames and of masks"
            remedy = "To use it, give it by itself."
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


def find_in_list(path: Path, settings: DataConfig) -> FoundExamples:
    """Finds the videos of one list of ImageSets that was given by itself."""
    parents = Path(os.path.abspath(path)).parents
    root = settings.root or Path(
        os.path.normpath(path.parent / (".." if parents[0].name.lower() == "imagesets" else "../.."))
    )
    if not (frames := _find_folders(root, FRAMES_FOLDERS)):
        raise ReelwrightError(f"{path}: there is no JPEGImages in {root}. Give the folder that holds it with --root.")
    if settings.davis_resolution is None and _RESOLUTION.fullmatch(parents[0].name):
        settings = settings.replace(davis_resolution=parents[0].name)
    pair = find_frames_and_masks(root) or (frames[0], root / "Annotations")
    frames_folder, masks = _choose_resolution(*pair, settings)
    found = _select_listed(
        _find_videos(frames_folder, masks, settings), frames_folder, {path: None}, settings, whole_dataset=False
    )
    return replace(found, benchmark=None) if "train" in path.stem.lower() else found


def _find_in_root(
    root: Path, frames: Path, masks: Path, settings: DataConfig, one_video: bool = False
) -> FoundExamples:
    frames, masks = _choose_resolution(frames, masks, settings)
    entries = visible_entries(frames)
    if _are_single_images(entries):
        exported = is_voc(masks) and are_video_frames([entry.name for entry in entries])
        if not (one_video or exported or frames.name.lower() == "frames"):
            return _find_stills(frames, masks, image_splits(root, settings) if is_voc(masks) else {})
        source = Annotated(FrameFolder(str(frames), settings.source_fps), stable_id_masks(masks))
        return FoundExamples([Example(Path(os.path.abspath(root)).name, (), None, None, source)])
    found = _find_videos(frames, masks, settings)
    if is_voc(masks):  # whose lists name frames, and not videos
        return found
    for image_sets in _find_folders(root, ("ImageSets",)):
        if lists := choose_lists(image_sets, frames.name, settings):
            return _select_listed(found, frames, lists, settings, whole_dataset=True)
    if (root / "meta.json").is_file() and (meta := read_meta(root / "meta.json")) is not None:
        _apply_meta(found, meta, root, frames)
    return found


def _are_single_images(entries: list[os.DirEntry[str]]) -> bool:
    if not entries or any(entry.is_dir() or is_video_name(entry.name) for entry in entries):
        return False
    return not is_animated(entries[0])


def _apply_meta(found: FoundExamples, meta: Mapping[str, VideoListing], root: Path, frames: Path) -> None:
    """Checks the videos that were found against YouTube-VOS's meta.json."""
    names = {example.id for example in found.examples}
    found.problems = [problem for problem in found.problems if Path(problem.path).name not in meta]
    found.problems += [_missing_video(frames / name, root / "meta.json") for name in meta if name not in names]
    found.examples = [_attach_listing(example, meta.get(example.id, VideoListing())) for example in found.examples]
    found.benchmark = None if SPLIT_NAMES.get(root.name.lower()) == "train" else "YouTube-VOS"


def _choose_resolution(frames: Path, masks: Path, settings: DataConfig) -> tuple[Path, Path]:
    available = [name for name in subfolders(frames) if _RESOLUTION.fullmatch(name)]
    if not available:
        return frames, masks
    name = settings.davis_resolution
    if name and name not in available:
        raise ReelwrightError(f"{frames}: has no {name}. Give --davis-resolution one of {', '.join(available)}.")
    if name is None:
        name = max(available, key=lambda resolution: ((masks / resolution).is_dir(), resolution == "480p"))
        if len(available) > 1:
            info(f"{frames}: using {name}. --davis-resolution chooses another.")
    return frames / name, masks / name


def _find_videos(frames: Path, masks: Path, settings: DataConfig) -> FoundExamples:
    found = FoundExamples()
    for relative, video in _walk_videos(frames, Path(), settings):
        source = Annotated(video, masks / relative) if (masks / relative).is_dir() else video
        split = SPLIT_NAMES.get(relative.parts[0].lower()) if len(relative.parts) > 1 else None
        found.examples.append(Example(relative.as_posix(), (), None, split, source))
    tops = {example.id.partition("/")[0] for example in found.examples}
    for name, folder in subfolders(masks).items() if masks.is_dir() else ():
        if name not in tops:
            cause = f"has masks, and {frames} has no video of that name"
            remedy = "Restore the video, or remove them."
            found.problems.append(Problem(str(folder), "missing-frames", cause, remedy))
    return found


def _walk_videos(frames: Path, relative: Path, settings: DataConfig) -> Iterator[tuple[Path, OriginalSource]]:
    for entry in visible_entries(frames / relative):
        if not entry.is_dir():
            if is_video_name(entry.name) or is_animated(entry):
                yield relative / Path(entry.name).stem, video_file(entry.path, settings)
        elif (
            len(relative.parts) < 2
            and not _holds_images(Path(entry.path), 0)
            and (below := list(_walk_videos(frames, relative / entry.name, settings)))
        ):
            yield from below
        else:
            yield relative / entry.name, FrameFolder(entry.path, settings.source_fps)


def _find_stills(images: Path, masks: Path, splits: Mapping[str, str]) -> FoundExamples:
    names = [entry.name for entry in visible_entries(images) if is_image_name(entry.name)]
    if len(names) > 1 and len(series := frame_series(names)) == 1 and re.search(r"\d", series[0][0]):
        info(f"{images}: each picture is an example of its own. If they are one video, name the folder frames.")
    stems = {Path(name).stem for name in names}
    by_stem = {
        path.stem if path.stem in stems else re.sub(r"(?i)[_.-]mask$", "", path.stem): path
        for path in list_mask_files(masks)
    }
    found = FoundExamples()
    for name in names:
        stem = Path(name).stem
        still = Still(str(images / name))
        source = Annotated(still, by_stem[stem]) if stem in by_stem else still
        found.examples.append(Example(stem, (), None, splits.get(stem), source))
    for path in (path for stem, path in by_stem.items() if stem not in stems):
        cause = f"is a mask, and {images} has no picture of that name"
        remedy = "Restore the picture, or remove it."
        found.problems.append(Problem(str(path), "missing-frames", cause, remedy))
    return found


def _select_listed(
    available: FoundExamples,
    frames: Path,
    lists: Mapping[Path, str | None],
    settings: DataConfig,
    whole_dataset: bool,
) -> FoundExamples:
    """Keeps the videos that the lists name. The others belong to another year or split of the benchmark."""
    by_name = {normalize("NFC", example.id): example for example in available.examples}
    found = FoundExamples(benchmark="DAVIS")
    splits: dict[str, set[str | None]] = {}
    first = next(iter(lists))
    if merged := merges_objects(first, settings):
        info(f"{first.parent}: as in DAVIS 2016, all the objects of a video count as one.")
    for path, split in lists.items():
        if not (listed := read_image_set(path, settings.encoding)):
            empty = Problem(str(path), "unlisted", "names no videos", "Write the name of a video on each line.")
            found.problems.append(replace(empty, severity="warning") if whole_dataset else empty)
        for name, named_frames in listed.items():
            if name in splits and (split is None or split in splits[name]):
                continue
            splits.setdefault(name, set()).add(split)
            if name in by_name:
                example = _attach_listing(by_name[name], VideoListing(path.name, named_frames, merged=merged))
                found.examples.append(replace(example, split=split))
            else:
                found.problems.append(_missing_video(frames / name, path))
    if whole_dataset and (others := [name for name in by_name if name not in splits]):
        cause = f"has {format_count(len(others), 'video')} that no list in {first.parent} names, such as {others[0]}"
        remedy = "Those are left out. To use one, add its name to a list."
        found.problems.append(Problem(str(frames), "unlisted", cause, remedy, "warning"))
    return found


def _attach_listing(example: Example, listed: VideoListing) -> Example:
    if isinstance(example.footage, Annotated):
        return replace(example, footage=replace(example.footage, listed=listed))
    return example


def _missing_video(folder: Path, listing: Path) -> Problem:
    cause = f"{listing} names this video, and there is no such folder"
    return Problem(str(folder), "missing", cause, "Restore the folder, or take its name off the list.")
