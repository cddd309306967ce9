"""Defines the options for finding events."""

from typing import Annotated, ClassVar, Literal

from annotated_types import Interval

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.commands import EvalConfig, PredictConfig
from reelwright.config.review import EncoderOptions, ReviewConfig
from reelwright.config.training import TrainConfig
from reelwright.config.types import Count, Location, Names, Share, comma_separated

MODEL = "asformer"
_DEFAULT_DELAY = 2.0

_Seconds = Annotated[float, Interval(ge=1e-3, le=10**9)]
_Step = Annotated[float, Interval(ge=0.01, le=60)]
_Formats = Annotated[
    tuple[Literal["elan", "srt", "vtt", "boris"], ...], *comma_separated("some of elan,srt,vtt,boris", lambda *_: True)
]


class ScoringOptions(Config):
    title = "Scoring events"

    tolerance: _Seconds = 1.0
    """A point event is found if it is within this many seconds."""


class ThresholdOptions(Config):
    title = "Decoding events"

    threshold: Share | None = None
    """Replace each class's learnt threshold. A higher one gives fewer false alarms, and more misses."""


class FinderOptions(Config):
    title = "The finder of events"
    rules: ClassVar[Rules] = (
        Rule("delay", "Only a --causal model has a delay", lambda values: not values.causal),
        Rule("mix", "Recordings are drawn by their lengths and their events"),
        Rule("workers", "Windows of features need no loader processes"),
        Rule("freeze_norm", "The encoders always keep their statistics"),
    )

    encoders: Names | None = None
    """The frozen encoders, such as motion,dinov2-small. By default those that the budget allows."""
    step: _Step | None = None
    """About the seconds from one answer to the next. By default 0.25, or what brief or long events call for."""
    freeze_backbone: bool = True
    """With --no-freeze-backbone, the encoders' last layers learn too. That needs a GPU."""
    causal: bool = False
    """Look only a little ahead, for cameras and streams."""
    delay: Annotated[float, Interval(ge=0.01, le=600)] | None = None
    """The seconds by which a --causal model's answers may lag. By default 2."""


class EventsTrainConfig(FinderOptions, ScoringOptions, TrainConfig):
    @property
    def wanted_delay(self) -> float | None:
        return (self.delay or _DEFAULT_DELAY) if self.causal else None


class EventsEvalConfig(ThresholdOptions, ScoringOptions, EvalConfig):
    pass


class EventOutputOptions(Config):
    title = "Writing events"
    common = "formats draw cut"

    formats: _Formats | None = None
    """Also write the events for other programs: some of elan,srt,vtt,boris."""
    bins: _Seconds | None = None
    """Also write the totals in bins of this many seconds."""
    draw: Location | None = None
    """Write the video with its labels to this .mp4, or for several videos into this folder."""
    cut: Location | None = None
    """Save each event as a clip in this folder."""
    duration: Annotated[float, Interval(ge=1e-6, le=10**9)] | None = None
    """Stop after this many seconds of video. Otherwise Ctrl-C ends a camera or a stream."""


class EventsPredictConfig(EventOutputOptions, ThresholdOptions, PredictConfig):
    @property
    def other_outputs(self) -> bool:
        return bool(self.draw or self.cut)


class EventsReviewConfig(EncoderOptions, ReviewConfig):
    title = "The model that helps"

    step: _Step | None = None
    """About the seconds from one answer to the next. By default that of --model, or 0.25."""
    steps: Count | None = None
    """Optimiser steps for each fit of Learn. Fewer answer sooner. By default as many as train makes."""
