"""Defines the object masks of one video, which are read a frame at a time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import Mask255, Region
from reelwright.io.errors import Problem, video_error

Ids = NDArray[np.int16]
"""A mask is (H, W): 0 for the background, the user's own id from 1 to 255 for an object, or `VOID`."""
VOID = -1


class Masks(ABC):
    """Holds the masks of one video. A frame with no mask is not annotated, which is not the same as empty."""

    frames: tuple[int, ...]
    """The numbers of the annotated frames, in ascending order."""
    first_seen: Mapping[int, int]
    """For each object's id, the first frame in which it has a pixel."""
    size: tuple[int, int]
    """The height and width in the source. A pack's frames may be smaller."""
    palette: bytes | None = None
    """The user's colours, three bytes an id, where the masks have any."""
    mask_255: Mask255 | None = None
    """How 255 is read, where a mask holds it."""
    warnings: tuple[Problem, ...] = ()
    """Warnings about what was lost or assumed in reading."""

    @abstractmethod
    def read(self, frame: int) -> Ids:
        """Read the mask of one annotated frame.

        Args:
            frame: A frame number that is in `frames`.

        Returns:
            An int16 array of shape (H, W): 0 for the background, an object's id, or -1 for void.

        Example:
            ```python
            area = (masks.read(masks.frames[0]) == 1).sum()  # pixels of object 1
            ```
        """

    @property
    def only_first(self) -> bool:
        """Whether every mask is some object's first, as in YouTube-VOS's valid, where it lacks the earlier objects."""
        return set(self.frames) == set(self.first_seen.values())

    @property
    def scored_frames(self) -> list[int]:
        """The frames in which some object is scored."""
        start = min(self.first_seen.values(), default=self.frames[-1])
        return [] if self.only_first else [frame for frame in self.frames[:-1] if frame > start]


def mark_void(stored: NDArray[np.uint8], mask_255: Mask255 | None) -> Ids:
    ids = stored.astype(np.int16)
    if mask_255 == "void":
        ids[stored == 255] = VOID
    return ids


def require_size(masks: Masks, name: str, size: tuple[int, int]) -> None:
    if masks.size != size:
        cause = f"its masks are {masks.size[1]}x{masks.size[0]}, and its frames {size[1]}x{size[0]}"
        remedy = "Save the masks at the size of the upright frames. To resize them, use nearest neighbour."
        raise video_error(name, "mask-size", cause, remedy)


def slice_masks(masks: Masks | None, frames: range, region: Region | None) -> Masks | None:
    """Cut masks to a range of frames, renumbered from its start, and to a region of the picture."""
    if masks is None or not any(frame in frames for frame in masks.frames):
        return None
    if region is None and frames.start == 0 and masks.frames[-1] in frames:
        return masks
    return _SlicedMasks(masks, frames, region or (0, 0, masks.size[1], masks.size[0]))


class _SlicedMasks(Masks):
    def __init__(self, whole: Masks, frames: range, region: Region) -> None:
        self._whole = whole
        self._start = frames.start
        self._region = region
        self.frames = tuple(frame - frames.start for frame in whole.frames if frame in frames)
        self.size = region[3], region[2]
        self.palette = whole.palette
        self.mask_255 = whole.mask_255
        self.warnings = whole.warnings
        seen: dict[int, int] = {}
        for frame in self.frames:
            ids = self.read(frame)
            seen |= {id_: frame for id_ in whole.first_seen if id_ not in seen and (ids == id_).any()}
        self.first_seen = dict(sorted(seen.items()))

    def read(self, frame: int) -> Ids:
        x, y, width, height = self._region
        return self._whole.read(self._start + frame)[y : y + height, x : x + width].copy()
