"""Defines the interface of a segmenter: a forward pass to train with, and a tracker to predict with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from reelwright.media.conversion import Pixels

ABSENT = -1e4
"""The logit of an object that a sample does not have. It is finite in half precision too."""


@dataclass(frozen=True)
class Prompt:
    """Says where one object is in one frame, in its pixels: by a mask, or else by a box, clicks or both."""

    mask: NDArray[np.bool_] | None = None
    """If it is empty, the object is not visible."""
    box: tuple[float, float, float, float] | None = None
    """The box's x, y, width and height."""
    clicks: tuple[tuple[float, float, bool], ...] = ()
    """Each click's x and y, and whether it is on the object."""


Prompts = Mapping[int, Prompt]
"""The prompts of one frame, by the user's ids from 1 to 255."""


class Tracker(ABC):
    """Tracks objects through one video, whose frames have one size. Its memory does not grow with their number."""

    @abstractmethod
    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        """Returns the ids (H, W) in the next RGB frame (H, W, 3). A given mask comes back as it is.

        A prompt adds an object or corrects a known one, and the others go on. Before the first, all is background.
        The caller sets the precision, with autocast.
        """


class Segmenter(nn.Module, ABC):
    takes_points = False
    """Whether it reads a box or a click itself. If not, its tracker has SAM 2.1 make a mask of them."""
    takes_flow = False
    """Whether `forward` takes the optical flow as a third input."""
    aligns_corners = False
    """Whether its logits are to be scaled with their corners on the frame's."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """Returns what builds the network again offline, apart from the weights, in a form that JSON can hold."""

    @abstractmethod
    def tracker(self) -> Tracker:
        """Starts a tracker on the network's device. Trackers share the weights and nothing else."""

    @abstractmethod
    def forward(self, frames: Tensor, given: Tensor) -> Tensor:
        """Returns logits (B, T - 2, objects + 1, h, w) for all frames but the first two, with the background first.

        `frames` is uint8 RGB (B, T, 3, H, W): a reference from anywhere in the video, and then frames in order.
        `given` is int64 (B, 2, H, W), the masks of the first two: 0, the objects from 1 without gaps, or `VOID`. Later
        frames follow the network's own masks. The logits cover the whole frame at any resolution, and there are as
        many objects as the batch's fullest reference has; the rest of a sample's are `ABSENT`.
        """
