"""The masks of a video that are stored as one image a frame."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reelwright.config.settings import Mask255
from reelwright.io.errors import Problem, fault
from reelwright.io.processes import heartbeat
from reelwright.media.mask_ids import IdTable, id_table, likely_255, too_many
from reelwright.media.mask_values import COLOUR, Census, MaskImage
from reelwright.media.masks import Ids, Masks, with_void

_VALUES_OF_A_PHOTO = 2**14


@dataclass(frozen=True)
class Reading:
    mask_255: Mask255 | None
    """None leaves it to each video's own masks."""
    said: bool
    """Whether the user knows of it. If not, a video that holds 255 gets a warning."""


UNDECIDED = Reading(None, False)


class ImageMasks(Masks):
    """Opening reads every image once, for the objects and the faults, and keeps none."""

    def __init__(
        self,
        name: str,
        images: Mapping[int, MaskImage],
        reading: Reading,
        like: Masks | None = None,
        merged: bool = False,
    ) -> None:
        """If `merged`, all the objects are one, with the lowest of their ids."""
        self._name, self._images, self.frames = name, dict(images), tuple(sorted(images))
        census, table = self._survey(like)
        ids, self.palette, self.warnings = table.ids, table.palette, tuple(table.warnings)
        objects = set(ids.values()) - {0}
        binary = objects in ({1}, {255}) or (len(objects) == 1 and max(ids) >= COLOUR)
        self.ignore_region = table.ignore_region
        if table.ignore_region:
            reading = Reading("void", True)
        elif like is not None and len(like.first_seen) == 1 and binary:
            ids = {value: id_ and next(iter(like.first_seen)) for value, id_ in ids.items()}
            reading = Reading("object", True)
        if 255 in ids.values():
            self.mask_255 = reading.mask_255 or likely_255(objects, self.palette is not None)
            if not reading.said and objects != {255}:
                other = "object" if self.mask_255 == "void" else "void"
                cause = f"255 in its masks is read as {'void' if self.mask_255 == 'void' else 'an object'}"
                remedy = f"If that is wrong, give --mask-255 {other}."
                self.warnings += (Problem(name, "mask-255", cause, remedy, "warning"),)
        objects = set(ids.values()) - {0, *[255] * (self.mask_255 == "void")}
        if merged:
            ids = {value: min(objects) if id_ in objects else id_ for value, id_ in ids.items()}
        first_seen: dict[int, int] = {}
        for value, frame in sorted(census.first_seen.items(), key=lambda pair: pair[1]):
            if ids[value] in objects:
                first_seen.setdefault(ids[value], frame)
        self.first_seen = dict(sorted(first_seen.items()))
        self._values = np.array(sorted(ids), np.int32)
        self._ids = np.array([ids[value] for value in sorted(ids)], np.uint8)

    def _survey(self, like: Masks | None) -> tuple[Census, IdTable]:
        census, jpeg, palette, recoloured = Census(), False, None, None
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
                raise fault(self._name, "mask-size", cause, "Save every mask at the size of the frames.")
            present = census.see(frame, stored.values)
            if len(census.pixels) > _VALUES_OF_A_PHOTO:
                raise too_many(self._name, len(census.pixels))
            jpeg |= stored.jpeg
            if stored.palette:
                palette = max(palette or b"", stored.palette, key=len)
                for id_ in present:
                    colour = stored.palette[3 * id_ : 3 * id_ + 3]
                    if colour_of.setdefault(id_, colour) != colour:
                        recoloured = recoloured or f"id {id_} has another colour in {image.label} than before"
        table = id_table(self._name, census, palette, jpeg, like)
        if recoloured:
            remedy = "Ids are read, not colours. If the colours mark the objects, save the masks as RGB."
            table.warnings.append(Problem(self._name, "mask-ids", recoloured, remedy, "warning"))
        return census, table

    def read(self, frame: int) -> Ids:
        values = self._images[frame].decode(self._name).values
        if values.dtype != np.uint8 or not np.array_equal(self._values, self._ids):
            values = self._ids[np.searchsorted(self._values, values).clip(max=len(self._ids) - 1)]
        return with_void(values, self.mask_255)
