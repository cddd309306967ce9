"""Keeps an exponential moving average (EMA) of a network's weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from reelwright.encoders.transfer import learnt_tensors


class ModelEma:
    """An exponential moving average of the weights. With no decay it is empty, and all its methods do nothing."""

    def __init__(self, network: nn.Module, decay: float | None) -> None:
        self._decay = decay or 0.0
        learnt = learnt_tensors(network) if decay else {}
        self._live = {name: t for name, t in learnt.items() if t.requires_grad or not isinstance(t, nn.Parameter)}
        self.tensors = {name: tensor.detach().clone() for name, tensor in self._live.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self.tensors[name].copy_(tensor)

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Move the average towards the weights. It moves faster at first, or a short run would stay at its start."""
        weight = 1 - min(self._decay, (1 + step) / (10 + step))
        for name, tensor in self._live.items():
            self.tensors[name].lerp_(tensor, weight)

    @torch.no_grad()
    def swap(self) -> None:
        for name, tensor in self._live.items():
            raw = tensor.clone()
            tensor.copy_(self.tensors[name])
            self.tensors[name] = raw

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the averaged weights into the network for the length of the block."""
        self.swap()
        try:
            yield
        finally:
            self.swap()
