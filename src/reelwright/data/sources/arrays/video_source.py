"""One video of an array."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.config.settings import DataSettings
from reelwright.data.sources.arrays.axes import axes_of
from reelwright.data.sources.arrays.stores import Index, InMemory, Store, stores_in
from reelwright.data.sources.dataset import ExampleTable
from reelwright.io.errors import VideoError, fault
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.media.container import fingerprint
from reelwright.media.excerpt import Excerpt
from reelwright.media.pictures import Pictures, array_pictures, no_pictures
from reelwright.media.value_range import Extremes, ValueRange
from reelwright.media.video_source import Arrays, PictureSource, VideoSource, digest_of

_VIDEOS_SAMPLED, _FRAMES_SAMPLED = 64, 8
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
    """For a temporary file, whose name would differ from run to run."""

    @classmethod
    def at(cls, name: str, store: Store, axes: str, row: int, fps: float | None) -> Self:
        """An array in memory is cut to this video, since footage travels to other processes."""
        if isinstance(store, InMemory) and "N" in axes:
            store, axes = InMemory(store.read(_index(axes, N=row))), axes.replace("N", "")
        return cls(name, store, axes, row, fps)

    @property
    def has_pictures(self) -> bool:  # type: ignore[override]
        return "F" not in self.axes

    def _size(self, axis: str) -> int:
        return self.store.shape[self.axes.index(axis)] if axis in self.axes else 1

    def steps(self, wanted: slice = slice(None)) -> NDArray[Any]:
        """(T, H, W, C) or (T, F)."""
        if (height := self._size("H")) * (width := self._size("W")) > MAX_FRAME_PIXELS:
            cause = f"its frames of {width}x{height} are past the limit of {MAX_FRAME_PIXELS:,} pixels"
            raise fault(self.name, "unreadable", cause, "Scale it down first, or check --axes.")
        values, axes = self.store.read(_index(self.axes, N=self.row, T=wanted)), self.axes.replace("N", "")
        order = "THWC" if self.has_pictures else "TF"
        absent = [axis for axis in order if axis not in axes]
        return values[(..., *[None] * len(absent))].transpose([[*axes, *absent].index(axis) for axis in order])

    @property
    def extent(self) -> tuple[int, int, int, int]:
        """T, H, W and C, where features are the channels of one pixel."""
        return self._size("T"), self._size("H"), self._size("W"), self._size("C") * self._size("F")

    def pictures(self) -> Pictures:
        if not self.has_pictures:
            raise no_pictures(self.name)
        low, high = self.value_range
        applies = self.store.dtype != np.uint8 or (
            0 <= low < high <= 255 and self.steps(slice(1)).max(initial=0) <= high
        )
        return array_pictures(self.name, _Frames(self), self.value_range if applies else (0, 255))

    def arrays(self) -> Arrays:
        if self.has_pictures:
            return {}
        features = self.steps().astype(np.float32)
        if not features.size or not np.isfinite(features).all():
            raise fault(self.name, "damaged", "is empty, or holds values that are not finite")
        return {"features": features}

    def fingerprint(self) -> str:
        version = self.known_digest or self.store.version()
        return ascii((version, self.axes, self.row if "N" in self.axes else 0, self.fps, self.value_range))

    def content_digest(self) -> str:
        frames = _Frames(self)
        return digest_of(*(digest_of(np.ascontiguousarray(frames[number])) for number in range(len(frames))))


def _index(axes: str, **places: int | slice) -> Index:
    return tuple(places.get(axis, slice(None)) for axis in axes)


class _Frames:
    """Reads runs of frames, so that a long video is never held whole and a file is not opened for each."""

    def __init__(self, video_source: ArraySource) -> None:
        self._footage, self.dtype = video_source, video_source.store.dtype
        self.shape = tuple(map(video_source._size, "THWC"))
        frame_bytes = max(1, int(np.prod(self.shape[1:])) * self.dtype.itemsize)
        self._run = max(1, _BYTES_READ_AT_ONCE // frame_bytes)
        self._held: tuple[int, Any] = (-1, None)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, number: int) -> NDArray[Any]:
        start, values = self._held
        if start != number // self._run * self._run:
            start = number // self._run * self._run
            values = self._footage.steps(slice(start, start + self._run))
            self._held = start, values
        return np.asarray(values[number - start])


def share_a_value_range(table: ExampleTable, settings: DataSettings) -> None:
    """Gives every array of the data one black and white, judged by frames spread over them."""
    extremes, of_bytes = Extremes(), Extremes()
    for example in table[:: -(-len(table) // _VIDEOS_SAMPLED) or 1]:
        video = example.video_source.original if isinstance(example.video_source, Excerpt) else example.video_source
        with suppress(VideoError):  # reported when it is read
            video = video.array() if isinstance(video, ArrayFile) else video
            if isinstance(video, ArraySource) and video.has_pictures:
                is_bytes = video.store.dtype == np.uint8
                if settings.value_range or not is_bytes:
                    steps = video.steps(slice(None, None, max(1, video._size("T") // _FRAMES_SAMPLED)))
                    (of_bytes if is_bytes else extremes).see(steps)
    if extremes.low <= extremes.high:
        table.value_range = settings.black_and_white or extremes.announced_range(table.name)
    # A range that was meant for floats, as a run's may be, leaves ordinary bytes alone.
    elif (given := settings.black_and_white) and 0 <= given[0] <= of_bytes.high <= given[1] <= 255:
        table.value_range = given
    if not (value_range := table.value_range):
        return

    def ranged(video_source: VideoSource) -> VideoSource:
        if isinstance(video_source, Excerpt):
            return replace(video_source, original=ranged(video_source.original))  # type: ignore[arg-type]
        return (
            replace(video_source, value_range=value_range)
            if isinstance(video_source, ArraySource | ArrayFile)
            else video_source
        )

    table.change_footage(ranged)


@dataclass(frozen=True)
class ArrayFile(PictureSource):
    """A .npy file that is one video among many. Like a video file, it is not opened until it is needed."""

    name: str
    settings: DataSettings
    value_range: ValueRange = (0, 255)

    @property
    def fps(self) -> float | None:  # type: ignore[override]
        return self.settings.source_fps

    def array(self) -> ArraySource:
        settings, store = self.settings, next(iter(stores_in(Path(self.name)).values()), InMemory(np.empty(0)))
        axes = axes_of(self.name, store, settings, None, single=True)
        return ArraySource(self.name, store, axes, 0, settings.source_fps, self.value_range)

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
