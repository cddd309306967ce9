"""Reads one video from an array."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import DataConfig
from reelwright.data.sources.arrays.axes import infer_axes
from reelwright.data.sources.arrays.stores import Index, InMemory, Store, open_stores
from reelwright.io.errors import video_error
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.media.container import fingerprint
from reelwright.media.pictures import Pictures, array_pictures, no_pictures_error
from reelwright.media.value_range import ValueRange
from reelwright.media.video_source import Arrays, PictureSource, hash_parts

_BYTES_READ_AT_ONCE = 2**27


@dataclass(frozen=True)
class ArraySource(PictureSource):
    name: str
    store: Store
    axes: str
    row: int
    fps: float | None
    value_range: ValueRange = (0, 255)
    known_digest: str | None = field(default=None, repr=False)
    """This stands in for the version of a temporary file, whose name would differ from run to run."""

    @classmethod
    def at(cls, name: str, store: Store, axes: str, row: int, fps: float | None) -> Self:
        """Cuts an array in memory down to this video, since the source is pickled for other processes."""
        if isinstance(store, InMemory) and "N" in axes:
            store = InMemory(store.read(_index(axes, N=row)))
            axes = axes.replace("N", "")
        return cls(name, store, axes, row, fps)

    @property
    def has_pictures(self) -> bool:  # type: ignore[override]
        return "F" not in self.axes

    def _size(self, axis: str) -> int:
        return self.store.shape[self.axes.index(axis)] if axis in self.axes else 1

    def steps(self, wanted: slice = slice(None)) -> NDArray[Any]:
        """Returns the wanted time steps as (T, H, W, C) or (T, F)."""
        _, height, width, _ = self.extent
        if height * width > MAX_FRAME_PIXELS:
            cause = f"its frames of {width}x{height} are past the limit of {MAX_FRAME_PIXELS:,} pixels"
            raise video_error(self.name, "unreadable", cause, "Scale it down first, or check --axes.")
        values = self.store.read(_index(self.axes, N=self.row, T=wanted))
        axes = self.axes.replace("N", "")
        order = "THWC" if self.has_pictures else "TF"
        absent = [axis for axis in order if axis not in axes]
        return values[(..., *[None] * len(absent))].transpose([[*axes, *absent].index(axis) for axis in order])

    @property
    def extent(self) -> tuple[int, int, int, int]:
        """Returns T, H, W and C, where features are the channels of one pixel."""
        return self._size("T"), self._size("H"), self._size("W"), self._size("C") * self._size("F")

    def pictures(self) -> Pictures:
        if not self.has_pictures:
            raise no_pictures_error(self.name)
        low, high = self.value_range
        applies = self.store.dtype != np.uint8 or (
            0 <= low < high <= 255 and self.steps(slice(1)).max(initial=0) <= high
        )
        return array_pictures(self.name, _FrameReader(self), self.value_range if applies else (0, 255))

    def arrays(self) -> Arrays:
        if self.has_pictures:
            return {}
        features = self.steps().astype(np.float32)
        if not features.size or not np.isfinite(features).all():
            raise video_error(self.name, "damaged", "is empty, or holds values that are not finite")
        return {"features": features}

    def fingerprint(self) -> str:
        version = self.known_digest or self.store.version()
        return ascii((version, self.axes, self.row if "N" in self.axes else 0, self.fps, self.value_range))

    def content_digest(self) -> str:
        frames = _FrameReader(self)
        return hash_parts(*(hash_parts(np.ascontiguousarray(frames[number])) for number in range(len(frames))))


def _index(axes: str, **indices: int | slice) -> Index:
    return tuple(indices.get(axis, slice(None)) for axis in axes)


class _FrameReader:
    """Reads chunks of frames, so that a long video is never held whole and a file is not opened for each."""

    def __init__(self, source: ArraySource) -> None:
        self.dtype = source.store.dtype
        self.shape = tuple(map(source._size, "THWC"))
        frame_bytes = max(1, int(np.prod(self.shape[1:])) * self.dtype.itemsize)
        self._chunk_frames = max(1, _BYTES_READ_AT_ONCE // frame_bytes)
        self._read = functools.lru_cache(maxsize=1)(lambda start, end: source.steps(slice(start, end)))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, number: int) -> NDArray[Any]:
        start = number - number % self._chunk_frames
        return np.asarray(self._read(start, start + self._chunk_frames)[number - start])


@dataclass(frozen=True)
class ArrayFile(PictureSource):
    """Reads a .npy file that is one video among many. Like a video file, it is not opened until it is needed."""

    name: str
    settings: DataConfig
    value_range: ValueRange = (0, 255)

    @property
    def fps(self) -> float | None:  # type: ignore[override]
        return self.settings.source_fps

    def array(self) -> ArraySource:
        store = next(iter(open_stores(Path(self.name)).values()), InMemory(np.empty(0)))
        axes = infer_axes(self.name, store, self.settings, None, single=True)
        return ArraySource(self.name, store, axes, 0, self.fps, self.value_range)

    @property
    def has_pictures(self) -> bool:  # type: ignore[override]
        return self.array().has_pictures

    def pictures(self) -> Pictures:
        return self.array().pictures()

    def arrays(self) -> Arrays:
        return self.array().arrays()

    def fingerprint(self) -> str:
        return ascii((fingerprint(self.name), self.settings.axes, self.value_range, self.settings.source_fps))

    def content_digest(self) -> str:
        return self.array().content_digest()
