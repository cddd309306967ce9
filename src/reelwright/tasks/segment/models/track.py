"""Defines `track`, which needs no training: SAM 2.1-tiny's weights, run on small windows that follow the objects."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompts, Tracker
from reelwright.tasks.segment.models.follower import Follower, side_for
from reelwright.tasks.segment.models.outline import sharpened
from reelwright.tasks.segment.models.sam2 import Sam2
from reelwright.tasks.segment.models.sam2_int8 import FastSteps
from reelwright.tasks.segment.models.sam2_prompts import MaskPrompter

TRACK = "track"


class Track(Sam2):
    def tracker(self) -> Tracker:
        return WindowTracker(self.network)


class WindowTracker(Tracker):
    """Gives each object a `Follower`. Where their masks overlap, the highest logit wins."""

    def __init__(self, network: Any) -> None:
        self._steps = cache(partial(FastSteps, network))
        self._prompter = MaskPrompter(lambda: network)
        self._followers: dict[int, Follower] = {}
        self._ids: NDArray[np.uint8] | None = None

    @torch.inference_mode()
    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        ids = np.zeros(frame.shape[:2], np.uint8)
        highest = np.zeros(ids.shape, np.float32)
        for id_, follower in self._followers.items():
            assert self._ids is not None
            if id_ in prompts and (prompts[id_].mask is not None or prompts[id_].box):  # only clicks amend
                continue
            with follower.steps.small_operations():
                sighting = follower.step(frame, (self._ids != id_) & (self._ids != 0))
            if sighting:
                region = sighting.view.region
                logits = sharpened(sighting.logits, frame[region], follower.steps.side // 4)
                ids[region][logits > highest[region]] = id_
                np.maximum(highest[region], logits, out=highest[region])
        for id_, mask in self._prompter.apply(frame, prompts, ids):
            if id_ not in self._followers and mask.any():
                self._followers[id_] = Follower(self._steps(side_for(mask)), ids.shape)
            if prompted := self._followers.get(id_):
                with prompted.steps.small_operations():
                    prompted.correct(frame, mask)
        self._ids = ids.copy()
        return ids
