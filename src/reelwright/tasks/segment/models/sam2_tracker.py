"""Following objects with SAM 2, a frame at a time."""

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.media.picture import Pixels
from reelwright.tasks.segment.models.base import Prompt, Prompts, Tracker
from reelwright.tasks.segment.models.sam2_encoder import Features
from reelwright.tasks.segment.models.sam2_memory import Bank
from reelwright.tasks.segment.models.sam2_steps import Found, Steps, scaled


class Sam2Tracker(Tracker):
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._now = -1
        self.banks: dict[int, Bank] = {}

    @torch.inference_mode()
    def step(self, frame: Pixels, hints: Prompts) -> NDArray[np.uint8]:
        self._now += 1
        size = frame.shape[:2]
        # An object that has never been visible leaves nothing to look for.
        shown = [number for number, hint in hints.items() if hint.mask is None or hint.mask.any()]
        if not (numbers := sorted({*self.banks, *shown})):
            return np.zeros(size, np.uint8)
        features = self._steps.encode(torch.from_numpy(frame.copy()).permute(2, 0, 1))
        highest = torch.zeros(size, device=self._steps.device)
        winners = torch.zeros_like(highest, dtype=torch.uint8)
        for number in numbers:
            hint = hints.get(number)
            found = self._find(features, self.banks.get(number), hint, size)
            memory = self._steps.remember(features, found, self._now, hinted=hint is not None)
            self.banks.setdefault(number, self._steps.bank()).add(self._now, memory, found.pointer, hint is not None)
            if hint is None or hint.mask is None:
                logits = scaled(found.logits, size)
                winners.masked_fill_(logits > highest, number)
                highest = torch.maximum(highest, logits)
        ids = winners.cpu().numpy()
        for number, hint in hints.items():
            if hint.mask is not None:
                ids[hint.mask] = number
        return ids

    def _find(self, features: Features, bank: Bank | None, hint: Prompt | None, size: tuple[int, ...]) -> Found:
        steps = self._steps
        if hint is None:
            return steps.choose(steps.decode(steps.recall(features, bank, self._now)))
        if hint.mask is not None:
            return steps.accept(features, torch.from_numpy(hint.mask.copy()))
        points = steps.points(hint, *size)
        if bank is not None and hint.box is None:
            # Clicks amend what the memory finds. If that is nothing, one on the object starts afresh, like a box.
            found = steps.choose(steps.decode(steps.recall(features, bank, self._now), points))
            if found.visible or not any(on for _, _, on in hint.clicks):
                return found
        return steps.choose(steps.decode(steps.recall(features, None, self._now), points))
