"""Shows a pretrained image or video network the whole frame, the subject, or a small spot."""

import torch

from reelwright.encoders.features.base import Backbone, Block, Encoder, Series, in_float32, weighted_mean
from reelwright.encoders.features.clip import ClipAnalysis, View
from reelwright.encoders.features.subject import Track, crop

_FRAMES = {"scene": 4, "subject": 8, "spot": 8}
_SIDES = {"scene": 168, "subject": 140, "spot": 70}
"""These hold for a backbone that takes any size. They are what a CPU can afford."""
_SIDE_OF_SMALL_VIDEOS = 112


class Appearance(Encoder):
    """Gives the backbone's summary of each step, and but for a spot the mean of its patches where things move."""

    def __init__(self, backbone: Backbone, view: View) -> None:
        self._backbone = backbone
        self._view = view
        self.scene_width = backbone.patch_width if view == "scene" else 0
        width = self.scene_width + backbone.summary_width + (0 if view == "spot" else backbone.patch_width)
        self.blocks = (Block("features", width, ("mean", "max")),)
        if view != "spot":
            self.blocks += (Block("features", width, ("trend",)),)

    def __call__(self, clip: ClipAnalysis) -> Series:
        backbone = self._backbone
        frames = clip.spread(backbone.fixed_frames or min(_FRAMES[self._view], clip.length))
        side = min(_SIDES[self._view], max(clip.short_side, _SIDE_OF_SMALL_VIDEOS))
        side = backbone.fixed_side or round(side / backbone.side_multiple) * backbone.side_multiple
        with in_float32(clip.frames):
            track = clip.track(self._view, frames)
            pictures = backbone.normalise(crop(clip.frames[:, frames], track, side))
        summary, patches = (part.float() for part in backbone(pictures))
        if self._view == "spot":
            return {"features": clip.watch(summary[:, :, None, None], *_steps(frames, track, summary))[:, :, 0, 0]}
        frames, track = _steps(frames, track, patches)
        patches = clip.watch(patches, frames, track)
        with in_float32(patches):
            moving = crop(clip.moving[:, frames, None], track, patches.shape[2])[:, :, 0] + 1e-5
            scene = [patches.mean((2, 3))] if self.scene_width else []
            return {"features": torch.cat([*scene, summary, weighted_mean(patches, moving)], 2)}


def _steps(frames: list[int], track: Track, output: torch.Tensor) -> tuple[list[int], Track]:
    """Returns the first frame of each step and its window, since a video network may join frames."""
    kept = list(range(0, len(frames), len(frames) // output.shape[1]))
    return [frames[place] for place in kept], track.at(kept)
