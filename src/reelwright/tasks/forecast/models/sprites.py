"""Finds sprites, which keep their look as they move and may cross each other. Nothing here is learnt.

A blob of one frame is matched in all the others. What the aligned frames have in common is the sprite, and the next
one is sought in what it leaves unexplained.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from reelwright.tasks.forecast.models.tracking import median

MAX_STEP = 6
"""A longer step, in pixels, is more likely a wrong match."""

_BLOB_SIGMA = 4.0
_BLOB_RADIUS = 13.0
_EDGE_SIGMA = 2.0
_EDGE_SHARE = 0.8
"""This much of a look's blur is taken off before matching, or a thin shape would match inside any thick one."""


class Sprites(NamedTuple):
    steps: Tensor
    """The x and y moved from frame to frame, as (B, 2, T - 1, 2) with the latest step first."""
    aligned: Tensor
    """The frames (B, 2, T, C, H, W), each shifted so that the sprite lies where it does in the last."""


def find_sprites(foreground: Tensor) -> Sprites:
    """Finds two sprites in frames (B, T, C, H, W) that are 0 where nothing moves."""
    moving = foreground.abs().mean(2)
    shifts, looks, drawn = [], [], []
    rest = moving
    for seeds in (2, 1):
        shifts.append(_best_track(rest, seeds))
        looks.append(median(_roll(moving, shifts[-1])))
        drawn.append(_roll(looks[-1], -shifts[-1]))
        rest = (rest - drawn[-1]).relu()
    # Each is matched once more, with the other taken out of the frames.
    for own, other in ((0, 1), (1, 0)):
        alone = (moving - drawn[other]).relu() + drawn[own].minimum(drawn[other]).minimum(moving)
        shifts[own] = _match(alone, looks[own])[:, 0]
        if own < other:
            drawn[own] = _roll(median(_roll(moving, shifts[own])), -shifts[own])
    both = torch.stack(shifts, 1)
    return Sprites(_steps(both, moving).flip(2).float(), _roll(foreground[:, None], both[:, :, :, None]))


def _best_track(moving: Tensor, seeds: int) -> Tensor:
    """Tracks the largest blob of some frames, and returns the shifts (B, T, 2) of the one that keeps its look best."""
    size = moving.shape[2:]
    # Where most is seen, least is hidden.
    parts = moving.square().sum((2, 3)).chunk(seeds, 1)
    times = torch.stack([part.argmax(1) + number * parts[0].shape[1] for number, part in enumerate(parts)], 1)
    frames = moving.gather(1, times[..., None, None].expand(-1, -1, *size))
    centre = _peak(_blur(frames, _BLOB_SIGMA))
    x, y = (torch.arange(side, device=moving.device) - centre[..., axis, None] for axis, side in enumerate(size[::-1]))
    distance = ((x * x)[..., None, :] + (y * y)[..., None]) / _BLOB_RADIUS**2
    shifts = _match(moving, frames * (-distance.square()).clamp(min=-30).exp())
    if seeds == 1:
        return shifts[:, 0]
    aligned = _roll(moving[:, None], shifts)
    kept = (aligned.amin(2).square() + 0.1 * aligned.mean(2).square().square()).sum((2, 3))
    jumps = (_steps(shifts, moving).abs().amax(3) > MAX_STEP).sum(2)
    best = (kept / (1 + jumps)).argmax(1)
    return shifts.gather(1, best[:, None, None, None].expand(-1, 1, *shifts.shape[2:]))[:, 0]


def _match(moving: Tensor, looks: Tensor) -> Tensor:
    """Returns where each of `looks` (B, K, H, W) lies in each frame, as (B, K, T, 2) from its place in the last."""
    mirrored = (looks - _EDGE_SHARE * _blur(looks, _EDGE_SIGMA)).flip(2, 3)
    # ONNX cannot reshape complex numbers.
    spectra = torch.fft.rfft2(moving[:, None]) * torch.fft.rfft2(mirrored[:, :, None])
    places = _peak(torch.fft.irfft2(spectra, moving.shape[2:]))
    return places - places[:, :, -1:]


def _roll(maps: Tensor, shifts: Tensor) -> Tensor:
    """Reads maps (..., H, W) at each pixel plus whole `shifts` (..., 2), wrapping round."""
    height, width = maps.shape[-2:]
    x = (torch.arange(width, device=maps.device) + shifts[..., :1]) % width
    y = (torch.arange(height, device=maps.device) + shifts[..., 1:]) % height
    flat, places = torch.broadcast_tensors(maps.flatten(-2), ((y * width)[..., None] + x[..., None, :]).flatten(-2))
    return flat.gather(-1, places).unflatten(-1, (height, width))


def _peak(maps: Tensor) -> Tensor:
    place = maps.flatten(-2).argmax(-1)
    return torch.stack([place % maps.shape[-1], place // maps.shape[-1]], -1)


def _steps(shifts: Tensor, like: Tensor) -> Tensor:
    """Returns the shortest steps between shifts (B, K, T, 2) that wrap round."""
    sides = shifts.new_tensor([like.shape[-1], like.shape[-2]])
    return (shifts[:, :, 1:] - shifts[:, :, :-1] + sides // 2) % sides - sides // 2


def _blur(maps: Tensor, sigma: float) -> Tensor:
    def gaussian(side: int) -> Tensor:
        places = torch.arange(side, device=maps.device)
        return (-((places - places[:, None]) / sigma).square() / 2).clamp(min=-30).exp() / (sigma * math.sqrt(math.tau))

    return gaussian(maps.shape[-2]) @ maps @ gaussian(maps.shape[-1])
