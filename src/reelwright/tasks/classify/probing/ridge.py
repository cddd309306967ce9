"""Fits a blend of ridge regressions on blocks of features, and cross-validates it by group in closed form.

Each block has a regression of its own, and weighs the more the better that predicts groups which it has not seen. One
more regression takes all blocks together. Their blend is again linear in the features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_PENALTY = 0.1
_INTERCEPT_VARIANCE = 30.0
"""A constant feature of this square leaves the intercept all but unpenalised."""
_SHARPNESS = 3
"""A block's share falls with this power of its error. A sharper choice would follow the noise of a small data set."""
_JOINT_SHARE = 1 / 3
_MAX_KERNEL_ROWS = 2000
_ITERATIONS = 200
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Rows:
    """What is known of each row of features. Each tensor has one entry for each row."""

    targets: Tensor
    """Ones and zeros, as (rows, classes)."""
    weights: Tensor
    videos: Tensor
    groups: Tensor


@dataclass(frozen=True)
class RidgeFit:
    weight: Tensor
    """It is (classes, features), over all blocks in their order."""
    bias: Tensor
    shares: Tensor
    """Each block's share. They sum to 1."""
    out_of_fold: Tensor
    """Each row's scores from a fit without its group, as (rows, classes)."""


def fit_ridge(
    blocks: Sequence[Tensor], priors: Sequence[float], rows: Rows, max_kernel_rows: int = _MAX_KERNEL_ROWS
) -> RidgeFit:
    """Fit to blocks of features (rows, width), which are centred and scaled in place.

    The time of a kernel grows with the cube of its rows. So many rows are cross-validated in parts, and the
    regressions on all of them are solved by conjugate gradients.
    """
    means = [block.mean(0) for block in blocks]
    gains = [
        1 / max(float(block.sub_(mean).square().sum(1).mean().sqrt()), 0.1)
        for block, mean in zip(blocks, means, strict=True)
    ]
    for block, gain in zip(blocks, gains, strict=True):
        block.mul_(gain)
    count = math.ceil(len(rows.videos) / max_kernel_rows)
    part_of = rows.videos.unique(return_inverse=True)[1] % count
    parts = [(part_of == part).nonzero()[:, 0] for part in part_of.unique()]

    alone = [[_Dual(_kernel([block], [1.0], part), rows, part) for part in parts] for block in blocks]
    errors = torch.tensor([sum(dual.error for dual in duals) for duals in alone]) + 1e-6
    merits = torch.tensor(priors) * (errors.min() / errors) ** _SHARPNESS
    shares: list[float] = (merits / merits.sum()).tolist()
    joint = [_Dual(_kernel(blocks, shares, part), rows, part) for part in parts]

    out_of_fold = torch.zeros_like(rows.targets)
    blend = [(1 - _JOINT_SHARE) * share for share in shares] + [_JOINT_SHARE]
    for factor, duals in zip(blend, [*alone, joint], strict=True):
        for part, dual in zip(parts, duals, strict=True):
            out_of_fold[part] += factor * dual.out_of_fold

    if len(parts) == 1:
        coefficients = [duals[0].coefficients for duals in [*alone, joint]]
    else:
        coefficients = [_conjugate_gradients([block], [1.0], rows) for block in blocks]
        coefficients.append(_conjugate_gradients(blocks, shares, rows))
    together = _JOINT_SHARE * coefficients[-1]
    weights = [
        gain * (factor * own + share * together).T @ block
        for block, gain, share, factor, own in zip(blocks, gains, shares, blend, coefficients, strict=False)
    ]
    weight = torch.cat(weights, 1)
    intercept = _INTERCEPT_VARIANCE * sum(
        factor * one.double().sum(0) for factor, one in zip(blend, coefficients, strict=True)
    )
    return RidgeFit(weight, (intercept - weight @ torch.cat(means)).float(), torch.tensor(shares), out_of_fold)


def _kernel(blocks: Sequence[Tensor], shares: Sequence[float], part: Tensor) -> Tensor:
    kernel = torch.full((len(part), len(part)), _INTERCEPT_VARIANCE, dtype=torch.float64)
    for block, share in zip(blocks, shares, strict=True):
        chosen = block[part]
        kernel += share * (chosen @ chosen.T)
    return kernel


class _Dual:
    """A ridge regression on some rows, solved for one coefficient a row."""

    def __init__(self, kernel: Tensor, rows: Rows, part: Tensor) -> None:
        targets = rows.targets[part].double()
        weights = rows.weights[part].double()
        groups = rows.groups[part]
        kernel.diagonal().add_(_PENALTY / weights)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        coefficients = inverse @ targets
        # Leaving a group out has a closed form, in the group's own square of the inverse (An, Liu and Venkatesh, 2007).
        residuals = torch.cholesky_solve(coefficients, torch.linalg.cholesky(inverse * (groups[:, None] == groups)))
        self.coefficients = coefficients.float()
        self.out_of_fold = (targets - residuals).float()
        self.error = float(residuals.square().sum(1) @ weights)


def _conjugate_gradients(blocks: Sequence[Tensor], shares: Sequence[float], rows: Rows) -> Tensor:
    """Return the coefficients of `_Dual` for all rows, without ever forming their kernel."""
    noise = (_PENALTY / rows.weights.double())[:, None]

    def times_kernel(values: Tensor) -> Tensor:
        product = noise * values + _INTERCEPT_VARIANCE * values.sum(0)
        for block, share in zip(blocks, shares, strict=True):
            product += share * (block @ (block.T @ values.float()))
        return product

    residual = rows.targets.double()
    solution = torch.zeros_like(residual)
    direction = residual / noise
    size = first = (residual * direction).sum(0)
    for _ in range(_ITERATIONS):
        product = times_kernel(direction)
        step = size / (direction * product).sum(0).clamp(min=1e-30)
        solution += step * direction
        residual = residual - step * product
        size, before = (residual.square() / noise).sum(0), size
        if (size <= _TOLERANCE**2 * first).all():
            break
        direction = residual / noise + size / before.clamp(min=1e-30) * direction
    return solution.float()
