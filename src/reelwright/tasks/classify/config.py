"""Defines a classifier's options."""

from typing import Annotated, ClassVar, Literal, Self

from annotated_types import Interval
from pydantic import model_validator

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.clips import AugmentConfig, ClipConfig
from reelwright.config.commands import EvalConfig, ExportConfig, PredictConfig, PreviewConfig
from reelwright.config.review import EncoderOptions, ReviewConfig
from reelwright.config.training import OptimConfig, TrainConfig
from reelwright.config.types import Fps, Fraction, Frames, LearningRate, Location, Names, Share
from reelwright.io.errors import UsageError
from reelwright.tasks.classify.phrases import Phrases

Per = Literal["video", "clip", "frame"]


class ClassifierOptions(Config):
    title = "The classifier"
    rules: ClassVar[Rules] = (
        Rule("balance", "With --multi-label the classes are never balanced", lambda values: values.multi_label),
        Rule(
            "sampled_pack",
            "With --freeze-backbone or --speed no sampled pack is made",
            lambda values: values.freeze_backbone or values.speed,
        ),
        Rule("drop_path", "With --freeze-backbone the backbone does not learn", lambda values: values.freeze_backbone),
        Rule(
            "label_smoothing balance", "Your own loss takes the place of cross-entropy", lambda values: values.own_loss
        ),
    )

    encoders: Names | None = None
    """The probe's encoders, such as motion,dinov2-small@subject,xclip-base. By default those that the budget allows."""
    ray: str | None = None
    """Compute the probe's features on the Ray cluster at this address: HOST:PORT, or auto."""
    multi_label: bool = False
    """Score each class by itself, and admit videos with no label. It is implied by a video with several."""
    label_smoothing: Fraction = 0.1
    """The share of each target that is spread over all classes."""
    balance: bool = True
    """Weigh the loss so that each class counts the same. Not with several labels a video."""
    head_lr: LearningRate | None = None
    """The head's own peak rate. Else --lr, times 60 in motion-* and 4 in probe; with neither, the family's."""
    dropout: Fraction | None = None
    """The rate of the model's dropout layers."""
    drop_path: Fraction | None = None
    """Stochastic depth: the last layer's rate, for MoViNet."""
    freeze_backbone: bool | None = None
    """Train only the head, on features that are computed once. By default this follows from the data and the budget."""
    freeze_stages: Annotated[int, Interval(ge=0, le=256)] | None = None
    """Freeze this many first stages of the backbone. By default the family's number, if they were loaded."""
    unroll: Frames | None = None
    """Train on long clips this many frames at a time, carrying the state over: LSTMs and movinet-*-stream."""
    sampled_pack: bool | None = None
    """Train on a copy of the videos with only the frames and pixels that the clips need, which loads faster.
    A clip then starts only at a multiple of the stride. By default, where the run has enough epochs to repay it."""

    @model_validator(mode="after")
    def _check_freezing(self) -> Self:
        if self.freeze_backbone and self.freeze_stages is not None:
            raise UsageError("Give only one of --freeze-backbone and --freeze-stages.")
        if self.freeze_backbone and self.unroll:
            raise UsageError("--freeze-backbone learns from features, which need little memory. Leave out --unroll.")
        return self


_FOR_STEPS = (
    "steps epochs early_stop mix checkpoint_steps keep_checkpoints tensorboard label_smoothing head_lr dropout "
    "drop_path freeze_stages unroll sampled_pack"
).split()


class ClassifyTrainConfig(ClassifierOptions, AugmentConfig, ClipConfig, TrainConfig):
    rules: ClassVar[Rules] = (
        Rule("encoders ray", "Only --model probe has encoders", lambda values: values.model not in (None, "probe")),
    )

    @property
    def step_flags(self) -> list[str]:
        """The flags that were given and that mean something only in training by gradient steps."""
        tuned = ["freeze_backbone"] if self.freeze_backbone is False else []
        return self.changed(*_FOR_STEPS, *OptimConfig.model_fields, *tuned)


class ClassifyPreviewConfig(AugmentConfig, ClipConfig, PreviewConfig):
    rules: ClassVar[Rules] = (Rule("clips overlap offset pool", "show draws one clip of each video, and scores none"),)

    @model_validator(mode="after")
    def _check_reverse(self) -> Self:
        if self.reverse == "classes":
            raise UsageError(
                "--reverse classes adds videos only in training. To see clips backwards, give --reverse clips."
            )
        return self


class TimelineOptions(Config):
    title = "Labels over time"
    common = "timeline"
    rules: ClassVar[Rules] = (
        Rule(
            "threshold smoothing every scores draw duration",
            "There is no --timeline",
            lambda values: not values.timeline,
        ),
        Rule(
            "clips overlap offset segments loop",
            "A timeline slides one clip along the video, by --every",
            lambda values: values.timeline,
        ),
    )

    timeline: bool = False
    """Give events with a start and an end: on stdout as JSON Lines, or in --out (.jsonl, .csv or a folder)."""
    threshold: Share = 0.5
    """A prediction speaks for a class that is at least this probable."""
    smoothing: Annotated[float, Interval(ge=0, le=1000)] = 1.5
    """The evidence that it takes to begin or end an event, in log odds over half clips. 0 follows each prediction."""
    every: Fps | None = None
    """Seconds between predictions. By default half a clip."""
    scores: Location | None = None
    """Also write every prediction's probabilities to this .csv or .jsonl."""
    draw: Location | None = None
    """Write the video with its labels to this .mp4, or for several videos into this folder."""
    duration: Annotated[float, Interval(ge=1e-6, le=10**9)] | None = None
    """Stop after this many seconds of video. Otherwise Ctrl-C ends a camera or a stream."""


class ZeroShotOptions(Config):
    title = "Classes in words"
    common = "classes"

    classes: Phrases | None = None
    r"""For xclip-base: what to tell apart, as "a dog running,an empty room" or NAME=PHRASE,NAME=PHRASE.
    Write \, for a comma in a phrase. Without it, eval takes the data's labels for the phrases."""


class ClassifyPredictConfig(ZeroShotOptions, ClipConfig, TimelineOptions, PredictConfig):
    rules: ClassVar[Rules] = (Rule("ray", "A node could not write the video of --draw", lambda values: values.draw),)

    @property
    def other_outputs(self) -> bool:
        return bool(self.scores or self.draw)


class ClassifyEvalConfig(ZeroShotOptions, ClipConfig, EvalConfig):
    rules: ClassVar[Rules] = (
        Rule("classes", "The SVM learns its classes from the labels", lambda values: values.method == "svm"),
        Rule(
            "pool",
            "The SVM's features are pooled by their mean",
            lambda values: values.method == "svm" and values.pool != "mean",
        ),
    )

    method: Literal["head", "svm"] = "head"
    """svm fits a linear SVM on the training videos' features, in place of the model's own head."""
    layer: str | None = None
    """The layer that the SVM's features come from. By default, what goes into the head."""

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.layer and self.method == "head":
            raise UsageError("Only --method svm takes a --layer.")
        if self.method == "svm" and self.devices not in (None, 1):
            raise UsageError("The SVM is fitted in one process. Leave out --devices.")
        return self


class FeaturesConfig(ClipConfig, PredictConfig):
    common = "layer per split"
    rules: ClassVar[Rules] = (
        Rule("pool", "Features are pooled by their mean", lambda values: values.pool != "mean"),
        Rule(
            "frames clips overlap offset segments loop",
            "--per frame takes each sampled frame by itself",
            lambda values: values.per == "frame",
        ),
        Rule(
            "segments",
            "Without --clips, the clips of --per clip follow one another",
            lambda values: values.per == "clip" and not values.clips,
        ),
    )

    layer: str | None = None
    """The layer that features come from. By default, what goes into the head."""
    per: Per = "video"
    """Give a vector for each video, for each consecutive clip, or for each sampled frame."""
    split: str | None = None
    """train, val or test. By default, all the videos."""


class ClassifyExportConfig(ZeroShotOptions, ExportConfig):
    rules: ClassVar[Rules] = (
        Rule("forget", "--forget is for the one-frame step of --stateful", lambda values: not values.stateful),
    )

    forget: bool | None = None
    """With --stateful, a causal model answers for about the last clip. --no-forget: for all that it has seen."""


class ClassifyReviewConfig(EncoderOptions, ReviewConfig):
    pass
