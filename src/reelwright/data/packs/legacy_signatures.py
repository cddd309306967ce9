"""Completes the signatures of packs before version 3, which hold only a frame's first three words.

The rest is read from the packed frames. They also show whether a video that was noted as frozen or black really is.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from reelwright.io.errors import Problem, VideoError
from reelwright.io.progress import warn
from reelwright.media.black_or_frozen import FAILURE_CODES
from reelwright.media.signature import HASH_WORDS, Signature, compute_signature

if TYPE_CHECKING:
    from reelwright.data.packs.reader import Pack

_MAX_FRAMES_READ = 200_000


def complete_signatures(pack: "Pack", stored: Sequence[Signature | None]) -> Iterator[Signature | None]:
    frames = sum(len(old.hashes) for old in stored if old is not None and old.hashes.shape[1] < HASH_WORDS)
    if frames > _MAX_FRAMES_READ:
        warn(
            f"{pack.name}: is a large pack of an earlier version, so mirrored copies are not found in it, nor copies "
            "in which only something very small moves. Pack the originals again to find them."
        )
    for row, signature in enumerate(stored):
        if signature is None or signature.hashes.shape[1] == HASH_WORDS:
            yield signature
            continue
        hashes = np.zeros((len(signature.hashes), HASH_WORDS), np.uint64)
        if frames <= _MAX_FRAMES_READ and (recomputed := _recompute(pack, row)):
            hashes[:] = recomputed[0].hashes
        hashes[:, : signature.hashes.shape[1]] = signature.hashes
        yield Signature(hashes, signature.scene)


def is_false_alarm(pack: "Pack", row: int, code: str) -> bool:
    """Return whether this stored warning calls a video frozen or black whose packed frames show otherwise."""
    if code not in FAILURE_CODES or (stored := next(pack.select([row]).stored_signatures())) is None:
        return False
    if stored.hashes.shape[1] == HASH_WORDS:
        return False
    recomputed = _recompute(pack, row)
    return recomputed is not None and not recomputed[1]


def _recompute(pack: "Pack", row: int) -> tuple[Signature, list[Problem]] | None:
    try:
        return compute_signature(pack.video(row), pack.settings)
    except VideoError:
        return None  # Whatever needs its frames reports the damage.
