"""Rounds weights to 8-bit integers whose products are exact on every processor."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

_LIMIT = 127


def quantise(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the integers for weights (outputs, inputs), and the scale of each output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, and clips. So the sum of two neighbouring
    weights is kept within 128, which leaves them more levels than the usual remedy of 7 bits each.
    """
    pairs = weights[:, 1:] + weights[:, :-1]
    largest = torch.maximum(pairs.abs_().amax(1), torch.maximum(weights.amax(1), -weights.amin(1)))
    scale = largest.clamp(min=1e-20) / _LIMIT
    return (weights / scale[:, None]).round_().to(torch.int8), scale


def array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().numpy()
