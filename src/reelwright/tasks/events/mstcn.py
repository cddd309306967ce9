"""MS-TCN (Abu Farha and Gall, 2019): stages of dilated convolutions over time, each refining the one before.

Several small networks, the members, run side by side as batched matrix products. Their tensors are
(members, B, steps, channels).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_DROPOUT = 0.1


class MemberLinear(nn.Module):
    """A linear layer with other weights for each member."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(members * outputs))  # flat, as weights decay and biases do not

    def forward(self, values: Tensor) -> Tensor:
        bias = self.bias.view(self.weight.shape[0], 1, -1)
        return torch.baddbmm(bias, values.flatten(1, 2), self.weight).unflatten(1, values.shape[1:3])


def drop_channels(values: Tensor, rate: float, training: bool) -> Tensor:
    """Drop channels for a whole window. Neighbouring steps are so alike that they would stand in for a single one."""
    return values * functional.dropout(torch.ones_like(values[..., :1, :]), rate) if training else values


def taps(values: Tensor, dilation: int, causal: bool = False) -> Tensor:
    """Put three steps that lie `dilation` apart side by side, so that a linear layer is a convolution."""
    padded = functional.pad(values, (0, 0, 2 * dilation, 0) if causal else (0, 0, dilation, dilation))
    steps = values.shape[2]
    return torch.cat([padded[:, :, start : start + steps] for start in (0, dilation, 2 * dilation)], 3)


class _DilatedLayer(nn.Module):
    def __init__(self, members: int, channels: int, dilation: int, causal: bool) -> None:
        super().__init__()
        self.convolution = MemberLinear(members, 3 * channels, channels)
        self.output = MemberLinear(members, channels, channels)
        self._dilation = dilation
        self._causal = causal

    def forward(self, values: Tensor) -> Tensor:
        around = taps(functional.layer_norm(values, values.shape[-1:]), self._dilation, self._causal)
        return values + drop_channels(self.output(self.convolution(around).relu()), _DROPOUT, self.training)


class MsTcn(nn.Module):
    """Maps features (B, steps, F) to each stage's logits (stages, members, B, steps, outputs)."""

    def __init__(
        self, width: int, outputs: int, members: int, stages: int, layers: int, channels: int, lookahead: int | None
    ) -> None:
        """With a `lookahead`, a step's logits depend on only that many later steps."""
        super().__init__()
        self.members = members
        self._lookahead = lookahead
        reach = stages * (2**layers - 1)
        self.context: tuple[int, int] = (reach, reach) if lookahead is None else (2 * reach, lookahead)
        """How many earlier steps and how many later ones can change a step's logits."""
        self.projection = nn.Linear(width, members * channels)
        self.refining = nn.ModuleList(MemberLinear(members, outputs - 1, channels) for _ in range(stages - 1))
        self.stages = nn.ModuleList(
            nn.Sequential(
                *(_DilatedLayer(members, channels, 2**layer, lookahead is not None) for layer in range(layers)),
                MemberLinear(members, channels, outputs),
            )
            for _ in range(stages)
        )

    def forward(self, features: Tensor, to_probabilities: Callable[[Tensor], Tensor]) -> Tensor:
        return self.from_projection(self.projection(features), to_probabilities)

    def from_projection(self, projected: Tensor, to_probabilities: Callable[[Tensor], Tensor]) -> Tensor:
        logits = [self.stages[0](projected.unflatten(2, (self.members, -1)).movedim(2, 0).contiguous())]
        for refining, stage in zip(self.refining, list(self.stages)[1:], strict=True):
            logits.append(logits[-1] + stage(refining(to_probabilities(logits[-1]))))
        stacked = torch.stack(logits)
        # The last steps have no answer yet.
        return functional.pad(stacked[:, :, :, ahead:], (0, 0, 0, ahead)) if (ahead := self._lookahead) else stacked
