"""Trains on long sequences in consecutive segments, by truncated backpropagation through time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.engine.train_step import Piece
from reelwright.runtime import distributed
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.models.base import Classifier, State


class UnrolledClassifier(nn.Module):
    def __init__(self, network: nn.Module, unroll: int) -> None:
        super().__init__()
        assert isinstance(network, Classifier)
        self.network = network
        self._floats = Uint8Input(network).floats
        self._unroll = unroll
        self._state = State()

    def pieces(self, inputs: Sequence[Tensor], targets: Tensor) -> Iterator[Piece]:
        """Yield a batch's segments. Each one's loss is on the logits of all frames so far, which are a mean.

        So its weight grows with their number, and each frame has the same part in the gradient.
        """
        whole, *lengths = inputs
        steps = max(distributed.all_gather(whole.shape[1])) if lengths else whole.shape[1]
        if steps > whole.shape[1]:
            whole = functional.pad(whole, (0, 0, 0, steps - whole.shape[1]))
        bounds = [(start, min(start + self._unroll, steps)) for start in range(0, steps, self._unroll)]
        total = sum(stop for _, stop in bounds)
        for start, stop in bounds:
            left = [(length - start).clamp(0, stop - start) for length in lengths]
            yield Piece((torch.tensor(start == 0), whole[:, start:stop], *left), targets, stop / total)

    def forward(self, first: Tensor, *inputs: Tensor) -> Tensor:
        state = {} if first else self._state
        logits = self.network.next_segment(state, *self._floats(*inputs))
        self._state = {name: value.detach() for name, value in state.items()}
        return logits
