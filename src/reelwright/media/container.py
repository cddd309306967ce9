"""Opens a local video file, and nothing but a local file, and picks its video stream."""

import functools
import io
import itertools
import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.io.errors import VideoError, video_error
from reelwright.io.limits import MAX_FRAME_PIXELS
from reelwright.media.value_range import ValueRange

# FFmpeg takes these for video, but they are text, or playlists that would have it open other files.
_NOT_VIDEO = {"concat", "hls", "dash", "imf", "sdp", "tty", "bin", "xbin", "adf", "idf", "vobsub", "avisynth"}
_DECODERS_THAT_HIDE_ERRORS = {"mjpeg"}
# Bare streams, with no container. FFmpeg gives them 25 fps unless their codec states a rate.
_RAW_FORMATS = {"h264", "hevc", "vvc", "mjpeg", "jpeg_pipe", "mpjpeg", "obu", "av1"}
_FFMPEG_DEFAULT_STREAM_BONUS = 5_000_000
FALLBACK_FPS = 25.0
GRAY16_FORMATS = ("gray16le", "gray16be")
"""Cameras store 10, 12 or 14 bits in these pixel formats without saying so."""


@dataclass(frozen=True, slots=True)
class Location:
    """Locates a video file, or a video that is embedded whole in another file."""

    name: str
    inside: tuple[str, int, int] | None = None
    """The containing file's path, and the video's offset and length in bytes."""
    copy: str | None = None
    """The path of the local copy, if the name is a URL."""
    source_fps: float | None = None
    """The frame rate to use if the file states none."""
    value_range: ValueRange | None = None
    """The values for black and white in a TIFF stack of more than 8 bits, or in 16-bit grey video."""

    @property
    def path(self) -> str:
        return self.inside[0] if self.inside else self.copy or self.name

    def size(self) -> int:
        return self.inside[2] if self.inside else os.path.getsize(self.path)

    def version(self) -> str:
        """Return a string that changes whenever the video does. A local copy is named after its object's version."""
        return self.copy or fingerprint(self.path)

    def read(self, max_bytes: int, start: int = 0) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(start + (self.inside[1] if self.inside else 0))
            return file.read(min(max_bytes, self.size() - start))


def unreadable(path: str, cause: str, *remedy: str) -> VideoError:
    return video_error(path, "unreadable", cause, *remedy)


def missing_remedy(path: str) -> str:
    if re.search(r"[/\\](s3|gs):[/\\]", path):  # a URL that was joined to the list's folder
        return "A URL in a list is requested only below --root. Give the URL of a folder that holds the videos as that."
    if re.search(r"(^|[/\\])[a-z][a-z0-9+]+:[/\\]", path):
        return "A URL in a list is never requested. Download the video, and give its path."
    return "Correct the path; in a list, paths start from the list's folder or from --root."


def file_status(path: str) -> os.stat_result:
    """Return `os.stat` of a regular file that is not empty, or raise a VideoError that says what is wrong."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        remedy = missing_remedy(path)
        if similar := _find_ignoring_case(path):
            remedy = f"Correct the path: {similar} differs only in case."
        raise video_error(path, "missing", "there is no such file", remedy) from error
    except OSError as error:
        raise unreadable(path, f"cannot be opened ({error.strerror})", "Check its path and permissions.") from error
    if not stat.S_ISREG(status.st_mode):
        raise unreadable(path, "is a folder or a device, not a video file", "Give the path of a video.")
    if status.st_size == 0:
        raise unreadable(path, "the file is empty")
    return status


def fingerprint(path: str) -> str:
    """Return a string that changes whenever the file does, without reading the file."""
    status = file_status(path)
    # The change time gives away a new file that was handed the old one's size and date.
    return f"{os.path.abspath(path)}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"


def _find_ignoring_case(path: str, levels: int = 3) -> str | None:
    if os.path.exists(path or "."):
        return path
    parent, name = os.path.split(path)
    with suppress(OSError, ValueError):
        if levels and (folder := _find_ignoring_case(parent, levels - 1)) is not None:
            found = _names_by_case(folder or ".", os.stat(folder or ".").st_mtime_ns).get(name.casefold())
            return found and os.path.join(folder, found)
    return None


@functools.lru_cache(maxsize=64)
def _names_by_case(folder: str, mtime_ns: int) -> dict[str, str]:
    return {name.casefold(): name for name in os.listdir(folder)}


def open_stream(location: Location, hardware: HWAccel | None = None) -> tuple[InputContainer, VideoStream]:
    """Open the file and choose its video stream. The caller closes the container."""
    file_status(location.path)
    try:
        container = av.open(
            io.BytesIO(location.read(location.size())) if location.inside else f"file:{Path(location.path).absolute()}",
            "r",
            metadata_errors="replace",
            container_options={"protocol_whitelist": "file", "pattern_type": "none"},
            hwaccel=hardware,
        )
    except PermissionError as error:
        raise unreadable(location.name, "permission to read it is denied", "Check its permissions.") from error
    except (av.FFmpegError, OSError, ValueError) as error:
        raise unreadable(location.name, _explain_open_failure(location.read(64), error)) from error
    try:
        return container, _choose_stream(location.name, container)
    except VideoError:
        container.close()
        raise


def has_frame_rate(container: InputContainer, stream: VideoStream) -> bool:
    return container.format.name not in _RAW_FORMATS or bool(stream.codec_context.framerate)


def sample_gray16_frames(location: Location, count: int) -> Iterator[NDArray[Any]]:
    """Yield the raw values of frames spread evenly over a 16-bit grey video, and nothing for any other video."""
    container, stream = open_stream(location)
    with container, suppress(av.FFmpegError, IndexError):  # packing reports the damage
        if stream.codec_context.pix_fmt not in GRAY16_FORMATS:
            return
        duration = container.duration or 0
        for part in range(count):
            if part and duration:
                container.seek((container.start_time or 0) + duration * part // max(1, count - 1))
            for frame in itertools.islice(container.decode(stream), 1):
                yield frame.to_ndarray()


def probe_duration(location: Location) -> tuple[float, float]:
    """Return a video's duration in seconds and its nominal frame rate, from its packets and without decoding."""
    container, stream = open_stream(location)
    with container:
        fps = float(stream.guessed_rate or FALLBACK_FPS)
        count = 0
        first = math.inf
        end = 0.0
        with suppress(av.FFmpegError, IndexError):  # packing reports the damage
            for packet in container.demux(stream):
                count += packet.size > 0
                if packet.pts is not None and not packet.is_discard:
                    first, end = min(first, packet.pts), max(end, packet.pts + (packet.duration or 0))
        if not has_frame_rate(container, stream):
            fps = location.source_fps or FALLBACK_FPS
            return count / fps, fps
        return float((end - first) * (stream.time_base or 0)) if end > first else count / fps, fps


def _explain_open_failure(head: bytes, error: Exception) -> str:
    if head[4:8] == b"ftyp":
        return "the MP4 index (moov atom) is missing or broken, as after an interrupted recording or download"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, and the video itself was never fetched (git lfs pull)"
    return f"is not a video that FFmpeg can open ({getattr(error, 'strerror', None) or error})"


def real_video_streams(container: InputContainer) -> list[VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def _stream_score(stream: VideoStream) -> int:
    bonus = _FFMPEG_DEFAULT_STREAM_BONUS if stream.disposition & Disposition.default else 0
    return stream.width * stream.height + bonus


def _choose_stream(path: str, container: InputContainer) -> VideoStream:
    if container.format.name in _NOT_VIDEO:
        raise unreadable(path, "is text or a playlist, not a video", "Give the video files themselves.")
    streams = real_video_streams(container)
    if not streams:
        content = "only audio" if container.streams.audio else "nothing to show"
        raise unreadable(path, f"has no video stream, {content}")
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise unreadable(path, "there is no decoder for its codec", "Convert it to H.264 with the tool that made it.")
    stream = max(decodable, key=_stream_score)
    if stream.width * stream.height > MAX_FRAME_PIXELS:
        raise unreadable(
            path,
            f"its frames of {stream.width}x{stream.height} are past the limit of {MAX_FRAME_PIXELS:,} pixels",
            "Scale it down first.",
        )
    # With frame threads the decoder swallows errors, and a truncated file seems whole.
    stream.codec_context.thread_count = 1
    stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    if stream.codec_context.name in _DECODERS_THAT_HIDE_ERRORS:
        stream.codec_context.options["err_detect"] = "explode"
    return stream
