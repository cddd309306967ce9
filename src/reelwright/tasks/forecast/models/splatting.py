"""Draws patches where they are carried to, so that the gradient reaches their paths."""

import torch
from torch import Tensor
from torch.nn import functional


def as_patches(frames: Tensor, side: int) -> Tensor:
    """From (B, ..., H, W) to (B, cells, ..., side, side)."""
    cut = frames.unflatten(-1, (-1, side)).unflatten(-3, (-1, side))
    return cut.movedim((-4, -2), (1, 2)).flatten(1, 2)


def as_frames(patches: Tensor, height: int) -> Tensor:
    """The other way round."""
    cut = patches.unflatten(1, (height // patches.shape[-1], -1)).movedim((1, 2), (-4, -2))
    return cut.flatten(-2).flatten(-3, -2)


def splat(patches: Tensor, corners: Tensor, weights: Tensor, size: tuple[int, int]) -> Tensor:
    """Adds up patches (B, N, C, p, p) into frames (B, K, C, H, W), with linear interpolation.

    `corners` (B, N, K, 2) are the x and y of each one's top left in each frame, and `weights` are (B, N, K).
    """
    channels, side, steps = patches.shape[2], patches.shape[3] + 1, corners.shape[2]
    whole = corners.detach().floor()
    right, down = (corners - whole).unbind(3)
    lower = weights * down
    upper = weights - lower
    shares = torch.stack([upper - upper * right, upper * right, lower - lower * right, lower * right], 3)
    shifted = torch.stack([functional.pad(patches, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)], 2)
    values = shares @ shifted.flatten(3)

    # What leaves the frame lands on a border, which is cut off.
    height, width = size[0] + 2 * side, size[1] + 2 * side
    step, channel, within = (torch.arange(count, device=patches.device) for count in (steps, channels, side))
    x, y = (whole[..., axis].nan_to_num().clamp(-side, size[1 - axis]).long() + side for axis in (0, 1))
    first = (step * channels * height + y) * width + x
    offsets = ((channel[:, None, None] * height + within[:, None]) * width + within).flatten()
    canvas = values.new_zeros(values.shape[0], steps * channels * height * width)
    canvas = canvas.scatter_add(1, (first[..., None] + offsets).flatten(1), values.flatten(1))
    return canvas.unflatten(1, (steps, channels, height, width))[..., side:-side, side:-side]


def doubled(frames: Tensor) -> Tensor:
    """Bilinear. As two matrix products its backward pass takes a fraction of the time."""

    def matrix(side: int) -> Tensor:
        places = torch.arange(2 * side, device=frames.device, dtype=frames.dtype)
        return (1 - ((places / 2 - 0.25).clamp(0, side - 1) - places[:side, None]).abs()).relu()

    return matrix(frames.shape[-2]).T @ (frames @ matrix(frames.shape[-1]))
