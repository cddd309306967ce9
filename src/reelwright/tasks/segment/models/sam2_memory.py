"""Holds SAM 2's bounded memory of an object. Of a frame it keeps the cells near the outline, and a sample of others.

Attention is a ratio of two sums over the cells. One cell of a block, counted as often as the block has cells, estimates
its part of both. The choice moves from frame to frame, so that together the remembered frames cover more of a block.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

MAX_PROMPTED_FRAMES = 4
"""This many prompted frames are kept however old they are: the first, and the latest ones."""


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


@dataclass(frozen=True)
class Memory:
    """Holds what is remembered of one frame."""

    tokens: Tensor
    """The memory encoder's output (cells, C)."""
    sample: CellSample | None
    """Which cells the tokens are, or None for all."""
    coverage: Tensor
    """How much of each cell the object covers, as (h, w)."""


@dataclass
class MemoryBank:
    """Holds one object's memories and pointers by frame number."""

    frames: int
    """How far back the memories of tracked frames reach."""
    pointer_frames: int
    prompted_frames: dict[int, tuple[Memory, Tensor]] = field(default_factory=dict)
    recent: dict[int, Memory] = field(default_factory=dict)
    pointers: dict[int, Tensor] = field(default_factory=dict)
    """The decoder's token for the object, which is small enough to be kept for longer."""

    def add(self, frame: int, memory: Memory, pointer: Tensor, prompted: bool) -> None:
        if prompted:
            self.prompted_frames[frame] = memory, pointer
            if len(self.prompted_frames) > MAX_PROMPTED_FRAMES:
                del self.prompted_frames[list(self.prompted_frames)[1]]
        else:
            self.recent[frame] = memory
            self.pointers[frame] = pointer
        self.recent = {at: kept for at, kept in self.recent.items() if frame - at < self.frames}
        self.pointers = {at: kept for at, kept in self.pointers.items() if frame - at < self.pointer_frames}

    def copy(self) -> "MemoryBank":
        """Returns a bank that shares the tensors, and is added to apart from this one."""
        return MemoryBank(
            self.frames, self.pointer_frames, {**self.prompted_frames}, {**self.recent}, {**self.pointers}
        )

    def memories_with_ages(self, now: int) -> list[tuple[int, Memory]]:
        """Lists each memory after its age, which is 0 for a prompted frame."""
        prompted = [(0, memory) for memory, _ in self.prompted_frames.values()]
        return prompted + [(now - at, memory) for at, memory in self.recent.items()]

    def memory(self, frame: int) -> Memory:
        return self.recent.get(frame) or self.prompted_frames[frame][0]

    def pointers_with_ages(self, now: int) -> list[tuple[int, Tensor]]:
        prompted = {at: pointer for at, (_, pointer) in self.prompted_frames.items()}
        return [(now - at, pointer) for at, pointer in (prompted | self.pointers).items()]
