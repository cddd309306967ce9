"""Finds a video's masks: those that are saved, and those that a model has made and nobody has accepted yet."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.config.data import Mask255
from reelwright.data.labelling.rows import Item, Row
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.media.mask_files import list_mask_files, match_masks_to_frames, open_mask_files
from reelwright.media.masks import Masks
from reelwright.media.video_source import hash_parts

PROMPTS = "prompts"
"""This column holds a video's boxes and clicks, as --box and --click take them, with spaces between."""
DESCRIPTION = ".draft.json"
VOID = 255


class Draft:
    """Reads the folders once, so it holds for one state of one video."""

    def __init__(self, home: Path, out: Path, item: Item, row: Row, frames: int, mask_255: Mask255 | None) -> None:
        self._mask_255 = mask_255
        self._home = home / "drafts" / hash_parts(item.key)[:16]
        self.folder = self._home / "tracked"
        """It has the saved masks too, so that accepting it loses none."""
        self.unfinished = self._home / "unfinished"
        self.frame_names = base_source(item.footage).frame_names()
        self._frames = frames
        self.source = {"prompts": row.cells.get(PROMPTS, ""), "masks": row.masks}
        """What a draft would be made from now."""
        self.prompts = _by_frame(self.source["prompts"].split())
        self.saved = self.files_in(out.parent / row.masks) if row.masks else {}
        file = self.folder / DESCRIPTION
        found = json.loads(file.read_bytes()) if file.exists() else None
        prompted = {number for frame in self.prompts for number in self.objects_at(frame)}
        # A draft no longer counts once other masks are saved, or one of its objects has lost all its prompts.
        counts = found and found["source"]["masks"] == row.masks and prompted >= set(found["objects"])
        self.description: dict[str, Any] | None = found if counts else None
        """The `source` that the draft was made from, and the `objects` and `ranges` of frames that were tracked."""
        self.files = self.files_in(self.folder) if self.description else self.saved

    def files_in(self, folder: Path) -> dict[int, Path]:
        return match_masks_to_frames(str(folder), list_mask_files(folder), self.frame_names, self._frames)[0]

    @property
    def is_current(self) -> bool:
        return self.description is not None and self.description["source"] == self.source

    def keyframe(self, frame: int) -> Path:
        """Return the file of the mask that a frame's prompts give."""
        return self._home / f"{hash_parts(' '.join(self.prompts[frame]))[:16]}.png"

    def objects_at(self, frame: int) -> list[int]:
        return [int(re.split("[:=]", prompt)[1]) for prompt in self.prompts.get(frame, ())]

    @property
    def saved_objects(self) -> list[int]:
        return list(self._saved_masks[1].values()) if self.saved else []

    @property
    def _saved_masks(self) -> tuple[Masks, dict[int, int]]:
        return _open_saved(tuple(self.saved.items()), self._mask_255)

    def read(self, frame: int) -> NDArray[np.uint8]:
        """Return a frame's objects as the draft or the saved masks have them."""
        if self.description:
            return read_ids(self.files[frame])
        masks, numbers = self._saved_masks
        ids = masks.read(frame)
        return np.where(ids == VOID, numbers.get(VOID, VOID), ids).astype(np.uint8)

    def ids(self, frame: int) -> NDArray[np.uint8] | None:
        """Return them with void as background, or None for a frame that has no mask."""
        if frame not in self.files:
            return None
        ids = self.read(frame)
        return np.where(ids == VOID, 0, ids).astype(np.uint8)


@functools.lru_cache(maxsize=2)
def _open_saved(files: Sequence[tuple[int, Path]], mask_255: Mask255 | None) -> tuple[Masks, dict[int, int]]:
    """Return the masks, and a number for each of their objects. An object 255 gets a free one, as that is void here."""
    masks = open_mask_files(dict(files), mask_255)
    free = min(set(range(1, VOID + 1)) - set(masks.first_seen), default=VOID)
    return masks, {number: free if number == VOID else number for number in sorted(masks.first_seen)}


def read_ids(file: Path) -> NDArray[np.uint8]:
    """Read a mask that we wrote."""
    with Image.open(file) as image:
        return np.array(image, np.uint8)


def redrawn(old: NDArray[np.uint8], new: NDArray[np.uint8], objects: Sequence[int]) -> NDArray[np.uint8]:
    """Return the old ids, with these objects as the new ones have them."""
    return np.where(new > 0, new, np.where(np.isin(old, objects), 0, old)).astype(np.uint8)


def _by_frame(prompts: Sequence[str]) -> dict[int, list[str]]:
    found = defaultdict(list)
    for prompt in prompts:
        if match := re.match(r"(\d{1,9}):\d{1,3}=", prompt):
            found[int(match[1])].append(prompt)
    return dict(found)
