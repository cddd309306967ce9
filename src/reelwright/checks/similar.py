"""Which videos are the same file, show the same footage, or show the same fixed scene.

How frames look cannot tell the last two apart, since every frame of a fixed camera looks alike. How they change can.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelwright.checks.neighbours import distance, near_pairs
from reelwright.checks.scenes import same_scenes
from reelwright.media.signature import Signature

_MOST_INDEXED_FRAMES = 2_000_000
# Shares of differing bits. Unrelated frames differ in half.
_CANDIDATE, _SAME_CHANGE, _SAME_LOOK = 0.19, 0.21, 0.12
_FEWEST_FRAMES, _LEAST_SECONDS, _MOST_FRAMES_COMPARED = 3, 0.3, 300
_WHOLE_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class Match:
    one: int
    other: int
    same_file: bool
    whole: bool
    """Neither has much that the other lacks."""


@dataclass(frozen=True)
class Similarity:
    footage: list[Match]
    scenes: list[tuple[int, int]]
    """Both link enough pairs to join all that belong together, which need not be every pair."""


def find_similar(
    signatures: Sequence[Signature | None], rates: Sequence[float], digests: Sequence[str], sides: Sequence[Hashable]
) -> Similarity:
    """`sides` are the splits: a match between two is never crowded out by matches within one."""
    first: dict[str, int] = {}
    first_on_side: dict[tuple[str, Hashable], int] = {}
    matches = []
    for row, (digest, side) in enumerate(zip(digests, sides, strict=True)):
        earlier = {first.setdefault(digest, row), first_on_side.setdefault((digest, side), row)} - {row}
        matches += [Match(other, row, same_file=True, whole=True) for other in sorted(earlier)]
    seen = {row: signature for row in first_on_side.values() if (signature := signatures[row]) is not None}
    if len(seen) < 2:
        return Similarity(matches, [])
    rows, videos = list(seen), list(seen.values())
    numbers = np.unique([str(sides[row]) for row in rows], return_inverse=True)[1]
    found = list(_same_footage(videos, [rates[row] for row in rows], numbers))
    scenes = []
    for one, other, identical in same_scenes(np.stack([video.scene for video in videos]), numbers):
        scenes.append((rows[one], rows[other]))
        if identical and not (videos[one].hashes[:, 1:].any() or videos[other].hashes[:, 1:].any()):
            found.append((one, other, True))  # one still picture, twice
    matches += [Match(rows[a], rows[b], False, whole) for a, b, whole in found if digests[rows[a]] != digests[rows[b]]]
    return Similarity(matches, scenes)


def _same_footage(
    videos: Sequence[Signature], rates: Sequence[float], sides: NDArray[np.int64]
) -> Iterator[tuple[int, int, bool]]:
    step = max(1, -(-sum(len(video.hashes) for video in videos) // _MOST_INDEXED_FRAMES))
    indexed = [np.flatnonzero(video.hashes[:, 1:].any(1))[::step] for video in videos]
    owners, frames = np.repeat(np.arange(len(videos)), list(map(len, indexed))), np.concatenate(indexed)
    changes = np.concatenate([video.hashes[at, 1:] for video, at in zip(videos, indexed, strict=True)])
    for here, there in zip(
        *near_pairs(changes, owners, sides, within=_CANDIDATE, orders=16, window=3, most=4), strict=True
    ):
        one, other = int(owners[here]), int(owners[there])
        # A copy at another rate keeps the times, and one that was only relabelled keeps the frames.
        for pace in dict.fromkeys([rates[other] / rates[one], 1.0]):
            if share := _shared(videos[one], videos[other], frames[here], frames[there], pace, rates[one]):
                yield one, other, share >= _WHOLE_SHARE
                break


def _shared(one: Signature, other: Signature, here: int, there: int, pace: float, fps: float) -> float:
    """The share of the longer video that the two have in common, if they agree when these frames are lined up."""
    places = np.round(there + (np.arange(len(one.hashes)) - here) * pace).astype(np.int64)
    overlap = np.flatnonzero((places >= 0) & (places < len(other.hashes)))
    nearby = overlap[np.abs(overlap - here) <= _MOST_FRAMES_COMPARED // 2]
    ours, theirs = one.hashes[nearby], other.hashes[places[nearby]]
    moving = ours[:, 1:].any(1) & theirs[:, 1:].any(1)
    same = moving & (distance(ours[:, 1:], theirs[:, 1:]) <= _SAME_CHANGE)
    could = min(one.hashes[:, 1:].any(1).sum(), other.hashes[:, 1:].any(1).sum() / pace)
    if same.sum() < max(_FEWEST_FRAMES, moving.sum() / 2, min(_LEAST_SECONDS * fps, 0.8 * could)):
        return 0
    if distance(ours[same, :1], theirs[same, :1]).mean() > _SAME_LOOK:
        return 0
    return len(overlap) / max(len(one.hashes), len(other.hashes) / pace)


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
    pairs = (sorted((match.one, match.other)) for match in found.footage)
    return {one: other - len(new) for one, other in pairs if one < len(new) <= other}
