"""Defines the U-Net that reads a forecaster's cells."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_STDS = 12
"""Bounds a normalised map. The blocks are quadratic, so a rare event would otherwise grow without limit."""


def _clamp_outliers(maps: Tensor) -> Tensor:
    return functional.hardtanh(maps, -_MAX_STDS, _MAX_STDS)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width)
        self.out = nn.Conv2d(width, width, 1)
        self.gate, self.value = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.out.weight)

    def forward(self, maps: Tensor) -> Tensor:
        normed = _clamp_outliers(self.norm(maps))
        return maps + self.out(functional.silu(self.gate(normed)) * self.value(normed))


class UNet(nn.Module):
    def __init__(self, in_chs: int, widths: tuple[int, ...], depths: tuple[int, ...]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.stem = nn.Sequential(nn.BatchNorm2d(in_chs, eps=1e-3), nn.Conv2d(in_chs, widths[0], 1))
        self.before = nn.ModuleList(
            nn.Sequential(*(_Block(width) for _ in range(depth))) for width, depth in zip(widths, depths, strict=True)
        )
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairs)
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs)
        self.after = nn.ModuleList(_Block(fine) for fine, _ in pairs)
        self.norm = nn.BatchNorm2d(widths[0])

    def forward(self, maps: Tensor) -> Tensor:
        levels = [self.before[0](self.stem(maps.contiguous(memory_format=torch.channels_last)))]
        for down, blocks in zip(self.down, self.before[1:], strict=True):
            levels.append(blocks(down(levels[-1])))
        maps = levels.pop()
        for up, block in zip(self.up[::-1], self.after[::-1], strict=True):
            maps = block(levels.pop() + functional.interpolate(up(maps), scale_factor=2.0))
        return _clamp_outliers(self.norm(maps))
