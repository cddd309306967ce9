"""Scores predicted frames for each step of the horizon, beside repeating the last frame."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.similarity import MIN_SIDE, gradients, ssim

METRICS = ("mse", "mae", "frame_sse", "frame_sae", "psnr", "ssim", "ssim_uniform", "sharpness")

_MAX_DECIBELS = 99.0


class VideoErrors(NamedTuple):
    """Holds sums over the windows of a video, or of each of several along a first axis.

    The axis of 2 is the model, and then repeating the last frame.
    """

    windows: NDArray[np.float64]
    by_step: NDArray[np.float64]
    """(2, horizon, metrics)"""
    by_channel: NDArray[np.float64]
    """(2, channels): MSE."""

    @classmethod
    def zeros(cls, videos: int, spec: WindowSpec) -> Self:
        shapes = (videos,), (videos, 2, spec.horizon, len(METRICS)), (videos, 2, spec.channels)
        return cls(*map(np.zeros, shapes))

    def add(self, videos: Sequence[int], frames: Tensor, predicted: Tensor, spec: WindowSpec) -> None:
        """Add the errors of a batch, whose `frames` are whole windows."""
        truth, last = frames[:, spec.context :], frames[:, spec.context - 1 : spec.context]
        np.add.at(self.windows, videos, 1)
        for side, forecast in enumerate((predicted, last)):
            by_step, by_channel = _scores(forecast, truth, spec)
            np.add.at(self.by_step[:, side], videos, by_step)
            np.add.at(self.by_channel[:, side], videos, by_channel)

    def metrics(self, spec: WindowSpec) -> dict[str, Any]:
        """Return the scores of several videos, in which every window counts the same."""
        count = self.windows.sum()
        sides: list[dict[str, Any]] = []
        for steps, channels in zip(self.by_step.sum(0) / count, self.by_channel.sum(0) / count, strict=True):
            side: dict[str, Any] = dict(zip(METRICS, _to_json(steps.mean(0)), strict=True))
            side["per_step"] = dict(zip(METRICS, map(_to_json, steps.T), strict=True))
            sides.append(side | {"per_channel_mse": _to_json(channels)})
        model, repeating = sides
        limits = zip(spec.units.low, spec.units.high, strict=True)
        ranges = [[0, 1] if spec.pictures else [low, high] for low, high in limits]
        gain = 1 - model["mse"] / repeating["mse"] if repeating["mse"] and model["mse"] is not None else None
        return model | {"repeat_last": repeating, "skill": gain, "range": ranges, "windows": int(count)}

    def means(self) -> NDArray[np.float64]:
        """Return one video's means over its windows and steps, as (2, metrics)."""
        return self.by_step.mean(1) / max(self.windows, 1)


def _to_json(values: NDArray[np.float64]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _scores(predicted: Tensor, truth: Tensor, spec: WindowSpec) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return (B, horizon, metrics) and (B, channels). Pictures run from 0 to 1, and other data keeps its units."""
    units = spec.units
    values = math.prod(truth.shape[2:])
    difference = predicted - truth
    squared, absolute = (error.mean((3, 4)).cpu().double().numpy() for error in (difference.square(), difference.abs()))
    scale = np.ones(spec.channels) if spec.pictures else np.array(units.deviation)
    relative_mse = (squared * (np.array(units.deviation) / np.subtract(units.high, units.low)) ** 2).mean(2)
    mse = (squared * scale**2).mean(2)
    mae = (absolute * scale).mean(2)
    structural = [np.full_like(mse, np.nan)] * 3
    if min(truth.shape[3:]) >= MIN_SIDE:
        predicted, truth = units.to_unit_range(predicted), units.to_unit_range(truth)
        blur = (torch.add(*gradients(predicted)) - torch.add(*gradients(truth))).abs().mean((2, 3, 4))
        structural = [
            t.cpu().double().numpy() for t in (ssim(predicted, truth), ssim(predicted, truth, uniform=True), blur)
        ]
    columns = [mse, mae, mse * values, mae * values, _decibels(relative_mse), *structural[:2], _decibels(structural[2])]
    return np.stack(columns, 2), (squared * scale**2).mean(1)


def _decibels(error: NDArray[np.float64]) -> NDArray[np.float64]:
    return -10 * np.log10(np.maximum(error, 10 ** (-_MAX_DECIBELS / 10)))
