"""Reads the frames of one recording from one dataset, or from a file for each of its steps."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary, finalize

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.arrays.gaps import float_type
from reelwright.data.sources.arrays.gridded.fields import Field, choose_fields
from reelwright.data.sources.arrays.gridded.files import opened
from reelwright.data.sources.arrays.gridded.times import Times
from reelwright.data.sources.arrays.stores import Index
from reelwright.io.errors import Problem, UsageError, video_error
from reelwright.io.progress import format_count
from reelwright.media.container import fingerprint
from reelwright.media.video_source import hash_parts

_MOST_KEPT_BYTES = 2**28
_BYTES_TO_KEEP_ONE = 512
_NEVER_WRITTEN = np.float32(9.969209968386869e36)
"""NetCDF's default fill value, which needs no attribute."""


@dataclass(frozen=True, eq=False)
class Part:
    """What one file, or one Dataset in memory, holds."""

    name: str
    source: Any = field(repr=False)
    group: str | None
    fields: tuple[Field, ...]
    shape: tuple[int, int, int]
    """T, H and W."""
    members: int
    times: Times | None
    corners: tuple[str, ...]
    """The first and last coordinates, which tell two grids of one size apart."""

    @classmethod
    def describe(cls, name: str, source: Any, variables: Sequence[str] | None) -> Self:
        groups = {variable.rpartition("/")[0] for variable in variables or ()}
        if len(groups) > 1:
            raise UsageError("--variable names variables of several groups. Give those of one.")
        group = next(iter(groups), "") or None
        with opened(name, source, group) as dataset:
            fields = choose_fields(name, dataset, [variable.rpartition("/")[2] for variable in variables or ()])
            first = fields[0]
            length, height, width, members = (
                dataset.sizes.get(dim, 1) for dim in (first.time, first.y, first.x, first.member)
            )
            times = Times.of(dataset.variables[first.clock]) if first.clock else None
            ends = [end for dim in (first.y, first.x) if dim for end in dataset[dim].values[[0, -1]].tolist()]
        if times is None and length == 1:
            times = Times.in_name(os.path.basename(name))
        if times is not None and not (abs(times.values) < _NEVER_WRITTEN / 2).all():
            raise video_error(name, "damaged", f"some of its times in {first.clock} are missing", "Drop those steps.")
        corners = tuple(f"{end:.5g}" if isinstance(end, int | float) else str(end) for end in ends)
        return cls(name, source, group, fields, (length, height, width), members, times, corners)

    def read(self, steps: NDArray[np.int64], member: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        strides = np.diff(steps)
        is_even = len(steps) == 1 or (strides[0] > 0 and (strides == strides[0]).all())
        wanted = slice(steps[0], steps[-1] + 1, strides[0] if len(strides) else 1) if is_even else steps
        planes = []
        with opened(self.name, self.source, self.group) as dataset:
            for one in self.fields:
                variable = dataset.variables[one.name]
                picks = {dim: 0 for dim in variable.dims if dim not in one.frame_dims}
                picks |= {dim: pick for dim, pick in ((one.member, member), (one.time, wanted)) if dim}  # type: ignore[misc]
                values = variable.isel(picks).load().transpose(*filter(None, one.frame_dims)).values
                planes.append(values.reshape(len(steps), *self.shape[1:], len(one.channels)))
        frames = np.concatenate(planes, axis=3, dtype=dtype)
        frames[frames == _NEVER_WRITTEN] = np.nan
        return frames

    def version(self) -> str:
        if not isinstance(self.source, str):
            places = itertools.product(range(self.shape[0]), range(self.members))
            return hash_parts(*(hash_parts(self.read(np.array([t]), m, np.dtype(float))) for t, m in places))
        if not os.path.isdir(self.source):
            return fingerprint(self.source)
        files = sorted(Path(self.source).rglob("*"))
        return hash_parts(*(ascii((file, file.stat().st_size, file.stat().st_ctime_ns)) for file in files))


@dataclass(frozen=True, eq=False)
class GridStore:
    """Presents its parts as one array (T, H, W, C) of floats, in the order of time."""

    parts: Sequence[Part]
    places: NDArray[np.int64]
    """Each frame's part, and its step in that part."""
    times: Times | None
    dtype: np.dtype[Any]
    warnings: tuple[Problem, ...]
    member: int = 0

    @classmethod
    def join(cls, name: str, parts: Sequence[Part]) -> Self:
        places = np.array([(number, step) for number, part in enumerate(parts) for step in range(part.shape[0])])
        dtype = np.result_type(np.float32, *{float_type(one.dtype) for part in parts for one in part.fields})
        timed = [part.times for part in parts if part.times]
        if not timed:
            return cls(parts, places, None, dtype, ())
        for untimed in (part for part in parts if not part.times):
            cause = f"states no time, and the other files of {name} do"
            raise video_error(untimed.name, "damaged", cause, "Give it a time, or move it away.")
        stored = np.concatenate([times.values for times in timed])
        values, kept = np.unique(stored, return_index=True)
        if len(values) <= len(stored) / 2 and len(parts) + len(values) > 2:
            cause = f"its {len(stored):,} steps have only {format_count(len(values), 'different time')}"
            raise video_error(name, "repeated-times", cause, "Correct the times, or give each run a file or a folder.")
        if len(values) == 1 < len(stored):  # a coordinate that was never filled in
            return cls(
                parts, places, None, dtype, (_warning(name, "has one time for all steps", "they stay in order"),)
            )
        times = Times(values, timed[0].calendar, timed[0].units)
        warnings = []
        if repeats := len(stored) - len(values):
            warnings.append(
                _warning(name, f"has {format_count(repeats, 'repeated time')}", "the first of each is used")
            )
        if len(parts) == 1 and (np.diff(kept) < 0).any():
            warnings.append(_warning(name, "its times are out of order", "its steps are read in the order of time"))
        if short := times.short_steps():
            cause = f"has {format_count(short, 'step')} much shorter than the usual one"
            warnings.append(Problem(name, "uneven-times", cause, "Resample it to one time step.", "warning"))
        return cls(parts, places[kept], times, dtype, tuple(warnings))

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.parts[0].fields

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.places), *self.parts[0].shape[1:], sum(len(one.channels) for one in self.fields)

    @property
    def paths(self) -> list[str]:
        return [part.source for part in self.parts if isinstance(part.source, str)]

    def read(self, index: Index = ()) -> NDArray[Any]:
        wanted, *others = index or (slice(None),)
        steps = np.atleast_1d(range(len(self.places))[wanted]).astype(np.int64)
        frames = np.empty((len(steps), *self.shape[1:]), self.dtype)
        numbers, places = self.places[steps].T
        for row, step in enumerate(steps.tolist()):
            if (kept := _kept.get(self, step)) is not None:
                frames[row] = kept
                numbers[row] = -1
        for number in np.unique(numbers[numbers >= 0]).tolist():
            rows = np.flatnonzero(numbers == number)
            frames[rows] = self.parts[number].read(places[rows], self.member, self.dtype)
            for row in rows.tolist():
                _kept.offer(self, int(steps[row]), frames[row])
        return frames[(slice(None) if isinstance(wanted, slice) else 0, *others)]

    def version(self) -> str:
        return hash_parts(ascii((self.fields, self.member)), *(part.version() for part in self.parts))


class _KeptFrames:
    """Keeps the first frames that are read, up to a limit, since training would decompress each again and again."""

    def __init__(self) -> None:
        self._frames: WeakKeyDictionary[GridStore, dict[int, NDArray[Any]]] = WeakKeyDictionary()
        self._bytes = 0

    def get(self, store: GridStore, step: int) -> NDArray[Any] | None:
        return self._frames.get(store, {}).get(step)

    def offer(self, store: GridStore, step: int, frame: NDArray[Any]) -> None:
        size = frame.nbytes + _BYTES_TO_KEEP_ONE
        if self._bytes + size <= _MOST_KEPT_BYTES:
            kept = self._frames.setdefault(store, {})[step] = frame.copy()
            self._add(size)
            finalize(kept, self._add, -size)

    def _add(self, count: int) -> None:
        self._bytes += count


_kept = _KeptFrames()


def _warning(name: str, cause: str, outcome: str) -> Problem:
    return Problem(name, "time-order", cause, f"Nothing, if that is right: {outcome}.", "warning")
