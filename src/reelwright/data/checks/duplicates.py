"""Finds the videos that share footage: the same changes in the same places, for as long as both last.

Frames that change alike make two videos candidates, and line them up. Then the frames around those must agree too.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.groups import BoolArray, IndexArray
from reelwright.data.checks.neighbours import Hashes, hamming_distance, near_pairs
from reelwright.media.motion_spots import LAG_SECONDS
from reelwright.media.signature import SPOT_UNIT, Signature, uniform_change_hash

FrameRecords = NDArray[Any]
"""These are records of the type `FRAME`."""

_MAX_INDEXED_FRAMES = 2_000_000
# These are shares of differing bits. Unrelated frames differ in half.
_CANDIDATE = 0.19
_SAME_CHANGE = 0.21
_CLEAN_CHANGE = 0.1
_EVEN_CHANGE = 0.12
_SAME_LOOK = 0.12
_SAME_COLOUR = 0.3

_MIN_FRAMES = 3
_MIN_SECONDS = 0.3
_MAX_FRAMES_COMPARED = 300
MIN_WHOLE_SHARE = 0.9
_FLAT_LEVELS = 8
_SAME_MEAN_LEVELS = 2.5
_MAX_REACH = 0.06 * SPOT_UNIT
_WAVES_ACROSS = 15


class Match(NamedTuple):
    """Pairs two videos, by their indices, that show the same footage."""

    first: int
    second: int
    whole: bool
    """This is true if neither has much that the other lacks."""
    mirrored: bool = False
    same_file: bool = False


class _Video(NamedTuple):
    """Holds one of two videos that are compared."""

    frames: FrameRecords
    fps: float
    flat: bool
    """This is true if its picture has so little contrast that its look is mostly noise."""


def find_copies(videos: Sequence[Signature], rates: Sequence[float], sides: IndexArray) -> Iterator[Match]:
    """Yield enough pairs to join all that belong together, and for each video one with another side, if it has any."""
    frames = [video.frames for video in videos]
    flat = [np.ptp(video.scene[0]) <= _FLAT_LEVELS for video in videos]
    found = set()
    for first, first_frame, second, second_frame, mirrored in _candidates(frames, sides):
        pair = (min(first, second), max(first, second))
        if pair in found:
            continue
        a, b = (_Video(frames[index], rates[index], flat[index]) for index in (first, second))
        # A copy at another rate keeps the times, and one that was only relabelled keeps the frames.
        for rate_ratio in dict.fromkeys([rates[second] / rates[first], 1.0]):
            if share := _overlap_share(a, b, first_frame, second_frame, rate_ratio, mirrored):
                found.add(pair)
                yield Match(first, second, share >= MIN_WHOLE_SHARE, mirrored)
                break


def _mirror(frames: FrameRecords) -> FrameRecords:
    flipped = frames.copy()
    flipped["look"] = frames["mirrored_look"]
    flipped["change"] = frames["mirrored_change"]
    flipped["spot"][:, ::2] = SPOT_UNIT - frames["spot"][:, ::2]
    return flipped


def has_motion(frames: FrameRecords) -> BoolArray:
    """Return which frames change. A change of light over the whole picture is alike in every video, and is ignored."""
    uneven = np.abs(hamming_distance(frames["change"], uniform_change_hash()) - 0.5) < 0.5 - _EVEN_CHANGE
    return np.asarray(frames["change"].any(1) & uneven)


def _has_small_spot(frames: FrameRecords) -> BoolArray:
    return np.asarray(frames["small"])


def _spot_hashes(frames: FrameRecords) -> Hashes:
    """Return hashes that are near where the spots are: each bit is a stripe pattern across the picture."""
    rng = np.random.default_rng(0)
    waves = rng.normal(0, _WAVES_ACROSS / SPOT_UNIT, (4, 128)).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, 128).astype(np.float32)
    parts = np.array_split(frames["spot"], len(frames) // 2**16 + 1)
    return np.concatenate([np.packbits(np.cos(part @ waves + phases) > 0, axis=1) for part in parts]).view("<u8")


def _candidates(videos: Sequence[FrameRecords], sides: IndexArray) -> Iterator[tuple[int, int, int, int, bool]]:
    """Yield a video and its frame, another and its frame, and whether they are alike only in a mirror."""
    count = len(videos)
    step = max(1, -(-sum(map(len, videos)) // _MAX_INDEXED_FRAMES))
    mirrored = []
    for usable, hash_frames in ((has_motion, lambda frames: frames["change"]), (_has_small_spot, _spot_hashes)):
        indexed = [np.flatnonzero(usable(video))[::step] for video in videos]
        owners = np.repeat(np.arange(count), list(map(len, indexed)))
        numbers = np.concatenate(indexed)
        frames = np.concatenate([video[at].view("<u8") for video, at in zip(videos, indexed, strict=True)])
        frames = frames.view(videos[0].dtype)
        # The mirror image of each video takes part as a video of its own.
        hashes = np.concatenate([hash_frames(frames), hash_frames(_mirror(frames))])
        pairs = near_pairs(
            hashes, np.r_[owners, owners + count], np.r_[sides, sides], radius=_CANDIDATE, passes=16, window=3, top_k=4
        )
        flipped, indices = np.divmod(np.stack(pairs, axis=1), max(1, len(frames)))
        for (a, b), (a_flipped, b_flipped) in zip(indices.tolist(), flipped.tolist(), strict=True):
            if owners[a] == owners[b]:
                continue
            found = (int(owners[a]), int(numbers[a]), int(owners[b]), int(numbers[b]), a_flipped != b_flipped)
            if a_flipped == b_flipped:
                yield found
            else:
                mirrored.append(found)
    yield from mirrored  # last, as the copy of a symmetric picture is a plain copy


def _overlap_share(
    first: _Video, second: _Video, first_frame: int, second_frame: int, rate_ratio: float, mirrored: bool
) -> float:
    """Return the share of the longer video that the two have in common, if they agree when lined up at these frames."""
    available = min(_count_informative(first.frames), _count_informative(second.frames) / rate_ratio)
    min_agreeing = max(_MIN_FRAMES, min(_MIN_SECONDS * first.fps, 0.8 * available))
    # Where the rates differ, a frame's partner may be half a frame early or late.
    tolerance = 0 if abs(second.fps / first.fps - 1) < 0.01 else 0.75 / min(first.fps, second.fps) / LAG_SECONDS
    offsets = (np.arange(len(first.frames)) - first_frame) * rate_ratio
    for shift in (0, -1, 1):
        indices = np.round(second_frame + shift + offsets).astype(np.int64)
        overlap = np.flatnonzero((indices >= 0) & (indices < len(second.frames)))
        nearby = overlap[np.abs(overlap - first_frame) <= _MAX_FRAMES_COMPARED // 2]
        a = first.frames[nearby]
        b = second.frames[indices[nearby]]
        b = _mirror(b) if mirrored else b
        compared, same = _agreement(a, b, tolerance)
        if same.sum() >= max(min_agreeing, compared.sum() / 2):
            if not _look_alike(a[same], b[same], first.flat and second.flat):
                return 0
            return len(overlap) / max(len(first.frames), len(second.frames) / rate_ratio)
        if not (a["reach"].any() and b["reach"].any()):
            break  # Only spots are exact enough for a frame more or less to matter.
    return 0


def _count_informative(frames: FrameRecords) -> int:
    return int((frames["change"].any(1) | _has_small_spot(frames)).sum())


def _agreement(a: FrameRecords, b: FrameRecords, tolerance: float) -> tuple[BoolArray, BoolArray]:
    """Return the frames in which both videos change, and those in which they change alike."""
    moving = has_motion(a) & has_motion(b)
    alike = moving & (hamming_distance(a["change"], b["change"]) <= _SAME_CHANGE)
    reach = np.maximum(a["reach"], b["reach"])
    spotted = (a["reach"] > 0) & (b["reach"] > 0) & (reach <= _MAX_REACH)
    a_ends, b_ends = (frames["spot"].reshape(-1, 2, 2).astype(np.float32) for frames in (a, b))
    distances = np.linalg.norm(a_ends[:, :, None] - b_ends[:, None], axis=-1)
    small = _has_small_spot(a) & _has_small_spot(b)
    # Compression may wipe out one end of a speck's move.
    apart = np.where(small, distances.min((1, 2)), np.maximum(distances[:, 0, 0], distances[:, 1, 1]))
    travelled = np.linalg.norm(a_ends[:, 0] - a_ends[:, 1], axis=-1)
    together = apart <= reach + tolerance * travelled
    if spotted.sum() < (moving | small).sum() / 2:  # then those few are mostly the noise of compression
        spotted = small
    return moving | small, (alike | small) & (together | ~spotted)


def _look_alike(a: FrameRecords, b: FrameRecords, flat: bool) -> bool:
    if not flat and hamming_distance(a["look"], b["look"]).mean() > _SAME_LOOK:
        return False
    # Plain pictures, such as drawn ones, often move alike by chance. There a copy must have kept the very colours.
    apart = np.abs(a["means"].mean(0) - b["means"].mean(0)).max()
    if apart > _SAME_MEAN_LEVELS and (a["plain"] | b["plain"]).mean() > 0.5:
        return False
    coloured = (a["colour_change"] != 0) & (b["colour_change"] != 0)
    if coloured.mean() <= 0.5 or hamming_distance(a["change"], b["change"]).mean() > _CLEAN_CHANGE:
        return True  # Strong compression spoils the colours first.
    colours = np.bitwise_count(a["colour_change"] ^ b["colour_change"])[coloured].mean() / 32
    return bool(colours <= _SAME_COLOUR)
