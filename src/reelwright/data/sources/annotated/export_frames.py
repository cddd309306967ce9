"""Defines what a reader of COCO or CVAT shapes returns, and decides which of a video's frames are annotated."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reelwright.io.errors import Problem
from reelwright.io.progress import format_count
from reelwright.media.shape_masks import Instance
from reelwright.media.shapes import Size


@dataclass(slots=True)
class Frame:
    """Describes one picture that an export lists."""

    name: str
    """This is its image file as the export names it, which need not exist."""
    size: Size | None
    number: int | None = None
    """This is its place in its video, counted from 0, if the export states that."""
    instances: list[Instance] = field(default_factory=list)
    reviewed: bool = False
    """If true, it is empty when it has no instances. Otherwise it is then not annotated."""
    tracked: bool = False
    """If true, the export says that it is a frame of some video, and not of which."""


@dataclass
class Clip:
    """Describes one video, or one still image."""

    name: str
    frames: list[Frame]
    video: str = ""
    """This is the video file that the export names."""
    subset: str = ""
    numbers: range | None = None
    """The image files with these numbers in their names are its frames. By default, all of the series are."""
    still: bool = False
    group: str | None = None
    warnings: list[Problem] = field(default_factory=list)


@dataclass
class ShapeExport:
    path: Path
    format: str
    clips: list[Clip]
    loose: dict[str, list[Frame]]
    """These pictures, by subset, belong to no video that the export names."""


def annotated_frames(path: Path, clip: Clip) -> list[Frame]:
    """Return the frames that have a mask, which may be empty. The clip's frames must be in order."""
    frames = clip.frames
    if frozen := _frozen_tail(frames):
        frames = frames[:-frozen]
        cause = f"its last {format_count(frozen, 'frame')} only repeat the last keyframes, and count as not annotated"
        remedy = "If the objects do stand still, set a keyframe in the last frame."
        clip.warnings.append(Problem(f"{path}, {clip.name}", "open-tracks", cause, remedy, "warning"))
    places = defaultdict(list)
    for place, frame in enumerate(frames):
        for one in frame.instances:
            if one.keyframe is not None:
                places[one.track].append(place)

    def is_in_a_track(place: int) -> bool:
        return any(0 < bisect.bisect(seen, place) < len(seen) for seen in places.values())

    return [frame for place, frame in enumerate(frames) if frame.instances or frame.reviewed or is_in_a_track(place)]


def _frozen_tail(frames: Sequence[Frame]) -> int:
    """Count the copies that CVAT makes, up to the video's end, of a track that nobody has ended."""
    for count, (frame, before) in enumerate(zip(frames[::-1], frames[-2::-1], strict=False)):
        earlier = {one.track: one.parts for one in before.instances}
        copies = [one.keyframe is False and earlier.get(one.track) == one.parts for one in frame.instances]
        if frame.reviewed or not copies or not all(copies):
            return count
    return max(0, len(frames) - 1)
