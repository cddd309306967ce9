"""3D ResNets in the shapes of VMZ: R3D and R(2+1)D (Tran et al., 2018), and ir- and ip-CSN (Tran et al., 2019).

Layers are named as in a 2D ResNet, so that R3D can start from its twin's weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.depthwise import DepthwiseConv3d
from reelwright.encoders.image_backbone import image_weights
from reelwright.encoders.layers import LinearHead, Normalise, as_volumes, he_normal
from reelwright.encoders.stages import Stage, stages_of
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

_BLOCKS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    26: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_WIDTHS = (64, 128, 256, 512)
_MEAN, _STD = (110.201, 100.64, 95.9966), (58.1489, 56.4701, 55.3324)
_TWINS = {"r3d-18": "resnet18.a1_in1k", "r3d-34": "resnet34.a1_in1k", "r3d-50": "resnet50.a1_in1k"}

Conv = Callable[[int, int, int], nn.Module]
"""From input channels, output channels and stride."""


def _conv(inputs: int, outputs: int, kernel: tuple[int, int, int], stride: Any = 1) -> nn.Conv3d:
    padding: Any = tuple(side // 2 for side in kernel)
    return nn.Conv3d(inputs, outputs, kernel, stride, padding, bias=False)


def _norm(channels: int) -> nn.BatchNorm3d:
    return nn.BatchNorm3d(channels, eps=1e-3)


class Factored(nn.Module):
    """Two convolutions in place of one."""

    def __init__(self, middle: nn.Conv3d, last: nn.Conv3d, relu: bool = True) -> None:
        super().__init__()
        self.middle, self.middle_bn = middle, _norm(middle.out_channels)
        self.activation, self.last = nn.ReLU(inplace=True) if relu else nn.Identity(), last

    def forward(self, volumes: Tensor) -> Tensor:
        return self.last(self.activation(self.middle_bn(self.middle(volumes))))


def _two_plus_one(inputs: int, outputs: int, stride: int) -> nn.Module:
    """As wide in the middle as keeps a 3D convolution's parameters, for each convolution anew, unlike torchvision."""
    middle = 27 * inputs * outputs // (9 * inputs + 3 * outputs)
    return Factored(
        _conv(inputs, middle, (1, 3, 3), (1, stride, stride)), _conv(middle, outputs, (3, 1, 1), (stride, 1, 1))
    )


_CONVS: dict[str, Conv] = {
    "r3d": lambda inputs, outputs, stride: _conv(inputs, outputs, (3, 3, 3), stride),
    "r2plus1d": _two_plus_one,
    "ir-csn": lambda _, outputs, stride: DepthwiseConv3d(outputs, (3, 3, 3), stride),
    "ip-csn": lambda inputs, outputs, stride: Factored(
        _conv(inputs, outputs, (1, 1, 1)), DepthwiseConv3d(outputs, (3, 3, 3), stride), relu=False
    ),
}


class Block(nn.Module):
    def __init__(self, conv: Conv, inputs: int, width: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        if bottleneck:
            convs = [_conv(inputs, width, (1, 1, 1)), conv(width, width, stride), _conv(width, outputs, (1, 1, 1))]
        else:
            convs = [conv(inputs, width, stride), conv(width, outputs, 1)]
        self._depth = len(convs)
        for place, layer in enumerate(convs, 1):
            self.add_module(f"conv{place}", layer)
            self.add_module(f"bn{place}", _norm(outputs if place == self._depth else width))
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != outputs:
            self.downsample = nn.Sequential(_conv(inputs, outputs, (1, 1, 1), stride), _norm(outputs))

    def forward(self, volumes: Tensor) -> Tensor:
        branch = volumes
        for place in range(1, self._depth + 1):
            branch = getattr(self, f"bn{place}")(getattr(self, f"conv{place}")(branch))
            branch = (branch + self.downsample(volumes) if place == self._depth else branch).relu_()
        return branch


class ResNet3d(Classifier):
    def __init__(self, kind: str, depth: int, classes: int) -> None:
        super().__init__()
        bottleneck = depth == 26 or depth >= 50
        self.normalise = Normalise([value / 255 for value in _MEAN], [value / 255 for value in _STD])
        self.conv1: nn.Module = _conv(3, 64, (3, 7, 7), (1, 2, 2))
        if kind == "r2plus1d":
            self.conv1 = Factored(_conv(3, 45, (1, 7, 7), (1, 2, 2)), _conv(45, 64, (3, 1, 1)))
        self.bn1 = _norm(64)
        self.pool = nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)) if bottleneck else nn.Identity()
        inputs = 64
        for stage, (width, count) in enumerate(zip(_WIDTHS, _BLOCKS[depth], strict=True), 1):
            blocks, outputs = nn.Sequential(), width * (4 if depth >= 50 else 1)
            for place in range(count):
                blocks.append(Block(_CONVS[kind], inputs, width, outputs, 1 + (place == 0 and stage > 1), bottleneck))
                inputs = outputs
            self.add_module(f"layer{stage}", blocks)
        he_normal(self)
        self.head = LinearHead(inputs, classes)

    def _layers(self) -> list[nn.Module]:
        return [getattr(self, f"layer{stage}") for stage in (1, 2, 3, 4)]

    def stages(self) -> list[Stage]:
        return stages_of([self.conv1, self.bn1], *self._layers())

    def features(self, clips: Tensor) -> Tensor:
        volumes = self.pool(self.bn1(self.conv1(as_volumes(self.normalise(clips)))).relu_())
        for layer in self._layers():
            volumes = layer(volumes)
        return volumes.mean((2, 3, 4))


def _entry(kind: str, depth: int) -> Entry:
    side, twin = 224 if depth == 26 or depth >= 50 else 112, _TWINS.get(f"{kind}-{depth}")
    return Entry(
        family="resnet3d",
        build=partial(ResNet3d, kind, depth),
        defaults=Defaults(clip=ClipShape(frames=8 if side == 112 else 16, side=side), least_tuned_side=side),
        published=partial(image_weights, twin) if twin else None,
    )


_DEPTHS = {
    "r2plus1d": (10, 18, 34),
    "r3d": (10, 18, 34, 50),
    "ir-csn": (26, 50, 101, 152),
    "ip-csn": (26, 50, 101, 152),
}
MODELS = {f"{kind}-{depth}": _entry(kind, depth) for kind, depths in _DEPTHS.items() for depth in depths}
