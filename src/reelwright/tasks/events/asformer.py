"""ASFormer (Yi, Wen and Jiang, 2021): stages of dilated convolutions and local attention, each refining the last.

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
        if torch.compiler.is_exporting():  # which is slow to reason about a product of two free lengths
            return values @ self.weight[:, None] + bias[:, None]
        return torch.baddbmm(bias, values.flatten(1, 2), self.weight).unflatten(1, values.shape[1:3])


def drop_channels(values: Tensor, rate: float, training: bool) -> Tensor:
    """Drop channels for a whole window. Neighbouring steps are so alike that they would stand in for a single one."""
    return values * functional.dropout(torch.ones_like(values[..., :1, :]), rate) if training else values


def taps(values: Tensor, dilation: int, causal: bool = False) -> Tensor:
    """Put three steps that lie `dilation` apart side by side, so that a linear layer is a convolution."""
    padded = functional.pad(values, (0, 0, 2 * dilation, 0) if causal else (0, 0, dilation, dilation))
    steps = values.shape[2]
    return torch.cat([padded[:, :, start : start + steps] for start in (0, dilation, 2 * dilation)], 3)


def _norm(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:])


class _Attention(nn.Module):
    """Attends at half the width. In a later stage the values come from the stage before, as its `memory`."""

    def __init__(self, members: int, channels: int) -> None:
        super().__init__()
        self.pairs = MemberLinear(members, channels, channels)
        self.values = MemberLinear(members, channels, channels // 2)
        self.output = MemberLinear(members, channels // 2, channels)

    def forward(self, hidden: Tensor, memory: Tensor | None, near: Tensor) -> Tensor:
        normed = _norm(hidden)
        queries, keys = self.pairs(normed).chunk(2, 3)
        values = self.values(normed if memory is None else memory)
        return self.output(functional.scaled_dot_product_attention(queries, keys, values, near).relu())


class _Layer(nn.Module):
    """A dilated convolution, and attention that reaches as far as its dilation."""

    def __init__(self, members: int, channels: int, dilation: int, causal: bool) -> None:
        super().__init__()
        self.convolution = MemberLinear(members, 3 * channels, channels)
        self.attention = _Attention(members, channels)
        self.output = MemberLinear(members, channels, channels)
        self._dilation = dilation
        self._causal = causal

    def forward(self, values: Tensor, memory: Tensor | None, ages: Tensor) -> Tensor:
        """`ages` (steps, steps) tells by how many steps each key comes before each query."""
        hidden = self.convolution(taps(_norm(values), self._dilation, self._causal)).relu()
        near = (ages <= self._dilation) & (ages >= (0 if self._causal else -self._dilation))
        hidden = hidden + self.attention(hidden, memory, near)
        return values + drop_channels(self.output(hidden), _DROPOUT, self.training)


class _Stage(nn.Module):
    def __init__(self, members: int, channels: int, outputs: int, layers: int, causal: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(members, channels, 2**layer, causal) for layer in range(layers))
        self.output = MemberLinear(members, channels, outputs)

    def forward(self, values: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the logits, and the memory for the next stage."""
        steps = torch.arange(values.shape[2], device=values.device)
        ages = steps[:, None] - steps
        for layer in self.layers:
            values = layer(values, memory, ages)
        return self.output(values), _norm(values)


class AsFormer(nn.Module):
    """Maps features (B, steps, F) to each stage's logits (stages, members, B, steps, outputs)."""

    def __init__(
        self, width: int, outputs: int, members: int, stages: int, layers: int, channels: int, lookahead: int | None
    ) -> None:
        """With a `lookahead`, a step's logits depend on only that many later steps."""
        super().__init__()
        self.members = members
        self._lookahead = lookahead
        reach = stages * (2**layers - 1)
        self.context: tuple[int, int] = (2 * reach, 2 * reach) if lookahead is None else (3 * reach, lookahead)
        """How many earlier steps and how many later ones can change a step's logits."""
        self.projection = nn.Linear(width, members * channels)
        self.refining = nn.ModuleList(MemberLinear(members, outputs - 1, channels) for _ in range(stages - 1))
        causal = lookahead is not None
        self.stages = nn.ModuleList(_Stage(members, channels, outputs, layers, causal) for _ in range(stages))

    def forward(self, features: Tensor, to_probabilities: Callable[[Tensor], Tensor]) -> Tensor:
        return self.from_projection(self.projection(features), to_probabilities)

    def from_projection(self, projected: Tensor, to_probabilities: Callable[[Tensor], Tensor]) -> Tensor:
        first, memory = self.stages[0](projected.unflatten(2, (self.members, -1)).movedim(2, 0).contiguous(), None)
        logits = [first]
        for refining, stage in zip(self.refining, list(self.stages)[1:], strict=True):
            change, memory = stage(refining(to_probabilities(logits[-1])), memory)
            logits.append(logits[-1] + change)
        stacked = torch.stack(logits)
        # The last steps have no answer yet.
        return functional.pad(stacked[:, :, :, ahead:], (0, 0, 0, ahead)) if (ahead := self._lookahead) else stacked
