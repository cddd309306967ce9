"""Decodes image files, and brings those with more than 8 bits a sample into one range for their whole video."""

import io
import itertools
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from reelwright.io.errors import Problem, fault
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.io.processes import heartbeat
from reelwright.media.container import unreadable
from reelwright.media.picture import Pixels
from reelwright.media.pictures import Pictures, as_rgb
from reelwright.media.value_range import Extremes, ValueRange, is_for_floats, note_clipping

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
_PNG_DEPTH_OFFSET = 24
_SUBFILE_TYPE_TAG = 254
_REDUCED_RESOLUTION = 1
FRAMES_SAMPLED = 256
"""How many frames a range of values is judged by."""


@contextmanager
def naming_faults(name: str, which: str) -> Iterator[None]:
    """Pillow decodes when it is first asked for pixels, so the faults of a whole block are named."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except UnidentifiedImageError as error:
        raise fault(name, "damaged", f"{which} is not a picture") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error, Image.DecompressionBombError) as error:
        raise fault(name, "damaged", f"{which} does not decode ({error})") from error


def open_image(file: BinaryIO | str) -> Image.Image:
    return within_limit(Image.open(file, formats=_FORMATS))


def within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_FRAME_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_FRAME_PIXELS:,} pixels")
    return image


def tiff_pages(image: TiffImageFile) -> Iterator[int]:
    """The numbers of its pages, without the thumbnails, which not every writer marks as such."""
    largest = 0
    for page in itertools.count():
        try:
            image.seek(page)
        except EOFError:
            return
        heartbeat()
        largest = max(largest, pixels := image.width * image.height)
        if not image.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & _REDUCED_RESOLUTION and 4 * pixels > largest:
            yield page


def has_several_frames(image: Image.Image) -> bool:
    """A JPEG's further pictures are previews and depth maps, and do not count."""
    if isinstance(image, TiffImageFile):
        pages = list(itertools.islice(tiff_pages(image), 2))
        image.seek(pages[0] if pages else 0)
        return len(pages) > 1
    return image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False)


@contextmanager
def opened_image(data: bytes | memoryview, name: str, which: str) -> Iterator[Image.Image]:
    """For a file that is to hold one picture."""
    with naming_faults(name, which):
        image = open_image(io.BytesIO(data))
        if has_several_frames(image):
            remedy = "Save each in a file of its own. If the file is a whole video, give it as one."
            raise unreadable(name, f"{which} holds several pictures, where one is needed", remedy)
        yield image


def decode_image(data: bytes | memoryview, name: str, which: str) -> NDArray[Any]:
    with opened_image(data, name, which) as image:
        return image_values(image, lambda: np.frombuffer(data, np.uint8))


def image_values(image: Image.Image, encoded: Callable[[], NDArray[np.uint8]]) -> NDArray[Any]:
    """Upright (H, W, C): RGB bytes, or deeper numbers as they are stored. `encoded` gives the file's bytes."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(ImageOps.exif_transpose(image))[..., None]
    if isinstance(image, TiffImageFile):
        deep = np.max(image.tag_v2.get(BITSPERSAMPLE, 1)) > 8
    else:
        deep = image.format == "PNG" and encoded()[_PNG_DEPTH_OFFSET] > 8
    if deep:
        return _deep_colours(encoded(), image.tell())
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def _deep_colours(encoded: NDArray[np.uint8], page: int) -> NDArray[Any]:
    """Pillow keeps only the high byte of a 16-bit colour."""
    import cv2

    try:
        found, pages = cv2.imdecodemulti(encoded, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, range=(page, page + 1))
    except cv2.error as error:
        raise ValueError(error.err) from error
    if not found:
        raise ValueError("its 16-bit colours cannot be read")
    return pages[0][..., ::-1]


def see_deep_frames(extremes: Extremes, pictures: Pictures, most: int) -> None:
    """Looks at frames that are spread over a video of image files, unless they are bytes."""
    if pictures.stored is None or pictures.codec in ("jpg", "jpeg", "bmp", "webp"):
        return
    for number in np.linspace(0, pictures.count - 1, min(pictures.count, most)).round().astype(int).tolist():
        heartbeat()
        if (values := pictures.stored(number)).dtype == np.uint8:
            return
        extremes.see(values)


def image_pictures(
    name: str,
    count: int,
    stored: Callable[[int], NDArray[Any]],
    codec: str,
    value_range: ValueRange | None,
    notes: Sequence[Problem] = (),
) -> Pictures:
    """With no `value_range`, images of more than 8 bits get one from the video itself."""
    warned = list(notes)
    unscaled = Pictures(count, stored, codec, warned, stored=stored)
    return replace(unscaled, read=_Scaling(name, unscaled, value_range, warned))


class _Scaling:
    """A class, so that an open video can be pickled."""

    def __init__(self, name: str, unscaled: Pictures, value_range: ValueRange | None, warned: list[Problem]) -> None:
        self._name = name
        self._unscaled = unscaled
        self._range = value_range
        self._warnings = warned

    def __call__(self, number: int) -> Pixels:
        values = self._unscaled.read(number)
        if values.dtype == np.uint8:
            return values
        if self._range is None or (is_for_floats(self._range) and values.dtype.kind == "u"):
            self._range = self._own_range(values)
        note_clipping(self._name, values, self._range, self._warnings)
        return as_rgb(values, self._range, self._name)

    def _own_range(self, first: NDArray[Any]) -> ValueRange:
        extremes = Extremes(of_images=True)
        extremes.see(first)
        see_deep_frames(extremes, self._unscaled, FRAMES_SAMPLED)
        black, white = extremes.likely_range()
        cause = f"its values from {black:g} to {white:g} are scaled to 8 bits"
        self._warnings.append(Problem(self._name, "bit-depth", cause, "--value-range sets others.", "warning"))
        return black, white
