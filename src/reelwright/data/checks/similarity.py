"""Finds the videos that are the same file, show the same footage, or show the same fixed scene.

How frames look cannot tell the last two apart, since every frame of a fixed camera looks alike. How they change can.
"""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reelwright.data.checks.duplicates import MIN_WHOLE_SHARE, Match, find_copies
from reelwright.data.checks.low_motion_duplicates import faint_overlap
from reelwright.data.checks.scenes import find_same_scenes
from reelwright.media.signature import Signature

_SAME_PICTURE_LEVELS = 6


@dataclass(frozen=True)
class Similarity:
    """Holds enough pairs to join all the videos that belong together, which need not be every pair."""

    duplicates: list[Match]
    scenes: list[tuple[int, int]]


def find_similar(
    signatures: Sequence[Signature | None],
    rates: Sequence[float],
    digests: Sequence[Hashable],
    sides: Sequence[Hashable],
) -> Similarity:
    """Compare the videos. `sides` are the splits: a match between two is never crowded out by matches within one."""
    matches = [Match(first, second, same_file=True, whole=True) for first, second in _equal_pairs(digests, sides)]
    first_on_side: dict[tuple[Hashable, Hashable], int] = {}
    for row, key in enumerate(zip(digests, sides, strict=True)):
        first_on_side.setdefault(key, row)
    seen = {row: signature for row in first_on_side.values() if (signature := signatures[row]) is not None}
    if len(seen) < 2:
        return Similarity(matches, [])
    rows = list(seen)
    videos = list(seen.values())
    side_numbers = np.unique([str(sides[row]) for row in rows], return_inverse=True)[1]
    remuxed = _equal_pairs(list(map(_pixel_digest, videos)), side_numbers.tolist())
    found = [Match(first, second, whole=True) for first, second in remuxed]
    found += find_copies(videos, [rates[row] for row in rows], side_numbers)
    scenes = []
    for first, second in find_same_scenes(np.stack([video.scene for video in videos]), side_numbers):
        scenes.append((rows[first], rows[second]))
        if _is_same_still_picture(videos[first], videos[second]):
            found.append(Match(first, second, whole=True))
        elif share := faint_overlap(videos[first], videos[second]):
            found.append(Match(first, second, whole=share >= MIN_WHOLE_SHARE))
    copies: dict[frozenset[int], Match] = {}
    for first, second, whole, mirrored, _ in found:
        if digests[rows[first]] != digests[rows[second]]:
            copies.setdefault(frozenset((first, second)), Match(rows[first], rows[second], whole, mirrored))
    return Similarity([*matches, *copies.values()], scenes)


def match_known_videos(
    new: Sequence[Signature | None],
    new_rates: Sequence[float],
    known: Sequence[Signature | None],
    known_rates: Sequence[float],
) -> dict[int, int]:
    """Map the index of each new video that shares footage with a known one to the index of that one."""
    count = len(new) + len(known)
    sides = [row < len(new) for row in range(count)]
    found = find_similar([*new, *known], [*new_rates, *known_rates], range(count), sides)
    pairs = (sorted((match.first, match.second)) for match in found.duplicates)
    return {first: second - len(new) for first, second in pairs if first < len(new) <= second}


def _equal_pairs(values: Sequence[Hashable], sides: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Yield each row with the first on each side that has its value. None equals nothing."""
    firsts: dict[Hashable, dict[Hashable, int]] = {}
    for row, (value, side) in enumerate(zip(values, sides, strict=True)):
        if value is not None:
            firsts.setdefault(value, {}).setdefault(side, row)
    for row, (value, side) in enumerate(zip(values, sides, strict=True)):
        for first in firsts.get(value, {}).values():
            if first < row or firsts[value][side] != row:
                yield min(first, row), max(first, row)


def _pixel_digest(video: Signature) -> bytes | None:
    """Return what videos with the very same pixels share, however little moves in them."""
    checksums = video.frames["checksum"]
    return hashlib.sha256(checksums.tobytes()).digest() if checksums.any() else None


def find_pauses(signatures: Sequence[Signature | None], recordings: Sequence[str]) -> set[int]:
    """Return the indices of the motionless clips of recordings in whose other clips something moves.

    The pauses of a drawn or screen recording are the same picture in every take, so they are no sign of a copy.
    """
    still = {index for index, signature in enumerate(signatures) if signature is not None and _is_motionless(signature)}
    with_motion = {recording for index, recording in enumerate(recordings) if index not in still}
    return {index for index in still if recordings[index] in with_motion}


def _is_motionless(video: Signature) -> bool:
    return bool(video.frames["still"].all() and not video.frames["change"].any())


def _is_same_still_picture(first: Signature, second: Signature) -> bool:
    """Return whether both are one still picture. Two quiet clips of a scene are not, if either moves at all."""
    if not (_is_motionless(first) and _is_motionless(second)):
        return False
    return bool(np.abs(first.scene.astype(np.int16) - second.scene).max() <= _SAME_PICTURE_LEVELS)
