"""Tracks objects in whole frames, of which the model may see only a region."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import Region
from reelwright.media.conversion import Geometry, Pixels
from reelwright.tasks.segment.models.base import Prompt, Prompts

if TYPE_CHECKING:
    from reelwright.tasks.segment.model import SegmentModel


class Viewport:
    """The part of a video's frames that the model sees."""

    def __init__(self, name: str, size: tuple[int, int], region: Region | None) -> None:
        Geometry(size[1], size[0], 1, 0, False).within(name, region)
        self.name = name
        self.size = size
        self.left, self.top, self.width, self.height = region or (0, 0, size[1], size[0])

    def __str__(self) -> str:
        if (self.height, self.width) == self.size:
            return f"the frame of {self.width}x{self.height}"
        return f"the region {self.left},{self.top},{self.width},{self.height} that the model sees"

    def crop(self, whole: NDArray[Any]) -> NDArray[Any]:
        return whole[self.top : self.top + self.height, self.left : self.left + self.width]

    def to_local(self, prompt: Prompt) -> Prompt:
        if prompt.mask is not None:
            return Prompt(np.ascontiguousarray(self.crop(prompt.mask)))
        clicks = tuple((x - self.left, y - self.top, on) for x, y, on in prompt.clicks)
        if prompt.box is None:
            return Prompt(clicks=clicks)
        x, y, width, height = prompt.box
        return replace(prompt, box=(x - self.left, y - self.top, width, height), clicks=clicks)


class ViewportTracker:
    def __init__(self, model: SegmentModel, viewport: Viewport) -> None:
        self.viewport = viewport
        self._model = model
        self._tracker = model.module.tracker()

    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        """Return the ids of the whole frame, which is background outside the viewport."""
        viewport = self.viewport
        ids = np.zeros(self.viewport.size, np.uint8)
        local = {number: viewport.to_local(prompt) for number, prompt in prompts.items()}
        with self._model.inference():
            viewport.crop(ids)[:] = self._tracker.step(np.require(viewport.crop(frame), requirements=["C", "W"]), local)
        return ids
