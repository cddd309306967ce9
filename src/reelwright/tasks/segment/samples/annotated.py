"""Reads the annotated frames that samples are made from."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from reelwright.data.packs.reader import Pack
from reelwright.io.limits import FRAME_CACHE_BYTES
from reelwright.media.conversion import Pixels
from reelwright.media.masks import Ids


class AnnotatedFrame(NamedTuple):
    """A picture (H, W, 3) and its mask (H, W)."""

    picture: Pixels
    ids: Ids


class AnnotatedVideo(Protocol):
    @property
    def name(self) -> str: ...

    def numbers(self) -> Sequence[int]:
        """Returns the numbers of the annotated frames that may be used."""

    def read(self, numbers: Sequence[int]) -> list[AnnotatedFrame]: ...


@dataclass(frozen=True)
class StillFrame:
    name: str
    pair: AnnotatedFrame

    def numbers(self) -> Sequence[int]:
        return [0]

    def read(self, numbers: Sequence[int]) -> list[AnnotatedFrame]:
        return [self.pair] * len(numbers)


@dataclass(frozen=True)
class PackedRange:
    """Reads the annotated frames from `first` to `stop` of one video in a pack."""

    pack: Pack
    row: int
    first: int = 0
    stop: int | None = None

    @property
    def name(self) -> str:
        return self.pack[self.row].footage.name

    def numbers(self) -> Sequence[int]:
        masks = self.pack[self.row].footage.masks()
        if masks is None or not masks.first_seen:
            return []
        # Until an object appears there is nothing to track.
        first = max(self.first, min(masks.first_seen.values()))
        frames = masks.frames[:1] if masks.only_first else masks.frames
        return [n for n in frames if first <= n and (self.stop is None or n < self.stop)]

    def read(self, numbers: Sequence[int]) -> list[AnnotatedFrame]:
        key = self.pack.path, self.pack.key(self.row)
        pairs = {number: _cache.pairs.get((key, number)) for number in numbers}
        if missing := [number for number, pair in pairs.items() if pair is None]:
            masks = self.pack[self.row].footage.masks()
            assert masks is not None
            for number, picture in zip(missing, self.pack.video(self.row).frames(missing), strict=True):
                ids = cv2.resize(masks.read(number), picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                pairs[number] = _cache.put((key, number), AnnotatedFrame(picture.copy(), np.asarray(ids, np.int16)))
        return [pair for number in numbers if (pair := pairs[number])]


class _FrameCache(threading.local):
    """Keeps the frames that were read last, so that a few videos are decoded once. It ends with its thread."""

    def __init__(self) -> None:
        self.pairs = OrderedDict[Any, AnnotatedFrame]()
        self._bytes = 0

    def put(self, key: Any, pair: AnnotatedFrame) -> AnnotatedFrame:
        self.pairs[key] = pair
        self._bytes += sum(part.nbytes for part in pair)
        while self._bytes > FRAME_CACHE_BYTES // 2:
            self._bytes -= sum(part.nbytes for part in self.pairs.popitem(last=False)[1])
        return pair


_cache = _FrameCache()
