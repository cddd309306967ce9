"""Reads Pascal VOC's folders, which CVAT also exports: JPEGImages, SegmentationObject and SegmentationClass."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.image_sets import choose_lists, read_image_set
from reelwright.data.sources.names import is_video_name, visible_entries
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import info
from reelwright.media.mask_files import list_mask_files
from reelwright.media.mask_values import MaskImage

OBJECT_MASKS = "SegmentationObject"
CLASS_MASKS = "SegmentationClass"
VOC_FOLDERS = (OBJECT_MASKS, CLASS_MASKS)
_VIDEO_FRAME = re.compile(r"frame_[0-9]+\.[a-z]+", re.IGNORECASE)
_MASKS_SAMPLED = 32


def is_voc(masks: Path) -> bool:
    return masks.name.lower() in map(str.lower, VOC_FOLDERS)


def require_frames(folder: Path, subfolders: Collection[str]) -> None:
    """Refuses an export without its images, which would pass for a data set whose videos are masks."""
    only_masks = set(subfolders) - {"ImageSets"}
    if not only_masks or not only_masks <= set(VOC_FOLDERS):
        return
    if not any(is_video_name(entry.name) for entry in visible_entries(folder)):
        raise ReelwrightError(f"{folder}: holds masks and no frames. Give the video as the data, and this as --masks.")


def export_mask_folder(given: Path) -> Path:
    """Returns the folder of masks, also where a whole export is given for it."""
    return next((stable_id_masks(given / name) for name in VOC_FOLDERS if (given / name).is_dir()), given)


def are_video_frames(names: Sequence[str]) -> bool:
    """Recognises the names that CVAT gives a video's frames. Images that were uploaded as such keep their names."""
    return all(map(_VIDEO_FRAME.fullmatch, names))


def stable_id_masks(masks: Path) -> Path:
    """Prefers a video's class masks where they tell all its objects apart and its object masks change their ids.

    An export numbers the objects anew in each frame, so when one leaves, the next takes its id.
    """
    classes = masks.with_name(CLASS_MASKS)
    if masks.name != OBJECT_MASKS or not classes.is_dir():
        return masks
    files = list_mask_files(masks)
    classes_of: defaultdict[int, set[int]] = defaultdict(set)
    for path in files[:: -(-len(files) // _MASKS_SAMPLED) or 1]:
        pairs = _object_classes(path, classes / path.name)
        if len(set(pairs.values())) < len(pairs):
            return masks
        for id_, class_ in pairs.items():
            classes_of[id_].add(class_)
    if all(len(found) == 1 for found in classes_of.values()):
        return masks
    info(f"{masks}: its ids change from frame to frame, so the masks in {CLASS_MASKS} are used.")
    return classes


def _object_classes(objects: Path, classes: Path) -> dict[int, int]:
    """Maps each object's stored value to that of its class."""
    with suppress(VideoError):  # reported when it is packed
        ids, labels = (MaskImage.at(path).decode(str(path.parent)).values for path in (objects, classes))
        if ids.shape == labels.shape:
            values, indices = np.unique(ids, return_index=True)
            return {int(id_): int(labels.flat[index]) for id_, index in zip(values, indices, strict=True) if id_}
    return {}


def image_splits(root: Path, settings: DataConfig) -> dict[str, str]:
    """Returns each image's split by its name. Here the lists of ImageSets name images, and not videos."""
    splits: dict[str, str] = {}
    if (folder := root / "ImageSets" / "Segmentation").is_dir():
        for path, split in choose_lists(folder, None, settings).items():
            if split:
                splits = dict.fromkeys(read_image_set(path, settings.encoding), split) | splits
    return splits
