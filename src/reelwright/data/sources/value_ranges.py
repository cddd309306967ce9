"""Gives all the videos of a data set one black and white, where they are not stored as 8-bit values."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.video_source import base_source, map_base_sources
from reelwright.data.sources.arrays.gridded.examples import is_gridded
from reelwright.data.sources.arrays.video_source import ArrayFile, ArraySource
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.frames import FrameFolder, Still
from reelwright.data.sources.records.video_source import RecordSource
from reelwright.data.sources.remote_mirror import resolve_placeholder
from reelwright.io.errors import VideoError
from reelwright.media.container import sample_gray16_frames
from reelwright.media.images import RANGE_SAMPLE_FRAMES, update_extremes
from reelwright.media.pictures import Pictures
from reelwright.media.remote_video import RemoteVideo
from reelwright.media.stacks import TIFF_SUFFIXES, is_stack, stack_pictures
from reelwright.media.value_range import Extremes, ValueRange
from reelwright.media.video_source import VideoFile, VideoSource

_VIDEOS_PROBED = 8
_VIDEOS_SAMPLED = 64
_MAY_BE_DEEP_GREY = (".avi", ".mkv", ".mov", ".nut", ".y4m")
"""Cameras write grey video of more than 8 bits into these. Other files are not opened just to look."""
_FRAMES_OF_A_FILE = 32
_FRAMES_OF_AN_ARRAY = 8


def set_array_range(table: ExampleTable, settings: DataConfig) -> None:
    """Sets one range for all arrays, estimated from frames spread over them."""
    if is_gridded(table) and not table.classes:  # it is for a forecaster, though nothing has said so yet
        return
    extremes = Extremes()
    byte_extremes = Extremes()
    for source in _sample_evenly(table, _VIDEOS_SAMPLED):
        with suppress(VideoError):  # reported when it is read
            video = source.array() if isinstance(source, ArrayFile) else source
            if isinstance(video, ArraySource) and video.has_pictures:
                is_bytes = video.store.dtype == np.uint8
                if settings.value_range or not is_bytes:
                    steps = video.steps(slice(None, None, max(1, video.extent[0] // _FRAMES_OF_AN_ARRAY)))
                    (byte_extremes if is_bytes else extremes).update(steps)
    given = settings.value_range
    if extremes.low <= extremes.high:
        table.value_range = given or extremes.infer_and_report_range(table.name)
    # A range that was meant for floats, as a run's may be, leaves ordinary bytes alone.
    elif given and 0 <= given[0] <= byte_extremes.high <= given[1] <= 255:
        table.value_range = given
    if table.value_range:
        _apply_range(table, table.value_range, lambda source: isinstance(source, ArraySource | ArrayFile))


def set_image_range(table: ExampleTable, settings: DataConfig) -> None:
    """Sets one range for all deep images and grey videos, or a dim video would look as bright as the others."""
    value_range = settings.value_range
    probe = _measure_extremes(table, _VIDEOS_PROBED, frames=8)
    if probe.low <= probe.high:
        value_range = value_range or _measure_extremes(table, _VIDEOS_SAMPLED).infer_and_report_range(table.name)
        table.value_range = value_range
    elif value_range and any(map(_is_deep_grey_video, _sample_recordings(table, _VIDEOS_PROBED))):
        table.value_range = value_range
    if value_range:
        _apply_range(table, value_range, lambda source: holds_images(source) or _may_be_deep_grey(source))


def _measure_extremes(table: ExampleTable, videos: int, frames: int | None = None) -> Extremes:
    extremes = Extremes(of_images=True)
    sample = list(_sample_images(table, videos))
    for pictures in sample:
        with suppress(VideoError):  # reported when it is read
            update_extremes(extremes, pictures, frames or max(8, RANGE_SAMPLE_FRAMES // len(sample)))
    files = [resolve_placeholder(source) for source in _sample_recordings(table, videos) if _may_be_deep_grey(source)]
    for file in files:
        with suppress(VideoError):
            count = frames or max(8, min(_FRAMES_OF_A_FILE, RANGE_SAMPLE_FRAMES // len(files)))
            for values in sample_gray16_frames(file.location, count):
                extremes.update(values)
        if isinstance(file, RemoteVideo) and extremes.low > extremes.high:
            break  # each is fetched whole, so one speaks for the rest
    return extremes


def _sample_evenly(table: ExampleTable, videos: int) -> list[Any]:
    return [base_source(example.footage) for example in table[:: math.ceil(len(table) / videos) or 1]]


def _sample_recordings(table: ExampleTable, videos: int) -> list[Any]:
    """Gives each recording once, however many clips are cut from it."""
    return list({source.name: source for source in _sample_evenly(table, videos)}.values())


def _is_deep_grey_video(source: VideoSource) -> bool:
    with suppress(VideoError):
        return isinstance(source, VideoFile) and bool(
            list(sample_gray16_frames(resolve_placeholder(source).location, 1))
        )
    return False


def _may_be_deep_grey(source: VideoSource) -> bool:
    return isinstance(source, VideoFile) and source.name.lower().endswith(_MAY_BE_DEEP_GREY)


def _sample_images(table: ExampleTable, videos: int) -> Iterator[Pictures]:
    for source in filter(holds_images, _sample_recordings(table, videos)):
        with suppress(VideoError):
            if not isinstance(source, VideoFile):
                yield source.pictures()
            elif is_stack(location := resolve_placeholder(source).location):
                yield stack_pictures(location)


def holds_images(source: VideoSource) -> bool:
    if isinstance(source, VideoFile):
        return source.name.lower().endswith(TIFF_SUFFIXES)
    if isinstance(source, RecordSource):
        return source.layout.kind == "images"
    return isinstance(source, FrameFolder | Still)


def _apply_range(table: ExampleTable, value_range: ValueRange, applies: Callable[[VideoSource], bool]) -> None:
    map_base_sources(table, lambda source: replace(source, value_range=value_range) if applies(source) else source)
