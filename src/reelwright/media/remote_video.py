"""Reads a video on object storage. It is fetched whole, so FFmpeg still sees only a local file."""

from dataclasses import dataclass, replace

from reelwright.io import remote
from reelwright.io.errors import video_error
from reelwright.io.remote_cache import local_copy
from reelwright.media.container import Location, missing_remedy, unreadable
from reelwright.media.video_source import VideoFile


@dataclass(frozen=True)
class RemoteVideo(VideoFile):
    stored: remote.RemoteObject | None = None
    """This is None if the storage has no such object."""

    def _require_stored(self) -> remote.RemoteObject:
        if self.stored is None:
            raise video_error(self.name, "missing", "there is no such file", missing_remedy(self.name))
        if not self.stored.size:
            raise unreadable(self.name, "the file is empty")
        return self.stored

    @property
    def location(self) -> Location:
        return replace(super().location, copy=str(local_copy(self._require_stored())))

    def _file_version(self) -> str:
        stored = self._require_stored()
        return f"{stored.url}|{stored.size}|{stored.version}"
