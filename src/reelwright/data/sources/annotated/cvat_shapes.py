"""Reads the polygons, masks and ellipses in CVAT's XML 1.1, for video or for images."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from reelwright.data.sources.annotated.export_frames import Clip, Frame, ShapeExport
from reelwright.data.sources.annotated.export_series import is_cvats_name, series_of
from reelwright.data.sources.exports.cvat import Task, is_outside, read_tasks
from reelwright.data.sources.exports.intervals import schema_errors
from reelwright.data.sources.exports.xml_files import Element, parse_xml
from reelwright.data.sources.names import as_name, is_video_name
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import format_count
from reelwright.media.shape_masks import Instance
from reelwright.media.shapes import Ellipse, Polygon, RowRuns, Shape, stated_size

_SHAPES = ("polygon", "mask", "ellipse")
_UNKNOWN_SIZE = 10**9
"""Scripts leave out a task's size, or all of `meta`. Any frame may then have a shape."""


def has_shapes(text: str, ellipses: bool) -> bool:
    """Ellipses alone do not say that an export is for segmenting, as they may mark events like boxes."""
    return bool(re.search(rf"<(polygon|mask{'|ellipse' * ellipses})\s", text))


def read(path: Path, text: str) -> ShapeExport:
    document = parse_xml(path, text, "annotations", "CVAT")
    loose = defaultdict(list)
    has_tracks = document.find("track") is not None
    with schema_errors(path):
        described = list(read_tasks(document, _UNKNOWN_SIZE))
        source = as_name(document.findtext("meta/source"))
        assumed = Task("", source, "", 0, _UNKNOWN_SIZE, 1, 0, None, of_images=not (has_tracks or source))
        tasks = {task.id: _TaskFrames(path, task) for task in described or [assumed]}
        for place, element in enumerate(document):
            if element.tag not in ("track", "image"):
                continue
            frames = tasks[element.attrib["task_id"]] if len(tasks) > 1 else next(iter(tasks.values()))
            if element.tag == "track":
                frames.add_track(element, element.get("id", f"number {place}"))
                continue
            name = element.get("name") or f"frame_{int(element.attrib['id']):06}"
            size = stated_size(element.get("height"), element.get("width"))
            instances = _instances(((shape, shape) for shape in element if not is_outside(shape)), name)
            task = frames.task
            _, number = series_of(name)
            if not task.of_images and number is not None and is_cvats_name(name):
                frame = frames.at(number)
                frame.size = size
                frame.instances += instances
            elif not task.of_images and is_video_name(task.video):
                is_certain = element.get("id") == str(number)
                frames.renamed.append(Frame(name, size, number if is_certain else None, instances))
            else:
                tracked = any(one.track for one in instances)
                subset = element.get("subset", task.subset)
                loose[subset].append(Frame(name, size, None, instances, tracked=tracked))
        clips = [frames.clip() for frames in tasks.values() if frames.listed or frames.renamed]
        return ShapeExport(path, "CVAT's XML", clips, loose)


class _TaskFrames:
    """Gathers the frames of one task, by the numbers that the export gives them."""

    def __init__(self, path: Path, task: Task) -> None:
        self.task = task
        self.listed: dict[int, Frame] = {}
        self.renamed: list[Frame] = []
        """These are frames of its video that a script has named, and not CVAT."""
        self._where = f"{path}, task {task.id}" if task.id else str(path)
        self._shown = range(task.offset + task.start, task.offset + task.stop, task.step)
        self._lone: dict[int, list[tuple[Element, Element]]] = defaultdict(list)
        self._unwritten: set[int] = set()

    def at(self, number: int) -> Frame:
        if not self._shown.start <= number < self._shown.stop:
            raise ReelwrightError(
                f"{self._where}: has a shape at frame {number:,}, which the task does not have. Export it by itself."
            )
        if number not in self.listed:
            self.listed[number] = Frame(f"frame_{number:06}", self.task.size, number - self.task.offset)
        return self.listed[number]

    def add_track(self, track: Element, id_: str) -> None:
        step = self.task.step
        shapes = sorted(((int(one.attrib["frame"]), one) for one in track if one.tag in _SHAPES), key=lambda p: p[0])
        visible = [(number, shape) for number, shape in shapes if not is_outside(shape)]
        # CVAT writes a shape that is no track, as every brush mask is, as a track of one frame.
        if len(visible) == 1 and shapes[-1][0] <= visible[0][0] + step:
            self.at(visible[0][0])
            self._lone[visible[0][0]].append((track, visible[0][1]))
            return
        for number, shape in visible:
            instance = _instance(track, shape, f"track {id_} at frame {number}")
            keyframe = shape.get("keyframe") != "0"
            self.at(number).instances.append(replace(instance, track=id_, keyframe=keyframe))
        for (number, shape), (following, after) in itertools.pairwise(shapes):
            if not is_outside(shape):
                self._unwritten.update(range(number + step, min(following, self._shown.stop), step))
            if is_outside(after) and not is_outside(shape) and following in self._shown:
                self.at(following).reviewed = True
        for (number, _), (following, _) in itertools.pairwise(visible):
            for away in range(number + step, following, step):
                self.at(away).reviewed = True

    def clip(self) -> Clip:
        for number, shapes in self._lone.items():
            self.listed[number].instances += _instances(shapes, f"frame {number}")
        task = self.task
        frames = [frame for number, frame in sorted(self.listed.items()) if number not in self._unwritten]
        numbers = self._shown if self.listed and len(self._shown) < _UNKNOWN_SIZE else None
        clip = Clip(task.video or f"task {task.id}", frames + self.renamed, task.video, task.subset, numbers)
        if self._unwritten:
            count = format_count(len(self._unwritten), "frame")
            cause = f"its tracks have no shape in {count} between keyframes, which count as not annotated"
            remedy = "Unless those were deleted, export it from CVAT itself, which writes every frame."
            clip.warnings.append(Problem(self._where, "missing-masks", cause, remedy, "warning"))
        return clip


def _instances(shapes: Iterable[tuple[Element, Element]], where: str) -> list[Instance]:
    """Return the objects of one frame, from each shape and the element with its label. A group is one object."""
    groups = defaultdict(list)
    for place, (owner, shape) in enumerate(shapes):
        if shape.tag in _SHAPES:
            one = _instance(owner, shape, f"the {shape.tag} of {owner.get('label', '')!r} at {where}")
            groups[one.label, one.track, owner.get("group_id", "0").lstrip("0") or place].append(one)
    return list(map(_joined, groups.values()))


def _joined(group: Sequence[Instance]) -> Instance:
    return replace(group[0], parts=tuple(part for one in group for part in one.parts))


def _instance(owner: Element, shape: Element, where: str) -> Instance:
    track = as_name(shape.get("track_id") or shape.findtext("attribute[@name='track_id']")) or None
    return Instance((_shape(shape),), as_name(owner.get("label")), where, track, int(shape.get("z_order", 0)))


def _shape(element: Element) -> Shape:
    values = element.attrib
    if element.tag == "polygon":
        return Polygon(values["points"])
    if element.tag == "mask":
        return RowRuns(values["rle"], tuple(values[key] for key in ("left", "top", "width", "height")))
    return Ellipse((*(values[key] for key in ("cx", "cy", "rx", "ry")), values.get("rotation", "0")))
