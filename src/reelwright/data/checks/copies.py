"""Which videos share footage: the same changes in the same places, for as long as both last.

Frames that change alike make two videos candidates, and line them up. Then the frames around those must agree too.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.neighbours import Hashes, Places, distance, near_pairs
from reelwright.media.signature import SPOT_UNIT, Signature, even_change
from reelwright.media.spots import LAG_SECONDS

Frames = NDArray[Any]
"""Records of the type `FRAME`."""
Mask = NDArray[np.bool_]

_MOST_INDEXED_FRAMES = 2_000_000
# Shares of differing bits. Unrelated frames differ in half.
_CANDIDATE, _SAME_CHANGE, _CLEAN_CHANGE, _EVEN_CHANGE = 0.19, 0.21, 0.1, 0.12
_SAME_LOOK, _SAME_COLOUR = 0.12, 0.3
_FEWEST_FRAMES, _LEAST_SECONDS, _MOST_FRAMES_COMPARED = 3, 0.3, 300
WHOLE_SHARE = 0.9
_BARE_LEVELS, _SAME_MEAN_LEVELS = 8, 2.5
_FARTHEST_REACH = 0.06 * SPOT_UNIT
_WAVES_ACROSS = 15


class Copy(NamedTuple):
    one: int
    other: int
    whole: bool
    mirrored: bool


class _Side(NamedTuple):
    """One of two videos that are compared."""

    frames: Frames
    fps: float
    bare: bool
    """Its picture is so plain that how it looks is mostly noise."""


def same_footage(videos: Sequence[Signature], rates: Sequence[float], sides: Places) -> Iterator[Copy]:
    """Yield enough pairs to join all that belong together, and for each video one with another side, if it has any."""
    frames = [video.frames for video in videos]
    bare = [np.ptp(video.scene[0]) <= _BARE_LEVELS for video in videos]
    found = set()
    for one, here, other, there, mirrored in _candidates(frames, sides):
        if (pair := (min(one, other), max(one, other))) in found:
            continue
        ours, theirs = (_Side(frames[place], rates[place], bare[place]) for place in (one, other))
        # A copy at another rate keeps the times, and one that was only relabelled keeps the frames.
        for pace in dict.fromkeys([rates[other] / rates[one], 1.0]):
            if share := _shared(ours, theirs, here, there, pace, mirrored):
                found.add(pair)
                yield Copy(one, other, share >= WHOLE_SHARE, mirrored)
                break


def _mirror(frames: Frames) -> Frames:
    turned = frames.copy()
    turned["look"] = frames["mirrored_look"]
    turned["change"] = frames["mirrored_change"]
    turned["spot"][:, ::2] = SPOT_UNIT - frames["spot"][:, ::2]
    return turned


def moves(frames: Frames) -> Mask:
    """A change of the light over the whole picture is the same in every video, so it does not count."""
    uneven = np.abs(distance(frames["change"], even_change()) - 0.5) < 0.5 - _EVEN_CHANGE
    return np.asarray(frames["change"].any(1) & uneven)


def _has_small_spot(frames: Frames) -> Mask:
    return np.asarray(frames["small"])


def _spot_hashes(frames: Frames) -> Hashes:
    """Return hashes that are near where the spots are: each bit is a stripe pattern across the picture."""
    rng = np.random.default_rng(0)
    waves = rng.normal(0, _WAVES_ACROSS / SPOT_UNIT, (4, 128)).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, 128).astype(np.float32)
    parts = np.array_split(frames["spot"], len(frames) // 2**16 + 1)
    return np.concatenate([np.packbits(np.cos(part @ waves + phases) > 0, axis=1) for part in parts]).view("<u8")


def _candidates(videos: Sequence[Frames], sides: Places) -> Iterator[tuple[int, int, int, int, bool]]:
    """Yield a video and its frame, another and its frame, and whether they are alike only in a mirror."""
    count = len(videos)
    step = max(1, -(-sum(map(len, videos)) // _MOST_INDEXED_FRAMES))
    mirrored = []
    for usable, hashes_of in ((moves, lambda frames: frames["change"]), (_has_small_spot, _spot_hashes)):
        indexed = [np.flatnonzero(usable(video))[::step] for video in videos]
        owners = np.repeat(np.arange(count), list(map(len, indexed)))
        numbers = np.concatenate(indexed)
        frames = np.concatenate([video[at].view("<u8") for video, at in zip(videos, indexed, strict=True)])
        frames = frames.view(videos[0].dtype)
        # The mirror image of each video takes part as a video of its own.
        hashes = np.concatenate([hashes_of(frames), hashes_of(_mirror(frames))])
        pairs = near_pairs(
            hashes, np.r_[owners, owners + count], np.r_[sides, sides], within=_CANDIDATE, orders=16, window=3, most=4
        )
        turned, places = np.divmod(np.stack(pairs, axis=1), max(1, len(frames)))
        for (here, there), (first, second) in zip(places.tolist(), turned.tolist(), strict=True):
            found = (int(owners[here]), int(numbers[here]), int(owners[there]), int(numbers[there]), first != second)
            if owners[here] == owners[there]:
                continue
            if first == second:
                yield found
            else:
                mirrored.append(found)
    yield from mirrored  # last, as the copy of a symmetric picture is a plain copy


def _shared(one: _Side, other: _Side, here: int, there: int, pace: float, mirrored: bool) -> float:
    """Return the share of the longer video that the two have in common, if they agree when lined up at these frames."""
    could = min(_frames_that_tell(one.frames), _frames_that_tell(other.frames) / pace)
    least = max(_FEWEST_FRAMES, min(_LEAST_SECONDS * one.fps, 0.8 * could))
    # Where the rates differ, a frame's partner may be half a frame early or late.
    slack = 0 if abs(other.fps / one.fps - 1) < 0.01 else 0.75 / min(one.fps, other.fps) / LAG_SECONDS
    for shift in (0, -1, 1):
        places = np.round(there + shift + (np.arange(len(one.frames)) - here) * pace).astype(np.int64)
        overlap = np.flatnonzero((places >= 0) & (places < len(other.frames)))
        nearby = overlap[np.abs(overlap - here) <= _MOST_FRAMES_COMPARED // 2]
        ours, theirs = one.frames[nearby], other.frames[places[nearby]]
        theirs = _mirror(theirs) if mirrored else theirs
        compared, same = _agreement(ours, theirs, slack)
        if same.sum() >= max(least, compared.sum() / 2):
            if not _look_alike(ours[same], theirs[same], one.bare and other.bare):
                return 0
            return len(overlap) / max(len(one.frames), len(other.frames) / pace)
        if not (ours["reach"].any() and theirs["reach"].any()):
            break  # Only spots are exact enough for a frame more or less to matter.
    return 0


def _frames_that_tell(frames: Frames) -> int:
    return int((frames["change"].any(1) | _has_small_spot(frames)).sum())


def _agreement(ours: Frames, theirs: Frames, slack: float) -> tuple[Mask, Mask]:
    """Return the frames in which both videos change, and those in which they change alike."""
    moving = moves(ours) & moves(theirs)
    alike = moving & (distance(ours["change"], theirs["change"]) <= _SAME_CHANGE)
    reach = np.maximum(ours["reach"], theirs["reach"])
    spotted = (ours["reach"] > 0) & (theirs["reach"] > 0) & (reach <= _FARTHEST_REACH)
    our_ends, their_ends = (frames["spot"].reshape(-1, 2, 2).astype(np.float32) for frames in (ours, theirs))
    distances = np.linalg.norm(our_ends[:, :, None] - their_ends[:, None], axis=-1)
    small = _has_small_spot(ours) & _has_small_spot(theirs)
    # Compression may wipe out one end of a speck's move.
    apart = np.where(small, distances.min((1, 2)), np.maximum(distances[:, 0, 0], distances[:, 1, 1]))
    travelled = np.linalg.norm(our_ends[:, 0] - our_ends[:, 1], axis=-1)
    together = apart <= reach + slack * travelled
    if spotted.sum() < (moving | small).sum() / 2:  # then those few are mostly the noise of compression
        spotted = small
    return moving | small, (alike | small) & (together | ~spotted)


def _look_alike(ours: Frames, theirs: Frames, bare: bool) -> bool:
    if not bare and distance(ours["look"], theirs["look"]).mean() > _SAME_LOOK:
        return False
    # Plain pictures, such as drawn ones, often move alike by chance. There a copy must have kept the very colours.
    apart = np.abs(ours["means"].mean(0) - theirs["means"].mean(0)).max()
    if apart > _SAME_MEAN_LEVELS and (ours["plain"] | theirs["plain"]).mean() > 0.5:
        return False
    coloured = (ours["colour_change"] != 0) & (theirs["colour_change"] != 0)
    if coloured.mean() <= 0.5 or distance(ours["change"], theirs["change"]).mean() > _CLEAN_CHANGE:
        return True  # Strong compression spoils the colours first.
    colours = np.bitwise_count(ours["colour_change"] ^ theirs["colour_change"])[coloured].mean() / 32
    return bool(colours <= _SAME_COLOUR)
