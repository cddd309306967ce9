"""Reads the frames of one video of a pack."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter

from reelwright.config.data import PackSettings
from reelwright.data.packs.migration import stored_warning
from reelwright.data.packs.packets import DamagedPacketsError, PacketTable, read_ranges
from reelwright.data.packs.store import Store
from reelwright.io.errors import Problem, VideoError
from reelwright.media.conversion import Pixels
from reelwright.media.video import Video


class PackedVideo(Video):
    def __init__(self, store: Store, cell: Callable[[str], Any]) -> None:
        def array(name: str) -> Any:
            return np.from_dlpack(cell(name).values)  # `to_numpy` would import pandas

        self.name = cell("source").as_py()
        self.fps = cell("fps").as_py()
        self.timestamps = array("times")
        self.timed = cell("timed").as_py()
        self.size = self.shown_size = cell("height").as_py(), cell("width").as_py()
        self.warnings = tuple(stored_warning(self.name, found) for found in cell("warnings").as_py())
        self._store = store
        self._shard = cell("shard").as_py()
        self._start = cell("offset").as_py()
        columns = map(array, ("packet_offset", "packet_length", "packet_frame", "packet_flags", "packet_crc32"))
        self.packets = PacketTable(cell("extradata").as_py(), *columns)

    def pixels_digest(self) -> str:
        """Return a hash of the packed frames, which no name, label or place in a pack changes."""
        return hashlib.sha256(self.packets.lengths.tobytes() + self.packets.crcs.tobytes()).hexdigest()

    def _rgb(self, indices: Sequence[int]) -> Iterator[Pixels]:
        reformatter = VideoReformatter()
        for frame in self._decode(indices):
            yield np.asarray(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray(), np.uint8)

    def planar(self, indices: Sequence[int], settings: PackSettings) -> Iterator[VideoFrame]:
        return self._decode(indices)

    def _decode(self, indices: Sequence[int]) -> Iterator[VideoFrame]:
        try:
            yield from self.packets.decode(indices, self._read)
        except DamagedPacketsError as error:
            raise damaged_shard_error(self.name, self._store.locate(self._shard), str(error)) from error

    def _read(self, offsets: list[int], lengths: list[int]) -> list[memoryview]:
        with self._store.open(self._shard, self._start) as file:
            return read_ranges(file, self._start, offsets, lengths)


def damaged_shard_error(name: str, shard: str, cause: str) -> VideoError:
    remedy = "Delete that shard if it is there, and pack or train again: only its videos are packed anew."
    return VideoError(Problem(name, "damaged", f"its copy in {shard} {cause}", remedy))
