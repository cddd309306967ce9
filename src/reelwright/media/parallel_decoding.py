"""Decodes chosen frames of one file in several threads, each of which takes a stretch that starts at a keyframe."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.io.machine import usable_cores
from reelwright.io.threads import chain_in_threads
from reelwright.media.container import Location
from reelwright.media.indexed_decoder import IndexedDecoder
from reelwright.media.packet_index import PacketIndex

Item = TypeVar("Item")
Numbers = NDArray[np.int64]

_MAX_THREADS = 16
_MAX_HARDWARE_THREADS = 4
"""Each has a context of its own on the device, which takes memory."""
_BYTES_AHEAD = 2**25
"""Each stretch may have this much waiting to be taken."""
_MIN_STRETCH_PACKETS = 16


def decoding_threads() -> int:
    """Count the cores. Whatever starts several processes on a machine tells each its share in OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(_MAX_THREADS, usable_cores(), int(share) if share.isdecimal() else _MAX_THREADS))


def packets_needed(index: PacketIndex, numbers: Numbers) -> int:
    """Count the packets from each keyframe to the last of these frames that needs it."""
    entries = index.frame_entries[numbers]
    lasts = np.flatnonzero(np.diff(entries, append=-1))
    return int((index.positions[numbers[lasts]] - entries[lasts] + 1).sum())


def stretches(index: PacketIndex, numbers: Numbers) -> Iterator[Numbers]:
    """Split increasing frame numbers where the keyframe that they need changes, but not into trifles."""
    entries = index.frame_entries[numbers]
    start = packets = 0
    for last in np.flatnonzero(np.diff(entries)).tolist():
        packets += index.positions[numbers[last]] - entries[last] + 1
        if packets >= _MIN_STRETCH_PACKETS:
            yield numbers[start : last + 1]
            start = last + 1
            packets = 0
    if len(numbers):
        yield numbers[start:]


def decode_in_parallel(
    location: Location,
    index: PacketIndex,
    numbers: Numbers,
    converter: Callable[[], Callable[[VideoFrame], Item]],
    item_bytes: int,
    hardware: HWAccel | None = None,
) -> Generator[Item, None, None]:
    """Yield these frames, whose numbers increase. Each thread converts its own, with what `converter` gives it."""

    @contextmanager
    def worker() -> Iterator[Callable[[Numbers], Iterator[Item]]]:
        convert = converter()
        with IndexedDecoder(location, index, hardware) as decoder:
            yield lambda stretch: map(convert, decoder.frames(stretch))

    threads = _MAX_HARDWARE_THREADS if hardware else decoding_threads()
    items_ahead = _BYTES_AHEAD // item_bytes
    if not 0 < len(numbers) <= items_ahead:
        yield from chain_in_threads(worker, stretches(index, numbers), threads, items_ahead)
        return
    # So few can be held at once. With the longest stretches first, the threads end together.
    jobs = sorted(stretches(index, numbers), key=lambda stretch: -packets_needed(index, stretch))
    items = list(chain_in_threads(worker, jobs, threads, items_ahead))
    yield from (items[place] for place in np.argsort(np.concatenate(jobs)))


def whole_frames(
    location: Location, index: PacketIndex, numbers: Numbers, hardware: HWAccel | None = None
) -> Generator[VideoFrame, None, None]:
    """Yield these frames as they are decoded."""
    frame_bytes = index.result.geometry.stored_width * index.result.geometry.stored_height * 3 // 2
    return decode_in_parallel(location, index, numbers, lambda: lambda frame: frame, frame_bytes, hardware)
