"""The values that a mask's image stores, before they are taken for object ids."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from reelwright.io.errors import fault
from reelwright.media.images import opened_image
from reelwright.media.palettes import colour_codes
from reelwright.media.pictures import file_bytes

COLOUR = 1 << 24
"""Added to 0xRRGGBB, to tell a colour from an index or a grey level."""
_MID_GREYS = range(48, 208)
_LEVEL_WITHIN = 16


@dataclass(frozen=True)
class Stored:
    values: NDArray[Any]
    """(H, W)."""
    palette: bytes | None
    jpeg: bool


@dataclass(frozen=True)
class MaskImage:
    label: str
    """What to call it in a message."""
    source: Path | bytes

    @classmethod
    def at(cls, path: Path) -> "MaskImage":
        return cls(f"the mask {path}", path.absolute())

    def decode(self, name: str) -> Stored:
        data = self.source if isinstance(self.source, bytes) else file_bytes(self.source, name, self.label)
        with opened_image(data, name, self.label) as image:
            palette = bytes(image.getpalette() or ()) if image.mode == "P" else b""
            levels = bytes(level for level in range(len(palette) // 3) for _ in range(3))
            values = _values(ImageOps.exif_transpose(image))
            if values is None:
                cause = f"{self.label} holds values that are not whole numbers from 0 to 65535"
                raise fault(name, "bad-mask", cause, "Save it as a PNG with one value for each object.")
            return Stored(values, None if palette == levels else palette or None, image.format == "JPEG")


def _values(image: Image.Image) -> NDArray[Any] | None:
    if image.mode in ("P", "L"):
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode == "F" or image.mode.startswith("I"):
        numbers = np.asarray(image)
        sound = ((numbers >= 0) & (numbers <= 65535) & (numbers == numbers.round())).all()
        return np.where(numbers == 65535, 255, numbers).astype(np.int32) if sound else None
    pixels = np.asarray(image.convert("RGBA"))
    rgb, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() < 255:
        shown = alpha > alpha.max() // 2
        if not rgb[shown].any():  # drawn in black on nothing
            return alpha if not shown.all() else np.zeros_like(alpha)
        rgb = rgb * shown[..., None]
    if (rgb[..., 0] == rgb[..., 1]).all() and (rgb[..., 1] == rgb[..., 2]).all():
        return np.ascontiguousarray(rgb[..., 0])
    codes = colour_codes(rgb)
    return np.where(codes > 0, codes + COLOUR, 0)


class Census:
    """How each value is used over the masks of a video. That tells an object from a shade of a smoothed edge."""

    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()
        self.first_seen: dict[int, int] = {}
        self.level_greys = 0
        """Pixels of a middling grey with much the same all around. An edge of white on black has none."""
        self._inner: Counter[int] = Counter()
        self._on_slopes: Counter[int] = Counter()

    def see(self, frame: int, values: NDArray[Any]) -> list[int]:
        """Returns the values that this mask holds."""
        found = _counts(values.ravel())
        self.pixels.update(found)
        self.first_seen = dict.fromkeys(found, frame) | self.first_seen
        padded = np.pad(values, 1, mode="edge")
        inner, slope = np.ones(values.shape, bool), np.zeros(values.shape, bool)
        for before, after in ((padded[:-2, 1:-1], padded[2:, 1:-1]), (padded[1:-1, :-2], padded[1:-1, 2:])):
            inner &= (before == values) & (values == after)
            slope |= ((before < values) & (values < after)) | ((before > values) & (values > after))
        if any(value in _MID_GREYS for value in found):
            level, signed = (values >= _MID_GREYS.start) & (values < _MID_GREYS.stop), values.astype(np.int32)
            for neighbour in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
                level &= np.abs(neighbour - signed) <= _LEVEL_WITHIN
            self.level_greys += int(level.sum())
        self._inner.update(found)
        self._inner.subtract(_counts(values[~inner]))
        self._on_slopes.update(_counts(values[slope]))
        return list(found)

    def shades(self) -> list[int]:
        """The values that lie mostly between a lower one and a higher one."""
        return sorted(value for value, count in self._on_slopes.items() if count > self.pixels[value] / 2)

    def rims(self) -> list[int]:
        """The values on slopes, if many outlines have them. Resizing ids by interpolation puts a rim of 1 round 2."""
        outlines = self.pixels.total() - self._inner.total()
        return sorted(self._on_slopes) if self._on_slopes.total() > max(16, outlines / 16) else []

    def solid(self) -> list[int]:
        """The values that fill areas."""
        return sorted(value for value, count in self.pixels.items() if self._inner[value] > count / 4)


def _counts(values: NDArray[Any]) -> dict[int, int]:
    """By runs, since a mask has far fewer of them than pixels."""
    if not len(values):
        return {}
    starts = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])
    distinct, places = np.unique(values[starts], return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=len(values))).astype(np.int64)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))
