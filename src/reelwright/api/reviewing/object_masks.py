"""Shows a video's masks with those of its prompted frames, and saves a draft that was accepted."""

import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reelwright.api.reviewing.opening import Review
from reelwright.data.labelling.drafts import Draft, read_ids, redrawn
from reelwright.data.labelling.rows import Row
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path, unused_path
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.overlays import OBJECT_COLOURS, overlay

COLOURS = [f"#{colour.tobytes().hex()}" for colour in OBJECT_COLOURS[1:11]]
"""Those of the objects 1 to 10, after which they repeat."""


class ObjectMasks:
    def __init__(self, review: Review, item: int, row: Row, frames: int) -> None:
        self._review = review
        self._item = review.listing.items[item]
        self._draft = Draft(review.folder, review.out, self._item, row, frames, review.config.mask_255)

    def describe(self) -> dict[str, Any]:
        draft = self._draft
        tracked = draft.description
        return {
            "objects": draft.saved_objects,
            "saved": _runs(draft.saved),
            "tracked": _runs(sorted({frame for part in tracked["ranges"] for frame in range(*part)}))
            if tracked
            else [],
            "draft": "current" if draft.is_current else "outdated" if tracked else "none",
            "unmasked": not all(draft.keyframe(frame).exists() for frame in draft.prompts),
        }

    def paint(self, frame: int, picture: Pixels) -> Pixels:
        draft = self._draft
        ids = draft.ids(frame)
        if frame in draft.prompts and draft.keyframe(frame).exists():
            prompted = read_ids(draft.keyframe(frame))
            ids = prompted if ids is None else redrawn(ids, prompted, draft.objects_at(frame))
        if ids is None:
            return picture
        scaled = cv2.resize(ids, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return overlay(picture, np.asarray(scaled, np.uint8))

    def save(self) -> str:
        """Copy the draft into a new folder, and return that as the list names it. No saved folder is ever changed."""
        if not self._draft.is_current:
            raise ReelwrightError("There is no draft of the present clicks to save. Track the objects first.")
        folder = unused_path(self._review.masks, Path(self._item.path).stem)
        for file in [*self._draft.files.values(), self._draft.folder / "tracks.csv"]:
            with atomic_path(folder / file.name) as partial:
                shutil.copyfile(file, partial)
        return Path(os.path.relpath(folder, self._review.out.parent)).as_posix()

    def drop_draft(self) -> None:
        shutil.rmtree(self._draft.folder, ignore_errors=True)


def _runs(frames: Iterable[int]) -> list[tuple[int, int]]:
    """Return the first frame of each unbroken run, and the one after its last."""
    runs = ([frame for _, frame in run] for _, run in itertools.groupby(enumerate(frames), lambda one: one[1] - one[0]))
    return [(run[0], run[-1] + 1) for run in runs]
