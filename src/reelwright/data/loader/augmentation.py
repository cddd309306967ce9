"""Draws the random augmentation of each training clip."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.config.clips import AugmentConfig
from reelwright.media.conversion import Pixels

ColourChange = NDArray[np.float64]
"""This (3, 4) matrix maps R, G, B and 1 to the new R, G and B, in levels from 0 to 255."""

_LUMA = np.array([0.299, 0.587, 0.114])
_TO_YUV = np.stack([_LUMA, 0.492 * (np.eye(3)[2] - _LUMA), 0.877 * (np.eye(3)[0] - _LUMA)])
_HUE_RADIANS = np.pi / 4  # at a jitter of 1


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    jitter: float = 0.0
    speeds: tuple[float, float] = (1, 1)
    reverse: bool = False
    min_crop: float = 0.75
    on_device: bool = False
    """The loader only draws each clip's change of colours, and the model's device makes it."""

    @classmethod
    def of(cls, settings: AugmentConfig) -> Self:
        speeds = (settings.speed[0], settings.speed[1]) if settings.speed else cls.speeds
        reverse = settings.reverse == "clips"
        return cls(bool(settings.flip), settings.jitter or 0.0, speeds, reverse, settings.min_crop or cls.min_crop)

    def playback(self, rng: np.random.Generator) -> tuple[float, bool]:
        """Draw a log-uniform speed, and whether the clip plays backwards."""
        return float(np.exp(rng.uniform(*np.log(self.speeds)))), self.reverse and rng.random() < 0.5

    def recolour(self, clip: Pixels, rng: np.random.Generator) -> None:
        recolour(clip, self.colour_change(clip, rng))

    def colour_change(self, clip: Pixels, rng: np.random.Generator) -> ColourChange:
        """Draw the colour jitter of a (T, H, W, 3) clip. Its four changes make one matrix, so they take one pass."""
        brightness, contrast, saturation, hue = 1 + self.jitter * rng.uniform(-1, 1, 4)
        cos, sin = (saturation * part((hue - 1) * _HUE_RADIANS) for part in (np.cos, np.sin))
        colours = np.linalg.inv(_TO_YUV) @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YUV
        grey = clip[:, ::8, ::8].mean((0, 1, 2)) @ _LUMA
        return np.asarray(brightness * np.c_[contrast * colours, np.full(3, (1 - contrast) * grey)])


def recolour(clip: Pixels, change: ColourChange) -> None:
    """Change the clip's colours in place."""
    rows = clip.reshape(-1, *clip.shape[2:])
    cv2.transform(rows, change, dst=rows)
