"""Defines two small networks: TensorLight's baseline, and one for time series."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.tasks.forecast.models.base import Forecaster, Shape, zero_init_output


class SmallConv(Forecaster):
    """Stacks the frames on the channels, and halves their size twice and doubles it twice."""

    stride = 4
    outputs_logits = True

    def __init__(self, shape: Shape, width: int = 16) -> None:
        super().__init__(shape)
        self.layers = nn.Sequential(
            nn.Conv2d(shape.context * shape.channels, width, 5, 2, 2),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, 2, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(width, width, 3, 2, 1, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(width, shape.horizon * shape.channels, 5, 2, 2, 1),
        )

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        return self.layers(past.flatten(1, 2)).unflatten(1, (self.shape.horizon, -1))


class Series(Forecaster):
    """Predicts each pixel's change from its own past alone, by a linear layer plus a small network."""

    def __init__(self, shape: Shape, width: int = 128) -> None:
        super().__init__(shape)
        self.linear = zero_init_output(nn.Linear(shape.context, shape.horizon))
        self.stem = nn.Linear((shape.context + 1) * shape.channels, width)
        self.blocks = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(2))
        self.head = zero_init_output(nn.Linear(width, shape.horizon * shape.channels))

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        values = past.permute(0, 3, 4, 2, 1)
        last = values[..., -1:]
        before = values - last
        # A trend takes the level out of the range that was learnt, so the network sees it bounded.
        hidden = self.stem(torch.cat([before, last.tanh()], -1).flatten(-2))
        for block in self.blocks:
            hidden = hidden + functional.glu(block(hidden))
        change = self.linear(before) + self.head(hidden).unflatten(-1, (self.shape.channels, -1))
        return (last + change).permute(0, 4, 3, 1, 2)
