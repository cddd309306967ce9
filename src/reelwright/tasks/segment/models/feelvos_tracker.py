"""Tracks objects with FEELVOS, in a memory of fixed size."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompts, Tracker
from reelwright.tasks.segment.models.feelvos import Appearance, Feelvos, FrameFeatures, History, one_hot, resize_maps
from reelwright.tasks.segment.models.flow import backward_flow
from reelwright.tasks.segment.models.fragments import reassign_fragments
from reelwright.tasks.segment.models.presence import Presence
from reelwright.tasks.segment.models.sam2 import prompting_network
from reelwright.tasks.segment.models.sam2_prompts import MaskPrompter
from reelwright.tasks.segment.models.zoom import View, Zoom, bounding_box

_CORRECTIONS_KEPT = 4
_FRAMES_KEPT = 3
_KEPT_EVERY = 5


@dataclass
class _ObjectMemory:
    first: list[Appearance] = field(default_factory=list)
    corrections: deque[Appearance] = field(default_factory=lambda: deque(maxlen=_CORRECTIONS_KEPT))
    kept: deque[Appearance] = field(default_factory=lambda: deque(maxlen=_FRAMES_KEPT))
    last: Appearance | None = None


@dataclass(frozen=True)
class _Crop:
    view: View
    picture: Pixels
    encoded: FrameFeatures


class FeelvosTracker(Tracker):
    def __init__(self, network: Feelvos) -> None:
        self._network = network.eval()
        self._device = network.mean.device
        self._memories = {0: _ObjectMemory()}
        self._prompter = MaskPrompter(lambda: prompting_network(self._device))
        self._presences: dict[int, Presence] = {}
        self._count = 0
        self._zoom: Zoom | None = None
        self._previous: tuple[Pixels, _Crop, Tensor] | None = None
        """The last frame, its crop, and the probabilities in that crop."""

    @torch.no_grad()
    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        design = self._network.design
        self._zoom = self._zoom or Zoom(frame.shape[:2], design.short_side, self._network.zooms)
        ids = np.zeros(frame.shape[:2], np.uint8)
        crop = doubtful = None
        if design.classes:
            crop = self._encode_view(frame, self._zoom.full_frame)
            ids = self._draw_ids(crop.encoded["classes"].float(), crop.view, [0, *design.classes], ids)
        elif self._previous is not None:
            crop = self._encode_view(frame, self._zoom.view)
            probabilities = self._predict(crop, *self._previous)
            ids = self._draw_ids(probabilities, crop.view, list(self._memories), ids)
            probabilities = resize_maps(probabilities, crop.view.size, self._network.aligns_corners)
            doubtful = self._drop_doubtful(frame, ids, crop.view, probabilities)
        masks = dict(self._prompter.apply(frame, prompts, ids))
        if design.classes or (crop is None and not ids.any()):
            return ids
        if masks or crop is None:
            crop, probabilities = self._add_true_masks(frame, ids, [id_ for id_, mask in masks.items() if mask.any()])
            doubtful = None
            for id_, mask in masks.items():
                if mask.any():
                    self._presences[id_] = Presence(frame, mask)
                elif id_ in self._presences:
                    self._presences[id_].hide()
        else:
            self._zoom.update(self._boxes(ids))
        self._remember(crop, probabilities, doubtful)
        if self._network.zooms:  # its head reads them at half size, and 254 objects' would be 400 MB at full size
            probabilities = resize_maps(probabilities, [side // 2 for side in crop.view.size])
        self._previous = frame.copy(), crop, probabilities
        return ids

    def _encode_view(self, frame: Pixels, view: View) -> _Crop:
        picture = view.crop_frame(frame)
        pixels = torch.from_numpy(picture).to(self._device).movedim(2, 0)
        return _Crop(view, picture, self._network.encode(pixels[None])[0])

    def _predict(self, crop: _Crop, frame_before: Pixels, before: _Crop, probabilities: Tensor) -> Tensor:
        if before.view != crop.view:
            stride = before.view.size[0] // probabilities.shape[1]
            old, new = (
                View(one.box, (one.size[0] // stride, one.size[1] // stride)) for one in (before.view, crop.view)
            )
            objects = new.warp_from(probabilities[1:].cpu().numpy(), old)
            probabilities = torch.from_numpy(np.concatenate([1 - objects.sum(0, keepdims=True), objects]))
            probabilities = probabilities.to(self._device)
            before = self._encode_view(frame_before, crop.view)
        memories = self._memories.values()
        flow = None
        if self._network.takes_flow:
            flow = torch.from_numpy(backward_flow(before.picture, crop.picture)).to(self._device)
        given = [[*memory.first, *memory.corrections] for memory in memories]
        recent = [[*memory.kept, *filter(None, [memory.last])] for memory in memories]
        logits = self._network.logits(crop.encoded, History(given, recent, before.encoded, probabilities, flow))
        if self._network.zooms and len(logits) > 2:
            return torch.from_numpy(reassign_fragments(logits.softmax(0).cpu().numpy())).to(self._device)
        return logits.softmax(0)

    def _draw_ids(self, scores: Tensor, view: View, object_ids: list[int], ids: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Writes each pixel's best object into `ids`, one object at a time, as a frame may be large and hold many."""
        inside = ids[view.region]
        best = resize_maps(scores[0], inside.shape, self._network.aligns_corners)
        for id_, score in zip(object_ids[1:], scores[1:], strict=True):
            score = resize_maps(score, inside.shape, self._network.aligns_corners)
            inside[(score > best).cpu().numpy()] = id_
            best = torch.maximum(best, score)
        return ids

    def _drop_doubtful(self, frame: Pixels, ids: NDArray[np.uint8], view: View, probabilities: Tensor) -> Tensor:
        """Gives what is not confirmed to the background, in `ids` and `probabilities`. Returns where, in the view."""
        doubtful = torch.zeros(view.size, dtype=torch.bool, device=self._device)
        for id_, probability in zip(list(self._memories)[1:], probabilities[1:], strict=True):
            mask = ids == id_
            confirmed = self._presences[id_].confirmed(frame, mask)
            dropped = mask & ~confirmed
            if dropped.any() or not confirmed.any():
                ids[dropped] = 0
                doubtful |= torch.from_numpy(view.crop_labels(dropped.view(np.uint8)) > 0).to(self._device)
                moved = probability * torch.from_numpy(view.crop_labels(confirmed.view(np.uint8)) == 0).to(self._device)
                probabilities[0] += moved
                probability -= moved
        return doubtful

    def _boxes(self, ids: NDArray[np.uint8]) -> list[tuple[int, int, int, int] | None]:
        return [bounding_box(ids == id_) for id_ in self._memories if id_]

    def _add_true_masks(self, frame: Pixels, ids: NDArray[np.uint8], prompted_ids: list[int]) -> tuple[_Crop, Tensor]:
        """Remembers these objects' masks as true, and returns the frame's crop with its probabilities."""
        assert self._zoom is not None
        if any(id_ not in self._memories for id_ in prompted_ids):
            self._memories[0] = _ObjectMemory()  # the new object may have been part of it
        for id_ in prompted_ids:
            memory = self._memories.setdefault(id_, _ObjectMemory())
            memory.kept.clear()
        self._zoom.reset(self._boxes(ids))
        numbers = np.zeros(256, np.uint8)
        numbers[list(self._memories)] = range(len(self._memories))
        fresh = {id_ for id_, memory in self._memories.items() if not memory.first}
        # The whole frame too, for when an object is lost and sought everywhere.
        for view in dict.fromkeys([self._zoom.full_frame, self._zoom.view]):
            crop = self._encode_view(frame, view)
            labels = torch.from_numpy(view.crop_labels(numbers[ids])).to(self._device).long()
            found = self._network.appearances(crop.encoded, labels, len(self._memories), given=True)
            for (id_, memory), appearance in zip(self._memories.items(), found, strict=True):
                if appearance and id_ in (0, *prompted_ids):
                    (memory.first if id_ in fresh else memory.corrections).append(appearance)
        return crop, one_hot(labels, len(self._memories))

    def _remember(self, crop: _Crop, probabilities: Tensor, doubtful: Tensor | None) -> None:
        self._count += 1
        labels = probabilities.max(0).indices
        if doubtful is not None:  # it may be the first of an object that comes back, and so is not learnt as background
            labels.masked_fill_(doubtful, -1)
        found = self._network.appearances(crop.encoded, labels, len(probabilities), given=False)
        for memory, appearance in zip(self._memories.values(), found, strict=True):
            if memory.last and self._network.zooms and self._count % _KEPT_EVERY == 0:
                memory.kept.append(memory.last)
            memory.last = appearance
