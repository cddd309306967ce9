"""Runs any forecasting network to any horizon, and gives its frames back in the input's own form."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.config.types import Precision
from reelwright.data.packs.recordings import Frames
from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.input_spec import convert_channels, resize
from reelwright.tasks.forecast.units import Units, as_type

VALUES_PER_BATCH = 2**21
_MAX_WINDOWS_PER_BATCH = 1024


class Rollout(nn.Module):
    """Feeds a network its own frames until there are `horizon` of them."""

    def __init__(self, network: nn.Module, horizon: int, pictures: bool) -> None:
        super().__init__()
        self.network = network
        self._horizon = horizon
        self._pictures = pictures

    def forward(self, past: Tensor, *teacher_inputs: Tensor) -> Tensor:
        parts: list[Tensor] = []
        while (count := sum(part.shape[1] for part in parts)) < self._horizon:
            if count:
                past = torch.cat([past, parts[-1]], 1)[:, -past.shape[1] :]
            frames = _check_output(self.network(past, *teacher_inputs), past).float()
            # In training, a pixel that overshoots must keep its gradient.
            parts.append(frames.clamp(0, 1) if self._pictures and not self.training else frames)
        return (torch.cat(parts, 1) if len(parts) > 1 else parts[0])[:, : self._horizon]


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


def restore_frames(future: Tensor, units: Units, size: tuple[int, int], channels: int, dtype: np.dtype[Any]) -> Frames:
    """Return a network's (T, C, H, W) as frames of the input's own kind."""
    if dtype == np.uint8:  # large pictures are scaled as bytes
        return resize(as_type(convert_channels(units.denormalise(future), channels), dtype), size)
    return as_type(convert_channels(resize(units.denormalise(future), size), channels), dtype)
