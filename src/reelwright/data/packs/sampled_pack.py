"""Keeps in the cache a copy of each packed video with only the frames and the pixels that one run samples.

A copy is made when it is first read, by whichever process reads it. Its file appears whole or not at all, and every
process makes the same bytes, so nothing is locked. One that is missing or damaged is made again.
"""

import hashlib
import io
import math
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from reelwright.data.packs.encode import Encoder, sampled_codec
from reelwright.data.packs.layout import KEYFRAME
from reelwright.data.packs.packed_video import PackedVideo
from reelwright.data.packs.packets import DamagedPacketsError, PacketTable, read_ranges
from reelwright.data.packs.reader import Pack
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path
from reelwright.io.machine import cache_folder
from reelwright.io.progress import warn
from reelwright.io.remote_cache import entry_folder
from reelwright.io.urls import storage_url

_VERSION = 1
"""Raise this when a copy's bytes change, so that earlier copies are not read."""
_FILES = ("*.mp4", "*.partial")
_KEYFRAME_SHARE = 0.5
"""A copy's keyframes may take this share of the packed video's bytes."""
_MIN_CONSECUTIVE_GOP = 9
"""Where consecutive frames are read, more keyframes cost more to decode than the frames that they let one skip."""

# The packet table follows the MP4 as a `free` box, which players pass over.
_BOX_HEADER = struct.Struct(">I4s")
_PACKET = np.dtype([("offset", "<u8"), ("length", "<u4"), ("frame", "<u4"), ("flags", "u1"), ("crc32", "<u4")])
_FOOTER = struct.Struct("<II")
"""The length of the packet table and the stream header together, and their CRC-32."""


@dataclass(frozen=True)
class Subset:
    """Says what a copy keeps of a video."""

    frames: NDArray[np.int64]
    """Their numbers increase strictly."""
    size: tuple[int, int]
    consecutive: bool
    """Whether a clip is a run of these frames, and not scattered among them."""

    def keyframe_interval(self, video: PackedVideo) -> int:
        lengths = video.packets.lengths
        keyframe_bytes = lengths[video.packets.flags & KEYFRAME != 0].mean() * self.area / math.prod(video.size)
        affordable = math.ceil(len(self.frames) * keyframe_bytes / (_KEYFRAME_SHARE * lengths.sum()))
        return max(affordable, _MIN_CONSECUTIVE_GOP if self.consecutive else 1)

    @property
    def area(self) -> int:
        return math.prod(self.size)


@dataclass
class Copy:
    """Names the file with a video's subset, which may not exist yet."""

    path: str
    subset: Subset
    packets: PacketTable | None = None

    def decode(self, file: BinaryIO, places: list[int]) -> Iterator[VideoFrame]:
        packets = self.packets = self.packets or _read_table(file, len(self.subset.frames))
        return packets.decode(places, partial(read_ranges, file, 0))


class SampledPack:
    def __init__(self, pack: Pack, sampling: str) -> None:
        """Name the cache's entry for this pack and this description of the clips. Nothing is written yet."""
        self._pack = pack
        self._source = storage_url(pack.name) or pack.name
        self.folder = entry_folder("sampled", storage_url(pack.name) or os.path.abspath(pack.name), sampling)
        self._warned = False

    def fits(self, nbytes: int) -> bool:
        """Tell whether the cache can hold copies of this size, whatever it holds now."""
        if not os.access(next(path for path in (self.folder, *self.folder.parents) if path.exists()), os.W_OK):
            return False
        # The pack itself, or the pieces of a remote one, may need as much again.
        shares_cache = storage_url(self._pack.path) or self._pack.path.is_relative_to(cache_folder().absolute())
        limit = cache_entries.size_limit()
        return limit is None or nbytes * (2 if shares_cache else 1) <= limit

    def use(self) -> None:
        cache_entries.use(self.folder, self._source, _FILES)

    def copy(self, video: PackedVideo, subset: Subset) -> Copy:
        identity = repr((_VERSION, video.pixels_digest(), subset.size, subset.consecutive)).encode()
        key = hashlib.sha256(identity + subset.frames.tobytes()).hexdigest()[:32]
        return Copy(os.path.join(self.folder, key[:2], f"{key}.mp4"), subset)

    def planar(self, video: PackedVideo, copy: Copy, indices: Sequence[int]) -> Iterator[VideoFrame]:
        """Yield frames by their increasing numbers in the video. They must be among those of the copy."""
        places = copy.subset.frames.searchsorted(indices).tolist()
        done = 0
        with suppress(OSError, DamagedPacketsError), open(copy.path, "rb", buffering=0) as file:
            for frame in copy.decode(file, places):
                yield frame
                done += 1
        if done < len(places):
            content = _encode(video, copy.subset, self._pack)
            self._write(Path(copy.path), content)
            copy.packets = None
            yield from copy.decode(io.BytesIO(content), places[done:])

    def _write(self, path: Path, content: bytes) -> None:
        """Store a copy. A full disk costs time, and changes no clip."""
        try:
            with atomic_path(path) as partial_file:
                partial_file.write_bytes(content)
        except ReelwrightError as error:
            if not self._warned:
                warn(f"the sampled pack is not being kept, which makes loading slow. {error}")
            self._warned = True


def _encode(video: PackedVideo, subset: Subset, pack: Pack) -> bytes:
    height, width = subset.size
    codec = sampled_codec(video.size, subset.keyframe_interval(video))
    reformatter = VideoReformatter()
    for number, frame in enumerate(video.planar(subset.frames.tolist(), pack.settings)):
        scaled = reformatter.reformat(frame, width, height, interpolation="AREA", threads=1)
        if number == 0:
            encoder = Encoder(scaled, False, codec)
        encoder.add(scaled)
    mp4, columns = encoder.finish(video.timestamps[subset.frames], video.fps)
    packets = np.rec.fromarrays([columns[f"packet_{name}"] for name in _PACKET.names or ()], _PACKET)
    table = packets.tobytes() + bytes(columns["extradata"])
    box = table + _FOOTER.pack(len(table), zlib.crc32(table))
    return mp4 + _BOX_HEADER.pack(_BOX_HEADER.size + len(box), b"free") + box


def _read_table(file: BinaryIO, frame_count: int) -> PacketTable:
    file.seek(-_FOOTER.size, os.SEEK_END)
    length, crc = _FOOTER.unpack(file.read(_FOOTER.size))
    file.seek(-_FOOTER.size - length, os.SEEK_END)
    table = file.read(length)
    if zlib.crc32(table) != crc or length <= frame_count * _PACKET.itemsize:
        raise DamagedPacketsError("has a damaged packet table")
    packets = np.frombuffer(table, _PACKET, frame_count)
    offsets, lengths, numbers, flags, crcs = (packets[name].copy() for name in _PACKET.names or ())
    return PacketTable(table[packets.nbytes :], offsets, lengths, numbers, flags, crcs, exact=False)
