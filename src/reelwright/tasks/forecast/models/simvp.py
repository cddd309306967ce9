"""SimVP with gated spatio-temporal attention (Tan et al., 2022), at the size published for Moving MNIST."""

import itertools

import torch
from torch import Tensor, nn

from reelwright.tasks.forecast.models.base import Forecaster, Shape

_MLP_RATIO, _FIRST_SCALE = 8, 0.01


def _layer(given: int, width: int, stride: int = 1, doubling: bool = False) -> nn.Sequential:
    convolution = nn.Conv2d(given, width * (4 if doubling else 1), 3, stride, 1)
    nn.init.trunc_normal_(convolution.weight, std=0.02)
    nn.init.zeros_(convolution.bias)  # type: ignore[arg-type]
    return nn.Sequential(
        convolution, nn.PixelShuffle(2) if doubling else nn.Identity(), nn.GroupNorm(2, width), nn.SiLU()
    )


def _depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=width)


class GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        wide = _MLP_RATIO * width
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
            nn.BatchNorm2d(width), nn.Conv2d(width, wide, 1), _depthwise(wide, 3), nn.GELU(), nn.Conv2d(wide, width, 1)
        )
        self.scales = nn.ParameterList(torch.full((width,), _FIRST_SCALE) for _ in range(2))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                outputs = layer.weight[0, 0].numel() * layer.out_channels // layer.groups
                nn.init.normal_(layer.weight, std=(2 / outputs) ** 0.5)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, maps: Tensor) -> Tensor:
        normed = self.norm(maps)
        maps = maps + self.scales[0][:, None, None] * (self.attention(normed) + normed)
        return maps + self.scales[1][:, None, None] * self.mlp(maps)


class SimVP(Forecaster):
    """It gives as many frames as it takes, whatever the horizon."""

    stride, least_width = 4, 8  # BatchNorm needs two values, also in a batch of one

    def __init__(self, shape: Shape, width: int = 64, inner: int = 512, blocks: int = 8) -> None:
        super().__init__(shape)
        self.first = _layer(shape.channels, width)
        self.encode = nn.Sequential(*(_layer(width, width, stride) for stride in (2, 1, 2)))
        self.translate = nn.Sequential()
        for given, made in itertools.pairwise([shape.context * width, *[inner] * (blocks - 1), shape.context * width]):
            self.translate.append(GatedBlock(given))
            if given != made:
                self.translate.append(nn.Conv2d(given, made, 1))
        self.decode = nn.Sequential(*(_layer(width, width, doubling=doubling) for doubling in (True, False, True)))
        self.last = nn.Sequential(_layer(width, width), nn.Conv2d(width, shape.channels, 1))

    def forward_frames(self, past: Tensor, *teaching: Tensor | None) -> Tensor:
        steps, fine = past.shape[1], self.first(past.flatten(0, 1))
        codes = self.translate(self.encode(fine).unflatten(0, (-1, steps)).flatten(1, 2))
        frames = self.last(self.decode(codes.unflatten(1, (steps, -1)).flatten(0, 1)) + fine)
        return frames.unflatten(0, (-1, steps))
