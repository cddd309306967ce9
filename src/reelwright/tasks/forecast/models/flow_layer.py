"""Takes the last frame and its growth apart by scale, and carries a new mix of the parts along the optical flow."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.tasks.forecast.models.advection import FLOW_FRAMES, bridge_outages, departures, estimate_flow, warp
from reelwright.tasks.forecast.models.base import Shape, zero_init_output
from reelwright.tasks.forecast.models.pyramids import blurs, enlarge
from reelwright.tasks.forecast.models.ranges import compress, expand, heavy_channels
from reelwright.tasks.forecast.models.splatting import upsample_2x
from reelwright.tasks.forecast.models.tracking import CELL

_SCALES = 5
_GROWTH_SCALES = 4
_MASS_SCALES = 3


class Cascade(NamedTuple):
    parts: Tensor
    """The last frame, and then what may be added to it: (B, parts, C, H, W)."""
    offsets: Tensor
    """From each cell at each step ahead to where its content is now, in pixels: (B, horizon, 2, h, w)."""
    maps: Tensor
    """What a network may want to know of each cell: (B, 2 * parts + 6, h, w)."""


def count_parts(shape: Shape) -> int:
    return 1 + _SCALES + 2 * _GROWTH_SCALES + (_MASS_SCALES if any(shape.heavy_tails) else 0)


def decompose(past: Tensor, known: Tensor, shape: Shape) -> Cascade:
    """Takes frames (B, T, C, H, W), and `known` of the same shape, which is 0 where they are only interpolated."""
    flow = functional.avg_pool2d(estimate_flow(past.mean(2), known.amax(2)), CELL)
    earlier = min(FLOW_FRAMES, past.shape[1]) - 1
    offsets = CELL * departures(flow / CELL, max(shape.horizon, earlier))
    back = enlarge(offsets[:, :earlier].flatten(1, 2), CELL, past).unflatten(1, (earlier, 2))
    frames = past[:, -1] if shape.pictures else bridge_outages(past, known, back)
    changes = [(frames - warp(past[:, -1 - age], back[:, age - 1])) * known[:, -1] for age in (1, earlier)]
    blurred = blurs(frames, _SCALES)
    parts = [frames, *(wide - narrow for narrow, wide in zip([frames, *blurred], blurred, strict=False))]
    parts += [growth for change in changes for growth in blurs(change, _GROWTH_SCALES)]
    if any(shape.heavy_tails):  # a blur of logarithms loses mass
        kept = blurs(expand(frames), _MASS_SCALES)
        parts += [
            (compress(a) - b) * heavy_channels(shape.heavy_tails, past) for a, b in zip(kept, blurred, strict=False)
        ]
    stacked = torch.stack(parts, 1)
    grey = stacked.mean(2)
    others = [one.mean(1, keepdim=True) for one in (changes[0].abs(), changes[1].abs(), known[:, -1], blurred[3])]
    maps = torch.cat([flow / CELL, functional.avg_pool2d(torch.cat([grey, grey.abs(), *others], 1), CELL)], 1)
    return Cascade(stacked, offsets[:, : shape.horizon], maps)


def carry(frames: Tensor, offsets: Tensor) -> Tensor:
    """Moves each of frames (B, horizon, C, H, W) by its cells' offsets."""
    moved = warp(frames.flatten(0, 1), upsample_2x(upsample_2x(offsets)).flatten(0, 1))
    return moved.unflatten(0, (-1, frames.shape[1]))


class LocalChange(nn.Module):
    """Predicts how a value changes on its way, from its own parts alone. It is too small to memorise a storm."""

    def __init__(self, shape: Shape, width: int = 32) -> None:
        super().__init__()
        self.hidden = nn.Linear(count_parts(shape), width)
        self.out = zero_init_output(nn.Linear(width, shape.horizon, bias=False))

    def forward(self, parts: Tensor) -> Tensor:
        # Where all is 0 it stays so.
        hidden = functional.silu(self.hidden(4 * parts.movedim(1, -1))) - functional.silu(self.hidden.bias)
        return 0.1 * self.out(hidden).movedim(-1, 1).float()
