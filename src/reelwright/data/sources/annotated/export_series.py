"""Sorts the pictures of an export that names no video into videos and still images."""

import functools
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.annotated.export_frames import Clip, Frame
from reelwright.data.sources.exports.cvat import FRAME_NAME
from reelwright.data.sources.exports.video_finder import UPLOAD_PREFIX, as_path
from reelwright.data.sources.names import VIDEO_SUFFIXES, is_image_name
from reelwright.io.errors import VideoError
from reelwright.media.images import open_image, translate_errors

_ROBOFLOW_SUFFIX = re.compile(r"(_(?:jpe?g|png|bmp|webp))?\.rf\.\w+$", re.IGNORECASE)
_NUMBERED = [re.compile(p, re.IGNORECASE) for p in (r"(.*frame[-_ ]?)([0-9]{1,18})(.*)", r"(.*?)([0-9]{1,18})(\D*)")]
_OF_A_VIDEO = re.compile(rf"frame[-_ ]?#|(^|/)frames/|[._]({'|'.join(s[1:] for s in VIDEO_SUFFIXES)})[-_/]#", re.I)
_MIN_COMPARED = 8
_MAX_COMPARED = 16
_NEARER = 0.85
_MIN_SHARE_NEARER = 0.75
"""Not all are, as footage has pauses, cuts and motions that repeat."""
_THUMBNAIL = (48, 48)


def series_of(name: str) -> tuple[str, int | None]:
    """Return a picture's name with # for its number, and the number. What tools add to an upload is dropped."""
    folder, stem = posixpath.split(as_path(name))
    stem = os.path.splitext(stem)[0] if is_image_name(stem) else stem
    stem = _ROBOFLOW_SUFFIX.sub("", stem)
    if not stem[:8].isdecimal():  # which is a date
        stem = UPLOAD_PREFIX.sub("", stem)
    found = next(filter(None, (pattern.fullmatch(stem) for pattern in _NUMBERED)), None)
    return posixpath.join(folder, f"{found[1]}#{found[3]}" if found else stem), int(found[2]) if found else None


def is_cvats_name(name: str) -> bool:
    """Tell whether CVAT named this frame, and so counted it from 0."""
    found = FRAME_NAME.fullmatch(name)
    return bool(found and found[1] == f"{int(found[1]):06}" and found[2] in (None, ".PNG", ".png"))


def is_from_roboflow(frame: Frame) -> bool:
    return bool(_ROBOFLOW_SUFFIX.search(os.path.splitext(frame.name)[0]))


def find_clips(frames: Sequence[Frame], subset: str, locate: Callable[[Frame], str | None]) -> list[Clip]:
    """Return a clip for each series that is a video, and one for each other picture."""
    series = defaultdict(list)
    for frame in frames:
        pattern, number = series_of(frame.name)
        if frame.tracked and number is None:
            pattern = posixpath.dirname(pattern)
        series[pattern, frame.size].append((number if frame.number is None else frame.number, frame))
    clips = []
    for (pattern, _), numbered in series.items():
        members = [frame for _, frame in sorted(numbered, key=lambda pair: pair[0] or 0)]
        numbers = [number for number, _ in numbered if number is not None]
        named = bool(_OF_A_VIDEO.search(pattern))
        name = re.sub(r"(?i)[-_ ./]*(frames?)?[-_ /]*#", "", pattern)
        # Roboflow deals the frames of one video into all its splits, and repeats each with augmentations.
        group = name if named and name and is_from_roboflow(members[0]) else None
        is_video = len(set(numbers)) == len(numbers) and (
            named or any(frame.tracked for frame in members) or (numbers and _is_footage(members, locate))
        )
        # Numbered pictures of which none exists may be the frames of a video that lies beside the export.
        if is_video or (len(set(numbers)) == len(members) and not any(map(locate, members))):
            clips.append(Clip(name, members, subset=subset, group=group))
        else:
            clips += [Clip(frame.name, [frame], subset=subset, still=True, group=group) for frame in members]
    return clips


def _is_footage(frames: Sequence[Frame], locate: Callable[[Frame], str | None]) -> bool:
    """Tell whether most pictures are more like the next than like a distant one, which numbered photos are not."""
    if len(frames) < _MIN_COMPARED:
        return False

    @functools.cache
    def thumbnail(place: int) -> NDArray[np.float32]:
        path = locate(frames[place]) or ""
        with translate_errors(path, "it"), open_image(path) as image:
            image.draft(None, _THUMBNAIL)  # which decodes a JPEG at an eighth of its size
            return np.asarray(image.convert("F").resize(_THUMBNAIL))

    def differences(place: int) -> tuple[float, float]:
        here, near, far = map(thumbnail, (place, place + 1, (place + len(frames) // 2) % len(frames)))
        return float(abs(here - near).mean()), float(abs(here - far).mean())

    with suppress(VideoError):  # reported when it is packed
        places = np.linspace(0, len(frames) - 2, min(len(frames) - 1, _MAX_COMPARED)).round().astype(int)
        near, far = np.transpose([differences(place) for place in places.tolist()])
        return bool((near < far).mean() >= _MIN_SHARE_NEARER and near.sum() < _NEARER * far.sum())
    return False
