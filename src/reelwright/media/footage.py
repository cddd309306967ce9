"""Where an example's pictures lie. Cheap to make and to pickle: nothing is opened until it is needed."""

import functools
import hashlib
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from reelwright.core.processes import heartbeat
from reelwright.media.container import Location, fingerprint
from reelwright.media.file_video import FileVideo
from reelwright.media.masks import Masks, require_size
from reelwright.media.scan import Pass, Scan
from reelwright.media.video import OriginalVideo, Video

Arrays = dict[str, NDArray[Any]]
"""Tracks that are not pictures, time first: `features`."""

_opening = threading.Lock()


class Footage(ABC):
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


class Original(Footage):
    """Footage that can be packed."""

    has_pictures = True

    @abstractmethod
    def open(self, deinterlace: bool = False) -> OriginalVideo: ...

    def open_shared(self, deinterlace: bool) -> OriginalVideo:
        """For one of many clips of a recording."""
        return self.open(deinterlace)

    def masks_for(self, length: int, size: tuple[int, int]) -> Masks | None:
        """For a caller that has decoded the video, and knows what the masks must fit."""
        if (masks := self.masks()) is not None:
            require_size(masks, self.name, size)
        return masks

    @abstractmethod
    def scan(self, deinterlace: bool) -> Pass: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the footage does, and costs little."""

    @abstractmethod
    def content_digest(self) -> str:
        """The same for every copy."""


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

    @property
    def location(self) -> Location:
        return Location(self.name, self.inside)

    def open(self, deinterlace: bool = False) -> OriginalVideo:
        return FileVideo(self.location, deinterlace=deinterlace)

    def open_shared(self, deinterlace: bool) -> OriginalVideo:
        with _opening:
            return _recently_opened(self, deinterlace, self.fingerprint())

    def scan(self, deinterlace: bool) -> Pass:
        return Scan(self.location, deinterlace=deinterlace)

    def fingerprint(self) -> str:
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
def _recently_opened(file: VideoFile, deinterlace: bool, version: str) -> OriginalVideo:
    return file.open(deinterlace)
