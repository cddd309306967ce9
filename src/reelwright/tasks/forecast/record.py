"""Defines a forecaster's run.json."""

from typing import Any

from pydantic import Field

from reelwright.runtime.run_record import RunRecord
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.spread import Spread


class ForecastRecord(RunRecord):
    architecture: dict[str, Any]
    preprocessing: WindowSpec
    variation: dict[str, Any] = Field(default={})
    """The augmentation of the training windows."""
    loss: dict[str, float] | None = None
    """The weight of each loss, or None for the user's own."""
    spread: Spread | None = None
    """How far the truth lay from the forecasts, which gives ensembles and ranges."""

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        return super().black_and_white if self.preprocessing.pictures else None  # measurements keep their own units
