"""Runs a forecaster on one frame after another."""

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
from reelwright.data.packs.recordings import Frames, refuse_infinity, require_finite
from reelwright.data.sources.arrays.fill_values import Tally
from reelwright.data.sources.arrays.gaps import Missing, fill_values, with_fill, with_gaps
from reelwright.data.sources.arrays.objects import as_array
from reelwright.io.errors import UsageError
from reelwright.io.progress import format_count
from reelwright.media.conversion import Geometry
from reelwright.tasks.forecast.inference import restore_frames
from reelwright.tasks.streaming import STREAM_NAME, FramePicker

if TYPE_CHECKING:
    from reelwright.tasks.forecast.model import ForecastModel


@dataclass(frozen=True)
class StreamForecast:
    """The forecast after one frame of a stream.

    Attributes:
        frames: A frame for each step of the horizon, each with the shape, dtype and units of the one that was fed.
        ready: Whether the model has had its whole context. Until then, the first frame stands in for those before it.
    """

    frames: NDArray[Any] = field(repr=False)
    ready: bool


class ForecastStream:
    """Forecasts one video, a frame at a time. A forecaster's `stream` returns it, and each has its own state.

    Example:
        ```python
        stream = model.stream()
        for frame in frames:
            future = stream.step(frame).frames  # (horizon, H, W, C)
        ```
    """

    def __init__(self, model: ForecastModel, fps: float | None, missing: Missing = None) -> None:
        require_valid(Fps, fps=fps)
        self._missing = missing or model.record.data_config.missing
        self._model = model
        self._fps = fps
        self._value_range = model.record.black_and_white
        self.reset()

    def reset(self) -> None:
        """Begin another video."""
        spec = self._model.spec
        self._picker = FramePicker(Sampling(1, spec.stride, spec.fps) if self._fps else Sampling(1), self._fps)
        self._past: deque[Tensor] = deque(maxlen=spec.context)
        self._given: deque[Frames] = deque(maxlen=spec.context)
        self._count = 0
        self._future = torch.empty(0)

    def step(self, frame: Any) -> StreamForecast:
        """Take the next frame, and return what follows the last frame that the model used.

        Args:
            frame: An array (H, W, C) or (H, W), or (F,) for a series. Pictures are uint8 RGB or grey, and
                measurements are in the units of training.
        """
        spec = self._model.spec
        stored = as_array(frame, gaps=not spec.pictures)
        missing = self._missing
        given = with_gaps(stored, missing)
        frames = self._as_frames(given)
        if not spec.pictures and "none" not in (missing or ()):
            _refuse_fill_values(frames)
        units = self._model.infer_units(STREAM_NAME, [frames], self._value_range)
        if copies := self._picker.copies(self._count / (self._fps or 1)):
            spec.require_input_size(spec.scaled_size(frames.shape[1:3]))
            latest = units.normalise(spec.conform(frames))[0]
            if self._past and self._past[-1].shape != latest.shape:
                raise UsageError(f"The frame's shape is now {given.shape}. Keep one size, or call reset() first.")
            self._past.extend([latest] * min(copies, spec.context))
            self._given.extend([frames.copy()] * min(copies, spec.context) if frames.dtype.kind == "f" else ())
            past = [self._past[0]] * (spec.context - len(self._past)) + list(self._past)
            self._future = self._model.forecast_batch(STREAM_NAME, torch.stack(past)[None])[0]
        self._count += 1
        alike = [one for one in self._given if (one.shape, one.dtype) == (frames.shape, frames.dtype)]
        future = restore_frames(self._future, units, np.concatenate(alike) if alike else frames, frames.shape[1:3])
        if (masked := np.ma.isMaskedArray(frame)) or (fill_values(missing) and not np.isnan(stored).any()):
            future = with_fill(future, frame.dtype if masked else stored.dtype, missing, masked)
        shape = given.shape if given.ndim < 2 else (*frames.shape[1:3], *given.shape[2:])
        return StreamForecast(future.reshape(-1, *shape), len(self._past) == spec.context)

    def _as_frames(self, given: NDArray[Any]) -> Frames:
        spec = self._model.spec
        frames = given.reshape(1, 1, 1, -1) if given.ndim < 2 else np.atleast_3d(given)[None]
        has_scale = given.dtype == np.uint8 or (self._value_range is not None and given.dtype.kind in "uif")
        is_picture = has_scale and given.ndim > 1 and frames.shape[-1] in (1, 3)
        if spec.pictures:
            fits = is_picture
            wanted = "uint8 RGB or grey"
        else:
            is_picture = is_picture and frames.shape[1:3] != (1, 1)  # one pixel is a step of a series
            fits = given.dtype.kind in "buif" and frames.shape[-1] == spec.channels and not is_picture
            wanted = f"measurements in {format_count(spec.channels, 'channel')}"
        if not (fits and frames.ndim == 4 and frames.size):
            raise UsageError(f"The frame is {given.dtype} of shape {given.shape}. Give one frame, with {wanted} last.")
        (require_finite if spec.pictures else refuse_infinity)(STREAM_NAME, frames, self._count)
        if region := spec.pack.region:
            Geometry(frames.shape[2], frames.shape[1], 1, 0, False).within(STREAM_NAME, region)
            frames = frames[:, region[1] : region[1] + region[3], region[0] : region[0] + region[2]]
        return frames


def _refuse_fill_values(frames: Frames) -> None:
    tally = Tally()
    tally.add(frames)
    if value := next((suspect.value for suspect in tally.suspects() if suspect.sure), None):
        raise UsageError(
            f"The frame holds {value:g}, which looks like a fill value. Call stream(missing={value!r}) if it marks "
            'gaps, or stream(missing="none") if it is real data.'
        )
