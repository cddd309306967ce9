"""Computes the scores of weather forecasting: CSI, the fractions skill score, CRPS and coverage.

Each comes as a numerator and a denominator along the last axis, so that windows add up.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.config import ForecastScoreConfig, UncertaintyConfig
from reelwright.tasks.forecast.distribution import Distribution
from reelwright.tasks.forecast.input_spec import WindowSpec

ENSEMBLE_METRICS = ("crps", "coverage", "coverage_above_zero")

_DEFAULT_SCALES = (1, 5, 15)
_ROUNDING = 3e-7
_QUANTILES_FOR_CRPS = 20


def fss_scales(config: ForecastScoreConfig) -> Sequence[int]:
    return config.fss_scales or _DEFAULT_SCALES


def require_thresholds_fit(spec: WindowSpec, config: ForecastScoreConfig) -> None:
    if spec.pictures and not all(0 <= threshold <= 1 for threshold in config.thresholds or ()):
        raise UsageError("Pictures and bytes are scored from 0 to 1, so divide --thresholds by 255.")


def score_thresholds(
    predicted: Tensor, truth: Tensor, spec: WindowSpec, config: ForecastScoreConfig
) -> NDArray[np.float64]:
    """Return (B, horizon, thresholds, 1 + scales, 2): CSI, and then the fractions skill score at each scale.

    As in pysteps, CSI counts what is above a threshold, and the other what reaches it. A gap does neither.
    """
    units = spec.units
    truth = truth[:, :, 0]
    predicted = predicted[:, :, 0].masked_fill(truth.isnan(), torch.nan)
    scores = []
    for threshold in config.thresholds or ():
        level = threshold if spec.pictures else (threshold - units.mean[0]) / units.deviation[0]
        margin = _ROUNDING * abs(level)
        forecast, observed = predicted > level + margin, truth > level + margin
        pairs = [(forecast & observed, forecast | observed)]
        for side in fss_scales(config):
            forecast, observed = (_fractions(frames >= level - margin, side) for frames in (predicted, truth))
            pairs.append((2 * forecast * observed, forecast.square() + observed.square()))
        scores.append([[part.sum((2, 3)).cpu().numpy() for part in pair] for pair in pairs])
    return np.moveaxis(np.array(scores, np.float64), (3, 4), (0, 1))


def _fractions(events: Tensor, side: int) -> Tensor:
    """Return the share of events in the square around each cell. There are none beyond the edges."""

    def band(length: int) -> Tensor:
        places = torch.arange(length, device=events.device)
        offsets = places[:, None] - places + side // 2
        return ((offsets >= 0) & (offsets < side)) / side

    return band(events.shape[-2]).T @ (events.float() @ band(events.shape[-1]))


def crps(members: Tensor, truth: Tensor) -> Tensor:
    """Return the continuous ranked probability score of members (B, N, ...) at each place of the truth (B, ...)."""
    count = members.shape[1]
    ranks = torch.arange(1 - count, count, 2, device=members.device) / count**2
    errors = members.movedim(1, -1) - truth[..., None]
    return errors.abs().mean(-1) - errors.sort(-1).values @ ranks


def expected_coverage(config: UncertaintyConfig) -> float:
    """Return how often the truth should lie between the outer quantiles, or else between the outer members."""
    if shares := config.quantiles:
        return shares[-1] - shares[0] if shares[1:] else shares[0]
    return 1 - 2 / (1 + (config.members or 1))


def score_distribution(distribution: Distribution, truth: Tensor, config: UncertaintyConfig) -> NDArray[np.float64]:
    """Return (B, horizon, 3, 2), in the order of `ENSEMBLE_METRICS`. A single quantile's range is all below it."""
    spec = distribution.spec
    scale = truth.new_tensor(1 if spec.pictures else spec.units.deviation).view(-1, 1, 1)
    floors = truth.new_tensor(spec.units.floors)[:, None, None]
    evenly = ((np.arange(_QUANTILES_FOR_CRPS) + 0.5) / _QUANTILES_FOR_CRPS).tolist()
    ensembles = distribution.members(config.members) if config.members else distribution.quantiles(evenly)
    ranges = distribution.quantiles(config.quantiles) if config.quantiles else None
    scores = []
    for members, observed in zip(ensembles, truth.unbind(1), strict=True):
        low, high = (next(ranges) if ranges else members).aminmax(dim=1)
        known = ~observed.isnan()
        inside = (observed <= high) & ((observed >= low) | (len(config.quantiles or ()) == 1))
        # Where it is dry, every range holds the truth.
        above_zero = known & (low > floors)
        pairs = [
            ((crps(members, observed) * scale).nan_to_num(), known),
            (inside, known),
            (inside & above_zero, above_zero),
        ]
        scores.append([[part.sum((1, 2, 3)).cpu().numpy() for part in pair] for pair in pairs])
    return np.moveaxis(np.array(scores, np.float64), 3, 0)
