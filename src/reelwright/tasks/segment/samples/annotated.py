"""The annotated frames that samples are made from."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from reelwright.data.packs.reader import Pack
from reelwright.io.limits import FRAME_CACHE_BYTES
from reelwright.media.masks import Ids
from reelwright.media.picture import Pixels


class Pair(NamedTuple):
    """Of one size."""

    picture: Pixels
    ids: Ids


class Annotated(Protocol):
    @property
    def name(self) -> str: ...

    def numbers(self) -> Sequence[int]:
        """Of the annotated frames that may be used."""

    def read(self, numbers: Sequence[int]) -> list[Pair]: ...


@dataclass(frozen=True)
class Still:
    name: str
    pair: Pair

    def numbers(self) -> Sequence[int]:
        return [0]

    def read(self, numbers: Sequence[int]) -> list[Pair]:
        return [self.pair] * len(numbers)


@dataclass(frozen=True)
class PackedRange:
    """The frames from `first` to `stop` of one video."""

    pack: Pack
    row: int
    first: int = 0
    stop: int | None = None

    @property
    def name(self) -> str:
        return self.pack[self.row].video_source.name

    def numbers(self) -> Sequence[int]:
        masks = self.pack[self.row].video_source.masks()
        if masks is None or not masks.first_seen:
            return []
        # Until an object appears there is nothing to follow.
        first = max(self.first, min(masks.first_seen.values()))
        frames = masks.frames[:1] if masks.only_first else masks.frames
        return [n for n in frames if first <= n and (self.stop is None or n < self.stop)]

    def read(self, numbers: Sequence[int]) -> list[Pair]:
        key = self.pack.path, self.pack.key(self.row)
        found = {number: _held.get((key, number)) for number in numbers}
        if missing := [number for number, pair in found.items() if pair is None]:
            masks = self.pack[self.row].video_source.masks()
            assert masks is not None
            for number, picture in zip(missing, self.pack.video(self.row).frames(missing), strict=True):
                ids = cv2.resize(masks.read(number), picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                found[number] = _held.put((key, number), Pair(picture.copy(), np.asarray(ids, np.int16)))
        return [pair for number in numbers if (pair := found[number])]


class _Held(threading.local):
    """The frames that were read last. A few videos are then decoded once, and the memory goes with its thread."""

    def __init__(self) -> None:
        self._pairs, self._bytes = OrderedDict[Any, Pair](), 0

    def get(self, key: Any) -> Pair | None:
        return self._pairs.get(key)

    def put(self, key: Any, pair: Pair) -> Pair:
        self._pairs[key] = pair
        self._bytes += sum(part.nbytes for part in pair)
        while self._bytes > FRAME_CACHE_BYTES // 2:
            self._bytes -= sum(part.nbytes for part in self._pairs.popitem(last=False)[1])
        return pair


_held = _Held()
