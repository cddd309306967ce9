"""A ConvLSTM encoder and decoder (Shi et al., 2015), with scheduled sampling (Bengio et al., 2015)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from reelwright.encoders.per_sample_rng import rand_per_sample
from reelwright.tasks.forecast.models.base import Forecaster, Shape

CellState = tuple[Tensor, Tensor]


@dataclass
class ConvLSTMState:
    """Holds the states of the encoder's and the decoder's cells, and the decoder's next input."""

    encoder: list[CellState] = field(default_factory=list)
    decoder: list[CellState] = field(default_factory=list)
    code: Tensor = field(default_factory=lambda: torch.empty(0))

    def detached(self) -> "ConvLSTMState":
        encoder = [(hidden.detach(), cell.detach()) for hidden, cell in self.encoder]
        decoder = [(hidden.detach(), cell.detach()) for hidden, cell in self.decoder]
        return ConvLSTMState(encoder, decoder, self.code.detach())


class ConvLSTMCell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.given = nn.Conv2d(width, 4 * width, 3, padding=1)
        self.hidden = nn.Conv2d(width, 4 * width, 3, padding=1, bias=False)
        nn.init.xavier_uniform_(self.given.weight)
        nn.init.orthogonal_(self.hidden.weight)
        self.given.bias = nn.Parameter(torch.tensor([0.0, 1, 0, 0]).repeat_interleave(width))

    def forward(self, inputs: Tensor, state: CellState) -> CellState:
        """Returns the next hidden and cell state. They and the inputs are (B, width, h, w)."""
        hidden, cell = state
        input_gate, forget_gate, output_gate, candidate = (self.given(inputs) + self.hidden(hidden)).chunk(4, 1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class ConvLSTM(Forecaster):
    stride = 4
    outputs_logits = True
    teacher_forcing = True

    def __init__(self, shape: Shape, width: int = 64, layers: int = 2) -> None:
        super().__init__(shape)
        self.encode = nn.Sequential(
            nn.Conv2d(shape.channels, width // 2, 5, 2, 2),
            nn.ReLU(),
            nn.Conv2d(width // 2, width, 3, 2, 1),
            nn.BatchNorm2d(width),
            nn.Tanh(),  # the range of a cell's output, which takes its place in decoding
        )
        self.reader, self.writer = (nn.ModuleList(ConvLSTMCell(width) for _ in range(layers)) for _ in range(2))
        self.decode = nn.Sequential(
            nn.ConvTranspose2d(width, width // 2, 4, 2, 1),
            nn.BatchNorm2d(width // 2),
            nn.ReLU(),
            nn.ConvTranspose2d(width // 2, shape.channels, 4, 2, 1),
        )

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        state = ConvLSTMState()
        self._encode_past(past, state)
        return self._decode_future(self.shape.horizon, state, *teacher)

    def next_segment(self, state: ConvLSTMState, past: Tensor, future: Tensor, teacher_ratio: Tensor | None) -> Tensor:
        """Reads on and forecasts as many frames as `future` has. With no frames in `past`, the last forecast goes on.

        Without a `teacher_ratio`, only the length of `future` matters.
        """
        if past.shape[1]:
            self._encode_past(self._pad_to_stride(past), state)
        teacher = () if teacher_ratio is None else (self._pad_to_stride(future), teacher_ratio)
        return self._crop_and_activate(self._decode_future(future.shape[1], state, *teacher), future)

    def _encode_past(self, past: Tensor, state: ConvLSTMState) -> None:
        codes = self._embed(past)
        state.encoder = state.encoder or [(torch.zeros_like(codes[0]),) * 2] * len(self.reader)
        for code in codes:
            _step_cells(self.reader, code, state.encoder)
        state.decoder = list(state.encoder)
        state.code = codes[-1]

    def _decode_future(
        self, steps: int, state: ConvLSTMState, future: Tensor | None = None, teacher_ratio: Tensor | None = None
    ) -> Tensor:
        truth = () if future is None else self._embed(future)
        outputs = []
        for step in range(steps):
            code = _step_cells(self.writer, state.code, state.decoder)
            outputs.append(code)
            if teacher_ratio is not None:
                code = torch.where(rand_per_sample(code) < teacher_ratio, truth[step], code)
            state.code = code
        return self.decode(torch.stack(outputs, 1).flatten(0, 1)).unflatten(0, (-1, steps))

    def _embed(self, frames: Tensor) -> tuple[Tensor, ...]:
        return self.encode(frames.flatten(0, 1)).unflatten(0, (-1, frames.shape[1])).unbind(1)


def _step_cells(cells: nn.ModuleList, code: Tensor, states: list[CellState]) -> Tensor:
    for layer, cell in enumerate(cells):
        states[layer] = cell(code, states[layer])
        code = states[layer][0]
    return code
