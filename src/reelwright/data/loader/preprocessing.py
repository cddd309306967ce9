"""Specifies how a video becomes a model's input. A run stores this, and every use of its model applies it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
import torch
from av.video.frame import VideoFrame
from pydantic import Field, PositiveInt
from torch import Tensor

from reelwright.config.base import no_other_keys
from reelwright.config.clips import FEATURES_RULE, ClipConfig
from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_clip_fits
from reelwright.config.types import Size
from reelwright.data.checks.recordings import MAX_FPS_RATIO
from reelwright.data.loader.antialiased import Resample, antialiased_crops
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.batches import ClipLoader, batched
from reelwright.data.loader.clips import ClipKey, ModelClips
from reelwright.data.loader.cropping import frame_planes, render
from reelwright.data.loader.sampling import Sampling, Start
from reelwright.data.loader.sampling_rate import refuse_sampling_rate, require_motion, shows_one_frame
from reelwright.data.loader.sequences import SequenceLoader, require_width
from reelwright.data.loader.views import Views
from reelwright.data.packs.reader import Pack
from reelwright.io.progress import format_count
from reelwright.media.conversion import Pixels
from reelwright.media.video import Video

_SMALLEST_SIDE = 64
_STABLE_FRAMES = 4
_CLIPS_PER_BATCH = 8
_PIXELS_PER_BATCH = 8 * 16 * 224 * 224
_NO_AUGMENTATION = Augmentation()


@dataclass(frozen=True)
class ClipShape:
    """The clip that a model is made for. Unless it is fixed, it gives way to shorter and smaller videos."""

    frames: int = 16
    fps: float = 15.0
    side: int = 224
    segments: bool = False
    fixed_frames: bool = False
    fixed_side: bool = False
    crop_share: float = Views.crop_share
    min_side: int = _SMALLEST_SIDE
    loop: bool = False
    """Whether a short video is looped, so that a repeated last frame does not fill a published model's long clip."""
    stable: bool = False
    """Whether what follows from the videos is rounded, so that one more video leaves cached features valid."""
    window: float | None = None
    """If its published weights take segments, the seconds of the videos that they were trained on."""
    resample: Resample | None = None
    """The filter of its published weights' processor, if they have one."""


_DEFAULT_SHAPE = ClipShape()


@no_other_keys
@dataclass(frozen=True)
class Preprocessing:
    """The frames that make a clip, their size, and the views by which a whole video is scored."""

    sampling: Sampling
    size: Size
    views: Views
    pack: PackSettings
    pace: Sampling
    """The sampling of a stream. It has no segments, so it takes their rate in the median training video."""
    rate_overridden: Annotated[bool, Field(exclude=True)] = field(default=False, compare=False)
    """Whether a flag replaced the run's stride or rate, so that the new one must be checked against the videos."""
    resample: Annotated[Resample | None, Field(exclude=True)] = None
    """The filter by which published weights get their frames from originals. A run scales as its pack did."""

    def __post_init__(self) -> None:
        require_clip_fits(self.sampling.frames, self.size, "--frames or --size")

    @classmethod
    def choose(cls, config: ClipConfig, pack: Pack, shape: ClipShape = _DEFAULT_SHAPE) -> Self:
        """Fill in what the config leaves open, so that the median video is neither padded nor enlarged."""
        pack.require_pictures()
        sampling, pace = _choose_sampling(config, pack, shape)
        short_side = int(_median(np.minimum(pack.array("height"), pack.array("width"))))
        side = shape.side
        if short_side < side and not shape.fixed_side:
            side = min(side, max(short_side // 32 * 32, shape.min_side, _SMALLEST_SIDE))
        views = Views(crop_share=shape.crop_share).changed_by(config, sampling)
        return cls(sampling, config.size or (side, side), views, pack.settings, pace)

    @classmethod
    def published(cls, shape: ClipShape) -> Self:
        """Return the preprocessing of published weights, which were trained on crops."""
        pace = Sampling(shape.frames, fps=shape.fps, loop=shape.loop)
        sampling = Sampling(shape.frames, segments=True, window=shape.window) if shape.window else pace
        views = Views(crops=1, crop_share=shape.crop_share)
        pack = PackSettings.for_size(shape.side)
        return cls(sampling, (shape.side, shape.side), views, pack, pace, resample=shape.resample)

    def changed_by(self, config: ClipConfig) -> Self:
        # Without its segments, a model takes frames at the pace at which they came in the median training video.
        sampling = self.pace if config.wants_no_segments else self.sampling
        loop = self.sampling.loop if config.loop is None else config.loop
        sampling = replace(sampling, frames=config.frames or sampling.frames, loop=loop)
        if config.stride or config.fps or config.segments:
            sampling = replace(sampling, stride=config.stride, fps=config.fps, segments=bool(config.segments))
        size = config.size or self.size
        pack = replace(self.pack, short_side=max(self.pack.short_side, PackSettings.for_size(config.size).short_side))
        pace = replace(self.pace, frames=sampling.frames) if sampling.segments else sampling
        views = self.views.changed_by(config, sampling)
        return type(self)(sampling, size, views, pack, pace, bool(config.stride or config.fps), self.resample)

    def trained_on(self, pack: Pack) -> Self:
        """Return the same clip, with the pack settings and the frame rate of another run's videos."""
        return replace(self, pack=pack.settings, sampling=replace(self.sampling, source_fps=_shared_rate(pack)))

    def __str__(self) -> str:
        return f"{self.sampling}, {self.size[1]}x{self.size[0]}"

    @property
    def protocol(self) -> str:
        return f"by {self.views}"

    @property
    def batch_size(self) -> int:
        """The batch size for inference."""
        return max(1, min(_CLIPS_PER_BATCH, _PIXELS_PER_BATCH // (self.sampling.frames * math.prod(self.size))))

    def dataset(
        self,
        pack: Pack,
        augmentation: Augmentation = _NO_AUGMENTATION,
        seed: int = 0,
        backwards_from: int | None = None,
    ) -> ModelClips:
        return ModelClips(pack, self.sampling, self.size, self.views, augmentation, seed, backwards_from or len(pack))

    def loader(self, pack: Pack, batch_size: int, workers: int = 0, pin: bool = False, **options: Any) -> "InputLoader":
        """Return a loader, which the caller must close. The `options` are those of `dataset`."""
        return ClipLoader(self.dataset(pack, **options), batch_size, workers, pin, ignore_signals=True)

    def starts(self, pack: Pack, row: int) -> list[Start]:
        return self.views.starts(self.sampling, self.sampling.clock(pack.timestamps(row), pack.is_timed(row)))

    def view_keys(self, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
        """Return the keys of the fixed views by which these videos are scored."""
        pack.require_pictures()
        if self.rate_overridden:
            require_motion(pack, self.sampling)
        crops = self.views.crops or 1
        return [ClipKey(row, None, view) for row in rows for view in range(len(self.starts(pack, row)) * crops)]

    def framing(self, size: tuple[int, int]) -> PackSettings:
        """Return how to convert an original of this size. At the model's size it is lossless, as in an export."""
        unscaled = size == self.size or self.resample
        return replace(self.pack, lossless=True, short_side=max(size)) if unscaled else self.pack

    def picture(self, frame: VideoFrame) -> Pixels:
        """Return a converted frame's one view as uint8 RGB (H, W, 3), for a stream."""
        if self.resample:
            centre = replace(self.views, crops=min(self.views.crops, 1), crop_share=self.views.share)
            return antialiased_crops(frame, centre, self.size, self.resample)[0]
        crop = self.views.centre((frame.height, frame.width), self.size)
        return render([frame_planes(frame)], [0], crop, self.size)[0]

    def _crops(self, frames: Iterable[VideoFrame], places: Sequence[int]) -> Pixels:
        """Return uint8 RGB (crops, T, H, W, 3), whose t-th frame is `frames[places[t]]`."""
        if self.resample:
            pictures = [antialiased_crops(frame, self.views, self.size, self.resample) for frame in frames]
            return np.stack([pictures[place] for place in places], axis=1)
        planes = [frame_planes(frame) for frame in frames]
        crops = self.views.crop_boxes((planes[0][0].shape[0], planes[0][0].shape[1]), self.size)
        return np.stack([render(planes, places, crop, self.size) for crop in crops])

    def read(self, video: Video) -> Iterator[Tensor]:
        """Yield the fixed views of an unpacked video, a few at a time, as uint8 (views, T, C, H, W)."""
        if self.rate_overridden and shows_one_frame(self.sampling, len(video), video.fps if video.timed else None):
            refuse_sampling_rate(video.name, self.sampling)
        times = self.sampling.clock(video.timestamps, video.timed)
        clips_per_read = max(1, self.batch_size // (self.views.crops or 1))
        for starts in batched(self.views.starts(self.sampling, times), clips_per_read):
            indices, places = np.unique([self.sampling.at(start, times) for start in starts], return_inverse=True)
            clips = self._crops(video.planar(indices.tolist(), self.framing(video.size)), places.ravel().tolist())
            views = torch.from_numpy(clips).unflatten(1, (len(starts), -1)).transpose(0, 1).flatten(0, 1)
            yield from views.permute(0, 1, 4, 2, 3).split(self.batch_size)


@no_other_keys
@dataclass(frozen=True)
class Sequences:
    """The input spec of a model that takes sequences of features. It stands in for `Preprocessing`."""

    width: PositiveInt
    views: Views = field(default_factory=Views)
    """Only its `pool` is used."""
    pack: PackSettings = field(default_factory=PackSettings)
    batch_size = 32
    protocol = "each taken whole"

    def changed_by(self, config: ClipConfig) -> Self:
        config.refuse_unused(FEATURES_RULE)
        return replace(self, views=Views(pool=config.pool or self.views.pool))

    def __str__(self) -> str:
        return f"a whole sequence of {self.width:,} features a step"

    def loader(self, pack: Pack, batch_size: int, workers: int = 0, pin: bool = False, **options: Any) -> "InputLoader":
        pack.require_features()
        for source, width in zip(pack.column("source"), pack.column("width"), strict=True):
            require_width(source, width, self.width)
        return SequenceLoader(pack, batch_size)

    def view_keys(self, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
        return [ClipKey(row, None, 0) for row in rows]


InputSpec = Preprocessing | Sequences
InputLoader = ClipLoader | SequenceLoader
"""Loads batches whose `inputs` are the tensors that the network takes."""


def _choose_sampling(config: ClipConfig, pack: Pack, shape: ClipShape) -> tuple[Sampling, Sampling]:
    """Return the sampling of a video, and that of a stream."""
    counts, rates, timed = map(pack.array, ("frames", "fps", "timed"))
    fps = config.fps
    stride = config.stride
    segments = config.segments or (shape.segments and not (config.wants_no_segments or fps or stride))
    if not (fps or stride or segments):
        # A short video is sampled more densely before the clip is given fewer frames.
        filling = ((config.frames or shape.frames) - 1) / max(_median((counts - 1) / rates), 1e-9)
        if timed.any():
            fps = min(_median(rates[timed]), max(shape.fps, filling))
        else:
            stride = 1
    steps = np.where(timed, rates / fps, 1) if fps else stride or 1
    fitting = shape.frames if shape.fixed_frames else int(_median((counts - 1) / steps) + 1 + 1e-6)
    if shape.stable and fitting > _STABLE_FRAMES:
        fitting -= fitting % _STABLE_FRAMES
    frames = config.frames or min(shape.frames, fitting)
    sampling = pace = Sampling(frames, stride, fps, segments, bool(config.loop), source_fps=_shared_rate(pack))
    if config.fps or config.stride:
        require_motion(pack, sampling)
    if segments and timed.any():
        pace = Sampling(frames, fps=frames / _median((counts / rates)[timed]))
    elif segments:
        pace = Sampling(frames, stride=max(1, round(_median(counts) / frames)))
    return sampling, pace


def _shared_rate(pack: Pack) -> float | None:
    rates = pack.array("fps")
    return _median(rates) if pack.array("timed").all() and rates.max() <= MAX_FPS_RATIO * rates.min() else None


def _median(values: Any) -> float:
    """Return the median, and of two middle values the lower."""
    return float(np.quantile(values, 0.5, method="lower"))


def untimed_note(count: int) -> str:
    return (
        f"With no frame rate, {format_count(count, 'video')} will be sampled by frame number. --source-fps gives one."
    )
