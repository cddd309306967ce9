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
    """Says how densely to sample, in cells of 16 pixels."""

    margin: int
    """How far from the outline every cell is kept."""
    block: int
    """The side of the squares of which one cell is kept."""


TRACKED = Density(margin=2, block=4)
PROMPTED = Density(margin=2, block=2)
"""A prompted frame is sampled more densely, as its error stays for the whole video."""
CURRENT = Density(margin=4, block=2)
"""A frame's attention to itself has a wider margin, as the outline is that of the frame before."""
_GOLDEN = 0.618034


@dataclass(frozen=True)
class CellSample:
    cells: Tensor
    log_counts: Tensor
    """The log of how many cells each stands for. Added to a score, it multiplies the cell's weight by that many."""


def sample_cells(coverage: Tensor, density: Density, frame: int) -> CellSample:
    """Chooses cells by `coverage` (side, side), which says how much of each the object covers."""
    device = coverage.device
    side = len(coverage)
    coverage = coverage.cpu()
    sides = torch.stack([coverage > 0, coverage < 1]).float()
    near = functional.max_pool2d(sides, 2 * density.margin + 1, 1, density.margin).amin(0).flatten() > 0
    line = torch.arange(side) // density.block
    blocks = (line[:, None] * side + line).flatten()
    groups, order = torch.where(near, side * side + torch.arange(side * side), blocks).sort(stable=True)
    counts = groups.unique_consecutive(return_counts=True)[1]
    starts = counts.cumsum(0) - counts
    # Multiples of the golden ratio spread evenly, with no random state to keep.
    shifts = ((groups[starts] - frame).double() * _GOLDEN) % 1
    return CellSample(order[starts + (shifts * counts).long()].to(device), counts.float().log().to(device))
