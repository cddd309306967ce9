"""Trains a ConvLSTM on long windows in segments. The state passes from each to the next, and the gradient does not."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from reelwright.engine.train_step import Piece
from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.models.convlstm import ConvLSTM, ConvLSTMState


class UnrolledForecaster(nn.Module):
    def __init__(self, network: nn.Module, unroll: int) -> None:
        super().__init__()
        if not isinstance(network, ConvLSTM):
            raise UsageError("--unroll needs a model that carries a state. Give --model convlstm.")
        self.network, self._unroll, self._carried = network, unroll, ConvLSTMState()

    def pieces(self, inputs: Sequence[Tensor], future: Tensor) -> Iterator[Piece]:
        """Each segment of the context forecasts what follows it, or no gradient would reach the cells that read it.

        The last one's forecast goes on through the horizon.
        """
        past, chance, unroll = inputs[0], inputs[2:], self._unroll
        frames, context, horizon = torch.cat([past, future], 1), past.shape[1], future.shape[1]
        # Counted back from the end, so that the real forecast follows a full segment.
        stops = range(context, 0, -unroll)[::-1]
        parts = [
            (past[:, max(0, stop - unroll) : stop], frames[:, stop : stop + min(unroll, horizon)]) for stop in stops
        ]
        parts += [(past[:, :0], later) for later in future.split(unroll, 1)[1:]]
        total = sum(truth.shape[1] for _, truth in parts)
        for number, (read, truth) in enumerate(parts):
            yield Piece((torch.tensor(number == 0), read, truth, *chance), truth, truth.shape[1] / total)

    def forward(self, first: Tensor, past: Tensor, future: Tensor, chance: Tensor | None = None) -> Tensor:
        carried = ConvLSTMState() if first else self._carried
        frames = self.network.next_segment(carried, past, future, chance)
        self._carried = carried.detached()
        return frames
