"""Finds copies of quiet footage, such as of someone who sits, which changes hardly more than compression does.

No single frame of such a copy agrees well with its original. Yet at the right offset most frames agree a little, and at
no other. Light that blinks, a clock or the keyframes of a camera agree at many offsets.
"""

import numpy as np

from reelwright.data.checks.duplicates import FrameRecords, has_motion
from reelwright.data.checks.neighbours import hamming_distance
from reelwright.media.signature import Signature

_SAME_SCENE_LEVELS = 3
_MIN_FRAMES = 16
_MAX_FRAMES = 300
_MAX_FRAMES_SEARCHED = 5000
_MIN_LAPSES = 2
_MIN_AGREEMENT = 0.11
"""Frames must agree in this share of bits more than unrelated ones do."""
_MIN_STRENGTH = 0.7
"""That share, times the square root of the number of frames, must reach this."""
_PEAK_FRAMES = 8
_MIN_PEAK_RATIO = 2.5


def faint_overlap(first: Signature, second: Signature) -> float:
    """Return the share of the longer video that the two have in common."""
    if np.abs(first.scene.astype(np.int16) - second.scene).max() > _SAME_SCENE_LEVELS:
        return 0
    short, long = sorted((first.frames, second.frames), key=len)
    part = short[:_MAX_FRAMES]
    searched = long[:_MAX_FRAMES_SEARCHED]
    if not (_is_faint(part) and _is_faint(searched)):
        return 0
    part_frames = np.flatnonzero(has_motion(part))
    searched_frames = np.flatnonzero(has_motion(searched))
    agreement = 0.5 - hamming_distance(part["change"][part_frames, None], searched["change"][searched_frames])
    offsets = (searched_frames - part_frames[:, None] + len(part)).ravel()
    counts = np.bincount(offsets)
    sums = np.bincount(offsets, agreement.ravel())
    strength = sums / np.sqrt(np.maximum(counts, 1))
    best = int(strength.argmax())
    runner_up = strength[np.abs(np.arange(len(strength)) - best) > _PEAK_FRAMES].max(initial=0)
    if counts[best] < _MIN_FRAMES or sums[best] < _MIN_AGREEMENT * counts[best]:
        return 0
    if strength[best] < max(_MIN_STRENGTH, _MIN_PEAK_RATIO * runner_up):
        return 0
    offset = best - len(part)
    return (min(offset + len(short), len(long)) - max(offset, 0)) / len(long)


def _is_faint(frames: FrameRecords) -> bool:
    """Return whether the change keeps sinking into the noise. Clear motions on nearby paths also agree a little."""
    moving = has_motion(frames)
    lapses = np.count_nonzero(moving[1:] & ~moving[:-1])
    return bool(lapses >= _MIN_LAPSES and moving.sum() >= _MIN_FRAMES and frames["plain"].mean() < 0.5)
