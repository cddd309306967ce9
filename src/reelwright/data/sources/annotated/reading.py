"""Decides, once for a data set, whether 255 in its masks is an object or void."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from reelwright.config.data import Mask255
from reelwright.io.errors import VideoError
from reelwright.io.progress import info
from reelwright.media.image_masks import UNDECIDED, ImageMasks, Reading
from reelwright.media.mask_values import MaskImage

_VIDEOS_SAMPLED = 16


def decide_reading(
    name: str, videos: Sequence[Callable[[], Mapping[int, MaskImage]]], given: Mask255 | None
) -> Reading:
    """Judges by the first and the middle mask of some videos."""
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
