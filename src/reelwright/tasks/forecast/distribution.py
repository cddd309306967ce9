"""Gives the distribution of the truth around a forecast, as quantiles or as the members of an ensemble."""

import math
import zlib
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from reelwright.tasks.forecast.inference import Rollout
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.models.pyramids import blurs, fill_gaps, smooth
from reelwright.tasks.forecast.spread import NORMAL_SCORES, RADII, Spread

_FRAMES_COMPARED = 4


class Predictors:
    """Computes what the size of an error follows from. Most double when the values do, and so suit a stronger storm."""

    def __init__(self, past: Tensor, spec: WindowSpec, errors: Sequence[float]) -> None:
        past = fill_gaps(past[:, -_FRAMES_COMPARED:])
        units = spec.units
        self._last = past[:, -1]
        self._unrest = smooth(past.diff(dim=1).abs().sum(1) / max(1, past.shape[1] - 1))
        self._errors = past.new_tensor(errors)[:, None, None]
        self._lowest = past.new_tensor(np.subtract(units.low, units.mean) / units.deviation)[:, None, None]

    def of(self, forecast: Tensor) -> Tensor:
        """Return (B, C, H, W, 8) for one step's frames (B, C, H, W)."""
        around = blurs(forecast, 2)[1] - forecast
        change, _, wide_change = blurs((forecast - self._last).abs(), 3)
        texture = blurs(around.abs(), 2)[1]
        level = (forecast - self._lowest).relu()
        light = (texture * self._errors).sqrt()  # light rain is less certain for its size
        usual = self._errors.expand_as(forecast)
        return torch.stack([level, around, texture, change, wide_change, self._unrest, light, usual], -1)


class Distribution:
    """Is made for a batch of forecasts (B, horizon, C, H, W), and yields a step at a time as (B, N, C, H, W)."""

    def __init__(self, spread: Spread, rollout: Rollout, past: Tensor, predicted: Tensor, spec: WindowSpec) -> None:
        self.spec = spec
        self._spread = spread
        self._rollout = rollout
        self._past = past
        self._predicted = predicted
        self._predictors = Predictors(past, spec, spread.errors)

    def quantiles(self, shares: Sequence[float]) -> Iterator[Tensor]:
        scores = self._past.new_tensor([NormalDist().inv_cdf(share) for share in shares])
        return (self._at(step, scores[None, :, None, None, None]) for step in range(self._predicted.shape[1]))

    def members(self, count: int) -> Iterator[Tensor]:
        """Draw each place's quantile from noise that is as smooth in space and time as the errors are.

        The noise follows from a window's past alone, so it is the same in any batch and on any machine.
        """
        rngs = [np.random.default_rng(zlib.crc32(one.nan_to_num().cpu().numpy().tobytes())) for one in self._past]
        channels, *size = self._past.shape[2:]
        shape = (count, 1 if self.spec.pictures else channels, *size)
        amplitudes = _amplitudes(self._spread.variances, size)
        scores = torch.zeros(())
        for step in range(self._predicted.shape[1]):
            white = torch.from_numpy(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs]))
            fresh = torch.fft.ifft2(torch.fft.fft2(white) * amplitudes).real
            kept = self._spread.memory if step else 0
            scores = kept * scores + math.sqrt(1 - kept**2) * fresh
            yield self._at(step, scores.to(self._past.device))

    def _at(self, step: int, scores: Tensor) -> Tensor:
        """Return the quantiles at these normal scores. Between and beyond the fitted ones they are linear in them."""
        forecast = self._predicted[:, step]
        offsets = (self._predictors.of(forecast) @ self._weights(step + 1).T).sort(-1).values.movedim(-1, 1)
        places = (scores - NORMAL_SCORES[0]) / (NORMAL_SCORES[1] - NORMAL_SCORES[0])
        places = places.expand(len(forecast), -1, *forecast.shape[1:])
        below = places.floor().clamp(0, len(NORMAL_SCORES) - 2)
        low, high = (offsets.gather(1, below.long() + side) for side in (0, 1))
        return self._rollout.bounded(forecast[:, None] + torch.lerp(low, high, places - below), self._past)

    def _weights(self, step: int) -> Tensor:
        steps = self._spread.steps
        weights = np.apply_along_axis(lambda fitted: np.interp(step, steps, fitted), 0, self._spread.weights)
        # Beyond the horizon of training, the spread grows as a random walk's does.
        return self._past.new_tensor(weights * math.sqrt(max(1, step / steps[-1])))


def _amplitudes(variances: Sequence[float], size: Sequence[int]) -> Tensor:
    """Return the filter that turns white noise into a mix of blurred noises, with a variance of 1."""
    frequencies = torch.fft.fftfreq(size[0])[:, None] ** 2 + torch.fft.fftfreq(size[1]) ** 2
    powers = torch.stack([(-((2 * math.pi * radius) ** 2) * frequencies).exp() for radius in RADII], -1)
    return (powers / powers.mean((0, 1)) @ torch.tensor(variances)).sqrt()
