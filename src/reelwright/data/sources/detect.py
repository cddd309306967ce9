"""Detects which kind of data a path holds, and reads it."""

import functools
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.image_sets import is_image_set
from reelwright.data.sources.annotated.layouts import find_in_folder, find_in_list
from reelwright.data.sources.annotated.mask_255 import apply_mask_255
from reelwright.data.sources.annotated.mask_folders import (
    attach_given_masks,
    attach_masks,
    attach_nearby_masks,
    exclude_masks,
    find_mask_folders,
)
from reelwright.data.sources.annotated.shape_exports import open_shape_file, open_shape_folder
from reelwright.data.sources.arrays.gridded.examples import open_gridded_rows, read_gridded_paths
from reelwright.data.sources.arrays.gridded.files import is_gridded_path
from reelwright.data.sources.arrays.named import ARRAY_SUFFIXES, read_array_file
from reelwright.data.sources.arrays.objects import read_object
from reelwright.data.sources.arrays.stores import HDF5_MAGIC, NPY_MAGIC
from reelwright.data.sources.dataset import Example, ExampleTable, natural_sort_key
from reelwright.data.sources.earlier_outputs import exclude_outputs, find_outputs
from reelwright.data.sources.exports.examples import open_export
from reelwright.data.sources.exports.folders import open_label_files
from reelwright.data.sources.folders import read_class_folders, read_unlabelled_folder, video_files
from reelwright.data.sources.lists.examples import read_label_list
from reelwright.data.sources.lists.official import is_official_list, read_official_folder, read_official_lists
from reelwright.data.sources.lists.sheet import LIST_SUFFIXES
from reelwright.data.sources.mnist import built_in_name, read_built_in
from reelwright.data.sources.names import is_video_name, list_files
from reelwright.data.sources.paths import video_file
from reelwright.data.sources.records.examples import is_record_name, read_record_files, shard_pattern
from reelwright.data.sources.records.lmdb_file import starts_like_lmdb
from reelwright.data.sources.records.tfrecord import starts_with_a_record
from reelwright.data.sources.records.vmz import DATA_FILE, read_vmz_database
from reelwright.data.sources.remote import has_url, open_remote
from reelwright.data.sources.value_ranges import set_array_range, set_image_range
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import info, warn
from reelwright.media.container import file_status

FileKind = Literal["video", "list", "records", "lmdb", "arrays"]
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")


def open_source(data: Any, settings: DataConfig, labelled: bool = True) -> ExampleTable:
    """Reads a path, a URL or a Python object. Unless `labelled`, the names of subfolders do not matter."""
    if has_url(data, settings):
        return open_remote(data, settings, functools.partial(open_source, labelled=labelled))
    if built_in_name(data):
        table = read_built_in(data, settings)
    elif isinstance(data, str | os.PathLike):
        table = _open_path(Path(data).expanduser(), settings, labelled)
    else:
        table = read_object(data, settings)
    table = open_gridded_rows(table, settings)
    if settings.masks is not None and settings.reads_masks:
        table = attach_given_masks(table, settings.masks).using("masks")
    apply_mask_255(table, settings)
    if not settings.needs.raw_arrays:  # which keeps an array's own units
        set_array_range(table, settings)
    set_image_range(table, settings)
    table.opened_with = settings
    return table


def open_shards(files: Sequence[Path], settings: DataConfig) -> ExampleTable:
    """Reads the files that a shell gives for train-* as one data set, so that they share a range of values."""
    table = read_record_files(f"{files[0]} and {len(files) - 1:,} more", files, settings, require_all_shards=False)
    set_image_range(table, settings)
    table.opened_with = settings
    return table


def file_kind(path: Path) -> FileKind:
    """Detects the kind from the file's name, or else from its first bytes."""
    name = path.name.lower()
    by_name: dict[FileKind, bool] = {
        "video": is_video_name(name),
        "list": name.endswith((*LIST_SUFFIXES, ".xls")),
        "arrays": name.endswith(ARRAY_SUFFIXES),
        "records": is_record_name(name),
        "lmdb": name.endswith((".mdb", ".lmdb")),
    }
    if any(by_name.values()):
        return next(kind for kind in by_name if by_name[kind])
    try:
        file_status(str(path))
        with path.open("rb") as file:
            head = file.read(4096)
    except (OSError, VideoError):
        return "video"  # whose reader names the cause
    if starts_with_a_record(head):
        return "records"
    if starts_like_lmdb(head):
        return "lmdb"
    if head.startswith((NPY_MAGIC, HDF5_MAGIC)):
        return "arrays"
    return "list" if head and (b"\0" not in head or head.startswith((*_UTF16_BOMS, b"PK", b"PAR1"))) else "video"


def matching_shards(path: Path) -> list[Path]:
    found = glob.glob(shard_pattern(str(path)))
    return [Path(name) for name in sorted(found, key=natural_sort_key) if file_kind(Path(name)) == "records"]


def _open_path(path: Path, settings: DataConfig, labelled: bool) -> ExampleTable:
    name = str(path)
    if is_gridded_path(path) and path.exists():
        return read_gridded_paths([path], settings)
    if path.is_dir():
        return _open_folder(path, settings, labelled)
    if not path.exists():
        if shards := matching_shards(path):
            names_all = not re.search(r"\d[*?]|[*?]\d", path.name)
            return read_record_files(name, shards, settings, require_all_shards=names_all)
        raise ReelwrightError(f"{path}: there is no such file or folder. Check the path.")
    match file_kind(path):
        case "records":
            return read_record_files(name, [path], settings, require_all_shards=False)
        case "lmdb":
            return read_vmz_database(path, settings)
        case "arrays":
            return read_array_file(path, settings)
        case "list" if is_image_set(path):
            return find_in_list(path, settings).to_table(name).using("root")
        case "list" if is_official_list(path):
            return read_official_lists(name, [path], settings)
        case "list" if (drawn := open_shape_file(path, settings)) is not None:
            return drawn
        case "list":
            found = open_label_files(path, [path], settings)
            found = open_export(path, settings) if found is None else found
            return (read_label_list(path, settings) if found is None else found).using("encoding")
    table = ExampleTable.of(name, [Example(path.name, (), None, None, video_file(name, settings))])
    return attach_nearby_masks(table, path, settings) if labelled else table


def _open_folder(folder: Path, settings: DataConfig, labelled: bool) -> ExampleTable:
    if (folder / DATA_FILE).is_file():
        return read_vmz_database(folder, settings)
    if found := find_in_folder(folder, settings):
        return found.to_table(str(folder))
    files = list_files(folder)
    outputs = find_outputs(folder, files)
    videos = [path for path in video_files(files) if path not in outputs]
    if labelled and (lists := [path for path in files if is_official_list(path)]):
        return read_official_folder(folder, lists, _infer_root(videos, settings)).using("official_split")
    if labelled and (annotated := open_label_files(folder, files, settings)) is not None:
        return annotated
    if records := _find_records(folder, files, videos, labelled):
        return read_record_files(str(folder), records, settings, require_all_shards=True)
    mask_folders = find_mask_folders(videos, files, settings)
    # An overlay lies beside the masks that `predict` wrote, and its COCO file names the footage itself.
    overlays = find_outputs(folder, list(mask_folders), even_alone=True)
    if mask_folders.keys() <= overlays and (labelled or not videos):
        own = [path for path in files if path not in outputs]
        if (drawn := open_shape_folder(folder, own, settings)) is not None:
            return drawn
    files = exclude_outputs(folder, exclude_masks(folder, files, mask_folders.values(), settings.masks), outputs)
    table = (read_class_folders if labelled else read_unlabelled_folder)(folder, files, settings)
    if mask_folders:
        if settings.needs.masks == "detected" and table.classes[1:]:
            first = min(mask_folders.values())
            info(f"{folder}: folders such as {first} are read as masks. --task classify ignores them.")
        return attach_masks(table, mask_folders)
    return attach_nearby_masks(table, folder, settings) if labelled else table


def _find_records(folder: Path, files: Sequence[Path], videos: Sequence[Path], labelled: bool) -> list[Path]:
    """Returns the record files, unless the videos outnumber them."""
    records = [path for path in files if is_record_name(path.name)]
    if not videos and not records:
        records = [path for path in files if not path.suffix and file_kind(path) == "records"]
    if len(records) < len(videos):
        return []
    if videos:
        _require_only_previews(folder, records[0], videos, labelled)
    return records


def _require_only_previews(folder: Path, record: Path, videos: Sequence[Path], labelled: bool) -> None:
    """Allows videos beside records to be ignored only where they cannot be the data that is meant."""
    if not labelled or len({video.parent for video in videos}) > 1:
        raise ReelwrightError(
            f"{folder}: holds both records, such as {record}, and videos, such as {videos[0]}. Give the files that "
            "you mean, or put each kind into a folder of its own."
        )
    warn(f"{folder}: its records are read, and not its video files, which are in no class folders: {videos[0]}.")


def _infer_root(videos: Sequence[Path], settings: DataConfig) -> DataConfig:
    """Infers --root for a download that holds both the official lists and the class folders."""
    roots = {path.parent.parent for path in videos}
    return settings.replace(root=roots.pop()) if len(roots) == 1 and settings.root is None else settings
