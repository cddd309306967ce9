"""Evidence for each object that needs no learning, and so holds for objects of any kind."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

COLOUR_LEVELS = 12
OBJECTS_A_CHUNK = 8
"""Whatever has several channels for each object is worked out for this many at a time."""
_RIDGE = 0.3
_BACKGROUND_WEIGHT = 2.0
_UNSEEN_COLOUR = 2e-4
_LEAST_SHARE = 1e-3


def moments(cells: Tensor) -> Tensor:
    """The mean outer product of features (N, C) with a 1 appended. Its last row is their mean."""
    with torch.autocast(cells.device.type, enabled=False):
        cells = F.pad(cells.detach().float(), (0, 1), value=1.0)
        return cells.T @ cells / len(cells)


def regressed(features: Tensor, seen: Sequence[Tensor | None]) -> Tensor:
    """(objects, h, w): ridge regression from features (C, h, w) to each object, fitted to the objects' `moments`."""
    with torch.autocast(features.device.type, enabled=False):
        features, width = features.detach().float(), len(features)
        each = torch.stack([features.new_zeros(width + 1, width + 1) if own is None else own for own in seen])
        each[0] *= _BACKGROUND_WEIGHT
        total = each.sum(0)
        # Features have a length of about 1, so a channel's mean square is about 1 / width.
        total.diagonal().add_(_RIDGE * (total[-1, -1] + 1) / width)
        weights = torch.linalg.solve(total, each[:, -1].T)
        return torch.addmm(weights[-1:], features.flatten(1).T, weights[:-1]).T.unflatten(1, features.shape[1:])


def colour_bins(pictures: Tensor) -> Tensor:
    """From (N, 3, H, W) between 0 and 1."""
    red, green, blue = (pictures * (COLOUR_LEVELS - 1)).round().long().unbind(1)
    return (red * COLOUR_LEVELS + green) * COLOUR_LEVELS + blue


def colour_shares(bins: Tensor) -> Tensor:
    return torch.bincount(bins, minlength=COLOUR_LEVELS**3) / max(1, len(bins))


def by_colour(bins: Tensor, seen: Sequence[Tensor | None]) -> Tensor:
    """(objects, h, w): each object's probability, from its `colour_shares` alone."""
    shares = torch.stack([torch.zeros(COLOUR_LEVELS**3, device=bins.device) if own is None else own for own in seen])
    return F.normalize(shares + _UNSEEN_COLOUR, p=1, dim=0)[:, bins]


def moved(maps: Tensor, flow: Tensor) -> Tensor:
    """The previous frame's maps (C, h, w), where the flow (2, h, w) says that they are now. It is in their pixels."""
    height, width = maps.shape[1:]
    x = (torch.arange(width, device=maps.device) + 0.5 + flow[0]) * (2 / width) - 1
    y = (torch.arange(height, device=maps.device)[:, None] + 0.5 + flow[1]) * (2 / height) - 1
    return F.grid_sample(maps[None].float(), torch.stack([x, y], 2)[None], padding_mode="border", align_corners=False)[
        0
    ]


def from_surroundings(features: Tensor, samples: Tensor, shares: Tensor, cell: int) -> Tensor:
    """(objects, h, w): the squared distance of features (C, h, w) from each object's mean `samples` nearby.

    `shares` (objects, h, w) say which samples are whose. Nearby is within about one and a half `cell`s.
    """
    return torch.cat([_from_surroundings(features, samples, some, cell) for some in shares.split(OBJECTS_A_CHUNK)])


def _from_surroundings(features: Tensor, samples: Tensor, shares: Tensor, cell: int) -> Tensor:
    def nearby(maps: Tensor) -> Tensor:
        return F.avg_pool2d(F.avg_pool2d(maps, cell, ceil_mode=True), 3, 1, 1, count_include_pad=False)

    shares = shares[:, None].contiguous(memory_format=torch.channels_last)
    weight, total = nearby(shares), nearby(samples[None] * shares)
    # Where an object has no sample nearby, its mean over the whole frame stands in.
    whole = total.mean((2, 3), keepdim=True) / (weight.mean((2, 3), keepdim=True) + 1e-6)
    means = (total + _LEAST_SHARE * whole) / (weight + _LEAST_SHARE)
    means = F.interpolate(means.contiguous(memory_format=torch.channels_last), features.shape[1:], mode="bilinear")
    return (means - features).square().sum(1)


def leads(values: Tensor, chunk: slice) -> Tensor:
    """How far each object of the chunk is above the highest value among all the other objects."""
    own = values[chunk].float()
    outside = [part.amax(0, keepdim=True) for part in (values[: chunk.start], values[chunk.stop :]) if len(part)]
    return own - rivals(torch.cat([own, *outside]))[: len(own)]


def rivals(values: Tensor) -> Tensor:
    """For each object, the highest value among the others."""
    if len(values) <= 2:
        return values.flip(0)
    best = values.amax(0, keepdim=True)
    is_best = values == best
    alone = is_best & (is_best.sum(0, keepdim=True) == 1)
    return torch.where(alone, values.masked_fill(alone, -torch.inf).amax(0, keepdim=True), best)
