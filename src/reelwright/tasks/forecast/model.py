"""Defines a trained forecaster."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from torch import Tensor, nn

from reelwright.config.base import Rule
from reelwright.config.data import DataConfig
from reelwright.config.types import Device, Precision
from reelwright.data.opening import Data
from reelwright.data.packs.recordings import Frames, require_finite
from reelwright.io.errors import UsageError, video_error
from reelwright.io.files import PathLike
from reelwright.media.value_range import Extremes
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.onnx import OnnxExport
from reelwright.tasks.forecast.config import (
    ForecastExportConfig,
    ForecastPredictConfig,
    ForecastScoreConfig,
    UncertaintyConfig,
    WindowConfig,
)
from reelwright.tasks.forecast.export import describe_export
from reelwright.tasks.forecast.inference import Rollout, choose_precision
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.models.base import Shape
from reelwright.tasks.forecast.models.catalogue import find_forecaster
from reelwright.tasks.forecast.predicting import forecast_all
from reelwright.tasks.forecast.record import ForecastRecord
from reelwright.tasks.forecast.stream import ForecastStream
from reelwright.tasks.forecast.units import Units
from reelwright.tasks.predictions import Echo, Predictions
from reelwright.tasks.trained_model import TrainedModel

Options = TypeVar("Options", bound=UncertaintyConfig)

_KEEPS_TRAINING_UNITS = Rule("value_range", "This model takes measurements in the units of its training")


class ForecastModel(TrainedModel[ForecastRecord]):
    """A forecaster. Its `module` goes from float frames (B, context, C, H, W) to those that follow."""

    record_type = ForecastRecord
    noun = "forecaster"
    memory_advice = "lower --horizon or --size"

    @classmethod
    def build(cls, record: ForecastRecord) -> nn.Module:
        return find_forecaster(str(record.model)).build(Shape(**record.architecture))

    @classmethod
    def choose_hardware(cls, record: ForecastRecord, device: Device, precision: Precision) -> Hardware:
        return Hardware.detect(device, choose_precision(precision, record.preprocessing.pictures))

    @property
    def spec(self) -> WindowSpec:
        return self.record.preprocessing

    @property
    def context(self) -> int:
        """The number of past frames that it takes."""
        return self.spec.context

    @property
    def horizon(self) -> int:
        """The number of frames that it was trained to predict."""
        return self.spec.horizon

    def __repr__(self) -> str:
        return f"<ForecastModel {self.name!r}: {self.spec}>"

    def stream(self, fps: float | None = None, *, horizon: int | None = None, missing: Any = None) -> ForecastStream:
        """Return a stream, whose `step` takes a frame (H, W, C) and gives the frames that follow it.

        Args:
            fps: The frames a second that you feed. With None, every one is used as it comes.
            horizon: The number of frames that each step gives. By default as in training.
            missing: The fill values that mark gaps, as for `--missing`. By default as in training.

        Example:
            ```python
            future = model.stream().step(frame).frames  # (horizon, H, W, C)
            ```
        """
        model = self.configured(WindowConfig.of({"horizon": horizon}))
        return ForecastStream(model, fps, DataConfig.of({"missing": missing}).missing)

    def configured(self, config: WindowConfig) -> Self:
        if isinstance(config, DataConfig) and not self.spec.pictures:
            config.refuse_unused(_KEEPS_TRAINING_UNITS)
        return self.with_preprocessing(self.spec.changed_by(config))

    def _predict(
        self, inputs: Data, out: PathLike | None, config: ForecastPredictConfig, keep: bool, echo: Echo | None
    ) -> Predictions:
        return forecast_all(self, inputs, out, self.with_trained_options(config), keep)

    def _onnx(self, config: ForecastExportConfig) -> OnnxExport:
        return describe_export(self.configured(WindowConfig(horizon=config.horizon)), config.stateful, config.size)

    @property
    def rollout(self) -> Rollout:
        return Rollout(self.module, self.spec).eval()

    def with_trained_options(self, config: Options) -> Options:
        """Fill in the members, quantiles and thresholds of training, where the command gives none."""
        names = [name for name in ForecastScoreConfig.options() if name in config.options()]
        trained = ForecastScoreConfig.of({name: self.record.settings.get(name) for name in names})
        if config.members is not None or config.quantiles:
            trained = trained.replace(members=None, quantiles=None)
        config = config.replace(**{name: getattr(trained, name) for name in names if getattr(config, name) is None})
        if (config.members or config.quantiles) and self.record.spread is None:
            raise UsageError(
                f"{self.name}: has no measure of its errors, as an earlier version made it. Train it again."
            )
        return config

    def infer_units(self, name: str, samples: Iterable[Frames], given: tuple[float, float] | None) -> Units:
        """Return the units of new data. A model of pictures must know black and white, unless it is given bytes."""
        if not self.spec.pictures:
            return self.spec.units
        extremes = Extremes()
        for frames in samples:
            if frames.dtype != "uint8":
                require_finite(name, frames, 0)  # only measurements may have gaps
                extremes.update(frames)
        if extremes.low > extremes.high:
            return self.spec.units
        return Units.for_pictures(self.spec.channels, given or extremes.infer_and_report_range(name))

    def forecast_batch(self, name: str, past: Tensor) -> Tensor:
        future = self.call(self.rollout, past)
        if not future.isfinite().all():
            raise video_error(name, "not-finite", "its forecast is not finite", "Check its units, or lower --horizon.")
        return future.cpu()
