"""Holds a pack's videos decoded, in memory that a loader's workers share."""

import multiprocessing
import os
import shutil
import tempfile
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from reelwright.data.loader.cropping import Planes, frame_planes
from reelwright.data.packs.reader import Pack
from reelwright.io.limits import FRAME_CACHE_BYTES, SHARED_FRAMES_SHARE
from reelwright.io.machine import usable_memory
from reelwright.io.progress import format_bytes, info
from reelwright.io.ranks import local_world_size
from reelwright.media.conversion import Pixels
from reelwright.media.video import Video


class FrameCache:
    """Holds decoded videos in shared memory.

    Each video has a fixed slot, which the first process to read it fills. Two at once write the same bytes.
    The first videos that fit are held. Epochs visit videos in a random order, so evicting would gain nothing.
    """

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        frames, heights, widths = (np.array(pack.column(name), np.int64) for name in ("frames", "height", "width"))
        ends = np.cumsum(frames * heights * widths * 3 // (1 if pack.settings.lossless else 2))
        capacity = _capacity()
        self._starts = np.append(0, ends[ends <= capacity])
        held = len(self._starts) - 1
        if held < len(pack):
            info(
                f"{pack.name}: its frames take {format_bytes(int(ends[-1]))}, and the cache has "
                f"{format_bytes(capacity)}. "
                f"It holds {held:,} of {len(pack):,} videos, and the others are decoded each time."
            )
        # Unlike torch's shared memory, this turns to a temporary file where /dev/shm is too small.
        self._memory = multiprocessing.RawArray("B", int(self._starts[-1]))
        self._filled = multiprocessing.RawArray("B", held)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Only a worker that is being started can be handed the memory. Any other copy begins empty."""
        return super().__reduce_ex__(protocol) if get_spawning_popen() else (type(self), (self._pack,))

    def planes(self, row: int, video: Video, numbers: list[int]) -> list[Planes] | None:
        """Return these frames of the video, or None if it does not fit in the cache."""
        if row >= len(self._filled):
            return None
        start, stop = self._starts[row : row + 2]
        frames = np.frombuffer(self._memory, np.uint8)[start:stop].reshape(len(video), -1)
        if not self._filled[row]:
            for slot, frame in zip(frames, video.planar(range(len(video)), self._pack.settings), strict=True):
                for target, plane in zip(self._split(slot, video.size), frame_planes(frame), strict=True):
                    target[:] = plane
            self._filled[row] = True
        return [self._split(frames[number], video.size) for number in numbers]

    def _split(self, frame: Pixels, size: tuple[int, int]) -> Planes:
        height, width = size
        subsampling = 1 if self._pack.settings.lossless else 2
        return [frame[: height * width].reshape(size), *frame[height * width :].reshape(2, height // subsampling, -1)]


def _capacity() -> int:
    """Return the bytes to use. Writing past the free space would end the process, and batches need some of it."""
    memory = usable_memory()
    capacity = FRAME_CACHE_BYTES if np.isinf(memory) else memory * SHARED_FRAMES_SHARE
    folders = filter(os.path.isdir, ("/dev/shm", tempfile.gettempdir()))
    return int(min(capacity, max(shutil.disk_usage(folder).free for folder in folders) / 2) / local_world_size())
