"""Completes the signatures of packs before version 3, which hold only a frame's first three words.

The rest is read from the packed frames. They also show whether a video that was noted as frozen or black is that.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from reelwright.io.errors import Problem, VideoError
from reelwright.io.progress import warn
from reelwright.media.failed_recording import FAILURE_CODES
from reelwright.media.signature import HASH_WORDS, Signature, signature_of

if TYPE_CHECKING:
    from reelwright.data.packs.reader import Pack

MOST_FRAMES_READ = 200_000


def completed(pack: "Pack", stored: Sequence[Signature | None]) -> Iterator[Signature | None]:
    frames = sum(len(one.hashes) for one in stored if one is not None and one.hashes.shape[1] < HASH_WORDS)
    if frames > MOST_FRAMES_READ:
        warn(
            f"{pack.name}: is a large pack of an earlier version, so mirrored copies are not found in it, nor copies "
            "in which only something very small moves. Pack the originals again to find them."
        )
    for row, signature in enumerate(stored):
        if signature is None or (words := signature.hashes.shape[1]) == HASH_WORDS:
            yield signature
            continue
        hashes = np.zeros((len(signature.hashes), HASH_WORDS), np.uint64)
        if frames <= MOST_FRAMES_READ and (watched := _watched(pack, row)):
            hashes[:] = watched[0].hashes
        hashes[:, :words] = signature.hashes
        yield Signature(hashes, signature.scene)


def is_unfounded(pack: "Pack", row: int, code: str) -> bool:
    """Return whether this stored warning calls a video frozen or black whose packed frames show that it is sound."""
    if code not in FAILURE_CODES or (stored := next(pack.select([row]).stored_signatures())) is None:
        return False
    if stored.hashes.shape[1] == HASH_WORDS:
        return False
    watched = _watched(pack, row)
    return watched is not None and not watched[1]


def _watched(pack: "Pack", row: int) -> tuple[Signature, list[Problem]] | None:
    try:
        return signature_of(pack.video(row), pack.settings)
    except VideoError:
        return None  # Whatever needs its frames reports the damage.
