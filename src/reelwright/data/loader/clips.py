"""A torch data set of clips from a pack."""

import operator
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from reelwright.config.input_size import require_frames_fit
from reelwright.config.settings import DataSettings, PackSettings, Size, height_and_width, require_within_bounds
from reelwright.data.checks.findings import tell
from reelwright.data.loader.augmentation import Augmentation, ColourChange, recolour
from reelwright.data.loader.cropping import Crop, planes_of, render
from reelwright.data.loader.frame_cache import FrameCache
from reelwright.data.loader.sampling import Indices, Sampling, Start
from reelwright.data.loader.views import Views
from reelwright.data.packs.cache import Data, cached_pack, open_data
from reelwright.data.packs.reader import Pack
from reelwright.media.picture import Pixels
from reelwright.media.video import Video

_MOST_ROWS_KEPT = 4096
"""Reading a row of the index is a twentieth of a clip's time, and keeping it takes a few kB."""


class Clip(NamedTuple):
    """A named tuple, so that torch's own DataLoader can batch it."""

    frames: Tensor
    """uint8 RGB (T, C, H, W), with the channels last in memory."""
    indices: list[int]
    """The frames' numbers in their video."""
    label: int
    """A place in the data set's `classes`, or -1 where the video has no label. Of several labels, the first."""
    id: str


class ClipKey(NamedTuple):
    """Names one clip of one video: an epoch's random clip, or one of the fixed views, or else the middle."""

    row: int
    epoch: int | None = None
    view: int | None = None


class ClipDataset(torch.utils.data.Dataset[Clip]):
    """One clip for each video. Data that is not a pack yet is packed into the cache.

    Frames are taken at a `stride` (1 unless told), at `fps` a second, or from equal `segments`. Where the video ends
    first, its last frame repeats. With `train`, the start and the crop are drawn once a clip, from the seed, the epoch
    and the index alone. Without it, a clip is the middle of the video, and the whole frame scaled to `size`. `flip`
    mirrors half of the training clips, and is only for classes that a mirror does not change. `cache` holds decoded
    frames in up to a quarter of the memory, which workers share.
    """

    def __init__(
        self,
        data: Data,
        frames: int = 16,
        *,
        stride: int | None = None,
        fps: float | None = None,
        segments: bool = False,
        size: Size = 224,
        train: bool = False,
        flip: bool = False,
        seed: int = 0,
        cache: bool = False,
    ) -> None:
        self.sampling, self.size = Sampling(frames, stride, fps, segments), height_and_width(size)
        require_frames_fit(frames, self.size, "frames or size")
        require_within_bounds(seed=seed)
        source = open_data(data, DataSettings())
        self.pack = cached_pack(source, PackSettings.for_size(self.size), skip_bad=False)
        if self.pack is not source:  # data that was opened with skip_bad may have lost videos just now
            tell(self.pack.skipped)
        self.pack.require_pictures()
        self.train, self.seed = train, seed
        self._augmentation, self._views, self._backwards_from = Augmentation(flip), Views(), len(self.pack)
        self._starts: tuple[int, list[Start]] = (-1, [])
        self.classes = list(self.pack.classes)
        self._class_numbers = {name: number for number, name in enumerate(self.classes)}
        self._rows: dict[int, tuple[Video, int, str]] = {}
        self._cache = FrameCache(self.pack) if cache else None
        self._epoch = torch.zeros((), dtype=torch.int64)
        with suppress(RuntimeError):  # with no shared memory there are no workers to tell
            self._epoch.share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return len(self.pack)

    def __repr__(self) -> str:
        return f"<ClipDataset of {len(self)} videos: {self.sampling}, {self.size[1]}x{self.size[0]}>"

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch's draws. Workers that are already running follow."""
        require_within_bounds(epoch=epoch)
        self._epoch.fill_(epoch)

    def __getitem__(self, index: int) -> Clip:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no clip {index}; the data set has {len(self)}.")
        return self.load(self.draw(operator.index(index) % len(self), self.epoch))

    def draw(self, row: int, epoch: int) -> ClipKey:
        return ClipKey(row, epoch) if self.train else ClipKey(row)

    def choose(self, draw: ClipKey, video: Video) -> tuple[Indices, Crop | None]:
        sampling, views, varied = self.sampling, self._views, self._augmentation
        times, backwards = sampling.clock(video.timestamps, video.timed), draw.row >= self._backwards_from
        if draw.epoch is not None:
            speed, turned = (1.0, False)
            if varied.reverse or varied.speeds != (1, 1):
                speed, turned = varied.playback(self._rng(draw, 2))
            rng, backwards = self._rng(draw, 1), backwards != turned
            indices = sampling.random(times, rng, speed)
            crop: Crop | None = Crop.random(
                video.size, rng, varied.flip, varied.min_crop, self.size if views.crops else None
            )
        elif draw.view is None:
            indices, crop = sampling.at(sampling.middle(times), times), views.centre(video.size, self.size)
        else:
            clip, cut = divmod(draw.view, views.crops or 1)
            if (known := self._starts)[0] != draw.row:  # a video's views come together, and may be thousands
                known = self._starts = draw.row, views.starts(sampling, times)
            indices, crop = sampling.at(known[1][clip], times), views.cuts(video.size, self.size)[cut]
        return indices[::-1] if backwards else indices, crop

    def _rng(self, draw: ClipKey, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, draw.epoch or 0, draw.row, purpose])

    def colour_change(self, draw: ClipKey, pictures: Pixels) -> ColourChange | None:
        varied = draw.epoch is not None and self._augmentation.jitter
        return self._augmentation.colour_change(pictures, self._rng(draw, 3)) if varied else None

    def colours_left(self, draws: Sequence[ClipKey], pictures: Pixels) -> Tensor | None:
        """The changes (B, 3, 4) that `load` left for the model's device to make in these clips."""
        if not (self._augmentation.on_device and self._augmentation.jitter):
            return None
        changes = map(self.colour_change, draws, pictures)
        return torch.from_numpy(np.stack([np.eye(3, 4) if one is None else one for one in changes])).float()

    def load(self, draw: ClipKey) -> Clip:
        video, label, id_ = self._rows.get(draw.row) or self._look_up(draw.row)
        chosen, crop = self.choose(draw, video)
        rising = sorted(set(indices := chosen.tolist()))
        places = [bisect_left(rising, number) for number in indices]
        held = None if self._cache is None else self._cache.planes(draw.row, video, rising)
        pictures = render(held or map(planes_of, video.planar(rising, self.pack.settings)), places, crop, self.size)
        if not self._augmentation.on_device and (change := self.colour_change(draw, pictures)) is not None:
            recolour(pictures, change)
        return Clip(torch.from_numpy(pictures.transpose(0, 3, 1, 2)), indices, label, id_)

    def _look_up(self, row: int) -> tuple[Video, int, str]:
        example = self.pack[row]
        found = self.pack.video(row), self._class_numbers[example.labels[0]] if example.labels else -1, example.id
        if len(self) <= _MOST_ROWS_KEPT:
            self._rows[row] = found
        return found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": {}}


class ModelClips(ClipDataset):
    """With every choice that a run can make. The rows from `backwards_from` on are played backwards."""

    def __init__(
        self,
        pack: Pack,
        sampling: Sampling,
        size: tuple[int, int],
        views: Views,
        augmentation: Augmentation,
        seed: int,
        backwards_from: int,
    ) -> None:
        super().__init__(pack, sampling.frames, size=size, seed=seed)
        self.sampling, self._views, self._augmentation = sampling, views, augmentation
        self._backwards_from = backwards_from
