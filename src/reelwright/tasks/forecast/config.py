"""Defines a forecaster's options."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Interval
from pydantic import AfterValidator, model_validator

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.clips import require_one_sampling
from reelwright.config.commands import EvalConfig, ExportConfig, PredictConfig, PreviewConfig
from reelwright.config.data import DataConfig
from reelwright.config.training import TrainConfig
from reelwright.config.types import CropSize, Fps, Fraction, Frames, Share, Size, Stride, comma_separated, weighted_sum

_LOSSES = ("mse", "log-mse", "mae", "bce", "ssim", "ms-ssim", "gdl")
_Loss = Annotated[dict[str, float], *weighted_sum(_LOSSES, "mse=1,ssim=0.1")]
_MOST_LISTED = 20


def _listed(expected: str, check: Callable[[Any], bool] = lambda value: True) -> tuple[Any, ...]:
    """Return the annotations of a short list of numbers, which is sorted."""
    text = f"up to {_MOST_LISTED} {expected}"
    annotations = comma_separated(text, lambda *values: len(values) <= _MOST_LISTED and all(map(check, values)))
    return *annotations, AfterValidator(lambda values: tuple(sorted(set(values))))


_Quantiles = Annotated[
    tuple[float, ...], *_listed("shares from 0.001 to 0.999, as in 0.1,0.5,0.9", lambda share: 0.001 <= share <= 0.999)
]
_Thresholds = Annotated[tuple[float, ...], *_listed("values in the data's units, as in 0.1,1,10")]
_Scales = Annotated[
    tuple[int, ...], *_listed("sides of 1 to 1,000 cells, as in 1,5,15", lambda side: 1 <= side <= 1000)
]

NEEDS_THRESHOLDS = Rule(
    "fss_scales", "The fractions skill score needs --thresholds", lambda values: not values.thresholds
)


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
    turn: bool | None = None
    """Turn and mirror training windows. By default only for a few storms, or data like them."""
    reverse: Literal["clips"] | None = None
    """Play half of the training windows backwards."""
    jitter: Fraction | None = None
    """Vary a training window's brightness and contrast by up to this share, such as 0.3."""


class ForecasterOptions(Config):
    title = "The forecaster"

    loss: _Loss | None = None
    """mse (the default), log-mse, mae, bce, ssim, ms-ssim or gdl; or a weighted sum, as in mse=1,ssim=0.1."""
    windows: Literal["random", "all"] | None = None
    """all takes every window once. By default they are random, and in scoring one horizon apart."""
    unroll: Frames | None = None
    """For convlstm: train on long windows this many frames at a time, carrying the state over."""
    scheduled_sampling: Share | None = None
    """For convlstm: the share of the steps over which true frames give way to its own. By default 0.5."""


class UncertaintyConfig(Config):
    title = "A forecast's uncertainty"

    members: Annotated[int, Interval(ge=0, le=100)] | None = None
    """Give an ensemble of this many possible futures; 0 for none. After training, by default as in training."""
    quantiles: _Quantiles | None = None
    """Give a range: the values that the truth stays under with these probabilities, as in 0.1,0.5,0.9."""


class ForecastScoreConfig(UncertaintyConfig):
    title = "A forecaster's scores"

    thresholds: _Thresholds | None = None
    """Also score where the first channel passes these values, by CSI and the fractions skill score."""
    fss_scales: _Scales | None = None
    """The sides of the neighbourhoods of the fractions skill score, in cells. By default 1,5,15."""


class ForecastTrainConfig(ForecastScoreConfig, ForecasterOptions, WindowAugmentConfig, WindowConfig, TrainConfig):
    rules: ClassVar[Rules] = (NEEDS_THRESHOLDS,)


class ForecastCheckConfig(WindowConfig, DataConfig):
    pass


class ForecastPreviewConfig(WindowAugmentConfig, WindowConfig, PreviewConfig):
    rules: ClassVar[Rules] = (
        Rule("crop motion", "With --no-augment nothing is varied", lambda values: not values.augment),
    )


class ForecastPredictConfig(UncertaintyConfig, WindowConfig, PredictConfig):
    common = "horizon"
    rules: ClassVar[Rules] = (Rule("ray", "Forecasts are written where they are made, on this machine"),)

    format: str | None = None
    """mp4, gif, png, npy, nc, zarr, or several with commas. By default mp4, and for arrays their own format too."""


class ForecastEvalConfig(ForecastScoreConfig, WindowConfig, EvalConfig):
    windows: Literal["random", "all"] | None = None
    """all scores a window at every frame. By default they are one horizon apart."""


class ForecastExportConfig(ExportConfig):
    size: Size | None = None
    """The size of the frames that it takes, as 64 or as height,width. By default that of training."""
    horizon: Frames | None = None
    """The frames that it gives. By default as in training."""
