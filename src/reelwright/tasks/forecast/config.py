"""Defines a forecaster's options."""

from typing import Annotated, ClassVar, Literal, Self

from annotated_types import Interval
from pydantic import model_validator

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.clips import require_one_sampling
from reelwright.config.commands import EvalConfig, ExportConfig, PredictConfig, PreviewConfig
from reelwright.config.data import DataConfig
from reelwright.config.training import TrainConfig
from reelwright.config.types import CropSize, Fps, Fraction, Frames, Share, Size, Stride, weighted_sum

_Loss = Annotated[dict[str, float], *weighted_sum(("mse", "mae", "bce", "ssim", "ms-ssim", "gdl"), "mse=1,ssim=0.1")]


class WindowConfig(Config):
    title = "Windows of past and future frames"

    context: Frames | None = None
    """The frames that the model is given. By default 10, or half of the median video."""
    horizon: Frames | None = None
    """The frames that it predicts. By default as for --context, and afterwards as in training."""
    stride: Stride | None = None
    """Take every n-th frame."""
    fps: Fps | None = None
    """Take this many frames a second, whatever each video's rate."""
    size: Size | None = None
    """Scale frames to this size, as 64 or as height,width."""

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        require_one_sampling(self.stride, self.fps)
        return self


class WindowAugmentConfig(Config):
    title = "A forecaster's samples"

    grey: bool | None = None
    """Use one channel in place of three. By default, if the videos are grey."""
    crop: CropSize | None = None
    """Train on random crops, as 64 or height,width; 0 for none. By default 64 for frames over 96x96."""
    motion: Annotated[float, Interval(ge=0, le=10**9)] | None = None
    """Draw a crop again until it changes this much a frame. By default 25 for pictures; 0 takes any."""
    flip: bool | None = None
    """Mirror half of the training windows."""
    reverse: Literal["clips"] | None = None
    """Play half of the training windows backwards."""
    jitter: Fraction | None = None
    """Vary a training window's brightness and contrast by up to this share, such as 0.3."""


class ForecasterOptions(Config):
    title = "The forecaster"

    loss: _Loss | None = None
    """mse (the default), mae, bce, ssim, ms-ssim or gdl; or a weighted sum, as in mse=1,ssim=0.1."""
    windows: Literal["random", "all"] | None = None
    """all takes every window once. By default they are random, and in scoring one horizon apart."""
    unroll: Frames | None = None
    """For convlstm: train on long windows this many frames at a time, carrying the state over."""
    scheduled_sampling: Share | None = None
    """For convlstm: the share of the steps over which true frames give way to its own. By default 0.5."""


class ForecastTrainConfig(ForecasterOptions, WindowAugmentConfig, WindowConfig, TrainConfig):
    pass


class ForecastCheckConfig(WindowConfig, DataConfig):
    pass


class ForecastPreviewConfig(WindowAugmentConfig, WindowConfig, PreviewConfig):
    rules: ClassVar[Rules] = (
        Rule("crop motion", "With --no-augment nothing is varied", lambda values: not values.augment),
    )


class ForecastPredictConfig(WindowConfig, PredictConfig):
    common = "horizon"
    rules: ClassVar[Rules] = (Rule("ray", "Forecasts are written where they are made, on this machine"),)

    format: str | None = None
    """mp4, gif, png, npy, or several with commas. By default mp4, and for arrays npy too."""


class ForecastEvalConfig(WindowConfig, EvalConfig):
    windows: Literal["random", "all"] | None = None
    """all scores a window at every frame. By default they are one horizon apart."""


class ForecastExportConfig(ExportConfig):
    size: Size | None = None
    """The size of the frames that it takes, as 64 or as height,width. By default that of training."""
    horizon: Frames | None = None
    """The frames that it gives. By default as in training."""
