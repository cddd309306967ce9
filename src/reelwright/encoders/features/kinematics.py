"""Measures how things move in a clip, frame by frame. It has no weights, and so learns nothing of the scene."""

import torch
from torch import Tensor

from reelwright.encoders.features.base import Block, Encoder, Series, in_float32
from reelwright.encoders.features.clip import ClipAnalysis
from reelwright.encoders.features.flow import DIRECTION_WIDTH, RHYTHM_WIDTH

_PATH = 8


class Kinematics(Encoder):
    """Gives the `rhythm` and the `direction` of the flow, and the `path` of the subject and the camera."""

    blocks = (
        Block("rhythm", RHYTHM_WIDTH, ("mean",), measured=True),
        Block("rhythm", RHYTHM_WIDTH, ("std", "max"), measured=True),
        Block("direction", DIRECTION_WIDTH, ("mean", "std", "trend"), measured=True),
        Block("path", _PATH, ("mean", "std", "trend"), measured=True),
    )

    def __call__(self, clip: ClipAnalysis) -> Series:
        with in_float32(clip.frames):
            return {
                "rhythm": torch.stack([series for flow in clip.flows for series in flow.rhythm()], 2),
                "direction": torch.stack([series for flow in clip.flows for series in flow.direction()], 2),
                "path": _path(clip),
            }


def _path(clip: ClipAnalysis) -> Tensor:
    centre, half_size = clip.subject
    velocity = centre[:, 1:] - centre[:, :-1] - clip.camera[..., :2]
    # The inverse hyperbolic sine is a logarithm that keeps the sign.
    speeds = (100 * torch.cat([velocity, clip.camera], 2)).asinh()
    return torch.cat([centre[:, 1:], half_size[:, 1:, :1].log(), speeds], 2)
