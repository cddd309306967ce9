"""Holds what several encoders need to know of the same clips, so that it is worked out once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reelwright.encoders import motion
from reelwright.encoders.features import subject
from reelwright.encoders.features.flow import SIDES, Flow
from reelwright.encoders.features.subject import Track

View = Literal["scene", "subject", "spot"]
"""What an encoder is shown: the whole frame, a window that follows what moves, or a close-up of a small spot."""

_FEWEST_FRAMES = 6


@dataclass(frozen=True)
class PatchFeatures:
    """A backbone's features (B, T, h, w, F) before pooling, with the frames and the windows that they are of."""

    patches: Tensor
    frames: list[int]
    track: Track


class ClipAnalysis:
    """Float RGB clips (B, T, 3, H, W) from 0 to 1, with their motion. Use it with autocast off."""

    def __init__(self, clips: Tensor, watch: bool = False) -> None:
        missing = _FEWEST_FRAMES - clips.shape[1]
        self.frames = torch.cat([clips, *[clips[:, -1:]] * missing], 1) if missing > 0 else clips
        self.length: int = self.frames.shape[1]
        self.short_side: int = min(clips.shape[-2:])
        self.watched: list[PatchFeatures] = []
        self._watch = watch

    @cached_property
    def grey(self) -> Tensor:
        return motion.to_grey(self.frames)

    @cached_property
    def camera(self) -> Tensor:
        return subject.camera_motion(self.grey)

    @cached_property
    def moving(self) -> Tensor:
        return subject.own_motion(self.grey, self.camera)

    @cached_property
    def subject(self) -> Track:
        return subject.track_motion(self.moving)

    @cached_property
    def window(self) -> Track:
        """One window that holds all of the clip's motion."""
        centre, half_size = (part[:, None].expand(-1, self.length, -1) for part in motion.motion_window(self.grey))
        return Track(centre, half_size)

    @cached_property
    def flows(self) -> list[Flow]:
        """The flow in that window, from the coarsest scale to the finest."""
        window = subject.crop(self.grey[:, :, None], self.window, max(SIDES))[:, :, 0]
        return [Flow(motion.resize(window, side)) for side in SIDES]

    def spread(self, count: int) -> list[int]:
        """Returns the middle frames of this many equal parts."""
        return [(2 * part + 1) * self.length // (2 * count) for part in range(count)]

    def track(self, view: View, frames: list[int]) -> Track:
        if view == "subject":
            return self.subject.at(frames)
        if view == "spot":
            return subject.track_spot(self.grey[:, frames], self.moving[:, frames])
        zeros = torch.zeros_like(self.frames[:, frames, :2, 0, 0])
        return Track(zeros, zeros + 1)

    def watch(self, patches: Tensor, frames: list[int], track: Track) -> Tensor:
        """Returns the patches. If they are watched, they are kept, and a gradient can be taken with respect to them."""
        if self._watch:
            patches = patches.detach().requires_grad_()
            self.watched.append(PatchFeatures(patches, frames, track))
        return patches
