"""One black and white for all the image files and grey videos of a data set that have more than 8 bits a sample."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reelwright.config.settings import DataSettings
from reelwright.data.sources.annotated.video_source import Annotated
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.frames import FrameFolder, Still
from reelwright.data.sources.records.video_source import RecordSource
from reelwright.data.sources.skeleton import as_stored
from reelwright.io.errors import VideoError
from reelwright.media.container import deep_grey_frames
from reelwright.media.excerpt import Excerpt
from reelwright.media.images import FRAMES_SAMPLED, see_deep_frames
from reelwright.media.pictures import Pictures
from reelwright.media.remote_video import RemoteVideo
from reelwright.media.stacks import TIFF_SUFFIXES, is_stack, stack_pictures
from reelwright.media.value_range import Extremes, ValueRange
from reelwright.media.video_source import VideoFile, VideoSource

_VIDEOS_PROBED = 8
_VIDEOS_SAMPLED = 64
_MAY_BE_DEEP_GREY = (".avi", ".mkv", ".mov", ".nut", ".y4m")
"""The containers that cameras write it into. Other files are not opened just to look."""
_FRAMES_OF_A_FILE = 32


def share_an_image_range(table: ExampleTable, settings: DataSettings) -> None:
    """With a range for each video, a dim one would look as bright as the others."""
    value_range = settings.black_and_white
    probe = _extremes(table, _VIDEOS_PROBED, frames=8)
    if probe.low <= probe.high:
        value_range = value_range or _extremes(table, _VIDEOS_SAMPLED).announced_range(table.name)
        table.value_range = value_range
    elif value_range and any(map(_is_deep_grey_video, _spread(table, _VIDEOS_PROBED))):
        table.value_range = value_range
    if value_range:
        table.change_footage(lambda video_source: _ranged(video_source, value_range))


def _extremes(table: ExampleTable, videos: int, frames: int | None = None) -> Extremes:
    extremes = Extremes(of_images=True)
    sample = list(_sample(table, videos))
    for pictures in sample:
        with suppress(VideoError):  # reported when it is read
            see_deep_frames(extremes, pictures, frames or max(8, FRAMES_SAMPLED // len(sample)))
    files = [as_stored(source) for source in _spread(table, videos) if _may_be_deep_grey(source)]
    for file in files:
        with suppress(VideoError):
            for values in deep_grey_frames(
                file.location, frames or max(8, min(_FRAMES_OF_A_FILE, FRAMES_SAMPLED // len(files)))
            ):
                extremes.see(values)
        if isinstance(file, RemoteVideo) and extremes.low > extremes.high:
            break  # each is fetched whole, so one speaks for the rest
    return extremes


def _spread(table: ExampleTable, videos: int) -> list[Any]:
    """Each recording comes once, however many clips are cut from it."""
    sources = (source_of(example.video_source) for example in table[:: -(-len(table) // videos) or 1])
    return list({source.name: source for source in sources}.values())


def _is_deep_grey_video(source: VideoSource) -> bool:
    with suppress(VideoError):
        return isinstance(source, VideoFile) and bool(list(deep_grey_frames(as_stored(source).location, 1)))
    return False


def _may_be_deep_grey(source: VideoSource) -> bool:
    return isinstance(source, VideoFile) and source.name.lower().endswith(_MAY_BE_DEEP_GREY)


def _sample(table: ExampleTable, videos: int) -> Iterator[Pictures]:
    for source in filter(holds_images, _spread(table, videos)):
        with suppress(VideoError):
            if not isinstance(source, VideoFile):
                yield source.pictures()
            elif is_stack(location := as_stored(source).location):
                yield stack_pictures(location)


def source_of(video_source: VideoSource) -> Any:
    """What holds the pictures, beneath any cut and any masks."""
    if isinstance(video_source, Excerpt):
        return source_of(video_source.original)
    return video_source.video if isinstance(video_source, Annotated) else video_source


def holds_images(video_source: VideoSource) -> bool:
    if isinstance(video_source, VideoFile):
        return video_source.name.lower().endswith(TIFF_SUFFIXES)
    if isinstance(video_source, RecordSource):
        return video_source.layout.kind == "images"
    return isinstance(video_source, FrameFolder | Still)


def _ranged(video_source: Any, value_range: ValueRange) -> Any:
    if isinstance(video_source, Excerpt):
        return replace(video_source, original=_ranged(video_source.original, value_range))
    if isinstance(video_source, Annotated):
        return replace(video_source, video=_ranged(video_source.video, value_range))
    takes_a_range = holds_images(video_source) or _may_be_deep_grey(video_source)
    return replace(video_source, value_range=value_range) if takes_a_range else video_source
