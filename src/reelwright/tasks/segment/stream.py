"""Runs a segmenter on one frame after another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import UsageError
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.schedule import PromptSchedule
from reelwright.tasks.segment.tracking import Viewport, ViewportTracker
from reelwright.tasks.streaming import STREAM_NAME, as_frames

if TYPE_CHECKING:
    from reelwright.tasks.segment.model import SegmentModel


class SegmentStream:
    """Tracks objects in one video, a frame at a time. A segmenter's `stream` returns it, and each has its own state.

    Example:
        ```python
        stream = model.stream()
        stream.step(frames[0], first_mask)
        ids = stream.step(frames[1])  # (H, W)
        ```
    """

    def __init__(self, model: SegmentModel) -> None:
        self._model = model
        self.reset()

    def reset(self) -> None:
        """Begin another video, with no objects."""
        self._tracker: ViewportTracker | None = None
        self._known: set[int] = set()

    def step(self, frame: Any, masks: Any = None, *, box: Any = None, click: Any = None) -> NDArray[np.uint8]:
        """Take the next frame, with any prompts that add or correct objects in it.

        Args:
            frame: uint8 RGB (H, W, 3).
            masks: An array of ids (H, W), or a dict from ids to boolean arrays. An array prompts only the ids in it,
                so one of zeros changes nothing.
            box: (x, y, width, height) in pixels, a list of these, or a dict of either by id.
            click: (x, y) in pixels, a list of these, or a dict of either by id.

        Returns:
            The uint8 object ids (H, W), with 0 for the background.
        """
        frames = as_frames(frame, self._model.record.black_and_white)
        if len(frames) != 1:
            raise UsageError(f"These are {len(frames):,} frames. Give one at a time, as (height, width, 3).")
        if isinstance(masks, str | os.PathLike):  # files that are read one by one could give two colours one id
            raise UsageError(f"A stream takes masks as arrays. Give numpy.asarray(PIL.Image.open({str(masks)!r})).")
        size = frames.shape[1:3]
        tracker = self._tracker or ViewportTracker(self._model, Viewport(STREAM_NAME, size, self._model.framing.region))
        if size != tracker.viewport.size:
            raise UsageError(f"The frame's size is now {size[1]}x{size[0]}. Keep one size, or call reset() first.")
        masks = None if isinstance(masks, Mapping) and not masks else masks
        prompts = UserPrompts.of(*(None if given is None else {0: given} for given in (masks, box, click)))
        self._model.require_supported(prompts)
        schedule = PromptSchedule.from_user(prompts, tracker.viewport, None, 1, known=self._known, may_be_blank=True)
        self._tracker = tracker
        self._known.update(schedule.objects)
        return tracker.step(frames[0], schedule.at(0))
