"""Turns boxes and clicks into masks with SAM 2, for the trackers that start from a mask."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompt, Prompts
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_steps import Sam2Steps, resize_plane
from reelwright.tasks.segment.models.zoom import bounding_box, box_margin

_MASK_LOGIT = 4.0
"""How firmly SAM is told of the mask that clicks amend. They must be able to overrule it."""


class MaskPrompter:
    """Calls `load` at the first box or click, so that masks alone cost nothing."""

    def __init__(self, load: Callable[[], Sam2Steps]) -> None:
        self._load = load

    @cached_property
    def _steps(self) -> Sam2Steps:
        return self._load()

    def apply(self, frame: Pixels, prompts: Prompts, ids: NDArray[np.uint8]) -> dict[int, NDArray[np.bool_]]:
        """Redraws each prompted object in the tracker's `ids` for this frame, and returns the masks."""
        given = {id_: prompt.mask for id_, prompt in prompts.items() if prompt.mask is not None}
        drawn = np.zeros_like(ids)
        if pointed := {id_: prompt for id_, prompt in prompts.items() if id_ not in given}:
            features = self._steps.encode(torch.from_numpy(frame.copy()).permute(2, 0, 1))
            features = self._steps.condition_on_memory(features, None, 0)
            highest = np.zeros(ids.shape, np.float32)
            for id_, prompt in pointed.items():
                logits = self._logits(features, prompt, ids == id_)
                drawn[logits > highest] = id_
                highest = np.maximum(highest, logits)
        for id_, mask in given.items():
            drawn[mask] = id_
        ids[np.isin(ids, list(prompts))] = 0
        np.copyto(ids, drawn, where=drawn > 0)
        return {id_: given[id_] if id_ in given else drawn == id_ for id_ in prompts}

    def _logits(self, features: FeaturePyramid, prompt: Prompt, tracked: NDArray[np.bool_]) -> NDArray[np.float32]:
        steps = self._steps
        before = None
        if _amends(prompt, tracked):
            share = resize_plane(torch.from_numpy(tracked).to(steps.device), (steps.side // 4,) * 2, antialias=True)
            before = _MASK_LOGIT * (2 * share[None, None] - 1)
        elif prompt.box is None and not any(on for _, _, on in prompt.clicks):
            return np.zeros(tracked.shape, np.float32)
        candidates = steps.decode(features, steps.prompt_points(prompt, *tracked.shape), before)
        return resize_plane(candidates.logits[candidates.iou_scores.argmax()], tracked.shape).cpu().numpy()


def _amends(prompt: Prompt, tracked: NDArray[np.bool_]) -> bool:
    """Tells whether clicks amend the tracked mask. A box starts afresh, and so does a click on something far away."""
    box = bounding_box(tracked)
    if box is None or prompt.box is not None:
        return False
    margin = box_margin(box, min(tracked.shape))
    near = [
        box[0] - margin <= x < box[2] + margin and box[1] - margin <= y < box[3] + margin
        for x, y, on in prompt.clicks
        if on
    ]
    return not near or any(near)
