"""Decodes a video once from its start, which defines the frame numbers and finds what is wrong with the file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import av
from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from reelwright.io.errors import Problem, VideoError
from reelwright.io.processes import heartbeat
from reelwright.media.container import FALLBACK_FPS, Location, has_frame_rate, open_stream, unreadable
from reelwright.media.conversion import Geometry
from reelwright.media.damage import REPAIR, PacketStats, capture_demuxer_errors, describe_data_loss
from reelwright.media.frame_checks import FrameChecks
from reelwright.media.timing import Timing, frame_timing

# Recordings in these formats may begin anywhere, so what comes before the first picture is no damage.
_BROADCAST_FORMATS = {"mpegts", "mpeg", "mpegvideo", "h264", "hevc"}
_ZEROS = bytes(64)


@dataclass(frozen=True)
class ScanResult:
    """Holds what a full pass over a video found."""

    codec: str
    geometry: Geometry
    timing: Timing
    problems: tuple[Problem, ...]
    nominal_fps: float = FALLBACK_FPS


class DecodePass(Protocol):
    """Yields a video's frames as decoded. `geometry` is set by the first frame, and `result` after the last."""

    geometry: Geometry
    result: ScanResult

    def __iter__(self) -> Iterator[VideoFrame]: ...

    def seconds(self) -> float:
        """Return the latest frame's time, which is right if the timestamps prove to be monotonic."""


class Scan:
    """Makes one pass over a video file."""

    geometry: Geometry
    result: ScanResult

    def __init__(self, location: Location, *, allow_damage: bool = False) -> None:
        self._location = location
        self._time_base = 0.0
        self.path = location.name
        self._allow_damage = allow_damage
        self.pts: list[int | None] = []
        self.nominal_fps = FALLBACK_FPS
        self.timed = True
        self._faults: list[tuple[int, str]] = []
        self._checks = FrameChecks(location)
        self._stats = PacketStats(0)

    def __iter__(self) -> Iterator[VideoFrame]:
        container, stream = open_stream(self._location)
        with container:
            self._time_base = float(stream.time_base or 0)
            self._stats = PacketStats.before_reading(container, stream)
            self.nominal_fps = float(stream.guessed_rate or stream.average_rate or FALLBACK_FPS)
            if not has_frame_rate(container, stream):
                self._use_source_fps()
            with capture_demuxer_errors(container) as demuxer_errors:
                for frame in self._decode(container, stream):
                    heartbeat()
                    if not self.pts:
                        self._checks.first(frame, container, stream)
                        self.geometry = self._checks.geometry
                    if frame.is_corrupt:
                        self._faults.append((len(self.pts), "part of the picture is lost"))
                    self._checks.check(len(self.pts), frame)
                    self.pts.append(frame.pts)
                    yield frame
            self._finish(container, stream, demuxer_errors)

    def _use_source_fps(self) -> None:
        """Replace the rate that FFmpeg makes up for a stream that states none."""
        guessed_fps = self.nominal_fps
        self.timed = self._location.source_fps is not None
        self.nominal_fps = self._location.source_fps or FALLBACK_FPS
        self._time_base *= guessed_fps / self.nominal_fps
        if not self.timed:
            message = "states no frame rate, so its frames are counted and not timed"
            self._checks.warn("no-rate", message, "Give --source-fps.")

    @property
    def has_faults(self) -> bool:
        """Whether the decoder has met damage so far."""
        return bool(self._faults)

    def seconds(self) -> float:
        first, latest = self.pts[0], self.pts[-1]
        if first is None or latest is None:
            return (len(self.pts) - 1) / self.nominal_fps
        return (latest - first) * self._time_base

    def _decode(self, container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
        broadcast = container.format.name in _BROADCAST_FORMATS
        # HEVC's decoder makes a picture of anything, but its coding never gives a run of zeros.
        hevc = stream.codec_context.name == "hevc"
        for packet, frames, fault in decode_packets(container, stream):
            if packet is not None and packet.size:
                self._stats.add(packet, self._time_base)
                if hevc:
                    data = bytes(packet)
                    if _ZEROS in data.rstrip(b"\0") or data.startswith(_ZEROS[:8]):
                        fault = fault or "a packet is overwritten with zeros"
                # Where two transport streams were joined, an intact packet carries this flag.
                if packet.is_corrupt and container.format.name != "mpegts":
                    fault = fault or "a packet is cut short"
            if fault and (self.pts or not broadcast):
                self._faults.append((len(self.pts), fault))
            yield from frames

    def _finish(self, container: InputContainer, stream: VideoStream, demuxer_errors: list[str]) -> None:
        damage = describe_data_loss(self._location, container, stream, self._stats)
        if not damage and self._faults:
            number, cause = self._faults[0]
            more = f" and at {len(self._faults) - 1} more places" if len(self._faults) > 1 else ""
            damage = f"is damaged near frame {number}{more} ({cause})"
        if not damage and demuxer_errors:
            damage = f"is damaged, and part of it cannot be read ({demuxer_errors[0]})"
        if not self.pts:
            raise unreadable(self.path, f"no frame decodes: {damage or 'the video stream is empty'}")
        if damage:
            message = f"{damage}; {len(self.pts)} frames decode"
            if not self._allow_damage:
                raise VideoError(Problem(self.path, "damaged", message, REPAIR))
            self._checks.warn("damaged", message, REPAIR)
        timing = frame_timing(self.pts, self._time_base, self.nominal_fps)
        if not self.timed:
            timing = replace(timing, clock="none")
        if timing.clock == "jumping":
            message = "its timestamps repeat or jump back, so frames are timed in the order that they decode"
            self._checks.warn("timestamps", message, "If these are separate recordings, split the file.")
        codec = stream.codec_context.codec.canonical_name
        self.result = ScanResult(codec, self.geometry, timing, tuple(self._checks.warnings.values()), self.nominal_fps)


def decode_packets(
    container: InputContainer, stream: VideoStream
) -> Iterator[tuple["av.Packet[VideoStream] | None", list[VideoFrame], str | None]]:
    """Yield each remaining packet with its frames and its error. This goes on past errors, and drains at the end."""
    packets = container.demux(stream)
    drained = False
    while not drained:
        fault = None
        try:
            packet = next(packets, None)
        except (av.FFmpegError, IndexError) as error:  # IndexError: a stream appeared that the header lacks
            packet = None
            fault = f"reading stops early: {getattr(error, 'strerror', error)}"
        if packet is not None and not packet.size:
            continue  # a dropped frame in AVI; the decoder would take it for the end
        drained = packet is None
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            frames = []
            fault = fault or error.strerror
        yield packet, frames, fault
