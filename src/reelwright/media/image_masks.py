"""Reads the masks of a video that are stored as one image a frame."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reelwright.config.data import Mask255
from reelwright.io.errors import Problem, video_error
from reelwright.io.processes import heartbeat
from reelwright.media.mask_ids import IdTable, build_id_table, guess_mask_255, too_many_objects
from reelwright.media.mask_values import COLOUR_FLAG, MaskImage, ValueStats
from reelwright.media.masks import Ids, Masks, mark_void

_MAX_DISTINCT_VALUES = 2**14


@dataclass(frozen=True)
class Reading:
    """Says how 255 is read. Its repr is part of a pack's keys, so renaming it or a field repacks every masked video."""

    mask_255: Mask255 | None
    """Whether 255 is void or an object. With None, each video's masks decide."""
    said: bool
    """Whether the user chose this or was told. If not, a video that holds 255 gets a warning."""


UNDECIDED = Reading(None, False)


class ImageMasks(Masks):
    """Reads every image once on opening, to find the objects and the faults, and keeps none in memory."""

    def __init__(
        self,
        name: str,
        images: Mapping[int, MaskImage],
        policy: Reading,
        like: Masks | None = None,
        merged: bool = False,
    ) -> None:
        """Open the masks, with the ids of `like`. With `merged`, all objects become one, with their lowest id."""
        self._name = name
        self._images = dict(images)
        self.frames = tuple(sorted(images))
        stats, table = self._scan_images(like)
        self.palette = table.palette
        self.warnings = tuple(table.warnings)
        self.ignore_region = table.ignore_region
        ids = table.ids
        objects = set(ids.values()) - {0}
        binary = objects in ({1}, {255}) or (len(objects) == 1 and max(ids) >= COLOUR_FLAG)
        if table.ignore_region:
            policy = Reading("void", True)
        elif like is not None and len(like.first_seen) == 1 and binary:
            ids = {value: id_ and next(iter(like.first_seen)) for value, id_ in ids.items()}
            policy = Reading("object", True)
        if 255 in ids.values():
            self._decide_255(policy, objects)
        objects = set(ids.values()) - ({0, 255} if self.mask_255 == "void" else {0})
        if merged:
            ids = {value: min(objects) if id_ in objects else id_ for value, id_ in ids.items()}
        self.first_seen = _first_frames(stats, ids, objects)
        self._values = np.array(sorted(ids), np.int32)
        self._ids = np.array([ids[value] for value in sorted(ids)], np.uint8)

    def _decide_255(self, policy: Reading, objects: set[int]) -> None:
        self.mask_255 = policy.mask_255 or guess_mask_255(objects, self.palette is not None)
        if not policy.said and objects != {255}:
            meaning, other = ("void", "object") if self.mask_255 == "void" else ("an object", "void")
            cause = f"255 in its masks is read as {meaning}"
            remedy = f"If that is wrong, give --mask-255 {other}."
            self.warnings += (Problem(self._name, "mask-255", cause, remedy, "warning"),)

    def _scan_images(self, like: Masks | None) -> tuple[ValueStats, IdTable]:
        stats = ValueStats()
        jpeg = False
        palette = None
        recoloured = None
        colour_of: dict[int, bytes] = {}
        for frame in self.frames:
            heartbeat()
            image = self._images[frame]
            stored = image.decode(self._name)
            height, width = stored.values.shape
            if frame == self.frames[0]:
                self.size = height, width
            elif (height, width) != self.size:
                cause = f"{image.label} is {width}x{height}, and the first is {self.size[1]}x{self.size[0]}"
                raise video_error(self._name, "mask-size", cause, "Save every mask at the size of the frames.")
            present = stats.update(frame, stored.values)
            if len(stats.pixels) > _MAX_DISTINCT_VALUES:
                raise too_many_objects(self._name, len(stats.pixels))
            jpeg |= stored.jpeg
            if stored.palette:
                palette = max(palette or b"", stored.palette, key=len)
                for id_ in present:
                    colour = stored.palette[3 * id_ : 3 * id_ + 3]
                    if colour_of.setdefault(id_, colour) != colour:
                        recoloured = recoloured or f"id {id_} has another colour in {image.label} than before"
        table = build_id_table(self._name, stats, palette, jpeg, like)
        if recoloured:
            remedy = "Ids are read, not colours. If the colours mark the objects, save the masks as RGB."
            table.warnings.append(Problem(self._name, "mask-ids", recoloured, remedy, "warning"))
        return stats, table

    def read(self, frame: int) -> Ids:
        values = self._images[frame].decode(self._name).values
        if values.dtype != np.uint8 or not np.array_equal(self._values, self._ids):
            values = self._ids[np.searchsorted(self._values, values).clip(max=len(self._ids) - 1)]
        return mark_void(values, self.mask_255)


def _first_frames(stats: ValueStats, ids: Mapping[int, int], objects: set[int]) -> dict[int, int]:
    """Return each object's first frame. Several stored values may map to one id."""
    first_seen: dict[int, int] = {}
    for value, frame in sorted(stats.first_seen.items(), key=lambda pair: pair[1]):
        if ids[value] in objects:
            first_seen.setdefault(ids[value], frame)
    return dict(sorted(first_seen.items()))
