"""Draws the masks of a video from the shapes of an annotation tool, and gives each object one id."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reelwright.io.errors import Problem, video_error
from reelwright.io.limits import MAX_OBJECTS
from reelwright.io.processes import heartbeat
from reelwright.io.progress import format_count
from reelwright.media.masks import VOID, Ids, Masks
from reelwright.media.shapes import Patch, Shape, Size

_Object = tuple[str, str | int]
"""This is a label, and a track's id as text or else the number of an object that has no track."""


@dataclass(frozen=True, slots=True)
class Instance:
    """Describes one object in one frame."""

    parts: tuple[Shape, ...]
    label: str
    where: str
    """Messages name it so, as in `annotation 12`."""
    track: str | None = None
    layer: int = 0
    """A higher layer covers a lower one. Within a layer, the smaller object lies on top."""
    void: bool = False
    keyframe: bool | None = None
    """This is None unless it belongs to a track that CVAT interpolates."""


class ShapeMasks(Masks):
    """Draws every frame once on opening, to find the objects and the faults, and keeps no pixels."""

    def __init__(self, name: str, export: str, instances: Mapping[int, Sequence[Instance]], size: Size) -> None:
        self._name = name
        self._export = export
        self._instances = instances
        self.frames = tuple(sorted(instances))
        self.size = size
        self._objects: dict[int, list[_Object | None]] = {}
        first_seen = self._scan()
        drawn = dict.fromkeys(one for objects in self._objects.values() for one in objects if one)
        if len(drawn) > MAX_OBJECTS:
            cause = f"{export} gives it {len(drawn):,} objects, past the limit of {MAX_OBJECTS}"
            remedy = "Give each object one track id in all its frames, or cut the video into parts with fewer."
            raise video_error(name, "too-many-objects", cause, remedy)
        self._ids = _number(drawn, 254 if self.mask_255 == "void" else 255)
        if 255 in self._ids.values():
            self.mask_255 = "object"
        self.first_seen = dict(sorted((self._ids[one], frame) for one, frame in first_seen.items()))

    def _scan(self) -> dict[_Object, int]:
        """Tell which object each instance is, and return the frame in which each is first seen."""
        first_seen: dict[_Object, int] = {}
        linker = _Linker(self._instances.values())
        blank = []
        for frame in self.frames:
            heartbeat()
            instances = self._instances[frame]
            patches = list(map(self._draw, instances))
            blank += [one.where for one, parts in zip(instances, patches, strict=True) if not parts]
            objects = self._objects[frame] = linker.identify(instances, patches)
            if any(one.void for one in instances):
                self.mask_255 = "void"
            if any(one and one not in first_seen for one in objects):
                shown = self._paint(instances, patches, range(1, len(objects) + 1))
                for place, (one, parts) in enumerate(zip(objects, patches, strict=True), 1):
                    if one and any((shown[part.box] == place).any() for part in parts):
                        first_seen.setdefault(one, frame)
        if blank:
            cause = f"{self._export} has {format_count(len(blank), 'shape')} with no pixel in it, such as {blank[0]}"
            remedy = "A polygon needs three corners, in pixels, inside the frame. Draw it again, or remove it."
            self.warnings += (Problem(self._name, "empty-shapes", cause, remedy, "warning"),)
        if len(self.frames) > 1 and (labels := linker.guessed_labels()):
            cause = f"{self._export} has several {labels[0]!r} with no track id, which are matched by position"
            remedy = "Look at them with `reelwright show`. If ids are swapped, give each object a track_id."
            self.warnings += (Problem(self._name, "mask-ids", cause, remedy, "warning"),)
        return first_seen

    def _draw(self, instance: Instance) -> list[Patch]:
        try:
            return [patch for part in instance.parts if (patch := part.draw(self.size)).pixels.size]
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            cause = f"{instance.where} in {self._export} cannot be drawn ({error})"
            raise video_error(self._name, "bad-mask", cause, "Correct or remove it, and export again.") from error

    def _paint(self, instances: Sequence[Instance], patches: Sequence[list[Patch]], values: Sequence[int]) -> Ids:
        def depth(index: int) -> tuple[bool, int, int]:
            area = sum(int(np.count_nonzero(part.pixels)) for part in patches[index])
            return not instances[index].void, instances[index].layer, -area

        ids = np.zeros(self.size, np.int16)
        for index in sorted(range(len(instances)), key=depth):
            for part in patches[index]:
                ids[part.box][part.pixels] = values[index]
        return ids

    def read(self, frame: int) -> Ids:
        instances = self._instances[frame]
        values = [self._ids[one] if one else VOID for one in self._objects[frame]]
        return self._paint(instances, list(map(self._draw, instances)), values)


class _Linker:
    """Follows objects through the frames: by their tracks, or else to the nearest object of the same label."""

    def __init__(self, frames: Iterable[Sequence[Instance]]) -> None:
        self._boxes: dict[str, list[list[int]]] = defaultdict(list)
        pairs = ({(one.track, one.label) for one in instances if one.track} for instances in frames)
        # Some tools count the tracks of each label from 1. In others a track may change its label.
        self._by_label = any(len(dict(found)) < len(found) for found in pairs)

    def identify(self, instances: Sequence[Instance], patches: Sequence[list[Patch]]) -> list[_Object | None]:
        objects: list[_Object | None] = [None] * len(instances)
        untracked = defaultdict(list)
        for index, one in enumerate(instances):
            if one.void or not patches[index]:
                continue
            if one.track:
                objects[index] = one.label if self._by_label else "", one.track
            else:
                untracked[one.label].append(index)
        for label, indices in untracked.items():
            numbers = self._match(self._boxes[label], [_corners(patches[index]) for index in indices])
            for index, number in zip(indices, numbers, strict=True):
                objects[index] = label, number
        return objects

    @staticmethod
    def _match(known: list[list[int]], boxes: list[list[int]]) -> list[int]:
        """Return each box's place among the `known`, which are moved there. Those left over are added."""
        from scipy.optimize import linear_sum_assignment

        distances = np.linalg.norm(np.array(boxes)[:, None] - np.reshape(known, (1, -1, 4)), axis=2)
        places = dict(zip(*(side.tolist() for side in linear_sum_assignment(distances)), strict=True))
        for index, box in enumerate(boxes):
            place = places.setdefault(index, len(known))
            known[place : place + 1] = [box]
        return [places[index] for index in range(len(boxes))]

    def guessed_labels(self) -> list[str]:
        return [label for label, boxes in self._boxes.items() if len(boxes) > 1]


def _corners(parts: Sequence[Patch]) -> list[int]:
    starts = np.array([part[:2] for part in parts])
    return [*starts.min(0).tolist(), *(starts + [part.pixels.shape for part in parts]).max(0).tolist()]


def _number(objects: Iterable[_Object], highest: int) -> dict[_Object, int]:
    """Keep the tracks' own ids if all are possible ones. The rest get free ids: tracks in rising order, then others."""
    objects = list(objects)
    tracks = sorted((len(track), track, label) for label, track in objects if isinstance(track, str))
    ids: dict[_Object, int] = {
        (label, track): int(track) for length, track, label in tracks if length <= 3 and track.isdecimal()
    }
    possible = set(range(1, highest + 1))
    if len(possible & set(ids.values())) < len(tracks):
        ids = {}
    rest = [one for one in dict.fromkeys([*((label, track) for _, track, label in tracks), *objects]) if one not in ids]
    return ids | dict(zip(rest, sorted(possible - set(ids.values())), strict=False))
