"""Runs any forecasting network to any horizon, and gives its frames back in the input's own form."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.config.types import Precision
from reelwright.data.packs.recordings import Frames
from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.input_spec import WindowSpec, convert_channels, resize
from reelwright.tasks.forecast.models.base import Forecaster
from reelwright.tasks.forecast.models.pyramids import fill_gaps
from reelwright.tasks.forecast.units import ZERO_TOLERANCE, Units, as_type

VALUES_PER_BATCH = 2**21
_MAX_WINDOWS_PER_BATCH = 1024


class Rollout(nn.Module):
    """Feeds a network its own frames up to the horizon. The past may have gaps, and these frames have none."""

    def __init__(self, network: nn.Module, spec: WindowSpec) -> None:
        super().__init__()
        self.network = network
        self._horizon = spec.horizon
        self._pictures = spec.pictures
        self._floors = spec.units.floors.tolist()

    def forward(self, past: Tensor, *teacher_inputs: Tensor) -> Tensor:
        if not (self._pictures or (isinstance(self.network, Forecaster) and self.network.takes_gaps)):
            past = fill_gaps(past)
            teacher_inputs = (*map(fill_gaps, teacher_inputs[:1]), *teacher_inputs[1:])
        given = past
        parts: list[Tensor] = []
        while (count := sum(part.shape[1] for part in parts)) < self._horizon:
            if count:
                past = torch.cat([past, parts[-1]], 1)[:, -past.shape[1] :]
            frames = _check_output(self.network(past, *teacher_inputs), past).float()
            # In training, a value that overshoots must keep its gradient.
            parts.append(frames if self.training else self.bounded(frames, given))
        return (torch.cat(parts, 1) if len(parts) > 1 else parts[0])[:, : self._horizon]

    def bounded(self, frames: Tensor, past: Tensor) -> Tensor:
        """Clip frames (B, N, C, H, W) to their range: 0 to 1, or from 0 in channels that were never negative."""
        if self._pictures or (isinstance(self.network, Forecaster) and self.network.shape.probabilities):
            return frames.clamp(0, 1)
        floors = frames.new_tensor(self._floors)[:, None, None]
        is_signed = (past < floors - ZERO_TOLERANCE).float().amax((1, 3, 4), keepdim=True) > 0
        return torch.where(is_signed, frames, frames.maximum(floors))


def without_unseen(frames: Tensor, past: Tensor) -> Tensor:
    """Put NaN into frames (B, N, C, H, W) at the places that are missing in all of the past."""
    return frames.masked_fill(past.isnan().float().amin(1, keepdim=True) > 0, math.nan)


def _check_output(output: object, past: Tensor) -> Tensor:
    if isinstance(output, Tensor) and output.ndim == 5 and output.shape[1] and output.shape[2:] == past.shape[2:]:
        return output
    gave = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
    batch, _, channels, height, width = past.shape
    raise UsageError(
        f"For past frames of shape {tuple(past.shape)}, which is (batch, frames, channels, height, width), the model "
        f"gave {gave}. It must give one future frame or more: ({batch}, frames, {channels}, {height}, {width})."
    )


def choose_precision(precision: Precision, pictures: bool) -> Precision:
    """Keep measurements in float32 by default, as the three digits of half precision suit only pictures."""
    return "fp32" if precision == "auto" and not pictures else precision


def scoring_batch_size(steps: int, channels: int, size: tuple[int, int]) -> int:
    return max(1, min(_MAX_WINDOWS_PER_BATCH, VALUES_PER_BATCH // (steps * channels * math.prod(size))))


def restore_frames(future: Tensor, units: Units, past: Frames, size: tuple[int, int]) -> Frames:
    """Return a network's (T, C, H, W) as frames of the kind of the input's `past`, whose lasting gaps stay."""
    channels = past.shape[3]
    if past.dtype == np.uint8:  # large pictures are scaled as bytes
        return resize(as_type(convert_channels(units.denormalise(future), channels), past.dtype), size)
    frames = as_type(convert_channels(resize(units.denormalise(future), size), channels), past.dtype)
    if past.dtype.kind == "f":
        frames[:, np.isnan(past).all(0)] = np.nan
    return frames
