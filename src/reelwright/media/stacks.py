"""Reads TIFF stacks and animated WebP, of which FFmpeg reads one frame or none."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import IMAGEDESCRIPTION, PREFIXES, TiffImageFile

from reelwright.io.errors import VideoError
from reelwright.io.processes import heartbeat
from reelwright.media.container import Location, file_status, unreadable
from reelwright.media.images import (
    check_size,
    has_several_frames,
    image_pictures,
    image_values,
    open_image,
    tiff_pages,
    translate_errors,
)
from reelwright.media.open_reader import OpenReader
from reelwright.media.pictures import Pictures, PictureVideo

TIFF_SUFFIXES = (".tif", ".tiff")
ANIMATED_SUFFIXES = (".png", ".webp", *TIFF_SUFFIXES)
"""Only its content tells whether such a file is a picture or a video."""
_WEBP_FLAGS_OFFSET = 20
_WEBP_ANIMATION = 2
# ImageJ's and OME's descriptions give the lengths of a stack's axes in this form.
_AXIS_LENGTH = re.compile(r'(?m)(?:^|\s)(channels|slices|frames|images|Size[CZT])="?(\d{1,9})')


def is_animated(path: str | os.PathLike[str]) -> bool:
    """Return whether an image file holds a whole video. This reads only its header."""
    name = os.fspath(path)
    if not name.lower().endswith(ANIMATED_SUFFIXES):
        return False
    try:
        file_status(name)
        with translate_errors(name, "it"), open_image(name) as image:
            return has_several_frames(image)
    except VideoError:  # reported when it is read
        return False


def is_stack(location: Location) -> bool:
    """Return whether `open_stack` is to read the file, and not FFmpeg."""
    if location.inside:
        return False
    file_status(location.path)
    try:
        head = location.read(_WEBP_FLAGS_OFFSET + 1)
    except OSError:  # opening it as a video names the cause
        return False
    return head.startswith(tuple(PREFIXES)) or (head[8:16] == b"WEBPVP8X" and bool(head[-1] & _WEBP_ANIMATION))


def open_stack(location: Location) -> PictureVideo:
    return PictureVideo(location.name, stack_pictures(location), location.source_fps)


def stack_pictures(location: Location) -> Pictures:
    pages = _PageReader(location)
    pictures = image_pictures(location.name, len(pages.numbers), pages, pages.codec, location.value_range)
    return replace(pictures, seconds=pages.seconds)


class _PageReader(OpenReader[Image.Image]):
    """Reads pages from a file that it keeps open, since finding a page anew means walking over all those before it."""

    def __init__(self, location: Location) -> None:
        self._name = location.name
        self._path = str(Path(location.path).absolute())
        self._reset_cursor()
        self.seconds: NDArray[np.float64] | None = None
        with translate_errors(self._name, "it"):
            image = self._image()
            self.codec = str(image.format).lower()
            if isinstance(image, TiffImageFile):
                description = str(image.tag_v2.get(IMAGEDESCRIPTION, ""))
                self.numbers = list(tiff_pages(image))
                _require_one_axis(self._name, description, len(self.numbers))
            else:
                self.numbers = list(range(getattr(image, "n_frames", 1)))
                self.seconds = _frame_edges(image, len(self.numbers))

    def __del__(self) -> None:
        if self._cursor is not None:
            self._cursor.close()

    def _image(self) -> Image.Image:
        if self._cursor is None:
            self._cursor = open_image(self._path)
        return self._cursor

    def __call__(self, number: int) -> NDArray[Any]:
        with self._locked(), translate_errors(self._name, f"frame {number}"):
            image = self._image()
            image.seek(self.numbers[number])
            return image_values(check_size(image), lambda: np.memmap(self._path, np.uint8, "r"))


def _frame_edges(image: Image.Image, count: int) -> NDArray[np.float64] | None:
    """Return when each frame of an animation begins and the last ends, or None if a frame has no duration."""
    durations = []
    for number in range(count):
        heartbeat()
        image.seek(number)
        image.load()
        durations.append(image.info.get("duration", 0))
    return np.cumsum([0, *durations]) / 1000 if all(durations) else None


def _require_one_axis(name: str, description: str, pages: int) -> None:
    """Refuse a stack whose pages go through channels or depths as well as time, which would pass for flicker."""
    if not description.startswith("ImageJ=") and "<OME" not in description:
        return
    lengths = {axis: int(length) for axis, length in _AXIS_LENGTH.findall(description)}
    if (declared := lengths.pop("images", pages)) > pages:
        cause = f"declares {declared:,} images and lists {pages:,}, as a stack does that is cut short or over 4 GB"
        raise unreadable(name, cause, "Save it again as BigTIFF, or as a .npy array.")
    time = lengths.get("frames") or lengths.get("SizeT") or 1
    channels = lengths.get("channels", 1)
    if 1 < time < pages or (channels > 1 and pages > 1):
        axes = ", ".join(f"{axis} {length:,}" for axis, length in lengths.items() if length > 1)
        cause = f"is a hyperstack ({axes}), so its pages are not one frame after another"
        raise unreadable(name, cause, "Save one channel and one slice as a stack, or all of it as a .npy array.")
