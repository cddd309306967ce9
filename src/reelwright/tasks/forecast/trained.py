"""A forecasting network with all that is needed to use it."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.config.applicable import MEASUREMENTS, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.config.settings import Device, Precision
from reelwright.data.packs.recordings import Frames
from reelwright.io.errors import fault
from reelwright.media.value_range import Extremes
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.out_of_memory import use_within_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import building_from
from reelwright.tasks.as_trained import as_in_training
from reelwright.tasks.classify.trained import with_weights
from reelwright.tasks.forecast.feed import hardware_for
from reelwright.tasks.forecast.input_spec import WindowSpec, resized, with_channels
from reelwright.tasks.forecast.loss import Rollout
from reelwright.tasks.forecast.models.base import Shape
from reelwright.tasks.forecast.models.catalogue import find_forecaster
from reelwright.tasks.forecast.units import Units, as_type


@dataclass(frozen=True)
class TrainedForecaster:
    network: nn.Module
    reading: WindowSpec
    hardware: Hardware
    folder: RunFolder
    record: Mapping[str, Any]

    @classmethod
    def from_run(
        cls,
        run: RunFolder,
        module: nn.Module | None,
        device: Device,
        precision: Precision,
        checkpoint: int | None = None,
    ) -> Self:
        record = run.finished()
        with torch.random.fork_rng(devices=[]), building_from(run.description):
            if module is None and record["model"] is not None:
                module = find_forecaster(record["model"]).build(Shape(**record["architecture"]))
            reading = WindowSpec.from_dict(record["preprocessing"])
        hardware = hardware_for(reading.pictures, device, precision)
        return cls(with_weights(run, module, checkpoint).to(hardware.device).eval(), reading, hardware, run, record)

    @property
    def name(self) -> str:
        return str(self.folder.path)

    @property
    def rollout(self) -> Rollout:
        return Rollout(self.network, self.reading.horizon, self.reading.pictures).eval()

    def viewed(self, settings: ViewSettings) -> tuple[Self, ViewSettings]:
        """The model as these settings change it, and the settings with what training knew of such data."""
        settings.require_task("forecast")
        if not self.reading.pictures:
            refuse_unused(settings, MEASUREMENTS)
        filled = replace(as_in_training(settings, self.record), task="forecast")
        return replace(self, reading=self.reading.changed_by(settings)), filled

    def units_of(self, name: str, samples: Iterable[Frames], given: tuple[float, float] | None) -> Units:
        """A model of pictures needs to know which numbers are black and white, unless they are bytes."""
        if not self.reading.pictures:
            return self.reading.units
        extremes = Extremes()
        for frames in samples:
            if frames.dtype != np.uint8:
                extremes.see(frames)
        if extremes.low > extremes.high:
            return self.reading.units
        return Units.of_pictures(self.reading.channels, given or extremes.announced_range(name))

    def explaining_failures(self) -> AbstractContextManager[None]:
        return use_within_memory(self.name, self.hardware.device, "lower --horizon or --size")

    def future_of(self, name: str, past: Tensor) -> Tensor:
        with torch.no_grad(), self.hardware.autocast(), self.explaining_failures():
            future: Tensor = self.rollout(past.to(self.hardware.device))
        if not future.isfinite().all():
            raise fault(name, "not-finite", "its forecast is not finite", "Check its units, or lower --horizon.")
        return future.cpu()


def like(future: Tensor, units: Units, size: tuple[int, int], channels: int, dtype: np.dtype[Any]) -> Frames:
    """A network's (T, C, H, W) as frames of the input's own kind."""
    if dtype == np.uint8:  # large pictures are scaled as bytes
        return resized(as_type(with_channels(units.restored(future), channels), dtype), size)
    return as_type(with_channels(resized(units.restored(future), size), channels), dtype)
