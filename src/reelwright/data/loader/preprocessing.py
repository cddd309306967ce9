"""How a video becomes a model's input. It is saved with the model, and every use of the model goes through it."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Protocol, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from reelwright.config.base import no_other_keys
from reelwright.config.clips import FEATURES_RULE, ClipConfig
from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_clip_fits
from reelwright.config.types import Size
from reelwright.data.checks.recordings import MAX_FPS_RATIO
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
from reelwright.media.video import Video

_SMALLEST_SIDE = 64
_CLIPS_A_BATCH, _PIXELS_A_BATCH = 8, 8 * 16 * 224 * 224
_UNVARIED = Augmentation()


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
    least_side: int = _SMALLEST_SIDE
    loop: bool = False
    """For published weights whose clip is long: a shorter video begins again, so that no still frame outweighs it."""


_USUAL_SHAPE = ClipShape()


@no_other_keys
@dataclass(frozen=True)
class Preprocessing:
    sampling: Sampling
    size: Size
    views: Views
    pack: PackSettings
    pace: Sampling
    """For a stream, which has no segments: the rate at which they came in the usual training video."""
    given_pace: Annotated[bool, Field(exclude=True)] = field(default=False, compare=False)
    """A flag has replaced the run's stride or rate, so it is yet to be seen whether the new one suits the videos."""

    def __post_init__(self) -> None:
        require_clip_fits(self.sampling.frames, self.size, "--frames or --size")

    @classmethod
    def choose(cls, settings: ClipConfig, pack: Pack, shape: ClipShape = _USUAL_SHAPE) -> Self:
        """Fills in what the settings leave open, so that the usual video is neither padded nor enlarged."""
        pack.require_pictures()
        sampling, pace = _choose_sampling(settings, pack, shape)
        short_side = int(_usual(np.minimum(pack.column("height"), pack.column("width"))))
        side = shape.side
        if short_side < side and not shape.fixed_side:
            side = min(side, max(short_side // 32 * 32, shape.least_side, _SMALLEST_SIDE))
        views = Views(crop_share=shape.crop_share).changed_by(settings, sampling)
        return cls(sampling, settings.size or (side, side), views, pack.settings, pace)

    @classmethod
    def published(cls, shape: ClipShape) -> Self:
        """For weights that were trained elsewhere, on crops."""
        sampling = Sampling(shape.frames, fps=shape.fps, loop=shape.loop)
        views = Views(crops=1, crop_share=shape.crop_share)
        return cls(sampling, (shape.side, shape.side), views, PackSettings.for_size(shape.side), sampling)

    def changed_by(self, settings: ClipConfig) -> Self:
        # Without its segments, a model takes frames at the pace at which they came in the usual training video.
        sampling = self.pace if settings.segments is False else self.sampling
        loop = self.sampling.loop if settings.loop is None else settings.loop
        sampling = replace(sampling, frames=settings.frames or sampling.frames, loop=loop)
        if settings.stride or settings.fps or settings.segments:
            sampling = replace(sampling, stride=settings.stride, fps=settings.fps, segments=bool(settings.segments))
        size = settings.size or self.size
        pack = replace(self.pack, short_side=max(self.pack.short_side, PackSettings.for_size(settings.size).short_side))
        pace = replace(self.pace, frames=sampling.frames) if sampling.segments else sampling
        views = self.views.changed_by(settings, sampling)
        return type(self)(sampling, size, views, pack, pace, given_pace=bool(settings.stride or settings.fps))

    def trained_on(self, pack: Pack) -> Self:
        """Gives this clip with what follows from the videos of another run."""
        return replace(self, pack=pack.settings, sampling=replace(self.sampling, source_fps=_shared_rate(pack)))

    def __str__(self) -> str:
        return f"{self.sampling}, {self.size[1]}x{self.size[0]}"

    @property
    def protocol(self) -> str:
        return f"by {self.views}"

    @property
    def batch_size(self) -> int:
        """Outside training."""
        return max(1, min(_CLIPS_A_BATCH, _PIXELS_A_BATCH // (self.sampling.frames * math.prod(self.size))))

    def dataset(
        self, pack: Pack, augmentation: Augmentation = _UNVARIED, seed: int = 0, backwards_from: int | None = None
    ) -> ModelClips:
        return ModelClips(pack, self.sampling, self.size, self.views, augmentation, seed, backwards_from or len(pack))

    def loader(self, pack: Pack, batch_size: int, workers: int = 0, pin: bool = False, **how: Any) -> "Loader":
        """`how` is for `dataset`. The loader must be closed."""
        return ClipLoader(self.dataset(pack, **how), batch_size, workers, pin, shielded=True)

    def starts(self, pack: Pack, row: int) -> list[Start]:
        return self.views.starts(self.sampling, self.sampling.clock(pack.timestamps(row), pack.is_timed(row)))

    def draws(self, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
        """The fixed views by which these videos are judged."""
        pack.require_pictures()
        if self.given_pace:
            require_motion(pack, self.sampling)
        crops = self.views.crops or 1
        return [ClipKey(row, None, view) for row in rows for view in range(len(self.starts(pack, row)) * crops)]

    def framing(self, size: tuple[int, int]) -> PackSettings:
        """For an original of this size. At the model's own size it keeps its exact pixels, as an export takes them."""
        return replace(self.pack, lossless=True, short_side=max(size)) if size == self.size else self.pack

    def read(self, video: Video) -> Iterator[Tensor]:
        """The same views from any video, a few at a time, as uint8 (views, T, C, H, W)."""
        if self.given_pace and shows_one_frame(self.sampling, len(video), video.fps if video.timed else None):
            refuse_sampling_rate(video.name, self.sampling)
        times = self.sampling.clock(video.timestamps, video.timed)
        for starts in batched(
            self.views.starts(self.sampling, times), max(1, self.batch_size // (self.views.crops or 1))
        ):
            rising, places = np.unique([self.sampling.at(start, times) for start in starts], return_inverse=True)
            planes = [frame_planes(frame) for frame in video.planar(rising.tolist(), self.framing(video.size))]
            cuts = self.views.cuts((planes[0][0].shape[0], planes[0][0].shape[1]), self.size)
            clips = np.stack([render(planes, places.ravel().tolist(), cut, self.size) for cut in cuts])
            views = torch.from_numpy(clips).unflatten(1, (len(starts), -1)).transpose(0, 1).flatten(0, 1)
            yield from views.permute(0, 1, 4, 2, 3).split(self.batch_size)


@no_other_keys
@dataclass(frozen=True)
class Sequences:
    """In place of `Preprocessing`, for a model that takes features."""

    width: PositiveInt
    views: Views = field(default_factory=Views)
    """Only for its `pool`."""
    pack: PackSettings = field(default_factory=PackSettings)
    batch_size = 32
    protocol = "each taken whole"

    def changed_by(self, settings: ClipConfig) -> Self:
        settings.refuse_unused(FEATURES_RULE)
        return replace(self, views=Views(pool=settings.pool or self.views.pool))

    def __str__(self) -> str:
        return f"a whole sequence of {self.width:,} features a step"

    def loader(self, pack: Pack, batch_size: int, workers: int = 0, pin: bool = False, **how: Any) -> "Loader":
        pack.require_features()
        for source, width in zip(pack.column("source"), pack.column("width"), strict=True):
            require_width(source, width, self.width)
        return SequenceLoader(pack, batch_size)

    def draws(self, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
        return [ClipKey(row, None, 0) for row in rows]


InputSpec = Preprocessing | Sequences


class Loader(Protocol):
    """Its batches have `inputs`, the tensors that the network takes."""

    batch_size: int

    def training_jobs(self, rows: Sequence[int], seed: int, first: int) -> Iterator[Sequence[ClipKey]]:
        """Without end, from the batch `first` on."""

    def batching_order(self, draws: Sequence[ClipKey]) -> list[int]: ...

    def load(self, jobs: Iterable[Sequence[ClipKey]]) -> Generator[Any, None, None]: ...

    def close(self) -> None: ...


def _choose_sampling(settings: ClipConfig, pack: Pack, shape: ClipShape) -> tuple[Sampling, Sampling]:
    """Return the sampling of a video, and that of a stream."""
    counts, rates, timed = (np.array(pack.column(name)) for name in ("frames", "fps", "timed"))
    fps, stride = settings.fps, settings.stride
    segments = settings.segments or (shape.segments and settings.segments is None and not (fps or stride))
    if not (fps or stride or segments):
        # A short video is sampled more densely before the clip is given fewer frames.
        filling = ((settings.frames or shape.frames) - 1) / max(_usual((counts - 1) / rates), 1e-9)
        fps, stride = (min(_usual(rates[timed]), max(shape.fps, filling)), None) if timed.any() else (None, 1)
    steps = np.where(timed, rates / fps, 1) if fps else stride or 1
    fitting = shape.frames if shape.fixed_frames else int(_usual((counts - 1) / steps) + 1 + 1e-6)
    frames = settings.frames or min(shape.frames, fitting)
    sampling = pace = Sampling(frames, stride, fps, segments, bool(settings.loop), source_fps=_shared_rate(pack))
    if settings.fps or settings.stride:
        require_motion(pack, sampling)
    if segments and timed.any():
        pace = Sampling(frames, fps=frames / _usual((counts / rates)[timed]))
    elif segments:
        pace = Sampling(frames, stride=max(1, round(_usual(counts) / frames)))
    return sampling, pace


def _shared_rate(pack: Pack) -> float | None:
    rates = pack.column("fps")
    return _usual(rates) if all(pack.column("timed")) and max(rates) <= MAX_FPS_RATIO * min(rates) else None


def _usual(values: Any) -> float:
    """The median, and of two middle values the lower."""
    return float(np.quantile(values, 0.5, method="lower"))


def untimed_note(count: int) -> str:
    return (
        f"With no frame rate, {format_count(count, 'video')} will be sampled by frame number. --source-fps gives one."
    )
