"""Fits a forecaster's spread, by quantile regression of its errors on training windows."""

import math
from statistics import NormalDist

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.forecast.distribution import Predictors
from reelwright.tasks.forecast.inference import Rollout
from reelwright.tasks.forecast.scoring import forecast_batches
from reelwright.tasks.forecast.spread import NORMAL_SCORES, RADII, Spread
from reelwright.tasks.forecast.windows import Windows

_MAX_VALUES = 2**22
_WINDOWS = (4, 4096)
_POINTS = (256, 8192)
_POINTS_PER_TRAINING_STEP = 8
_MAX_STEPS_FITTED = 8
_ITERATIONS = 30
_UNCENSORED_ITERATIONS = 5
_CENSORED_PULL = 1e-3
_RIDGE = 1e-6
_LAGS = (0, 1, 2, 4, 8, 16, 32)
_MAX_CORRELATION = 0.98
_TINY = 1e-8


def fit_spread(rollout: Rollout, windows: Windows, training_steps: int, hardware: Hardware) -> Spread:
    """Fit on rank 0, for every process. A short training gets a quick fit."""
    return distributed.run_on_rank0(lambda: _fit(rollout, windows, training_steps, hardware))


def _fit(rollout: Rollout, windows: Windows, training_steps: int, hardware: Hardware) -> Spread:
    spec = windows.spec
    values = spec.horizon * spec.channels * math.prod(windows.augmentation.crop or spec.usual_size)
    points = int(np.clip(_POINTS_PER_TRAINING_STEP * training_steps, *_POINTS))
    count = int(np.clip(min(points, _MAX_VALUES * points // (values * _POINTS[1])), *_WINDOWS))
    chosen = next(windows.training_windows(count, False, 0))
    batches = [(frames.cpu(), one.cpu()) for _, frames, one in forecast_batches(rollout, windows, chosen, hardware)]
    frames, predicted = map(torch.cat, zip(*batches, strict=True))
    errors = frames[:, spec.context :] - predicted
    usual = errors.square().nanmean((0, 1, 3, 4)).sqrt().nan_to_num(1).clamp(min=_TINY)
    predictors = Predictors(frames[:, : spec.context], spec, usual.tolist())
    steps = np.unique(np.linspace(1, spec.horizon, _MAX_STEPS_FITTED).round().astype(int)).tolist()
    past = frames[:, : spec.context]
    limits = [rollout.bounded(torch.full_like(predicted, end), past) - predicted for end in (-math.inf, math.inf)]
    targets = torch.stack([errors, *limits], -1)
    weights = [_regress(predictors.of(predicted[:, step - 1]), targets[:, step - 1], points) for step in steps]
    tamed = torch.asinh(errors / usual[:, None, None])
    return Spread(steps, weights, usual.tolist(), _correlation(tamed[:, 1:], tamed[:, :-1]), _variances(tamed))


def _variances(errors: Tensor) -> list[float]:
    """Return the mix of blurred noises whose correlation falls with distance as that of the errors does."""
    lags = np.array([lag for lag in _LAGS if lag < errors.shape[-1]])
    found = [_correlation(errors[..., lag:], errors[..., :-lag]) if lag else 1 for lag in lags]
    variances = nnls(np.exp(-np.square(lags[:, None] / (2 * np.array(RADII) + _TINY))), found)[0]
    return list((variances / variances.sum()).round(4).tolist())


def _regress(predictors: Tensor, targets: Tensor, points: int) -> list[list[float]]:
    """Return the weights (quantiles, predictors) with the least pinball loss, by reweighted least squares.

    `targets` holds each error, and the least and the greatest that it could have been. As in Powell's censored
    regression, a place whose quantile lies beyond those has no say, so a range can be exactly 0 where it is dry.
    """
    known = targets[..., 0].isfinite() & predictors.isfinite().all(-1)
    if not known.any():
        return [[0.0] * (predictors.shape[-1] - 1) + [score] for score in NORMAL_SCORES]
    predictors, targets = predictors[known], targets[known]
    # Half of the points are drawn where something happens. As the truth has no say in that, no quantile shifts.
    activity = predictors[:, 1:-1].abs().sum(1).double().numpy() + _TINY
    chances = activity + activity.mean()
    rows = np.random.default_rng(0).choice(len(targets), points, p=chances / chances.sum())
    x = predictors[rows].double()
    y, lowest, highest = targets[rows].double().T
    scales = x.square().mean(0).sqrt() + _TINY
    x = x / scales
    shares = y.new_tensor([NormalDist().cdf(score) for score in NORMAL_SCORES])[:, None]
    products = (x[:, :, None] * x[:, None]).flatten(1)
    least = 1e-3 * y.abs().mean() + _TINY
    fitted = y.std().expand(len(shares), points) * (2 * shares - 1)
    for iteration in range(_ITERATIONS):
        pulls = torch.where(y > fitted, shares, 1 - shares) / (y - fitted).abs().clamp(min=least)
        if iteration >= _UNCENSORED_ITERATIONS:
            pulls = pulls * ((fitted > lowest) & (fitted < highest)).clamp(min=_CENSORED_PULL)
        pulls = pulls / pulls.sum(1, keepdim=True)
        system = (pulls @ products).unflatten(1, (x.shape[1], -1)) + _RIDGE * torch.eye(x.shape[1])
        weights = torch.linalg.solve(system, (pulls * y) @ x)
        fitted = weights @ x.T
    return [[float(f"{weight:.5g}") for weight in row] for row in (weights / scales).tolist()]


def _correlation(first: Tensor, second: Tensor) -> float:
    product = (first * second).nanmean() / (first.square().nanmean() * second.square().nanmean()).sqrt()
    return float(product.nan_to_num(0).clamp(0, _MAX_CORRELATION))
