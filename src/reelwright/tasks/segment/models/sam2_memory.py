"""What SAM 2 remembers of one object, which is of bounded size."""

from dataclasses import dataclass, field

from torch import Tensor

from reelwright.tasks.segment.models.sam2_sampling import Sample

ANCHORS = 4
"""Frames with a hint that are kept for good: the first, and the latest ones."""


@dataclass(frozen=True)
class Memory:
    """Of one frame."""

    tokens: Tensor
    """(cells, C)"""
    sample: Sample | None
    """Which cells the tokens are, or None for all."""
    shares: Tensor
    """(h, w): how much of each cell the object covers."""


@dataclass
class Bank:
    """By frame number."""

    frames: int
    """How far back the memories of followed frames reach."""
    pointer_frames: int
    anchors: dict[int, tuple[Memory, Tensor]] = field(default_factory=dict)
    recent: dict[int, Memory] = field(default_factory=dict)
    pointers: dict[int, Tensor] = field(default_factory=dict)
    """The decoder's token for the object, which is small enough to be kept for longer."""

    def add(self, frame: int, memory: Memory, pointer: Tensor, hinted: bool) -> None:
        if hinted:
            self.anchors[frame] = memory, pointer
            if len(self.anchors) > ANCHORS:
                del self.anchors[list(self.anchors)[1]]
        else:
            self.recent[frame], self.pointers[frame] = memory, pointer
        self.recent = {at: kept for at, kept in self.recent.items() if frame - at < self.frames}
        self.pointers = {at: kept for at, kept in self.pointers.items() if frame - at < self.pointer_frames}

    def memories(self, now: int) -> list[tuple[int, Memory]]:
        """With their ages, which is 0 for an anchor."""
        return [(0, memory) for memory, _ in self.anchors.values()] + [(now - at, m) for at, m in self.recent.items()]

    def memory(self, frame: int) -> Memory:
        return self.recent.get(frame) or self.anchors[frame][0]

    def aged_pointers(self, now: int) -> list[tuple[int, Tensor]]:
        anchored = {at: pointer for at, (_, pointer) in self.anchors.items()}
        return [(now - at, pointer) for at, pointer in (anchored | self.pointers).items()]
