"""Describes where an example's pictures are. Nothing is opened until needed, so a source is cheap to pickle."""

import functools
import hashlib
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from reelwright.config.data import Deinterlace
from reelwright.io.processes import heartbeat
from reelwright.media.container import Location, fingerprint, probe_duration
from reelwright.media.file_video import open_file
from reelwright.media.masks import Masks, require_size
from reelwright.media.pictures import Pictures, PictureScan, PictureVideo
from reelwright.media.scan import DecodePass, Scan
from reelwright.media.stacks import is_stack, open_stack
from reelwright.media.value_range import ValueRange
from reelwright.media.video import OriginalVideo, Video

Arrays = dict[str, NDArray[Any]]
"""These are the tracks that are not pictures, with time first. The only one is `features`."""

_open_lock = threading.Lock()


class VideoSource(ABC):
    name: str
    """The name that messages use for it."""

    @abstractmethod
    def open(self) -> Video: ...

    def arrays(self) -> Arrays:
        return {}

    @property
    def has_masks(self) -> bool:
        """Whether it has masks. Finding out reads nothing."""
        return False

    def masks(self) -> Masks | None:
        """Open the masks anew. Outside a pack that reads every mask once, so keep the result."""
        return None

    def frame_names(self) -> tuple[str, ...] | None:
        """Return the names of the frames without their extension, if the frames are files."""
        return None


class OriginalSource(VideoSource):
    """Describes a source that is not in a pack, and can be packed."""

    has_pictures = True

    @abstractmethod
    def open(self, deinterlace: Deinterlace = "auto") -> OriginalVideo: ...

    def open_shared(self, deinterlace: Deinterlace) -> OriginalVideo:
        """Open it for one of many clips of a recording, which may share a decoder."""
        return self.open(deinterlace)

    def masks_for(self, length: int, size: tuple[int, int]) -> Masks | None:
        """Open the masks and check them against the length and size of a video that the caller has decoded."""
        if (masks := self.masks()) is not None:
            require_size(masks, self.name, size)
        return masks

    def duration_and_fps(self) -> tuple[float, float]:
        """Return the duration in seconds and the frame rate."""
        with self.open() as video:
            return len(video) / video.fps, video.fps

    @abstractmethod
    def scan(self) -> DecodePass: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a string that changes whenever the footage does, and is cheap to compute."""

    @abstractmethod
    def content_digest(self) -> str:
        """Return a hash of the content, which is the same for every copy."""


class PictureSource(OriginalSource):
    fps: float | None

    @abstractmethod
    def pictures(self) -> Pictures: ...

    def open(self, deinterlace: Deinterlace = "auto") -> PictureVideo:
        video = PictureVideo(self.name, self.pictures(), self.fps)
        video.deinterlace = deinterlace
        return video

    def scan(self) -> DecodePass:
        return PictureScan(self.open())


def hash_parts(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class VideoFile(OriginalSource):
    name: str
    inside: tuple[str, int, int] | None = None
    """The containing file's path, and the video's offset and length in bytes."""
    fps: float | None = None
    """The frame rate to use if the file states none."""
    value_range: ValueRange | None = None
    """The values for black and white in a TIFF stack of more than 8 bits, or in 16-bit grey video."""

    @property
    def location(self) -> Location:
        return Location(self.name, self.inside, source_fps=self.fps, value_range=self.value_range)

    def open(self, deinterlace: Deinterlace = "auto") -> OriginalVideo:
        return open_file(self.location, deinterlace)

    def open_shared(self, deinterlace: Deinterlace) -> OriginalVideo:
        with _open_lock:
            return _open_cached(self, deinterlace, self.fingerprint())

    def scan(self) -> DecodePass:
        location = self.location
        return PictureScan(open_stack(location)) if is_stack(location) else Scan(location)

    def duration_and_fps(self) -> tuple[float, float]:
        return super().duration_and_fps() if is_stack(self.location) else probe_duration(self.location)

    def fingerprint(self) -> str:
        overrides = "".join(f"|{value}" for value in (self.fps, self.value_range) if value)
        return self._file_version() + overrides

    def _file_version(self) -> str:
        return fingerprint(self.location.path) + (f"|{self.inside[1:]}" if self.inside else "")

    def content_digest(self) -> str:
        if self.inside:
            return hash_parts(self.location.read(self.location.size()))
        digest = hashlib.sha256()
        with open(self.location.path, "rb") as file:
            while chunk := file.read(2**22):
                heartbeat()
                digest.update(chunk)
        return digest.hexdigest()[:32]


@functools.lru_cache(maxsize=4)
def _open_cached(file: VideoFile, deinterlace: Deinterlace, version: str) -> OriginalVideo:
    return file.open(deinterlace)
