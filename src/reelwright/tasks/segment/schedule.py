"""Checks the prompts for each frame of one video before any work starts. Mask files are read when they are due."""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from reelwright.media.masks import VOID, Ids, Masks, slice_masks
from reelwright.tasks.segment.files import mask_name
from reelwright.tasks.segment.metrics import objects_in
from reelwright.tasks.segment.models.base import Prompt, Prompts
from reelwright.tasks.segment.prompts import Point, UserPrompts, object_id
from reelwright.tasks.segment.tracking import Viewport

_EMPTY_REMEDY = "Give one in which the background is 0, or black, and each object has its own number or colour."


@dataclass(frozen=True)
class MaskPrompt:
    read: Callable[[], Ids]
    objects: Sequence[int]
    """The objects that it prompts. One with no pixel is not visible."""


@dataclass(frozen=True)
class PromptSchedule:
    masks: Mapping[int, MaskPrompt]
    points: Mapping[int, Prompts] = field(default_factory=dict)
    palette: bytes | None = None
    files: Sequence[Path] = ()

    @property
    def objects(self) -> tuple[int, ...]:
        return tuple(sorted(set[int]().union(*(mask.objects for mask in self.masks.values()), *self.points.values())))

    @property
    def first_prompts(self) -> dict[int, int]:
        """The frame of each object's first prompt, by its id."""
        prompted = [*((frame, mask.objects) for frame, mask in self.masks.items()), *self.points.items()]
        latest_first = sorted(prompted, key=lambda pair: -pair[0])
        return {number: frame for frame, objects in latest_first for number in objects}

    def at(self, frame: int) -> Prompts:
        prompts = dict(self.points.get(frame, {}))
        if mask := self.masks.get(frame):
            ids = mask.read()
            prompts |= {number: Prompt(ids == number) for number in mask.objects}
        return prompts

    @classmethod
    def from_truth(cls, masks: Masks, viewport: Viewport, part: range) -> Self:
        """Prompt each object with its first true mask in the part, and with no later one."""
        print_findings(masks.warnings)
        within = slice_masks(masks, part, None)
        if not (within and within.first_seen):
            where = f" from frame {part[0]:,} to {part[-1]:,}" if masks.first_seen else ""
            remedy = "Give --mask, or leave it out."
            raise video_error(viewport.name, "empty-mask", f"none of its masks{where} has an object", remedy)
        given = {}
        for frame in set(within.first_seen.values()):
            objects = [number for number, first in within.first_seen.items() if first == frame]
            given[part[frame]] = MaskPrompt(functools.partial(within.read, frame), objects)
        return cls(given, palette=masks.palette)

    @classmethod
    def from_user(
        cls,
        prompts: UserPrompts,
        viewport: Viewport,
        frame_names: Sequence[str] | None,
        length: int,
        mask_255: Mask255 | None = None,
        known: Collection[int] = (),
        may_be_blank: bool = False,
        part: range | None = None,
    ) -> Self:
        """Check the user's prompts against a video, or its `part`. `known` are the objects that are already tracked."""
        part = part or range(length)
        sources, folder_frames = _masks_by_frame(prompts, viewport.name, frame_names, length, part)
        files = {frame: source for frame, source in sources.items() if isinstance(source, Path)}
        opened = open_mask_files(files, mask_255=mask_255) if files else None
        masks: dict[int, MaskPrompt] = {}
        empty = []
        for frame, source in sorted(sources.items()):
            name = str(files.get(frame, f"the mask of frame {frame}" if length > 1 else "the mask"))
            if opened and frame in files:
                require_size(f"{name} has", opened.size, viewport)
                mask = MaskPrompt(functools.partial(opened.read, frame), objects_in(viewport.crop(opened.read(frame))))
            else:
                mask = _mask_from_array(name, source, viewport, mask_255)
            if mask.objects:
                masks[frame] = mask
            elif frame in folder_frames:
                empty.append(name)
            elif not may_be_blank or (mask.read() > 0).any():
                raise video_error(viewport.name, "empty-mask", f"{name} has no object in {viewport}", _EMPTY_REMEDY)
        if empty and not (masks or prompts.points):
            cause = f"no mask beside {empty[0]} has an object in {viewport}"
            raise video_error(viewport.name, "empty-mask", cause, _EMPTY_REMEDY)
        if empty:
            warn(f"passed over {format_count(len(empty), 'mask')} with no object, such as {empty[0]}.")
        points = _point_prompts(prompts.points, masks, known, viewport, length, part)
        schedule = cls(masks, points, opened.palette if opened else None, list(files.values()))
        schedule._require_positive_prompts(known)
        return schedule

    def _require_positive_prompts(self, known: Collection[int]) -> None:
        """Refuse an object that starts with only negative clicks, which can only correct one that there is."""
        started = set(known)
        for frame in sorted({*self.masks, *self.points}):
            started.update(self.masks[frame].objects if frame in self.masks else ())
            for number, prompt in self.points.get(frame, {}).items():
                if not (number in started or prompt.box or any(on for _, _, on in prompt.clicks)):
                    raise UsageError(f"Object {number} has only clicks beside it. Give also a click on it, or a box.")
                started.add(number)


def _point_prompts(
    points: Sequence[Point],
    masks: Mapping[int, MaskPrompt],
    known: Collection[int],
    viewport: Viewport,
    length: int,
    part: range,
) -> Mapping[int, Prompts]:
    """Return the boxes and clicks by frame and object, with ids for new objects that no mask uses."""
    for point in points:
        if point.frame is not None:
            _require_frame(point.frame, f"a {point.kind}", viewport.name, length, part)
        _require_within(point, viewport)
    taken = {*known, *(number for mask in masks.values() for number in mask.objects)}
    by_frame = _as_prompts(points, taken, part.start)
    for frame in by_frame.keys() & masks.keys():
        if both := by_frame[frame].keys() & masks[frame].objects:
            raise UsageError(f"Object {min(both)} has a mask and a box or click in frame {frame}. Give only one.")
    return by_frame


def require_size(what_has: str, size: Sequence[int], viewport: Viewport) -> None:
    if tuple(size) != viewport.size:
        cause = (
            f"{what_has} {size[1]}x{size[0]} pixels, and the video's frames have {viewport.size[1]}x{viewport.size[0]}"
        )
        remedy = "Draw it on an upright frame, or scale it by nearest neighbour."
        raise video_error(viewport.name, "mask-size", cause, remedy)


def _masks_by_frame(
    prompts: UserPrompts, video: str, frame_names: Sequence[str] | None, length: int, part: range
) -> tuple[dict[int, Any], set[int]]:
    """Return the masks by frame, and those of the frames whose masks come from a folder."""
    sources = dict[int, Any]()
    folder_frames = set[int]()
    for frame, source in prompts.masks:
        if isinstance(source, Path) and source.is_dir():
            masks = pair_masks(source, frame_names, length)
            if not masks:
                cause = f"{source} has no PNG for any of its frames"
                raise video_error(video, "no-masks", cause, "Name them like these.")
            if not (masks := {number: path for number, path in masks.items() if number in part}):
                cause = f"{source} has no mask for the frames {part[0]:,} to {part[-1]:,}, which are to be tracked"
                raise video_error(video, "no-masks", cause, "Add one, or change --start and --end.")
            info(f"{source}: using {format_count(len(masks), 'mask')}, from frame {min(masks):,} to {max(masks):,}.")
            folder_frames.update(masks)
        else:
            masks = {_frame_by_name(source, frame_names, length, part) if frame is None else frame: source}
        _require_frame(max(masks), "a mask", video, length, part)
        if twice := masks.keys() & sources.keys():
            raise UsageError(
                f"Two masks are for frame {min(twice)}. Put all its objects in one, or give the other as FRAME:PATH."
            )
        sources |= masks
    return sources, folder_frames


def _frame_by_name(source: Any, names: Sequence[str] | None, length: int, part: range) -> int:
    """Return the frame that a mask is named after, as our own are. Any other mask is for the part's first frame."""
    if not isinstance(source, Path):
        return part.start
    stem = source.stem
    frame = int(stem) if stem.isdecimal() else length
    if names and stem in names:
        frame = names.index(stem)
    if frame < length and mask_name(names, frame) == stem:
        if frame != part.start:
            info(f"{source}: by its name, this is the mask of frame {frame:,}. FRAME:PATH gives another.")
        return frame
    if stem.isdecimal() and int(stem):
        raise UsageError(
            f"{source}: is numbered, and no frame has that name; they go from {mask_name(names, 0)} to "
            f"{mask_name(names, length - 1)}. Say which frame it is for, counted from 0, as in "
            f"--mask {part.start}:{source}."
        )
    if stem.rstrip("0")[-1:].isdecimal():
        first = f"frame {part.start:,}, the first from --start" if part.start else "the first frame"
        info(f"{source}: is taken as the mask of {first}. FRAME:PATH gives another.")
    return part.start


def _require_frame(frame: int, what: str, video: str, length: int, part: range) -> None:
    if frame not in part and len(part) < length:
        cause = (
            f"{what} is given for frame {frame:,}, and only the frames {part[0]:,} to {part[-1]:,} are to be tracked"
        )
        remedy = "Frames count from the video's start. Give one of those, or change --start and --end."
        raise video_error(video, "outside", cause, remedy)
    if frame >= length:
        cause = f"has {format_count(length, 'frame')}, and {what} is given for frame {frame:,}"
        raise video_error(video, "past-end", cause, f"Give a frame from 0 to {length - 1:,}.")


def _require_within(point: Point, viewport: Viewport) -> None:
    x, y = point.values[0] - viewport.left, point.values[1] - viewport.top
    reaches = min(x + point.values[2], y + point.values[3]) > 0 if point.kind == "box" else min(x, y) >= 0
    if not (reaches and x < viewport.width and y < viewport.height):
        remedy = "Count pixels from the top left corner of the upright frame, with x to the right."
        raise video_error(viewport.name, "outside", f"{point} lies outside {viewport}", remedy)


def _mask_from_array(name: str, given: Any, viewport: Viewport, mask_255: Mask255 | None) -> MaskPrompt:
    """Read a mask from an array of ids, or from a dict of each id's own mask."""
    if isinstance(given, Mapping):
        ids = np.zeros(viewport.size, np.int16)
        for number, masks in given.items():
            ids[_as_ids(name, masks, viewport) > 0] = object_id(number)
        return MaskPrompt(lambda: ids, sorted(map(int, given)))
    ids = _as_ids(name, given, viewport)
    objects = objects_in(ids)
    if 255 in objects and (mask_255 or guess_mask_255(objects, False)) == "void":
        if mask_255 is None:
            warn(f"255 in {name} is read as void. If it is an object, give it another id.")
        ids[ids == 255] = VOID
    return MaskPrompt(lambda: ids, objects_in(viewport.crop(ids)))


def _as_ids(name: str, given: Any, viewport: Viewport) -> Ids:
    try:
        values = np.asarray(given) if hasattr(given, "getpalette") else as_array(given)
    except ValueError as error:
        raise UsageError(f"{name} is not one array. Give ids or booleans as (height, width).") from error
    if values.ndim != 2 or values.dtype.kind not in "buif" or not values.size:
        raise UsageError(f"{name} is {values.dtype} of shape {values.shape}. Give ids or booleans as (height, width).")
    if not (VOID <= values.min() <= values.max() <= 255 and (values % 1 == 0).all()):
        raise UsageError(f"{name} has values that are not ids. Give whole numbers from 0 to 255, or booleans.")
    require_size(f"{name} has", values.shape, viewport)
    return values.astype(np.int16)


def _as_prompts(points: Sequence[Point], taken: Collection[int], first_frame: int) -> dict[int, dict[int, Prompt]]:
    """Return prompts by frame and object. A point with no id is a new object, which gets the lowest free id."""
    used = {*taken, *(point.object for point in points)}
    free = (number for number in itertools.count(1) if number not in used)
    by_frame: dict[int, dict[int, Prompt]] = {}
    for point in points:
        frame = first_frame if point.frame is None else point.frame
        prompts = by_frame.setdefault(frame, {})
        number = point.object or object_id(next(free))
        prompt = prompts.get(number, Prompt())
        x, y, *rest = point.values
        if point.kind == "click":
            prompts[number] = replace(prompt, clicks=(*prompt.clicks, (x, y, bool(rest[0]))))
        elif prompt.box:
            raise UsageError(f"Object {number} has two boxes in frame {frame}. Give one.")
        else:
            prompts[number] = replace(prompt, box=(x, y, rest[0], rest[1]))
    return by_frame
