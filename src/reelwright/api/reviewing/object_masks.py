"""Shows a video's saved masks, its draft and its prompted frames as one, and saves a draft that was accepted."""

import csv
import itertools
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.api.reviewing.opening import Review
from reelwright.data.labelling.drafts import PROMPTS, Draft
from reelwright.data.labelling.rows import Row
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path, explain_write_errors, write_csv
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.overlays import OBJECT_COLOURS, overlay
from reelwright.media.mask_files import list_mask_files, match_masks_to_frames, open_mask_files, write_mask

COLOURS = [f"#{colour.tobytes().hex()}" for colour in OBJECT_COLOURS[1:11]]
"""Those of the objects 1 to 10, after which they repeat."""
_TRACKS = "tracks.csv"


class ObjectMasks:
    """Reads the folders once, so it holds for one state of one video."""

    def __init__(self, review: Review, item: int, row: Row, frames: int) -> None:
        self._review = review
        self._item = review.listing.items[item]
        self._draft = Draft(review.folder, self._item)
        self._names = base_source(self._item.footage).frame_names()
        self._length = frames
        self._saved_folder = review.out.parent / row.masks if row.masks else None
        self._saved = self._files_in(self._saved_folder)
        self._tracked = self._files_in(self._draft.tracked) if self._draft.prompts.exists() else {}
        self._prompts = Draft.by_frame(row.cells.get(PROMPTS, "").split())

    def _files_in(self, folder: Path | None) -> dict[int, Path]:
        files = list_mask_files(folder) if folder else []
        return match_masks_to_frames(str(folder), files, self._names, self._length)[0]

    def describe(self) -> dict[str, Any]:
        return {
            "saved": _runs(list(self._saved)),
            "tracked": _runs(list(self._tracked)),
            "tracked_prompts": self._draft.prompts.read_text(encoding="utf-8") if self._tracked else None,
            "unmasked": not all(self._draft.keyframe(texts).exists() for texts in self._prompts.values()),
        }

    def _earlier(self, frame: int) -> NDArray[np.uint8] | None:
        file = self._tracked.get(frame) or self._saved.get(frame)
        return None if file is None else _read(file).clip(0).astype(np.uint8)

    def ids(self, frame: int) -> NDArray[np.uint8] | None:
        """Return a frame's objects. The mask from its prompts replaces those of the same objects."""
        earlier = self._earlier(frame)
        if frame not in self._prompts or not (file := self._draft.keyframe(self._prompts[frame])).exists():
            return earlier
        prompted = _read(file).astype(np.uint8)
        if earlier is None:
            return prompted
        return np.where(prompted > 0, prompted, np.where(np.isin(earlier, prompted), 0, earlier)).astype(np.uint8)

    def paint(self, frame: int, picture: Pixels) -> Pixels:
        if (ids := self.ids(frame)) is None:
            return picture
        scaled = cv2.resize(ids, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return overlay(picture, np.asarray(scaled, np.uint8))

    def anchors(self, frame: int) -> dict[int, list[int]]:
        """Return the innermost pixel of each tracked object, which stands for it when a click corrects it."""
        ids = self._earlier(frame)
        found = {}
        for number in np.unique(ids[ids > 0]).tolist() if ids is not None else ():
            depth = cv2.distanceTransform(np.pad(ids == number, 1).astype(np.uint8), cv2.DIST_L2, 3)
            y, x = np.unravel_index(depth.argmax(), depth.shape)
            found[number] = [int(x) - 1, int(y) - 1]
        return found

    def save(self) -> str:
        """Write the draft over a copy of the saved masks, into a new folder. Return its path as the list names it."""
        if not self._tracked:
            raise ReelwrightError("There is nothing to save yet. Track the objects first.")
        stem = Path(self._item.path).stem
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        folder = next(path for path in map(self._review.masks.joinpath, names) if not path.exists())
        with explain_write_errors(folder):
            for frame in self._saved.keys() - self._tracked.keys():
                name = self._names[frame] if self._names else f"{frame:05}"
                write_mask(folder / f"{name}.png", _read(self._saved[frame]).astype(np.uint8), None)
            for file in self._tracked.values():
                with atomic_path(folder / file.name) as partial:
                    shutil.copyfile(file, partial)
            self._merge_tracks(folder / _TRACKS)
        return Path(os.path.relpath(folder, self._review.out.parent)).as_posix()

    def _merge_tracks(self, target: Path) -> None:
        header, *rows = _table(self._draft.tracked / _TRACKS)
        with suppress(OSError, ValueError):  # masks that came with the data have no table
            if self._saved_folder:
                rows += [row for row in _table(self._saved_folder / _TRACKS)[1:] if int(row[0]) not in self._tracked]
        write_csv(target, header, sorted(rows, key=lambda row: int(row[0])))

    def drop_draft(self) -> None:
        shutil.rmtree(self._draft.tracked, ignore_errors=True)


def _read(file: Path) -> NDArray[Any]:
    return open_mask_files({0: file}).read(0)


def _table(file: Path) -> list[list[str]]:
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.reader(opened))


def _runs(frames: Sequence[int]) -> list[tuple[int, int]]:
    """Return the first frame of each unbroken run, and the one after its last."""
    runs = ([frame for _, frame in run] for _, run in itertools.groupby(enumerate(frames), lambda one: one[1] - one[0]))
    return [(run[0], run[-1] + 1) for run in runs]
