"""Data as a forecaster reads it: exact frames from a lossless pack, and arrays where they lie, in their own units."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.core.errors import BadVideosError, Problem, ReelwrightError, VideoError, fault
from reelwright.core.progress import Bar, count_text, say
from reelwright.core.settings import PackSettings, Region
from reelwright.core.urls import url_of
from reelwright.media.excerpt import Excerpt, Span
from reelwright.media.footage import Footage
from reelwright.media.picture import Geometry
from reelwright.media.timing import Timing
from reelwright.packs.cache import cached_pack, holds_features
from reelwright.packs.reader import Pack, PackedFootage
from reelwright.sources.arrays.footage import ArrayFile, ArrayFootage
from reelwright.sources.arrays.stores import InMemory
from reelwright.sources.dataset import Dataset, Example
from reelwright.sources.mnist import FRAMES, SIDE, MovingDigits

Frames = NDArray[Any]
"""(T, H, W, C)."""
Indices = NDArray[np.int64]

_VALUES_A_PIECE = 2**23


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording(ABC):
    name: str
    length: int
    size: tuple[int, int]
    channels: int
    dtype: np.dtype[Any] = field(default=np.dtype(np.uint8))
    fps: float | None = None
    group: str | None = None
    split: str | None = None
    digest: str = ""

    @property
    def is_picture(self) -> bool:
        """Anything else is a field of measurements."""
        return self.dtype == np.uint8 and self.channels in (1, 3) and self.size != (1, 1)

    def times(self) -> NDArray[np.float64]:
        return np.arange(self.length) / (self.fps or 1)

    @abstractmethod
    def read(self, indices: Indices) -> Frames:
        """The indices do not fall."""

    def pieces(self, first: int = 0, stop: int | None = None) -> Iterator[Frames]:
        """All these frames, a few at a time."""
        stop = self.length if stop is None else stop
        count = max(1, _VALUES_A_PIECE // (self.size[0] * self.size[1] * self.channels))
        return (self.read(np.arange(start, min(start + count, stop))) for start in range(first, stop, count))


@dataclass(frozen=True, kw_only=True, eq=False)
class Packed(Recording):
    pack: Pack
    row: int

    def times(self) -> NDArray[np.float64]:
        return self.pack.timestamps(self.row)

    def read(self, indices: Indices) -> Frames:
        return self.pack.video(self.row).frames(indices.tolist())


@dataclass(frozen=True, kw_only=True, eq=False)
class InArray(Recording):
    footage: ArrayFootage
    first: int = 0
    corner: tuple[int, int] = (0, 0)

    def read(self, indices: Indices) -> Frames:
        places, gaps = self.first + indices, np.diff(indices)
        step = int(gaps[0]) if len(gaps) and gaps[0] and (gaps == gaps[0]).all() else None
        values = self.footage.steps(slice(int(places[0]), int(places[-1]) + 1, step))
        values = values if step else values[indices - indices[0]]
        (top, left), (height, width) = self.corner, self.size
        values = values if values.ndim == 4 else values[:, None, None]
        return values[:, top : top + height, left : left + width]


@dataclass(frozen=True, kw_only=True, eq=False)
class Generated(Recording):
    """It is as long as a window needs, and in training every draw is a new sequence."""

    footage: MovingDigits

    def read(self, indices: Indices) -> Frames:
        return self.footage.sequence(int(indices[-1]) + 1)[indices]

    def fresh(self, number: int) -> "Generated":
        return replace(self, footage=replace(self.footage, number=number)) if self.split == "train" else self


@dataclass(frozen=True)
class Recordings:
    name: str
    items: Sequence[Recording]
    skipped: tuple[Problem, ...] = ()
    pack: Pack | None = None
    """Of the items that are packed, in their order."""

    def of_split(self, *splits: str | None) -> list[Recording]:
        return [item for item in self.items if item.split in splits]


def open_recordings(data: Dataset, settings: PackSettings, skip_bad: bool, ray: str | None = None) -> Recordings:
    """Reads everything once, and names every fault together."""
    found: dict[int, Recording] = {}
    problems, to_pack = list(data.skipped), list[int]()
    if isinstance(data, Pack) and not holds_features(data):
        to_pack = list(range(len(data)))
    else:
        with Bar("Reading", len(data)) as bar:
            for row, example in enumerate(data):
                try:
                    if direct := read_in_place(example, settings.framed_as(data.opened_with).region):
                        found[row] = direct if isinstance(direct, Generated) else _scanned(direct)
                    else:
                        to_pack.append(row)
                except VideoError as error:
                    problems.append(error.problem)
                bar.advance()
    pack = None
    if to_pack:
        try:
            pack = cached_pack(_lossless(data.select(to_pack)), settings, skip_bad, ray)
            problems += pack.skipped
        except BadVideosError as error:
            problems += error.problems
            if not skip_bad or not found:
                problems = list(dict.fromkeys(problems))
                raise BadVideosError(problems, len(data) + len(data.skipped), error.advice) from None
    problems = list(dict.fromkeys(problems))
    if not found and pack is None:
        raise BadVideosError.for_all(problems)
    if problems and not skip_bad and not isinstance(data, Pack):
        advice = "Mend or remove them, or give --skip-bad to go on without them."
        raise BadVideosError(problems, len(data) + len(data.skipped), advice)
    items = _distinct(data.name, [*(packed_recordings(pack) if pack else ()), *found.values()])
    tell_axes(data.name, items, data.opened_with.axes)
    return Recordings(data.name, items, tuple(problems), pack)


def read_in_place(example: Example, region: Region | None) -> Recording | None:
    """None for what has to be decoded."""
    footage: Footage = example.footage
    span, common = None, {"name": footage.name, "group": example.group, "split": example.split}
    if isinstance(footage, MovingDigits) and not region:
        shape: dict[str, Any] = {"length": FRAMES, "size": (SIDE, SIDE), "channels": 1, "fps": footage.fps}
        return Generated(footage=footage, digest=footage.content_digest(), **shape, **common)  # type: ignore[arg-type]
    if isinstance(footage, Excerpt):
        span, footage = footage.span, footage.original
    footage = footage.array() if isinstance(footage, ArrayFile) else footage
    if not isinstance(footage, ArrayFootage):
        packed_features = isinstance(footage, PackedFootage) and holds_features(footage.pack)
        if getattr(footage, "has_pictures", not packed_features):
            return None
        footage = ArrayFootage(footage.name, InMemory(footage.arrays()["features"]), "TF", 0, None)
    return replace(in_array(footage, span, region), **common)  # type: ignore[arg-type]


def in_array(footage: ArrayFootage, span: Span | None, region: Region | None) -> InArray:
    name, (length, height, width, channels) = footage.name, footage.extent
    if not length * height * width * channels:
        raise fault(name, "unreadable", f"is empty, with the shape {footage.store.shape}")
    frames = range(length)
    if span:
        rate = footage.fps or 1
        frames = span.frames(name, Timing(np.arange(length) / rate, rate, False, "sound" if footage.fps else "none"))[0]
    return InArray(
        name=name,
        length=len(frames),
        size=Geometry(width, height, 1, 0, False).within(name, region).upright_size,
        channels=channels,
        dtype=footage.store.dtype,
        fps=footage.fps,
        footage=footage,
        first=frames.start,
        corner=(region[1], region[0]) if region else (0, 0),
    )


def require_finite(name: str, frames: Frames, first: int) -> None:
    if frames.dtype.kind == "f" and not (finite := np.isfinite(frames)).all():
        step, _, _, channel = np.unravel_index(finite.argmin(), frames.shape)
        cause = f"holds NaN or infinity, first at step {first + step:,} in channel {channel}"
        remedy = (
            "Cut the recording there, crop the gaps away with --region, or interpolate them from their neighbours. "
            "Zeros in their place would pass for measurements."
        )
        raise fault(name, "not-finite", cause, remedy)


def _scanned(recording: Recording) -> Recording:
    digest, first = hashlib.sha256(ascii((recording.size, recording.channels, recording.dtype)).encode()), 0
    for frames in recording.pieces():
        require_finite(recording.name, frames, first)
        digest.update(np.ascontiguousarray(frames).data)
        first += len(frames)
    return replace(recording, digest=digest.hexdigest()[:32])


def _lossless(data: Dataset) -> Dataset:
    footages = [] if isinstance(data, Pack) else [example.footage for example in data]
    packs = [data] if isinstance(data, Pack) else [one.pack for one in footages if isinstance(one, PackedFootage)]
    if lossy := next((pack for pack in packs if not pack.settings.lossless), None):
        raise ReelwrightError(
            f"{lossy.name}: is a lossy pack, and a forecaster would learn its artefacts. Give the original videos, "
            "or pack them again with --lossless."
        )
    return data


def packed_recordings(pack: Pack) -> Iterator[Packed]:
    pack.require_pictures()
    names = ("source", "frames", "height", "width", "fps", "timed", "group", "split", "source_digest")
    for row, cells in enumerate(zip(*map(pack.column, names), strict=True)):
        name, length, height, width, fps, timed, group, split, digest = cells
        yield Packed(
            name=name,
            length=length,
            size=(height, width),
            channels=3,
            fps=fps if timed else None,
            group=group,
            split=split,
            digest=digest,
            pack=pack,
            row=row,
        )


def remote_pack_of(items: Sequence[Recording]) -> Pack | None:
    """The one that holds them all, if it lies on object storage."""
    packs = {item.pack if isinstance(item, Packed) else None for item in items}
    return pack if len(packs) == 1 and (pack := packs.pop()) is not None and url_of(pack.path) else None


def pieces_of(items: Sequence[Recording], places: Indices | None = None, frames: Any = 0) -> Indices | None:
    """As `Pack.pieces`, for these `frames` of the items at these `places`."""
    if (pack := remote_pack_of(items)) is None:
        return None
    rows, lengths = np.array([(item.row, item.length) for item in items if isinstance(item, Packed)]).T
    chosen = slice(None) if places is None else places
    return pack.pieces(rows[chosen], frames / lengths[chosen])


def _distinct(name: str, items: list[Recording]) -> list[Recording]:
    """A list names a video once for each of its labels."""
    first: dict[tuple[str, str | None], Recording] = {}
    for item in items:
        first.setdefault((item.name, item.split), item)
    if len(first) < len(items):
        say(f"{name}: {count_text(len(items) - len(first), 'repeated row')} will count once.")
    return list(first.values())


def tell_axes(name: str, items: Sequence[Recording], given: str | None) -> None:
    if not given and (array := next((item for item in items if isinstance(item, InArray)), None)):
        store, axes, (height, width) = array.footage.store, array.footage.axes, array.size
        step = f"{width}x{height} with {count_text(array.channels, 'channel')}"
        step = count_text(array.channels, "feature") if array.size == (1, 1) else step
        steps = count_text(array.length, "step")
        say(f"{name}: shape {store.shape} is read as {axes}: {steps} of {step}. --axes sets others.")
