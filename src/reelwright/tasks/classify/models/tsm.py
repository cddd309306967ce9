"""The Temporal Shift Module (Lin et al., 2019): in each residual branch, some channels come from the next frame, and
as many from the one before."""

import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.io.errors import UsageError
from reelwright.tasks.classify.models.base import Entry
from reelwright.tasks.classify.models.framewise import timm_entry
from reelwright.tasks.classify.models.tsn import TSN

_BLOCK = re.compile("Block|Bottle|Residual")
_SHORTCUT = re.compile("downsample|shortcut|identity")


def shifted(clips: Tensor) -> Tensor:
    """For (B, T, H, W, C). Zeros come in at the ends."""
    part = clips.shape[-1] // 8
    ahead = functional.pad(clips[:, 1:, ..., :part], (0, 0, 0, 0, 0, 0, 0, 1))
    behind = functional.pad(clips[:, :-1, ..., part : 2 * part], (0, 0, 0, 0, 0, 0, 1, 0))
    return torch.cat([ahead, behind, clips[..., 2 * part :]], -1)


def _branch_openings(backbone: nn.Module) -> Iterator[nn.Conv2d]:
    """The first convolution of each innermost block. A block that says that it has no skip is no residual one."""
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
        if not (convs := list(_branch_openings(self.backbone))):
            raise UsageError(
                f"TSM shifts the input of convolutional residual blocks, and {backbone} has none. "
                f"Take a ResNet, RegNet, MobileNet, EfficientNet or ConvNeXt, or give --model lstm-{backbone}."
            )
        for conv in convs:
            conv.register_forward_pre_hook(self._shift)

    def _shift(self, conv: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return shifted(inputs[0].movedim(1, -1).unflatten(0, (-1, self._frames))).flatten(0, 1).movedim(-1, 1)

    def features(self, clips: Tensor) -> Tensor:
        self._frames = clips.shape[1]
        return super().features(clips)


def entry(backbone: str) -> Entry:
    return timm_entry("tsm", TSM, backbone, frames=8, segments=True)
