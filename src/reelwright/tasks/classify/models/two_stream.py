"""The default classifier: a timm image backbone looks at a frame and at flow, and its copy at frame differences.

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

from reelwright.encoders.image_backbone import image_backbone, image_stages, image_weights
from reelwright.encoders.layers import Normalise
from reelwright.encoders.per_sample_rng import chances
from reelwright.encoders.stages import Stage
from reelwright.tasks.classify.models import movement
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

_LUMA = (0.299, 0.587, 0.114)
_LARGEST_MOTION_SIDE = 128
_MOST_MOTION_IMAGES = 10
_BLOCK_GAIN, _DROPOUT, _BLOCK_DROPOUT = 16, 0.2, 0.25


class TwoStream(Classifier):
    """Takes clips of any length and size."""

    always_calibrated = True

    def __init__(self, backbone: str, num_classes: int) -> None:
        super().__init__()
        self.tuned_backbone = image_backbone(backbone)
        self.fixed_backbone = copy.deepcopy(self.tuned_backbone)
        self.normalise = Normalise(*(self.tuned_backbone.pretrained_cfg[name] for name in ("mean", "std")))
        width = 2 * self.tuned_backbone.num_features
        self.head = Head([width, width, width, movement.SUMMARY_WIDTH], num_classes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def stages(self) -> list[Stage]:
        """The backbone that sees frames is the first to be frozen: tuned on a small data set, it learns the scenes."""
        first, *later = image_stages(self.tuned_backbone)
        return [[*self.fixed_backbone.parameters(), *first], *later]

    def own_names(self, name: str) -> list[str]:
        return [f"{backbone}.{name.removeprefix('backbone.')}" for backbone in ("tuned_backbone", "fixed_backbone")]

    def features(self, clips: Tensor) -> Tensor:
        """One vector a clip: appearance, flow, differences, and the summary of movement."""
        # Small differences between frames would not survive half precision.
        with torch.autocast(clips.device.type, enabled=False):
            picture = self.normalise(clips[:, clips.shape[1] // 2])
            grey = clips.movedim(2, -1) @ clips.new_tensor(_LUMA)
            if (missing := 4 - grey.shape[1]) > 0:
                grey = torch.cat([grey, *[grey[:, -1:]] * missing], dim=1)
            window = movement.moving_window(grey)
            side = min(_LARGEST_MOTION_SIDE, max(64, min(clips.shape[-2:]) * 3 // 2))
            close = movement.zoom(grey, *window, side)
            count = min(_MOST_MOTION_IMAGES, grey.shape[1] // 3)
            starts = [round(image * (grey.shape[1] - 4) / max(1, count - 1)) for image in range(count)]
            steps = close[:, 1:] - close[:, :-1]
            differences = self._varied(torch.stack([steps[:, start : start + 3] for start in starts], dim=1))
            activity = differences.abs().mean(2, keepdim=True)
            flow = movement.flow_images(close, starts[::2])
            summary = movement.summary(grey, *window)
            change = (grey[:, 1:] - grey[:, :-1]).abs().mean(1, keepdim=True)
        blocks = [
            _pooled(self.fixed_backbone, picture[:, None], change[:, None]),
            _pooled(self.fixed_backbone, _in_image_range(2 * flow), activity[:, ::2]),
            _pooled(self.tuned_backbone, _in_image_range(8 * differences), activity),
            summary,
        ]
        return torch.cat(blocks, dim=1)

    def _varied(self, differences: Tensor) -> Tensor:
        """Contrast varies, and a dark thing on a light ground moves just as a light one on a dark ground does."""
        if not self.training:
            return differences
        contrast, sign = chances(differences) - 0.5, chances(differences) - 0.5
        return differences * (0.8 * contrast).exp() * torch.where(sign < 0, -1, 1)


def _in_image_range(values: Tensor) -> Tensor:
    return 2.5 * values.tanh()


def _pooled(backbone: Any, images: Tensor, change: Tensor) -> Tensor:
    """For images (B, N, 3, H, W): the mean over each clip's pictures, and the mean over what moves in them."""
    maps = backbone.forward_features(images.flatten(0, 1).contiguous(memory_format=torch.channels_last)).float()
    change = change.flatten(0, 1)
    cell = math.ceil(change.shape[-2] / maps.shape[-2]), math.ceil(change.shape[-1] / maps.shape[-1])
    weight = (
        functional.interpolate(functional.avg_pool2d(change, cell, ceil_mode=True), maps.shape[-2:]).square() + 1e-7
    )
    pooled = torch.cat([maps.mean((2, 3)), (maps * weight).sum((2, 3)) / weight.sum((2, 3))], dim=1)
    return pooled.unflatten(0, (-1, images.shape[1])).mean(1)


class Head(nn.Module):
    """A linear layer over standardised blocks of features, each with the same say whatever its width."""

    lr_scale = 60.0
    mean: Tensor
    scale: Tensor

    def __init__(self, widths: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self._widths = list(widths)
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("scale", torch.ones(sum(widths)))
        self.dropout = nn.Dropout(_DROPOUT)
        self.linear = nn.Linear(sum(widths), num_classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    @torch.no_grad()
    def calibrate(self, features: Tensor) -> None:
        """Standardise by these training features. The floor keeps one that hardly varies from being blown up."""
        self.mean.copy_(features.mean(0))
        blocks = features.std(0, correction=0).split(self._widths)
        self.scale.copy_(torch.cat([_BLOCK_GAIN / len(std) / (std + 0.1 * std.mean() + 1e-3) for std in blocks]))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            standard = self.dropout((features.float() - self.mean) * self.scale)
            if self.training and self.dropout.p:
                # Each block is sometimes missing, so that each must tell the classes apart without the others.
                kept = torch.rand(len(features), len(self._widths), device=features.device) >= _BLOCK_DROPOUT
                standard = torch.cat(
                    [block * kept[:, [k]] for k, block in enumerate(standard.split(self._widths, 1))], 1
                )
            logits: Tensor = self.linear(standard)
        return logits


_DEFAULTS = Defaults(least_tuned_side=0, lr=5e-4, tuning_lr=5e-4, head_lr_scale=None, least_steps=0)
MODELS = {
    f"motion-{name}": Entry(
        family="motion",
        build=partial(TwoStream, f"{name}.a1_in1k"),
        defaults=_DEFAULTS,
        published=partial(image_weights, f"{name}.a1_in1k"),
        classes=2,
    )
    for name in ("resnet18", "resnet50")
}
