"""Forecasting as a task: any horizon from any network, and the losses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.io.errors import UsageError
from reelwright.tasks.classify.loss import Loss
from reelwright.tasks.forecast.similarity import gradients, ms_ssim, ssim
from reelwright.tasks.forecast.units import Units

_LEAST_PROBABILITY = 1e-7
_SAMPLING_STEEPNESS = 12


class Rollout(nn.Module):
    """Feeds a network its own frames until there are `horizon` of them."""

    def __init__(self, network: nn.Module, horizon: int, pictures: bool) -> None:
        super().__init__()
        self.network, self._horizon, self._pictures = network, horizon, pictures

    def forward(self, past: Tensor, *teaching: Tensor) -> Tensor:
        parts: list[Tensor] = []
        while (count := sum(part.shape[1] for part in parts)) < self._horizon:
            if count:
                past = torch.cat([past, parts[-1]], 1)[:, -past.shape[1] :]
            frames = _checked(self.network(past, *teaching), past).float()
            # In training, a pixel that overshoots must keep its gradient.
            parts.append(frames.clamp(0, 1) if self._pictures and not self.training else frames)
        return (torch.cat(parts, 1) if len(parts) > 1 else parts[0])[:, : self._horizon]


def _checked(output: object, past: Tensor) -> Tensor:
    if isinstance(output, Tensor) and output.ndim == 5 and output.shape[1] and output.shape[2:] == past.shape[2:]:
        return output
    gave = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
    batch, _, channels, height, width = past.shape
    raise UsageError(
        f"For past frames of shape {tuple(past.shape)}, which is (batch, frames, channels, height, width), the model "
        f"gave {gave}. It must give one future frame or more: ({batch}, frames, {channels}, {height}, {width})."
    )


def chance_of_truth(done: float, share: float) -> float:
    """Scheduled sampling's inverse sigmoid, fitted to the run: it ends when `share` of the steps are `done`."""
    return 1 / (1 + math.exp(_SAMPLING_STEEPNESS * (done / share - 0.5))) if done < share else 0.0


def _bce(predicted: Tensor, truth: Tensor) -> Tensor:
    held = predicted.clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    # Clamping has no gradient, so what lies outside is pulled back by its distance.
    return ((predicted - held).abs() - truth * held.log() - (1 - truth) * (-held).log1p()).mean()


def _gdl(predicted: Tensor, truth: Tensor) -> Tensor:
    along_x, along_y = map(functional.l1_loss, gradients(predicted), gradients(truth))
    return along_x + along_y


_ON_VALUES: dict[str, Loss] = {"mse": functional.mse_loss, "mae": functional.l1_loss, "gdl": _gdl, "bce": _bce}
_ON_RANGE: dict[str, Loss] = {
    "ssim": lambda predicted, truth: 1 - ssim(predicted, truth).mean(),
    "ms-ssim": lambda predicted, truth: 1 - ms_ssim(predicted, truth).mean(),
}


@dataclass(frozen=True)
class Objective:
    weights: Mapping[str, float]
    units: Units
    own: Loss | None = None

    def __call__(self, predicted: Tensor, truth: Tensor) -> dict[str, Tensor]:
        predicted = predicted.float()
        if self.own is None:
            terms = [weight * self._term(name, predicted, truth) for name, weight in self.weights.items()]
            return {"loss": torch.stack(terms).sum()}
        if not isinstance(loss := self.own(predicted, truth), Tensor) or loss.numel() != 1:
            raise UsageError("loss(predicted, truth) must give a tensor with one number. Take its mean.")
        return {"loss": loss.reshape(())}

    def _term(self, name: str, predicted: Tensor, truth: Tensor) -> Tensor:
        if name in _ON_RANGE:
            return _ON_RANGE[name](self.units.in_range(predicted), self.units.in_range(truth))
        return _ON_VALUES[name](predicted, truth)
