"""Reads some of a long file's frames from start to end, by its index, and decodes as few of the others as it can."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Self, TypeVar

from av.video.frame import VideoFrame

from reelwright.media.container import Location
from reelwright.media.hardware_decoding import hardware_decoder
from reelwright.media.index_cache import trusted_index
from reelwright.media.packet_index import PacketIndex
from reelwright.media.parallel_decoding import Numbers, decode_in_parallel, whole_frames

Item = TypeVar("Item")


@dataclass(frozen=True)
class SparseReader:
    """Its generators raise `IndexMismatch` at damage. A scan must then go on, and say what is wrong."""

    location: Location
    index: PacketIndex

    @classmethod
    def of(cls, location: Location) -> Self | None:
        """Return None if the file cannot be trusted."""
        return cls(location, index) if (index := trusted_index(location)) else None

    def frames(self, numbers: Numbers) -> Generator[VideoFrame, None, None]:
        return whole_frames(self.location, self.index, numbers, hardware_decoder(self.location, self.index))

    def converted(
        self, numbers: Numbers, converter: Callable[[], Callable[[VideoFrame], Item]], item_bytes: int
    ) -> Generator[Item, None, None]:
        hardware = hardware_decoder(self.location, self.index)
        return decode_in_parallel(self.location, self.index, numbers, converter, item_bytes, hardware)
