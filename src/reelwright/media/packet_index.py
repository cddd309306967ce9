"""Numbers a video's frames from its packets, without decoding them.

This is right only where each packet gives one frame, and their timestamps give the order. Any sign of something else,
or of damage, leaves the file without an index. It is then scanned in full, which tells an odd file from a damaged one.
"""

import zlib
from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from reelwright.io.processes import heartbeat
from reelwright.media.bitstream import Irregular, Picture, picture_reader
from reelwright.media.container import FALLBACK_FPS, GRAY16_FORMATS, Location, open_stream
from reelwright.media.damage import PacketStats, capture_demuxer_errors, describe_data_loss
from reelwright.media.frame_checks import FrameChecks
from reelwright.media.scan import ScanResult
from reelwright.media.timing import frame_timing

ENTRY = 1
"""Decoding can start at this packet."""
OPEN_GOP = 2
HIDDEN = 4
"""An edit list hides its frame."""
DISPOSABLE = 8
"""No other frame needs it."""

_FORMATS = {"mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "mpegts", "avi", "flv"}
_ZEROS = bytes(64)
_MAX_REORDERING = 64
_MAX_PARAMETER_SETS = 32

VideoPacket: TypeAlias = "av.Packet[VideoStream]"


@dataclass(frozen=True)
class PacketIndex:
    """Lists a video's packets in the order of decoding. A packet has a position, and its frame has a number."""

    result: ScanResult
    pts: NDArray[np.int64]
    marks: NDArray[np.uint32]
    """These tell whether a packet is still the one that was indexed."""
    flags: NDArray[np.uint8]

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """The position of each frame's packet."""
        order = np.argsort(self.pts)
        return order[self.flags[order] & HIDDEN == 0]

    @property
    def pixels(self) -> int:
        """The number of pixels in all its frames, which is a measure of the time to decode them."""
        return len(self.pts) * self.result.geometry.stored_width * self.result.geometry.stored_height

    @cached_property
    def entries(self) -> NDArray[np.int64]:
        """The positions at which decoding can start."""
        return np.flatnonzero(self.flags & ENTRY)

    @cached_property
    def frame_entries(self) -> NDArray[np.int64]:
        """The last position from which each frame can be decoded."""
        return self.entries[np.searchsorted(self.pts[self.entries], self.pts[self.positions], "right") - 1]


def packet_mark(data: bytes | memoryview) -> int:
    return zlib.crc32(data[-32:], len(data))


def filled_packets(container: InputContainer, stream: VideoStream) -> Iterator[VideoPacket]:
    """Yield the remaining packets, but for the empty ones that stand for dropped frames and for the end."""
    return (packet for packet in container.demux(stream) if packet.size)


def index_packets(location: Location) -> PacketIndex | None:
    """Read the file's packets, and return their index if they can be trusted."""
    container, stream = open_stream(location)
    with container:
        try:
            return _Indexer(location, container, stream).run()
        except (Irregular, av.FFmpegError, IndexError):  # IndexError: a stream appeared that the header lacks
            return None


class _Indexer:
    def __init__(self, location: Location, container: InputContainer, stream: VideoStream) -> None:
        if container.format.name not in _FORMATS or not stream.time_base:
            raise Irregular("its container gives no reliable times")
        self._location = location
        self._container = container
        self._stream = stream
        self._time_base = float(stream.time_base)
        self._read_picture = picture_reader(stream.codec_context)
        self._checks = FrameChecks(location)
        self._stats = PacketStats.before_reading(container, stream)
        self._pts = array("q")
        self._marks = array("I")
        self._flags = array("B")
        self._layers = array("B")
        self._has_b_frames = False
        self._header = stream.codec_context.extradata or b""
        self._parameter_sets: set[bytes] = set()
        self._has_bare_entries = False
        self._shown = 0

    def run(self) -> PacketIndex:
        with capture_demuxer_errors(self._container) as demuxer_errors:
            self._read_packets()
        if demuxer_errors or describe_data_loss(self._location, self._container, self._stream, self._stats):
            raise Irregular("it is damaged")
        if not self._shown:
            raise Irregular("it shows nothing")
        if self._parameter_sets and self._has_bare_entries:
            raise Irregular("a keyframe relies on parameters that came before it")
        pts = np.array(self._pts, np.int64)
        flags = np.array(self._flags, np.uint8)
        layers = np.array(self._layers)
        flags[layers < layers.max()] &= 0xFF ^ DISPOSABLE  # higher layers may refer to them
        self._require_order(pts, flags)
        fps = float(self._stream.guessed_rate or self._stream.average_rate or FALLBACK_FPS)
        timing = frame_timing(np.sort(pts[flags & HIDDEN == 0]), self._time_base, fps)
        codec = self._stream.codec_context.codec.canonical_name
        result = ScanResult(codec, self._checks.geometry, timing, tuple(self._checks.warnings.values()), fps)
        return PacketIndex(result, pts, np.array(self._marks, np.uint32), flags)

    def _read_packets(self) -> None:
        """Go through the packets. This loop is most of the time that opening takes."""
        latest: deque[VideoPacket] = deque(maxlen=_MAX_REORDERING + 1)
        for packet in filled_packets(self._container, self._stream):
            data = bytes(packet)
            pts = packet.pts
            if pts is None or packet.is_corrupt or _ZEROS in data:
                raise Irregular("a packet has no time, or is damaged")
            picture = self._read_picture(data)
            if packet.is_keyframe or picture.parameters or not self._shown:
                flags = self._landmark_flags(packet, picture)
            else:
                flags = DISPOSABLE if picture.unreferenced else 0
            if packet.is_discard:
                flags |= HIDDEN
            else:
                self._shown += 1
            self._has_b_frames |= picture.bidirectional
            self._pts.append(pts)
            self._marks.append(packet_mark(data))
            self._layers.append(picture.layer)
            self._flags.append(flags)
            latest.append(packet)
        for packet in latest:  # one of them ends last
            self._stats.add(packet, self._time_base)
        self._stats.packets = len(self._pts)

    def _landmark_flags(self, packet: VideoPacket, picture: Picture) -> int:
        """Check a packet that may start the video or change its parameters."""
        heartbeat()
        is_entry = packet.is_keyframe and picture.intra
        if not (is_entry or self._pts) or packet.has_sidedata("new_extradata"):
            raise Irregular("it starts between keyframes, or has several headers")
        if self._note_parameters(picture, is_entry) or not self._shown:
            self._check_picture(packet)
        if is_entry:
            return ENTRY | OPEN_GOP if picture.open_gop else ENTRY
        return DISPOSABLE if picture.unreferenced and not picture.parameters else 0

    def _note_parameters(self, picture: Picture, is_entry: bool) -> bool:
        """Return whether the packet brings parameter sets that neither the header nor an earlier packet had."""
        self._has_bare_entries |= is_entry and not picture.parameters
        unknown = [part for part in picture.parameters if part not in self._header and part not in self._parameter_sets]
        self._parameter_sets.update(unknown)
        if unknown and (not is_entry or len(self._parameter_sets) > _MAX_PARAMETER_SETS):
            raise Irregular("its parameters keep changing")
        return bool(unknown)

    def _check_picture(self, packet: VideoPacket) -> None:
        """Decode the first frame that is shown, or a keyframe whose size may differ from it."""
        codec = self._stream.codec_context
        frames = codec.decode(packet)
        if packet.is_discard:
            return
        frames += codec.decode(None)
        codec.flush_buffers()
        if [frame.pts for frame in frames] != [packet.pts] or frames[0].is_corrupt:
            raise Irregular("a packet does not give its frame")
        if not self._shown:
            self._checks.first(frames[0], self._container, self._stream)
        self._require_plain(frames[0])
        self._checks.check(self._shown, frames[0])

    def _require_plain(self, frame: VideoFrame) -> None:
        interlaced = frame.interlaced_frame or self._checks.geometry.interlaced
        if interlaced and self._stream.codec_context.name in ("h264", "hevc"):
            raise Irregular("a packet may hold half a frame")
        if frame.format.name in GRAY16_FORMATS or frame.format.has_palette:
            raise Irregular("its levels or its palette may change anywhere")

    def _require_order(self, pts: NDArray[np.int64], flags: NDArray[np.uint8]) -> None:
        order = np.argsort(pts)
        moved = np.abs(order - np.arange(len(pts))).max()
        entries = np.flatnonzero(flags & ENTRY)
        if (
            moved > _MAX_REORDERING
            or not np.diff(pts[order]).all()
            or (np.maximum.accumulate(pts)[entries] != pts[entries]).any()
            or (pts[flags & HIDDEN == 0] < pts[0]).any()
        ):
            raise Irregular("its timestamps repeat or jump back")
        codec = self._stream.codec_context
        # Some writers stamp B-frames in the order of decoding.
        if bool(moved) != (codec.has_b_frames if codec.name == "hevc" else self._has_b_frames):
            raise Irregular("its timestamps do not follow its B-frames")
