"""Lays a sampled pack out for a run's training clips, and works out after how many epochs it has paid for itself."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from av.video.frame import VideoFrame

from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.cropping import Crop, largest_fit
from reelwright.data.loader.sampling import Indices, Sampling
from reelwright.data.packs.packed_video import PackedVideo
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.sampled_pack import Copy, SampledPack, Subset
from reelwright.io import cache_entries
from reelwright.io.progress import format_bytes, info

_VIDEOS_FOR_ESTIMATE = 32
_MIN_CROP_OF_INPUT = 0.75
"""The smallest crop keeps at least this share of the model's pixels along each side."""
_MAX_PIXEL_SHARE = 1 / 3
"""A copy with more of a video's pixels would be little faster to read, and might be larger than the video."""

# Costs are counted in pixels decoded from a pack, of which a million take about 2 ms. No clock is read, so that every
# machine comes to the same decision.
_COPY_PIXEL_COST = 1.3
_ENCODING_PIXEL_COST = 5.5
_FILE_COST = 1_500_000
_MIN_SAVING = 250_000


class VideoLayout(NamedTuple):
    grid: Indices
    """The frame at each sampling step. Those of a short video repeat."""
    copy: Copy


class SampledSource:
    """Gives the frames of training clips from a sampled pack.

    Attributes:
        break_even: The epochs after which it has saved the time of making it. They are infinite if it saves little.
    """

    def __init__(
        self, pack: Pack, sampling: Sampling, size: tuple[int, int], augmentation: Augmentation, keeps_shape: bool
    ) -> None:
        """Estimate the costs, from the pack's index. With `keeps_shape`, a crop is shaped like `size`."""
        self._pack = pack
        self._sampling = sampling
        self._size = size
        self._min_crop = augmentation.min_crop
        self._keeps_shape = keeps_shape
        self.copies = SampledPack(pack, repr((sampling, size, self._min_crop, keeps_shape)))
        self._layouts: WeakKeyDictionary[PackedVideo, VideoLayout] = WeakKeyDictionary()
        rows = np.linspace(0, len(pack) - 1, min(len(pack), _VIDEOS_FOR_ESTIMATE)).astype(int)
        videos = [pack.video(row) for row in rows.tolist()]
        # A few long videos may hold most of the frames, so totals go by the frames of all.
        scale = int(pack.array("frames").sum()) / sum(map(len, videos))
        self.break_even = self._break_even(videos, scale)
        self._max_bytes = round(scale * sum(int(video.packets.lengths.sum()) for video in videos))
        self._fits = self.copies.fits(self._max_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layouts": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _layouts=WeakKeyDictionary())

    def _break_even(self, videos: list[PackedVideo], scale: float) -> float:
        saved, making, kept, pixels = np.sum([self._costs(video) for video in videos], axis=0)
        saved_per_clip = saved / len(videos)
        if saved_per_clip < _MIN_SAVING or kept > _MAX_PIXEL_SHARE * pixels:
            return math.inf
        return float((scale * making / len(self._pack) + _FILE_COST) / saved_per_clip)

    def _costs(self, video: PackedVideo) -> tuple[float, float, int, int]:
        """Return what a copy saves a clip, the cost of making it, and the pixels of the copy and of the video."""
        subset = self.layout(video).copy.subset
        area = math.prod(video.size)
        clip = np.unique(self.random_frames(video, np.random.default_rng(0))).tolist()
        lead_in = (subset.keyframe_interval(video) - 1) / 2
        # B-frames are skipped, so a long lead-in costs about a quarter of its frames.
        lead_in = min(lead_in, 1 + lead_in / 4) * (1 if subset.consecutive else len(clip))
        from_copy = min(len(clip) + lead_in, len(subset.frames)) * subset.area * _COPY_PIXEL_COST
        kept = len(subset.frames) * subset.area
        making = len(video.packets.needed(subset.frames.tolist())) * area + kept * _ENCODING_PIXEL_COST
        return len(video.packets.needed(clip)) * area - from_copy, making, kept, len(video) * area

    def layout(self, video: PackedVideo) -> VideoLayout:
        if (layout := self._layouts.get(video)) is None:
            grid = self._sampling.grid(self._sampling.clock(video.timestamps, video.timed))
            subset = Subset(np.unique(grid), self._stored_size(video.size), not self._sampling.segments)
            layout = self._layouts[video] = VideoLayout(grid, self.copies.copy(video, subset))
        return layout

    def random_frames(self, video: PackedVideo, rng: np.random.Generator) -> Indices:
        return self._sampling.random_on_grid(self.layout(video).grid, rng)

    def nearest_crop(self, video: PackedVideo, crop: Crop) -> Crop:
        """Return the crop that the copy will show, as it can be cut only between its own pixels."""
        stored = self.layout(video).copy.subset.size
        return crop.rescaled(video.size, stored).rescaled(stored, video.size)

    def _stored_size(self, frame: tuple[int, int]) -> tuple[int, int]:
        """Halve each side for as long as the crops have pixels to spare. Any other ratio would blur the picture."""
        largest_crop = largest_fit(frame, self._size) if self._keeps_shape else frame
        sides = []
        for side, crop, wanted in zip(frame, largest_crop, self._size, strict=True):
            spare = crop * self._min_crop / (wanted * _MIN_CROP_OF_INPUT)
            halvings = max(0, math.floor(math.log2(spare)))
            sides.append(max(2, round(side / 2**halvings / 2) * 2))
        return sides[0], sides[1]

    def begin(self) -> None:
        """Make room in the cache, and say what happens."""
        if not self._fits:
            info(
                f"{self._pack.name}: the cache cannot take a sampled pack of up to {format_bytes(self._max_bytes)}, so "
                f"training clips load more slowly. Raise {cache_entries.LIMIT_VARIABLE}, or set REELWRIGHT_CACHE."
            )
            return
        info(
            "Training clips now come from a sampled pack, with only the frames and pixels that they need. "
            f"It is made in {self.copies.folder} as they are read."
        )
        cache_entries.trim({self.copies.folder: self._max_bytes})

    def planar(self, video: PackedVideo, indices: Sequence[int]) -> tuple[Iterator[VideoFrame], tuple[int, int]]:
        """Return these frames and their size. Without room for copies, the same frames come from the pack itself."""
        if not self._fits:
            return video.planar(indices, self._pack.settings), video.size
        copy = self.layout(video).copy
        return self.copies.planar(video, copy, indices), copy.subset.size
