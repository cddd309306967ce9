"""Where and how a clip moves, with no learnt weights. All of it takes grey clips (B, T, H, W) from 0 to 1."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

SUMMARY_WIDTH = 30

_CODEC_NOISE = 0.02
_WINDOW_SPREADS = 2.2
_SMALLEST_WINDOW = 0.3
_FLOW_SIDE = 40


def _axis(length: int, like: Tensor) -> Tensor:
    """Pixel centres, between -1 and 1."""
    return (torch.arange(length, device=like.device, dtype=like.dtype) * 2 + 1) / length - 1


def _change(grey: Tensor) -> Tensor:
    """(B, T - 1, H, W), never quite 0, so that a still clip counts as changing everywhere alike."""
    return ((grey[:, 1:] - grey[:, :-1]).abs() - _CODEC_NOISE).clamp(min=0).square() + 1e-9


def moving_window(grey: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and half-size, each (B, 2) as y and x, of the part of the frame that holds the clip's motion."""
    change = _change(functional.avg_pool2d(grey, max(1, min(grey.shape[-2:]) // 56))).mean(1)
    change = change / change.sum((1, 2), keepdim=True)
    centres, spreads = [], []
    for profile in (change.sum(2), change.sum(1)):
        axis = _axis(profile.shape[1], grey)
        centres.append((profile * axis).sum(1))
        spreads.append((profile * (axis - centres[-1][:, None]).square()).sum(1).sqrt())
    half = (_WINDOW_SPREADS * torch.stack(spreads, 1)).clamp(_SMALLEST_WINDOW, 1.0)
    half = torch.maximum(half, 0.75 * half.flip(1))  # no thin strips
    return torch.minimum(torch.maximum(torch.stack(centres, 1), half - 1), 1 - half), half


def zoom(grey: Tensor, centre: Tensor, half: Tensor, side: int) -> Tensor:
    """The window as a square. Two matrix products, which smooth as they shrink and run on every device."""

    def weights(dimension: int) -> Tensor:
        length, reach = grey.shape[2 + dimension], half[:, dimension, None, None]
        wanted = centre[:, dimension, None, None] + reach * _axis(side, grey)[:, None]
        near = (1 - (wanted - _axis(length, grey)).abs() / (2 * reach / side).clamp(min=2 / length)).clamp(min=0)
        return (near / near.sum(2, keepdim=True))[:, None]

    return weights(0) @ grey @ weights(1).transpose(2, 3)


def summary(grey: Tensor, centre: Tensor, half: Tensor) -> Tensor:
    """(B, SUMMARY_WIDTH): direction, speed, growth and turning, which an image network barely sees."""
    small = _smooth(zoom(grey, centre, half, _FLOW_SIDE), 3)
    down, right = _flow(small)
    change = _change(small)
    weight = change / change.sum((2, 3), keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (weight * values).sum((2, 3))

    ys, xs = _axis(_FLOW_SIDE, grey)[:, None], _axis(_FLOW_SIDE, grey)
    y, x = mean(ys), mean(xs)
    below, beside = ys - y[..., None, None], xs - x[..., None, None]
    fall, drift = mean(down), mean(right)
    spread = mean(below.square() + beside.square()).sqrt() + 0.05
    series = torch.stack(
        [
            fall,
            drift,
            y,
            x,
            spread,
            (mean(down.abs() + right.abs()) * half.mean(1, keepdim=True) + 0.01).log(),
            mean(down * below + right * beside) / spread,
            mean(down * beside - right * below) / spread,
        ],
        dim=1,
    )
    level = series.mean(2, keepdim=True)
    variation = (series - level).square().mean(2).sqrt()
    trend = (series * _axis(series.shape[2], grey)).mean(2)
    turning = torch.stack([(a[:, :-1] * b[:, 1:] - b[:, :-1] * a[:, 1:]).sum(1) for a, b in ((drift, fall), (x, y))], 1)
    return torch.cat([level[..., 0], variation, trend, turning.asinh(), centre, half], dim=1)


def flow_images(grey: Tensor, starts: Sequence[int]) -> Tensor:
    """(B, images, 3, H, W): the flow over the four frames from each start, as rightwards, downwards and speed."""
    runs = torch.stack([grey[:, start : start + 4] for start in starts], dim=1).flatten(0, 1)
    down, right = (part.mean(1) for part in _flow(_smooth(functional.avg_pool2d(runs, 2), 3)))
    images = torch.stack([right, down, (right.square() + down.square()).sqrt()], dim=1)
    return functional.interpolate(images, grey.shape[-2:], mode="bilinear").unflatten(0, (-1, len(starts)))


def _smooth(planes: Tensor, side: int) -> Tensor:
    """A box blur. As matrix products it is many times faster on a CPU than pooling."""

    def weights(length: int) -> Tensor:
        places = torch.arange(length, device=planes.device)
        near = ((places[:, None] - places).abs() <= side // 2).to(planes.dtype)
        return near / near.sum(1, keepdim=True)

    return weights(planes.shape[-2]) @ planes @ weights(planes.shape[-1]).T


def _flow(grey: Tensor) -> tuple[Tensor, Tensor]:
    """Lucas and Kanade's flow between successive frames, downwards and rightwards, limited to a few pixels."""
    between = functional.pad((grey[:, 1:] + grey[:, :-1]) / 2, (1, 1, 1, 1), mode="replicate")
    dy = (between[..., 2:, 1:-1] - between[..., :-2, 1:-1]) / 2
    dx = (between[..., 1:-1, 2:] - between[..., 1:-1, :-2]) / 2
    dt = grey[:, 1:] - grey[:, :-1]
    yy, xx, xy, yt, xt = (_smooth(product, 5) for product in (dy * dy, dx * dx, dx * dy, dy * dt, dx * dt))
    yy, xx = yy + 1e-4, xx + 1e-4  # where there is no texture, assume no motion
    determinant = xx * yy - xy * xy
    return 2 * ((xy * xt - xx * yt) / determinant / 2).tanh(), 2 * ((xy * yt - yy * xt) / determinant / 2).tanh()
