"""A forecaster that is given one frame after another."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.config.base import require_valid
from reelwright.config.types import Fps
from reelwright.data.loader.sampling import Sampling
from reelwright.data.packs.recordings import Frames, require_finite
from reelwright.data.sources.arrays.objects import as_array
from reelwright.io.errors import UsageError
from reelwright.io.progress import format_count
from reelwright.media.conversion import Geometry
from reelwright.tasks.forecast.inference import restore_frames
from reelwright.tasks.streaming import STREAM_NAME, FramePicker

if TYPE_CHECKING:
    from reelwright.tasks.forecast.model import ForecastModel


@dataclass(frozen=True)
class Outlook:
    frames: NDArray[Any] = field(repr=False)
    """One for each step of the horizon, each of the shape and dtype of the frame that was fed."""
    ready: bool
    """The model has had its whole context. Until then, the first frame stands in for those before it."""


class ForecastStream:
    """For one video. Streams of one model do not disturb each other."""

    def __init__(self, model: ForecastModel, fps: float | None) -> None:
        require_valid(Fps, fps=fps)
        self._model, self._fps = model, fps
        self._value_range = model.record.black_and_white
        self.reset()

    def reset(self) -> None:
        """Begin another video."""
        reading = self._model.spec
        self._picker = FramePicker(Sampling(1, reading.stride, reading.fps) if self._fps else Sampling(1), self._fps)
        self._past: deque[Tensor] = deque(maxlen=reading.context)
        self._count, self._future = 0, torch.empty(0)

    def step(self, frame: Any) -> Outlook:
        """Take (H, W, C), (H, W) or a series' (F,), and give what follows the last frame that the model used."""
        given, reading = as_array(frame), self._model.spec
        frames = self._as_frames(given)
        units = self._model.units_of(STREAM_NAME, [frames], self._value_range)
        if copies := self._picker.copies(self._count / (self._fps or 1)):
            reading.require_room(reading.scaled_size(frames.shape[1:3]))
            latest = units.normalised(reading.shaped(frames))[0]
            if self._past and self._past[-1].shape != latest.shape:
                raise UsageError(f"The frame's shape is now {given.shape}. Keep one size, or call reset() first.")
            self._past.extend([latest] * min(copies, reading.context))
            past = [self._past[0]] * (reading.context - len(self._past)) + list(self._past)
            self._future = self._model.future_of(STREAM_NAME, torch.stack(past)[None])[0]
        self._count += 1
        future = restore_frames(self._future, units, frames.shape[1:3], frames.shape[3], given.dtype)
        shape = given.shape if given.ndim < 2 else (*frames.shape[1:3], *given.shape[2:])
        return Outlook(future.reshape(-1, *shape), len(self._past) == reading.context)

    def _as_frames(self, given: NDArray[Any]) -> Frames:
        reading = self._model.spec
        frames = (
            given.reshape(1, 1, 1, -1) if given.ndim < 2 else given[None, ..., None] if given.ndim == 2 else given[None]
        )
        has_scale = given.dtype == np.uint8 or (self._value_range is not None and given.dtype.kind in "uif")
        is_picture = has_scale and given.ndim > 1 and frames.shape[-1] in (1, 3)
        if reading.pictures:
            fits, wanted = is_picture, "uint8 RGB or grey"
        else:
            is_picture = is_picture and frames.shape[1:3] != (1, 1)  # one pixel is a step of a series
            fits = given.dtype.kind in "buif" and frames.shape[-1] == reading.channels and not is_picture
            wanted = f"measurements in {format_count(reading.channels, 'channel')}"
        if not (fits and frames.ndim == 4 and frames.size):
            raise UsageError(f"The frame is {given.dtype} of shape {given.shape}. Give one frame, with {wanted} last.")
        require_finite(STREAM_NAME, frames, self._count)
        if region := reading.pack.region:
            Geometry(frames.shape[2], frames.shape[1], 1, 0, False).within(STREAM_NAME, region)
            frames = frames[:, region[1] : region[1] + region[3], region[0] : region[0] + region[2]]
        return frames
