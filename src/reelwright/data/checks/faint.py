"""Copies of quiet footage, such as of someone who sits, whose changes are hardly stronger than those of compression.

No single frame of such a copy agrees well with its original. Yet at the right offset most frames agree a little, and at
no other. Light that blinks, a clock or the keyframes of a camera agree at many offsets.
"""

import numpy as np

from reelwright.data.checks.copies import Frames, moves
from reelwright.data.checks.neighbours import distance
from reelwright.media.signature import Signature

_SAME_SCENE_LEVELS = 3
_FEWEST_FRAMES, _MOST_FRAMES, _MOST_FRAMES_SEARCHED = 16, 300, 5000
_FEWEST_LAPSES = 2
_LEAST_AGREEMENT = 0.11
"""The share of bits by which frames agree more than unrelated ones do."""
_LEAST_STRENGTH = 0.7
"""That share, times the root of the number of frames."""
_PEAK_FRAMES, _TIMES_THE_RIVAL = 8, 2.5


def faintly_shared(one: Signature, other: Signature) -> float:
    """Return the share of the longer video that the two have in common."""
    if np.abs(one.scene.astype(np.int16) - other.scene).max() > _SAME_SCENE_LEVELS:
        return 0
    short, long = sorted((one.frames, other.frames), key=len)
    part, searched = short[:_MOST_FRAMES], long[:_MOST_FRAMES_SEARCHED]
    if not (_is_faint(part) and _is_faint(searched)):
        return 0
    ours, theirs = np.flatnonzero(moves(part)), np.flatnonzero(moves(searched))
    agreement = 0.5 - distance(part["change"][ours, None], searched["change"][theirs])
    places = (theirs - ours[:, None] + len(part)).ravel()
    counts, sums = np.bincount(places), np.bincount(places, agreement.ravel())
    strength = sums / np.sqrt(np.maximum(counts, 1))
    best = int(strength.argmax())
    rival = strength[np.abs(np.arange(len(strength)) - best) > _PEAK_FRAMES].max(initial=0)
    if counts[best] < _FEWEST_FRAMES or sums[best] < _LEAST_AGREEMENT * counts[best]:
        return 0
    if strength[best] < max(_LEAST_STRENGTH, _TIMES_THE_RIVAL * rival):
        return 0
    offset = best - len(part)
    return (min(offset + len(short), len(long)) - max(offset, 0)) / len(long)


def _is_faint(frames: Frames) -> bool:
    """Return whether the change keeps sinking into the noise. Clear motions on nearby paths also agree a little."""
    moving = moves(frames)
    lapses = np.count_nonzero(moving[1:] & ~moving[:-1])
    return bool(lapses >= _FEWEST_LAPSES and moving.sum() >= _FEWEST_FRAMES and frames["plain"].mean() < 0.5)
