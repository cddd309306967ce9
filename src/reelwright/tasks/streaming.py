"""Converts the frames that any task's stream is fed, and resamples them to the model's rate."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from reelwright.data.loader.sampling import Sampling
from reelwright.io.errors import UsageError
from reelwright.media.pictures import as_rgb
from reelwright.media.value_range import ValueRange

STREAM_NAME = "<stream>"


class FramePicker:
    """Picks the incoming frames that the model takes, by the rule of `Sampling`."""

    def __init__(self, sampling: Sampling, fps: float | None) -> None:
        """With no `fps`, frames are counted and not timed."""
        self._rate = sampling.fps if fps else None
        self._fps = fps or 1.0
        self._stride = sampling.stride or 1
        self._offered = self._picked = 0

    def step_seconds(self, fps: float) -> float:
        return 1 / self._rate if self._rate else self._stride / fps

    def copies(self, seconds: float) -> int:
        """Return how often the model takes the next frame, which is more than once if frames come too slowly."""
        copies = math.floor(self._position(seconds, self._offered)) + 1 - self._picked
        self._picked += copies
        self._offered += 1
        return copies

    def totals(self, seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the sum of the copies up to each frame of a whole video, given their times."""
        return np.asarray(np.floor(self._position(seconds, np.arange(len(seconds)))) + 1, np.int64)

    def _position(self, seconds: Any, number: Any) -> Any:
        return (seconds + 0.5 / self._fps + 1e-6) * self._rate if self._rate else number / self._stride


def as_frames(given: Any, value_range: ValueRange | None) -> NDArray[np.uint8]:
    """Return one frame or several as uint8 RGB (T, H, W, 3). `value_range` is that of the training data."""
    values = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
    frames = values[..., None] if values.ndim == 2 else values
    frames = frames[None] if frames.ndim == 3 else frames
    if frames.ndim == 4 and frames.shape[1] in (1, 3) and frames.shape[3] > 4:  # as ClipDataset gives them
        frames = np.moveaxis(frames, 1, 3)
    are_pictures = frames.dtype.kind in "uif" and frames.ndim == 4 and frames.shape[3] in (1, 3) and frames.size
    if are_pictures and value_range:
        frames = _scale_to_bytes(frames, *value_range)
    if not are_pictures or frames.dtype != np.uint8:
        raise UsageError(f"The frame is {values.dtype} of shape {values.shape}. Give uint8 RGB as (height, width, 3).")
    return np.broadcast_to(frames, (*frames.shape[:3], 3))


def _scale_to_bytes(frames: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    if frames.dtype == np.uint8 and not 0 <= low <= frames.max() <= high <= 255:  # as for an array that is predicted
        return frames
    return np.stack([as_rgb(frame, (low, high), STREAM_NAME) for frame in frames])
