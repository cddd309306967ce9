"""I3D (Carreira and Zisserman, 2017): Inception v1 in three dimensions, with TensorFlow's padding.

Layers are named as in torchvision's GoogLeNet, which is its 2D twin.
"""

import re
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import GoogLeNet_Weights

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import LinearHead, Normalise, as_volumes, he_normal, same_padding
from reelwright.encoders.stages import Stage, stages_of
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry
from reelwright.tasks.classify.models.torchvision_video import torchvision_weights

Triple = tuple[int, int, int]

_MIXES = {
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
_CONVERTED = {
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
    **{f"Mixed_{name[0]}{chr(ord(name[1]) + 1)}": f"inception{name}" for name in _MIXES},
}


def _padded(volumes: Tensor, kernel: Triple, stride: Triple) -> Tensor:
    pairs = [same_padding(*sides) for sides in zip(volumes.shape[2:], kernel, stride, strict=True)]
    return functional.pad(volumes, [pad for pair in reversed(pairs) for pad in pair])


class Pool(nn.Module):
    """It follows a ReLU, so zeros can pad it."""

    def __init__(self, kernel: Triple, stride: Triple) -> None:
        super().__init__()
        self._window = kernel, stride

    def forward(self, volumes: Tensor) -> Tensor:
        return functional.max_pool3d(_padded(volumes, *self._window), *self._window)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, outputs, side, stride, side // 2 if stride == 1 else 0, bias=False)
        self.bn = nn.BatchNorm3d(outputs, eps=1e-3)

    def forward(self, volumes: Tensor) -> Tensor:
        return self.bn(self.conv(volumes)).relu_()


class Mix(nn.Module):
    def __init__(self, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.branch1 = Unit(inputs, widths[0], 1)
        self.branch2 = nn.Sequential(Unit(inputs, widths[1], 1), Unit(widths[1], widths[2], 3))
        self.branch3 = nn.Sequential(Unit(inputs, widths[3], 1), Unit(widths[3], widths[4], 3))
        self.branch4 = nn.Sequential(Pool((3, 3, 3), (1, 1, 1)), Unit(inputs, widths[5], 1))

    def forward(self, volumes: Tensor) -> Tensor:
        return torch.cat([branch(volumes) for branch in self.children()], 1)


class I3D(Classifier):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.normalise = Normalise([0.5] * 3, [0.5] * 3)
        self.conv1, self.pool1 = Unit(3, 64, 7, 2), Pool((1, 3, 3), (1, 2, 2))
        self.conv2, self.conv3, inputs = Unit(64, 64, 1), Unit(64, 192, 3), 192
        for name, widths in _MIXES.items():
            if name in _POOLS_BEFORE:
                self.add_module(f"pool{name}", Pool(*_POOLS_BEFORE[name]))
            self.add_module(f"inception{name}", Mix(inputs, widths))
            inputs = widths[0] + widths[2] + widths[4] + widths[5]
        he_normal(self)
        self.head = LinearHead(inputs, classes)

    def stages(self) -> list[Stage]:
        mixes = [[getattr(self, f"inception{name}") for name in _MIXES if name[0] == stage] for stage in "345"]
        return stages_of(self.conv1, [self.conv2, self.conv3], *mixes)

    def own_names(self, name: str) -> list[str]:
        name = re.sub(r"^logits\.conv3d", "head.linear", name)
        return [".".join(_CONVERTED.get(part, part) for part in name.split("."))]

    def features(self, clips: Tensor) -> Tensor:
        volumes = _padded(as_volumes(self.normalise(clips)), (7, 7, 7), (2, 2, 2))
        for layer in list(self.children())[1:-1]:
            volumes = layer(volumes)
        return volumes.mean((2, 3, 4))


MODELS = {
    "i3d": Entry(
        family="i3d",
        build=I3D,
        defaults=Defaults(clip=ClipShape(), least_tuned_side=224),
        published=partial(torchvision_weights, GoogLeNet_Weights.IMAGENET1K_V1, ("aux1.", "aux2.", "fc.")),
    )
}
