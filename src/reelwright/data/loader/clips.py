"""Defines `ClipDataset`, a torch data set of the clips in a pack."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.config.base import height_and_width, require_valid
from reelwright.config.clips import require_one_sampling
from reelwright.config.data import DataConfig, PackSettings
from reelwright.config.input_size import require_frames_fit
from reelwright.config.types import Fps, Frames, Seed, SizeLike, Step, Stride
from reelwright.data.checks.findings import print_findings
from reelwright.data.loader.augmentation import Augmentation, ColourChange, recolour
from reelwright.data.loader.cropping import Crop, Planes, padded_planes, render
from reelwright.data.loader.frame_cache import FrameCache
from reelwright.data.loader.sampled_source import SampledSource
from reelwright.data.loader.sampling import Indices, Sampling, Start, Window
from reelwright.data.loader.split import parse_split, select_split
from reelwright.data.loader.views import Views
from reelwright.data.opening import Data, open_data
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.packed_video import PackedVideo
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import UsageError
from reelwright.media.conversion import Pixels
from reelwright.media.video_source import hash_parts

_CLIP_STREAM, _PLAYBACK_STREAM, _COLOUR_STREAM, _TRANSFORM_STREAM, _WINDOW_STREAM = range(1, 6)
_MAX_CACHED_ROWS = 4096
"""Reading a row of the index is a twentieth of a clip's time, and keeping it takes a few kB."""


class Clip(NamedTuple):
    """One clip of a video. It is a named tuple, so that torch's own DataLoader can batch it.

    Attributes:
        frames: uint8 RGB (T, C, H, W) with the channels last in memory, or what the `transform` made of that.
        indices: The T frames' numbers in their video.
        label: The index of the video's first label in the data set's `classes`, or -1 if it has none.
        id: The video's name in its data.
    """

    frames: Tensor
    indices: list[int]
    label: int
    id: str


class ClipKey(NamedTuple):
    """Names one clip of one video: an epoch's random clip, or one of the fixed views, or else the middle."""

    row: int
    epoch: int | None = None
    view: int | None = None


class ClipDataset(torch.utils.data.Dataset[Clip]):
    """A PyTorch data set with one `Clip` for each video. Data that is not a pack yet is packed into the cache.

    Args:
        data: A folder, a list of videos, a pack, or anything else that `open_dataset` takes.
        frames: The number of frames in a clip. Where the video ends first, its last frame repeats.
        stride: Take every n-th frame. With none of `stride`, `fps` and `segments`, the stride is 1.
        fps: Take this many frames a second.
        segments: Take one frame from each of `frames` equal parts of the video.
        size: The side in pixels, or `(height, width)`.
        train: Draw each clip's start and crop from the seed, the epoch and the index alone. Otherwise a clip is the
            middle of the video, and the whole frame scaled to `size`.
        flip: Mirror half of the training clips. It is only for classes that a mirror does not change.
        seed: Decides the draws, the loader's order and an automatic split.
        cache: Hold decoded frames in up to a quarter of the memory, which workers share.
        split: Take only `"train"`, `"val"` or `"test"`. Data that names neither val nor test is split as `train` splits
            it with the same seed. `classes` is the same list for every split.
        transform: Is called on each clip's uint8 (T, C, H, W) tensor, and its result becomes the clip's `frames`.
            torch's random numbers are seeded for each call from the seed, the epoch and the index.
        sampled_pack: Read training clips from a copy of the videos with only the frames and the pixels that these clips
            need. It loads faster, and a clip starts only at a multiple of the stride. By default it is
            used from the epoch by which it would have paid for itself, and not with `cache`.

    Attributes:
        classes (list[str]): The class names. A clip's `label` is an index into them.

    Example:
        ```python
        clips = rw.ClipDataset("my/videos", frames=16, stride=4, split="train", train=True)
        clips[0].frames.shape  # (16, 3, 224, 224)
        ```
    """

    def __init__(
        self,
        data: Data,
        frames: int = 16,
        *,
        stride: int | None = None,
        fps: float | None = None,
        segments: bool = False,
        size: SizeLike = 224,
        train: bool = False,
        flip: bool = False,
        seed: int = 0,
        cache: bool = False,
        split: str | None = None,
        transform: Callable[[Tensor], Any] | None = None,
        sampled_pack: bool | None = None,
    ) -> None:
        require_valid(Frames, frames=frames)
        require_valid(Stride, stride=stride)
        require_valid(Fps, fps=fps)
        require_one_sampling(stride, fps, segments)
        self.sampling = Sampling(frames, stride, fps, segments)
        self.size = height_and_width(size)
        require_frames_fit(frames, self.size, "frames or size")
        require_valid(Seed, seed=seed)
        split = None if split is None else parse_split(split)
        if transform is not None and not callable(transform):
            raise UsageError(f"transform is a {type(transform).__name__}. Give a callable, such as v2.Compose([...]).")
        require_valid(bool | None, sampled_pack=sampled_pack)
        if sampled_pack and (cache or not train):
            raise UsageError("A sampled pack is for training clips that are decoded. Give train=True, and no cache.")
        source = open_data(data, DataConfig())
        pack = self._packed(source)
        if pack is not source:  # data that was opened with skip_bad may have lost videos just now
            print_findings(pack.skipped)
        pack.require_pictures()
        self.classes = list(pack.classes)
        self.pack = pack if split is None else select_split(pack, split, seed)
        self.train = train
        self.seed = seed
        self.transform = transform
        self._augmentation = Augmentation(flip)
        self._views = Views()
        self._backwards_from = len(self.pack)
        self._starts: tuple[int, list[Start]] = (-1, [])
        self._class_numbers = {name: number for number, name in enumerate(self.classes)}
        self._rows: dict[int, tuple[PackedVideo, int, str]] = {}
        self._cache = FrameCache(self.pack) if cache else None
        self._epoch = torch.zeros((), dtype=torch.int64)
        with suppress(RuntimeError):  # with no shared memory there are no workers to tell
            self._epoch.share_memory_()  # type: ignore[no-untyped-call]
        self.sampled: SampledSource | None = None
        self._sampled_from = math.inf
        """The first epoch that reads the sampled pack."""
        self._sampled_begun = False
        if train and not cache:
            self.plan_sampled_pack(sampled_pack)

    def plan_sampled_pack(self, wanted: bool | None, epochs: float | None = None) -> None:
        """Decide from which epoch on the sampled pack is read. Workers that run already do not learn of it.

        With `wanted` left open, a run of known `epochs` reads it throughout, if it pays. Any other run changes to it
        once it would have paid, so that a short run never makes it.
        """
        if wanted and self.pack.settings.lossless:
            raise UsageError(f"{self.pack.name}: is lossless, and a sampled pack is not. Do not ask for one.")
        if wanted is False or self.pack.settings.lossless or self._augmentation.speeds != (1, 1) or not len(self):
            return
        source = SampledSource(self.pack, self.sampling, self.size, self._augmentation, bool(self._views.crops))
        if wanted or (epochs is not None and epochs >= source.break_even):
            self._sampled_from = 0
        elif epochs is None and math.isfinite(source.break_even):
            self._sampled_from = math.ceil(source.break_even)
        else:
            return
        self.sampled = source
        source.copies.use()  # a worker may be the first to write there
        self._begin_sampled_pack()

    def _begin_sampled_pack(self) -> None:
        if not self._sampled_begun and (source := self._sampled_in(self.epoch)):
            self._sampled_begun = True
            source.begin()

    def _sampled_in(self, epoch: int | None) -> SampledSource | None:
        return self.sampled if epoch is not None and epoch >= self._sampled_from else None

    def _packed(self, source: Dataset) -> Pack:
        return cached_pack(source, PackSettings.for_size(self.size), skip_bad=False)

    def __len__(self) -> int:
        return len(self.pack)

    def __repr__(self) -> str:
        return f"<ClipDataset of {len(self)} videos: {self.sampling}, {self.size[1]}x{self.size[0]}>"

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which seeds the random clips and their order. This also reaches running workers.

        Example:
            ```python
            for epoch in range(10):
                clips.set_epoch(epoch)
            ```
        """
        require_valid(Step, epoch=epoch)
        self._epoch.fill_(epoch)
        self._begin_sampled_pack()

    def __getitem__(self, index: int) -> Clip:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no clip {index}; the data set has {len(self)}.")
        return self.load(self.draw(operator.index(index) % len(self), self.epoch))

    def draw(self, row: int, epoch: int) -> ClipKey:
        return ClipKey(row, epoch) if self.train else ClipKey(row)

    def choose(self, key: ClipKey, video: PackedVideo) -> tuple[Indices, Crop | None]:
        """Return the clip's frame numbers and its crop."""
        sampling = self.sampling
        views = self._views
        times = sampling.clock(video.timestamps, video.timed)
        if key.epoch is not None:
            indices, crop = self._choose_randomly(key, video, times)
        elif key.view is None:
            indices = sampling.at(sampling.middle(times), times)
            crop = views.centre(video.size, self.size)
        else:
            clip_number, crop_number = divmod(key.view, views.crops or 1)
            if (cached := self._starts)[0] != key.row:  # a video's views come together, and may be thousands
                cached = self._starts = key.row, views.starts(sampling, times)
            indices = sampling.at(cached[1][clip_number], times)
            crop = views.crop_boxes(video.size, self.size)[crop_number]
        return indices[::-1] if key.row >= self._backwards_from else indices, crop

    def _choose_randomly(
        self, key: ClipKey, video: PackedVideo, times: NDArray[np.float64]
    ) -> tuple[Indices, Crop | None]:
        augmentation = self._augmentation
        speed = 1.0
        backwards = False
        if augmentation.reverse or augmentation.speeds != (1, 1):
            speed, backwards = augmentation.playback(self._rng(key, _PLAYBACK_STREAM))
        rng = self._rng(key, _CLIP_STREAM)
        sampled = self._sampled_in(key.epoch)
        indices = sampled.random_frames(video, rng) if sampled else self.sampling.random(times, rng, speed)
        shape = self.size if self._views.crops else None
        crop = Crop.random(video.size, rng, augmentation.flip, augmentation.min_crop, shape)
        if sampled:
            crop = sampled.nearest_crop(video, crop)
        return indices[::-1] if backwards else indices, crop

    def _rng(self, key: ClipKey, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch if key.epoch is None else key.epoch, key.row, stream])

    def _colour_change(self, key: ClipKey, pictures: Pixels) -> ColourChange | None:
        if key.epoch is None or not self._augmentation.jitter:
            return None
        return self._augmentation.colour_change(pictures, self._rng(key, _COLOUR_STREAM))

    def deferred_colour_changes(self, keys: Sequence[ClipKey], pictures: Pixels) -> Tensor | None:
        """Return the changes (B, 3, 4) that `load` left for the model's device to make in these clips."""
        if not (self._augmentation.on_device and self._augmentation.jitter):
            return None
        changes = map(self._colour_change, keys, pictures)
        return torch.from_numpy(np.stack([np.eye(3, 4) if change is None else change for change in changes])).float()

    def load(self, key: ClipKey, out: Pixels | None = None) -> Clip:
        """Return the clip. Its pictures are drawn into `out`, which is uint8 (T, H, W, 3), if that is given."""
        video, label, id_ = self._rows.get(key.row) or self._look_up(key.row)
        chosen, crop = self.choose(key, video)
        indices = chosen.tolist()
        distinct = sorted(set(indices))
        positions = [bisect_left(distinct, number) for number in indices]
        planes, crop = self._read(key, video, distinct, crop or Crop(0, 0, *video.size))
        pictures = render(planes, positions, crop, self.size, out)
        if not self._augmentation.on_device and (change := self._colour_change(key, pictures)) is not None:
            recolour(pictures, change)
        frames = torch.from_numpy(pictures.transpose(0, 3, 1, 2))
        if self.transform is not None:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(self._rng(key, _TRANSFORM_STREAM).integers(2**63)))
                frames = self.transform(frames)
        return Clip(frames, indices, label, id_)

    def _read(self, key: ClipKey, video: PackedVideo, indices: list[int], crop: Crop) -> tuple[Iterable[Planes], Crop]:
        """Return the frames, and the crop in their pixels."""
        if sampled := self._sampled_in(key.epoch):
            frames, size = sampled.planar(video, indices)
            return map(padded_planes, frames), crop.rescaled(video.size, size)
        cached = None if self._cache is None else self._cache.planes(key.row, video, indices)
        return cached or map(padded_planes, video.planar(indices, self.pack.settings)), crop

    def _look_up(self, row: int) -> tuple[PackedVideo, int, str]:
        example = self.pack[row]
        label = self._class_numbers[example.labels[0]] if example.labels else -1
        found = self.pack.video(row), label, example.id
        if len(self) <= _MAX_CACHED_ROWS:
            self._rows[row] = found
        return found

    def __getstate__(self) -> dict[str, Any]:
        # With cloudpickle, a lambda or a function of the user's script reaches a worker that is not forked.
        return vars(self) | {"_rows": {}, "transform": cloudpickle.dumps(self.transform)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, transform=cloudpickle.loads(state["transform"]))


class ModelClips(ClipDataset):
    """Adds a run's views and augmentation. The rows from `backwards_from` on are played backwards."""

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
        self.sampling = sampling
        self._views = views
        self._augmentation = augmentation
        self._backwards_from = backwards_from

    def _packed(self, source: Dataset) -> Pack:
        assert isinstance(source, Pack)  # and the run has checked its settings
        return source


class ContentClips(ModelClips):
    """Clips that follow from a video's content alone, and not from its row or a seed, so that a cache can hold them."""

    def _rng(self, key: ClipKey, stream: int) -> np.random.Generator:
        return np.random.default_rng([int(self.pack.video(key.row).pixels_digest(), 16), key.epoch or 0, stream])

    def _choose_randomly(
        self, key: ClipKey, video: PackedVideo, times: NDArray[np.float64]
    ) -> tuple[Indices, Crop | None]:
        """Draw from one window of a long video, so that it moves at the pace of its fixed clips."""
        starts = self._views.starts(self.sampling, times)
        window = starts[self._rng(key, _WINDOW_STREAM).integers(len(starts))]
        first, stop = window[:2] if isinstance(window, Window) else (0, len(times))
        indices, crop = super()._choose_randomly(key, video, times[first:stop])
        return first + indices, crop

    def digest(self, key: ClipKey) -> str:
        """Return a hash of all that decides the clip's pixels, without decoding any."""
        video = self.pack.video(key.row)
        indices, crop = self.choose(key, video)
        jitter = 0.0 if key.epoch is None else self._augmentation.jitter
        return hash_parts(video.pixels_digest(), repr((indices.tolist(), crop, self.size, jitter)))
