"""Decodes chosen frames by an index of packets, and checks each packet and each frame against it."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.io.errors import VideoError
from reelwright.io.processes import heartbeat
from reelwright.media.container import Location, open_stream
from reelwright.media.frame_checks import size_change
from reelwright.media.packet_index import (
    DISPOSABLE,
    HIDDEN,
    OPEN_GOP,
    PacketIndex,
    VideoPacket,
    filled_packets,
    packet_mark,
)

_PACKETS_WORTH_A_SEEK = 32
_ENTRIES_BACK = (0, 1, 4)


class IndexMismatch(Exception):
    """Says that the decoder did not give what the index lists. A full scan tells whether the file is at fault."""


class DecodingFault(IndexMismatch):
    """Says that the decoder met damage, in a place where a decode from the start would meet it too."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"is damaged near frame {number} ({cause})")


class IndexedDecoder:
    """Holds a file open for one thread. After it has raised an `IndexMismatch`, it can only be closed."""

    def __init__(self, location: Location, index: PacketIndex, hardware: HWAccel | None = None) -> None:
        self._location = location
        self._index = index
        self._hardware = hardware
        self._has_one_size = all(problem.code != "size-changes" for problem in index.result.problems)
        self._open()

    def _open(self) -> None:
        try:
            self._container, self._stream = open_stream(self._location, self._hardware)
        except VideoError as error:
            if self._hardware:  # the device may be missing or full
                raise IndexMismatch("the hardware decoder does not start") from error
            raise
        self._packets = filled_packets(self._container, self._stream)
        self._current = next(self._packets, None)
        self._position = 0
        """The position of `_current`, the packet that is next."""
        self._entry: int | None = None
        """The position at which the decoder started, or None if it has been drained."""
        self._pending: list[tuple[int, int]] = []
        """A heap with the timestamp and the position of each frame that is still in the decoder."""
        self._ready: dict[int, VideoFrame] = {}
        self._target = 0
        """The timestamp of the frame that is sought. Earlier ones are not kept."""

    def close(self) -> None:
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def frames(self, numbers: NDArray[np.int64]) -> Iterator[VideoFrame]:
        """Yield these frames, whose numbers increase, and decode nothing that they do not need."""
        index = self._index
        for group in np.split(numbers, np.flatnonzero(np.diff(index.frame_entries[numbers])) + 1):
            positions = index.positions[group].tolist()
            wanted = set(positions)
            end = max(wanted) + 1
            self._start_at(int(index.frame_entries[group[0]]))
            for position in positions:
                yield self._advance_to(position, end, wanted.__contains__)

    def frame(self, number: int, among: Sequence[int] = ()) -> VideoFrame:
        """Return one frame. Stay ready for the later ones `among` those of its read, and for all that follow them."""
        pts = self._index.pts
        positions = self._index.positions
        position = int(positions[number])

        def is_wanted(other: int) -> bool:
            place = bisect.bisect_left(among, pts[other], key=lambda asked: pts[positions[asked]])
            return bool(pts[other] >= pts[position] and (place == len(among) or positions[among[place]] == other))

        entry = int(self._index.frame_entries[number])
        on_the_way = position >= self._position or (pts[position], position) in self._pending
        if not (position in self._ready or (on_the_way and self._has_passed(entry))):
            self._start_at(entry)
        return self._advance_to(position, len(pts), is_wanted)

    def _has_passed(self, entry: int) -> bool:
        return self._entry is not None and self._entry <= entry <= self._position

    def _advance_to(self, position: int, end: int, is_wanted: Callable[[int], bool]) -> VideoFrame:
        pts = self._index.pts
        self._target = int(pts[position])
        # Damage shows only on the frame that has it, so all that this one may refer to must have come out too.
        while position not in self._ready or any(other < position for _, other in self._pending):
            self._step(end, is_wanted)
        self._ready = {other: frame for other, frame in self._ready.items() if pts[other] >= self._target}
        return self._ready.pop(position)

    def _step(self, end: int, is_wanted: Callable[[int], bool]) -> None:
        """Decode or pass over the next packet, or at `end` drain the decoder."""
        if self._entry is None:
            raise IndexMismatch("a frame is missing")
        position = self._position
        if position >= end:
            self._decode(None, self._entry)
            self._entry = None
            return
        packet = self._next_packet()
        pts = self._index.pts
        flags = self._index.flags[position]
        if flags & DISPOSABLE and not is_wanted(position):
            return
        if not flags & HIDDEN and pts[position] >= pts[self._entry]:
            heapq.heappush(self._pending, (int(pts[position]), position))
        self._decode(packet, self._entry)

    def _next_packet(self) -> VideoPacket:
        packet = self._current
        if packet is None or not self._is_at(packet, self._position):
            raise IndexMismatch("a packet is not the one that was indexed")
        self._current = self._demux()
        self._position += 1
        return packet

    def _demux(self) -> VideoPacket | None:
        try:
            return next(self._packets, None)
        except (av.FFmpegError, IndexError) as error:
            raise IndexMismatch("reading stops early") from error

    def _is_at(self, packet: VideoPacket, position: int) -> bool:
        index = self._index
        return bool(packet.pts == index.pts[position] and packet_mark(memoryview(packet)) == index.marks[position])

    def _decode(self, packet: VideoPacket | None, entry: int) -> None:
        heartbeat()
        first = self._index.pts[entry]
        try:
            frames = self._stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            pts = self._target if packet is None else int(self._index.pts[self._position - 1])
            if pts < first:  # it leads an open GOP, and lacks the frames before that
                return
            raise self._fault(entry, pts, str(error.strerror)) from error
        for frame in frames:
            if frame.pts is not None and frame.pts < first:
                continue
            if not self._pending or frame.pts != self._pending[0][0]:
                raise IndexMismatch("a frame is missing or out of order")
            pts, position = heapq.heappop(self._pending)
            if frame.is_corrupt:
                raise self._fault(entry, pts, "part of the picture is lost")
            if position == entry and entry and not frame.key_frame:
                raise IndexMismatch("a keyframe is none")
            if self._has_one_size and size_change("", self._index.result.geometry, 0, frame):
                raise IndexMismatch("the size changes")
            if pts >= self._target:
                self._ready[position] = frame

    def _fault(self, entry: int, pts: int, cause: str) -> IndexMismatch:
        if entry and self._index.flags[entry] & OPEN_GOP:  # which may be no place to start after all
            return IndexMismatch(cause)
        return DecodingFault(int((self._index.pts[self._index.positions] < pts).sum()), cause)

    def _start_at(self, entry: int) -> None:
        self._prime(entry)
        if not 0 <= entry - self._position < _PACKETS_WORTH_A_SEEK and not self._seek(entry):
            self.close()
            self._open()
            self._prime(entry)
        while self._position < entry:
            self._next_packet()
        self._stream.codec_context.flush_buffers()
        self._entry = entry
        self._pending = []
        self._ready = {}

    def _prime(self, entry: int) -> None:
        """Decode the first packet before any other. It may name an encoder whose faults the decoder must follow."""
        if entry and not self._position:
            try:
                self._stream.codec_context.decode(self._next_packet())
            except av.FFmpegError as error:
                raise IndexMismatch(error.strerror) from error

    def _seek(self, entry: int) -> bool:
        """Move to a packet at or before the entry. Containers seek roughly, so the packet must tell where it lies."""
        index = self._index
        nearest = int(np.searchsorted(index.entries, entry))
        for start in [index.entries[nearest - back] for back in _ENTRIES_BACK if back <= nearest]:
            try:
                self._container.seek(int(index.pts[start]), stream=self._stream)
            except av.FFmpegError:
                continue
            self._packets = filled_packets(self._container, self._stream)
            if (packet := self._demux()) is None:
                continue
            for position in np.flatnonzero(index.pts[: entry + 1] == packet.pts).tolist():
                if self._is_at(packet, position):
                    self._current = packet
                    self._position = position
                    return True
        return False
