"""Follows objects with FEELVOS, in a memory of fixed size."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.io.errors import UsageError
from reelwright.media.picture import Pixels
from reelwright.tasks.segment.models.base import Prompts, Tracker
from reelwright.tasks.segment.models.feelvos import Appearance, Encoded, Feelvos, Past, one_hot, resized
from reelwright.tasks.segment.models.flow import backward_flow
from reelwright.tasks.segment.models.fragments import without_strays
from reelwright.tasks.segment.models.zoom import View, Zoom, box_of

_CORRECTIONS_KEPT, _FRAMES_KEPT, _KEPT_EVERY = 4, 3, 5


@dataclass
class _Memory:
    """Of one object."""

    first: list[Appearance] = field(default_factory=list)
    corrections: deque[Appearance] = field(default_factory=lambda: deque(maxlen=_CORRECTIONS_KEPT))
    kept: deque[Appearance] = field(default_factory=lambda: deque(maxlen=_FRAMES_KEPT))
    last: Appearance | None = None


@dataclass(frozen=True)
class _Seen:
    view: View
    picture: Pixels
    encoded: Encoded


class FeelvosTracker(Tracker):
    def __init__(self, network: Feelvos) -> None:
        self._network, self._device = network.eval(), network.mean.device
        self._memories, self._count = {0: _Memory()}, 0
        self._zoom: Zoom | None = None
        self._previous: tuple[Pixels, _Seen, Tensor] | None = None
        """The frame, what was seen of it, and the probabilities there."""

    @torch.no_grad()
    def step(self, frame: Pixels, hints: Prompts) -> NDArray[np.uint8]:
        masks = {id_: hint.mask for id_, hint in hints.items() if hint.mask is not None}
        if len(masks) < len(hints):
            raise UsageError("feelvos needs a mask. For a box or a click, take sam2.1-tiny.")
        design = self._network.design
        self._zoom = self._zoom or Zoom(frame.shape[:2], design.short_side, self._network.zooms)
        ids, seen = np.zeros(frame.shape[:2], np.uint8), None
        if design.classes:
            seen = self._see(frame, self._zoom.whole)
            ids = self._ids(seen.encoded["classes"].float(), seen.view, [0, *design.classes], ids)
        elif self._previous is not None:
            seen = self._see(frame, self._zoom.view)
            probabilities = self._probabilities(seen, *self._previous)
            ids = self._ids(probabilities, seen.view, list(self._memories), ids)
            probabilities = resized(probabilities, seen.view.size, self._network.aligns_corners)
        for id_, mask in masks.items():
            ids[ids == id_] = 0
            ids[mask] = id_
        if design.classes or (seen is None and not ids.any()):
            return ids
        if masks or seen is None:
            seen, probabilities = self._take(frame, ids, [id_ for id_, mask in masks.items() if mask.any()])
        else:
            self._zoom.follow(self._boxes(ids))
        self._remember(seen, probabilities)
        self._previous = frame.copy(), seen, probabilities
        return ids

    def _see(self, frame: Pixels, view: View) -> _Seen:
        picture = view.cut(frame)
        return _Seen(
            view, picture, self._network.encode(torch.from_numpy(picture).to(self._device).movedim(2, 0)[None])[0]
        )

    def _probabilities(self, seen: _Seen, frame_before: Pixels, before: _Seen, probabilities: Tensor) -> Tensor:
        if before.view != seen.view:
            objects = seen.view.carried_over(probabilities[1:].cpu().numpy(), before.view)
            probabilities = torch.from_numpy(np.concatenate([1 - objects.sum(0, keepdims=True), objects]))
            before, probabilities = self._see(frame_before, seen.view), probabilities.to(self._device)
        flow, memories = None, self._memories.values()
        if self._network.takes_flow:
            flow = torch.from_numpy(backward_flow(before.picture, seen.picture)).to(self._device)
        given = [[*memory.first, *memory.corrections] for memory in memories]
        recent = [[*memory.kept, *filter(None, [memory.last])] for memory in memories]
        logits = self._network.logits(seen.encoded, Past(given, recent, before.encoded, probabilities, flow))
        if self._network.zooms and len(logits) > 2:
            return torch.from_numpy(without_strays(logits.softmax(0).cpu().numpy())).to(self._device)
        return logits.softmax(0)

    def _ids(self, scores: Tensor, view: View, names: list[int], ids: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """One object at a time, as a frame may be large and hold many."""
        inside = ids[view.rows, view.columns]
        best = resized(scores[0], inside.shape, self._network.aligns_corners)
        for id_, own in zip(names[1:], scores[1:], strict=True):
            own = resized(own, inside.shape, self._network.aligns_corners)
            inside[(own > best).cpu().numpy()] = id_
            best = torch.maximum(best, own)
        return ids

    def _boxes(self, ids: NDArray[np.uint8]) -> list[tuple[int, int, int, int] | None]:
        return [box_of(ids == id_) for id_ in self._memories if id_]

    def _take(self, frame: Pixels, ids: NDArray[np.uint8], named: list[int]) -> tuple[_Seen, Tensor]:
        """Takes the masks of the `named` objects as true."""
        assert self._zoom is not None
        if any(id_ not in self._memories for id_ in named):
            self._memories[0] = _Memory()  # the new object may have been part of it
        for id_ in named:
            memory = self._memories.setdefault(id_, _Memory())
            memory.kept.clear()
        self._zoom.jump(self._boxes(ids))
        numbers = np.zeros(256, np.uint8)
        numbers[list(self._memories)] = range(len(self._memories))
        fresh = {id_ for id_, memory in self._memories.items() if not memory.first}
        # The whole frame too, for when an object is lost and sought everywhere.
        for view in dict.fromkeys([self._zoom.whole, self._zoom.view]):
            seen, labels = (
                self._see(frame, view),
                torch.from_numpy(view.cut_labels(numbers[ids])).to(self._device).long(),
            )
            found = self._network.appearances(seen.encoded, labels, len(self._memories), given=True)
            for (id_, memory), appearance in zip(self._memories.items(), found, strict=True):
                if appearance and id_ in (0, *named):
                    (memory.first if id_ in fresh else memory.corrections).append(appearance)
        return seen, one_hot(labels, len(self._memories))

    def _remember(self, seen: _Seen, probabilities: Tensor) -> None:
        self._count += 1
        found = self._network.appearances(seen.encoded, probabilities.max(0).indices, len(probabilities), given=False)
        for memory, appearance in zip(self._memories.values(), found, strict=True):
            if memory.last and self._network.zooms and self._count % _KEPT_EVERY == 0:
                memory.kept.append(memory.last)
            memory.last = appearance
