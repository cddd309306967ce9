"""Defines a segmenter's options."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Interval, Predicate
from pydantic import model_validator

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.commands import EvalConfig, PredictConfig, PreviewConfig
from reelwright.config.training import TrainConfig
from reelwright.config.types import (
    CropSize,
    Expected,
    Fraction,
    LearningRate,
    Repeatable,
    Share,
    Size,
    Stride,
    comma_separated,
    weighted_sum,
)
from reelwright.io.errors import UsageError
from reelwright.tasks.segment.prompts import UserPrompts

_Loss = Annotated[dict[str, float], *weighted_sum(("softmax", "dice", "triplet", "classes"), "softmax=1,dice=1")]
_Scales = Annotated[
    tuple[float, ...],
    *comma_separated(
        "it as least,most or least,most,step with scales of 0.01 to 16",
        lambda *scales: (
            len(scales) in (2, 3)
            and 0.01 <= scales[0] <= scales[1] <= 16
            and all(step == 0 or 0.01 <= step <= 16 for step in scales[2:])
        ),
    ),
]
_References = Annotated[
    tuple[Literal["any", "ordered", "first", "only-first"], ...],
    *comma_separated("any, ordered, first, only-first, or several with commas"),
]
_Cues = Annotated[
    tuple[Literal["global", "previous", "window", "feedback"], ...],
    *comma_separated("global, previous, window, feedback, or several with commas"),
]
_Rates = Annotated[
    tuple[Annotated[int, Interval(ge=0, le=128)], ...], *comma_separated("it as rate,rate with rates of 0 to 128")
]
_Seconds = Annotated[float, Interval(ge=0, le=10**9), Expected("a time in seconds, such as 90 or 12.5")]
_Cells = Annotated[int, Interval(ge=1, le=64)]


class SampleConfig(Config):
    title = "A segmenter's samples"

    frames: Annotated[int, Interval(ge=3, le=10_000)] | None = None
    """Frames a sample: a reference frame, and the rest follow each other."""
    stride: Stride | None = None
    """Take every n-th annotated frame."""
    size: Size | None = None
    """Scale frames to this short side."""
    crop: CropSize | None = None
    """Train on random crops, as 64 or height,width; 0 for none."""
    scale: _Scales | None = None
    """Scale samples at random, as least,most or least,most,step."""
    flip: bool | None = None
    """Mirror half of the samples, as is the default."""
    reverse: Literal["clips"] | None = None
    """Play half of the samples backwards."""
    jitter: Fraction | None = None
    """Vary a sample's brightness, contrast, saturation and hue by up to this share, such as 0.3."""
    reference: _References | None = None
    """The reference frame, for each data set: any, first, only-first (in every place), or ordered (a whole video)."""
    damage: Literal["none", "moved", "mixed"] | None = None
    """Give the previous mask a little moved, or at random also with parts lost and added."""
    synthetic: Share | None = None
    """The share of samples that are made from one frame, by moving its objects. A still image always is."""
    paste: Share | None = None
    """The share of samples into which objects are pasted, cut from other frames or drawn."""

    @property
    def references(self) -> tuple[str, ...]:
        return self.reference or ("any",)


class FeelvosOptions(Config):
    title = "FEELVOS"
    rules: ClassVar[Rules] = (
        Rule("reset_head", "There are no --weights to take a backbone from", lambda values: not values.weights),
        Rule(
            "window",
            "--without switches off the window",
            lambda values: {"window", "previous"} & set(values.without or ()),
        ),
        Rule("neighbours", "--without switches off global matching", lambda values: "global" in (values.without or ())),
    )

    backbone: str | None = None
    """A timm network. By default resnet18.a1_in1k, and xception65.tf_in1k for feelvos-paper."""
    neighbours: _Cells | None = None
    """Global matching averages this many nearest cells. By default 1."""
    window: _Cells | None = None
    """Local matching looks this many cells to each side. By default 4, and 15 for feelvos-paper."""
    without: _Cues | None = None
    """Switch off: global (matching), previous (frame matching), (its) window, or feedback."""
    reset_head: bool = False
    """Take only the backbone from --weights."""
    head_lr: LearningRate | None = None
    """The head's own peak rate."""


class PaperFeelvosOptions(Config):
    title = "FEELVOS"

    output_stride: Annotated[int, Predicate(lambda stride: stride in (8, 16)), Expected("8 or 16")] | None = None
    """For feelvos-paper: the stride of the backbone's last map, 8 or 16 (the default)."""
    atrous_rates: _Rates | None = None
    """For feelvos-paper: the rates of its pyramid, by default 6,12,18; or 0 for none."""


class SegmenterOptions(Config):
    title = "The segmenter"
    rules: ClassVar[Rules] = (
        Rule("hard_pixels_after", "With --hard-pixels 1 all pixels are kept", lambda values: values.hard_pixels == 1),
        Rule(
            "hard_pixels hard_pixels_after",
            "Your own loss takes the place of cross-entropy",
            lambda values: values.own_loss,
        ),
        Rule(
            "hard_pixels hard_pixels_after",
            "Without softmax or classes, the --loss has no cross-entropy",
            lambda values: values.loss and not (values.loss.get("softmax") or values.loss.get("classes")),
        ),
    )

    loss: _Loss | None = None
    """softmax, dice, triplet (on the embedding), classes (ids are told from each frame alone), or a weighted sum."""
    hard_pixels: Annotated[float, Interval(ge=1e-6, le=1)] = 0.15
    """In the end the loss keeps this share of each sample's pixels, the hardest."""
    hard_pixels_after: Share = 0.5
    """The share of the steps over which it tightens from all pixels to --hard-pixels."""
    upsample_logits: bool = True
    """Take the loss at the size of the masks, and not at that of the logits."""
    freeze_backbone: bool | None = None
    """Keep the backbone's loaded weights as they are. By default all but feelvos-paper do."""
    freeze_norm: bool | None = None
    """Keep BatchNorm's statistics as they are, as is the default."""

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        if self.loss and "classes" in self.loss and {"softmax", "triplet"} & set(self.loss):
            raise UsageError("With --loss classes the model matches nothing, so only dice can be added to it.")
        return self


class SegmentTrainConfig(PaperFeelvosOptions, FeelvosOptions, SegmenterOptions, SampleConfig, TrainConfig):
    @property
    def per_source(self) -> dict[str, int]:
        return super().per_source | {"--reference": len(self.references)}


class SegmentPreviewConfig(SampleConfig, PreviewConfig):
    rules: ClassVar[Rules] = (
        Rule(
            "crop scale reference damage synthetic paste",
            "With --no-augment nothing is varied",
            lambda values: not values.augment,
        ),
    )


class AdaptOptions(Config):
    finetune_steps: Annotated[int, Interval(ge=0, le=100_000)] = 0
    """First adapt a copy of the model to each video's first mask, for this many steps."""


class SegmentPredictConfig(AdaptOptions, PredictConfig):
    title = "The objects to track"
    common = "mask box click start end coco cutout"
    rules: ClassVar[Rules] = (
        Rule("ray", "Masks are written where they are made, on this machine"),
        Rule("coco cutout", "Without --out nothing is written", lambda values: not values.out),
    )

    mask: Annotated[Any, Repeatable] = None
    """A PNG of the objects, as PATH or FRAME:PATH, or a folder of them. Repeat it for later frames."""
    box: Annotated[Any, Repeatable] = None
    """A box around an object, as x,y,width,height. FRAME: and ID= may come before it."""
    click: Annotated[Any, Repeatable] = None
    """A point on an object as x,y, or beside it as ID=x,y,off. FRAME: and ID= are as for --box."""
    start: _Seconds | None = None
    """Track only from this many seconds into the video. A prompt with no FRAME: is for the first frame from there."""
    end: _Seconds | None = None
    """Track only up to this many seconds into the video."""
    backwards: bool = True
    """Also track each object back in time from its first prompt. Masks that come from the data never are."""
    split: str | None = None
    """Only the train, val or test videos of the data. By default, all."""
    overlay: bool = True
    """Also write the video with its masks drawn on it, and its sound."""
    coco: bool = False
    """Also write coco.json, with a run-length mask for each object in each frame."""
    cutout: bool = False
    """Also write cutout.mov: the objects on transparency, as ProRes 4444 with the sound."""

    @cached_property
    def prompts(self) -> UserPrompts:
        return UserPrompts.of(self.mask, self.box, self.click)

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        """Parse the prompts now, so that a mistyped one is refused before a model is downloaded."""
        if self.prompts and self.masks:
            raise UsageError(
                "--masks gives true masks, of which each object's first is used. Give either it or --mask."
            )
        return self

    @model_validator(mode="after")
    def _check_part(self) -> Self:
        if self.end is not None and self.end <= (self.start or 0):
            raise UsageError(
                f"--end is {self.end:g}, which is not after the start at {self.start or 0:g}. "
                "Give both in seconds from the video's start."
            )
        return self


class SegmentEvalConfig(AdaptOptions, EvalConfig):
    pass
