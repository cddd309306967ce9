"""Draws labelled events, for `show`, so that their times can be checked by eye."""

import numpy as np

from reelwright.data.sources.dataset import Dataset
from reelwright.media.drawing.sheets import CaptionedClip
from reelwright.tasks.base import Preview

_FRAMES = 8


def preview(data: Dataset) -> Preview:
    shown = []
    for example in data:
        with example.video as video:
            numbers = np.linspace(0, len(video) - 1, _FRAMES).round().astype(int).tolist()
            times = [f"{video.timestamps[number]:.2f} s" for number in numbers]
            places = np.linspace(0, 1, _FRAMES).tolist()
            shown.append(CaptionedClip(video.frames(numbers), ", ".join(example.labels), example.id, places, times))
    return Preview(shown, 4, f"{_FRAMES} frames from the start of an event to its end")
