"""Scores of predicted frames, for each step of the horizon and beside repeating the last frame."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.similarity import LEAST_SIDE, gradients, ssim

METRICS = ("mse", "mae", "frame_sse", "frame_sae", "psnr", "ssim", "ssim_uniform", "sharpness")

_MOST_DECIBELS = 99.0


class VideoErrors(NamedTuple):
    """Sums over the windows of a video, or of each of several along a first axis.

    The axis of 2 is the model, and then repeating the last frame.
    """

    windows: NDArray[np.float64]
    by_step: NDArray[np.float64]
    """(2, horizon, metrics)"""
    by_channel: NDArray[np.float64]
    """(2, channels): MSE."""

    @classmethod
    def zeros(cls, videos: int, reading: WindowSpec) -> Self:
        shapes = (videos,), (videos, 2, reading.horizon, len(METRICS)), (videos, 2, reading.channels)
        return cls(*map(np.zeros, shapes))

    def add(self, videos: Sequence[int], frames: Tensor, predicted: Tensor, reading: WindowSpec) -> None:
        """`frames` are whole windows."""
        truth, last = frames[:, reading.context :], frames[:, reading.context - 1 : reading.context]
        np.add.at(self.windows, videos, 1)
        for side, guess in enumerate((predicted, last)):
            by_step, by_channel = _scores(guess, truth, reading)
            np.add.at(self.by_step[:, side], videos, by_step)
            np.add.at(self.by_channel[:, side], videos, by_channel)

    def metrics(self, reading: WindowSpec) -> dict[str, Any]:
        """Return the scores of several videos, in which every window counts the same."""
        count = self.windows.sum()
        sides: list[dict[str, Any]] = []
        for steps, channels in zip(self.by_step.sum(0) / count, self.by_channel.sum(0) / count, strict=True):
            side: dict[str, Any] = dict(zip(METRICS, _plain(steps.mean(0)), strict=True))
            side["per_step"] = dict(zip(METRICS, map(_plain, steps.T), strict=True))
            sides.append(side | {"per_channel_mse": _plain(channels)})
        model, repeating = sides
        units = reading.units
        ranges = (
            [[0, 1]] * reading.channels
            if reading.pictures
            else list(map(list, zip(units.low, units.high, strict=True)))
        )
        gain = 1 - model["mse"] / repeating["mse"] if repeating["mse"] and model["mse"] is not None else None
        return model | {"repeat_last": repeating, "skill": gain, "range": ranges, "windows": int(count)}

    def means(self) -> NDArray[np.float64]:
        """Return one video's means over its windows and steps, as (2, metrics)."""
        return self.by_step.mean(1) / max(self.windows, 1)


def _plain(values: NDArray[np.float64]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _scores(guess: Tensor, truth: Tensor, reading: WindowSpec) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(B, horizon, metrics) and (B, channels). Pictures run from 0 to 1, and other data keeps its units."""
    units, values = reading.units, math.prod(truth.shape[2:])
    difference = guess - truth
    squared, absolute = (error.mean((3, 4)).cpu().double().numpy() for error in (difference.square(), difference.abs()))
    scale = np.ones(reading.channels) if reading.pictures else np.array(units.deviation)
    of_range = (squared * (np.array(units.deviation) / np.subtract(units.high, units.low)) ** 2).mean(2)
    mse, mae = (squared * scale**2).mean(2), (absolute * scale).mean(2)
    structural = [np.full_like(mse, np.nan)] * 3
    if min(truth.shape[3:]) >= LEAST_SIDE:
        guess, truth = units.in_range(guess), units.in_range(truth)
        blur = (torch.add(*gradients(guess)) - torch.add(*gradients(truth))).abs().mean((2, 3, 4))
        structural = [t.cpu().double().numpy() for t in (ssim(guess, truth), ssim(guess, truth, uniform=True), blur)]
    columns = [mse, mae, mse * values, mae * values, _decibels(of_range), *structural[:2], _decibels(structural[2])]
    return np.stack(columns, 2), (squared * scale**2).mean(1)


def _decibels(error: NDArray[np.float64]) -> NDArray[np.float64]:
    return -10 * np.log10(np.maximum(error, 10 ** (-_MOST_DECIBELS / 10)))
