"""Signs of damage that the decoder does not raise: a file cut short, and data that the demuxer skipped."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import av.logging
from av.container import InputContainer
from av.video.stream import VideoStream

_log_lock = threading.Lock()
_listeners = 0
_earlier_level: int | None = None


def truncation(path: str, container: InputContainer, stream: VideoStream, end_seconds: float) -> str | None:
    """Say how a file is cut short, given the time at which its last video packet ends.

    Sound files often have wrong counts and durations in their headers. So a file counts as cut only when its own
    structure also points past its last byte.
    """
    size, name = os.path.getsize(path), container.format.name
    if "mp4" in name:
        lost = sum(entry.pos + entry.size > size for entry in stream.index_entries)
        return f"the file is truncated: its index lists {lost} frames past its end" if lost else None
    with open(path, "rb") as file:
        head = file.read(128)
    if name == "avi":
        declared_bytes = int.from_bytes(head[4:8], "little") + 8
        declared_bytes = declared_bytes if declared_bytes < 2**32 else 0  # all ones: written to a pipe
        declared_seconds = float(stream.frames * (stream.time_base or 0))
    elif "matroska" in name:
        declared_bytes, declared_seconds = _matroska_bytes(head), (container.duration or 0) / av.time_base
    else:
        return None
    half_a_frame = 0.5 / float(stream.guessed_rate or 25)
    if declared_bytes > size and end_seconds < declared_seconds - half_a_frame:
        return f"the file is truncated: it ends at {end_seconds:.2f} s of the {declared_seconds:.2f} s that it declares"
    return None


def _matroska_bytes(head: bytes) -> int:
    """Where the Segment element says that it ends, or 0 if it was written live and does not say."""
    at = head.find(b"\x18\x53\x80\x67") + 4
    if at < 4 or at >= len(head) or head[at] == 0:
        return 0
    width = 9 - head[at].bit_length()
    all_ones = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width], "big") & all_ones
    return 0 if length == all_ones else at + width + length


@contextmanager
def demuxer_complaints(container: InputContainer) -> Iterator[list[str]]:
    """Collect, by the end of the block, what the Matroska demuxer logged on skipping broken data.

    It resumes at the next cluster without an error, which would pass for a pause in a variable frame rate.
    """
    global _listeners, _earlier_level
    complaints: list[str] = []
    if "matroska" not in container.format.name:
        yield complaints
        return
    with _log_lock:
        if not _listeners:
            _earlier_level = av.logging.get_level()
            av.logging.set_level(max(_earlier_level or 0, av.logging.ERROR))
            av.logging.set_skip_repeated(False)
        _listeners += 1
    try:
        with av.logging.Capture() as lines:
            yield complaints
        complaints += [text.strip() for level, who, text in lines if "matroska" in who and level <= av.logging.ERROR]
    finally:
        with _log_lock:
            _listeners -= 1
            if not _listeners:
                av.logging.set_level(_earlier_level)
                av.logging.set_skip_repeated(True)
