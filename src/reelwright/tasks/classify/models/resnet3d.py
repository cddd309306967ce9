"""3D ResNets in the shapes of VMZ: R3D and R(2+1)D (Tran et al., 2018), and ir- and ip-CSN (Tran et al., 2019).

Layers are named as in a 2D ResNet, so that R3D can be inflated from one's weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.depthwise import DepthwiseConv3d
from reelwright.encoders.image_backbone import download_timm_weights
from reelwright.encoders.layers import LinearHead, Normalise, as_volumes, init_kaiming_normal
from reelwright.encoders.stages import Stage, group_stages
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
_MEAN = (110.201, 100.64, 95.9966)
_STD = (58.1489, 56.4701, 55.3324)
_INFLATED_FROM = {"r3d-18": "resnet18.a1_in1k", "r3d-34": "resnet34.a1_in1k", "r3d-50": "resnet50.a1_in1k"}

ConvFactory = Callable[[int, int, int], nn.Module]
"""Builds a convolution from input channels, output channels and stride."""


def _conv(in_chs: int, out_chs: int, kernel: tuple[int, int, int], stride: Any = 1) -> nn.Conv3d:
    padding: Any = tuple(side // 2 for side in kernel)
    return nn.Conv3d(in_chs, out_chs, kernel, stride, padding, bias=False)


def _norm(channels: int) -> nn.BatchNorm3d:
    return nn.BatchNorm3d(channels, eps=1e-3)


class FactorisedConv(nn.Sequential):
    """Factorises one 3D convolution into two."""

    def __init__(self, middle: nn.Conv3d, last: nn.Conv3d, relu: bool = True) -> None:
        super().__init__()
        self.middle = middle
        self.middle_bn = _norm(middle.out_channels)
        self.activation = nn.ReLU(inplace=True) if relu else nn.Identity()
        self.last = last


def _two_plus_one(in_chs: int, out_chs: int, stride: int) -> nn.Module:
    """Keeps a 3D convolution's number of parameters. Unlike torchvision, it finds each one's middle width anew."""
    middle = 27 * in_chs * out_chs // (9 * in_chs + 3 * out_chs)
    return FactorisedConv(
        _conv(in_chs, middle, (1, 3, 3), (1, stride, stride)), _conv(middle, out_chs, (3, 1, 1), (stride, 1, 1))
    )


_CONVS: dict[str, ConvFactory] = {
    "r3d": lambda in_chs, out_chs, stride: _conv(in_chs, out_chs, (3, 3, 3), stride),
    "r2plus1d": _two_plus_one,
    "ir-csn": lambda _, out_chs, stride: DepthwiseConv3d(out_chs, (3, 3, 3), stride),
    "ip-csn": lambda in_chs, out_chs, stride: FactorisedConv(
        _conv(in_chs, out_chs, (1, 1, 1)), DepthwiseConv3d(out_chs, (3, 3, 3), stride), relu=False
    ),
}


class ResidualBlock(nn.Module):
    def __init__(self, conv: ConvFactory, in_chs: int, width: int, out_chs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        if bottleneck:
            convs = [_conv(in_chs, width, (1, 1, 1)), conv(width, width, stride), _conv(width, out_chs, (1, 1, 1))]
        else:
            convs = [conv(in_chs, width, stride), conv(width, out_chs, 1)]
        self._depth = len(convs)
        for index, layer in enumerate(convs, 1):
            self.add_module(f"conv{index}", layer)
            self.add_module(f"bn{index}", _norm(out_chs if index == self._depth else width))
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or in_chs != out_chs:
            self.downsample = nn.Sequential(_conv(in_chs, out_chs, (1, 1, 1), stride), _norm(out_chs))

    def forward(self, volumes: Tensor) -> Tensor:
        branch = volumes
        for index in range(1, self._depth + 1):
            branch = getattr(self, f"bn{index}")(getattr(self, f"conv{index}")(branch))
            branch = (branch + self.downsample(volumes) if index == self._depth else branch).relu_()
        return branch


class ResNet3d(Classifier):
    def __init__(self, kind: str, depth: int, classes: int) -> None:
        super().__init__()
        bottleneck = depth == 26 or depth >= 50
        self.normalise = Normalise([value / 255 for value in _MEAN], [value / 255 for value in _STD])
        self.conv1: nn.Module = _conv(3, 64, (3, 7, 7), (1, 2, 2))
        if kind == "r2plus1d":
            self.conv1 = FactorisedConv(_conv(3, 45, (1, 7, 7), (1, 2, 2)), _conv(45, 64, (3, 1, 1)))
        self.bn1 = _norm(64)
        self.pool = nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)) if bottleneck else nn.Identity()
        in_chs = 64
        for stage, (width, count) in enumerate(zip(_WIDTHS, _BLOCKS[depth], strict=True), 1):
            blocks = nn.Sequential()
            out_chs = 4 * width if depth >= 50 else width
            for index in range(count):
                stride = 2 if index == 0 and stage > 1 else 1
                blocks.append(ResidualBlock(_CONVS[kind], in_chs, width, out_chs, stride, bottleneck))
                in_chs = out_chs
            self.add_module(f"layer{stage}", blocks)
        init_kaiming_normal(self)
        self.head = LinearHead(in_chs, classes)

    def _layers(self) -> list[nn.Module]:
        return [getattr(self, f"layer{stage}") for stage in (1, 2, 3, 4)]

    def stages(self) -> list[Stage]:
        return group_stages([self.conv1, self.bn1], *self._layers())

    def forward_features(self, clips: Tensor) -> Tensor:
        volumes = self.pool(self.bn1(self.conv1(as_volumes(self.normalise(clips)))).relu_())
        for layer in self._layers():
            volumes = layer(volumes)
        return volumes.mean((2, 3, 4))


def _entry(kind: str, depth: int) -> Entry:
    side = 224 if depth == 26 or depth >= 50 else 112
    image_model = _INFLATED_FROM.get(f"{kind}-{depth}")
    return Entry(
        family="resnet3d",
        build=partial(ResNet3d, kind, depth),
        defaults=Defaults(clip=ClipShape(frames=8 if side == 112 else 16, side=side), min_pretrained_side=side),
        published=partial(download_timm_weights, image_model) if image_model else None,
    )


_DEPTHS = {
    "r2plus1d": (10, 18, 34),
    "r3d": (10, 18, 34, 50),
    "ir-csn": (26, 50, 101, 152),
    "ip-csn": (26, 50, 101, 152),
}
MODELS = {f"{kind}-{depth}": _entry(kind, depth) for kind, depths in _DEPTHS.items() for depth in depths}
