"""Decides, once for a data set, whether 255 in its masks is an object or void."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from reelwright.config.data import DataConfig, Mask255
from reelwright.data.sources.annotated.video_source import Annotated, base_source, unwrap_subclip
from reelwright.data.sources.dataset import ExampleTable
from reelwright.io.errors import VideoError
from reelwright.io.progress import info
from reelwright.media.image_masks import UNDECIDED, ImageMasks, Reading
from reelwright.media.mask_values import MaskImage

_VIDEOS_SAMPLED = 16


def infer_mask_255(
    name: str, videos: Sequence[Callable[[], Mapping[int, MaskImage]]], given: Mask255 | None
) -> Reading:
    """Infers what 255 means from the first and the middle mask of some videos."""
    if given:
        return Reading(given, said=True)
    votes = set()
    counted = False
    for read_images in videos[:: len(videos) // _VIDEOS_SAMPLED + 1]:
        with suppress(VideoError):  # reported when it is packed
            images = read_images()
            if frames := sorted(images):
                sample = ImageMasks(name, {n: images[n] for n in (frames[0], frames[len(frames) // 2])}, UNDECIDED)
                votes.add(None if sample.ignore_region else sample.mask_255)
                counted |= bool(sample.first_seen) and sample.mask_255 is None
    # An object that is lost as void leaves no trace in a score, so a video of only 0 and 255 settles it.
    if "object" in votes:
        info(f"{name}: 255 in its masks is read as an object. If it marks pixels to ignore, give --mask-255 void.")
        return Reading("object", said=True)
    if "void" in votes:
        info(f"{name}: 255 in its masks is read as void, and ignored. If it is an object, give --mask-255 object.")
        return Reading("void", said=True)
    return Reading("void", said=False) if counted else UNDECIDED


def apply_mask_255(table: ExampleTable, settings: DataConfig) -> None:
    """Tells each video with masks what 255 means, or takes the masks away if the settings ignore them."""
    recordings = [unwrap_subclip(example.footage) for example in table] if table.has_masks() else []
    if not (videos := [source.mask_images for source in recordings if isinstance(source, Annotated)]):
        return
    if settings.reads_masks:
        reading = infer_mask_255(table.name, videos, settings.mask_255)
        table.map_recordings(lambda source: replace(source, reading=reading) if source.has_masks else source)
    else:
        table.map_recordings(base_source)
    table.make_sources()
