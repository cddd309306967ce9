"""The hints for each frame of one video, checked before any work starts. Masks in files are read when they are due."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from reelwright.config.data import Mask255
from reelwright.data.checks.findings import print_findings
from reelwright.data.sources.arrays.objects import as_array
from reelwright.io.errors import UsageError, video_error
from reelwright.io.progress import format_count, info, warn
from reelwright.media.mask_files import open_mask_files, pair_masks
from reelwright.media.mask_ids import guess_mask_255
from reelwright.media.masks import VOID, Ids, Masks
from reelwright.tasks.segment.files import mask_names
from reelwright.tasks.segment.metrics import objects_in
from reelwright.tasks.segment.models.base import Prompt, Prompts
from reelwright.tasks.segment.points import Point, as_prompts, object_id
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.tracking import Area


@dataclass(frozen=True)
class GivenMask:
    read: Callable[[], Ids]
    objects: Sequence[int]
    """Those that it speaks of. One with no pixel is not visible."""


@dataclass(frozen=True)
class Schedule:
    masks: Mapping[int, GivenMask]
    points: Mapping[int, Prompts] = field(default_factory=dict)
    palette: bytes | None = None
    files: Sequence[Path] = ()

    @property
    def objects(self) -> tuple[int, ...]:
        return tuple(sorted(set[int]().union(*(mask.objects for mask in self.masks.values()), *self.points.values())))

    def at(self, frame: int) -> Prompts:
        hints = dict(self.points.get(frame, {}))
        if mask := self.masks.get(frame):
            ids = mask.read()
            hints |= {number: Prompt(ids == number) for number in mask.objects}
        return hints

    @classmethod
    def from_truth(cls, masks: Masks, area: Area) -> Self:
        """Each object's first true mask, and no later one."""
        print_findings(masks.warnings)
        if not masks.first_seen:
            raise video_error(
                area.name, "empty-mask", "none of its masks has an object", "Give --mask, or leave it out."
            )
        given = {
            frame: GivenMask(
                functools.partial(masks.read, frame), [one for one, at in masks.first_seen.items() if at == frame]
            )
            for frame in set(masks.first_seen.values())
        }
        return cls(given, palette=masks.palette)

    @classmethod
    def given(
        cls,
        prompts: UserPrompts,
        area: Area,
        frame_names: Sequence[str] | None,
        length: int,
        mask_255: Mask255 | None = None,
        known: Collection[int] = (),
        may_be_blank: bool = False,
    ) -> Self:
        sources, of_folders = _placed(prompts, area.name, frame_names, length)
        files = {frame: source for frame, source in sources.items() if isinstance(source, Path)}
        opened = open_mask_files(files, mask_255=mask_255) if files else None
        masks, empty = {}, []
        for frame, source in sorted(sources.items()):
            name = str(files.get(frame, f"the mask of frame {frame}" if length > 1 else "the mask"))
            if opened and frame in files:
                require_size(f"{name} has", opened.size, area)
                mask = GivenMask(functools.partial(opened.read, frame), objects_in(area.of(opened.read(frame))))
            else:
                mask = _of_array(name, source, area, mask_255)
            if mask.objects:
                masks[frame] = mask
            elif frame in of_folders:
                empty.append(name)
            elif not may_be_blank or (mask.read() > 0).any():
                raise video_error(area.name, "empty-mask", f"{name} has no object in {area}", _EMPTY_REMEDY)
        if empty and not (masks or prompts.points):
            raise video_error(
                area.name, "empty-mask", f"no mask beside {empty[0]} has an object in {area}", _EMPTY_REMEDY
            )
        if empty:
            warn(f"passed over {format_count(len(empty), 'mask')} with no object, such as {empty[0]}.")
        for point in prompts.points:
            _require_within(point, area, length)
        points = as_prompts(prompts.points, {*known, *(one for mask in masks.values() for one in mask.objects)})
        for frame in points.keys() & masks.keys():
            if both := points[frame].keys() & masks[frame].objects:
                raise UsageError(f"Object {min(both)} has a mask and a box or click in frame {frame}. Give only one.")
        schedule = cls(masks, points, opened.palette if opened else None, list(files.values()))
        schedule._require_a_start(known)
        return schedule

    def _require_a_start(self, known: Collection[int]) -> None:
        """A click beside an object can only correct one that there is."""
        started = set(known)
        for frame in sorted({*self.masks, *self.points}):
            started.update(self.masks[frame].objects if frame in self.masks else ())
            for number, hint in self.points.get(frame, {}).items():
                if not (number in started or hint.box or any(on for _, _, on in hint.clicks)):
                    raise UsageError(f"Object {number} has only clicks beside it. Give also a click on it, or a box.")
                started.add(number)


_EMPTY_REMEDY = "Give one in which the background is 0, or black, and each object has its own number or colour."


def require_size(what_has: str, size: Sequence[int], area: Area) -> None:
    if tuple(size) != area.size:
        cause = f"{what_has} {size[1]}x{size[0]} pixels, and the video's frames have {area.size[1]}x{area.size[0]}"
        raise video_error(
            area.name, "mask-size", cause, "Draw it on an upright frame, or scale it by nearest neighbour."
        )


def _placed(
    prompts: UserPrompts, video: str, frame_names: Sequence[str] | None, length: int
) -> tuple[dict[int, Any], set[int]]:
    """The masks by frame, and which of these frames are a folder's."""
    sources, of_folders = dict[int, Any](), set[int]()
    for frame, source in prompts.masks:
        if isinstance(source, Path) and source.is_dir():
            if not (own := pair_masks(source, frame_names, length)):
                raise video_error(
                    video, "no-masks", f"{source} has no PNG for any of its frames", "Name them like these."
                )
            info(f"{source}: using {format_count(len(own), 'mask')}, from frame {min(own):,} to {max(own):,}.")
            of_folders.update(own)
        else:
            own = {_frame_by_name(source, mask_names(frame_names, length)) if frame is None else frame: source}
        _require_frame(max(own), "a mask", video, length)
        if twice := own.keys() & sources.keys():
            raise UsageError(
                f"Two masks are for frame {min(twice)}. Put all its objects in one, or give the other as FRAME:PATH."
            )
        sources |= own
    return sources, of_folders


def _frame_by_name(path: Path, names: Sequence[str]) -> int:
    """A mask that is named like a frame, as our own are, is for that frame. Any other is for the first."""
    if path.stem in names:
        if frame := names.index(path.stem):
            info(f"{path}: by its name, this is the mask of frame {frame:,}. FRAME:PATH gives another.")
        return frame
    if path.stem.isdecimal() and int(path.stem):
        raise UsageError(
            f"{path}: is numbered, and no frame has that name; they go from {names[0]} to {names[-1]}. "
            f"Say which frame it is for, counted from 0, as in --mask 0:{path}."
        )
    if path.stem.rstrip("0")[-1:].isdecimal():
        info(f"{path}: is taken as the mask of the first frame. FRAME:PATH gives another.")
    return 0


def _require_frame(frame: int, what: str, video: str, length: int) -> None:
    if frame >= length:
        cause = f"has {format_count(length, 'frame')}, and {what} is given for frame {frame:,}"
        raise video_error(video, "past-end", cause, f"Give a frame from 0 to {length - 1:,}.")


def _require_within(point: Point, area: Area, length: int) -> None:
    _require_frame(point.frame, f"a {point.kind}", area.name, length)
    x, y = point.values[0] - area.left, point.values[1] - area.top
    reaches = min(x + point.values[2], y + point.values[3]) > 0 if point.kind == "box" else min(x, y) >= 0
    if not (reaches and x < area.width and y < area.height):
        remedy = "Count pixels from the top left corner of the upright frame, with x to the right."
        raise video_error(area.name, "outside", f"{point} lies outside {area}", remedy)


def _of_array(name: str, given: Any, area: Area, mask_255: Mask255 | None) -> GivenMask:
    """Ids, or a dict from each id to its own mask."""
    if isinstance(given, Mapping):
        ids = np.zeros(area.size, np.int16)
        for number, own in given.items():
            ids[_whole_numbers(name, own, area) > 0] = object_id(number)
        return GivenMask(lambda: ids, sorted(map(int, given)))
    ids = _whole_numbers(name, given, area)
    if 255 in (objects := objects_in(ids)) and (mask_255 or guess_mask_255(objects, False)) == "void":
        if mask_255 is None:
            warn(f"255 in {name} is read as void. If it is an object, give it another id.")
        ids[ids == 255] = VOID
    return GivenMask(lambda: ids, objects_in(area.of(ids)))


def _whole_numbers(name: str, given: Any, area: Area) -> Ids:
    try:
        values = np.asarray(given) if hasattr(given, "getpalette") else as_array(given)
    except ValueError as error:
        raise UsageError(f"{name} is not one array. Give ids or booleans as (height, width).") from error
    if values.ndim != 2 or values.dtype.kind not in "buif" or not values.size:
        raise UsageError(f"{name} is {values.dtype} of shape {values.shape}. Give ids or booleans as (height, width).")
    if not (VOID <= values.min() <= values.max() <= 255 and ((ids := values.astype(np.int16)) == values).all()):
        raise UsageError(f"{name} has values that are not ids. Give whole numbers from 0 to 255, or booleans.")
    require_size(f"{name} has", values.shape, area)
    return ids
