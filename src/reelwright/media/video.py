"""Defines what every video offers, whether it is in a file or in a pack."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.config.data import Deinterlace, PackSettings
from reelwright.io.errors import FrameIndexError, Problem, ReelwrightError
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.progress import format_bytes
from reelwright.media.conversion import Converter, Geometry, Pixels
from reelwright.media.timing import Timing

if TYPE_CHECKING:
    from reelwright.media.sound import Sound


class Video(ABC):
    """Gives exact frames by number. Frame i is the i-th picture of a decode from the start.

    `len(video)` is the number of frames, and iterating yields each as uint8 RGB of shape (H, W, 3).
    """

    name: str
    timestamps: NDArray[np.float64]
    """Each frame's time in seconds, of shape (T,), increasing from 0."""
    fps: float
    """The mean rate, in frames a second."""
    timed: bool = True
    """Whether the source has a frame rate. If not, `fps` and `timestamps` are placeholders."""
    size: tuple[int, int]
    """The height and width of what `frames` returns: upright, on the stored pixel grid."""
    shown_size: tuple[int, int]
    """The height and width at which a player shows it. They differ from `size` where pixels are not square."""
    warnings: tuple[Problem, ...] = ()
    """Warnings about what was lost or assumed in reading, such as an alpha channel that was discarded."""

    def __len__(self) -> int:
        return len(self.timestamps)

    @property
    def end_seconds(self) -> float:
        """The time at which the last frame ends, if it lasts as long as the mean one."""
        return float(self.timestamps[-1]) + 1 / self.fps

    def __repr__(self) -> str:
        return f"<Video {self.name!r}: {len(self)} frames, {self.size[1]}x{self.size[0]}, {self.fps:.4g} fps>"

    def __iter__(self) -> Iterator[Pixels]:
        """Yield every frame in order, without holding them all."""
        return self._rgb(range(len(self)))

    def frames(self, indices: Iterable[int]) -> Pixels:
        """Read frames by number.

        Args:
            indices: Frame numbers. They may come in any order, repeat, or count from the end.

        Returns:
            A uint8 RGB array of shape (T, H, W, 3), with one frame for each index.

        Example:
            ```python
            first, last = rw.open_video("a.mov").frames([0, -1])
            ```
        """
        numbers = np.array([self._frame_number(index) for index in indices], np.int64)
        if (needed := len(numbers) * self.size[0] * self.size[1] * 3) > MAX_READ_BYTES:
            raise ReelwrightError(
                f"{self.name}: {len(numbers):,} frames would take {format_bytes(needed)}, past the limit of "
                f"{format_bytes(MAX_READ_BYTES)} for one read. Ask for fewer at a time, or iterate over the video."
            )
        clip = np.empty((len(numbers), *self.size, 3), np.uint8)
        ascending = np.unique(numbers).tolist()
        for number, picture in zip(ascending, self._rgb(ascending), strict=True):
            clip[numbers == number] = picture
        return clip

    def _frame_number(self, index: int) -> int:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise FrameIndexError(f"{self.name}: there is no frame {index}. Ask for one from 0 to {len(self) - 1}.")
        return index % len(self)

    @abstractmethod
    def _rgb(self, indices: Sequence[int]) -> Iterator[Pixels]:
        """Yield these frames as RGB. The indices increase strictly."""

    @abstractmethod
    def planar(self, indices: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        """Yield frames, by increasing indices, as a pack would hold them, so prediction matches training."""

    def sound(self, start: float) -> "Sound | None":
        """Return the sound from this many seconds on. Only a video file has any."""
        return None

    def close(self) -> None:  # noqa: B027 (most kinds of video hold nothing open)
        """Release the decoder. A later read opens it again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class OriginalVideo(Video):
    """Reads a video as its source has it, at any size and in any pixel format."""

    deinterlace: Deinterlace = "auto"
    """This applies to `frames` and to iteration. `planar` follows the settings that it is given."""

    def __init__(self, name: str, geometry: Geometry, timing: Timing, warnings: Iterable[Problem]) -> None:
        self.name = name
        self.warnings = tuple(warnings)
        self.timing = timing
        self.timestamps = timing.seconds
        self.fps = timing.fps
        self.timed = timing.clock != "none"
        self.geometry = geometry
        self.size = geometry.upright_size
        self.shown_size = geometry.shown_size

    @abstractmethod
    def _decode(self, indices: Sequence[int]) -> Iterator[VideoFrame]: ...

    def _rgb(self, indices: Sequence[int]) -> Iterator[Pixels]:
        convert = Converter(self.geometry, self.size, "rgb24", self.deinterlace)
        return (np.asarray(convert(frame).to_ndarray(), np.uint8) for frame in self._decode(indices))

    def planar(self, indices: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        return map(Converter.for_pack(self.name, self.geometry, settings), self._decode(indices))
