"""Settings are typed, and checked before work starts. The command line's flags are derived from them.

These are their base, and the ones that describe data.
"""

import difflib
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from reelwright.config.bounds import BOUNDS, SIDE, VALUE_SPAN
from reelwright.io.errors import UsageError
from reelwright.io.urls import as_path, url_of

Size = int | str | tuple[int, int]
"""One side of a square, or height and width: as a pair, or as text with a comma."""

Task = Literal["classify", "forecast", "segment"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]

Region = tuple[int, int, int, int]
"""x, y, width and height, in the pixels of the upright picture as it is stored."""

Mask255 = Literal["object", "void"]

Deinterlace = Literal["auto", "always", "never"]
"""With "auto", video that is flagged as interlaced is deinterlaced."""
DEINTERLACE_FLAGS: dict[Deinterlace, bool | None] = {"auto": None, "always": True, "never": False}

_PACK_SHORT_SIDE = 256
_MASKS_SHORT_SIDE = 480
_KEY_ROLES = ("video", "label", "id", "group", "split")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require_within_bounds(**values: Any) -> None:
    """Refuses the first of these keywords that is outside its bounds. None stands for one that is not given."""
    for name, value in values.items():
        if value is not None and value not in BOUNDS[name]:
            raise UsageError(BOUNDS[name].refusal(flag(name), value))


def height_and_width(size: Size, name: str = "size") -> tuple[int, int]:
    try:
        if isinstance(size, str):
            sides = [int(side) for side in size.split(",")]
        else:
            sides = [operator.index(side) for side in (size if isinstance(size, tuple | list) else [size])]
    except (TypeError, ValueError):
        sides = []
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise UsageError(f"{flag(name)} is {size!r}. Give one side, as in 224, or height and width, as in 180,320.")
    if max(sides) not in SIDE:
        raise UsageError(f"{flag(name)} is {size}. Give sides of {SIDE} pixels.")
    return sides[0], sides[-1]


@dataclass(frozen=True, kw_only=True)
class Settings:
    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From keywords or a file, where a name may be misspelt."""
        known = [field.name for field in fields(cls)]
        for name in values:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                advice = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(known)}."
                raise UsageError(f"There is no setting {name!r}. {advice}")
        return cls(**values)

    def __post_init__(self) -> None:
        require_within_bounds(**{name: value for name, value in vars(self).items() if name in BOUNDS})
        for name, kind in typing.get_type_hints(type(self)).items():
            object.__setattr__(self, name, _as_kind(name, getattr(self, name), kind))

    def changed(self, *names: str) -> list[str]:
        """The flags of those that are not at their defaults."""
        given = [one.name for one in fields(self) if one.name in names and getattr(self, one.name) != one.default]
        return [flag(f"no_{name}" if getattr(self, name) is False else name) for name in given]

    def to_dict(self) -> dict[str, Any]:
        """As JSON and TOML can hold them."""
        return {n: (url_of(v) or os.path.abspath(v)) if isinstance(v, Path) else v for n, v in asdict(self).items()}


def _as_kind(name: str, value: Any, kind: Any) -> Any:
    kinds = typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)
    number = not isinstance(value, bool)
    for option in kinds:
        if typing.get_origin(option) is Literal:
            if value in typing.get_args(option):
                return value
        elif option is Path and isinstance(value, str | os.PathLike):
            return as_path(value)
        elif option in (int, float):
            if number and isinstance(value, numbers.Integral if option is int else numbers.Real):
                return option(value)
        elif isinstance(value, option):
            return value
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
    wanted = words.get(kinds[0]) or "one of " + ", ".join(typing.get_args(kinds[0]))
    raise UsageError(f"{flag(name)} is {value!r}. Give {wanted}.")


@dataclass(frozen=True, kw_only=True)
class PackSettings:
    short_side: int = _PACK_SHORT_SIDE
    lossless: bool = False
    deinterlace: Deinterlace = "auto"
    region: Region | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "region", self.region and tuple(self.region))  # JSON gives a list
        # Older packs and runs store false for no flag, and true for deinterlacing flagged video.
        if self.deinterlace not in DEINTERLACE_FLAGS:
            object.__setattr__(self, "deinterlace", "auto")

    @classmethod
    def for_size(cls, size: Size | None, *, lossless: bool = False) -> Self:
        """With room to crop, where the model's input is larger than usual."""
        needed = 0 if size is None else math.ceil(min(height_and_width(size)) * 8 / 7 / 2) * 2
        return cls(short_side=max(_PACK_SHORT_SIDE, needed), lossless=lossless)

    @classmethod
    def for_masks(cls, size: Size | None = None) -> Self:
        """Outlines need more pixels than classes do."""
        needed = 0 if size is None else math.ceil(min(height_and_width(size)) / 2) * 2
        return cls(short_side=max(_MASKS_SHORT_SIDE, needed))

    def framed_as(self, data: "DataSettings") -> Self:
        """What the data was opened with outranks these."""
        deinterlace = self.deinterlace if data.deinterlace is None else data.deinterlacing
        region = self.region if data.region is None else data.box
        return replace(self, region=region, deinterlace=deinterlace)


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    task: Task | None = None
    """What the data is for. By default it follows from the data, or from the model."""
    root: Path | None = None
    """The folder that a list's paths start from. By default, the list's own."""
    limit: int | None = None
    """Use only this many videos, taken from each class in turn."""
    skip_bad: bool = False
    """Leave out missing, unreadable and damaged videos, and record them, instead of stopping."""
    region: str | None = None
    """Keep one part of the upright picture: x,y,width,height in pixels. none undoes a run's region."""
    deinterlace: bool | None = None
    """Rebuild every frame from its top field, or none. By default, those of video that is flagged as interlaced."""
    source_fps: float | None = None
    """The frame rate of frames, stacks, raw streams, records and arrays. Without it their frames are only counted."""
    background: str | None = None
    """In a list with start and end, make a class of this name from the stretches between the clips."""
    columns: str | None = None
    """A list's columns, where they cannot be told: in order (path,-,label), or by name (path=file,label=kind)."""
    label_separator: str | None = None
    """What stands between several labels in one cell, or none."""
    encoding: str | None = None
    """The encoding of a list that is not UTF-8 and has no byte-order mark, such as cp1252."""
    official_split: int | None = None
    """Which of the numbered splits of UCF101, HMDB51 or M-PACT. By default 1, or the one that the run trained on."""
    keys: str | None = None
    """Other names in records and array files: video=KEY,label=KEY, and likewise id, group and split."""
    shape: str | None = None
    """For records that store no shape: frames,height,width,channels. Frames may be -1."""
    axes: str | None = None
    """An array's axes, such as NTHWC: N videos, T time, H height, W width, C channels, F features."""
    value_range: str | None = None
    """The numbers that stand for black and white, such as 0,1. By default they are detected."""
    labels: Path | None = None
    """For an array: a .npy or text file with a label for each video."""
    masks: Path | None = None
    """The folder of one video's masks, or a folder that has one for each video, named like it."""
    mask_255: Mask255 | None = None
    """Whether 255 in a mask is an object, or void: left out of loss and score. By default the masks decide."""
    davis_year: int | None = None
    """Which year's lists, where ImageSets has several. By default the latest. 2016 merges a video's objects."""
    davis_resolution: str | None = None
    """Which folder of JPEGImages, such as Full-Resolution. By default 480p."""

    def __post_init__(self) -> None:
        for name in ("region", "shape", "value_range", "columns", "keys"):  # from Python these need not be text
            if isinstance(value := getattr(self, name), Mapping):
                object.__setattr__(self, name, ",".join(f"{role}={key}" for role, key in value.items()))
            elif isinstance(value, tuple | list):
                object.__setattr__(self, name, ",".join(map(str, value)))
        super().__post_init__()
        _ = self.box, self.record_shape, self.black_and_white, self.key_names
        if self.encoding:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise UsageError(f"--encoding is {self.encoding!r}. Give one such as utf-8 or cp1252.") from None

    def _numbers(self, name: str, kind: type, example: str, sound: Callable[..., bool]) -> Any:
        if (text := getattr(self, name)) is None:
            return None
        with suppress(ValueError):
            values = tuple(kind(part) for part in text.split(","))
            if len(values) == example.count(",") + 1 and sound(*values):
                return values
        raise UsageError(f"{flag(name)} is {text!r}. Give it as {example}.")

    @property
    def reads_masks(self) -> bool:
        return self.task in (None, "segment")

    @property
    def deinterlacing(self) -> Deinterlace:
        return next(mode for mode, given in DEINTERLACE_FLAGS.items() if given is self.deinterlace)

    @property
    def box(self) -> Region | None:
        if self.region == "none":
            return None
        return self._numbers("region", int, "x,y,width,height", lambda x, y, w, h: min(x, y) >= 0 and min(w, h) > 0)

    @property
    def record_shape(self) -> tuple[int, int, int, int] | None:
        return self._numbers(
            "shape",
            int,
            "frames,height,width,channels with 1 or 3 channels",
            lambda t, h, w, c: (t > 0 or t == -1) and min(h, w) > 0 and c in (1, 3, 4),
        )

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        example = f"low,high with a difference of {VALUE_SPAN}"
        return self._numbers("value_range", float, example, lambda low, high: high - low in VALUE_SPAN)

    @property
    def key_names(self) -> dict[str, str]:
        pairs = [pair.partition("=")[::2] for pair in self.keys.split(",")] if self.keys else []
        if any(role not in _KEY_ROLES or not key for role, key in pairs):
            raise UsageError(f"--keys is {self.keys!r}. Give pairs such as video=KEY, for {', '.join(_KEY_ROLES)}.")
        return dict(pairs)

    def for_data(self) -> "DataSettings":
        return DataSettings(**{field.name: getattr(self, field.name) for field in fields(DataSettings)})
