"""Tracks each 4x4 cell of the last frame back through the earlier ones. Nothing here is learnt.

Blocks are matched between neighbouring frames, and the matches chained. Cells that move alike then pool their tracks,
and Lucas-Kanade steps against the last frame take out the error that chaining piles up.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_STEPS_COMPARED = 5
_NEAR_CELLS = 3.5
_ALIKE_PIXELS = 1.3
_TILE = 16
_MARGIN = 8
"""In a large frame the cells of a tile look only this far beyond it, so that the cost grows with the area."""
_NEGLIGIBLE = -30.0
"""Smaller weights would be denormal numbers, which are very slow."""
CELL = 4

_SEARCH_RADIUS = 3
"""How far a match is sought, in pixels of the halved frame."""
_SHIFTS = 2 * _SEARCH_RADIUS + 1
_NOISE = 3e-5
_FAINT = 3e-3
_COST_OF_DISTANCE = 0.003
_POOLINGS = 3
_REFINEMENTS = 2
_OUTLIER = 0.05
_DAMPING = 3e-4


def cell_centres(height: int, width: int, like: Tensor) -> Tensor:
    """Returns the x and y of each cell's centre, as (2, height, width)."""
    y, x = (torch.arange(side, device=like.device, dtype=like.dtype) + 0.5 for side in (height, width))
    return torch.stack([x.expand(height, width), y[:, None].expand(height, width)])


class MotionNeighbours:
    """Averages over the cells that lie near a cell and move as it does, and so are likely to be the same thing."""

    def __init__(self, steps: Tensor, presence: Tensor) -> None:
        """Take each cell's `steps`, (B, T, 2, h, w), and its weight `presence`, (B, 1, h, w)."""
        self._height, self._width = steps.shape[-2:]
        self._tiled = self._height * self._width > (_TILE + 2 * _MARGIN) ** 2
        recent = steps[:, :_STEPS_COMPARED]
        positions = cell_centres(self._height, self._width, steps).expand(steps.shape[0], -1, -1, -1)
        descriptors = torch.cat(
            [recent.flatten(1, 2) / (_ALIKE_PIXELS * recent.shape[1] ** 0.5), positions / _NEAR_CELLS], 1
        )
        # A Gaussian of the distance between descriptors is their dot product, apart from a term for each side.
        key_terms = (presence + 1e-4).log() - descriptors.square().sum(1, keepdim=True) / 2
        scores = torch.baddbmm(
            self._tiles(key_terms, _MARGIN, -1e9).transpose(1, 2),
            self._tiles(descriptors, _MARGIN).transpose(1, 2),
            self._tiles(descriptors, 0),
        )
        weights = scores.sub_(scores.amax(1, keepdim=True)).clamp_(min=_NEGLIGIBLE).exp_()
        self._weights = weights.div_(weights.sum(1, keepdim=True))

    def mean(self, values: Tensor) -> Tensor:
        """Averages values (B, ..., h, w) over each cell's neighbours."""
        means = self._tiles(values.flatten(1, -3), _MARGIN) @ self._weights
        if self._tiled:
            down, across = -(-self._height // _TILE), -(-self._width // _TILE)
            tiles = means.unflatten(2, (_TILE, _TILE)).unflatten(0, (-1, down, across))
            means = tiles.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)[..., : self._height, : self._width]
        return means.reshape(values.shape)

    def _tiles(self, values: Tensor, margin: int, fill: float = 0.0) -> Tensor:
        """Cuts values (B, C, h, w) into overlapping tiles (B * tiles, C, cells)."""
        if not self._tiled:
            return values.flatten(2)
        padding = (margin, margin + -self._width % _TILE, margin, margin + -self._height % _TILE)
        values = functional.pad(values, padding, value=fill)
        side = _TILE + 2 * margin
        corners = [(y, x) for y in range(0, self._height, _TILE) for x in range(0, self._width, _TILE)]
        return torch.stack([values[..., y : y + side, x : x + side] for y, x in corners], 1).flatten(3).flatten(0, 1)


class Tracks(NamedTuple):
    steps: Tensor
    """The x and y moved from frame to frame, in pixels, as (B, T - 1, 2, h, w) with the latest step first."""
    mismatch: Tensor
    """How unlike the last frame each earlier one is along the track, as (B, T - 1, h, w)."""
    to_centre: Tensor
    """The offset to the middle of what moves with each cell, in cells, as (B, 2, h, w)."""


def track_cells(grey: Tensor, moving: Tensor) -> Tracks:
    """Tracks cells through `grey` (B, T, H, W). `moving` (B, 1, H, W) is how far the last is from the background."""
    halved = _downsample_2x(grey).nan_to_num(0, 0, 0)  # positions become indices; the forecast still shows the NaN
    steps, certainty = _chain_matches(_match_blocks(halved))
    pixels = functional.pixel_unshuffle(moving, CELL)
    neighbours = MotionNeighbours(steps, pixels.mean(1, keepdim=True))
    steps, mismatch = _refine_steps(_pool_steps(steps, certainty, neighbours), halved, neighbours)

    within = (cell_centres(CELL, CELL, grey) / CELL - 0.5).flatten(1)
    positions = cell_centres(pixels.shape[2], pixels.shape[3], grey)
    centres = positions + torch.einsum("bphw,ap->bahw", pixels, within) / (pixels.sum(1, keepdim=True) + 1e-3)
    return Tracks(steps, mismatch, neighbours.mean(neighbours.mean(centres)) - positions)


def _downsample_2x(grey: Tensor) -> Tensor:
    def along_rows(frames: Tensor) -> Tensor:
        frames = torch.cat([frames[..., :1, :], frames, frames[..., -1:, :]], -2)
        return (frames[..., :-2:2, :] + frames[..., 3::2, :] + 3 * (frames[..., 1:-1:2, :] + frames[..., 2::2, :])) / 8

    return along_rows(along_rows(grey).transpose(-1, -2).contiguous()).transpose(-1, -2)


def _matching_costs(halved: Tensor) -> Tensor:
    """Returns squared differences over 3x3 cells, as (shifts, h, w, pairs of frames), where sums are fast."""
    frames = halved.permute(2, 3, 0, 1).contiguous()
    later, earlier = frames[..., 1:].flatten(2), frames[..., :-1].flatten(2)
    height, width = later.shape[:2]
    earlier = functional.pad(earlier, (0, 0, *[_SEARCH_RADIUS] * 4))
    beside = torch.stack([earlier[:, x : x + width] for x in range(_SHIFTS)])
    rows = []
    for y in range(_SHIFTS):
        cost = (later - beside[:, y : y + height]).square_()
        cost = cost[:, 0::2] + cost[:, 1::2]
        cost = functional.pad(cost[:, :, 0::2] + cost[:, :, 1::2], (0, 0, 1, 1, 1, 1))
        cost = (cost[:, :-2] + cost[:, 2:]).add_(cost[:, 1:-1])
        rows.append((cost[:, :, :-2] + cost[:, :, 2:]).add_(cost[:, :, 1:-1]))
    return torch.cat(rows)


def _match_blocks(halved: Tensor) -> Tensor:
    """Returns (B, T - 1, 3, h, w): x and y to each cell's match in the frame before, and a certainty from 0 to 1."""
    costs = _matching_costs(halved)
    indices = torch.arange(_SHIFTS**2, device=costs.device)
    distances = (
        ((indices // _SHIFTS - _SEARCH_RADIUS) ** 2 + (indices % _SHIFTS - _SEARCH_RADIUS) ** 2)
        .float()
        .view(-1, 1, 1, 1)
    )
    mean_cost = costs.mean(0) + _NOISE
    ranked = torch.addcmul(costs, distances * _COST_OF_DISTANCE, mean_cost)
    # This is argmin, at a third of its time on a CPU.
    best = (ranked - ranked.amin(0)).sign_().mul_(_SHIFTS**2).add_(indices.view(-1, 1, 1, 1).float()).amin(0).long()
    y, x = (best // _SHIFTS).clamp(1, _SHIFTS - 2), (best % _SHIFTS).clamp(1, _SHIFTS - 2)
    around = indices.view(_SHIFTS, _SHIFTS)[:3, :3].flatten() - _SHIFTS - 1
    near = costs.gather(0, y * _SHIFTS + x + around.view(-1, 1, 1, 1)).unflatten(0, (3, 3))

    # The lowest point of a paraboloid through the nine costs.
    slope_x, slope_y = (near[1, 2] - near[1, 0]) / 2, (near[2, 1] - near[0, 1]) / 2
    flat = 0.02 * mean_cost
    xx = (near[1, 2] + near[1, 0] - 2 * near[1, 1]).relu() + flat
    yy = (near[2, 1] + near[0, 1] - 2 * near[1, 1]).relu() + flat
    limit = 0.9 * (xx * yy).sqrt()
    xy = ((near[0, 0] + near[2, 2] - near[0, 2] - near[2, 0]) / 4).minimum(limit).maximum(-limit)
    back_x, back_y = (part.clamp(-1, 1) for part in _solve_2x2(xx, xy, yy, slope_x, slope_y))
    certainty = (1 - near[1, 1] / mean_cost).clamp(0, 1) * mean_cost / (mean_cost + _FAINT)
    found = torch.stack([(x - _SEARCH_RADIUS - back_x) * 2, (y - _SEARCH_RADIUS - back_y) * 2, certainty])
    return found.permute(3, 0, 1, 2).unflatten(0, (-1, halved.shape[1] - 1))


def _solve_2x2(xx: Tensor, xy: Tensor, yy: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    determinant = (xx * yy - xy * xy).maximum(1e-4 * xx * yy)
    return (yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant


def _chain_matches(matches: Tensor) -> tuple[Tensor, Tensor]:
    height, width = matches.shape[-2:]
    flat = matches.flatten(3)
    found = [matches[:, -1]]
    positions = cell_centres(height, width, matches)
    for pair in reversed(range(matches.shape[1] - 1)):
        positions = positions + found[-1][:, :2] / CELL
        cells = positions[:, 1].clamp(0, height - 1).long() * width + positions[:, 0].clamp(0, width - 1).long()
        found.append(flat[:, pair].gather(2, cells.flatten(1)[:, None].expand(-1, 3, -1)).unflatten(2, (height, width)))
    chain = torch.stack(found, 1).contiguous()
    return -chain[:, :, :2], chain[:, :, 2:]


def _pool_steps(steps: Tensor, certainty: Tensor, neighbours: MotionNeighbours) -> Tensor:
    """Averages steps over neighbours. Each round gives less weight to those that are far from the average."""
    trust = weights = certainty.square() + 1e-3
    for _ in range(_POOLINGS):
        sums = neighbours.mean(torch.cat([steps * weights, weights], 2))
        pooled = sums[:, :, :2] / sums[:, :, 2:]
        weights = trust / (1 + (steps - pooled).square().sum(2, keepdim=True)).square()
    return pooled


def _refine_steps(steps: Tensor, halved: Tensor, neighbours: MotionNeighbours) -> tuple[Tensor, Tensor]:
    """Refines the steps by Lucas-Kanade against the last frame, and returns them with their mismatch."""
    _, count, _, height, width = steps.shape
    last = halved[:, -1:]
    earlier = halved[:, :-1].flip(1).flatten(0, 1)[:, None]
    padded = functional.pad(last, (1, 1, 1, 1), "replicate")
    dx, dy = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 4, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 4
    # A cell's four halved pixels lie along one axis, and the cells along the next.
    terms = functional.pixel_unshuffle(torch.cat([dx, dy, dx * dx, dx * dy, dy * dy, last], 1), 2)
    terms = terms.flatten(2).unflatten(1, (6, 1, 4))
    to_grid = steps.new_tensor([2 / (CELL * width), 2 / (CELL * height)])
    positions = functional.pixel_unshuffle(2 * cell_centres(2 * height, 2 * width, steps)[:, None], 2).flatten(2)
    grid = positions.permute(1, 2, 0) * to_grid - 1
    displacement = steps.cumsum(1)
    for _ in range(_REFINEMENTS):
        offsets = displacement.flatten(3).flatten(0, 1).transpose(1, 2)[:, None] * to_grid
        warped = functional.grid_sample(earlier, grid - offsets, padding_mode="border", align_corners=False)
        error = warped[:, 0].unflatten(0, (-1, count)) - terms[:, 5]
        weights = 1 / (1 + error.square() / _OUTLIER)
        pull_x, pull_y = ((weights * error)[:, None] * terms[:, :2]).sum(3).unbind(1)
        xx, xy, yy = (weights[:, None] * terms[:, 2:5]).sum(3).unbind(1)
        xx, yy = xx + _DAMPING, yy + _DAMPING
        x, y = displacement.flatten(3).unbind(2)
        equations = torch.stack([xx, xy, yy, pull_x + xx * x + xy * y, pull_y + xy * x + yy * y, error.abs().sum(2)], 1)
        *system, mismatch = neighbours.mean(equations.unflatten(3, (height, width))).unbind(1)
        displacement = torch.stack(_solve_2x2(*system), 2)
    steps = torch.cat([displacement[:, :1], displacement[:, 1:] - displacement[:, :-1]], 1)
    return steps.clamp(-4 * _SEARCH_RADIUS, 4 * _SEARCH_RADIUS), mismatch


def median(frames: Tensor) -> Tensor:
    """Takes the median over time. Half a bubble sort is faster than PyTorch's own, and exports."""
    values = list(frames.split(1, 1))
    middle = (len(values) - 1) // 2
    for settled in range(middle + 1):
        for at in range(len(values) - 1, settled, -1):
            values[at - 1], values[at] = values[at - 1].minimum(values[at]), values[at - 1].maximum(values[at])
    return values[middle]
