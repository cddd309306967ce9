"""SimVP with gated spatio-temporal attention (Tan et al., 2022), at the size published for Moving MNIST."""

import itertools

import torch
from torch import Tensor, nn

from reelwright.tasks.forecast.models.base import Forecaster, Shape

_MLP_RATIO = 8
_LAYER_SCALE = 0.01


def _conv_norm_act(in_chs: int, width: int, stride: int = 1, upsample: bool = False) -> nn.Sequential:
    convolution = nn.Conv2d(in_chs, width * (4 if upsample else 1), 3, stride, 1)
    nn.init.trunc_normal_(convolution.weight, std=0.02)
    nn.init.zeros_(convolution.bias)  # type: ignore[arg-type]
    return nn.Sequential(
        convolution, nn.PixelShuffle(2) if upsample else nn.Identity(), nn.GroupNorm(2, width), nn.SiLU()
    )


def _depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=width)


class GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = _MLP_RATIO * width
        self.norm = nn.BatchNorm2d(width)
        self.attention = nn.Sequential(
            nn.Conv2d(width, width, 1),
            nn.GELU(),
            _depthwise(width, 5),
            _depthwise(width, 7, 3),
            nn.Conv2d(width, 2 * width, 1),
            nn.GLU(1),
            nn.Conv2d(width, width, 1),
        )
        self.mlp = nn.Sequential(
            nn.BatchNorm2d(width),
            nn.Conv2d(width, hidden, 1),
            _depthwise(hidden, 3),
            nn.GELU(),
            nn.Conv2d(hidden, width, 1),
        )
        self.scales = nn.ParameterList(torch.full((width,), _LAYER_SCALE) for _ in range(2))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                fan_out = layer.weight[0, 0].numel() * layer.out_channels // layer.groups
                nn.init.normal_(layer.weight, std=(2 / fan_out) ** 0.5)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, maps: Tensor) -> Tensor:
        normed = self.norm(maps)
        maps = maps + self.scales[0][:, None, None] * (self.attention(normed) + normed)
        return maps + self.scales[1][:, None, None] * self.mlp(maps)


class SimVP(Forecaster):
    """Predicts as many frames as it is given, whatever the horizon."""

    stride = 4
    min_width = 8  # BatchNorm needs two values, also in a batch of one

    def __init__(self, shape: Shape, width: int = 64, inner: int = 512, blocks: int = 8) -> None:
        super().__init__(shape)
        self.first = _conv_norm_act(shape.channels, width)
        self.encode = nn.Sequential(*(_conv_norm_act(width, width, stride) for stride in (2, 1, 2)))
        self.translate = nn.Sequential()
        for in_chs, out_chs in itertools.pairwise(
            [shape.context * width, *[inner] * (blocks - 1), shape.context * width]
        ):
            self.translate.append(GatedBlock(in_chs))
            if in_chs != out_chs:
                self.translate.append(nn.Conv2d(in_chs, out_chs, 1))
        self.decode = nn.Sequential(
            *(_conv_norm_act(width, width, upsample=upsample) for upsample in (True, False, True))
        )
        self.last = nn.Sequential(_conv_norm_act(width, width), nn.Conv2d(width, shape.channels, 1))

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        steps = past.shape[1]
        skip = self.first(past.flatten(0, 1))
        codes = self.translate(self.encode(skip).unflatten(0, (-1, steps)).flatten(1, 2))
        frames = self.last(self.decode(codes.unflatten(1, (steps, -1)).flatten(0, 1)) + skip)
        return frames.unflatten(0, (-1, steps))
