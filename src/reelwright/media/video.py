"""What every video offers, whether it lies in a file or in a pack."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from types import TracebackType
from typing import Self

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.config.settings import Deinterlace, PackSettings
from reelwright.io.errors import FrameIndexError, Problem, ReelwrightError
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.progress import bytes_text
from reelwright.media.picture import Converter, Geometry, Pixels


class Video(ABC):
    """Exact frames by number. Frame i is the i-th picture of a decode from the start."""

    name: str
    timestamps: NDArray[np.float64]
    """Each frame's time in seconds, rising from 0."""
    fps: float
    """The mean frame rate."""
    timed: bool = True
    """False where the source has no frame rate. Then `fps` and `timestamps` are stand-ins."""
    size: tuple[int, int]
    """Height and width of what `frames` gives: upright, on the stored pixel grid."""
    shown_size: tuple[int, int]
    """Height and width as a player shows it. It differs from `size` where pixels are not square."""
    warnings: tuple[Problem, ...] = ()
    """What was lost or decided in reading, such as an alpha channel that was discarded."""

    def __len__(self) -> int:
        return len(self.timestamps)

    def __repr__(self) -> str:
        return f"<Video {self.name!r}: {len(self)} frames, {self.size[1]}x{self.size[0]}, {self.fps:.4g} fps>"

    def __iter__(self) -> Iterator[Pixels]:
        """Every frame in order, without holding them all."""
        return self._rgb(range(len(self)))

    def frames(self, indices: Iterable[int]) -> Pixels:
        """uint8 RGB of shape (T, H, W, 3). Indices may come in any order, repeat, or count from the end."""
        numbers = np.array([self._frame_number(index) for index in indices], np.int64)
        if (needed := len(numbers) * self.size[0] * self.size[1] * 3) > MAX_READ_BYTES:
            raise ReelwrightError(
                f"{self.name}: {len(numbers):,} frames would take {bytes_text(needed)}, past the limit of "
                f"{bytes_text(MAX_READ_BYTES)} for one read. Ask for fewer at a time, or iterate over the video."
            )
        clip = np.empty((len(numbers), *self.size, 3), np.uint8)
        rising = np.unique(numbers).tolist()
        for number, picture in zip(rising, self._rgb(rising), strict=True):
            clip[numbers == number] = picture
        return clip

    def _frame_number(self, index: int) -> int:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise FrameIndexError(f"{self.name}: there is no frame {index}. Ask for one from 0 to {len(self) - 1}.")
        return index % len(self)

    @abstractmethod
    def _rgb(self, rising: Sequence[int]) -> Iterator[Pixels]: ...

    @abstractmethod
    def planar(self, rising: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        """These frames as a pack would hold them, so that training and prediction share what follows."""

    def close(self) -> None:  # noqa: B027 (most kinds of video hold nothing open)
        """Release the decoder. A later read opens it again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()


class OriginalVideo(Video):
    """A video as its source has it, at any size and in any pixel format."""

    geometry: Geometry
    deinterlace: Deinterlace = "auto"
    """For its own frames. `planar` follows the settings that it is given."""

    def _set_geometry(self, geometry: Geometry) -> None:
        self.geometry, self.size, self.shown_size = geometry, geometry.upright_size, geometry.shown_size

    @abstractmethod
    def _decoded(self, rising: Sequence[int]) -> Iterator[VideoFrame]: ...

    def _rgb(self, rising: Sequence[int]) -> Iterator[Pixels]:
        convert = Converter(self.geometry, self.size, "rgb24", self.deinterlace)
        return (np.asarray(convert(frame).to_ndarray(), np.uint8) for frame in self._decoded(rising))

    def planar(self, rising: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        return map(Converter.for_pack(self.name, self.geometry, settings), self._decoded(rising))
