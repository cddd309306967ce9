"""Does adaptive average pooling on every device. Apple's MPS has it only for sizes that divide each other."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def adaptive_avg_pool2d(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Pools maps (N, C, H, W) to `size`, as torch's function of this name does."""
    if maps.is_mps and (maps.shape[-2] % size[0] or maps.shape[-1] % size[1]):
        return avg_pool_by_matmul(maps, size)
    return functional.adaptive_avg_pool2d(maps, (size[0], size[1]))


def avg_pool_by_matmul(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Averages the rows by one matrix product and the columns by another."""
    with torch.autocast(maps.device.type, enabled=False):
        rows = _window_means(maps.shape[-2], size[0]).to(maps)
        columns = _window_means(maps.shape[-1], size[1]).to(maps)
        return rows @ maps @ columns.T


def _window_means(length: int, count: int) -> Tensor:
    """Returns weights (count, length) by which each output averages the inputs that its part of the axis touches."""
    outputs = torch.arange(count)[:, None]
    inputs = torch.arange(length)
    inside = ((inputs + 1) * count > outputs * length) & (inputs * count < (outputs + 1) * length)
    return inside / inside.sum(1, keepdim=True)
