"""Long sequences in consecutive segments. The state passes from each to the next, and the gradient does not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.engine.loop import Pairs
from reelwright.engine.train_step import Piece
from reelwright.io.errors import UsageError
from reelwright.runtime import distributed
from reelwright.tasks.classify.loss import Uint8Input
from reelwright.tasks.classify.models.base import Classifier, State
from reelwright.tasks.forecast.models.convlstm import Carried, ConvLSTM


def in_pieces(batches: Pairs, pieces: Callable[[Sequence[Tensor], Tensor], Iterator[Piece]]) -> Pairs:
    with closing(batches):
        for batch in batches:
            assert isinstance(batch, tuple)
            yield pieces(*batch)


class UnrolledClassifier(nn.Module):
    def __init__(self, network: nn.Module, unroll: int) -> None:
        super().__init__()
        assert isinstance(network, Classifier)
        self.network, self._floats, self._unroll, self._state = network, Uint8Input(network).floats, unroll, State()

    def pieces(self, inputs: Sequence[Tensor], targets: Tensor) -> Iterator[Piece]:
        """Each is judged by the logits of all frames so far, which are a mean over them.

        So its weight grows with their number, and each frame has the same part in the gradient.
        """
        whole, *lengths = inputs
        steps = max(distributed.all_gather(whole.shape[1])) if lengths else whole.shape[1]
        if steps > whole.shape[1]:
            whole = functional.pad(whole, (0, 0, 0, steps - whole.shape[1]))
        bounds = [(start, min(start + self._unroll, steps)) for start in range(0, steps, self._unroll)]
        total = sum(stop for _, stop in bounds)
        for start, stop in bounds:
            left = [(own - start).clamp(0, stop - start) for own in lengths]
            yield Piece((torch.tensor(start == 0), whole[:, start:stop], *left), targets, stop / total)

    def forward(self, first: Tensor, *inputs: Tensor) -> Tensor:
        state = {} if first else self._state
        logits = self.network.next_segment(state, *self._floats(*inputs))
        self._state = {name: value.detach() for name, value in state.items()}
        return logits


class UnrolledForecaster(nn.Module):
    def __init__(self, network: nn.Module, unroll: int) -> None:
        super().__init__()
        if not isinstance(network, ConvLSTM):
            raise UsageError("--unroll needs a model that carries a state. Give --model convlstm.")
        self.network, self._unroll, self._carried = network, unroll, Carried()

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
        carried = Carried() if first else self._carried
        frames = self.network.next_segment(carried, past, future, chance)
        self._carried = carried.detached()
        return frames
