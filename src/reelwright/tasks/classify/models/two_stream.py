"""A timm image backbone looks at a frame and at flow, and its copy at frame differences.

The two streams follow Simonyan and Zisserman (2014), and differences in place of optical flow follow Wang et al.'s
Temporal Segment Networks (2016). The backbones' weights have their own licences; see docs/licences.md.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.encoders import motion
from reelwright.encoders.image_backbone import backbone_stages, create_backbone, download_timm_weights
from reelwright.encoders.layers import Normalise, Standardise, as_images
from reelwright.encoders.per_sample_rng import rand_per_sample
from reelwright.encoders.stages import Stage
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

_MAX_MOTION_SIDE = 128
_MAX_MOTION_IMAGES = 10
_BLOCK_GAIN = 16
_DROPOUT = 0.2
_BLOCK_DROPOUT = 0.25


class TwoStream(Classifier):
    """Classifies clips of any length and size, by their appearance and their motion."""

    always_calibrated = True

    def __init__(self, backbone: str, num_classes: int) -> None:
        super().__init__()
        self.tuned_backbone = create_backbone(backbone)
        self.fixed_backbone = copy.deepcopy(self.tuned_backbone)
        self.normalise = Normalise(*(self.tuned_backbone.pretrained_cfg[name] for name in ("mean", "std")))
        width = 2 * self.tuned_backbone.num_features
        self.head = Head([width, width, width, motion.SUMMARY_WIDTH], num_classes)
        self.scene_features = slice(self.tuned_backbone.num_features)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def stages(self) -> list[Stage]:
        """Puts the backbone that sees frames in the first stage: tuned on a small data set, it learns the scenes."""
        first, *later = backbone_stages(self.tuned_backbone)
        return [[*self.fixed_backbone.parameters(), *first], *later]

    def remap_key(self, name: str) -> list[str]:
        return [f"{backbone}.{name.removeprefix('backbone.')}" for backbone in ("tuned_backbone", "fixed_backbone")]

    def forward_features(self, clips: Tensor) -> Tensor:
        """Returns (B, F), joined from appearance, flow, differences and the summary of motion."""
        # Small differences between frames would not survive half precision.
        with torch.autocast(clips.device.type, enabled=False):
            frame = self.normalise(clips[:, clips.shape[1] // 2])
            grey = motion.to_grey(clips)
            if (missing := 4 - grey.shape[1]) > 0:
                grey = torch.cat([grey, *[grey[:, -1:]] * missing], dim=1)
            window = motion.motion_window(grey)
            side = min(_MAX_MOTION_SIDE, max(64, min(clips.shape[-2:]) * 3 // 2))
            cropped = motion.crop_window(grey, *window, side)
            count = min(_MAX_MOTION_IMAGES, grey.shape[1] // 3)
            starts = [round(image * (grey.shape[1] - 4) / max(1, count - 1)) for image in range(count)]
            steps = cropped[:, 1:] - cropped[:, :-1]
            differences = self._augment(torch.stack([steps[:, start : start + 3] for start in starts], dim=1))
            activity = differences.abs().mean(2, keepdim=True)
            flow = motion.flow_images(cropped, starts[::2])
            summary = motion.motion_summary(grey, *window)
            change = (grey[:, 1:] - grey[:, :-1]).abs().mean(1, keepdim=True)
        blocks = [
            _pool_features(self.fixed_backbone, frame[:, None], change[:, None]),
            _pool_features(self.fixed_backbone, _to_image_range(2 * flow), activity[:, ::2]),
            _pool_features(self.tuned_backbone, _to_image_range(8 * differences), activity),
            summary,
        ]
        return torch.cat(blocks, dim=1)

    def _augment(self, differences: Tensor) -> Tensor:
        """Varies the contrast and its sign in training, as dark on light moves just as light on dark does."""
        if not self.training:
            return differences
        contrast = rand_per_sample(differences) - 0.5
        sign = rand_per_sample(differences) - 0.5
        return differences * (0.8 * contrast).exp() * torch.where(sign < 0, -1, 1)


def _to_image_range(values: Tensor) -> Tensor:
    return 2.5 * values.tanh()


def _pool_features(backbone: Any, images: Tensor, change: Tensor) -> Tensor:
    """Maps images (B, N, 3, H, W) to (B, 2 * F): their features' mean, and the mean weighted by `change`."""
    maps = backbone.forward_features(as_images(images)).float()
    change = change.flatten(0, 1)
    cell = math.ceil(change.shape[-2] / maps.shape[-2]), math.ceil(change.shape[-1] / maps.shape[-1])
    change = functional.interpolate(functional.avg_pool2d(change, cell, ceil_mode=True), maps.shape[-2:])
    weight = change.square() + 1e-7
    pooled = torch.cat([maps.mean((2, 3)), (maps * weight).sum((2, 3)) / weight.sum((2, 3))], dim=1)
    return pooled.unflatten(0, (-1, images.shape[1])).mean(1)


class Head(Standardise):
    """A linear layer over standardised blocks of features, each with the same weight whatever its width."""

    lr_scale = 60.0

    def __init__(self, widths: Sequence[int], num_classes: int) -> None:
        super().__init__(sum(widths))
        self._widths = list(widths)
        self.dropout = nn.Dropout(_DROPOUT)
        self.linear = nn.Linear(sum(widths), num_classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    @torch.no_grad()
    def calibrate(self, features: Tensor) -> None:
        """Measures training features (N, F). A floor keeps a nearly constant one from being blown up."""
        self.mean.copy_(features.mean(0))
        blocks = features.std(0, correction=0).split(self._widths)
        self.scale.copy_(torch.cat([_BLOCK_GAIN / len(std) / (std + 0.1 * std.mean() + 1e-3) for std in blocks]))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            standardised = self.dropout(super().forward(features))
            if self.training and self.dropout.p:
                # Each block is sometimes missing, so that each must tell the classes apart without the others.
                kept = torch.rand(len(features), len(self._widths), device=features.device) >= _BLOCK_DROPOUT
                blocks = standardised.split(self._widths, 1)
                standardised = torch.cat([block * kept[:, [index]] for index, block in enumerate(blocks)], 1)
            return self.linear(standardised)


_DEFAULTS = Defaults(min_pretrained_side=0, lr=5e-4, finetune_lr=5e-4, head_lr_scale=None, min_steps=0)
MODELS = {
    f"motion-{name}": Entry(
        family="motion",
        build=partial(TwoStream, f"{name}.a1_in1k"),
        defaults=_DEFAULTS,
        published=partial(download_timm_weights, f"{name}.a1_in1k"),
        classes=2,
    )
    for name in ("resnet18", "resnet50")
}
