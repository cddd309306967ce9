"""Reads CVAT's XML 1.1, for video or for images, of a job, a task or a project."""

import itertools
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, schema_errors
from reelwright.data.sources.exports.xml_files import Element, parse_xml
from reelwright.data.sources.interval_lists import UNREVIEWED, is_unreviewed
from reelwright.data.sources.names import as_name, is_video_name, split_in_name
from reelwright.io.errors import ReelwrightError
from reelwright.media.shapes import Size, stated_size
from reelwright.media.subclip import Span

FRAME_NAME = re.compile(r"frame_(\d+)(\.\w+)?")
_COCO_MEMBER = re.compile(r"(annotations/instances_[^/]*|\.coco|^result)\.json$")


@dataclass(frozen=True)
class Task:
    """Describes the frames of one video that CVAT showed: `start`, and each `step` after it, up to `stop`."""

    id: str
    video: str
    subset: str
    start: int
    stop: int
    step: int
    offset: int
    """A project numbers the frames of a subset's tasks in one run, so this many come before the video's first."""
    size: Size | None
    of_images: bool


_Stretch = tuple[Task, str, int, int]
"""A task, a label, the first frame, and the frame after the last, as the export numbers them."""


def recognises(text: str, file: ExportFile) -> bool:
    return is_cvat(text)


def is_cvat(text: str) -> bool:
    return text.lstrip().startswith("<") and re.search(r"<annotations[\s>]", text[:2000]) is not None


def refuse_archive(path: Path) -> None:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "annotations.xml" in archive.namelist():
            raise ReelwrightError(f"{path}: is an archive from CVAT. Unpack it, and give its annotations.xml.")
        if any(map(_COCO_MEMBER.search, archive.namelist())):
            raise ReelwrightError(f"{path}: is an archive of a COCO export. Unpack it, and give its folder.")


def read(text: str, file: ExportFile) -> Export:
    document = parse_xml(file.path, text, "annotations", "CVAT")
    attribute = _chosen_attribute(document, file)
    found: dict[tuple[Task, str], list[tuple[int, int]]] = defaultdict(list)
    with schema_errors(file.path):
        tasks = {task.id: task for task in _tasks(document, file)}
        for task, label, first, stop in _stretches(document, tasks, attribute, file):
            if not task.start <= first - task.offset < task.stop:
                raise ReelwrightError(
                    f"{file.path}: {label!r} is at frame {first:,}, which the task of {task.video} does not have. "
                    "Export each task by itself."
                )
            if label:
                found[task, label].append((first - task.offset, stop - task.offset))
    runs = {key: _join(stretches) for key, stretches in found.items()}
    lasting = {label for (task, label), joined in runs.items() if any(b - a > task.step for a, b in joined)}
    spans: dict[Task, list[tuple[str, Span]]] = defaultdict(list)
    for (task, label), joined in runs.items():
        is_state = label in lasting or is_unreviewed(label)
        spans[task] += [(label, Span(first, stop if is_state else first, True)) for first, stop in joined]
    annotated = list(spans)
    intervals = [one for task in tasks.values() for one in _intervals(task, spans[task], annotated, file)]
    roles = {"label": f"the attribute {attribute}" if attribute else "label (--columns label=NAME takes an attribute)"}
    return Export("CVAT's XML", roles, intervals)


def _chosen_attribute(document: Element, file: ExportFile) -> str | None:
    if not (wanted := file.explicit.get("label", [""])[0]):
        return None
    names = sorted({name for element in document.iter("attribute") if (name := element.get("name"))})
    if chosen := next((name for name in names if name.casefold() == wanted.casefold()), None):
        return chosen
    remedy = f"Give --columns label= one of: {', '.join(names)}." if names else "Leave out --columns."
    raise ReelwrightError(f"{file.path}: has no attribute {wanted!r}. {remedy}")


def _tasks(document: Element, file: ExportFile) -> Iterator[Task]:
    if not (tasks := list(read_tasks(document))):
        raise ReelwrightError(f"{file.path}: describes no task. Export it from CVAT as CVAT for video 1.1.")
    return (replace(task, video=task.video or _video_of_job(file)) for task in tasks)


def read_tasks(document: Element, unstated_size: int | None = None) -> Iterator[Task]:
    """Yield the tasks of a project, or the one task or job. A job names no video."""
    elements = [*document.iterfind("meta//task"), *document.iterfind("meta/job")]
    offset = 0
    previous = None
    for element in elements:
        subset = element.findtext("subset") or ""
        offset = offset if subset == previous else 0
        start = int(element.findtext("start_frame") or 0)
        filtered = re.search(r"step\s*=\s*([1-9]\d*)", element.findtext("frame_filter") or "")
        step = int(filtered[1]) if filtered else 1
        stop = start + step * int(element.findtext("size") or unstated_size or "")
        named = as_name(element.findtext("source") or document.findtext("meta/source") or element.findtext("name"))
        sides = (
            element.findtext(f"original_size/{side}") or document.findtext(f"meta/original_size/{side}")
            for side in ("height", "width")
        )
        of_images = element.findtext("mode") == "annotation"
        id_ = as_name(element.findtext("id"))
        yield Task(id_, named, subset, start, stop, step, offset, stated_size(*sides), of_images)
        offset += stop
        previous = subset


def _video_of_job(file: ExportFile) -> str:
    """Return the video that is named like the export or its folder, or else the only one."""
    names = filter(file.videos.find, (file.path.stem, file.path.absolute().parent.name))
    if found := next(names, None):
        return found
    if len(videos := list(filter(is_video_name, file.videos.files))) == 1:
        return videos[0]
    raise ReelwrightError(
        f"{file.path}: is the export of a job, which names no video. Name it like its video, or export the task."
    )


def _stretches(
    document: Element, tasks: dict[str, Task], attribute: str | None, file: ExportFile
) -> Iterator[_Stretch]:
    for element in document:
        if element.tag not in ("track", "image", "tag"):
            continue
        task = tasks[element.attrib["task_id"]] if len(tasks) > 1 else next(iter(tasks.values()))
        if element.tag == "track":
            shapes = sorted(
                (int(shape.attrib["frame"]), n, shape) for n, shape in enumerate(element.findall("*[@frame]"))
            )
            # A shape holds until the next, so the frames between keyframes need not be written.
            stops = [*(frame for frame, _, _ in shapes[1:]), task.offset + task.stop]
            for (frame, _, shape), stop in zip(shapes, stops, strict=False):
                if not is_outside(shape):
                    yield task, _label(element, shape, attribute), frame, stop
        else:
            marks = [element] if element.tag == "tag" else element.findall("*[@label]")
            for mark in itertools.filterfalse(is_outside, marks):
                frame = _frame_number(element, file)
                yield task, _label(mark, mark, attribute), frame, frame + task.step


def _frame_number(element: Element, file: ExportFile) -> int:
    if element.tag == "tag":
        return int(element.attrib["frame"])
    if found := FRAME_NAME.fullmatch(element.attrib["name"]):
        return int(found[1])
    raise ReelwrightError(
        f"{file.path}: labels single pictures, such as {element.attrib['name']}. Export a task of a video."
    )


def is_outside(shape: Element) -> bool:
    """A skeleton has no such flag of its own, and is outside when all its points are."""
    parts = [shape] if "outside" in shape.attrib else shape.findall("*[@outside]")
    return bool(parts) and all(part.get("outside") == "1" for part in parts)


def _label(owner: Element, shape: Element, attribute: str | None) -> str:
    label = as_name(owner.attrib["label"])
    if attribute is None or is_unreviewed(label):
        return label
    value = next((as_name(one.text) for one in shape.findall("attribute") if one.get("name") == attribute), "")
    return {"true": attribute, "false": "", "__undefined__": ""}.get(value, value)


def _join(stretches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for first, stop in sorted(stretches):
        if joined and first <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], stop))
        else:
            joined.append((first, stop))
    return joined


def _intervals(
    task: Task, spans: list[tuple[str, Span]], others: Sequence[Task], file: ExportFile
) -> Iterator[Interval]:
    where = f"{file.path}, task {task.id}"
    if not spans:  # nothing tells whether anybody has opened it
        yield Interval(task.video, (), None, where)
        return
    split = None if "split" in file.explicit else split_in_name(task.subset)
    for label, span in sorted(spans, key=lambda pair: pair[1].start):
        yield Interval(task.video, (label,), span, where, split=split)
    for span in _unseen(task, others):
        yield Interval(task.video, (UNREVIEWED,), span, where, split=split)


def _unseen(task: Task, annotated: Sequence[Task]) -> Iterator[Span]:
    """Yield the frames of a task's video that neither it nor another annotated task showed."""
    shown = _join([(other.start, other.stop) for other in annotated if other.video == task.video])
    edges = [0, *itertools.chain(*shown), math.inf]
    yield from (Span(first, stop, True) for first, stop in zip(edges[::2], edges[1::2], strict=True) if first < stop)
