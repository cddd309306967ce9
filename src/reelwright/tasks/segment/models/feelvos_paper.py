"""FEELVOS as it was published: DeepLabv3+ decoded to stride 4, and a head of large separable convolutions."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reelwright.encoders.image_backbone import create_feature_backbone
from reelwright.tasks.segment.models.feelvos import (
    Appearance,
    Design,
    Embedding,
    Feelvos,
    FrameFeatures,
    History,
    subsample_cells,
)

_WIDTH = 256
_SKIP_WIDTH = 48
_EMBEDDING_WIDTH = 100
_HEAD_LAYERS = 4
_HEAD_KERNEL = 7
_CUES = 3
_TRAINING_KEYS = 1024
_INITIAL_SCALE = 0.1


def _conv_norm_act(in_chs: int, out_chs: int, kernel: int = 1, dilation: int = 1, norm: bool = True) -> nn.Sequential:
    """Builds a convolution with its norm and ReLU. It is separable if the kernel is over 1."""
    layers = [nn.Conv2d(in_chs, out_chs, 1, bias=not norm)]
    if kernel > 1:
        layers.insert(0, nn.Conv2d(in_chs, in_chs, kernel, 1, "same", dilation, groups=in_chs, bias=not norm))
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)  # BatchNorm is frozen by default, so nothing else keeps the scale
    stages = [(layer, nn.BatchNorm2d(layer.out_channels) if norm else nn.Identity(), nn.ReLU()) for layer in layers]
    return nn.Sequential(*(part for stage in stages for part in stage))


class _Decoder(nn.Module):
    def __init__(self, shallow: int, deep: int, rates: Sequence[int]) -> None:
        super().__init__()
        self.whole = _conv_norm_act(deep, _WIDTH, norm=False)
        self.branches = nn.ModuleList(
            [_conv_norm_act(deep, _WIDTH), *(_conv_norm_act(deep, _WIDTH, 3, dilation) for dilation in rates)]
        )
        self.merge = _conv_norm_act((len(rates) + 2) * _WIDTH, _WIDTH)
        self.skip = _conv_norm_act(shallow, _SKIP_WIDTH)
        self.refine = nn.Sequential(_conv_norm_act(_WIDTH + _SKIP_WIDTH, _WIDTH, 3), _conv_norm_act(_WIDTH, _WIDTH, 3))
        # At their usual size, new features would put every distance at 1 and drown the head's three cues.
        last_norm = [layer for layer in self.refine.modules() if isinstance(layer, nn.BatchNorm2d)][-1]
        nn.init.constant_(last_norm.weight, _INITIAL_SCALE)

    def forward(self, shallow: Tensor, deep: Tensor) -> Tensor:
        image_pool = self.whole(deep.mean((2, 3), keepdim=True)).expand(-1, -1, *deep.shape[2:])
        context = self.merge(torch.cat([image_pool, *(branch(deep) for branch in self.branches)], 1))
        context = F.interpolate(context, shallow.shape[2:], mode="bilinear", align_corners=True)
        return self.refine(torch.cat([context, self.skip(shallow)], 1))


class PaperFeelvos(Feelvos):
    aligns_corners = True

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.backbone, (shallow, deep) = create_feature_backbone(design.backbone, (4, None), design.output_stride)
        self.decoder = _Decoder(shallow, deep, design.atrous_rates)
        self.embedding = Embedding(_WIDTH, _EMBEDDING_WIDTH)
        widths = [_WIDTH + _CUES] + [_WIDTH] * (_HEAD_LAYERS - 1)
        layers = [] if design.classes else [_conv_norm_act(width, _WIDTH, _HEAD_KERNEL, norm=False) for width in widths]
        last = nn.Conv2d(_WIDTH, len(design.classes) + 1, 1)
        self.head = nn.Sequential(*layers, last)
        nn.init.normal_(last.weight, std=_WIDTH**-0.5)
        # Random 7x7 kernels would scramble the cues four times over, so the head starts by passing each cell on.
        for unit in layers:
            weight = unit.get_parameter("0.weight")
            nn.init.dirac_(weight, len(weight))

    def forward_features(self, frames: Tensor) -> dict[str, Tensor]:
        features = self.decoder(*self.backbone(self.normalise(frames)))
        if self.design.classes:
            return {"classes": self.head(features)}
        return {"features": features, "embedding": self.embedding(features)}

    def appearances(self, encoded: FrameFeatures, labels: Tensor, objects: int, given: bool) -> list[Appearance | None]:
        embedding = encoded["embedding"]
        rows, columns = (
            torch.linspace(0, side - 1, cells, device=labels.device).round().long()
            for side, cells in zip(labels.shape, embedding.shape[1:], strict=True)
        )
        cell_labels = labels[rows][:, columns]
        limit = _TRAINING_KEYS if self.training and given else math.inf
        chosen = (subsample_cells(cell_labels == number, limit) for number in range(objects))
        return [Appearance(embedding.flatten(1).T[cells]) if len(cells) else None for cells in chosen]

    def forward_head(self, encoded: FrameFeatures, history: History) -> Tensor:
        features = encoded["features"]
        cues = (
            self.global_cue(encoded, history.given),
            self.resize_like(self.previous_probabilities(history), features),
            self.local_cue(encoded, history),
        )
        return torch.cat([self.head(torch.cat([features, cue])[None])[0] for cue in torch.stack(cues, 1)])
