"""Tracks each object in a small window that follows it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompts, Tracker
from reelwright.tasks.segment.models.sam2_int8 import Int8ImageEncoder
from reelwright.tasks.segment.models.sam2_memory import MemoryBank
from reelwright.tasks.segment.models.sam2_prompts import MaskPrompter
from reelwright.tasks.segment.models.sam2_steps import Sam2Steps, resize_plane
from reelwright.tasks.segment.models.zoom import Box, View, bounding_box

SIDE = 320
MARGIN = 0.3
FRAMES = 3
MIN_WINDOW = 96
SHRINK = 0.9


@dataclass
class _Object:
    bank: MemoryBank
    centre: Any
    extent: Any
    velocity: Any
    now: int = 0


class WindowTracker(Tracker):
    def __init__(self, network: Any) -> None:
        self._steps = Sam2Steps(network, True, SIDE)
        self._steps.encode = Int8ImageEncoder(network, SIDE)
        self._prompter = MaskPrompter(lambda: Sam2Steps(network, True))
        self._objects: dict[int, _Object] = {}
        self.log: list[Any] = []

    def _view(self, one: _Object, size: tuple[int, ...]) -> View:
        limit = np.array(size[::-1])
        extent = np.minimum(np.maximum(one.extent + 2 * MARGIN * one.extent.prod() ** 0.5 + 16, MIN_WINDOW), limit)
        start = np.clip(one.centre + one.velocity - extent / 2, 0, limit - extent)
        box: Box = tuple(int(x) for x in (*start, *(start + extent)))  # type: ignore[assignment]
        return View(box, (SIDE, SIDE))

    @torch.inference_mode()
    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        steps = self._steps
        ids = np.zeros(frame.shape[:2], np.uint8)
        highest = np.zeros(ids.shape, np.float32)
        for id_, one in self._objects.items():
            view = self._view(one, ids.shape)
            features = steps.encode(torch.from_numpy(view.crop_frame(frame)).permute(2, 0, 1))
            candidates = steps.decode(steps.condition_on_memory(features, one.bank, one.now + 1))
            prediction = steps.select_mask(candidates)
            logits = resize_plane(prediction.logits, ids[view.region].shape).cpu().numpy()
            ids[view.region][logits > highest[view.region]] = id_
            highest[view.region] = np.maximum(highest[view.region], logits)
            self.log.append((float(candidates.object_score), float(candidates.iou_scores.max())))
            if box := bounding_box(logits > 0):
                one.now += 1
                one.bank.add(one.now, steps.encode_memory(features, prediction, 0, False), prediction.pointer, False)
                centre = np.add(box[:2], box[2:]) / 2 + view.box[:2]
                one.velocity = 0.5 * (centre - one.centre)
                one.centre = centre
                one.extent = np.maximum(np.subtract(box[2:], box[:2]), SHRINK * one.extent)
            else:
                one.extent = one.extent * 1.3
        for id_, mask in self._prompter.apply(frame, prompts, ids).items():
            if box := bounding_box(mask):
                known = self._objects.get(id_)
                bank = known.bank if known else MemoryBank(FRAMES, 15)
                one = _Object(bank, np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2]), np.zeros(2))
                one.now = known.now + 1 if known else 0
                self._objects[id_] = one
                view = self._view(one, ids.shape)
                features = steps.encode(torch.from_numpy(view.crop_frame(frame)).permute(2, 0, 1))
                prediction = steps.use_given_mask(features, torch.from_numpy(mask[view.region].copy()))
                bank.add(one.now, steps.encode_memory(features, prediction, 0, True), prediction.pointer, True)
        return ids
