"""A segmenter that is given one frame after another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import UsageError
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.schedule import Schedule
from reelwright.tasks.segment.tracking import Area, Tracking
from reelwright.tasks.streaming import STREAM_NAME, as_frames

if TYPE_CHECKING:
    from reelwright.tasks.segment.model import SegmentModel


class SegmentStream:
    """For one video. Streams of one model do not disturb each other."""

    def __init__(self, model: SegmentModel) -> None:
        self._model = model
        self.reset()

    def reset(self) -> None:
        """Begin another video, with no objects."""
        self._tracking: Tracking | None = None
        self._known: set[int] = set()

    def step(self, frame: Any, masks: Any = None, *, box: Any = None, click: Any = None) -> NDArray[np.uint8]:
        """Take uint8 RGB (H, W, 3), and give its ids (H, W), which are 0 for the background.

        `masks` adds or corrects objects in this frame: an array of ids, or a dict from ids to arrays of booleans.
        An array speaks only of the ids in it, so one of zeros changes nothing.
        `box` is (x, y, width, height) and `click` is (x, y); each may be a list, or a dict by id.
        """
        if len(frames := as_frames(frame, self._model.record.black_and_white)) != 1:
            raise UsageError(f"These are {len(frames):,} frames. Give one at a time, as (height, width, 3).")
        if isinstance(masks, str | os.PathLike):  # files that are read one by one could give two colours one id
            raise UsageError(f"A stream takes masks as arrays. Give numpy.asarray(PIL.Image.open({str(masks)!r})).")
        size = frames.shape[1:3]
        tracking = self._tracking or Tracking(self._model, Area(STREAM_NAME, size, self._model.framing.region))
        if size != tracking.area.size:
            raise UsageError(f"The frame's size is now {size[1]}x{size[0]}. Keep one size, or call reset() first.")
        masks = None if isinstance(masks, Mapping) and not masks else masks
        prompts = UserPrompts.of(*(None if given is None else {0: given} for given in (masks, box, click)))
        prompts.require_taken_by(self._model)
        hints = Schedule.given(prompts, tracking.area, None, 1, known=self._known, may_be_blank=True).at(0)
        self._tracking = tracking
        self._known.update(hints)
        return tracking.step(frames[0], hints)
