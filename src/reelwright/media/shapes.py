"""Rasterises the shapes that annotation tools store. A shape is parsed when it is drawn, and raises ValueError then."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
"""This is a height and a width."""

_SUBPIXELS = 5
"""COCO puts a polygon's corners on a grid this much finer than the pixels."""
_MAX_COORDINATE = 10**7


class Patch(NamedTuple):
    """Holds the pixels of a shape, within a box that lies inside the frame."""

    top: int
    left: int
    pixels: NDArray[np.bool_]

    @property
    def box(self) -> tuple[slice, slice]:
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


_NOTHING = Patch(0, 0, np.zeros((0, 0), bool))


@dataclass(frozen=True, slots=True)
class Polygon:
    points: Any
    """These are x, y, x, y and so on, as a list or as text. Pairs may be nested."""

    def draw(self, size: Size) -> Patch:
        """Fill it by the even-odd rule, with the very pixels that pycocotools gives."""
        numbers = _coordinates(self.points)
        if len(numbers) % 2:
            raise ValueError(f"its polygon has {len(numbers)} numbers, which are not pairs of x and y")
        # Shares of the frame's sides, as YOLO has them, would otherwise give one pixel in the corner.
        if len(numbers) < 6 or (numbers.min() >= 0 and numbers.max() <= 1 and (numbers % 1).any()):
            return _NOTHING
        columns, rows = _crossings(np.trunc(_SUBPIXELS * numbers.reshape(-1, 2) + 0.5), size)
        if not len(columns):
            return _NOTHING
        top, left = int(rows.min()), int(columns.min())
        flips = np.zeros((rows.max() + 1 - top, columns.max() + 1 - left), bool)
        np.logical_xor.at(flips, (rows - top, columns - left), True)
        return _cropped(top, left, np.logical_xor.accumulate(flips)[:-1], size)


def _crossings(corners: NDArray[np.float64], size: Size) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each column whose centre an edge crosses, and the first row below that crossing."""
    ends = np.stack([corners, np.roll(corners, -1, 0)], 1)
    first, stop = ((np.sort(ends[..., 0]) + 2) // _SUBPIXELS).clip(0, size[1]).astype(np.int64).T
    counts = stop - first
    columns = np.arange(counts.sum()) + np.repeat(stop - counts.cumsum(), counts)
    ends = np.repeat(ends, counts, 0)
    # An edge is walked along its longer axis, from its lower end, and the other coordinate is rounded.
    extent = abs(ends[:, 1] - ends[:, 0])
    steep = extent[:, 1] > extent[:, 0]
    ends[steep] = ends[steep, :, ::-1]
    backwards = ends[:, 0, 0] > ends[:, 1, 0]
    ends[backwards] = ends[backwards, ::-1]
    along, across = ends[:, 0].T
    slope = (ends[:, 1, 1] - across) / (ends[:, 1, 0] - along)
    centre = _SUBPIXELS * columns + 2
    y = np.trunc(across + slope * (centre - along + (slope < 0)) + 0.5)
    along, across, slope, centre = (values[steep] for values in (along, across, slope, centre))
    steps = np.round((centre + 0.5 - across) / slope)
    y[steep] = along + steps - ((across + slope * steps + 0.5 >= centre + 1) == (slope > 0))
    return columns, ((y + 2) // _SUBPIXELS).clip(0, size[0]).astype(np.int64)


@dataclass(frozen=True, slots=True)
class Ellipse:
    numbers: tuple[str, ...]
    """These are the centre's x and y, the two radii, and the clockwise rotation in degrees."""

    def draw(self, size: Size) -> Patch:
        """Fill it as CVAT does in its own exports of masks."""
        import cv2

        *lengths, degrees = _coordinates(self.numbers).tolist()
        x, y, across, down = map(round, lengths)
        pixels = np.zeros(size, np.uint8)
        cv2.ellipse(pixels, (x, y), (abs(across), abs(down)), degrees, 0, 360, (1,), -1)
        return _cropped(0, 0, pixels.view(bool), size)


@dataclass(frozen=True, slots=True)
class ColumnRuns:
    """Holds COCO's run-length encoding, which goes down the columns of the whole frame."""

    counts: Any
    """These are the lengths of the runs, background first, as a list or as COCO's compressed text."""
    size: Any

    def draw(self, size: Size) -> Patch:
        height, width = size
        if self.size is not None and tuple(self.size) != size:
            raise ValueError(f"its mask is {self.size[1]}x{self.size[0]}, and its frame {width}x{height}")
        runs = _checked_runs(_decompress(self.counts) if isinstance(self.counts, str) else self.counts, size)
        # The empty columns on either side are not decoded, since most objects are small.
        left = int(runs[0]) // height
        runs[0] -= left * height
        if len(runs) % 2:
            runs[-1] %= height
        return _cropped(0, left, _expand(runs).reshape(-1, height).T, size)


def _decompress(text: str) -> NDArray[np.int64]:
    """Read signed numbers of five bits a character. From the fourth on, each adds to the run two before it."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] > 31:
        raise ValueError("its counts are not COCO's compressed run lengths")
    last = np.flatnonzero(codes < 32)
    lengths = np.diff(last, prepend=-1)
    first = last + 1 - lengths
    codes[last] -= 2 * (codes[last] & 16)
    codes[codes > 31] -= 32
    runs: NDArray[np.int64] = np.add.reduceat(codes << 5 * (np.arange(len(codes)) - np.repeat(first, lengths)), first)
    for start in (1, 2):
        runs[start::2] = runs[start::2].cumsum()
    return runs


@dataclass(frozen=True, slots=True)
class RowRuns:
    """Holds CVAT's run-length encoding, which goes along the rows of a box."""

    counts: str
    box: tuple[str, ...]
    """These are its left, top, width and height."""

    def draw(self, size: Size) -> Patch:
        left, top, width, height = map(int, _coordinates(self.box))
        if not (0 < height <= 2 * size[0] and 0 < width <= 2 * size[1]):
            raise ValueError(f"its mask is {width}x{height}, and its frame {size[1]}x{size[0]}")
        runs = _checked_runs(self.counts, (height, width))
        return _cropped(top, left, _expand(runs).reshape(height, width), size)


Shape = Polygon | Ellipse | ColumnRuns | RowRuns


def stated_size(height: object, width: object) -> Size | None:
    """Return None where a tool did not know the size, and wrote nothing, 0 or -1."""
    size = int(float(str(height or 0))), int(float(str(width or 0)))
    return size if min(size) > 0 else None


def _numbers(written: Any) -> NDArray[np.float64]:
    return np.array(re.findall(r"[^\s,;]+", written) if isinstance(written, str) else written, np.float64).ravel()


def _coordinates(written: Any) -> NDArray[np.float64]:
    numbers = _numbers(written)
    if len(wrong := numbers[~(abs(numbers) <= _MAX_COORDINATE)]):
        raise ValueError(f"it has the coordinate {wrong[0]:g}")
    return numbers


def _checked_runs(written: Any, size: Size) -> NDArray[np.int64]:
    runs = _numbers(written)
    if not ((runs >= 0) & (runs == runs.round())).all():
        raise ValueError("its run lengths are not all whole numbers from 0 up")
    if runs.sum() != size[0] * size[1]:
        raise ValueError(f"its runs cover {runs.sum():,.0f} pixels, and {size[1]}x{size[0]} has {size[0] * size[1]:,}")
    return runs.astype(np.int64)


def _expand(runs: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def _cropped(top: int, left: int, pixels: NDArray[np.bool_], size: Size) -> Patch:
    """Cut the pixels to the frame, and then to the box of those that are set."""
    pixels = pixels[max(0, -top) : max(0, size[0] - top), max(0, -left) : max(0, size[1] - left)]
    rows, columns = (np.flatnonzero(pixels.any(axis)).tolist() for axis in (1, 0))
    if not rows:
        return _NOTHING
    kept = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Patch(max(0, top) + rows[0], max(0, left) + columns[0], kept.copy())
