"""Opens a local video file, and nothing but a local file, and picks its video stream."""

import os
import stat

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from reelwright.core.errors import Problem, VideoError
from reelwright.core.limits import MAX_FRAME_PIXELS

# FFmpeg takes these for video, but they are text, or playlists that would have it open other files.
_NOT_VIDEO = {"concat", "hls", "dash", "imf", "sdp", "tty", "bin", "xbin", "adf", "idf", "vobsub", "avisynth"}
_FFMPEG_DEFAULT_STREAM_BONUS = 5_000_000
_REPLACE = "Replace the file, or leave it out."


def unreadable(path: str, cause: str, remedy: str = _REPLACE) -> VideoError:
    return VideoError(Problem(path, "unreadable", cause, remedy))


def file_status(path: str) -> os.stat_result:
    """The status of a file that is there and has something in it."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        remedy = "Correct the path; in a list, paths start from the list's folder or from --root."
        raise VideoError(Problem(path, "missing", "there is no such file", remedy)) from error
    except OSError as error:
        raise unreadable(path, f"cannot be opened ({error.strerror})", "Check its path and permissions.") from error
    if not stat.S_ISREG(status.st_mode):
        raise unreadable(path, "is a folder or a device, not a video file", "Give the path of a video.")
    if status.st_size == 0:
        raise unreadable(path, "the file is empty")
    return status


def open_stream(path: str) -> tuple[InputContainer, VideoStream]:
    """The caller closes the container."""
    file_status(path)
    try:
        container = av.open(
            "file:" + os.path.abspath(path),
            metadata_errors="replace",
            container_options={"protocol_whitelist": "file", "pattern_type": "none"},
        )
    except PermissionError as error:
        raise unreadable(path, "permission to read it is denied", "Check its permissions.") from error
    except (av.FFmpegError, OSError, UnicodeError) as error:
        raise unreadable(path, _why_it_does_not_open(path, error)) from error
    try:
        return container, _choose_stream(path, container)
    except VideoError:
        container.close()
        raise


def _why_it_does_not_open(path: str, error: Exception) -> str:
    with open(path, "rb") as file:
        start = file.read(64)
    if start[4:8] == b"ftyp":
        return "the MP4 index (moov atom) is missing or broken, as after an interrupted recording or download"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, and the video itself was never fetched (git lfs pull)"
    return f"is not a video that FFmpeg can open ({getattr(error, 'strerror', None) or error})"


def real_video_streams(container: InputContainer) -> list[VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def _choose_stream(path: str, container: InputContainer) -> VideoStream:
    if container.format.name in _NOT_VIDEO:
        raise unreadable(path, "is text or a playlist, not a video", "Give the video files themselves.")
    streams = real_video_streams(container)
    if not streams:
        has = "only audio" if container.streams.audio else "nothing to show"
        raise unreadable(path, f"has no video stream, {has}")
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise unreadable(path, "there is no decoder for its codec", "Convert it to H.264 with the tool that made it.")
    stream = max(
        decodable,
        key=lambda s: s.width * s.height + _FFMPEG_DEFAULT_STREAM_BONUS * bool(s.disposition & Disposition.default),
    )
    if stream.width * stream.height > MAX_FRAME_PIXELS:
        raise unreadable(
            path,
            f"its frames of {stream.width}x{stream.height} are past the limit of {MAX_FRAME_PIXELS:,} pixels",
            "Scale it down first.",
        )
    # With frame threads the decoder swallows errors, and a truncated file seems whole.
    stream.codec_context.thread_count = 1
    stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    return stream
