"""Implements Muon (Jordan et al., 2024), which orthogonalises the momentum of hidden layers. The rest use AdamW."""

from collections import defaultdict
from collections.abc import Iterable, Set
from typing import Any

import torch
from torch import Tensor, nn

_LR_SCALE = 3.0
_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ADAMW_BETA2 = 0.99


def hidden_matrices(network: nn.Module) -> set[nn.Parameter]:
    """Return the weights of linear layers and dense convolutions, except those marked with `skip_muon`."""
    return {
        layer.weight  # type: ignore[misc]
        for layer in network.modules()
        if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd)
        and getattr(layer, "groups", 1) == 1
        and not getattr(layer, "skip_muon", False)
    }


class Muon(torch.optim.AdamW):
    """Steps the `matrices` by Muon, and all other parameters by AdamW."""

    # torch.optim.Muon refuses convolutions, which are 17 of drift's 23 matrices, and always works in bfloat16. On one
    # core with only AVX2, its step for those matrices takes 183 ms, and this one 17 ms. With native bfloat16 they tie.

    def __init__(
        self,
        groups: Iterable[dict[str, Any]],
        matrices: Set[nn.Parameter],
        lr: float,
        momentum: float,
        epsilon: float,
        fused: bool | None,
    ) -> None:
        super().__init__(groups, lr, (momentum, _ADAMW_BETA2), epsilon, fused=fused)
        self._matrices = matrices

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: defaultdict[tuple[int, int], list[tuple[Tensor, Tensor]]] = defaultdict(list)
            for weight in group["params"]:
                if weight in self._matrices and weight.grad is not None:
                    state = self.state[weight]
                    if not state:  # AdamW expects a step count in every state that it loads
                        state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                    state["momentum"].lerp_(weight.grad, 1 - group["betas"][0])
                    nesterov = weight.grad.lerp(state["momentum"], group["betas"][0]).flatten(1)
                    by_shape[nesterov.shape].append((weight, nesterov))
                    weight.grad = None
            for (rows, columns), pairs in by_shape.items():
                weights, directions = zip(*pairs, strict=True)
                rate = group["lr"] * _LR_SCALE * max(1, rows / columns) ** 0.5
                for weight, direction in zip(weights, orthogonalise(torch.stack(directions)), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction.view(weight.shape), alpha=rate)
        super().step()


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each (rows, columns) near 1, by Newton-Schulz iterations."""
    tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if tall else matrices
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return (wide.mT if tall else wide).contiguous()
