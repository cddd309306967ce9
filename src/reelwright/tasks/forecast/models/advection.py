"""Estimates one smooth optical flow from several frames, and moves frames along it. Nothing here is learnt.

The flow is Lucas-Kanade's, from coarse to fine. A place with little texture, or none that is known, takes the motion
of ever wider surroundings.
"""

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.forecast.models.pyramids import enlarge, halve, smooth, with_surroundings

FLOW_FRAMES = 4

_MIN_SIDE = 8
_COARSEST_LEVEL = 5
_POOLED_LEVEL = 3
"""The flow has a vector for every 8x8 pixels."""
_WIDER = 0.35
"""The weight of each surrounding against the one of half its width."""
_FAINT = 3.0
"""Texture counts by its contrast up to this multiple of the frame's mean, and beyond that all counts the same."""
_MAX_UPDATE = 1.5
_DAMPING = 1e-3
_TINY = 1e-12


def warp(maps: Tensor, offsets: Tensor, outside: str = "border") -> Tensor:
    """Reads maps (B, C, H, W) at each pixel plus `offsets` (B, 2, H, W), which are x and y in pixels."""
    height, width = maps.shape[2:]
    y, x = (torch.arange(side, device=maps.device, dtype=maps.dtype) + 0.5 for side in (height, width))
    grid = torch.stack([(x + offsets[:, 0]) * (2 / width), (y[:, None] + offsets[:, 1]) * (2 / height)], 3) - 1
    # Positions become indices. The forecast still shows the NaN of a run that has diverged.
    return functional.grid_sample(maps, grid.nan_to_num(0, 0, 0), padding_mode=outside, align_corners=False)


def departures(flow: Tensor, steps: int) -> Tensor:
    """Returns the offsets (B, steps, 2, H, W) from each pixel to where its content was 1, 2, ... steps before."""
    offsets = [-flow]
    for _ in range(steps - 1):
        offsets.append(offsets[-1] - warp(flow, offsets[-1]))
    return torch.stack(offsets, 1)


def bridge_outages(past: Tensor, known: Tensor, offsets: Tensor) -> Tensor:
    """Returns the last of frames (B, T, C, H, W). Its gaps take what earlier ones saw, moved by their `departures`."""
    frame, weights = past[:, -1], known[:, -1]
    for age in range(1, min(FLOW_FRAMES, past.shape[1])):
        moved, was_known = warp(torch.cat([past[:, -1 - age], known[:, -1 - age]], 1), offsets[:, age - 1]).chunk(2, 1)
        frame = torch.lerp(frame, moved, (1 - weights) * was_known)
        weights = weights.maximum(was_known)
    return frame


def estimate_flow(grey: Tensor, known: Tensor) -> Tensor:
    """Returns the pixels moved in a step, (B, 2, H, W), through `grey` (B, T, H, W). `known` is 0 in its gaps."""
    whole = torch.cat([grey[:, -FLOW_FRAMES:], known[:, -FLOW_FRAMES:]], 1)
    levels = [whole, halve(whole)]
    while len(levels) <= _COARSEST_LEVEL and min(levels[-1].shape[2:]) >= 2 * _MIN_SIDE:
        levels.append(halve(levels[-1]))
    flow = torch.zeros_like(levels[-1][:, :2])
    for level in range(len(levels) - 1, 0, -1):
        frames, weights = smooth(levels[level]).chunk(2, 1)
        for _ in range(2 if level == len(levels) - 1 else 1):
            flow = _refine(flow, frames, weights, max(0, _POOLED_LEVEL - level))
        flow = 2 * enlarge(flow, 2, levels[level - 1])
    return flow


def _refine(flow: Tensor, frames: Tensor, known: Tensor, halvings: int) -> Tensor:
    """Makes one Lucas-Kanade step for all the pairs of neighbouring frames together."""
    earlier, was_known = warp(torch.cat([frames[:, :-1], known[:, :-1]], 1), -flow).chunk(2, 1)
    inside = warp(functional.pad(torch.ones_like(flow[:, :1, 1:-1, 1:-1]), (1, 1, 1, 1)), -flow, "zeros")
    padded = functional.pad(earlier + frames[:, 1:], (1, 1, 1, 1), "replicate")
    dx, dy = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 4, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 4
    error = earlier - frames[:, 1:]
    weights = (was_known * known[:, 1:] * inside).square().square()
    contrast = smooth((weights * (dx * dx + dy * dy + error * error)).sum(1, keepdim=True))
    weights = weights / (contrast + _FAINT * contrast.mean((2, 3), keepdim=True) + _TINY)
    wanted = error + dx * flow[:, :1] + dy * flow[:, 1:]
    along_x, along_y = weights * dx, weights * dy
    products = (along_x * dx, along_x * dy, along_y * dy, along_x * wanted, along_y * wanted)
    system = torch.stack([product.sum(1) for product in products], 1)
    for _ in range(halvings):
        system = halve(system)
    xx, xy, yy, x, y = with_surroundings(smooth(system), _WIDER).unbind(1)
    damping = _DAMPING * (xx + yy + _DAMPING)
    xx, yy = xx + damping, yy + damping
    solved = torch.stack([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)[:, None]
    return flow + (enlarge(solved, 2**halvings, flow) - flow).clamp(-_MAX_UPDATE, _MAX_UPDATE)
