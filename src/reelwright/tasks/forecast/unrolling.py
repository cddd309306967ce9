"""Trains a ConvLSTM on long windows in consecutive segments, by truncated backpropagation through time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from reelwright.engine.train_step import Piece
from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.models.convlstm import ConvLSTM, ConvLSTMState
from reelwright.tasks.forecast.models.pyramids import fill_gaps


class UnrolledForecaster(nn.Module):
    def __init__(self, network: nn.Module, unroll: int) -> None:
        super().__init__()
        if not isinstance(network, ConvLSTM):
            raise UsageError("--unroll needs a model that carries a state. Give --model convlstm.")
        self.network = network
        self._unroll = unroll
        self._carried = ConvLSTMState()

    def pieces(self, inputs: Sequence[Tensor], future: Tensor) -> Iterator[Piece]:
        """Split a batch into segments, of which the last of the context forecasts the whole horizon.

        Each earlier one forecasts what follows it, or no gradient would reach the cells that read it.
        """
        past = inputs[0]
        probability = inputs[2:]
        unroll = self._unroll
        frames = torch.cat([past, future], 1)
        context = past.shape[1]
        horizon = future.shape[1]
        # Counted back from the end, so that the real forecast follows a full segment.
        stops = range(context, 0, -unroll)[::-1]
        parts = [
            (past[:, max(0, stop - unroll) : stop], frames[:, stop : stop + min(unroll, horizon)]) for stop in stops
        ]
        parts += [(past[:, :0], later) for later in future.split(unroll, 1)[1:]]
        total = sum(truth.shape[1] for _, truth in parts)
        for number, (read, truth) in enumerate(parts):
            yield Piece((torch.tensor(number == 0), read, truth, *probability), truth, truth.shape[1] / total)

    def forward(self, first: Tensor, past: Tensor, future: Tensor, probability: Tensor | None = None) -> Tensor:
        carried = ConvLSTMState() if first else self._carried
        frames = self.network.next_segment(carried, fill_gaps(past), fill_gaps(future), probability)
        self._carried = carried.detached()
        return frames
