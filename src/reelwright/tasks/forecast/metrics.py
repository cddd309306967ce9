"""Scores predicted frames for each step of the horizon, beside the baselines. Gaps count in no score."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.forecast.baselines import BASELINES, baseline_forecasts
from reelwright.tasks.forecast.config import ForecastScoreConfig
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.similarity import MIN_SIDE, gradients, ssim
from reelwright.tasks.forecast.verification import ENSEMBLE_METRICS, expected_coverage, fss_scales, score_thresholds

METRICS = ("mse", "mae", "frame_sse", "frame_sae", "psnr", "ssim", "ssim_uniform", "sharpness")

_MAX_DECIBELS = 99.0

Sums = NDArray[np.float64]


class VideoErrors(NamedTuple):
    """Holds sums over the windows of a video, or of each of several along a first axis.

    The axis of 3 is the model, and then the baselines. A frame counts by the share of it that is known.
    """

    windows: Sums
    by_step: Sums
    """(3, horizon, metrics)"""
    by_channel: Sums
    """(3, channels): MSE."""
    known: Sums
    """(horizon, channels): the shares that are known."""
    by_threshold: Sums
    """(3, horizon, thresholds, 1 + scales, 2)"""
    ensemble: Sums
    """(horizon, ensemble metrics, 2)"""

    @classmethod
    def zeros(cls, videos: int, spec: WindowSpec, config: ForecastScoreConfig) -> Self:
        sides = 1 + len(BASELINES)
        shapes = [
            (),
            (sides, spec.horizon, len(METRICS)),
            (sides, spec.channels),
            (spec.horizon, spec.channels),
            (sides, spec.horizon, len(config.thresholds or ()), 1 + len(fss_scales(config)), 2),
            (spec.horizon, len(ENSEMBLE_METRICS), 2),
        ]
        return cls(*(np.zeros((videos, *shape)) for shape in shapes))

    def add(
        self, videos: Sequence[int], frames: Tensor, predicted: Tensor, spec: WindowSpec, config: ForecastScoreConfig
    ) -> None:
        """Add the errors of a batch, whose `frames` are whole windows."""
        truth = frames[:, spec.context :]
        known = _mean(~truth.isnan(), (3, 4))
        np.add.at(self.windows, videos, known.any((1, 2)))
        np.add.at(self.known, videos, known)
        for side, forecast in enumerate((predicted, *baseline_forecasts(frames[:, : spec.context], spec))):
            by_step, by_channel = _scores(forecast, truth, known, spec)
            np.add.at(self.by_step[:, side], videos, by_step)
            np.add.at(self.by_channel[:, side], videos, by_channel)
            if config.thresholds:
                np.add.at(self.by_threshold[:, side], videos, score_thresholds(forecast, truth, spec, config))

    def metrics(self, spec: WindowSpec, config: ForecastScoreConfig) -> dict[str, Any]:
        """Return the scores of several videos, in which every known value of every window counts the same."""
        total = VideoErrors(*(part.sum(0) for part in self))
        model, repeating, flowing = (total._side(side, config) for side in range(1 + len(BASELINES)))
        baselines = {"repeat_last": repeating, "optical_flow": flowing if spec.has_motion else None}
        limits = zip(spec.units.low, spec.units.high, strict=True)
        model |= baselines | {
            "skill": _skill(model, repeating),
            "skill_over_flow": _skill(model, flowing) if spec.has_motion else None,
            "range": [[0, 1] if spec.pictures else [low, high] for low, high in limits],
            "windows": int(total.windows),
        }
        if config.members or config.quantiles:
            model |= {"members": config.members, "quantiles": config.quantiles and list(config.quantiles)}
            model["expected_coverage"] = expected_coverage(config)
        return model

    def _side(self, side: int, config: ForecastScoreConfig) -> dict[str, Any]:
        def table(pick: Any) -> dict[str, Any]:
            """Fill in the scores. `pick` takes sums and weights with the steps along their first axis."""
            weights = self.known.mean(1)
            scores = {name: pick(sums, weights) for name, sums in zip(METRICS, self.by_step[side].T, strict=True)}
            for number, threshold in enumerate(config.thresholds or ()):
                csi, *fss = (pick(*pair) for pair in self.by_threshold[side, :, number].transpose(1, 2, 0))
                key = repr(threshold).removesuffix(".0")
                scores.setdefault("csi", {})[key] = csi
                scores.setdefault("fss", {})[key] = dict(zip(map(str, fss_scales(config)), fss, strict=True))
            if config.members or config.quantiles:
                pairs = zip(ENSEMBLE_METRICS, self.ensemble.transpose(1, 2, 0), strict=True)
                # A single forecast's CRPS is its absolute error.
                scores |= {"crps": scores["mae"]} if side else {name: pick(*pair) for name, pair in pairs}
            return scores

        overall = table(lambda sums, weights: _ratios([sums.sum()], [weights.sum()])[0])
        per_channel = _ratios(self.by_channel[side], self.known.mean(0))
        return overall | {"per_step": table(_ratios), "per_channel_mse": per_channel}

    def means(self) -> Sums:
        """Return one video's means over its windows and steps, as (3, metrics)."""
        return self.by_step.mean(1) / (self.known.mean() or 1)


def _ratios(sums: Any, weights: Any) -> list[float | None]:
    pairs = zip(sums, weights, strict=True)
    return [float(total / weight) if weight and math.isfinite(total) else None for total, weight in pairs]


def _skill(model: dict[str, Any], baseline: dict[str, Any]) -> float | None:
    return 1 - model["mse"] / baseline["mse"] if baseline["mse"] and model["mse"] is not None else None


def _mean(values: Tensor, axes: tuple[int, ...]) -> Sums:
    return values.float().mean(axes).cpu().double().numpy()


def _scores(predicted: Tensor, truth: Tensor, known: Sums, spec: WindowSpec) -> tuple[Sums, Sums]:
    """Return (B, horizon, metrics) and (B, channels), times the share that is known.

    Pictures run from 0 to 1, and other data keeps its units.
    """
    units = spec.units
    values = math.prod(truth.shape[2:])
    share = known.mean(2)
    divisor = np.where(share > 0, share, 1)
    gaps = truth.isnan() if (known < 1).any() else None
    difference = predicted - truth if gaps is None else (predicted - truth).masked_fill(gaps, 0)
    squared, absolute = _mean(difference.square(), (3, 4)), _mean(difference.abs(), (3, 4))
    scale = np.ones(spec.channels) if spec.pictures else np.array(units.deviation)
    relative_mse = (squared * (np.array(units.deviation) / np.subtract(units.high, units.low)) ** 2).mean(2) / divisor
    mse = (squared * scale**2).mean(2)
    mae = (absolute * scale).mean(2)
    structural = [np.full_like(mse, np.nan)] * 3
    if min(truth.shape[3:]) >= MIN_SIDE:
        structural = _structural_scores(units.to_unit_range(predicted), units.to_unit_range(truth), gaps)
    per_frame = [mse * values, mae * values, _decibels(relative_mse), *structural]
    return np.stack([mse, mae, *(score * share for score in per_frame)], 2), (squared * scale**2).mean(1)


def _structural_scores(predicted: Tensor, truth: Tensor, gaps: Tensor | None) -> list[Sums]:
    known = None
    if gaps is not None:
        known = (~gaps).float()
        predicted, truth = predicted * known, truth.masked_fill(gaps, 0)
    blur = (torch.add(*gradients(predicted)) - torch.add(*gradients(truth))).abs()
    share: Any = 1
    if known is not None:
        padded = functional.pad(known, (0, 1, 0, 1), value=1)
        with_neighbours = known * padded[..., :-1, 1:] * padded[..., 1:, :-1]
        blur = blur * with_neighbours
        share = np.maximum(_mean(with_neighbours, (2, 3, 4)), 1e-12)
    similarities = [ssim(predicted, truth, uniform, known).cpu().double().numpy() for uniform in (False, True)]
    return [*similarities, _decibels(_mean(blur, (2, 3, 4)) / share)]


def _decibels(error: Sums) -> Sums:
    return -10 * np.log10(np.maximum(error, 10 ** (-_MAX_DECIBELS / 10)))
