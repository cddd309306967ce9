"""Where an example's pictures lie. Cheap to make and to pickle: nothing is opened until it is needed."""

import hashlib
import os
from dataclasses import dataclass
from typing import Protocol

from reelwright.media.container import file_status
from reelwright.media.file_video import FileVideo
from reelwright.media.video import Video


class Footage(Protocol):
    @property
    def name(self) -> str:
        """What to call it in a message."""

    def open(self) -> Video: ...


@dataclass(frozen=True, slots=True)
class VideoFile:
    name: str
    deinterlace: bool = False

    def open(self) -> Video:
        return FileVideo(self.name, deinterlace=self.deinterlace)

    def fingerprint(self) -> str:
        """Changes whenever the file does, and costs no reading."""
        status = file_status(self.name)
        # The change time gives away a new file that was handed the old one's size and date.
        return f"{os.path.abspath(self.name)}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"

    def content_digest(self) -> str:
        """The same for every copy of the file."""
        with open(self.name, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
