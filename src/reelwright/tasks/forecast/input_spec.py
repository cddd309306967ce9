"""Specifies a forecaster's input: which frames, at what size, and in what units. A run stores this."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from reelwright.config.base import no_other_keys
from reelwright.config.data import DataConfig, PackSettings
from reelwright.config.input_size import require_input_fits
from reelwright.config.types import Frames as FrameCount
from reelwright.config.types import Size, Stride
from reelwright.data.checks.recordings import MAX_FPS_RATIO
from reelwright.data.loader.sampling import Sampling
from reelwright.data.packs.recordings import Frames, GeneratedRecording, Indices, Recording
from reelwright.io.errors import Problem, ReelwrightError, UsageError, VideoError, refuse_bad_videos, video_error
from reelwright.io.progress import format_count, info
from reelwright.tasks.forecast.config import WindowAugmentConfig, WindowConfig
from reelwright.tasks.forecast.units import Units

MIN_SIDE_WITH_MOTION = 8

_SHORT_REMEDY = "Lower --context or --horizon."
_DEFAULT_STEPS = 10
_MAX_SUBSAMPLING = 6
_MAX_STEP_RATIO = 1.12  # months differ by up to 31 to 28
_VIDEOS_SAMPLED = 64
_GREY_TOLERANCE = 2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def pack_settings(size: tuple[int, int] | None) -> PackSettings:
    return PackSettings(short_side=max(size), lossless=True) if size else PackSettings(lossless=True)


@no_other_keys
@dataclass(frozen=True, kw_only=True)
class WindowSpec:
    context: FrameCount
    horizon: FrameCount
    stride: Stride | None
    fps: PositiveFloat | None
    size: Size | None
    """Frames are scaled to this. Without it they keep their own, and pictures at most the pack's short side."""
    usual_size: tuple[PositiveInt, PositiveInt]
    """The most common size of the training frames, after any scaling."""
    pictures: bool
    units: Units
    pack: PackSettings
    step_seconds: PositiveFloat | None = None
    """The time between the frames of training, if they had dates."""
    channel_names: tuple[str, ...] = ()
    unit_names: tuple[str, ...] = ()

    @classmethod
    def choose(
        cls, config: WindowConfig, items: Sequence[Recording], pack: PackSettings, held: Sequence[Recording] = ()
    ) -> Self:
        """Choose all but the units of measurements. Of the `held` out recordings, only the frame rates count."""
        first = items[0]
        channels = _choose_channels(config, items)
        chosen = cls(
            context=1,
            horizon=1,
            stride=config.stride,
            fps=config.fps or (None if config.stride else _common_rate([*items, *held])),
            size=config.size,
            usual_size=first.size,
            pictures=first.is_picture,
            units=Units.for_pictures(channels),
            pack=pack,
            step_seconds=_usual_step(items, config.stride),
            channel_names=first.channel_names,
            unit_names=first.unit_names,
        )
        steps = int(statistics.median_low(1 + (item.longest_run() - 1) / chosen.step(item) for item in items))
        fixed = config.context or config.horizon
        available = _DEFAULT_STEPS if isinstance(first, GeneratedRecording) else steps - fixed if fixed else steps // 2
        default_steps = max(1, min(_DEFAULT_STEPS, available))
        return replace(
            chosen,
            context=config.context or default_steps,
            horizon=config.horizon or min(default_steps, config.context or default_steps),
            usual_size=chosen.most_common_size(items),
        )

    def __post_init__(self) -> None:
        self.require_input_size(self.size or (1, 1))

    def require_input_size(self, size: tuple[int, int], batch_size: int = 1) -> None:
        """Refuse frames of this size if their windows are too large for a network."""
        flags = "--batch-size, --horizon or --size" if batch_size > 1 else "--horizon or --size"
        require_input_fits(self.steps, size, flags, self.channels, batch_size)

    def changed_by(self, config: WindowConfig) -> Self:
        if config.context not in (None, self.context):
            raise UsageError(f"--context is {config.context}, and this model takes {self.context}. Leave it out.")
        changed = replace(self, horizon=config.horizon or self.horizon)
        if config.stride or config.fps:
            changed = replace(changed, stride=config.stride, fps=config.fps)
        if config.size:
            pack = replace(self.pack, short_side=pack_settings(config.size).short_side)
            changed = replace(changed, size=config.size, pack=pack)
        return replace(changed, pack=changed.pack.framed_as(config)) if isinstance(config, DataConfig) else changed

    def __str__(self) -> str:
        (height, width) = self.size or self.usual_size
        channels = self.channels
        kind = ("grey" if channels == 1 else "colour") if self.pictures else f"with {format_count(channels, 'channel')}"
        each = format_count(channels, "feature") if (height, width) == (1, 1) else f"{width}x{height}, {kind}"
        pace = f" at {self.fps:.3g} fps" if self.fps else f" at stride {self.stride}" if self.stride else ""
        return f"{format_count(self.context, 'frame')} to the next {self.horizon}{pace}, of {each}"

    @property
    def channels(self) -> int:
        return len(self.units.mean)

    @property
    def has_motion(self) -> bool:
        """Whether the frames are large enough for things to move in them."""
        return min(self.usual_size) >= MIN_SIDE_WITH_MOTION

    @property
    def steps(self) -> int:
        return self.context + self.horizon

    def step(self, item: Recording) -> float:
        """Return the number of the recording's frames in one step of the model."""
        return item.fps / self.fps if self.fps and item.fps else self.stride or 1

    def frames_for(self, item: Recording, steps: int) -> int:
        return round((steps - 1) * self.step(item)) + 1

    def starts(self, item: Recording, first: int, stop: int) -> Sequence[int]:
        """Return the frames from `first` on that can begin a window which ends before `stop`, and spans no hole."""
        runs = [run[: self._count_starts(item, run)] for run in item.runs(first, stop)]
        return list(itertools.chain(*runs)) if runs[1:] else runs[0]

    def _count_starts(self, item: Recording, run: range) -> int:
        if isinstance(item, GeneratedRecording):
            return 1
        if not (self.fps and item.fps):
            return max(0, len(run) - self.frames_for(item, self.steps) + 1)
        times = item.times()[run.start : run.stop]
        return int((times + (self.steps - 1) / self.fps <= times[-1:] + 0.5 / item.fps - 1e-6).sum())

    def indices(self, item: Recording, start: int, steps: Iterable[int]) -> Indices:
        offsets = np.fromiter(steps, np.int64)
        if self.fps and item.fps and not isinstance(item, GeneratedRecording):
            return Sampling(1, fps=self.fps).after(start, offsets, item.times())
        return start + np.round(offsets * self.step(item)).astype(np.int64)

    def require_compatible(self, item: Recording) -> None:
        if self.fps and item.fps and item.fps < 0.98 * self.fps:
            cause = f"has {item.fps:.4g} frames a second, so at the model's {self.fps:.4g} some would repeat"
            raise video_error(item.name, "too-slow", cause, "Give a lower --fps, or --stride 1.")
        takes = item.channels in (1, 3) if self.pictures else item.channels == self.channels and not item.is_picture
        if not takes:
            wanted = "pictures" if self.pictures else f"measurements in {format_count(self.channels, 'channel')}"
            remedy = "Give data like that of training, in the same units, or check --axes."
            raise video_error(item.name, "wrong-kind", f"holds {_kind(item)}, and the model takes {wanted}", remedy)
        if item.channel_names != self.channel_names and sorted(item.channel_names) == sorted(self.channel_names):
            cause = f"has {', '.join(item.channel_names)}, and the model takes {', '.join(self.channel_names)}"
            raise video_error(item.name, "mixed-variables", cause, "Give --variable in the model's order.")
        if self.step_seconds and item.step_seconds:
            step = item.step_seconds * self.step(item)
            if max(step, self.step_seconds) > _MAX_STEP_RATIO * min(step, self.step_seconds):
                cause = f"has a time step of {step:,.6g} s, and the model takes one of {self.step_seconds:,.6g} s"
                raise video_error(
                    item.name, "mixed-steps", cause, "Give a --stride that makes them equal, or resample it."
                )

    def mismatches(self, item: Recording) -> Iterator[Problem]:
        """Warn of other units or variables than in training. They may only be spelt in another way."""
        pairs = {"units": (item.unit_names, self.unit_names), "variables": (item.channel_names, self.channel_names)}
        for what, (found, trained) in pairs.items():
            if any(found) and any(trained) and found != trained:
                cause = f"has the {what} {', '.join(found)}, and the model was trained on {', '.join(trained)}"
                yield Problem(item.name, f"mixed-{what}", cause, "Convert it, unless these mean the same.", "warning")

    def scaled_size(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min(1, self.pack.short_side / min(size)) if self.pictures else 1
        return self.size or (round(size[0] * scale), round(size[1] * scale))

    def most_common_size(self, items: Iterable[Recording]) -> tuple[int, int]:
        return Counter(self.scaled_size(item.size) for item in items).most_common(1)[0][0]

    def conform(self, frames: Frames) -> Frames:
        """Return the frames at the model's size and with its channels, in their own units."""
        return convert_channels(resize(frames, self.scaled_size(frames.shape[1:3])), self.channels)


def _usual_step(items: Sequence[Recording], stride: int | None) -> float | None:
    steps = [item.step_seconds for item in items if item.step_seconds]
    return statistics.median_low(steps) * (stride or 1) if steps else None


def _choose_channels(config: WindowConfig, items: Sequence[Recording]) -> int:
    first = items[0]
    for item in items:
        if item.is_picture != first.is_picture or not (first.is_picture or item.channels == first.channels):
            raise ReelwrightError(
                f"{item.name}: holds {_kind(item)}, and {first.name} holds {_kind(first)}. One model takes one "
                "kind, so convert one of them, or check --axes."
            )
    options = config if isinstance(config, WindowAugmentConfig) else WindowAugmentConfig()
    if first.is_picture:
        return 1 if (_all_grey(items) if options.grey is None else options.grey) else 3
    if given := options.changed("grey", "jitter"):
        raise UsageError(f"{first.name}: holds {_kind(first)} and not pictures, so leave out {', '.join(given)}.")
    return first.channels


def resize(frames: Frames, size: tuple[int, int]) -> Frames:
    """Resize frames (T, H, W, C). Bytes stay bytes, and other numbers become float64. Gaps count for nothing."""
    if frames.shape[1:3] == size:
        return frames
    if frames.dtype.kind == "f" and (gaps := np.isnan(frames)).any():
        weights = resize(1.0 - gaps, size)
        return resize(np.where(gaps, 0, frames), size) / np.where(weights > 0, weights, np.nan)
    interpolation = cv2.INTER_AREA if math.prod(size) < math.prod(frames.shape[1:3]) else cv2.INTER_LINEAR
    dtype = np.uint8 if frames.dtype == np.uint8 else np.float64
    result: NDArray[Any] = np.empty((len(frames), *size, frames.shape[3]), dtype)
    for frame, target in zip(frames, result, strict=True):
        for first in range(0, frame.shape[2], 4):  # OpenCV's limit
            part = np.ascontiguousarray(frame[..., first : first + 4], result.dtype)
            target[..., first : first + 4] = cv2.resize(part, size[::-1], interpolation=interpolation).reshape(
                *size, -1
            )
    return result


def convert_channels(frames: Frames, channels: int) -> Frames:
    """Convert frames between grey and colour."""
    if frames.shape[-1] == channels:
        return frames
    if channels == 3:
        return frames.repeat(3, -1)
    grey = (frames @ _LUMA)[..., None]
    return grey.round().astype(np.uint8) if frames.dtype == np.uint8 else grey


def _common_rate(items: Sequence[Recording]) -> float | None:
    """Return the rate at which a step is one length of time in all of these, or None if their rates are alike.

    A recording that is far slower than the usual one does not set it, and is then named as too slow.
    """
    rates = sorted(item.fps for item in items if item.fps)
    if not rates or rates[-1] <= MAX_FPS_RATIO * rates[0]:
        return None
    rate = next(rate for rate in rates if rate * _MAX_SUBSAMPLING >= statistics.median_low(rates))
    info(
        f"The videos have {rates[0]:.4g} to {rates[-1]:.4g} frames a second, so a forecaster takes them all at "
        f"{rate:.4g}. --fps sets another rate, and --stride 1 takes every frame."
    )
    return rate


def _kind(item: Recording) -> str:
    return "pictures" if item.is_picture else f"{item.dtype} in {format_count(item.channels, 'channel')}"


def _all_grey(items: Sequence[Recording]) -> bool:
    coloured = [item for item in items if item.channels == 3]
    for item in coloured[:: -(-len(coloured) // _VIDEOS_SAMPLED) or 1]:
        if np.ptp(item.read(np.linspace(0, item.length - 1, 5).astype(np.int64)), axis=3).max() > _GREY_TOLERANCE:
            return False
    if coloured:
        info("The videos are grey, so the model gets one channel. --no-grey keeps three.")
    return True


def filter_usable(
    items: Sequence[Recording], spec: WindowSpec, short_remedy: str = _SHORT_REMEDY
) -> tuple[list[Recording], list[Problem]]:
    """Return the recordings that hold a window, and the problems of the others. Being short is only a warning."""
    kept, problems = [], []
    for item in items:
        try:
            spec.require_compatible(item)
        except VideoError as error:
            problems.append(error.problem)
            continue
        if spec.starts(item, 0, item.length):
            kept.append(item)
        else:
            needed = spec.frames_for(item, spec.steps)
            length = format_count(item.longest_run(), "frame")
            between = " between the holes in its times" if item.holes else ""
            cause = f"is not used: it has {length}{between}, and a window takes {needed:,}"
            problems.append(Problem(item.name, "too-short", cause, short_remedy, "warning"))
    return kept, problems


def require_usable(
    items: Sequence[Recording], spec: WindowSpec, skip_bad: bool, short_remedy: str = _SHORT_REMEDY
) -> tuple[list[Recording], list[Problem]]:
    kept, problems = filter_usable(items, spec, short_remedy)
    refuse_bad_videos(problems, len(kept), skip_bad)
    return kept, problems
