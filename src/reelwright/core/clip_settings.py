"""The settings that say which clips are taken from a video."""

import math
import numbers
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reelwright.core.errors import UsageError
from reelwright.core.settings import DataSettings, Settings, flag, height_and_width

Pool = Literal["mean", "max", "last"]
Offset = Literal["video", "clip"]

PICTURE_SETTINGS = (
    *("frames", "stride", "fps", "segments", "loop", "size", "clips", "overlap", "offset", "crops", "crop_share"),
    *("flip", "jitter", "speed", "reverse", "min_crop"),
)
"""They mean nothing for features."""
_ONLY_FOR = {
    ("classify",): (
        *("segments", "loop", "clips", "overlap", "offset", "crops", "crop_share", "pool", "speed", "min_crop"),
        *("multi_label", "label_smoothing", "balance", "dropout", "drop_path", "freeze_stages"),
    ),
    ("forecast",): ("context", "horizon", "windows", "grey", "motion", "scheduled_sampling"),
    ("segment",): (
        *("scale", "reference", "damage", "synthetic", "paste", "hard_pixels", "hard_pixels_after", "upsample_logits"),
        *("backbone", "output_stride", "atrous_rates", "neighbours", "window", "without", "reset_head"),
    ),
    ("classify", "forecast"): ("fps", "unroll"),
    ("classify", "segment"): ("frames", "head_lr", "freeze_backbone"),
    ("forecast", "segment"): ("crop", "loss"),
}
_REFERENCES = ("any", "ordered", "first", "only-first")
_MOST_CLIPS = _MOST_STEPS = 10_000


def check_sampling(frames: int | None, stride: int | None, fps: float | None, segments: bool) -> None:
    for name, value in (("frames", frames), ("stride", stride)):
        if value is not None and (not isinstance(value, numbers.Integral) or value < 1):
            raise UsageError(f"{flag(name)} is {value}. Give a whole number, 1 or more.")
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"--fps is {fps}. Give a rate above 0.")
    if (stride is not None) + (fps is not None) + segments > 1:
        raise UsageError("Give only one of --stride, --fps and --segments.")


@dataclass(frozen=True, kw_only=True)
class WindowSettings(DataSettings):
    context: int | None = None
    """To forecast: the frames that the model is given. By default 10, or half of the usual video."""
    horizon: int | None = None
    """To forecast: the frames that it predicts. By default as for --context, and afterwards as in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(lambda v: 1 <= v <= _MOST_STEPS, f"1 to {_MOST_STEPS:,}", "context", "horizon")

    @property
    def implies_forecast(self) -> bool:
        return bool(self.context or self.horizon)

    def require_task(self, task: str) -> None:
        """Refuses the settings of other tasks."""
        if self.task not in (None, task):
            raise UsageError(f"--task is {self.task}, and this model's task is {task}. Leave out --task.")
        for others, names in _ONLY_FOR.items():
            if task not in others and (given := self.changed(*names)):
                other = " or ".join(others)
                raise UsageError(f"The task is {task}, so leave out what is for --task {other}: {', '.join(given)}.")


@dataclass(frozen=True, kw_only=True)
class ViewSettings(WindowSettings):
    """What is left open follows the model: its family when it is trained, and its run afterwards."""

    frames: int | None = None
    """Frames a clip. By default the model's, or fewer if the usual training video is shorter.

    To segment: a reference frame, and the rest follow each other."""
    stride: int | None = None
    """Take every n-th frame."""
    fps: float | None = None
    """Take this many frames a second, whatever each video's rate."""
    segments: bool = False
    """Take one frame from each of --frames equal parts of the video."""
    loop: bool = False
    """Fill a clip by playing a short video again, in place of repeating its last frame."""
    size: str | None = None
    """The model's input, as 224 or as height,width. To forecast or segment, frames are scaled to it."""
    windows: Literal["random", "all"] | None = None
    """To forecast: all takes every window once. By default they are random, and in scoring one horizon apart."""

    clips: int | None = None
    """Judge a video by this many evenly spaced clips. By default up to 5, as its length allows."""
    overlap: int | None = None
    """Judge it by consecutive clips that share this many frames; below 0 they leave a gap."""
    offset: Offset | None = None
    """Begin each video's consecutive clips at a random frame, or each clip at its own."""
    crops: int | None = None
    """Crops a clip: 1 (centre), 3 (along the frame), 5 (and corners) or 10 (and mirrored). 0 is the whole frame."""
    crop_share: float | None = None
    """The share of the short side that each of 1, 5 or 10 crops covers. Usually 0.875."""
    pool: Pool | None = None
    """A video's probabilities: the mean or the maximum over its clips, or the mean over their last frames."""
    overwrite: bool = False
    """Replace an earlier run, or a file that reelwright did not write or that was changed since. Never an input."""

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", "{},{}".format(*height_and_width(self.size)))
        super().__post_init__()
        check_sampling(self.frames, self.stride, self.fps, self.segments)
        self._require(lambda v: 1 <= v <= _MOST_CLIPS, f"1 to {_MOST_CLIPS:,}", "clips")
        self._require(lambda v: v in (0, 1, 3, 5, 10), "0, 1, 3, 5 or 10", "crops")
        self._require(lambda v: 0 < v <= 1, "more than 0, and at most 1", "crop_share")

    def refuse_for_features(self) -> None:
        if given := [flag(name) for name in PICTURE_SETTINGS if getattr(self, name, None)]:
            raise UsageError(f"Features are taken whole and as they are, so leave out {', '.join(given)}.")


@dataclass(frozen=True, kw_only=True)
class ClipSettings(ViewSettings):
    flip: bool | None = None
    """Mirror half of the training clips. Only for classes that a mirror does not change. By default only to segment."""
    jitter: float | None = None
    """Vary a training clip's brightness, contrast, saturation and hue by up to this share, such as 0.3."""
    speed: str | None = None
    """Play training clips at a random speed: slowest,fastest, or 1.5 for up to 1.5 times either way."""
    reverse: Literal["clips", "classes"] | None = None
    """Play half of the training clips backwards; or add every video backwards, with classes of its own."""
    min_crop: float | None = None
    """The least share of each side that a training crop keeps. By default 0.75."""
    crop: str | None = None
    """Learn from random crops, as 64 or height,width; 0 for none. To forecast, by default 64 for frames over 96x96."""
    grey: bool | None = None
    """To forecast: one channel in place of three. By default, if the videos are grey."""
    motion: float | None = None
    """To forecast: draw a crop again until it changes this much a frame. By default 25 for pictures; 0 takes any."""
    scale: str | None = None
    """To segment: scale samples at random, as least,most or least,most,step."""
    reference: str | None = None
    """To segment, for each data set: any, first, only-first (in every place), or ordered (a video is a sample)."""
    damage: Literal["none", "moved", "mixed"] | None = None
    """To segment: give the previous mask a little moved, or at random also with parts lost and added."""
    synthetic: float | None = None
    """To segment: the share of samples that are made from one frame, by moving its objects. A still image always is."""
    paste: float | None = None
    """To segment: the share of samples into which objects are pasted, cut from other frames or drawn."""
    seed: int = 0
    """Decides the split, the order of the clips, their augmentation and the first weights."""

    def __post_init__(self) -> None:
        if self.crop is not None:
            crop = "0" if str(self.crop) == "0" else "{},{}".format(*height_and_width(self.crop, "crop"))
            object.__setattr__(self, "crop", crop)
        self._as_text("speed", "scale", "reference")
        super().__post_init__()
        self._require(lambda v: 0 <= v <= 1, "a share, 0 to 1", "synthetic", "paste")
        self._words("reference", _REFERENCES)
        self._require(lambda v: v >= 0, "0 or more", "motion")
        self._require(lambda v: 0 <= v < 2**32, "0 or more, and less than 2^32", "seed")
        self._require(lambda v: 0 <= v < 1, "0 or more, and less than 1", "jitter")
        self._require(lambda v: 0 < v <= 1, "more than 0, and at most 1", "min_crop")
        _ = self.speeds, self.scales

    def _as_text(self, *names: str) -> None:
        """From Python and TOML, a list may stand for text with commas."""
        for name in names:
            if isinstance(value := getattr(self, name), tuple | list | int | float):
                object.__setattr__(
                    self, name, ",".join(map(str, value if isinstance(value, tuple | list) else [value]))
                )

    def _words(self, name: str, known: tuple[str, ...]) -> list[str]:
        words = [] if (text := getattr(self, name)) is None else [word.strip() for word in text.split(",")]
        if not set(words) <= set(known):
            raise UsageError(f"{flag(name)} is {text!r}. Give {', '.join(known)}, or several with commas.")
        return words

    @property
    def references(self) -> list[str]:
        return self._words("reference", _REFERENCES) or ["any"]

    @property
    def scales(self) -> tuple[float, float, float] | None:
        example = "least,most,step" if self.scale and self.scale.count(",") > 1 else "least,most"
        found = self._numbers(
            "scale", float, example, lambda low, high, step=0: 0 < low <= high <= 16 and 0 <= step <= 16
        )
        return None if found is None else (found[0], found[1], sum(found[2:]))

    @property
    def speeds(self) -> tuple[float, float]:
        if self.speed is not None and "," not in self.speed:
            (most,) = self._numbers("speed", float, "a factor such as 1.5", lambda most: 0 < most < math.inf)
            return min(most, 1 / most), max(most, 1 / most)
        return self._numbers("speed", float, "slowest,fastest", lambda low, high: 0 < low <= high < math.inf) or (1, 1)


@dataclass(frozen=True, kw_only=True)
class TimelineSettings(Settings):
    threshold: float = 0.5
    """With --timeline: an event lasts while its class is at least this probable."""
    every: float | None = None
    """With --timeline: seconds between judgements. By default half a clip."""
    scores: Path | None = None
    """With --timeline: also write every judgement's probabilities to this .csv or .jsonl."""
    draw: Path | None = None
    """With --timeline: write the video with its labels to this .mp4, or for several videos into this folder."""
    duration: float | None = None
    """With --timeline: stop after this many seconds of video. Otherwise Ctrl-C ends a camera or a stream."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(lambda v: 0 <= v <= 1, "0 to 1", "threshold")
        self._require(lambda v: v > 0, "a number above 0", "every", "duration")
