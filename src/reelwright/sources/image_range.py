"""One black and white for all the image files and grey videos of a data set that have more than 8 bits a sample."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reelwright.core.errors import VideoError
from reelwright.core.settings import DataSettings
from reelwright.media.container import deep_grey_frames
from reelwright.media.excerpt import Excerpt
from reelwright.media.footage import Footage, VideoFile
from reelwright.media.images import FRAMES_SAMPLED, see_deep_frames
from reelwright.media.pictures import Pictures
from reelwright.media.remote_video import RemoteVideo
from reelwright.media.stacks import TIFF_SUFFIXES, is_stack, stack_pictures
from reelwright.media.value_range import Extremes, ValueRange
from reelwright.sources.annotated.footage import Annotated
from reelwright.sources.dataset import ExampleTable
from reelwright.sources.frames import FrameFolder, Still
from reelwright.sources.records.footage import RecordFootage
from reelwright.sources.skeleton import as_stored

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
        table.change_footage(lambda footage: _ranged(footage, value_range))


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
    sources = (source_of(example.footage) for example in table[:: -(-len(table) // videos) or 1])
    return list({source.name: source for source in sources}.values())


def _is_deep_grey_video(source: Footage) -> bool:
    with suppress(VideoError):
        return isinstance(source, VideoFile) and bool(list(deep_grey_frames(as_stored(source).location, 1)))
    return False


def _may_be_deep_grey(source: Footage) -> bool:
    return isinstance(source, VideoFile) and source.name.lower().endswith(_MAY_BE_DEEP_GREY)


def _sample(table: ExampleTable, videos: int) -> Iterator[Pictures]:
    for source in filter(holds_images, _spread(table, videos)):
        with suppress(VideoError):
            if not isinstance(source, VideoFile):
                yield source.pictures()
            elif is_stack(location := as_stored(source).location):
                yield stack_pictures(location)


def source_of(footage: Footage) -> Any:
    """What holds the pictures, beneath any cut and any masks."""
    if isinstance(footage, Excerpt):
        return source_of(footage.original)
    return footage.video if isinstance(footage, Annotated) else footage


def holds_images(footage: Footage) -> bool:
    if isinstance(footage, VideoFile):
        return footage.name.lower().endswith(TIFF_SUFFIXES)
    if isinstance(footage, RecordFootage):
        return footage.layout.kind == "images"
    return isinstance(footage, FrameFolder | Still)


def _ranged(footage: Any, value_range: ValueRange) -> Any:
    if isinstance(footage, Excerpt):
        return replace(footage, original=_ranged(footage.original, value_range))
    if isinstance(footage, Annotated):
        return replace(footage, video=_ranged(footage.video, value_range))
    takes_a_range = holds_images(footage) or _may_be_deep_grey(footage)
    return replace(footage, value_range=value_range) if takes_a_range else footage
