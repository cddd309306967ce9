"""Reads the raw values of mask images, before they are mapped to object ids."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from reelwright.io.errors import video_error
from reelwright.media.images import open_single_image
from reelwright.media.palettes import colour_codes
from reelwright.media.pictures import file_bytes

COLOUR_FLAG = 1 << 24
"""This is added to 0xRRGGBB, to tell a colour from an index or a grey level."""
_MID_GREYS = range(48, 208)
_FLAT_TOLERANCE = 16


@dataclass(frozen=True)
class RawMask:
    values: NDArray[Any]
    """The raw values, of shape (H, W)."""
    palette: bytes | None
    jpeg: bool


@dataclass(frozen=True)
class MaskImage:
    label: str
    """The name that messages use for it."""
    source: Path | bytes

    @classmethod
    def at(cls, path: Path) -> "MaskImage":
        return cls(f"the mask {path}", path.absolute())

    def decode(self, name: str) -> RawMask:
        data = self.source if isinstance(self.source, bytes) else file_bytes(self.source, name, self.label)
        with open_single_image(data, name, self.label) as image:
            palette = bytes(image.getpalette() or ()) if image.mode == "P" else b""
            levels = bytes(level for level in range(len(palette) // 3) for _ in range(3))
            values = _raw_values(ImageOps.exif_transpose(image))
            if values is None:
                cause = f"{self.label} holds values that are not whole numbers from 0 to 65535"
                raise video_error(name, "bad-mask", cause, "Save it as a PNG with one value for each object.")
            return RawMask(values, None if palette == levels else palette or None, image.format == "JPEG")


def _raw_values(image: Image.Image) -> NDArray[Any] | None:
    if image.mode in ("P", "L"):
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode == "F" or image.mode.startswith("I"):
        numbers = np.asarray(image)
        valid = ((numbers >= 0) & (numbers <= 65535) & (numbers == numbers.round())).all()
        return np.where(numbers == 65535, 255, numbers).astype(np.int32) if valid else None
    pixels = np.asarray(image.convert("RGBA"))
    rgb, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() < 255:
        opaque = alpha > alpha.max() // 2
        if not rgb[opaque].any():  # drawn in black on nothing
            return alpha if not opaque.all() else np.zeros_like(alpha)
        rgb = rgb * opaque[..., None]
    if (rgb[..., 0] == rgb[..., 1]).all() and (rgb[..., 1] == rgb[..., 2]).all():
        return np.ascontiguousarray(rgb[..., 0])
    codes = colour_codes(rgb)
    return np.where(codes > 0, codes + COLOUR_FLAG, 0)


class ValueStats:
    """Counts how each value is used in the masks of a video, which tells an object from a shade of a smoothed edge."""

    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()
        self.first_seen: dict[int, int] = {}
        self.flat_greys = 0
        """The number of mid-grey pixels with similar neighbours. An edge of white on black has none."""
        self._inner: Counter[int] = Counter()
        self._on_slopes: Counter[int] = Counter()

    def update(self, frame: int, values: NDArray[Any]) -> list[int]:
        """Count one mask, and return the values that it holds."""
        found = _value_counts(values.ravel())
        self.pixels.update(found)
        self.first_seen = dict.fromkeys(found, frame) | self.first_seen
        padded = np.pad(values, 1, mode="edge")
        inner, slope = np.ones(values.shape, bool), np.zeros(values.shape, bool)
        for before, after in ((padded[:-2, 1:-1], padded[2:, 1:-1]), (padded[1:-1, :-2], padded[1:-1, 2:])):
            inner &= (before == values) & (values == after)
            slope |= ((before < values) & (values < after)) | ((before > values) & (values > after))
        if any(value in _MID_GREYS for value in found):
            flat = (values >= _MID_GREYS.start) & (values < _MID_GREYS.stop)
            signed = values.astype(np.int32)
            for neighbour in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
                flat &= np.abs(neighbour - signed) <= _FLAT_TOLERANCE
            self.flat_greys += int(flat.sum())
        self._inner.update(found)
        self._inner.subtract(_value_counts(values[~inner]))
        self._on_slopes.update(_value_counts(values[slope]))
        return list(found)

    def shades(self) -> list[int]:
        """Return the values that lie mostly between a lower one and a higher one."""
        return sorted(value for value, count in self._on_slopes.items() if count > self.pixels[value] / 2)

    def rims(self) -> list[int]:
        """Return the values on slopes, if many outlines have them. Interpolating ids puts a rim of 1 round 2."""
        outlines = self.pixels.total() - self._inner.total()
        return sorted(self._on_slopes) if self._on_slopes.total() > max(16, outlines / 16) else []

    def solid(self) -> list[int]:
        """Return the values that fill areas."""
        return sorted(value for value, count in self.pixels.items() if self._inner[value] > count / 4)

    def thin(self) -> list[int]:
        """Return the values other than 0 that fill no area."""
        return sorted(set(self.pixels) - {0, *self.solid()})


def _value_counts(values: NDArray[Any]) -> dict[int, int]:
    """Count each value by its runs, since a mask has far fewer runs than pixels."""
    if not len(values):
        return {}
    starts = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])
    distinct, inverse = np.unique(values[starts], return_inverse=True)
    counts = np.bincount(inverse, np.diff(starts, append=len(values))).astype(np.int64)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))
