"""I3D (Carreira and Zisserman, 2017): Inception v1 in three dimensions, with TensorFlow's padding.

Layers are named as in torchvision's GoogLeNet, whose weights it is inflated from.
"""

import re

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import LinearHead, Normalise, as_volumes, init_kaiming_normal, same_padding
from reelwright.encoders.stages import Stage, group_stages
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry
from reelwright.tasks.classify.models.torchvision_video import torchvision_weights

Triple = tuple[int, int, int]

_INCEPTION_WIDTHS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
_POOLS_BEFORE: dict[str, tuple[Triple, Triple]] = {
    "3a": ((1, 3, 3), (1, 2, 2)),
    "4a": ((3, 3, 3), (2, 2, 2)),
    "5a": ((2, 2, 2), (2, 2, 2)),
}
# The names in PyTorch conversions of DeepMind's Kinetics weights. Their blocks' letters are one further on.
_CONVERTED_NAMES = {
    "Conv3d_1a_7x7": "conv1",
    "Conv3d_2b_1x1": "conv2",
    "Conv3d_2c_3x3": "conv3",
    "conv3d": "conv",
    "b0": "branch1",
    "b1a": "branch2.0",
    "b1b": "branch2.1",
    "b2a": "branch3.0",
    "b2b": "branch3.1",
    "b3b": "branch4.1",
    **{f"Mixed_{name[0]}{chr(ord(name[1]) + 1)}": f"inception{name}" for name in _INCEPTION_WIDTHS},
}


def _pad_same(volumes: Tensor, kernel: Triple, stride: Triple) -> Tensor:
    pairs = [same_padding(*sides) for sides in zip(volumes.shape[2:], kernel, stride, strict=True)]
    return functional.pad(volumes, [pad for pair in reversed(pairs) for pad in pair])


class MaxPool3dSame(nn.MaxPool3d):
    """Max-pools with TensorFlow's padding. It follows a ReLU, so zeros can pad it."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(_pad_same(input, self.kernel_size, self.stride))  # type: ignore[arg-type]


class ConvNormAct(nn.Module):
    def __init__(self, in_chs: int, out_chs: int, side: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv3d(in_chs, out_chs, side, stride, side // 2 if stride == 1 else 0, bias=False)
        self.bn = nn.BatchNorm3d(out_chs, eps=1e-3)

    def forward(self, volumes: Tensor) -> Tensor:
        return self.bn(self.conv(volumes)).relu_()


class InceptionBlock(nn.Module):
    def __init__(self, in_chs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.branch1 = ConvNormAct(in_chs, widths[0], 1)
        self.branch2 = nn.Sequential(ConvNormAct(in_chs, widths[1], 1), ConvNormAct(widths[1], widths[2], 3))
        self.branch3 = nn.Sequential(ConvNormAct(in_chs, widths[3], 1), ConvNormAct(widths[3], widths[4], 3))
        self.branch4 = nn.Sequential(MaxPool3dSame((3, 3, 3), (1, 1, 1)), ConvNormAct(in_chs, widths[5], 1))

    def forward(self, volumes: Tensor) -> Tensor:
        return torch.cat([branch(volumes) for branch in self.children()], 1)


class I3D(Classifier):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.normalise = Normalise([0.5] * 3, [0.5] * 3)
        self.conv1 = ConvNormAct(3, 64, 7, 2)
        self.pool1 = MaxPool3dSame((1, 3, 3), (1, 2, 2))
        self.conv2 = ConvNormAct(64, 64, 1)
        self.conv3 = ConvNormAct(64, 192, 3)
        in_chs = 192
        for name, widths in _INCEPTION_WIDTHS.items():
            if name in _POOLS_BEFORE:
                self.add_module(f"pool{name}", MaxPool3dSame(*_POOLS_BEFORE[name]))
            self.add_module(f"inception{name}", InceptionBlock(in_chs, widths))
            in_chs = widths[0] + widths[2] + widths[4] + widths[5]
        init_kaiming_normal(self)
        self.head = LinearHead(in_chs, classes)

    def stages(self) -> list[Stage]:
        blocks = [
            [getattr(self, f"inception{name}") for name in _INCEPTION_WIDTHS if name[0] == stage] for stage in "345"
        ]
        return group_stages(self.conv1, [self.conv2, self.conv3], *blocks)

    def remap_key(self, name: str) -> list[str]:
        name = re.sub(r"^logits\.conv3d", "head.linear", name)
        return [".".join(_CONVERTED_NAMES.get(part, part) for part in name.split("."))]

    def forward_features(self, clips: Tensor) -> Tensor:
        volumes = _pad_same(as_volumes(self.normalise(clips)), (7, 7, 7), (2, 2, 2))
        for layer in list(self.children())[1:-1]:
            volumes = layer(volumes)
        return volumes.mean((2, 3, 4))


def _published() -> StoredWeights:
    from torchvision.models import GoogLeNet_Weights

    return torchvision_weights(GoogLeNet_Weights.IMAGENET1K_V1, ("aux1.", "aux2.", "fc."))


MODELS = {
    "i3d": Entry(
        family="i3d",
        build=I3D,
        defaults=Defaults(clip=ClipShape(), min_pretrained_side=224),
        published=_published,
    )
}
