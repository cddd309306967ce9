"""Turns boxes and clicks into masks with SAM 2, for the trackers that start from a mask."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompt, Prompts
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_int8 import FastSteps
from reelwright.tasks.segment.models.sam2_steps import resize_plane
from reelwright.tasks.segment.models.zoom import Box, bounding_box, box_margin, window_around

_FULL_SIDE = 1024
_BOX_LOOKS = ((512, 0.5), (_FULL_SIDE, 1.5))
"""The side and the margin of each look at a box. The first takes a fifth of the work, and does for a solid object."""
_STABLE = 0.9
"""A mask is stable if this share of it stays when its threshold goes from -1 to 1."""
_UNSURE = 0.75
"""If SAM expects a lower IoU of a box's mask, it has mostly left parts out."""
_TRIAL_CLICKS = 4
_POSSIBLE = -2.0
_BENEFIT_OF_DOUBT = 0.5
_MASK_LOGIT = 4.0
"""How firmly SAM is told of the mask that clicks amend. They must be able to overrule it."""


class _Mask(NamedTuple):
    logits: NDArray[np.float32]
    expected_iou: float


class MaskPrompter:
    """Calls `load` for SAM's network at the first box or click, so that masks alone cost nothing."""

    def __init__(self, load: Callable[[], Any], remembered: int = 0) -> None:
        """It keeps the features of `remembered` pictures, so that a further click on one costs only the decoder."""
        self._steps = cache(lambda side: FastSteps(load(), side))
        self._encode_pixels = lru_cache(remembered)(_encode)

    def _encode(self, steps: FastSteps, picture: Pixels) -> FeaturePyramid:
        return self._encode_pixels(steps, picture.tobytes(), picture.shape)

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
                yield id_, *self._from_box(frame, prompt, prompt.box)
            elif prompt.mask is None:
                tracked = ids == id_
                amended = tracked if _amends(prompt, tracked) else None
                if amended is not None or any(on for _, _, on in prompt.clicks):
                    steps = self._steps(_FULL_SIDE)
                    whole = whole or self._encode(steps, frame)
                    logits = _decode(steps, whole, prompt, ids.shape, amended).logits
                    yield id_, (0, 0, ids.shape[1], ids.shape[0]), logits

    def _from_box(self, frame: Pixels, prompt: Prompt, box: tuple[float, ...]) -> tuple[Box, NDArray[np.float32]]:
        x, y, width, height = box
        points = np.array([(x, y), (x + width, y + height), *(click[:2] for click in prompt.clicks)], float)
        centre = (points.min(0) + points.max(0)) / 2
        for side, margin in _BOX_LOOKS:
            steps = self._steps(side)
            left, top, right, bottom = window = window_around(centre, np.ptp(points, 0), margin, frame.shape[:2])
            clicks = tuple((across - left, down - top, on) for across, down, on in prompt.clicks)
            local = Prompt(box=(x - left, y - top, width, height), clicks=clicks)
            part = frame[top:bottom, left:right]
            features = self._encode(steps, part)
            mask = _decode(steps, features, local, part.shape[:2])
            if np.count_nonzero(mask.logits > 1) > _STABLE * np.count_nonzero(mask.logits > -1):
                return window, mask.logits
        if mask.expected_iou >= _UNSURE or prompt.clicks:
            return window, mask.logits
        trials = (
            replace(local, clicks=(click,)) for click in _trial_clicks(mask.logits, (x - left, y - top, width, height))
        )
        masks = [mask, *(_decode(steps, features, trial, part.shape[:2]) for trial in trials)]
        return window, max(masks, key=lambda one: one.expected_iou).logits + _BENEFIT_OF_DOUBT


def _trial_clicks(logits: NDArray[np.float32], box: tuple[float, ...]) -> Iterator[tuple[float, float, bool]]:
    """Yields clicks that lie far apart, and deep within the parts of the box that could be the object."""
    inside = cv2.rectangle(np.zeros(logits.shape, np.uint8), tuple(map(round, box)), 1, cv2.FILLED)
    depth = cv2.distanceTransform(np.where(logits > _POSSIBLE, inside, 0), cv2.DIST_L2, 3)
    for _ in range(_TRIAL_CLICKS):
        _, deepest, _, (x, y) = cv2.minMaxLoc(depth)
        if deepest:
            yield x, y, True
            cv2.circle(
                depth,
                (x, y),
                round(min(max(2 * deepest, 0.1 * (box[2] * box[3]) ** 0.5), sum(depth.shape))),
                0,
                cv2.FILLED,
            )


def _encode(steps: FastSteps, pixels: bytes, shape: tuple[int, ...]) -> FeaturePyramid:
    picture = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(shape)
    return steps.condition_on_memory(steps.encode(picture.permute(2, 0, 1)), None, 0)


def _decode(
    steps: FastSteps,
    features: FeaturePyramid,
    prompt: Prompt,
    size: tuple[int, ...],
    amended: NDArray[np.bool_] | None = None,
) -> _Mask:
    before = None
    if amended is not None:
        share = resize_plane(torch.from_numpy(amended).to(steps.device), (steps.side // 4,) * 2, antialias=True)
        before = _MASK_LOGIT * (2 * share[None, None] - 1)
    with steps.small_operations():
        candidates = steps.decode(features, steps.prompt_points(prompt, *size), before)
    expected_iou, best = candidates.iou_scores.max(0)
    return _Mask(resize_plane(candidates.logits[best], size).cpu().numpy(), float(expected_iou))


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
