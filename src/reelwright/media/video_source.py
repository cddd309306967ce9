"""Where an example's pictures lie. Cheap to make and to pickle: nothing is opened until it is needed."""

import functools
import hashlib
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from reelwright.config.settings import Deinterlace
from reelwright.io.processes import heartbeat
from reelwright.media.container import Location, fingerprint, outline
from reelwright.media.file_video import open_file
from reelwright.media.masks import Masks, require_size
from reelwright.media.pictures import PicturePass, Pictures, PictureVideo
from reelwright.media.scan import Pass, Scan
from reelwright.media.stacks import is_stack, open_stack
from reelwright.media.value_range import ValueRange
from reelwright.media.video import OriginalVideo, Video

Arrays = dict[str, NDArray[Any]]
"""Tracks that are not pictures, time first: `features`."""

_opening = threading.Lock()


class VideoSource(ABC):
    name: str
    """What to call it in a message."""

    @abstractmethod
    def open(self) -> Video: ...

    def arrays(self) -> Arrays:
        return {}

    @property
    def has_masks(self) -> bool:
        """Reads nothing."""
        return False

    def masks(self) -> Masks | None:
        """Opened anew each time. Outside a pack that reads every mask once, so keep the result."""
        return None

    def frame_names(self) -> tuple[str, ...] | None:
        """Without their extension, where the frames are files."""
        return None


class Original(VideoSource):
    """Footage that can be packed."""

    has_pictures = True

    @abstractmethod
    def open(self, deinterlace: Deinterlace = "auto") -> OriginalVideo: ...

    def open_shared(self, deinterlace: Deinterlace) -> OriginalVideo:
        """For one of many clips of a recording."""
        return self.open(deinterlace)

    def masks_for(self, length: int, size: tuple[int, int]) -> Masks | None:
        """For a caller that has decoded the video, and knows what the masks must fit."""
        if (masks := self.masks()) is not None:
            require_size(masks, self.name, size)
        return masks

    def outline(self) -> tuple[float, float]:
        """Its length in seconds and its frame rate."""
        with self.open() as video:
            return len(video) / video.fps, video.fps

    @abstractmethod
    def scan(self) -> Pass: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the footage does, and costs little."""

    @abstractmethod
    def content_digest(self) -> str:
        """The same for every copy."""


class PictureSource(Original):
    fps: float | None

    @abstractmethod
    def pictures(self) -> Pictures: ...

    def open(self, deinterlace: Deinterlace = "auto") -> PictureVideo:
        video = PictureVideo(self.name, self.pictures(), self.fps)
        video.deinterlace = deinterlace
        return video

    def scan(self) -> Pass:
        return PicturePass(self.open())


def digest_of(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class VideoFile(Original):
    name: str
    inside: tuple[str, int, int] | None = None
    """As in `Location`."""
    fps: float | None = None
    """For a file that states no rate."""
    value_range: ValueRange | None = None
    """For a TIFF stack of more than 8 bits, or for 16-bit grey video."""

    @property
    def location(self) -> Location:
        return Location(self.name, self.inside, source_fps=self.fps, value_range=self.value_range)

    def open(self, deinterlace: Deinterlace = "auto") -> OriginalVideo:
        return open_file(self.location, deinterlace)

    def open_shared(self, deinterlace: Deinterlace) -> OriginalVideo:
        with _opening:
            return _recently_opened(self, deinterlace, self.fingerprint())

    def scan(self) -> Pass:
        location = self.location
        return PicturePass(open_stack(location)) if is_stack(location) else Scan(location)

    def outline(self) -> tuple[float, float]:
        return super().outline() if is_stack(self.location) else outline(self.location)

    def fingerprint(self) -> str:
        given = "".join(f"|{value}" for value in (self.fps, self.value_range) if value)
        return self._file_version() + given

    def _file_version(self) -> str:
        return fingerprint(self.location.path) + (f"|{self.inside[1:]}" if self.inside else "")

    def content_digest(self) -> str:
        if self.inside:
            return digest_of(self.location.read(self.location.size()))
        digest = hashlib.sha256()
        with open(self.location.path, "rb") as file:
            while piece := file.read(2**22):
                heartbeat()
                digest.update(piece)
        return digest.hexdigest()[:32]


@functools.lru_cache(maxsize=4)
def _recently_opened(file: VideoFile, deinterlace: Deinterlace, version: str) -> OriginalVideo:
    return file.open(deinterlace)
