"""Reads the masks in COCO's JSON, and in its forms for video: with `videos` and `frame_id`, or as in YouTube-VIS."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.data.sources.annotated.export_frames import Clip, Frame, ShapeExport
from reelwright.data.sources.exports.intervals import schema_errors
from reelwright.data.sources.exports.video_finder import as_path
from reelwright.data.sources.names import as_name, is_image_name, is_video_name
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.media.shape_masks import Instance
from reelwright.media.shapes import ColumnRuns, Polygon, Shape, stated_size

Entry = Mapping[str, Any]

_HAS_SHAPES = re.compile(r'"segmentations?"\s*:\s*(\{|\[\s*(null\s*,\s*)*[\[{0-9-])')
_TRACK_KEYS = ("track_id", "instance_id", "object_id")
_VIDEO_KEYS = ("file_name", "path", "name")
_FRAME_KEYS = ("frame_id", "frame_index", "frame_idx", "frame_number", "frame")
_OWN_VIDEO_KEYS = ("video", "video_name", "video_file", "video_path")


def recognises(text: str) -> bool:
    keys = (r'"(image|video)_id"\s*:', r'"annotations"\s*:\s*\[', r'"(images|videos)"\s*:\s*\[')
    return bool(re.match(r"\s*\{", text)) and all(re.search(key, text) for key in keys)


def has_shapes(text: str) -> bool:
    return bool(_HAS_SHAPES.search(text))


def read(path: Path, text: str) -> ShapeExport:
    document = _parse(path, text)
    with schema_errors(path):
        labels = {as_name(one["id"]): as_name(one.get("name")) for one in document.get("categories") or ()}
        videos = _by_id(path, "video", document.get("videos") or [])
        if any("segmentations" in one for one in document["annotations"]):
            return ShapeExport(path, "YouTube-VIS", _read_tracks(document, videos, labels), {})
        images = _by_id(path, "image", document["images"])
        frames = _read_images(path, images, document["annotations"], labels)
        by_video = defaultdict(list)
        only = next(iter(videos)) if len(videos) == 1 else ""
        for id_, frame in frames.items():
            video = as_name(images[id_].get("video_id")) or only
            named = _own_video(images[id_])
            if video not in videos and (video or named):
                # With no entry in `videos`, an id that is a word is the video's name.
                videos[video or named] = {"id": video, "name": named or ("" if video.isdecimal() else video)}
            by_video[video or named].append(frame)
        loose = by_video.pop("", [])
        clips = [_clip(videos[id_], listed) for id_, listed in by_video.items()]
    return ShapeExport(path, "COCO", clips, {"": loose})


def _parse(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ReelwrightError(f"{path}, line {error.lineno}: is not JSON ({error.msg}). Export it again.") from error
    except (ValueError, RecursionError) as error:
        raise ReelwrightError(f"{path}: is not JSON ({error}). Export it again.") from error


def _by_id(path: Path, noun: str, entries: list[Entry]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for entry in entries:
        if found.setdefault(as_name(entry["id"]), entry) != entry:
            raise ReelwrightError(
                f"{path}: two {noun}s have the id {entry['id']}, as when exports are joined. Give each its own id, or "
                "give the exports as separate files."
            )
    return found


def _own_video(image: Entry) -> str:
    """Return the video that an image names itself, as in scripts that write no list of `videos`."""
    names = [as_name(image[key]) for key in _OWN_VIDEO_KEYS if isinstance(image.get(key), str)]
    return next(filter(is_video_name, [*names, as_name(image.get("file_name"))]), names[0] if names else "")


def _clip(video: Entry, frames: list[Frame]) -> Clip:
    names = [name for key in _VIDEO_KEYS if (name := as_name(video.get(key)))]
    named = next(filter(is_video_name, names), names[0] if names else "")
    for frame in frames:
        frame.size = frame.size or stated_size(video.get("height"), video.get("width"))
    if is_image_name(named) and len(frames) == 1:
        return Clip(frames[0].name, frames, named, still=True)
    folder = posixpath.dirname(as_path(frames[0].name)) if frames else ""
    return Clip(named or folder or f"video {video['id']}", frames, named)


def _read_images(
    path: Path, images: Mapping[str, Entry], annotations: list[Entry], labels: Mapping[str, str]
) -> dict[str, Frame]:
    # CVAT lists every frame, whether or not anybody has looked at it, and calls each brush mask a crowd.
    from_cvat = any("occluded" in _attributes(one) for one in annotations)
    has_crowds = not from_cvat and not all(map(_is_crowd, annotations))
    frames = {id_: _frame(image, reviewed=not from_cvat) for id_, image in images.items()}
    unmasked = crowds = 0
    for place, one in enumerate(annotations):
        where = f"annotation {one.get('id', place)}"
        if (frame := frames.get(as_name(one["image_id"]))) is None:
            raise ReelwrightError(
                f"{path}: {where} is for the image {one['image_id']}, which is not listed. Add it, or remove {where}."
            )
        instance = _instance(one, one.get("segmentation"), labels, where)
        if not instance.parts:
            unmasked += 1
            frame.reviewed = False
            continue
        void = has_crowds and _is_crowd(one) and instance.track is None
        crowds += void
        frame.instances.append(replace(instance, void=True) if void else instance)
        frame.tracked |= instance.track is not None and "track_id" in {**one, **_attributes(one)}
    if unmasked:
        info(f"{path}: passed over {format_count(unmasked, 'annotation')} with no polygon or mask.")
    if crowds:
        info(f"{path}: {format_count(crowds, 'annotation')} with iscrowd will be void, and neither learnt nor scored.")
    return frames


def _frame(image: Entry, reviewed: bool) -> Frame:
    number = next((int(as_name(image[key])) for key in _FRAME_KEYS if as_name(image.get(key)).isdecimal()), None)
    size = stated_size(image.get("height"), image.get("width"))
    name = as_name(image.get("file_name"))
    return Frame("" if is_video_name(name) else name, size, number, reviewed=reviewed, tracked=number is not None)


def _read_tracks(document: Entry, videos: Mapping[str, Entry], labels: Mapping[str, str]) -> list[Clip]:
    """Read YouTube-VIS, in which an annotation is one object, with a mask or null for each frame."""
    lengths = {as_name(one["video_id"]): len(one["segmentations"]) for one in document["annotations"]}
    clips = {}
    for id_, video in videos.items():
        named = [Frame(as_name(name), None, reviewed=True) for name in video.get("file_names") or ()]
        clips[id_] = _clip(video, named or [Frame("", None, n, reviewed=True) for n in range(lengths.get(id_, 0))])
    for place, one in enumerate(document["annotations"]):
        where = f"annotation {one.get('id', place)}"
        frames = clips[as_name(one["video_id"])].frames
        if len(frames) != len(masks := one["segmentations"]):
            raise ValueError(f"{where} has {len(masks)} segmentations, and its video {len(frames)} frames")
        for frame, segmentation in zip(frames, masks, strict=True):
            if segmentation:
                instance = _instance(one, segmentation, labels, f"{where} at {frame.name}")
                frame.instances.append(replace(instance, track=as_name(one.get("id", place))))
    return list(clips.values())


def _attributes(annotation: Entry) -> Entry:
    found = annotation.get("attributes")
    return found if isinstance(found, dict) else {}


def _is_crowd(annotation: Entry) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _instance(annotation: Entry, segmentation: Any, labels: Mapping[str, str], where: str) -> Instance:
    attributes = _attributes(annotation)
    ids = (as_name(owner.get(key)) for key in _TRACK_KEYS for owner in (annotation, attributes))
    track = next((id_ for id_ in ids if id_ not in ("", "-1")), None)
    category = as_name(annotation.get("category_id"))
    keyframe = bool(attributes["keyframe"]) if track and "keyframe" in attributes else None
    return Instance(_parts(segmentation), labels.get(category) or category, where, track, keyframe=keyframe)


def _is_point(part: Any) -> bool:
    """A point is [x, y], or [[x, y]] as in OpenCV's contours."""
    while isinstance(part, list) and len(part) == 1:
        part = part[0]
    return isinstance(part, list) and len(part) == 2 and not isinstance(part[0], list | dict)


def _parts(segmentation: Any) -> tuple[Shape, ...]:
    if not segmentation:
        return ()
    if isinstance(segmentation, dict):
        return (ColumnRuns(segmentation.get("counts"), segmentation.get("size")),)
    if not isinstance(segmentation, list) or not any(isinstance(part, list | dict) for part in segmentation):
        return (Polygon(segmentation),)
    if all(map(_is_point, segmentation)):
        return (Polygon(segmentation),)
    return tuple(shape for part in segmentation for shape in _parts(part))
