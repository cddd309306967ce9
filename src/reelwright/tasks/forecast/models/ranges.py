"""Brings frames of any kind between -1 and 1 for a network, and its forecast back."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.forecast.models.base import Shape
from reelwright.tasks.forecast.units import KNEE

_CLIPPED_SHARE = 0.9
_TYPICAL_STDS = 4
_MAX_GROWTH = 2
_LOG_SPAN = 4
_MAX_LOG_GROWTH = 0.2
"""Lets a heavy-tailed field's peak about double."""


def compress(values: Tensor) -> Tensor:
    """Is linear near 0 and logarithmic in the tails."""
    return torch.asinh(values / KNEE) / _LOG_SPAN


def expand(values: Tensor) -> Tensor:
    return torch.sinh(values * _LOG_SPAN) * KNEE


def heavy_channels(heavy_tails: Sequence[bool], like: Tensor) -> Tensor:
    """Returns booleans (C, 1, 1)."""
    return like.new_tensor(list(heavy_tails))[:, None, None] > 0


def forecast_in_range(forecast: Callable[[Tensor], Tensor], past: Tensor, shape: Shape) -> Tensor:
    if shape.pictures:
        frames = forecast(past)
        # Where two bright things meet, their sum is more than white. That costs nothing once it is clipped.
        return frames if shape.probabilities else torch.lerp(frames, frames.clamp(0, 1), _CLIPPED_SHARE)
    # A field is seen between -1 and 1, however far a storm or a shift takes it from what is usual.
    level = functional.softshrink(past.mean((1, 3, 4), keepdim=True), _TYPICAL_STDS)
    scale = (past - level).abs().amax((1, 3, 4), keepdim=True).clamp(min=_TYPICAL_STDS)
    if not any(shape.heavy_tails):
        return forecast((past - level) / scale).clamp(-_MAX_GROWTH, _MAX_GROWTH) * scale + level
    heavy = heavy_channels(shape.heavy_tails, past)
    seen = torch.where(heavy, compress(past), (past - level) / scale)
    most = torch.where(heavy, seen.abs().amax((1, 3, 4), keepdim=True) + _MAX_LOG_GROWTH, _MAX_GROWTH)
    frames = forecast(seen).minimum(most).maximum(-most)
    return torch.where(heavy, expand(frames), frames * scale + level)
