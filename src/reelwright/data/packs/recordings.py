"""Opens recordings that are read exactly, in their own units: frames from a lossless pack, and arrays in place."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import PackSettings, Region
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack, PackedSource, holds_features
from reelwright.data.packs.surveys import cached_survey
from reelwright.data.packs.writer import require_usable
from reelwright.data.sources.arrays.fill_values import Tally
from reelwright.data.sources.arrays.gaps import Missing, fill_values, with_gaps
from reelwright.data.sources.arrays.gridded.store import GridStore
from reelwright.data.sources.arrays.stores import InHdf5, InMemory
from reelwright.data.sources.arrays.video_source import ArrayFile, ArraySource
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.data.sources.mnist import FRAMES, SIDE, MovingDigits
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError, VideoError, video_error
from reelwright.io.progress import ProgressBar, format_count, info, warn
from reelwright.io.urls import storage_url
from reelwright.media.conversion import Geometry
from reelwright.media.subclip import Span, Subclip
from reelwright.media.timing import Timing
from reelwright.media.video_source import VideoSource

Frames = NDArray[Any]
"""Frames have the shape (T, H, W, C)."""
Indices = NDArray[np.int64]
Row = TypeVar("Row")

_VALUES_PER_CHUNK = 2**23
_MOST_READ_IN_VAIN = 8
_ALL_MISSING_REMEDY = "Leave it out, or check --missing and --region."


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
    holes: tuple[int, ...] = ()
    """These frames each follow a hole in the times."""
    step_seconds: float | None = None
    """The usual time from one frame to the next, where the data has dates."""
    channel_names: tuple[str, ...] = ()
    unit_names: tuple[str, ...] = ()
    """Each channel's units, or "" where it states none. It is empty if the data has no place for them."""
    tally: Tally = field(default_factory=Tally, repr=False)
    """What `open_recordings` counted in an array."""

    @property
    def is_picture(self) -> bool:
        """Whether it holds 8-bit grey or RGB pictures. Anything else is a field of measurements."""
        return self.dtype == np.uint8 and self.channels in (1, 3) and self.size != (1, 1)

    def times(self) -> NDArray[np.float64]:
        return np.arange(self.length) / (self.fps or 1)

    @abstractmethod
    def read(self, indices: Indices) -> Frames:
        """Read the frames at these indices, which must not decrease. Missing values are NaN."""

    def runs(self, first: int = 0, stop: int | None = None) -> list[range]:
        """Cut the frames from `first` up to `stop` at the holes in their times."""
        stop = self.length if stop is None else stop
        edges = [first, *(hole for hole in self.holes if first < hole < stop), stop]
        return list(itertools.starmap(range, itertools.pairwise(edges)))

    def longest_run(self, first: int = 0, stop: int | None = None) -> int:
        return max(map(len, self.runs(first, stop)))

    def chunks(self, first: int = 0, stop: int | None = None) -> Iterator[Frames]:
        """Yield the frames from `first` up to `stop`, a few at a time."""
        stop = self.length if stop is None else stop
        count = max(1, _VALUES_PER_CHUNK // (self.size[0] * self.size[1] * self.channels))
        return (self.read(np.arange(start, min(start + count, stop))) for start in range(first, stop, count))


@dataclass(frozen=True, kw_only=True, eq=False)
class PackedRecording(Recording):
    pack: Pack
    row: int

    def times(self) -> NDArray[np.float64]:
        return self.pack.timestamps(self.row)

    def read(self, indices: Indices) -> Frames:
        return self.pack.video(self.row).frames(indices.tolist())


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayRecording(Recording):
    footage: ArraySource
    first: int = 0
    corner: tuple[int, int] = (0, 0)
    missing: Missing = None

    @property
    def grid(self) -> GridStore | None:
        """Its store, if it came through xarray."""
        return self.footage.store if isinstance(self.footage.store, GridStore) else None

    def read(self, indices: Indices) -> Frames:
        positions = self.first + indices
        gaps = np.diff(indices)
        step = int(gaps[0]) if len(gaps) and gaps[0] and (gaps == gaps[0]).all() else None
        if not step and indices[-1] - indices[0] > _MOST_READ_IN_VAIN * len(indices):
            return np.concatenate([self.read(index) for index in indices[:, None]])
        values = self.footage.steps(slice(int(positions[0]), int(positions[-1]) + 1, step))
        values = values if step else values[indices - indices[0]]
        top, left = self.corner
        height, width = self.size
        values = values if values.ndim == 4 else values[:, None, None]
        return _measurements(self.footage, values[:, top : top + height, left : left + width], self.missing)


def _measurements(footage: ArraySource, stored: Frames, missing: Missing) -> Frames:
    packing = footage.store.packing if isinstance(footage.store, InHdf5) else None
    return with_gaps(packing.unpack(stored) if packing else stored, missing)


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneratedRecording(Recording):
    """Generates a sequence as long as a window needs. In training, every draw is a new sequence."""

    footage: MovingDigits

    def read(self, indices: Indices) -> Frames:
        return self.footage.sequence(int(indices[-1]) + 1)[indices]

    def redrawn(self, number: int) -> Self:
        return replace(self, footage=replace(self.footage, number=number)) if self.split == "train" else self


class FrameRange(NamedTuple):
    recording: Recording
    first: int
    stop: int

    @classmethod
    def whole(cls, recording: Recording) -> Self:
        return cls(recording, 0, recording.length)


@dataclass(frozen=True)
class Recordings:
    name: str
    items: Sequence[Recording]
    skipped: tuple[Problem, ...] = ()
    pack: Pack | None = None
    """This pack holds the items that are packed, in their order."""

    def select_splits(self, *splits: str | None) -> list[Recording]:
        return [item for item in self.items if item.split in splits]


def open_recordings(
    data: Dataset,
    settings: PackSettings,
    skip_bad: bool,
    ray: str | None = None,
    exact: bool = True,
    refuse_fills: bool = True,
) -> Recordings:
    """Read everything once, and report all the faults together.

    Unless the frames must be `exact`, videos are only surveyed, and only features are read in place, which may
    have no gaps. With `refuse_fills`, an unmistakable fill value that nothing declares is an error.
    """
    in_place, to_pack, problems = _scan_arrays(data, settings.framed_as(data.opened_with).region, exact)
    pack = None
    if to_pack:
        try:
            videos = data.select(to_pack)
            cached = cached_pack if exact else cached_survey
            pack = cached(_require_lossless(videos) if exact else videos, settings, skip_bad=True, ray=ray)
            problems += pack.skipped
        except BadVideosError as error:  # none is good, but an array may be
            problems += error.problems
    problems = list(dict.fromkeys(problems))
    require_usable(data, len(in_place) + len(pack or ()), problems, skip_bad or isinstance(data, Pack))
    listed = [*(packed_recordings(pack) if pack else ()), *in_place]
    # A list names a video once for each of its labels.
    items = drop_repeated_rows(data.name, listed, lambda item: (item.name, item.split))
    report_axes(data.name, items, data.opened_with.axes)
    for problem in fill_findings(items) if exact and refuse_fills else ():
        if problem.severity == "error":  # skipping these recordings would not be what the user wants
            raise ReelwrightError(str(problem))
        warn(f"[{problem.code}] {problem}")
    return Recordings(data.name, items, tuple(problems), pack)


def _scan_arrays(data: Dataset, region: Region | None, exact: bool) -> tuple[list[Recording], list[int], list[Problem]]:
    """Return the recordings that are read in place, the rows that have to be packed, and the problems so far."""
    problems = list(data.skipped)
    if isinstance(data, Pack) and not holds_features(data):
        return [], list(range(len(data))), problems
    in_place, to_pack = [], []
    with ProgressBar("Reading", len(data)) as bar:
        for row, example in enumerate(data):
            try:
                recording = read_in_place(example, region, data.opened_with.missing)
                if recording and (exact or recording.size == (1, 1)):
                    in_place.append(
                        recording if isinstance(recording, GeneratedRecording) else _check_and_hash(recording, exact)
                    )
                else:
                    to_pack.append(row)
            except VideoError as error:
                problems.append(error.problem)
            bar.advance()
    return in_place, to_pack, problems


def read_in_place(example: Example, region: Region | None, missing: Missing = None) -> Recording | None:
    """Open an array or a generated sequence as a recording. Return None for what has to be decoded."""
    footage: VideoSource = example.footage
    span = None
    common = {"name": footage.name, "group": example.group, "split": example.split}
    if isinstance(footage, MovingDigits) and not region:
        shape: dict[str, Any] = {"length": FRAMES, "size": (SIDE, SIDE), "channels": 1, "fps": footage.fps}
        return GeneratedRecording(footage=footage, digest=footage.content_digest(), **shape, **common)  # type: ignore[arg-type]
    if isinstance(footage, Subclip):
        span = footage.span
        footage = footage.original
    footage = footage.array() if isinstance(footage, ArrayFile) else footage
    if not isinstance(footage, ArraySource):
        packed_features = isinstance(footage, PackedSource) and holds_features(footage.pack)
        if getattr(footage, "has_pictures", not packed_features):
            return None
        footage = ArraySource(footage.name, InMemory(footage.arrays()["features"]), "TF", 0, None)
    return replace(array_recording(footage, span, region, missing), **common)  # type: ignore[arg-type]


def array_recording(
    footage: ArraySource, span: Span | None, region: Region | None, missing: Missing = None
) -> ArrayRecording:
    name = footage.name
    length, height, width, channels = footage.extent
    if not length * height * width * channels:
        raise video_error(name, "unreadable", f"is empty, with the shape {footage.store.shape}")
    frames = range(length)
    if span:
        rate = footage.fps or 1
        timing = Timing(np.arange(length) / rate, rate, False, "monotonic" if footage.fps else "none")
        frames, _ = span.frames(name, timing)
    recording = ArrayRecording(
        name=name,
        length=len(frames),
        size=Geometry(width, height).within(name, region).upright_size,
        channels=channels,
        dtype=_measurements(footage, np.empty(0, footage.store.dtype), missing).dtype,
        fps=footage.fps,
        footage=footage,
        first=frames.start,
        corner=(region[1], region[0]) if region else (0, 0),
        missing=missing,
    )
    if (grid := recording.grid) is None:
        return recording
    holes = grid.times.holes() if grid.times else []
    return replace(
        recording,
        holes=tuple(hole - frames.start for hole in holes if frames.start < hole < frames.stop),
        step_seconds=grid.times.step_seconds if grid.times else None,
        channel_names=tuple(channel for one in grid.fields for channel in one.channels),
        unit_names=tuple(one.units for one in grid.fields for _ in one.channels),
    )


def require_finite(name: str, frames: Frames, first: int) -> None:
    if frames.dtype.kind == "f" and not (finite := np.isfinite(frames)).all():
        step, _, _, channel = np.unravel_index(finite.argmin(), frames.shape)
        cause = f"holds NaN or infinity, first at step {first + step:,} in channel {channel}"
        remedy = (
            "Cut the recording there, crop the gaps away with --region, or interpolate them from their neighbours. "
            "Zeros in their place would pass for measurements."
        )
        raise video_error(name, "not-finite", cause, remedy)


def refuse_infinity(name: str, frames: Frames, first: int) -> None:
    if frames.dtype.kind == "f" and (infinite := np.isinf(frames)).any():
        step, _, _, channel = np.unravel_index(infinite.argmax(), frames.shape)
        cause = f"holds infinity, first at step {first + step:,} in channel {channel}"
        raise video_error(name, "not-finite", cause, "Put NaN in its place if the value is missing.")


def fill_findings(items: Sequence[Recording]) -> Iterator[Problem]:
    """Yield the likely fill values that nothing declares. They are judged over all the recordings together."""
    arrays = [item for item in items if isinstance(item, ArrayRecording) and "none" not in (item.missing or ())]
    total = Tally()
    for item in arrays:
        total.merge(item.tally)
    suspects = total.suspects()
    for sure in (True, False):
        if found := [suspect for suspect in suspects if suspect.sure == sure]:
            item = next(item for item in arrays if item.tally.holds(found[0].value))
            values = [repr(suspect.value).removesuffix(".0") for suspect in found]
            given = [repr(value).removesuffix(".0") for value in fill_values(item.missing)]
            message = (
                f"holds {' and '.join(values)}, apart from its other values of about {found[0].low:.4g} to "
                f"{found[0].high:.4g}, which {'looks like' if sure else 'may be'} a fill value"
            )
            remedy = (
                f"Give --missing {','.join(given + values)} if it marks gaps, "
                f"or --missing {','.join([*given, 'none'])} if it is real data."
            )
            yield Problem(item.name, "fill-value", message, remedy, "error" if sure else "warning")


def _check_and_hash(recording: Recording, gaps: bool) -> Recording:
    digest = hashlib.sha256(ascii((recording.size, recording.channels, recording.dtype)).encode())
    first = 0
    tally = Tally()
    for frames in recording.chunks():
        (refuse_infinity if gaps else require_finite)(recording.name, frames, first)
        if gaps and not (recording.is_picture and recording.channels == 3):
            tally.add(frames)
        if tally.missing:
            frames = np.where(np.isnan(frames), frames.dtype.type("nan"), frames)  # NaN has many bit patterns
        digest.update(np.ascontiguousarray(frames).data)
        first += len(frames)
    if tally.missing == tally.values > 0:
        raise video_error(recording.name, "all-missing", "has no value that is not missing", _ALL_MISSING_REMEDY)
    return replace(recording, digest=digest.hexdigest()[:32], tally=tally)


def _require_lossless(data: Dataset) -> Dataset:
    sources = (example.footage for example in data)
    packs = [data] if isinstance(data, Pack) else [item.pack for item in sources if isinstance(item, PackedSource)]
    if lossy := next((pack for pack in packs if not pack.settings.lossless), None):
        raise ReelwrightError(
            f"{lossy.name}: is a lossy pack, and a model that needs exact frames would learn its artefacts. "
            "Give the original videos, or pack them again with --lossless."
        )
    return data


def packed_recordings(pack: Pack) -> Iterator[PackedRecording]:
    pack.require_pictures()
    names = ("source", "frames", "height", "width", "fps", "timed", "group", "split", "source_digest")
    for row, cells in enumerate(zip(*map(pack.column, names), strict=True)):
        name, length, height, width, fps, timed, group, split, digest = cells
        yield PackedRecording(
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


def common_remote_pack(items: Sequence[Recording]) -> Pack | None:
    """Return the pack that holds all the items, if there is one and it is on object storage."""
    packs = {item.pack if isinstance(item, PackedRecording) else None for item in items}
    pack = packs.pop() if len(packs) == 1 else None
    return pack if pack is not None and storage_url(pack.path) else None


def remote_pieces(items: Sequence[Recording], indices: Indices | None = None, frames: Any = 0) -> Indices | None:
    """Return the `Pack.remote_pieces` that hold these `frames` of the items at these `indices`."""
    if (pack := common_remote_pack(items)) is None:
        return None
    rows, lengths = np.array([(item.row, item.length) for item in items if isinstance(item, PackedRecording)]).T
    chosen = slice(None) if indices is None else indices
    return pack.remote_pieces(rows[chosen], frames / lengths[chosen])


def drop_repeated_rows(name: str, rows: Sequence[Row], identity: Callable[[Row], Hashable]) -> list[Row]:
    """Return the first row of each identity, and say how many others there are."""
    first: dict[Hashable, Row] = {}
    for row in rows:
        first.setdefault(identity(row), row)
    if len(first) < len(rows):
        info(f"{name}: {format_count(len(rows) - len(first), 'repeated row')} will count once.")
    return list(first.values())


def report_axes(name: str, items: Sequence[Recording], given: str | None) -> None:
    if not given and (array := next((item for item in items if isinstance(item, ArrayRecording)), None)):
        if array.grid:
            first = array.grid.fields[0]
            roles = zip(("time", "y", "x", "channels", "members"), [*first.frame_dims, first.member], strict=True)
            dims = ", ".join(dim if dim == role else f"{dim} as {role}" for role, dim in roles if dim)
            steps = f"{format_count(array.length, 'step')} of {array.size[1]}x{array.size[0]}"
            info(f"{name}: reads {', '.join(one.name for one in array.grid.fields)} ({dims}): {steps}.")
            return
        store = array.footage.store
        axes = array.footage.axes
        height, width = array.size
        step = f"{width}x{height} with {format_count(array.channels, 'channel')}"
        step = format_count(array.channels, "feature") if array.size == (1, 1) else step
        steps = format_count(array.length, "step")
        info(f"{name}: shape {store.shape} is read as {axes}: {steps} of {step}. --axes sets others.")
