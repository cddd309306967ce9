"""Turns boxes and clicks into masks with SAM 2, for the trackers that start from a mask."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompt, Prompts
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_int8 import fast_steps
from reelwright.tasks.segment.models.sam2_steps import Sam2Steps, resize_plane
from reelwright.tasks.segment.models.zoom import Box, bounding_box, box_margin, window_around

_WHOLE_SIDE = 1024
_BOX_SIDE = 512
"""A box gives the object's size, so a window around it does as well as the whole frame, for a fifth of the work."""
_BOX_MARGIN = 0.5
_MASK_LOGIT = 4.0
"""How firmly SAM is told of the mask that clicks amend. They must be able to overrule it."""


class MaskPrompter:
    """Calls `load` for SAM's network at the first box or click, so that masks alone cost nothing."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._steps = cache(lambda side: fast_steps(load(), side))

    def apply(self, frame: Pixels, prompts: Prompts, ids: NDArray[np.uint8]) -> list[tuple[int, NDArray[np.bool_]]]:
        """Redraws each prompted object in the tracker's `ids` for this frame, and lists the masks by id."""
        if not prompts:
            return []
        drawn = np.zeros_like(ids)
        highest = np.zeros(ids.shape, np.float32)
        for id_, (left, top, right, bottom), logits in self._logits(frame, prompts, ids):
            region = slice(top, bottom), slice(left, right)
            drawn[region][logits > highest[region]] = id_
            np.maximum(highest[region], logits, out=highest[region])
        for id_, prompt in prompts.items():
            if prompt.mask is not None:
                drawn[prompt.mask] = id_
        ids[np.isin(ids, list(prompts))] = 0
        np.copyto(ids, drawn, where=drawn > 0)
        return [(id_, drawn == id_ if prompt.mask is None else prompt.mask) for id_, prompt in prompts.items()]

    def _logits(
        self, frame: Pixels, prompts: Prompts, ids: NDArray[np.uint8]
    ) -> Iterator[tuple[int, Box, NDArray[np.float32]]]:
        """Yields the id, the window and the logits in it for each object with a box or clicks."""
        whole = None
        for id_, prompt in prompts.items():
            if prompt.box is not None:
                steps = self._steps(_BOX_SIDE)
                x, y, width, height = prompt.box
                points = np.array([(x, y), (x + width, y + height), *(click[:2] for click in prompt.clicks)], float)
                centre = (points.min(0) + points.max(0)) / 2
                left, top, right, bottom = window = window_around(centre, np.ptp(points, 0), _BOX_MARGIN, ids.shape)
                clicks = tuple((across - left, down - top, on) for across, down, on in prompt.clicks)
                local = replace(prompt, box=(x - left, y - top, width, height), clicks=clicks)
                part = frame[top:bottom, left:right]
                yield id_, window, _decode(steps, _encode(steps, part), local, part.shape[:2], None)
            elif prompt.mask is None:
                tracked = ids == id_
                amended = tracked if _amends(prompt, tracked) else None
                if amended is not None or any(on for _, _, on in prompt.clicks):
                    steps = self._steps(_WHOLE_SIDE)
                    whole = whole or _encode(steps, frame)
                    yield id_, (0, 0, ids.shape[1], ids.shape[0]), _decode(steps, whole, prompt, ids.shape, amended)


def _encode(steps: Sam2Steps, picture: Pixels) -> FeaturePyramid:
    return steps.condition_on_memory(steps.encode(torch.from_numpy(picture.copy()).permute(2, 0, 1)), None, 0)


def _decode(
    steps: Sam2Steps, features: FeaturePyramid, prompt: Prompt, size: tuple[int, ...], amended: NDArray[np.bool_] | None
) -> NDArray[np.float32]:
    before = None
    if amended is not None:
        share = resize_plane(torch.from_numpy(amended).to(steps.device), (steps.side // 4,) * 2, antialias=True)
        before = _MASK_LOGIT * (2 * share[None, None] - 1)
    candidates = steps.decode(features, steps.prompt_points(prompt, *size), before)
    return resize_plane(candidates.logits[candidates.iou_scores.argmax()], size).cpu().numpy()


def _amends(prompt: Prompt, tracked: NDArray[np.bool_]) -> bool:
    """Tells whether clicks amend the tracked mask. Those on something far from it start afresh."""
    if not (box := bounding_box(tracked)):
        return False
    margin = box_margin(box, min(tracked.shape))
    near = [
        box[0] - margin <= x < box[2] + margin and box[1] - margin <= y < box[3] + margin
        for x, y, on in prompt.clicks
        if on
    ]
    return not near or any(near)
