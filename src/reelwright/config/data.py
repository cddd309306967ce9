"""Defines the options that say how data is read, and the settings of a pack."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from annotated_types import Interval, Predicate
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from reelwright.config.base import Config, height_and_width
from reelwright.config.types import Count, Expected, Fps, Location, Names, SizeLike, comma_separated

Region = tuple[int, int, int, int]
"""x, y, width and height, in the pixels of the upright picture as it is stored."""
Mask255 = Literal["object", "void"]
Deinterlace = Literal["auto", "always", "never"]
"""With "auto", video that is flagged as interlaced is deinterlaced."""
DEINTERLACE_FLAGS: dict[Deinterlace, bool | None] = {"auto": None, "always": True, "never": False}

_PACK_SHORT_SIDE = 256
_MASKS_SHORT_SIDE = 480


def _join_pairs(value: Any) -> Any:
    if isinstance(value, Mapping):
        return ",".join(f"{role}={key}" for role, key in value.items())
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else value


def _split_pairs(value: Any) -> Any:
    text = _join_pairs(value)
    return dict(pair.split("=", 1) for pair in text.split(",") if text) if isinstance(text, str) else text or {}


def _require_codec(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError from None
    return name


_Region = Annotated[
    tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt], *comma_separated("it as x,y,width,height")
]
_RecordShape = Annotated[
    tuple[int, PositiveInt, PositiveInt, int],
    *comma_separated(
        "it as frames,height,width,channels with 1 or 3 channels",
        lambda frames, height, width, channels: (frames > 0 or frames == -1) and channels in (1, 3, 4),
    ),
]
# Frames are scaled as float32, which bounds the difference.
_ValueRange = Annotated[
    tuple[float, float],
    *comma_separated(
        "it as low,high with a difference of 1e-30 to 1e+30", lambda low, high: 1e-30 <= high - low <= 1e30
    ),
]
_Missing = Annotated[
    tuple[float | Literal["none"], ...],
    *comma_separated("numbers such as -9999 or -999,-888, or none. NaN is always missing"),
]
_Keys = Annotated[
    dict[str, str],
    BeforeValidator(_split_pairs),
    Predicate(lambda keys: keys.keys() <= {"video", "label", "id", "group", "split"} and all(keys.values())),
    Expected("pairs such as video=KEY, for video, label, id, group, split"),
]


@dataclass(frozen=True)
class DataNeeds:
    """Says what a task needs from the readers of data."""

    masks: Literal["detected", "required", "ignored"] = "detected"
    """Until the task is known, masks are read wherever they are clearly masks."""
    raw_arrays: bool = False
    """Arrays keep their own units, and may have any number of channels."""
    events: bool = False
    """A list's rows are events in whole recordings: a lone column of times holds points, and no gap is cut out."""
    whole_rows: bool = False
    """A list keeps its unreviewed rows, and the columns that have no role, so that it can be written again."""


class DataConfig(Config):
    title = "Reading the data"

    needs: DataNeeds = Field(default=DataNeeds(), exclude=True)

    root: Location | None = None
    """The folder that a list's paths start from. By default, the list's own."""
    limit: Count | None = None
    """Use only this many videos, taken from each class in turn. For events it counts whole recordings."""
    skip_bad: bool = False
    """Leave out missing, unreadable and damaged videos, and record them, instead of stopping."""
    region: _Region | Literal["none"] | None = None
    """Keep one part of the upright picture: x,y,width,height in pixels. none undoes a run's region."""
    deinterlace: bool | None = None
    """Rebuild every frame from its top field, or none. By default, those of video that is flagged as interlaced."""
    source_fps: Fps | None = None
    """The frame rate of frames, stacks, raw streams, records and arrays. Without it their frames are only counted."""
    background: str | None = None
    """In a list with start and end, make a class of this name from the gaps. For events, the label that means none."""
    columns: Annotated[str, BeforeValidator(_join_pairs)] | None = None
    """A list's columns, where they cannot be told: in order (path,-,label), or by name (path=file,label=kind)."""
    label_separator: str | None = None
    """What stands between several labels in one cell, or none."""
    encoding: Annotated[str, AfterValidator(_require_codec), Expected("one such as utf-8 or cp1252")] | None = None
    """The encoding of a list that is not UTF-8 and has no byte-order mark, such as cp1252."""
    official_split: Annotated[int, Interval(ge=1, le=1000)] | None = None
    """Which of the numbered splits of UCF101, HMDB51, M-PACT or Breakfast. By default 1, or the run's own."""
    keys: _Keys = Field(default={})
    """Other names in records and array files: video=KEY,label=KEY, and likewise id, group and split."""
    shape: _RecordShape | None = None
    """For records that store no shape: frames,height,width,channels. Frames may be -1."""
    axes: str | None = None
    """An array's axes, such as NTHWC: N videos, T time, H height, W width, C channels, F features."""
    value_range: _ValueRange | None = None
    """The numbers that stand for black and white, such as 0,1. By default they are detected."""
    missing: _Missing | None = None
    """For a forecaster's arrays: the values that mark gaps, such as -9999. none says that all others are real data."""
    variable: Names | None = None
    """The variable to forecast in NetCDF or Zarr, or several as channels. By default the only one that fits."""
    labels: Location | None = None
    """For an array: a .npy or text file with a label for each video."""
    masks: Location | None = None
    """The folder of one video's masks, or a folder that has one for each video, named like it."""
    mask_255: Mask255 | None = None
    """Whether 255 in a mask is an object, or void: left out of loss and score. By default the masks decide."""
    davis_year: Annotated[int, Interval(ge=2000, le=2100)] | None = None
    """Which year's lists, where ImageSets has several. By default the latest. 2016 merges a video's objects."""
    davis_resolution: str | None = None
    """Which folder of JPEGImages, such as Full-Resolution. By default 480p."""

    def for_data(self) -> "DataConfig":
        return self.part(DataConfig)

    @property
    def reads_masks(self) -> bool:
        return self.needs.masks != "ignored"

    @property
    def deinterlacing(self) -> Deinterlace:
        return next(mode for mode, given in DEINTERLACE_FLAGS.items() if given is self.deinterlace)

    @property
    def kept_region(self) -> Region | None:
        return None if self.region == "none" else self.region


def _read_old_switch(value: Any) -> Any:
    """Read the form of older packs and runs, which store false for no flag, and true for flagged video only."""
    return "auto" if isinstance(value, bool) else value


@dataclass(frozen=True, kw_only=True)
class PackSettings:
    """Says how a pack stores its frames."""

    short_side: PositiveInt = _PACK_SHORT_SIDE
    lossless: bool = False
    deinterlace: Annotated[Deinterlace, BeforeValidator(_read_old_switch)] = "auto"
    region: Region | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "region", self.region and tuple(self.region))  # JSON gives a list
        object.__setattr__(self, "deinterlace", _read_old_switch(self.deinterlace) or "auto")

    @classmethod
    def for_size(cls, size: SizeLike | None, *, lossless: bool = False) -> Self:
        """Return settings that leave room to crop, where the model's input is larger than usual."""
        needed = 0 if size is None else math.ceil(min(height_and_width(size)) * 8 / 7 / 2) * 2
        return cls(short_side=max(_PACK_SHORT_SIDE, needed), lossless=lossless)

    @classmethod
    def for_masks(cls, size: SizeLike | None = None) -> Self:
        """Return settings for annotated videos, as outlines need more pixels than classes do."""
        needed = 0 if size is None else math.ceil(min(height_and_width(size)) / 2) * 2
        return cls(short_side=max(_MASKS_SHORT_SIDE, needed))

    def framed_as(self, data: DataConfig) -> Self:
        """Return these settings with the region and the deinterlacing that the data was opened with, if any."""
        deinterlace = self.deinterlace if data.deinterlace is None else data.deinterlacing
        region = self.region if data.region is None else data.kept_region
        return replace(self, region=region, deinterlace=deinterlace)


@dataclass(frozen=True, kw_only=True)
class SurveySettings(PackSettings):
    """Says that frames are converted and checked as for a pack, and are not stored."""
