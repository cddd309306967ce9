"""Holds how far the truth lay from a run's forecasts. The run stores this, for its ensembles and ranges."""

from dataclasses import dataclass

from reelwright.config.base import no_other_keys

NORMAL_SCORES = tuple(score / 2 for score in range(-5, 6))
"""The quantiles that are fitted, as deviations of a normal distribution: from 0.6% to 99.4%."""
RADII = (0, 1, 2, 4, 8, 16)
"""The widths of Gaussian blurs, in cells."""


@no_other_keys
@dataclass(frozen=True)
class Spread:
    steps: list[int]
    """The steps ahead that were fitted, counted from 1."""
    weights: list[list[list[float]]]
    """For each of those and each quantile, the weight of each predictor in the truth's distance from the forecast."""
    errors: list[float]
    """Each channel's root mean squared error, as the network sees it."""
    memory: float
    """The correlation of a place's errors from one step to the next."""
    variances: list[float]
    """The share of each of `RADII` in noise that is as smooth as the errors are."""
