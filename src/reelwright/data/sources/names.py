"""Lists files, and reads labels, groups and splits from file names and stored values."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from reelwright.data.sources.dataset import SPLIT_NAMES, natural_sort_key
from reelwright.io.errors import ReelwrightError
from reelwright.media.pictures import IMAGE_SUFFIXES

VIDEO_SUFFIXES = tuple(
    ".3g2 .3gp .264 .265 .apng .asf .avi .dav .divx .dv .f4v .flv .gif .h264 .h265 .hevc .ivf .m2t .m2ts .m2v .m4v "
    ".mjpeg .mjpg .mkv .mod .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .tod .ts .vob .webm .wmv "
    ".y4m".split()
)

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")

_MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, ".npy")
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information"}
_WRITTEN_AS_A_FLOAT = re.compile(r"-?[0-9]{1,30}\.0+|-?[0-9]\.[0-9]{1,30}e\+[0-9]{2}")
_BOOLEANS = {"0": False, "1": True, "False": False, "True": True, "FALSE": False, "TRUE": True}
_UCF_NAME = re.compile(r"(?:^|[/\\])v_([^/\\]+_(?:g\d+(?=_c\d+)|\d\d(?=_\d\d(?:\.|$))))[^/\\]*$")
INVISIBLE = " \t\r\n\xa0\u200b\u202f\u3000\ufeff\u200e\u200f\u202a\u202c"


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_zarr_name(name: str) -> bool:
    return name.lower().rstrip("/\\").endswith(".zarr")


def is_gridded_name(name: str) -> bool:
    return name.lower().endswith(NETCDF_SUFFIXES) or is_zarr_name(name)


def is_media_name(name: str) -> bool:
    """Tells whether a file of this name can be an example by itself: a video, an image, .npy, NetCDF or Zarr."""
    return name.lower().endswith(_MEDIA_SUFFIXES) or is_gridded_name(name)


def visible_entries(folder: Path | str, only_folders: bool = False) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _SYSTEM_NAMES]
            kept = [entry for entry in kept if entry.is_dir()] if only_folders else kept
    except OSError as error:
        raise ReelwrightError(f"{folder}: cannot be listed ({error.strerror}). Check its permissions.") from error
    return sorted(kept, key=lambda entry: natural_sort_key(entry.name))


def subfolders(folder: Path) -> dict[str, Path]:
    return {entry.name: Path(entry.path) for entry in visible_entries(folder, only_folders=True)}


def list_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> list[Path]:
    """Lists the files at any depth, in natural order, without hidden and system files. A Zarr is one file."""
    real = folder.resolve()
    if real in ancestors:  # a link back to a folder that holds it
        return []
    return [
        path
        for entry in visible_entries(folder)
        for path in (
            list_files(Path(entry.path), ancestors | {real})
            if entry.is_dir() and not is_zarr_name(entry.name)
            else [Path(entry.path)]
        )
    ]


def ucf_group(path: str) -> str | None:
    """Returns the recording's name, from v_Biking_g03_c01.avi (UCF101) or v_biking_03_01.mpg (UCF11)."""
    found = _UCF_NAME.search(path) if "v_" in path else None
    return found[1] if found else None


def strip_invisible(text: str) -> str:
    return text.strip(INVISIBLE)


def decode_bytes(value: bytes | memoryview) -> str:
    """Decodes UTF-8 and escapes any other bytes, so that different names never become one."""
    return bytes(value).decode(errors="backslashreplace")


def as_name(value: Any) -> str:
    """Converts a label or a group to text, so that 1, 1.0 and "1.0" are all "1". A missing value gives no text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = strip_invisible(decode_bytes(value) if isinstance(value, bytes | memoryview) else str(value))
    if "." in text and _WRITTEN_AS_A_FLOAT.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return unicodedata.normalize("NFC", text)


def label_names(value: Any) -> tuple[str, ...]:
    """Converts one example's labels to text, and keeps repeats for `decode_labels`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(filter(None, map(as_name, value if isinstance(value, list | tuple | set) else [value])))


def decode_labels(rows: Sequence[tuple[str, ...]], names: Sequence[str] = ()) -> list[tuple[str, ...]]:
    """Decodes one-hot and multi-hot rows to the indices of their ones, or to `names`. Other rows lose their repeats."""
    distinct = set(rows)
    multi_hot = len(set(map(len, distinct))) == 1 and all(
        len(row) > 1 and set(row) <= _BOOLEANS.keys() for row in distinct
    )
    if multi_hot:
        found = {
            r: tuple(names[n] if names else str(n) for n, flag in enumerate(r) if _BOOLEANS[flag]) for r in distinct
        }
    else:
        found = {row: tuple(dict.fromkeys(row)) for row in distinct}
    return list(map(found.__getitem__, rows))


def as_split(value: Any, where: str) -> str | None:
    text = as_name(value)
    if text and text.lower() not in SPLIT_NAMES:
        raise ReelwrightError(f"{where}: the split is {text!r}. Write train, val or test.")
    return SPLIT_NAMES.get(text.lower())


def split_in_name(name: str) -> str | None:
    """Finds the split in a name such as train-00000-of-00010 or x_val. Returns None for no split, or for several."""
    found = {
        SPLIT_NAMES[word]
        for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
        if word in SPLIT_NAMES
    }
    return found.pop() if len(found) == 1 else None
