"""Follows each 4x4 cell of the last frame back through the earlier ones. Nothing here is learnt.

Blocks are matched between neighbouring frames, and the matches chained. Cells that move alike then pool their tracks,
and Lucas-Kanade steps against the last frame take out the error that chaining piles up.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.forecast.models.companions import Companions, cell_centres

CELL = 4

_REACH = 3
"""Of a match, in pixels of the halved frame."""
_SHIFTS = 2 * _REACH + 1
_NOISE, _FAINT, _COST_OF_DISTANCE = 3e-5, 3e-3, 0.003
_POOLINGS, _REFINEMENTS = 3, 2
_OUTLIER, _DAMPING = 0.05, 3e-4


class Tracks(NamedTuple):
    steps: Tensor
    """(B, T - 1, 2, h, w): x and y moved from frame to frame, in pixels, the latest step first."""
    mismatch: Tensor
    """(B, T - 1, h, w): how unlike the last frame each earlier one is along the track."""
    to_centre: Tensor
    """(B, 2, h, w): the way to the middle of what moves with this cell, in cells."""


def follow(grey: Tensor, moving: Tensor) -> Tracks:
    """`grey` is (B, T, H, W), and `moving` (B, 1, H, W) tells how far the last frame is from the background."""
    halved = _halved(grey).nan_to_num(0, 0, 0)  # places become indices; the forecast itself still shows the NaN
    steps, certainty = _chained(_matches(halved))
    pixels = functional.pixel_unshuffle(moving, CELL)
    companions = Companions(steps, pixels.mean(1, keepdim=True))
    steps, mismatch = _refined(_pooled(steps, certainty, companions), halved, companions)

    within = (cell_centres(CELL, CELL, grey) / CELL - 0.5).flatten(1)
    places = cell_centres(pixels.shape[2], pixels.shape[3], grey)
    centres = places + torch.einsum("bphw,ap->bahw", pixels, within) / (pixels.sum(1, keepdim=True) + 1e-3)
    return Tracks(steps, mismatch, companions.mean(companions.mean(centres)) - places)


def _halved(grey: Tensor) -> Tensor:
    def along_rows(frames: Tensor) -> Tensor:
        frames = torch.cat([frames[..., :1, :], frames, frames[..., -1:, :]], -2)
        return (frames[..., :-2:2, :] + frames[..., 3::2, :] + 3 * (frames[..., 1:-1:2, :] + frames[..., 2::2, :])) / 8

    return along_rows(along_rows(grey).transpose(-1, -2).contiguous()).transpose(-1, -2)


def _costs(halved: Tensor) -> Tensor:
    """(shifts, h, w, pairs of frames): squared differences over 3x3 cells. With the pairs last, sums are fast."""
    frames = halved.permute(2, 3, 0, 1).contiguous()
    later, earlier = frames[..., 1:].flatten(2), frames[..., :-1].flatten(2)
    height, width = later.shape[:2]
    earlier = functional.pad(earlier, (0, 0, *[_REACH] * 4))
    beside = torch.stack([earlier[:, x : x + width] for x in range(_SHIFTS)])
    rows = []
    for y in range(_SHIFTS):
        cost = (later - beside[:, y : y + height]).square_()
        cost = cost[:, 0::2] + cost[:, 1::2]
        cost = functional.pad(cost[:, :, 0::2] + cost[:, :, 1::2], (0, 0, 1, 1, 1, 1))
        cost = (cost[:, :-2] + cost[:, 2:]).add_(cost[:, 1:-1])
        rows.append((cost[:, :, :-2] + cost[:, :, 2:]).add_(cost[:, :, 1:-1]))
    return torch.cat(rows)


def _matches(halved: Tensor) -> Tensor:
    """(B, T - 1, 3, h, w): x and y to each cell's match in the frame before, and a certainty from 0 to 1."""
    costs = _costs(halved)
    numbers = torch.arange(_SHIFTS**2, device=costs.device)
    distances = ((numbers // _SHIFTS - _REACH) ** 2 + (numbers % _SHIFTS - _REACH) ** 2).float().view(-1, 1, 1, 1)
    usual = costs.mean(0) + _NOISE
    ranked = torch.addcmul(costs, distances * _COST_OF_DISTANCE, usual)
    # This is argmin, at a third of its time on a CPU.
    best = (ranked - ranked.amin(0)).sign_().mul_(_SHIFTS**2).add_(numbers.view(-1, 1, 1, 1).float()).amin(0).long()
    y, x = (best // _SHIFTS).clamp(1, _SHIFTS - 2), (best % _SHIFTS).clamp(1, _SHIFTS - 2)
    around = numbers.view(_SHIFTS, _SHIFTS)[:3, :3].flatten() - _SHIFTS - 1
    near = costs.gather(0, y * _SHIFTS + x + around.view(-1, 1, 1, 1)).unflatten(0, (3, 3))

    # The lowest point of a paraboloid through the nine costs.
    slope_x, slope_y, flat = (near[1, 2] - near[1, 0]) / 2, (near[2, 1] - near[0, 1]) / 2, 0.02 * usual
    xx = (near[1, 2] + near[1, 0] - 2 * near[1, 1]).relu() + flat
    yy = (near[2, 1] + near[0, 1] - 2 * near[1, 1]).relu() + flat
    most = 0.9 * (xx * yy).sqrt()
    xy = ((near[0, 0] + near[2, 2] - near[0, 2] - near[2, 0]) / 4).minimum(most).maximum(-most)
    back_x, back_y = (part.clamp(-1, 1) for part in _solved(xx, xy, yy, slope_x, slope_y))
    certainty = (1 - near[1, 1] / usual).clamp(0, 1) * usual / (usual + _FAINT)
    found = torch.stack([(x - _REACH - back_x) * 2, (y - _REACH - back_y) * 2, certainty])
    return found.permute(3, 0, 1, 2).unflatten(0, (-1, halved.shape[1] - 1))


def _solved(xx: Tensor, xy: Tensor, yy: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    determinant = (xx * yy - xy * xy).maximum(1e-4 * xx * yy)
    return (yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant


def _chained(matches: Tensor) -> tuple[Tensor, Tensor]:
    height, width = matches.shape[-2:]
    flat, found = matches.flatten(3), [matches[:, -1]]
    places = cell_centres(height, width, matches)
    for pair in reversed(range(matches.shape[1] - 1)):
        places = places + found[-1][:, :2] / CELL
        cells = places[:, 1].clamp(0, height - 1).long() * width + places[:, 0].clamp(0, width - 1).long()
        found.append(flat[:, pair].gather(2, cells.flatten(1)[:, None].expand(-1, 3, -1)).unflatten(2, (height, width)))
    chain = torch.stack(found, 1).contiguous()
    return -chain[:, :, :2], chain[:, :, 2:]


def _pooled(steps: Tensor, certainty: Tensor, companions: Companions) -> Tensor:
    """Each round gives less weight to the steps that are far from their companions'."""
    trust = weights = certainty.square() + 1e-3
    for _ in range(_POOLINGS):
        sums = companions.mean(torch.cat([steps * weights, weights], 2))
        pooled = sums[:, :, :2] / sums[:, :, 2:]
        weights = trust / (1 + (steps - pooled).square().sum(2, keepdim=True)).square()
    return pooled


def _refined(steps: Tensor, halved: Tensor, companions: Companions) -> tuple[Tensor, Tensor]:
    count, (height, width) = steps.shape[1], steps.shape[-2:]
    last, earlier = halved[:, -1:], halved[:, :-1].flip(1).flatten(0, 1)[:, None]
    framed = functional.pad(last, (1, 1, 1, 1), "replicate")
    dx, dy = (framed[..., 1:-1, 2:] - framed[..., 1:-1, :-2]) / 4, (framed[..., 2:, 1:-1] - framed[..., :-2, 1:-1]) / 4
    # A cell's four halved pixels lie along one axis, and the cells along the next.
    terms = functional.pixel_unshuffle(torch.cat([dx, dy, dx * dx, dx * dy, dy * dy, last], 1), 2)
    terms = terms.flatten(2).unflatten(1, (6, 1, 4))
    to_grid = steps.new_tensor([2 / (CELL * width), 2 / (CELL * height)])
    places = functional.pixel_unshuffle(2 * cell_centres(2 * height, 2 * width, steps)[:, None], 2).flatten(2)
    grid = places.permute(1, 2, 0) * to_grid - 1
    moved = steps.cumsum(1)
    for _ in range(_REFINEMENTS):
        way = moved.flatten(3).flatten(0, 1).transpose(1, 2)[:, None] * to_grid
        seen = functional.grid_sample(earlier, grid - way, padding_mode="border", align_corners=False)
        error = seen[:, 0].unflatten(0, (-1, count)) - terms[:, 5]
        weights = 1 / (1 + error.square() / _OUTLIER)
        pull_x, pull_y = ((weights * error)[:, None] * terms[:, :2]).sum(3).unbind(1)
        xx, xy, yy = (weights[:, None] * terms[:, 2:5]).sum(3).unbind(1)
        xx, yy, (x, y) = xx + _DAMPING, yy + _DAMPING, moved.flatten(3).unbind(2)
        own = torch.stack([xx, xy, yy, pull_x + xx * x + xy * y, pull_y + xy * x + yy * y, error.abs().sum(2)], 1)
        *system, mismatch = companions.mean(own.unflatten(3, (height, width))).unbind(1)
        moved = torch.stack(_solved(*system), 2)
    steps = torch.cat([moved[:, :1], moved[:, 1:] - moved[:, :-1]], 1)
    return steps.clamp(-4 * _REACH, 4 * _REACH), mismatch
