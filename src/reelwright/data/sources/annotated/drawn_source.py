"""Pairs a video with the shapes that an export has for it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from reelwright.data.sources.annotated.video_source import Annotated
from reelwright.io.errors import Problem, video_error
from reelwright.io.progress import format_count
from reelwright.media.mask_values import MaskImage
from reelwright.media.masks import Masks
from reelwright.media.shape_masks import Instance, ShapeMasks
from reelwright.media.shapes import Size
from reelwright.media.video_source import hash_parts


@dataclass(frozen=True, eq=False)
class Drawing:
    instances: Mapping[int, list[Instance]] = field(repr=False)
    """These are the objects of each annotated frame."""
    sizes: frozenset[Size]
    """The export states these sizes for the frames."""
    numbered_by_name: bool = False
    """If true, the numbers are those in the names of missing image files, which may not count from 0."""

    @functools.cached_property
    def digest(self) -> str:
        """Hashes only this video's shapes, so that a new export packs again only the videos that changed."""
        frames = (ascii(pair) for pair in sorted(self.instances.items()))
        return hash_parts(ascii((sorted(self.sizes), self.numbered_by_name)), *map(hash_parts, frames))


@dataclass(frozen=True, kw_only=True)
class Drawn(Annotated):
    """Its `mask_path` is the export."""

    drawing: Drawing

    def mask_images(self) -> dict[int, MaskImage]:
        return {}

    def masks_for(self, length: int, size: tuple[int, int]) -> Masks | None:
        export = str(self.mask_path)
        if other := min(self.drawing.sizes - {size}, default=None):
            cause = f"{export} was drawn on frames of {other[1]}x{other[0]}, and these are {size[1]}x{size[0]}"
            turned = " It was turned, or the tool ignored its rotation." if other[::-1] == size else ""
            raise video_error(self.name, "mask-size", cause, f"Give the very footage that was annotated.{turned}")
        instances = self.drawing.instances
        by_name = self.drawing.numbered_by_name
        first = int(by_name and min(instances) > 0 and max(instances) == length)
        if outside := [frame for frame in instances if not 0 <= frame - first < length]:
            cause = f"has {format_count(length, 'frame')}, counted from 0, and {export} annotates frame {outside[0]:,}"
            from_1 = ", or count its frames from 0" if min(instances) > 0 and max(instances) == length else ""
            raise video_error(self.name, "missing-frames", cause, f"Give the very footage that was annotated{from_1}.")
        masks = ShapeMasks(self.name, export, {frame - first: found for frame, found in instances.items()}, size)
        if by_name:
            cause = f"the numbers in the image names of {export} are taken for its frames, counted from {first}"
            remedy = "If that is wrong, put the images beside the export, or give each a frame_id."
            masks.warnings += (Problem(self.name, "mask-numbers", cause, remedy, "warning"),)
        return masks

    def fingerprint(self) -> str:
        return hash_parts(self.video.fingerprint(), self.drawing.digest)
