"""Tracks objects with SAM 2, a frame at a time."""

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompt, Prompts, Tracker
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_memory import MemoryBank
from reelwright.tasks.segment.models.sam2_steps import Prediction, Sam2Steps, resize_plane


class Sam2Tracker(Tracker):
    def __init__(self, steps: Sam2Steps) -> None:
        self._steps = steps
        self._now = -1
        self.memory_banks: dict[int, MemoryBank] = {}

    @torch.inference_mode()
    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        self._now += 1
        size = frame.shape[:2]
        # An object that has never been visible leaves nothing to look for.
        visible = [id_ for id_, prompt in prompts.items() if prompt.mask is None or prompt.mask.any()]
        object_ids = sorted({*self.memory_banks, *visible})
        if not object_ids:
            return np.zeros(size, np.uint8)
        features = self._steps.encode(torch.from_numpy(frame.copy()).permute(2, 0, 1))
        highest = torch.zeros(size, device=self._steps.device)
        winners = torch.zeros_like(highest, dtype=torch.uint8)
        for id_ in object_ids:
            prompt = prompts.get(id_)
            prediction = self._predict(features, self.memory_banks.get(id_), prompt, size)
            memory = self._steps.encode_memory(features, prediction, self._now, prompted=prompt is not None)
            bank = self.memory_banks.setdefault(id_, self._steps.new_memory_bank())
            bank.add(self._now, memory, prediction.pointer, prompted=prompt is not None)
            if prompt is None or prompt.mask is None:
                logits = resize_plane(prediction.logits, size)
                winners.masked_fill_(logits > highest, id_)
                highest = torch.maximum(highest, logits)
        ids = winners.cpu().numpy()
        for id_, prompt in prompts.items():
            if prompt.mask is not None:
                ids[prompt.mask] = id_
        return ids

    def _predict(
        self, features: FeaturePyramid, memory_bank: MemoryBank | None, prompt: Prompt | None, size: tuple[int, ...]
    ) -> Prediction:
        steps = self._steps
        if prompt is None:
            return steps.select_mask(steps.decode(steps.condition_on_memory(features, memory_bank, self._now)))
        if prompt.mask is not None:
            return steps.use_given_mask(features, torch.from_numpy(prompt.mask.copy()))
        points = steps.prompt_points(prompt, *size)
        if memory_bank is not None and prompt.box is None:
            # Clicks amend what the memory finds. If that is nothing, one on the object starts afresh, like a box.
            conditioned = steps.condition_on_memory(features, memory_bank, self._now)
            prediction = steps.select_mask(steps.decode(conditioned, points))
            if prediction.visible or not any(on for _, _, on in prompt.clicks):
                return prediction
        return steps.select_mask(steps.decode(steps.condition_on_memory(features, None, self._now), points))
