"""Computes the perceptual hashes that the checks need, while a video is decoded for packing."""

import functools
import zlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray
from PIL import Image

from reelwright.config.data import PackSettings
from reelwright.io.errors import Problem
from reelwright.io.spool import CHUNK_ROWS, Spool
from reelwright.media.black_or_frozen import FailureDetector
from reelwright.media.conversion import Converter, Geometry, Pixels, plane_to_ndarray
from reelwright.media.motion_spots import LAG_SECONDS, SpotFinder
from reelwright.media.video import Video

SCENE_SIDE = 16
FRAME = np.dtype(
    [
        ("look", "<u8", 1),  # hashes of the thumbnail, and of how it changes; 0 where nothing does
        ("change", "<u8", 2),
        ("mirrored_look", "<u8", 1),
        ("mirrored_change", "<u8", 2),
        ("colour_change", "<u4"),
        ("means", "u1", 3),  # of Y, U and V
        ("plain", "?"),  # the thumbnail has little detail
        ("spot", "<u2", 4),  # a Spot's ends and reach, as shares of SPOT_UNIT; the reach is 0 where there is none
        ("reach", "<u2"),
        ("small", "?"),
        ("still", "?"),  # true in a single picture, and in a frozen or black video
        ("checksum", "<u4"),
    ]
)
"""This record is kept for each frame."""
HASH_WORDS = FRAME.itemsize // 8
SPOT_UNIT = 2**16 - 1

_THUMBNAIL_SIDE = 32
_MAX_DOWNSCALE = 3
_NOISE_LEVELS = 1.5
_STRONG_COLOUR_LEVELS = 48
_LOW_DETAIL_LEVELS = 4.5
_SCENE_STRIDE = 6
_MAX_SCENES = 4096


@dataclass(frozen=True)
class Signature:
    hashes: NDArray[np.uint64]
    """The records of the frames, of shape (frames, HASH_WORDS)."""
    scene: Pixels
    """The median picture over time, in which what moves has vanished: Y, U and V, each SCENE_SIDE square."""

    @property
    def frames(self) -> NDArray[Any]:
        """The same hashes, viewed as one `FRAME` record for each frame."""
        return np.ascontiguousarray(self.hashes).view(FRAME)[:, 0]


def _yuv_planes(frame: VideoFrame) -> list[Pixels]:
    """Return the Y, U and V of a frame that was converted for a pack."""
    if frame.format.is_rgb:
        frame = frame.reformat(format="yuv444p", threads=1)
    return [plane_to_ndarray(plane) for plane in frame.planes]


def _thumbnail(plane: Pixels, side: int) -> Pixels:
    return np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))


class DetailConverter:
    """Gives a source's luma at a higher resolution than its pack, where the pack's would lose a tiny object."""

    def __init__(self, name: str, geometry: Geometry, settings: PackSettings) -> None:
        side = min(geometry.within(name, settings.region).shown_size) // _MAX_DOWNSCALE
        detailed = replace(settings, short_side=side, lossless=False) if side > settings.short_side else None
        self._convert = detailed and Converter.for_pack(name, geometry, detailed)

    def lazy_luma(self, decoded: VideoFrame) -> Callable[[], Pixels | None]:
        """Return a function that gives this frame's luma, and converts it at most once."""
        convert = self._convert
        return functools.cache(lambda: _yuv_planes(convert(decoded))[0].copy() if convert else None)


class SignatureBuilder:
    """Builds the signature of one clip from its frames, one at a time."""

    def __init__(self) -> None:
        self._thumbnails = Spool(np.uint8, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
        self._colours = Spool(np.uint8, 2, SCENE_SIDE, SCENE_SIDE)
        self._spots = Spool(np.float64, 6)
        self._checksums = array("I")
        self._scenes: list[Pixels] = []
        self._scene_stride = _SCENE_STRIDE
        self._finder = SpotFinder()
        self._failure = FailureDetector()

    def update(
        self, frame: VideoFrame, seconds: float, detailed_luma: Callable[[], Pixels | None] = lambda: None
    ) -> None:
        """Add a frame. `detailed_luma` gives its luma at a larger size, if the source has much more detail."""
        luma, *chroma = _yuv_planes(frame)
        luma = luma.copy()
        colours = np.stack([_thumbnail(plane, SCENE_SIDE) for plane in chroma])
        if len(self._thumbnails) % self._scene_stride == 0:
            self._scenes.append(np.stack([_thumbnail(luma, SCENE_SIDE), *colours]))
            if len(self._scenes) == _MAX_SCENES:
                del self._scenes[1::2]
                self._scene_stride *= 2
        thumbnail = _thumbnail(luma, _THUMBNAIL_SIDE)
        spot, best_luma = self._finder.update(luma, seconds, detailed_luma)
        self._failure.update(thumbnail, best_luma, spot)
        self._thumbnails.append(thumbnail)
        self._colours.append(colours)
        self._spots.append((*spot.ends, spot.reach, spot.small) if spot else (0,) * 6)
        self._checksums.append(zlib.crc32(colours.data, zlib.crc32(best_luma.data)))

    def finish(self, name: str, seconds: NDArray[np.float64]) -> tuple[Signature, list[Problem]]:
        problems = self._failure.problems(name, self._thumbnails)
        later = _later_frames(seconds)
        frames = np.zeros(len(later), FRAME)
        for start in range(0, len(frames), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            self._describe(frames[chunk], start + np.arange(len(later[chunk])), later[chunk])
        frames["still"] = bool(problems) or len(frames) == 1
        frames["checksum"] = self._checksums
        scene = np.median(self._scenes, axis=0).astype(np.uint8)
        return Signature(frames.view("<u8").reshape(-1, HASH_WORDS), scene), problems

    def _describe(self, frames: NDArray[Any], numbers: NDArray[np.intp], later: NDArray[np.intp]) -> None:
        """Fill in the records of the frames with these numbers, each of which is compared with a later one."""
        _hash_luma(frames, self._thumbnails.take(numbers).astype(np.float32), self._thumbnails.take(later))
        _hash_chroma(frames, self._colours.take(numbers).astype(np.float32), self._colours.take(later))
        spots = self._spots.take(later)
        spots[later == numbers] = 0
        frames["spot"] = np.round(spots[:, :4] * SPOT_UNIT)
        frames["reach"] = np.ceil(np.minimum(spots[:, 4], 1) * SPOT_UNIT)
        frames["small"] = spots[:, 5]


def compute_signature(video: Video, settings: PackSettings) -> tuple[Signature, list[Problem]]:
    """Decode a video at the size that these settings give it, and return its signature and its warnings."""
    builder = SignatureBuilder()
    for seconds, frame in zip(video.timestamps, video.planar(range(len(video)), settings), strict=True):
        builder.update(frame, seconds)
    return builder.finish(video.name, video.timestamps)


def _later_frames(seconds: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return for each frame the one with which it is compared. Near the end that is itself."""
    later = np.searchsorted((seconds[1:] + seconds[:-1]) / 2, seconds + LAG_SECONDS + 1e-4)
    return np.where(seconds + LAG_SECONDS > seconds[-1] + 0.02, np.arange(len(seconds)), later)


def _hash_luma(frames: NDArray[Any], luma: NDArray[np.float32], later: Pixels) -> None:
    centred = luma - luma.mean((1, 2), keepdims=True)
    change = _above_noise(later - luma, _NOISE_LEVELS)
    frames["look"] = angle_hashes(centred, 1)
    frames["change"] = angle_hashes(change, 2)
    frames["mirrored_look"] = angle_hashes(centred[..., ::-1], 1)
    frames["mirrored_change"] = angle_hashes(change[..., ::-1], 2)
    frames["means"][:, 0] = luma.mean((1, 2)).round()
    detail = [np.abs(np.diff(luma, axis=axis)).mean((1, 2)) for axis in (1, 2)]
    frames["plain"] = np.minimum(*detail) <= _LOW_DETAIL_LEVELS


def _hash_chroma(frames: NDArray[Any], chroma: NDArray[np.float32], later: Pixels) -> None:
    recoloured = later - chroma
    peaks = np.abs(recoloured).max((1, 2, 3), keepdims=True)
    # Compression keeps colour poorly, so only a strong change of it counts.
    recoloured = np.where(peaks >= _STRONG_COLOUR_LEVELS, _above_noise(recoloured, peaks / 4), 0)
    folded = recoloured + recoloured[..., ::-1]  # so that a mirrored copy has the same hash
    frames["colour_change"] = angle_hashes(folded, 1)[:, 0].astype(np.uint32)
    frames["means"][:, 1:] = chroma.mean((2, 3)).round()


def _above_noise(values: NDArray[Any], levels: float | NDArray[Any]) -> NDArray[Any]:
    return np.sign(values) * np.sqrt(np.maximum(np.abs(values) - levels, 0))


@functools.cache
def uniform_change_hash() -> NDArray[np.uint64]:
    """Return the hash of a change that brightens the whole picture alike."""
    return angle_hashes(np.ones((1, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE), np.float32), 2)


def angle_hashes(vectors: NDArray[Any], words: int) -> NDArray[np.uint64]:
    """Compute Charikar's SimHash: the share of bits in which two hashes differ is about their angle over pi."""
    flat = vectors.reshape(len(vectors), -1)
    return np.packbits(flat @ _hyperplanes(flat.shape[1], 64 * words) > 0, axis=1).view("<u8")


@functools.cache
def _hyperplanes(width: int, count: int) -> NDArray[np.float32]:
    """Return the fixed hyperplanes on which stored hashes depend. NumPy promises that RandomState never changes."""
    return np.random.RandomState(0).standard_normal((width, count)).astype(np.float32)
