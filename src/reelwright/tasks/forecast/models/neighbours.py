"""Averages over the cells that lie near a cell and move as it does, and so are likely to be the same thing."""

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


def cell_centres(height: int, width: int, like: Tensor) -> Tensor:
    """Returns the x and y of each cell's centre, as (2, height, width)."""
    y, x = (torch.arange(side, device=like.device, dtype=like.dtype) + 0.5 for side in (height, width))
    return torch.stack([x.expand(height, width), y[:, None].expand(height, width)])


class MotionNeighbours:
    def __init__(self, steps: Tensor, presence: Tensor) -> None:
        """`steps` is (B, T, 2, h, w). A cell counts by its `presence`, (B, 1, h, w)."""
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
