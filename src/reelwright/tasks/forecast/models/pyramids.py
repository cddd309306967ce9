"""Blurs maps (B, C, H, W) at several scales, and fills their gaps."""

import torch
from torch import Tensor
from torch.nn import functional

_WIDER = 0.1
_OTHER_TIMES = 0.02
"""The weight of a place's value at another time. Only its next neighbours in space count for more."""
_TINY = 1e-30


def smooth(maps: Tensor) -> Tensor:
    """Blurs by a binomial filter of three taps."""
    maps = functional.pad(maps, (1, 1, 1, 1), "replicate")
    maps = torch.add(maps[..., :-2, :] + maps[..., 2:, :], maps[..., 1:-1, :], alpha=2)
    return torch.add(maps[..., :-2] + maps[..., 2:], maps[..., 1:-1], alpha=2) / 16


def halve(maps: Tensor) -> Tensor:
    if maps.shape[2] % 2 or maps.shape[3] % 2:
        maps = functional.pad(maps, (0, maps.shape[3] % 2, 0, maps.shape[2] % 2), "replicate")
    return functional.avg_pool2d(maps, 2)


def enlarge(maps: Tensor, factor: int, like: Tensor) -> Tensor:
    """Undoes halvings, and cuts off what they padded."""
    large = functional.interpolate(maps, scale_factor=float(factor), mode="bilinear")
    return large[..., : like.shape[-2], : like.shape[-1]]


def blurs(maps: Tensor, count: int) -> list[Tensor]:
    """Returns blurs of the maps, each twice as wide as the one before."""
    blurred = [smooth(maps)]
    small = maps
    for level in range(1, count):
        small = smooth(halve(small))
        blurred.append(enlarge(small, 2**level, maps))
    return blurred


def with_surroundings(maps: Tensor, weight: float) -> Tensor:
    """Adds to maps their blurs at every scale, each with `weight` times the share of the one before."""
    if max(maps.shape[2:]) == 1:
        return maps
    return maps + weight * enlarge(with_surroundings(smooth(halve(maps)), weight), 2, maps)


def fill_gaps(frames: Tensor) -> Tensor:
    """Interpolates the NaN in frames (B, T, C, H, W) from their neighbours in space and time. With none, it is 0."""
    gaps = frames.isnan()
    if not (torch.compiler.is_exporting() or gaps.any()):
        return frames
    times = list(frames.unbind(1))
    for order in (range(1, len(times)), range(len(times) - 2, -1, -1)):
        for step in order:
            times[step] = torch.where(times[step].isnan(), times[step - order.step], times[step])
    other = torch.stack(times, 1)

    def sums(values: Tensor) -> Tensor:
        unknown = values.isnan()
        return torch.cat([values.masked_fill(unknown, 0), (~unknown).to(values.dtype)], 1).flatten(1, 2)

    total, weight = (with_surroundings(sums(frames), _WIDER) + _OTHER_TIMES * sums(other)).chunk(2, 1)
    return torch.where(gaps, (total / (weight + _TINY)).unflatten(1, frames.shape[1:3]), frames)
