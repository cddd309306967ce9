"""SAM 2's memory bank: what it remembers of one object, which is of bounded size."""

from dataclasses import dataclass, field

from torch import Tensor

from reelwright.tasks.segment.models.sam2_sampling import CellSample

MAX_PROMPTED_FRAMES = 4
"""This many prompted frames are kept however old they are: the first, and the latest ones."""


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

    def memories_with_ages(self, now: int) -> list[tuple[int, Memory]]:
        """Lists each memory after its age, which is 0 for a prompted frame."""
        prompted = [(0, memory) for memory, _ in self.prompted_frames.values()]
        return prompted + [(now - at, memory) for at, memory in self.recent.items()]

    def memory(self, frame: int) -> Memory:
        return self.recent.get(frame) or self.prompted_frames[frame][0]

    def pointers_with_ages(self, now: int) -> list[tuple[int, Tensor]]:
        prompted = {at: pointer for at, (_, pointer) in self.prompted_frames.items()}
        return [(now - at, pointer) for at, pointer in (prompted | self.pointers).items()]
