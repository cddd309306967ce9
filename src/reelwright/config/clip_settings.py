"""The settings that say which clips are taken from a video."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reelwright.config.applicable import ON_FEATURES, refuse_for_other_tasks, refuse_unused
from reelwright.config.bounds import SCALE, SPEED
from reelwright.config.input_size import require_frames_fit
from reelwright.config.settings import DataSettings, Settings, flag, height_and_width, require_within_bounds
from reelwright.io.errors import UsageError

Pool = Literal["mean", "max", "last"]
Offset = Literal["video", "clip"]

_REFERENCES = ("any", "ordered", "first", "only-first")


def check_sampling(frames: int | None, stride: int | None, fps: float | None, segments: bool | None) -> None:
    require_within_bounds(frames=frames, stride=stride, fps=fps)
    if (stride is not None) + (fps is not None) + bool(segments) > 1:
        raise UsageError("Give only one of --stride, --fps and --segments.")


def _are_scales(least: float, most: float, step: float = 0) -> bool:
    return least in SCALE and most in SCALE and least <= most and (step == 0 or step in SCALE)


def _are_speeds(slowest: float, fastest: float) -> bool:
    return slowest in SPEED and fastest in SPEED and slowest <= fastest


@dataclass(frozen=True, kw_only=True)
class WindowSettings(DataSettings):
    context: int | None = None
    """To forecast: the frames that the model is given. By default 10, or half of the usual video."""
    horizon: int | None = None
    """To forecast: the frames that it predicts. By default as for --context, and afterwards as in training."""

    @property
    def implies_forecast(self) -> bool:
        return bool(self.context or self.horizon)

    def require_task(self, task: str) -> None:
        """Refuses the settings of other tasks."""
        if self.task not in (None, task):
            raise UsageError(f"--task is {self.task}, and this model's task is {task}. Leave out --task.")
        refuse_for_other_tasks(self, task)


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
    segments: bool | None = None
    """Take one frame from each of --frames equal parts of the video."""
    loop: bool | None = None
    """Fill a clip by playing a short video again, in place of repeating its last frame."""
    size: str | None = None
    """The model's input, as 224 or as height,width. To forecast or segment, frames are scaled to it."""
    windows: Literal["random", "all"] | None = None
    """To forecast: all takes every window once. By default they are random, and in scoring one horizon apart."""

    clips: int | None = None
    """Judge a video by this many evenly spaced clips. By default up to 5, and past 10 s as many as cover it."""
    overlap: int | None = None
    """Judge it by consecutive clips that share this many frames; below 0 they leave a gap."""
    offset: Offset | None = None
    """Begin each video's consecutive clips at a random frame, or each clip at its own."""
    crops: int | None = None
    """Crops a clip: 1 (centre), 3 (along the frame), 5 (and corners) or 10 (and mirrored). 0 is the whole frame."""
    crop_share: float | None = None
    """The share of the short side that each of 1, 5 or 10 crops covers. Usually 0.875."""
    pool: Pool | None = None
    """A video's probabilities: the mean or the maximum over its clips, or the mean over their last frames.

    By default the mean; but a long video is labelled by its events, if the model can say that nothing happens."""
    overwrite: bool = False
    """Replace an earlier run, or a file that reelwright did not write or that was changed since. Never an input."""

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", "{},{}".format(*height_and_width(self.size)))
        super().__post_init__()
        check_sampling(self.frames, self.stride, self.fps, self.segments)
        if self.crops not in (None, 0, 1, 3, 5, 10):
            raise UsageError(f"--crops is {self.crops}. Give 0, 1, 3, 5 or 10.")
        if self.frames and self.size:
            require_frames_fit(self.frames, height_and_width(self.size), "--frames or --size")

    def refuse_for_features(self) -> None:
        refuse_unused(self, ON_FEATURES)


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
        self._words("reference", _REFERENCES)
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
        found = self._numbers("scale", float, f"{example} with scales of {SCALE}", _are_scales)
        return None if found is None else (found[0], found[1], sum(found[2:]))

    @property
    def speeds(self) -> tuple[float, float]:
        if self.speed is not None and "," not in self.speed:
            (most,) = self._numbers("speed", float, f"a factor of {SPEED}", SPEED.__contains__)
            return min(most, 1 / most), max(most, 1 / most)
        example = f"slowest,fastest with speeds of {SPEED}"
        return self._numbers("speed", float, example, _are_speeds) or (1, 1)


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
