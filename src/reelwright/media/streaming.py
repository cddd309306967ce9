"""Streams frames with no first pass and in bounded memory, from a long file, a camera or a stream's URL."""

import itertools
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar

import av
import av.logging
import cv2
import numpy as np
from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.config.data import Deinterlace
from reelwright.io.errors import Problem, UsageError, VideoError
from reelwright.io.limits import MAX_FRAME_PIXELS, STREAM_SILENCE_SECONDS
from reelwright.io.redaction import quote_password, redact_url
from reelwright.io.urls import storage_url
from reelwright.media.container import FALLBACK_FPS, has_frame_rate, open_stream, real_video_streams, unreadable
from reelwright.media.conversion import Geometry, Pixels
from reelwright.media.indexed_decoder import IndexMismatch
from reelwright.media.scan import Scan, decode_packets
from reelwright.media.sparse_reading import SparseReader
from reelwright.media.stacks import is_stack
from reelwright.media.subclip import Subclip, apply_framing
from reelwright.media.video_source import VideoFile, VideoSource

Item = TypeVar("Item")
Pick = Callable[[NDArray[np.float64]], NDArray[np.bool_]]

_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp")
_BACKPRESSURE_SCHEMES = ("http", "https", "tcp")
"""With these schemes the sender waits for a slow reader."""
_BACKLOG_FRAMES = 64
_REORDERING_SECONDS = 1.0
_FRAMES_AHEAD = 8


class TimedFrame(NamedTuple):
    seconds: float
    frame: VideoFrame
    geometry: Geometry

    @classmethod
    def of(cls, seconds: float, pixels: Pixels, layout: str = "rgb24") -> Self:
        frame = VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
        return cls(seconds, frame, Geometry(frame.width, frame.height))


TimedFrames = Generator[TimedFrame, None, None]


@dataclass
class FrameStream:
    """Streams timed frames. `fps` and `timed` are set by the first frame, and `warnings` after the last."""

    name: str
    source: Callable[[Self], TimedFrames]
    live: bool = False
    fps: float = FALLBACK_FPS
    timed: bool = True
    deinterlaced: bool = False
    """Whether its frames have had whatever deinterlacing was asked for."""
    length_seconds: float | None = None
    file: VideoFile | None = None
    """The file, if the frames are one's own."""
    pick: Pick | None = None
    """Says, given all the times, which frames are needed. The others may then repeat an earlier picture."""
    has_faults: bool = False
    """Whether damage has been met. It is raised after the last frame."""
    warnings: list[Problem] = field(default_factory=list)

    def timed_frames(self) -> TimedFrames:
        """Yield the frames, with times that begin at 0 and never decrease."""
        now = 0.0
        latest = None
        shuffled = False
        with closing(self.source(self)) as frames:
            for current, following in _with_lookahead(frames, 0 if self.live else _FRAMES_AHEAD):
                times = [
                    current.seconds if latest is None else latest,
                    *(item.seconds for item in (current, *following)),
                ]
                # Some AVI files stamp frames in the order of decoding. Theirs are counted.
                shuffled = shuffled or any(0 < a - b < _REORDERING_SECONDS for a, b in itertools.pairwise(times))
                if latest is not None:
                    now += 1 / self.fps if shuffled or current.seconds <= latest else current.seconds - latest
                latest = current.seconds
                yield current._replace(seconds=now)

    def sparse_reader(self) -> SparseReader | None:
        """Return a reader of chosen frames, if this is a file whose packets can be trusted. It sets `fps`."""
        if self.file is None or is_stack(location := self.file.location) or not (reader := SparseReader.of(location)):
            return None
        self.fps = reader.index.result.nominal_fps
        self.length_seconds = float(reader.index.result.timing.seconds[-1]) + 1 / self.fps
        return reader

    def warn(self, code: str, message: str, remedy: str) -> None:
        self.warnings.append(Problem(self.name, code, message, remedy, "warning"))


def _with_lookahead(frames: TimedFrames, lookahead: int) -> Iterator[tuple[TimedFrame, deque[TimedFrame]]]:
    """Yield each frame with those that follow it. The frames before an error are yielded before it is raised."""
    buffered: deque[TimedFrame] = deque()
    failure = None
    try:
        for current in frames:
            buffered.append(current)
            if len(buffered) > lookahead:
                yield buffered.popleft(), buffered
    except VideoError as error:
        failure = error
    while buffered:
        yield buffered.popleft(), buffered
    if failure:
        raise failure


def is_live(source: object) -> bool:
    if storage_url(source):
        return False
    return isinstance(source, str) and bool(re.match(r"camera(:\d+)?$|/dev/video\d+$|[a-z][a-z0-9+]+://", source, re.I))


def stream_live(address: str, name: str | None = None, source_fps: float | None = None) -> FrameStream:
    """Stream a camera or a URL. Messages use `name`, by default the URL without its secrets, and never the address."""
    if "://" not in address:
        number = int(re.sub(r"\D", "", address) or 0)
        return FrameStream(address, lambda feed: _drop_backlog(feed, _read_camera(feed, number)), live=True)
    name = name or redact_url(address)
    if (scheme := address.partition(":")[0].lower()) not in _SCHEMES:
        known = ", ".join(filter(_has_protocol, _SCHEMES))
        raise UsageError(f"{name}: is not a stream that is read here. Give a file, camera:0, or a URL of {known}.")
    if not _has_protocol(scheme):
        raise UsageError(
            f"{name}: the FFmpeg in this PyAV was built without {scheme}. Relay the stream with one that has it, as in "
            "`ffmpeg -i URL -c copy -f mpegts udp://127.0.0.1:5000`, and give that address."
        )
    if scheme in _BACKPRESSURE_SCHEMES:
        return FrameStream(name, lambda feed: _read_url(feed, address, source_fps), live=True)
    return FrameStream(name, lambda feed: _drop_backlog(feed, _read_url(feed, address, source_fps)), live=True)


def _has_protocol(scheme: str) -> bool:
    """Probe for a protocol, as PyAV lists none. The whitelist is applied after the lookup, so this contacts nothing."""
    try:
        with av.logging.Capture():
            av.open(f"{scheme}://127.0.0.1:9", container_options={"protocol_whitelist": "none"}).close()
    except av.FFmpegError as error:
        return not isinstance(error, av.ProtocolNotFoundError)
    return True


def stream_source(footage: VideoSource, deinterlace: Deinterlace) -> FrameStream:
    """Stream uncropped frames, whatever the source's region. A video file gives them as they are decoded."""
    whole = footage.original if isinstance(footage, Subclip) and not footage.span else footage
    if isinstance(whole, VideoFile):
        return FrameStream(whole.name, lambda feed: _read_file(feed, whole), file=whole)
    return FrameStream(
        whole.name, lambda feed: _read_opened(feed, apply_framing(whole, None, deinterlace)), deinterlaced=True
    )


def _read_file(feed: FrameStream, file: VideoFile) -> TimedFrames:
    location = file.location
    if is_stack(location):
        yield from _read_opened(feed, apply_framing(file, None, "never"))
        return
    given = 0
    if feed.pick and (reader := feed.sparse_reader()):
        with suppress(IndexMismatch), closing(_read_picked(reader, feed.pick)) as frames:
            for current in frames:
                yield current
                given += 1
            feed.warnings += reader.index.result.problems
            return
    container = open_stream(location)[0]
    with container:
        feed.length_seconds = container.duration and container.duration / av.time_base
    scan = Scan(location)
    for frame in itertools.islice(scan, given, None):
        feed.has_faults = scan.has_faults
        feed.fps = scan.nominal_fps
        feed.timed = scan.timed
        yield TimedFrame(scan.seconds(), frame, scan.geometry)
    feed.warnings += scan.result.problems


def _read_picked(reader: SparseReader, pick: Pick) -> TimedFrames:
    result = reader.index.result
    times = result.timing.seconds
    picked = pick(times)
    picked[0] = True
    with closing(reader.frames(np.flatnonzero(picked))) as frames:
        for seconds, is_picked in zip(times, picked, strict=True):
            if is_picked:
                frame = next(frames)
            yield TimedFrame(float(seconds), frame, result.geometry)


def _read_opened(feed: FrameStream, footage: VideoSource) -> TimedFrames:
    with footage.open() as video:
        feed.fps = video.fps
        feed.timed = video.timed
        feed.length_seconds = len(video) / video.fps
        feed.warnings += video.warnings
        yield from map(TimedFrame.of, video.timestamps.tolist(), video)


def _open_url(name: str, address: str) -> InputContainer:
    # With no file protocol, a playlist cannot point at this machine's files.
    options = {"protocol_whitelist": ",".join((*_SCHEMES, "tls", "crypto", "srtp", "httpproxy"))}
    # FFmpeg would try UDP first, and where that is blocked our timeout ends the wait before it turns to TCP.
    options["rtsp_flags"] = "prefer_tcp"
    scheme, _, rest = quote_password(address).partition(":")
    try:
        with av.logging.Capture():  # FFmpeg's own lines quote the address
            return av.open(
                f"{scheme.lower()}:{rest}",
                container_options=options,
                metadata_errors="replace",
                timeout=STREAM_SILENCE_SECONDS,
            )
    except (av.FFmpegError, OSError) as error:
        cause = "it does not answer" if isinstance(error, av.ExitError) else error.strerror
    # Raised in the handler, this would carry FFmpeg's error, and the address in it.
    raise unreadable(name, f"cannot be opened ({cause})", "Check the address, and that it is sending.")


def _suppress_logs(items: Iterator[Item]) -> Iterator[Item]:
    """Capture FFmpeg's log lines while reading, as they quote the address of each part of a playlist."""
    while True:
        with av.logging.Capture():
            item = next(items, None)
        if item is None:
            return
        yield item


def _read_url(feed: FrameStream, address: str, source_fps: float | None) -> TimedFrames:
    with _open_url(feed.name, address) as container:
        stream = _first_video_stream(feed.name, container)
        if has_frame_rate(container, stream):
            feed.fps = float(stream.guessed_rate or stream.average_rate or FALLBACK_FPS)
            time_base = stream.time_base
        else:
            feed.fps = source_fps or FALLBACK_FPS
            feed.timed = source_fps is not None
            time_base = None
        geometry = end_error = None
        count = bad_packets = 0
        for packet, frames, error in _suppress_logs(decode_packets(container, stream)):
            bad_packets += bool(error and count and packet)
            end_error = error if packet is None else None
            for frame in frames:
                geometry = geometry or Geometry.of(frame, stream)
                seconds = float(frame.pts * time_base) if frame.pts is not None and time_base else count / feed.fps
                yield TimedFrame(seconds, frame, geometry)
                count += 1
    if bad_packets:
        feed.warn("damaged", f"{bad_packets:,} packets did not decode", "Check the connection.")
    if end_error or not count:
        reason = end_error or "no frame decodes"
        if "exit requested" in reason:
            reason = f"it was silent for {STREAM_SILENCE_SECONDS:g} s"
        cause = f"broke off after {count:,} frames ({reason})"
        raise unreadable(feed.name, cause, "Check the connection, and run the command again.")


def _first_video_stream(name: str, container: InputContainer) -> VideoStream:
    for stream in real_video_streams(container):
        if stream.codec_context:
            stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
            return stream
    raise unreadable(name, "has no video stream", "Check the address.")


def _read_camera(feed: FrameStream, number: int) -> TimedFrames:
    remedy = "Check that it is connected, that no other program has it, and that this one may use it."
    camera = cv2.VideoCapture(number)
    try:
        if not camera.isOpened():
            raise unreadable(feed.name, "there is no such camera, or it cannot be opened", remedy)
        rate = camera.get(cv2.CAP_PROP_FPS)
        feed.fps = rate if rate > 0 else FALLBACK_FPS
        while (read := camera.read())[0]:
            yield TimedFrame.of(time.monotonic(), np.asarray(read[1], np.uint8), "bgr24")
        raise unreadable(feed.name, "gives no more frames", remedy)
    finally:
        camera.release()


def _drop_backlog(feed: FrameStream, frames: TimedFrames) -> TimedFrames:
    """Read a sender that does not wait in a thread. If the consumer falls behind, drop and count old frames."""
    waiting: queue.Queue[TimedFrame | Exception | None] = queue.Queue()
    stop = threading.Event()
    dropped = 0

    def read() -> None:
        nonlocal dropped
        try:
            with closing(frames):
                for current in frames:
                    if stop.is_set():
                        break
                    waiting.put(current)
                    with suppress(queue.Empty):
                        dropped += waiting.qsize() > _BACKLOG_FRAMES and bool(waiting.get_nowait())
            waiting.put(None)
        except Exception as error:  # raised again in the thread that waits
            waiting.put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while isinstance(arrival := waiting.get(), TimedFrame):
            yield arrival
        if arrival is not None:
            raise arrival
    finally:
        stop.set()
        reader.join(1)
        if dropped:
            message = f"{dropped:,} frames were dropped, as the model fell behind"
            feed.warn("too-slow", message, "Give a longer --every.")
