"""Turns a path into a video source."""

import os
import unicodedata

from reelwright.config.data import DataConfig
from reelwright.data.sources.arrays.video_source import ArrayFile
from reelwright.data.sources.frames import FrameFolder
from reelwright.data.sources.names import is_video_name
from reelwright.data.sources.remote_mirror import fetch_placeholder, placeholder_for_url, resolve_placeholder
from reelwright.io.errors import VideoError
from reelwright.io.redaction import redact_url
from reelwright.media.video_source import OriginalSource, VideoFile


def video_source_at(path: str, settings: DataConfig) -> OriginalSource:
    if not is_video_name(path):
        if os.path.isdir(path):
            return FrameFolder(fetch_placeholder(path), settings.source_fps)
        if path.lower().endswith(".npy"):
            return ArrayFile(fetch_placeholder(path), settings)
    return video_file(path, settings)


def video_file(path: str, settings: DataConfig) -> VideoFile:
    return VideoFile(path, fps=settings.source_fps, value_range=settings.value_range)


def duration_and_fps(source: OriginalSource) -> tuple[float, float]:
    """Returns a video's seconds and its frame rate. One that cannot be opened has no length, and is reported later."""
    try:
        return (resolve_placeholder(source) if isinstance(source, VideoFile) else source).duration_and_fps()
    except VideoError:
        return 0, 1


def resolve(root: str, written: str) -> str:
    """Finds a list's path on this system. It may have been written on Windows, or in another Unicode normal form."""
    if "://" in written and (placeholder := placeholder_for_url(root, written)):
        return placeholder
    written = redact_url(written)  # any other URL is never requested, and only its name is needed
    path = os.path.join(root, written)
    if ("\\" in written or not written.isascii()) and not os.path.exists(path):
        path = os.path.join(root, written.replace("\\", "/"))
        for form in ("NFC", "NFD"):
            if not os.path.exists(path) and os.path.exists(other := unicodedata.normalize(form, path)):
                return other
    return path
