"""Computes evidence for each object that needs no learning, and so holds for objects of any kind."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

COLOUR_LEVELS = 12
OBJECTS_PER_CHUNK = 8
"""Whatever has several channels for each object is worked out for this many at a time."""
_RIDGE = 0.3
_BACKGROUND_WEIGHT = 2.0
_UNSEEN_COLOUR = 2e-4
_MIN_SHARE = 1e-3


def moments(cells: Tensor) -> Tensor:
    """Returns the mean outer product of features (N, C) with a 1 appended, in the form that `as_square` takes.

    For a small object that is a factor (N, C + 1) of the product, as hundreds of squares would take gigabytes.
    """
    with torch.autocast(cells.device.type, enabled=False):
        cells = F.pad(cells.detach().float(), (0, 1), value=1.0)
        return cells / len(cells) ** 0.5 if len(cells) < cells.shape[1] else cells.T @ cells / len(cells)


def as_square(moment: Tensor) -> Tensor:
    """Returns `moments` as the product (C + 1, C + 1), whose last row is the features' mean."""
    with torch.autocast(moment.device.type, enabled=False):
        return moment.T @ moment if len(moment) < moment.shape[1] else moment


def ridge_scores(features: Tensor, object_moments: Iterable[Tensor | None]) -> Tensor:
    """Scores features (C, h, w) as (objects, h, w), by a ridge regression on each object's `as_square` moments."""
    with torch.autocast(features.device.type, enabled=False):
        features = features.detach().float()
        width = len(features)
        total = features.new_zeros(width + 1, width + 1)
        means = []
        for number, moment in enumerate(object_moments):
            weight = 1 if number else _BACKGROUND_WEIGHT
            means.append(torch.zeros_like(total[-1]) if moment is None else weight * moment[-1])
            if moment is not None:
                total.add_(moment, alpha=weight)
        # Features have a length of about 1, so a channel's mean square is about 1 / width.
        total.diagonal().add_(_RIDGE * (total[-1, -1] + 1) / width)
        weights = torch.linalg.solve(total, torch.stack(means, 1))
        return torch.addmm(weights[-1:], features.flatten(1).T, weights[:-1]).T.unflatten(1, features.shape[1:])


def colour_bins(images: Tensor) -> Tensor:
    """Maps images (N, 3, H, W) from 0 to 1 to the index (N, H, W) of each pixel's colour."""
    red, green, blue = (images * (COLOUR_LEVELS - 1)).round().long().unbind(1)
    return (red * COLOUR_LEVELS + green) * COLOUR_LEVELS + blue


def colour_histogram(bins: Tensor) -> Tensor:
    return torch.bincount(bins, minlength=COLOUR_LEVELS**3) / max(1, len(bins))


def colour_probabilities(bins: Tensor, histograms: Iterable[Tensor | None]) -> Tensor:
    """Returns each object's probability (objects, h, w), from its `colour_histogram` alone."""
    unseen = torch.zeros(COLOUR_LEVELS**3, device=bins.device)
    shares = torch.stack([unseen if histogram is None else histogram for histogram in histograms])
    return F.normalize(shares + _UNSEEN_COLOUR, p=1, dim=0)[:, bins]


def warp_by_flow(maps: Tensor, flow: Tensor) -> Tensor:
    """Moves the previous frame's maps (C, h, w) to where they are now, by a backward flow (2, h, w) in their pixels."""
    height, width = maps.shape[1:]
    x = (torch.arange(width, device=maps.device) + 0.5 + flow[0]) * (2 / width) - 1
    y = (torch.arange(height, device=maps.device)[:, None] + 0.5 + flow[1]) * (2 / height) - 1
    grid = torch.stack([x, y], 2)[None]
    return F.grid_sample(maps[None].float(), grid, padding_mode="border", align_corners=False)[0]


def distance_to_local_mean(features: Tensor, samples: Tensor, shares: Tensor, cell: int) -> Tensor:
    """Returns the squared distance (objects, h, w) of features (C, h, w) from each object's mean `samples` nearby.

    `shares` (objects, h, w) say which samples are whose. Nearby is within about one and a half `cell`s.
    """
    return torch.cat(
        [_chunk_distance_to_local_mean(features, samples, chunk, cell) for chunk in shares.split(OBJECTS_PER_CHUNK)]
    )


def _chunk_distance_to_local_mean(features: Tensor, samples: Tensor, shares: Tensor, cell: int) -> Tensor:
    def nearby(maps: Tensor) -> Tensor:
        return F.avg_pool2d(F.avg_pool2d(maps, cell, ceil_mode=True), 3, 1, 1, count_include_pad=False)

    shares = shares[:, None].contiguous(memory_format=torch.channels_last)
    weight = nearby(shares)
    total = nearby(samples[None] * shares)
    # Where an object has no sample nearby, its mean over the whole frame stands in.
    frame_mean = total.mean((2, 3), keepdim=True) / (weight.mean((2, 3), keepdim=True) + 1e-6)
    means = (total + _MIN_SHARE * frame_mean) / (weight + _MIN_SHARE)
    means = F.interpolate(means.contiguous(memory_format=torch.channels_last), features.shape[1:], mode="bilinear")
    return (means - features).square().sum(1)


def margins(values: Tensor, chunk: slice) -> Tensor:
    """Returns how far each object of the chunk is above the highest value among all the other objects."""
    inside = values[chunk].float()
    outside = [part.amax(0, keepdim=True) for part in (values[: chunk.start], values[chunk.stop :]) if len(part)]
    return inside - max_of_others(torch.cat([inside, *outside]))[: len(inside)]


def max_of_others(values: Tensor) -> Tensor:
    """Returns, for each object along the first axis, the highest value among the others."""
    if len(values) <= 2:
        return values.flip(0)
    best = values.amax(0, keepdim=True)
    is_best = values == best
    alone = is_best & (is_best.sum(0, keepdim=True) == 1)
    return torch.where(alone, values.masked_fill(alone, -torch.inf).amax(0, keepdim=True), best)
