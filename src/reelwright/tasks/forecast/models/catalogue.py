"""Lists the forecasters by name, with their training defaults."""

from collections.abc import Callable
from dataclasses import dataclass

from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.input_spec import MIN_SIDE_WITH_MOTION
from reelwright.tasks.forecast.models.base import Forecaster, Shape
from reelwright.tasks.forecast.models.convlstm import ConvLSTM
from reelwright.tasks.forecast.models.drift import Drift
from reelwright.tasks.forecast.models.layered import Layered
from reelwright.tasks.forecast.models.simvp import SimVP
from reelwright.tasks.forecast.models.small import Series, SmallConv


@dataclass(frozen=True)
class Entry:
    build: Callable[[Shape], Forecaster]
    lr: float = 1e-3
    optimizer: str = "adamw"
    batch_size: int = 16
    loss: str = "mse"
    """The default loss for pictures. For other data it is always mse."""


FORECASTERS = {
    "layered": Entry(Layered, 6e-3, "muon", batch_size=12),
    "drift": Entry(Drift, 6e-3, "muon", batch_size=12),
    "series": Entry(Series, 2e-3, batch_size=64),
    "conv-baseline": Entry(SmallConv, 3e-3, loss="bce"),
    "convlstm": Entry(ConvLSTM, 2e-3),
    "simvp": Entry(SimVP),
}


def default_forecaster(size: tuple[int, int]) -> str:
    return "layered" if min(size) >= MIN_SIDE_WITH_MOTION else "series"


def find_forecaster(name: str) -> Entry:
    if name not in FORECASTERS:
        raise UsageError(f"{name} is not a forecaster. Give one of {', '.join(FORECASTERS)}.")
    return FORECASTERS[name]
