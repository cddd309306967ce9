"""A ConvLSTM encoder and decoder (Shi et al., 2015), with scheduled sampling (Bengio et al., 2015)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from reelwright.encoders.per_sample_rng import chances
from reelwright.tasks.forecast.models.base import Forecaster, Shape

State = tuple[Tensor, Tensor]


@dataclass
class Carried:
    """The states of the cells that read and of those that write, and the code that those take next."""

    read: list[State] = field(default_factory=list)
    written: list[State] = field(default_factory=list)
    code: Tensor = field(default_factory=lambda: torch.empty(0))

    def detached(self) -> "Carried":
        read, written = ([(one.detach(), other.detach()) for one, other in own] for own in (self.read, self.written))
        return Carried(read, written, self.code.detach())


class Cell(nn.Module):
    def __init__(self, width: int, kernel: int = 3) -> None:
        super().__init__()
        self.given = nn.Conv2d(width, 4 * width, kernel, padding=kernel // 2)
        self.hidden = nn.Conv2d(width, 4 * width, kernel, padding=kernel // 2, bias=False)
        nn.init.xavier_uniform_(self.given.weight)
        nn.init.orthogonal_(self.hidden.weight)
        self.given.bias = nn.Parameter(torch.tensor([0.0, 1, 0, 0]).repeat_interleave(width))

    def forward(self, given: Tensor, state: State) -> State:
        hidden, memory = state
        admit, keep, show, news = (self.given(given) + self.hidden(hidden)).chunk(4, 1)
        memory = keep.sigmoid() * memory + admit.sigmoid() * news.tanh()
        return show.sigmoid() * memory.tanh(), memory


class ConvLSTM(Forecaster):
    stride, gives_logits, teacher_forcing = 4, True, True

    def __init__(self, shape: Shape, width: int = 64, layers: int = 2) -> None:
        super().__init__(shape)
        self.encode = nn.Sequential(
            nn.Conv2d(shape.channels, width // 2, 5, 2, 2),
            nn.ReLU(),
            nn.Conv2d(width // 2, width, 3, 2, 1),
            nn.BatchNorm2d(width),
            nn.Tanh(),  # the range of a cell's output, which takes its place in decoding
        )
        self.reader, self.writer = (nn.ModuleList(Cell(width) for _ in range(layers)) for _ in range(2))
        self.decode = nn.Sequential(
            nn.ConvTranspose2d(width, width // 2, 4, 2, 1),
            nn.BatchNorm2d(width // 2),
            nn.ReLU(),
            nn.ConvTranspose2d(width // 2, shape.channels, 4, 2, 1),
        )

    def forward_frames(self, past: Tensor, *teaching: Tensor | None) -> Tensor:
        self._read(past, carried := Carried())
        return self._write(self.shape.horizon, carried, *teaching)

    def next_segment(self, carried: Carried, past: Tensor, future: Tensor, chance: Tensor | None) -> Tensor:
        """Reads on and forecasts as many frames as `future` has. With no frames in `past`, the last forecast goes on.

        Without a `chance`, only the length of `future` matters.
        """
        if past.shape[1]:
            self._read(self._padded(past), carried)
        teaching = () if chance is None else (self._padded(future), chance)
        return self._finished(self._write(future.shape[1], carried, *teaching), future)

    def _read(self, past: Tensor, carried: Carried) -> None:
        codes = self._codes(past)
        carried.read = carried.read or [(torch.zeros_like(codes[0]),) * 2] * len(self.reader)
        for code in codes:
            _advance(self.reader, code, carried.read)
        carried.written, carried.code = list(carried.read), codes[-1]

    def _write(
        self, steps: int, carried: Carried, future: Tensor | None = None, chance: Tensor | None = None
    ) -> Tensor:
        truth, outputs = () if future is None else self._codes(future), []
        for step in range(steps):
            outputs.append(code := _advance(self.writer, carried.code, carried.written))
            carried.code = code if chance is None else torch.where(chances(code) < chance, truth[step], code)
        return self.decode(torch.stack(outputs, 1).flatten(0, 1)).unflatten(0, (-1, steps))

    def _codes(self, frames: Tensor) -> tuple[Tensor, ...]:
        return self.encode(frames.flatten(0, 1)).unflatten(0, (-1, frames.shape[1])).unbind(1)


def _advance(cells: nn.ModuleList, code: Tensor, states: list[State]) -> Tensor:
    for layer, cell in enumerate(cells):
        states[layer] = cell(code, states[layer])
        code = states[layer][0]
    return code
