"""Decodes image files, and brings those with more than 8 bits a sample into one range for their whole video."""

import io
import itertools
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from reelwright.io.errors import Problem, video_error
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.io.processes import heartbeat
from reelwright.media.container import unreadable
from reelwright.media.conversion import Pixels
from reelwright.media.pictures import Pictures, as_rgb
from reelwright.media.value_range import Extremes, ValueRange, is_float_range, warn_if_clipped

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
_PNG_DEPTH_OFFSET = 24
_SUBFILE_TYPE_TAG = 254
_REDUCED_RESOLUTION = 1
RANGE_SAMPLE_FRAMES = 256
"""A video's value range is estimated from this many frames."""


@contextmanager
def translate_errors(name: str, label: str) -> Iterator[None]:
    """Turn Pillow's errors into VideoErrors. It wraps a whole block, as Pillow decodes on the first use of pixels."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except UnidentifiedImageError as error:
        raise video_error(name, "damaged", f"{label} is not a picture") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error, Image.DecompressionBombError) as error:
        raise video_error(name, "damaged", f"{label} does not decode ({error})") from error


def open_image(file: BinaryIO | str) -> Image.Image:
    return check_size(Image.open(file, formats=_FORMATS))


def check_size(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_FRAME_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_FRAME_PIXELS:,} pixels")
    return image


def tiff_pages(image: TiffImageFile) -> Iterator[int]:
    """Yield the page numbers, skipping thumbnails, which not every writer marks as such."""
    largest = 0
    for page in itertools.count():
        try:
            image.seek(page)
        except EOFError:
            return
        heartbeat()
        pixels = image.width * image.height
        largest = max(largest, pixels)
        if not image.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & _REDUCED_RESOLUTION and 4 * pixels > largest:
            yield page


def has_several_frames(image: Image.Image) -> bool:
    """Return whether it is a stack or an animation. A JPEG's previews and depth maps do not count."""
    if isinstance(image, TiffImageFile):
        pages = list(itertools.islice(tiff_pages(image), 2))
        image.seek(pages[0] if pages else 0)
        return len(pages) > 1
    return image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False)


@contextmanager
def open_single_image(data: bytes | memoryview, name: str, label: str) -> Iterator[Image.Image]:
    """Open a file that must hold exactly one picture."""
    with translate_errors(name, label):
        image = open_image(io.BytesIO(data))
        if has_several_frames(image):
            remedy = "Save each in a file of its own. If the file is a whole video, give it as one."
            raise unreadable(name, f"{label} holds several pictures, where one is needed", remedy)
        yield image


def decode_image(data: bytes | memoryview, name: str, label: str) -> NDArray[Any]:
    with open_single_image(data, name, label) as image:
        return image_values(image, lambda: np.frombuffer(data, np.uint8))


def image_values(image: Image.Image, encoded: Callable[[], NDArray[np.uint8]]) -> NDArray[Any]:
    """Return upright (H, W, C) values: uint8 RGB, or deeper numbers as stored. `encoded` gives the file's bytes."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(ImageOps.exif_transpose(image))[..., None]
    if isinstance(image, TiffImageFile):
        deep = np.max(image.tag_v2.get(BITSPERSAMPLE, 1)) > 8
    else:
        deep = image.format == "PNG" and encoded()[_PNG_DEPTH_OFFSET] > 8
    if deep:
        return _decode_16bit_colour(encoded(), image.tell())
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def _decode_16bit_colour(encoded: NDArray[np.uint8], page: int) -> NDArray[Any]:
    """Decode 16-bit colour with OpenCV, as Pillow keeps only the high byte."""
    import cv2

    try:
        found, pages = cv2.imdecodemulti(encoded, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, range=(page, page + 1))
    except cv2.error as error:
        raise ValueError(error.err) from error
    if not found:
        raise ValueError("its 16-bit colours cannot be read")
    return pages[0][..., ::-1]


def update_extremes(extremes: Extremes, pictures: Pictures, max_frames: int) -> None:
    """Update `extremes` from frames spread evenly over an image sequence, unless the frames are 8-bit."""
    if pictures.stored is None or pictures.codec in ("jpg", "jpeg", "bmp", "webp"):
        return
    for number in np.linspace(0, pictures.count - 1, min(pictures.count, max_frames)).round().astype(int).tolist():
        heartbeat()
        if (values := pictures.stored(number)).dtype == np.uint8:
            return
        extremes.update(values)


def image_pictures(
    name: str,
    count: int,
    stored: Callable[[int], NDArray[Any]],
    codec: str,
    value_range: ValueRange | None,
    notes: Sequence[Problem] = (),
) -> Pictures:
    """Wrap a reader of raw images. With no `value_range`, those of more than 8 bits get one from the video itself."""
    all_warnings = list(notes)
    unscaled = Pictures(count, stored, codec, all_warnings, stored=stored)
    return replace(unscaled, read=_RangeScaler(name, unscaled, value_range, all_warnings))


@dataclass
class _RangeScaler:
    """Scales frames to 8 bits. It is a class and no closure, so that an open video can be pickled."""

    name: str
    unscaled: Pictures
    value_range: ValueRange | None
    warnings: list[Problem]

    def __call__(self, number: int) -> Pixels:
        values = self.unscaled.read(number)
        if values.dtype == np.uint8:
            return values
        if self.value_range is None or (is_float_range(self.value_range) and values.dtype.kind == "u"):
            self.value_range = self._estimate_range(values)
        warn_if_clipped(self.name, values, self.value_range, self.warnings)
        return as_rgb(values, self.value_range, self.name)

    def _estimate_range(self, first: NDArray[Any]) -> ValueRange:
        extremes = Extremes(of_images=True)
        extremes.update(first)
        update_extremes(extremes, self.unscaled, RANGE_SAMPLE_FRAMES)
        black, white = extremes.infer_range()
        cause = f"its values from {black:g} to {white:g} are scaled to 8 bits"
        self.warnings.append(Problem(self.name, "bit-depth", cause, "--value-range sets others.", "warning"))
        return black, white
