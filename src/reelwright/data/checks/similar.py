"""Which videos are the same file, show the same footage, or show the same fixed scene.

How frames look cannot tell the last two apart, since every frame of a fixed camera looks alike. How they change can.
"""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reelwright.data.checks.copies import WHOLE_SHARE, Copy, same_footage
from reelwright.data.checks.faint import faintly_shared
from reelwright.data.checks.scenes import same_scenes
from reelwright.media.signature import Signature

_SAME_PICTURE_LEVELS = 6


@dataclass(frozen=True, slots=True)
class Match:
    one: int
    other: int
    same_file: bool
    whole: bool
    """Neither has much that the other lacks."""
    mirrored: bool = False


@dataclass(frozen=True)
class Similarity:
    duplicates: list[Match]
    scenes: list[tuple[int, int]]
    """Both link enough pairs to join all that belong together, which need not be every pair."""


def find_similar(
    signatures: Sequence[Signature | None], rates: Sequence[float], digests: Sequence[str], sides: Sequence[Hashable]
) -> Similarity:
    """`sides` are the splits: a match between two is never crowded out by matches within one."""
    matches = [Match(one, other, same_file=True, whole=True) for one, other in _equal(digests, sides)]
    first_on_side: dict[tuple[str, Hashable], int] = {}
    for row, key in enumerate(zip(digests, sides, strict=True)):
        first_on_side.setdefault(key, row)
    seen = {row: signature for row in first_on_side.values() if (signature := signatures[row]) is not None}
    if len(seen) < 2:
        return Similarity(matches, [])
    rows, videos = list(seen), list(seen.values())
    numbers = np.unique([str(sides[row]) for row in rows], return_inverse=True)[1]
    remuxed = _equal(list(map(_pixel_digest, videos)), numbers.tolist())
    found = [Copy(one, other, whole=True, mirrored=False) for one, other in remuxed]
    found += same_footage(videos, [rates[row] for row in rows], numbers)
    scenes = []
    for one, other in same_scenes(np.stack([video.scene for video in videos]), numbers):
        scenes.append((rows[one], rows[other]))
        if _one_still_picture(videos[one], videos[other]):
            found.append(Copy(one, other, whole=True, mirrored=False))
        elif share := faintly_shared(videos[one], videos[other]):
            found.append(Copy(one, other, whole=share >= WHOLE_SHARE, mirrored=False))
    copies: dict[tuple[int, ...], Match] = {}
    for one, other, whole, mirrored in found:
        if digests[rows[one]] != digests[rows[other]]:
            copies.setdefault(tuple(sorted((one, other))), Match(rows[one], rows[other], False, whole, mirrored))
    return Similarity([*matches, *copies.values()], scenes)


def copies_among(
    new: Sequence[Signature | None],
    new_rates: Sequence[float],
    known: Sequence[Signature | None],
    known_rates: Sequence[float],
) -> dict[int, int]:
    """For each new video that shares footage with a known one, return the place of that one."""
    count = len(new) + len(known)
    sides = [row < len(new) for row in range(count)]
    found = find_similar([*new, *known], [*new_rates, *known_rates], list(map(str, range(count))), sides)
    pairs = (sorted((match.one, match.other)) for match in found.duplicates)
    return {one: other - len(new) for one, other in pairs if one < len(new) <= other}


def _equal(values: Sequence[Hashable], sides: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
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


def pauses(signatures: Sequence[Signature | None], recordings: Sequence[str]) -> set[int]:
    """Return the places of the motionless clips of recordings in whose other clips something moves.

    The pauses of a drawn or screen recording are the same picture in every take, so they are no sign of a copy.
    """
    still = {place for place, one in enumerate(signatures) if one is not None and _is_motionless(one)}
    lively = {recording for place, recording in enumerate(recordings) if place not in still}
    return {place for place in still if recordings[place] in lively}


def _is_motionless(video: Signature) -> bool:
    return bool(video.frames["still"].all() and not video.frames["change"].any())


def _one_still_picture(one: Signature, other: Signature) -> bool:
    """Two quiet clips of one scene are not that, as long as either shows a sign of life."""
    if not (_is_motionless(one) and _is_motionless(other)):
        return False
    return bool(np.abs(one.scene.astype(np.int16) - other.scene).max() <= _SAME_PICTURE_LEVELS)
