"""Which cells of a frame SAM 2 attends to: all near an object's outline, and a sample of the rest.

Attention is a ratio of two sums over the cells. One cell of a block, counted as often as the block has cells, estimates
its part of both. The choice moves from frame to frame, so that together the remembered frames cover more of a block.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Density(NamedTuple):
    """In cells of 16 pixels."""

    margin: int
    """How far from the outline every cell is kept."""
    block: int
    """The side of the squares of which one cell is kept."""


FOLLOWED = Density(margin=2, block=4)
HINTED = Density(margin=2, block=2)
"""Denser, as its error stays for the whole video."""
CURRENT = Density(margin=4, block=2)
"""For a frame's attention to itself. Wider, as the outline is that of the frame before."""
_GOLDEN = 0.618034


@dataclass(frozen=True)
class Sample:
    cells: Tensor
    log_counts: Tensor
    """Of the cells that each stands for. Added to a score, it multiplies the cell's weight by their number."""


def sample_cells(shares: Tensor, density: Density, frame: int) -> Sample:
    """`shares` is (side, side): how much of each cell the object covers."""
    device, shares, side = shares.device, shares.cpu(), len(shares)
    sides = torch.stack([shares > 0, shares < 1]).float()
    near = functional.max_pool2d(sides, 2 * density.margin + 1, 1, density.margin).amin(0).flatten() > 0
    line = torch.arange(side) // density.block
    blocks = (line[:, None] * side + line).flatten()
    groups, order = torch.where(near, side * side + torch.arange(side * side), blocks).sort(stable=True)
    counts = groups.unique_consecutive(return_counts=True)[1]
    starts = counts.cumsum(0) - counts
    # Multiples of the golden ratio spread evenly, with no random state to keep.
    shifts = ((groups[starts] - frame).double() * _GOLDEN) % 1
    return Sample(order[starts + (shifts * counts).long()].to(device), counts.float().log().to(device))
