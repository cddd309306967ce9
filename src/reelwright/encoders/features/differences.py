"""Shows an image network the differences between frames, as Wang et al.'s Temporal Segment Networks (2016) do."""

import torch

from reelwright.encoders.features.backbones import ResNet18
from reelwright.encoders.features.base import Block, Encoder, Series, in_float32, weighted_mean
from reelwright.encoders.features.clip import ClipAnalysis, View
from reelwright.encoders.features.subject import crop
from reelwright.encoders.motion import resize

_MAX_IMAGES = 10
_SIDES = (64, 128)


class Differences(Encoder):
    """Encodes images whose channels are three successive differences, in the window of all motion or the subject's."""

    def __init__(self, backbone: ResNet18, view: View) -> None:
        self._backbone = backbone
        self._follows_subject = view == "subject"
        self.blocks = (Block("features", 2 * sum(backbone.late_widths), ("mean",)),)

    def __call__(self, clip: ClipAnalysis) -> Series:
        count = min(_MAX_IMAGES, clip.length // 3)
        starts = [round(image * (clip.length - 4) / (count - 1)) for image in range(count)]
        middles = [start + 2 for start in starts]
        with in_float32(clip.frames):
            track = (clip.subject if self._follows_subject else clip.window).at(middles)
            # The four frames of an image share one window, or the background would seem to move.
            runs = torch.stack([clip.grey[:, start : start + 4] for start in starts], 1)
            runs = crop(runs, track, min(max(clip.short_side, _SIDES[0]), _SIDES[1]))
            differences = runs[:, :, 1:] - runs[:, :, :-1]
        pooled = []
        for maps in self._backbone.late_maps(2.5 * (8 * differences).tanh()):
            patches = clip.watch(maps.float(), middles, track)
            with in_float32(patches):
                activity = resize(differences.abs().mean(2), patches.shape[2]).square() + 1e-7
                pooled += [patches.mean((2, 3)), weighted_mean(patches, activity)]
        return {"features": torch.cat(pooled, 2)}
