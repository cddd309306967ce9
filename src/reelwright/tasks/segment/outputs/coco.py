"""Writes masks in COCO's format as they come, with the keys that its variants for video add."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.frames import FrameFolder
from reelwright.data.sources.names import is_image_name
from reelwright.io.files import WriteTarget, atomic_path
from reelwright.tasks.segment.files import mask_name
from reelwright.tasks.segment.outputs.regions import Region
from reelwright.tasks.segment.part import Part

_GROUP_SHIFTS = np.arange(0, 35, 5)
"""A count is spelt in groups of five bits, and seven of them hold any."""


@contextmanager
def coco_writer(target: WriteTarget, part: Part) -> Iterator[Callable[[int, Sequence[Region]], None]]:
    """Yield a function that takes each frame's number and regions in turn."""
    height, width = part.size
    head = {
        "info": {"description": "Masks that reelwright tracked"},
        "licenses": [],
        "categories": [{"id": 1, "name": "object", "supercategory": "object"}],
        "videos": [_video(part)],
    }
    annotation_ids = itertools.count(1)
    with atomic_path(target) as partial, partial.open("w", encoding="utf-8") as file:

        def add(entry: dict[str, Any], is_first: bool) -> None:
            file.write(("\n" if is_first else ",\n") + json.dumps(entry))

        def write(number: int, regions: Sequence[Region]) -> None:
            for region in regions:
                annotation = {
                    "id": next(annotation_ids),
                    "image_id": number + 1,
                    "video_id": 1,
                    "category_id": 1,
                    "track_id": region.id,
                    "iscrowd": 0,
                    "area": region.area,
                    "bbox": region.box,
                    "segmentation": {"size": part.size, "counts": compressed_counts(region.runs, height * width)},
                }
                add(annotation, annotation["id"] == 1)

        file.write(json.dumps(head).removesuffix("}") + ',\n"images": [')
        for number, name in zip(part.frames, _file_names(part), strict=True):
            image = {"id": number + 1, "file_name": name, "video_id": 1, "frame_id": number}
            add(image | {"width": width, "height": height}, number == part.frames.start)
        file.write('],\n"annotations": [')
        yield write
        file.write("]}\n")


def _video(part: Part) -> dict[str, Any]:
    video = part.video
    names = {"name": os.path.basename(video.name.rstrip("/\\")), "file_name": video.name}
    fps = video.fps if video.timed else None
    return {"id": 1, **names, "width": part.size[1], "height": part.size[0], "length": len(video), "fps": fps}


def _file_names(part: Part) -> Iterator[str]:
    """Yield the name of each frame's file, or the one that it would have among a video's extracted frames."""
    source = base_source(part.footage)
    if is_image_name(source.name) and len(part.video) == 1:
        yield os.path.basename(source.name)
        return
    files = source.files()[0] if isinstance(source, FrameFolder) else []
    by_stem = {os.path.splitext(name)[0]: name for name in map(os.path.basename, files)}
    for number in part.frames:
        stem = mask_name(part.frame_names, number)
        yield by_stem.get(stem, f"{stem}.jpg")


def compressed_counts(runs: NDArray[np.int64], pixels: int) -> str:
    """Spell the lengths of the gaps and the runs in turn, as COCO's own tools do."""
    edges = runs.ravel()
    joined = np.flatnonzero(edges[1:] == edges[:-1])  # where a run goes on in the next column
    edges = np.concatenate([[0], np.delete(edges, [joined, joined + 1]), [pixels]])
    counts = np.trim_zeros(np.diff(edges), "b")
    counts[3:] -= counts[1:-2].copy()
    shifted = counts[:, None] >> _GROUP_SHIFTS
    # A number ends with the group above which all bits repeat its sign.
    goes_on = (shifted >> 4 != 0) & (shifted >> 4 != -1)
    is_used = np.ones_like(goes_on)
    is_used[:, 1:] = goes_on[:, :-1]
    return bytes(((shifted & 31 | goes_on << 5) + ord("0"))[is_used].astype(np.uint8)).decode()
