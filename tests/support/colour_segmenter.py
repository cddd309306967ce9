"""A segmenter that tracks colours, and drawn videos in which it is always right."""

import numpy as np
import torch
from PIL import Image

from reelwright.tasks.segment.models.base import Segmenter, Tracker

COLOURS = {1: (230, 30, 30), 3: (30, 230, 30), 7: (40, 40, 240)}


class ByColour(Segmenter):
    takes_points = True

    def __init__(self, reach=90.0):
        super().__init__()
        self.reach = torch.nn.Parameter(torch.tensor(reach))
        self.prompted = []
        """For each step of any tracker, the ids of its prompts."""

    def architecture(self):
        return {}

    def tracker(self):
        return _Tracker(self)

    def forward(self, frames, given):
        raise NotImplementedError


class _Tracker(Tracker):
    def __init__(self, network):
        self.network, self.colours = network, {}

    def step(self, frame, prompts):
        self.network.prompted.append(sorted(prompts))
        for number, prompt in prompts.items():
            if prompt.mask is None:
                x, y = prompt.clicks[0][:2] if prompt.clicks else np.add(prompt.box[:2], np.divide(prompt.box[2:], 2))
                self.colours[number] = frame[int(y), int(x)].astype(float)
            elif prompt.mask.any():
                self.colours[number] = np.median(frame[prompt.mask], 0)
        ids = np.zeros(frame.shape[:2], np.uint8)
        for number, colour in self.colours.items():
            ids[np.abs(frame - colour).max(2) < self.network.reach.item()] = number
        for number, prompt in prompts.items():
            if prompt.mask is not None:
                ids[ids == number] = 0
                ids[prompt.mask] = number
        return ids


def squares(count=8, size=(48, 64), since=None):
    """Frames and ids. Each object, from its frame in `since`, is a square of 10 that goes right by 2 a frame."""
    ids = np.zeros((count, *size), np.uint8)
    for lane, (number, first) in enumerate((since or {1: 0, 7: 0}).items()):
        for frame in range(first, count):
            left = 2 + 2 * frame % (size[1] - 14)
            ids[frame, 2 + 14 * lane : 12 + 14 * lane, left : left + 10] = number
    table = np.full((256, 3), 110, np.uint8)
    table[list(COLOURS)] = list(COLOURS.values())
    return table[ids], ids


def save_mask(path, ids, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(ids)
    image.putpalette(palette or bytes(np.random.default_rng(0).integers(0, 256, 768, np.uint8)))
    image.save(path)
    return path
