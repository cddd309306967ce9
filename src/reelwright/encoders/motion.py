"""Measures where and how a clip moves, with no learnt weights. Clips are grey, (B, T, H, W), from 0 to 1."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

SUMMARY_WIDTH = 30

_LUMA = (0.299, 0.587, 0.114)
_CODEC_NOISE = 0.02
_WINDOW_SPREADS = 2.2
_MIN_WINDOW = 0.3
_FLOW_SIDE = 40
_BAND_ROWS = 32


def pixel_centres(length: int, like: Tensor) -> Tensor:
    """Returns the centres of an axis's pixels, between -1 and 1."""
    return like.new_tensor((np.arange(length) * 2 + 1) / length - 1)


def to_grey(clips: Tensor) -> Tensor:
    """Turns RGB clips (B, T, 3, H, W) into their luma."""
    return clips.movedim(2, -1) @ clips.new_tensor(_LUMA)


def gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the central differences downwards and rightwards."""
    padded = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    return (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2, (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2


def _frame_change(grey: Tensor) -> Tensor:
    """Returns the change (B, T - 1, H, W). It is never 0, so that a still clip changes everywhere alike."""
    return ((grey[:, 1:] - grey[:, :-1]).abs() - _CODEC_NOISE).clamp(min=0).square() + 1e-9


def _block_means(planes: Tensor, side: int) -> Tensor:
    """Returns what `avg_pool2d` does, in less time on a CPU."""
    for _ in range(2):
        end = planes.shape[-2] // side * side
        planes = functools.reduce(torch.add, (planes[..., first:end:side, :] for first in range(side))).mT
    return planes / side**2


def moments(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the centre and the variance, each (B, T, 2), of maps (B, T, H, W)."""
    centres, variances = [], []
    for profile in (mass.sum(3), mass.sum(2)):
        profile = profile / profile.sum(2, keepdim=True)
        axis = pixel_centres(profile.shape[2], mass)
        centres.append((profile * axis).sum(2))
        variances.append((profile * (axis - centres[-1][..., None]).square()).sum(2))
    return torch.stack(centres, 2), torch.stack(variances, 2)


def motion_window(grey: Tensor) -> tuple[Tensor, Tensor]:
    """Finds the window that holds the clip's motion, and returns its centre and half-size, each (B, 2) as y and x."""
    change = _frame_change(_block_means(grey, max(1, min(grey.shape[-2:]) // 56)))
    centre, variance = (part[:, 0] for part in moments(change.mean(1, keepdim=True)))
    half_size = (_WINDOW_SPREADS * variance.sqrt()).clamp(_MIN_WINDOW, 1.0)
    half_size = torch.maximum(half_size, 0.75 * half_size.flip(1))  # no thin strips
    return torch.minimum(torch.maximum(centre, half_size - 1), 1 - half_size), half_size


def resampling(centre: Tensor, half_size: Tensor, length: int, side: int) -> Tensor:
    """Returns the matrices (..., side, length) that resample one axis of each window, with antialiasing.

    Beyond the frame's border, its last pixels repeat.
    """
    radius = half_size[..., None, None]
    targets = centre[..., None, None] + radius * pixel_centres(side, centre)[:, None]
    targets = targets.clamp(1 / length - 1, 1 - 1 / length)
    support = (2 * radius / side).clamp(min=2 / length)
    near = (1 - (targets - pixel_centres(length, centre)).abs() / support).clamp(min=0)
    return near / near.sum(-1, keepdim=True)


@functools.lru_cache(maxsize=64)
def _whole_axis(length: int, side: int) -> NDArray[np.float64]:
    """Returns `resampling` for a whole axis. As an array it is one constant in an export, and not twenty operations."""
    targets = ((np.arange(side) + 0.5) * length / side).clip(0.5, length - 0.5)
    near = (1 - np.abs(targets[:, None] - np.arange(length) - 0.5) / max(1, length / side)).clip(min=0)
    return np.asarray(near / near.sum(1, keepdims=True))


def resize(planes: Tensor, side: int) -> Tensor:
    """Resamples (..., H, W) to (..., side, side)."""
    return resize_to(planes, side, side)


def resize_to(planes: Tensor, height: int, width: int) -> Tensor:
    if planes.shape[-2:] == (height, width):
        return planes
    bands = [planes.new_tensor(weights) @ planes[..., rows, :] for weights, rows in _bands(planes.shape[-2], height)]
    return torch.cat(bands, -2) @ planes.new_tensor(_whole_axis(planes.shape[-1], width)).T


@functools.lru_cache(maxsize=64)
def _bands(length: int, side: int) -> list[tuple[NDArray[np.float64], slice]]:
    """Cuts `_whole_axis` into bands, each with the only rows that it reads. The rest of the matrix is zeros."""
    bands = []
    for weights in np.array_split(_whole_axis(length, side), min(side, -(-length // _BAND_ROWS))):
        read = np.flatnonzero(weights.any(0))
        rows = slice(int(read[0]), int(read[-1]) + 1)
        bands.append((weights[:, rows], rows))
    return bands


def crop_window(grey: Tensor, centre: Tensor, half_size: Tensor, side: int) -> Tensor:
    """Resamples the window to (B, T, side, side) by two matrix products, which run on every device."""
    rows, columns = (resampling(centre[:, axis], half_size[:, axis], grey.shape[2 + axis], side) for axis in range(2))
    return ((rows[:, None] @ grey).flatten(1, 2) @ columns.mT).unflatten(1, (-1, side))


def motion_summary(grey: Tensor, centre: Tensor, half_size: Tensor) -> Tensor:
    """Returns (B, SUMMARY_WIDTH) for direction, speed, growth and turning, which an image network barely sees."""
    small = box_blur(crop_window(grey, centre, half_size, _FLOW_SIDE), 3)
    down, right = lucas_kanade(small)
    change = _frame_change(small)
    weight = change / change.sum((2, 3), keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (weight * values).sum((2, 3))

    ys, xs = pixel_centres(_FLOW_SIDE, grey)[:, None], pixel_centres(_FLOW_SIDE, grey)
    y, x = mean(ys), mean(xs)
    dy, dx = ys - y[..., None, None], xs - x[..., None, None]
    vy, vx = mean(down), mean(right)
    spread = mean(dy.square() + dx.square()).sqrt() + 0.05
    series = torch.stack(
        [
            vy,
            vx,
            y,
            x,
            spread,
            (mean(down.abs() + right.abs()) * half_size.mean(1, keepdim=True) + 0.01).log(),
            mean(down * dy + right * dx) / spread,
            mean(down * dx - right * dy) / spread,
        ],
        dim=1,
    )
    average = series.mean(2, keepdim=True)
    std = (series - average).square().mean(2).sqrt()
    trend = (series * pixel_centres(series.shape[2], grey)).mean(2)
    turning = torch.stack([(a[:, :-1] * b[:, 1:] - b[:, :-1] * a[:, 1:]).sum(1) for a, b in ((vx, vy), (x, y))], 1)
    return torch.cat([average[..., 0], std, trend, turning.asinh(), centre, half_size], dim=1)


def flow_images(grey: Tensor, starts: Sequence[int]) -> Tensor:
    """Returns (B, images, 3, H, W): the flow over four frames from each start, as rightwards, downwards and speed."""
    runs = torch.stack([grey[:, start : start + 4] for start in starts], dim=1).flatten(0, 1)
    down, right = (part.mean(1) for part in lucas_kanade(box_blur(functional.avg_pool2d(runs, 2), 3)))
    images = torch.stack([right, down, (right.square() + down.square()).sqrt()], dim=1)
    return functional.interpolate(images, grey.shape[-2:], mode="bilinear").unflatten(0, (-1, len(starts)))


def box_blur(planes: Tensor, side: int) -> Tensor:
    """Blurs by matrix products, which on a CPU are many times faster than pooling."""
    rows, columns = (planes.new_tensor(_box(length, side)) for length in planes.shape[-2:])
    return rows @ planes @ columns.T


@functools.lru_cache(maxsize=64)
def _box(length: int, side: int) -> NDArray[np.float64]:
    near = np.abs(np.arange(length)[:, None] - np.arange(length)) <= side // 2
    return np.asarray(near / near.sum(1, keepdims=True))


def lucas_kanade(grey: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the flow between successive frames, downwards and rightwards, limited to a few pixels."""
    dy, dx = gradients((grey[:, 1:] + grey[:, :-1]) / 2)
    dt = grey[:, 1:] - grey[:, :-1]
    yy, xx, xy, yt, xt = (box_blur(product, 5) for product in (dy * dy, dx * dx, dx * dy, dy * dt, dx * dt))
    yy, xx = yy + 1e-4, xx + 1e-4  # where there is no texture, assume no motion
    determinant = xx * yy - xy * xy
    # This is 2 tanh(x / 2), in a third of the time.
    down, right = (4 * (part / determinant).sigmoid() - 2 for part in (xy * xt - xx * yt, xy * yt - yy * xt))
    return down, right
