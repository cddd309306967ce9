"""Computes FEELVOS's matching, the distance from each cell's embedding to an object's cells in another frame.

The nearest cells are found in chunks and without a gradient, and only the distance to them is differentiated. So memory
is bounded in training too.
"""

import itertools
import math

import torch
from torch import Tensor

_PAIRS_PER_CHUNK = 2**20
_TILE = 16


def normalise_distance(squared: Tensor) -> Tensor:
    """Maps a squared distance to the paper's: 0 for the same embedding, and 1 for no match."""
    return torch.tanh(squared / 2)


def global_distances(queries: Tensor, keys: Tensor, neighbours: int = 1) -> Tensor:
    """Returns each query's (N, C) mean squared distance to its nearest keys (M, C), or infinity if there are none."""
    queries, keys = queries.float(), keys.float()
    if not len(keys):
        return queries.new_full((len(queries),), math.inf)
    count = min(neighbours, len(keys))
    needs_grad = _needs_gradient(queries, keys)
    with torch.no_grad(), torch.autocast(queries.device.type, enabled=False):
        key_norms = keys.square().sum(1)
        found = []
        for chunk in queries.split(max(1, _PAIRS_PER_CHUNK // len(keys))):
            # The query's own length is the same for all keys, so it is added afterwards.
            partial = torch.addmm(key_norms, chunk, keys.T, alpha=-2)
            if count > 1:
                values, indices = partial.topk(count, largest=False)
                found.append(indices if needs_grad else values)
            else:
                found.append(partial.min(1, keepdim=True).indices if needs_grad else partial.amin(1, keepdim=True))
        nearest = torch.cat(found)
    if needs_grad:
        return _distances_to(queries, keys, nearest.T).mean(0)
    return (nearest.mean(1) + queries.square().sum(1)).clamp(min=0)


def local_distances(current: Tensor, previous: Tensor, labels: Tensor, objects: int, radius: int) -> Tensor:
    """Returns the least squared distance (objects, H, W) to each object's cells within `radius` in the previous frame.

    The embeddings are (C, H, W), and `labels` are the previous frame's. With no such cell, it is infinite.
    """
    _, height, width = current.shape
    device = current.device
    needs_grad = _needs_gradient(current, previous)
    current, previous = current.float().permute(1, 2, 0), previous.float().permute(1, 2, 0)
    minimum = current.new_full((objects, height, width), math.inf)
    nearest = torch.zeros_like(minimum, dtype=torch.int64)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        ys, xs = torch.arange(height, device=device), torch.arange(width, device=device)
        too_far = [torch.where((at[:, None] - at).abs() > radius, math.inf, 0.0) for at in (ys, xs)]
        key_norms = previous.square().sum(2)
        flat_indices = ys[:, None] * width + xs
        for top, left in itertools.product(range(0, height, _TILE), range(0, width, _TILE)):
            tile = slice(top, top + _TILE), slice(left, left + _TILE)
            near = tuple(slice(max(0, at - radius), at + _TILE + radius) for at in (top, left))
            queries = current[tile]
            keys = previous[near]
            owners = labels[near].flatten()
            partial = torch.addmm(key_norms[near].reshape(-1, 1), keys.flatten(0, 1), queries.flatten(0, 1).T, alpha=-2)
            partial = partial.view(*keys.shape[:2], *queries.shape[:2])
            partial += too_far[0][near[0], tile[0]][:, None, :, None]
            partial += too_far[1][near[1], tile[1]][None, :, None, :]
            for number in owners.unique().tolist():
                if 0 <= number < objects:
                    candidates = partial.flatten(0, 1)[owners == number]
                    if needs_grad:
                        minimum[number][tile], argmin = candidates.min(0)
                        nearest[number][tile] = flat_indices[near].flatten()[owners == number][argmin]
                    else:
                        minimum[number][tile] = candidates.amin(0)
    if not needs_grad:
        return (minimum + current.square().sum(2)).clamp(min=0)
    distances = _distances_to(current.flatten(0, 1), previous.flatten(0, 1), nearest.flatten(1))
    return distances.view_as(minimum).masked_fill(minimum.isinf(), math.inf)


def _needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _distances_to(queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
    """Returns the squared distances (K, N) to the keys whose indices (K, N) are `chosen` for each query."""
    return (keys.index_select(0, chosen.flatten()).view(*chosen.shape, -1) - queries).square().sum(2)
