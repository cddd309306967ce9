"""Follows objects in whole frames, of which the model may see only a region."""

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


class Area:
    """The part of a video's frames that the model sees."""

    def __init__(self, name: str, size: tuple[int, int], region: Region | None) -> None:
        Geometry(size[1], size[0], 1, 0, False).within(name, region)
        self.name, self.size = name, size
        self.left, self.top, self.width, self.height = region or (0, 0, size[1], size[0])

    def __str__(self) -> str:
        if (self.height, self.width) == self.size:
            return f"the frame of {self.width}x{self.height}"
        return f"the region {self.left},{self.top},{self.width},{self.height} that the model sees"

    def of(self, whole: NDArray[Any]) -> NDArray[Any]:
        return whole[self.top : self.top + self.height, self.left : self.left + self.width]

    def moved(self, hint: Prompt) -> Prompt:
        if hint.mask is not None:
            return Prompt(np.ascontiguousarray(self.of(hint.mask)))
        clicks = tuple((x - self.left, y - self.top, on) for x, y, on in hint.clicks)
        if hint.box is None:
            return Prompt(clicks=clicks)
        x, y, width, height = hint.box
        return replace(hint, box=(x - self.left, y - self.top, width, height), clicks=clicks)


class Tracking:
    def __init__(self, model: SegmentModel, area: Area) -> None:
        self.area, self._model, self._tracker = area, model, model.module.tracker()

    def step(self, frame: Pixels, hints: Prompts) -> NDArray[np.uint8]:
        """Outside the area all is background."""
        area, ids = self.area, np.zeros(self.area.size, np.uint8)
        moved = {number: area.moved(hint) for number, hint in hints.items()}
        with self._model.inference():
            area.of(ids)[:] = self._tracker.step(np.require(area.of(frame), requirements=["C", "W"]), moved)
        return ids
