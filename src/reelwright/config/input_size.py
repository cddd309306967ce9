"""Refuses an input that is too large to allocate, although each of its settings is within bounds."""

import math

from reelwright.io.errors import UsageError
from reelwright.io.limits import MAX_CLIP_VALUES, MAX_READ_BYTES
from reelwright.io.machine import usable_memory
from reelwright.io.progress import format_bytes, format_count

_LEAST_BYTES_A_VALUE = 12
"""A network holds its input as float32, a normalised copy, and a first layer's output that is no smaller."""
_WORKING_BYTES_A_VALUE = 48
"""A ResNet's first layers hold 64 channels twice over, at half the height and width."""
_WORKING_FRAMES = 16
"""A longer clip may pass through a causal network a little at a time."""


def require_input_fits(frames: int, size: tuple[int, int], flags: str, channels: int = 3, batch_size: int = 1) -> None:
    """Check what a network is given at once. `flags` names those that would make it less."""
    values = frames * math.prod(size) * channels
    clip = _clip_text(frames, size)
    if values > MAX_CLIP_VALUES:
        raise UsageError(
            f"{clip} hold {values:,} values, past the limit of {MAX_CLIP_VALUES:,} for one input. Lower {flags}."
        )
    what = clip if batch_size == 1 else f"{batch_size:,} clips of {clip}"
    _require_memory(what, batch_size * values * _LEAST_BYTES_A_VALUE, flags)


def require_clip_fits(frames: int, size: tuple[int, int], flags: str) -> None:
    """Check one clip for a video network, whose first layers take far more than their input."""
    require_input_fits(frames, size, flags)
    values = min(frames, _WORKING_FRAMES) * math.prod(size) * 3
    _require_memory(_clip_text(frames, size), values * _WORKING_BYTES_A_VALUE, flags)


def _require_memory(what: str, needed: int, flags: str) -> None:
    if needed > usable_memory():
        raise UsageError(
            f"{what} need at least {format_bytes(needed)} of memory, and the limit on this machine is "
            f"{format_bytes(usable_memory())}. Lower {flags}."
        )


def require_frames_fit(frames: int, size: tuple[int, int], flags: str, bytes_a_pixel: int = 3) -> None:
    """Check frames that are held together, as a clip, a batch or a sheet is."""
    needed = frames * math.prod(size) * bytes_a_pixel
    limit = min(MAX_READ_BYTES, usable_memory())
    if needed > limit:
        raise UsageError(
            f"{_clip_text(frames, size)} would take {format_bytes(needed)}, past the limit of {format_bytes(limit)}. "
            f"Lower {flags}."
        )


def _clip_text(frames: int, size: tuple[int, int]) -> str:
    return f"{format_count(frames, 'frame')} of {size[1]}x{size[0]}"
