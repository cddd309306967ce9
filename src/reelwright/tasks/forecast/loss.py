"""Computes a forecaster's losses, and the schedule of its teacher forcing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.engine.train_step import Loss
from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.models.ranges import heavy_channels
from reelwright.tasks.forecast.similarity import gradients, ms_ssim, ssim
from reelwright.tasks.forecast.units import KNEE, Units

_MIN_PROBABILITY = 1e-7
_SAMPLING_STEEPNESS = 12


def teacher_forcing_probability(done: float, share: float) -> float:
    """Return scheduled sampling's inverse sigmoid, which reaches 0 when `share` of the steps are `done`."""
    return 1 / (1 + math.exp(_SAMPLING_STEEPNESS * (done / share - 0.5))) if done < share else 0.0


def _bce(predicted: Tensor, truth: Tensor) -> Tensor:
    clamped = predicted.clamp(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    # Clamping has no gradient, so what lies outside is pulled back by its distance.
    return ((predicted - clamped).abs() - truth * clamped.log() - (1 - truth) * (-clamped).log1p()).mean()


def _gdl(predicted: Tensor, truth: Tensor) -> Tensor:
    along_x, along_y = map(functional.l1_loss, gradients(predicted), gradients(truth))
    return along_x + along_y


_ON_VALUES: dict[str, Loss] = {"mse": functional.mse_loss, "mae": functional.l1_loss, "gdl": _gdl, "bce": _bce}
_ON_RANGE: dict[str, Loss] = {
    "ssim": lambda predicted, truth: 1 - ssim(predicted, truth).mean(),
    "ms-ssim": lambda predicted, truth: 1 - ms_ssim(predicted, truth).mean(),
}


@dataclass(frozen=True)
class ForecastLoss:
    weights: Mapping[str, float]
    units: Units
    custom: Loss | None = None

    def __call__(self, predicted: Tensor, truth: Tensor) -> dict[str, Tensor]:
        predicted = predicted.float()
        if not (gaps := truth.isnan()).any():
            return {"loss": self._total(predicted, truth)}
        # At a gap both sides hold one constant, so any loss finds neither an error nor a gradient there.
        filler = torch.zeros_like(truth) if "bce" in self.weights else predicted.detach()
        loss = self._total(torch.where(gaps, filler, predicted), torch.where(gaps, filler, truth))
        return {"loss": loss * gaps.numel() / (~gaps).sum().clamp(min=1)}

    def _total(self, predicted: Tensor, truth: Tensor) -> Tensor:
        if self.custom is None:
            terms = [weight * self._term(name, predicted, truth) for name, weight in self.weights.items()]
            return torch.stack(terms).sum()
        if not isinstance(loss := self.custom(predicted, truth), Tensor) or loss.numel() != 1:
            raise UsageError("loss(predicted, truth) must give a tensor with one number. Take its mean.")
        return loss.reshape(())

    def _term(self, name: str, predicted: Tensor, truth: Tensor) -> Tensor:
        if name == "log-mse":
            errors = (torch.asinh(predicted / KNEE) - torch.asinh(truth / KNEE)).square()
            heavy = self.units.heavy_tails
            return (errors * heavy_channels(heavy, errors) if any(heavy) else errors).mean()
        if name in _ON_RANGE:
            return _ON_RANGE[name](self.units.to_unit_range(predicted), self.units.to_unit_range(truth))
        return _ON_VALUES[name](predicted, truth)
