"""The Temporal Shift Module (Lin et al., 2019): in each residual branch, some channels come from the next frame, and
as many from the one before."""

import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.io.errors import UsageError
from reelwright.tasks.classify.models.tsn import TSN

_BLOCK = re.compile("Block|Bottle|Residual")
_SHORTCUT = re.compile("downsample|shortcut|identity")


def temporal_shift(clips: Tensor) -> Tensor:
    """Shifts an eighth of the channels of (B, T, H, W, C) each way in time. Zeros come in at the ends."""
    fold = clips.shape[-1] // 8
    ahead = functional.pad(clips[:, 1:, ..., :fold], (0, 0, 0, 0, 0, 0, 0, 1))
    behind = functional.pad(clips[:, :-1, ..., fold : 2 * fold], (0, 0, 0, 0, 0, 0, 1, 0))
    return torch.cat([ahead, behind, clips[..., 2 * fold :]], -1)


def _first_convs(backbone: nn.Module) -> Iterator[nn.Conv2d]:
    """Yields the first convolution of each innermost block, except where the block says that it has no skip."""
    for block in backbone.modules():
        inner = [(name, module) for name, module in block.named_modules() if name]
        if not _BLOCK.search(type(block).__name__) or not getattr(block, "has_skip", True):
            continue
        if not any(_BLOCK.search(type(module).__name__) for _, module in inner):
            yield from [m for name, m in inner if isinstance(m, nn.Conv2d) and not _SHORTCUT.search(name)][:1]


class TSM(TSN):
    framewise = False

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__(backbone, classes)
        self._frames = 1
        if not (convs := list(_first_convs(self.backbone))):
            raise UsageError(
                f"TSM shifts the input of convolutional residual blocks, and {backbone} has none. "
                f"Take a ResNet, RegNet, MobileNet, EfficientNet or ConvNeXt, or give --model lstm-{backbone}."
            )
        for conv in convs:
            conv.register_forward_pre_hook(self._shift)

    def _shift(self, conv: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        clips = inputs[0].movedim(1, -1).unflatten(0, (-1, self._frames))
        return temporal_shift(clips).flatten(0, 1).movedim(-1, 1)

    def forward_features(self, clips: Tensor) -> Tensor:
        self._frames = clips.shape[1]
        return super().forward_features(clips)
