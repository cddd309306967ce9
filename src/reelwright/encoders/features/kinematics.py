"""Measures how things move in a clip, frame by frame. It has no weights, and so learns nothing of the scene."""

import torch
from torch import Tensor

from reelwright.encoders.features.base import Block, Encoder, Series, in_float32
from reelwright.encoders.features.clip import ClipAnalysis
from reelwright.encoders.features.subject import crop
from reelwright.encoders.motion import box_blur, lucas_kanade, pixel_centres, resize

_SIDES = (16, 32, 64)
"""The flow is measured at each of these sizes, since each suits other speeds."""
_LAGS = (1, 3)
_RHYTHM = (6 + 3 * len(_LAGS)) * len(_SIDES)
_DIRECTION = 11 * len(_SIDES)
_PATH = 8


class Kinematics(Encoder):
    """Gives the `rhythm` and the `direction` of the flow, and the `path` of the subject and the camera."""

    blocks = (
        # The networks' blocks are many and err alike, and would otherwise outvote this one.
        Block("rhythm", _RHYTHM, ("mean",), measured=True, prior=3.0),
        Block("rhythm", _RHYTHM, ("std", "max"), measured=True),
        Block("direction", _DIRECTION, ("mean", "std", "trend"), measured=True),
        Block("path", _PATH, ("mean", "std", "trend"), measured=True),
    )

    def __call__(self, clip: ClipAnalysis) -> Series:
        with in_float32(clip.frames):
            window = crop(clip.grey[:, :, None], clip.window, max(_SIDES))[:, :, 0]
            flows = [_Flow(resize(window, side)) for side in _SIDES]
            return {
                "rhythm": torch.stack([series for flow in flows for series in flow.rhythm()], 2),
                "direction": torch.stack([series for flow in flows for series in flow.direction()], 2),
                "path": _path(clip),
            }


def _path(clip: ClipAnalysis) -> Tensor:
    centre, half_size = clip.subject
    velocity = centre[:, 1:] - centre[:, :-1] - clip.camera[..., :2]
    # The inverse hyperbolic sine is a logarithm that keeps the sign.
    speeds = (100 * torch.cat([velocity, clip.camera], 2)).asinh()
    return torch.cat([centre[:, 1:], half_size[:, 1:, :1].log(), speeds], 2)


class _Flow:
    """The optical flow of square grey clips. Its measures are (B, steps), and are taken where the picture changes."""

    def __init__(self, grey: Tensor) -> None:
        self._grey = box_blur(grey, 3)
        self._down, self._right = lucas_kanade(self._grey)
        self._speed = (self._down.square() + self._right.square()).sqrt()
        self._change = self._grey[:, 1:] - self._grey[:, :-1]
        self._steps = self._change.shape[1] - max(_LAGS)
        weight = box_blur((self._change[:, : self._steps].abs() - 0.01).clamp(min=0) + 1e-6, 3).square()
        self._weight = weight / weight.sum((2, 3), keepdim=True)

    def _mean(self, values: Tensor) -> Tensor:
        return (values[:, : self._steps] * self._weight).sum((2, 3))

    def rhythm(self) -> list[Tensor]:
        """Returns how fast, how much, how uniformly and how steadily things move, whichever way that is."""
        mean = self._mean
        down, right, change = self._down, self._right, self._change
        speed = mean(self._speed) + 0.02
        area = (50 * change.abs() - 0.5).clamp(0.0, 1.0).mean((2, 3))[:, : self._steps]
        lasting = mean((self._grey[:, 3:] - self._grey[:, :-3]).abs()) + 0.003
        series = [
            speed.log(),
            (mean(change.abs()) + 0.002).log(),
            (area + 0.002).log(),
            mean(down.abs()) / speed,
            (mean(down).square() + mean(right).square()).sqrt() / speed,
            (lasting / (mean(change.abs()) + 0.003)).log(),
        ]
        for lag in _LAGS:
            agreement = down[:, lag:] * down[:, :-lag] + right[:, lag:] * right[:, :-lag]
            acceleration = (down[:, lag:] - down[:, :-lag]).square() + (right[:, lag:] - right[:, :-lag]).square()
            energy = mean(change[:, lag:].square()) + mean(change.square()) + 1e-5
            series += [
                mean(agreement) / (mean(self._speed[:, lag:] * self._speed[:, :-lag]) + 0.01),
                (mean(acceleration.sqrt()) + 0.02).log(),
                mean(change[:, lag:] * change[:, :-lag]) / energy,
            ]
        return series

    def direction(self) -> list[Tensor]:
        """Returns the velocity, the place and extent of the motion, its growth and shear, and how it turns."""
        mean = self._mean
        down, right = self._down[:, : self._steps], self._right[:, : self._steps]
        axis = pixel_centres(down.shape[-1], down)[None, None, None]
        y, x = mean(axis.mT), mean(axis)
        dy, dx = axis.mT - y[..., None, None], axis - x[..., None, None]
        height, width = ((mean(offset.square()) + 0.002).sqrt() for offset in (dy, dx))
        slopes = [
            mean(flow * offset) / extent for flow in (down, right) for offset, extent in ((dy, height), (dx, width))
        ]
        turning = mean(right) * mean(self._down[:, 1:]) - mean(down) * mean(self._right[:, 1:])
        return [mean(down), mean(right), y, x, height.log(), width.log(), *slopes, turning]
