"""Warps patches forwards by splatting, so that the gradient reaches their paths."""

import torch
from torch import Tensor
from torch.nn import functional


def patchify(frames: Tensor, side: int) -> Tensor:
    """Cuts frames (B, ..., H, W) into patches (B, cells, ..., side, side)."""
    grid = frames.unflatten(-1, (-1, side)).unflatten(-3, (-1, side))
    return grid.movedim((-4, -2), (1, 2)).flatten(1, 2)


def unpatchify(patches: Tensor, height: int) -> Tensor:
    """Joins patches (B, cells, ..., side, side) into frames (B, ..., height, W)."""
    grid = patches.unflatten(1, (height // patches.shape[-1], -1)).movedim((1, 2), (-4, -2))
    return grid.flatten(-2).flatten(-3, -2)


def splat(patches: Tensor, corners: Tensor, weights: Tensor, size: tuple[int, int]) -> Tensor:
    """Adds up patches (B, N, C, p, p) into frames (B, K, C, H, W), with linear interpolation.

    `corners` (B, N, K, 2) are the x and y of each one's top left in each frame, and `weights` are (B, N, K).
    """
    channels = patches.shape[2]
    side = patches.shape[3] + 1
    steps = corners.shape[2]
    floor = corners.detach().floor()
    right, down = (corners - floor).unbind(3)
    lower = weights * down
    upper = weights - lower
    bilinear = torch.stack([upper - upper * right, upper * right, lower - lower * right, lower * right], 3)
    shifted = torch.stack([functional.pad(patches, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)], 2)
    values = bilinear @ shifted.flatten(3)

    # What leaves the frame lands on a border, which is cut off.
    height, width = size[0] + 2 * side, size[1] + 2 * side
    step, channel, within = (torch.arange(count, device=patches.device) for count in (steps, channels, side))
    x, y = (floor[..., axis].nan_to_num().clamp(-side, size[1 - axis]).long() + side for axis in (0, 1))
    first = (step * channels * height + y) * width + x
    offsets = ((channel[:, None, None] * height + within[:, None]) * width + within).flatten()
    canvas = values.new_zeros(values.shape[0], steps * channels * height * width)
    canvas = canvas.scatter_add(1, (first[..., None] + offsets).flatten(1), values.flatten(1))
    return canvas.unflatten(1, (steps, channels, height, width))[..., side:-side, side:-side]


def upsample_2x(frames: Tensor) -> Tensor:
    """Upsamples bilinearly. As two matrix products, its backward pass takes a fraction of the time."""

    def matrix(side: int) -> Tensor:
        positions = torch.arange(2 * side, device=frames.device, dtype=frames.dtype)
        return (1 - ((positions / 2 - 0.25).clamp(0, side - 1) - positions[:side, None]).abs()).relu()

    return matrix(frames.shape[-2]).T @ (frames @ matrix(frames.shape[-1]))
