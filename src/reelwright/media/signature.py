"""What the checks need to know of a video's pictures, gathered while it is decoded for packing."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray
from PIL import Image

from reelwright.core.errors import Problem
from reelwright.media.picture import Pixels, samples_of

SCENE_SIDE = 16
HASH_WORDS = 3
"""A frame's hash is 64 bits for how it looks, and 128 for how it changes. The last are 0 where nothing does."""

_SIDE = 32
_LAG_SECONDS = 0.2
_NOISE_LEVELS = 1.5
_FRAMES_A_SCENE_SAMPLE = 6
_FRAMES_AT_ONCE = 4096
_BLACK_LEVEL, _STILL_LEVELS = 28, 5
_BLACK_SHARE, _FROZEN_SHARE = 0.5, 0.8


@dataclass(frozen=True)
class Signature:
    hashes: NDArray[np.uint64]
    """(frames, HASH_WORDS)"""
    scene: Pixels
    """Y, U and V, each SCENE_SIDE square: the median over time, in which what moves has vanished."""


def _thumbnail(frame: VideoFrame, planes: int = 1, side: int = _SIDE) -> Pixels:
    """The luma, and then the chroma, of a frame that was converted for a pack."""
    if frame.format.is_rgb:
        frame = frame.reformat(format="yuv444p", threads=1)
    images = (Image.fromarray(samples_of(plane)) for plane in frame.planes[:planes])
    return np.stack(
        [np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3)) for image in images]
    )


class Watcher:
    """Sees each frame of one clip."""

    def __init__(self) -> None:
        self._thumbnails: list[Pixels] = []
        self._scenes: list[Pixels] = []

    def see(self, frame: VideoFrame) -> None:
        if len(self._thumbnails) % _FRAMES_A_SCENE_SAMPLE == 0:
            self._scenes.append(_thumbnail(frame, 3, SCENE_SIDE))
        self._thumbnails.append(_thumbnail(frame)[0])

    def conclude(self, name: str, seconds: NDArray[np.float64]) -> tuple[Signature, list[Problem]]:
        thumbnails, scene = np.stack(self._thumbnails), np.median(self._scenes, axis=0).astype(np.uint8)
        return Signature(_hashes(thumbnails, seconds), scene), _warnings(name, thumbnails)


def _hashes(thumbnails: Pixels, seconds: NDArray[np.float64]) -> NDArray[np.uint64]:
    later = np.searchsorted((seconds[1:] + seconds[:-1]) / 2, seconds + _LAG_SECONDS + 1e-4)
    hashes = []
    for start in range(0, len(thumbnails), _FRAMES_AT_ONCE):
        run = slice(start, start + _FRAMES_AT_ONCE)
        now = thumbnails[run].astype(np.float32)
        change = thumbnails[later[run]] - now
        change[seconds[run] + _LAG_SECONDS > seconds[-1] + 0.02] = 0
        change = np.sign(change) * np.sqrt(np.maximum(np.abs(change) - _NOISE_LEVELS, 0))
        look = now - now.mean((1, 2), keepdims=True)
        hashes.append(np.concatenate([angle_hashes(look, 1), angle_hashes(change, 2)], axis=1))
    return np.concatenate(hashes)


def angle_hashes(vectors: NDArray[Any], words: int) -> NDArray[np.uint64]:
    """Charikar's hash: the share of bits in which two differ is about their angle over pi."""
    flat = vectors.reshape(len(vectors), -1)
    return np.packbits(flat @ _planes(flat.shape[1], 64 * words) > 0, axis=1).view("<u8")


@functools.cache
def _planes(width: int, count: int) -> NDArray[np.float32]:
    """Stored hashes depend on these. NumPy promises that RandomState's numbers never change."""
    return np.random.RandomState(0).standard_normal((width, count)).astype(np.float32)


def _warnings(name: str, thumbnails: Pixels) -> list[Problem]:
    count, remedy = len(thumbnails), "Watch it, and remove it if the recording failed."
    if (black := int((thumbnails.max((1, 2)) <= _BLACK_LEVEL).sum())) > _BLACK_SHARE * count:
        return [Problem(name, "black", f"{black:,} of its {count:,} frames are black", remedy, "warning")]
    # A still stretch of most of the video must hold its middle frame.
    apart = np.maximum(thumbnails, middle := thumbnails[count // 2]) - np.minimum(thumbnails, middle)
    moved = np.flatnonzero(apart.max((1, 2)) > _STILL_LEVELS)
    still = moved[moved > count // 2].min(initial=count) - moved[moved < count // 2].max(initial=-1) - 1
    # Compression stirs a frozen picture now and then. Something small that moves stirs it all the time.
    stirred = (thumbnails[1:] != thumbnails[:-1]).any((1, 2)).sum() > count / 2 and np.median(apart.max((1, 2))) > 1
    if count > 2 and still >= _FROZEN_SHARE * count and not stirred:
        return [
            Problem(
                name, "frozen", f"the picture stands still for {still:,} of its {count:,} frames", remedy, "warning"
            )
        ]
    return []
