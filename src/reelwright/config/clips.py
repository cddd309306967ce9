"""Defines the options that say which clips are sampled from a video, and how training augments them."""

from typing import Annotated, ClassVar, Literal, Self

from annotated_types import Interval, Predicate
from pydantic import AfterValidator, model_validator

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.input_size import require_frames_fit
from reelwright.config.types import Expected, Fps, Fraction, Frames, Size, Stride, comma_separated
from reelwright.io.errors import UsageError

Pool = Literal["mean", "max", "last"]
Offset = Literal["video", "clip"]
Overlap = Annotated[int, Interval(ge=-100_000, le=10_000)]
Crops = Annotated[int, Predicate(lambda count: count in (0, 1, 3, 5, 10)), Expected("0, 1, 3, 5 or 10")]
CropShare = Annotated[float, Interval(ge=0.01, le=1)]
_Speeds = Annotated[
    tuple[float, ...],
    *comma_separated(
        "a factor, or slowest,fastest, with speeds of 0.01 to 100",
        lambda *speeds: len(speeds) <= 2 and 0.01 <= speeds[0] <= speeds[-1] <= 100,
    ),
    AfterValidator(lambda speeds: speeds if len(speeds) == 2 else tuple(sorted([speeds[0], 1 / speeds[0]]))),
]

LOOP_RULE = Rule(
    "loop",
    "Without --speed, segments never run past the end of a video",
    lambda values: values.segments and not getattr(values, "speed", None),
)
FEATURES_RULE = Rule(
    "frames stride fps segments loop size clips overlap offset crops crop_share flip jitter speed reverse min_crop "
    "sampled_pack",
    "Features are taken whole and as they are",
)


def require_one_sampling(stride: int | None, fps: float | None, segments: bool | None = None) -> None:
    if (stride is not None) + (fps is not None) + bool(segments) > 1:
        raise UsageError("Give only one of --stride, --fps and --segments.")


class ClipConfig(Config):
    """Holds the options of a clip. One that is not set comes from the model's family in training, and later its run."""

    title = "Clips"
    rules: ClassVar[Rules] = (LOOP_RULE,)

    frames: Frames | None = None
    """Frames a clip. By default the model's, or fewer if the median training video is shorter."""
    stride: Stride | None = None
    """Take every n-th frame."""
    fps: Fps | None = None
    """Take this many frames a second, whatever each video's rate."""
    segments: bool | None = None
    """Take one frame from each of --frames equal parts of the video."""
    loop: bool | None = None
    """Fill a clip by playing a short video again, in place of repeating its last frame."""
    size: Size | None = None
    """The model's input, as 224 or as height,width."""
    clips: Frames | None = None
    """Score a video by this many evenly spaced clips. By default up to 5, and past 10 s as many as cover it."""
    overlap: Overlap | None = None
    """Score it by consecutive clips that share this many frames; below 0 they leave a gap."""
    offset: Offset | None = None
    """Begin each video's consecutive clips at a random frame, or each clip at its own."""
    crops: Crops | None = None
    """Crops a clip: 1 (centre), 3 (along the frame), 5 (and corners) or 10 (and mirrored). 0 is the whole frame."""
    crop_share: CropShare | None = None
    """The share of the short side that each of 1, 5 or 10 crops covers. Usually 0.875."""
    pool: Pool | None = None
    """A video's probabilities: the mean or the maximum over its clips, or the mean over their last frames.
    By default the mean; but a long video is labelled by its events, if the model can say that nothing happens."""

    @property
    def wants_no_segments(self) -> bool:
        """Whether segments were turned off, or clips were placed along the video, which only those at a rate can be."""
        placed = self.overlap is not None or self.offset is not None
        return self.segments is False or (self.segments is None and placed)

    @model_validator(mode="after")
    def _check_clip(self) -> Self:
        require_one_sampling(self.stride, self.fps, self.segments)
        if self.frames and self.size:
            require_frames_fit(self.frames, self.size, "--frames or --size")
        return self


class AugmentConfig(Config):
    title = "Augmentation"

    flip: bool | None = None
    """Mirror half of the training clips. Only for classes that a mirror does not change."""
    jitter: Fraction | None = None
    """Vary a training clip's brightness, contrast, saturation and hue by up to this share, such as 0.3."""
    speed: _Speeds | None = None
    """Play training clips at a random speed: slowest,fastest, or 1.5 for up to 1.5 times either way."""
    reverse: Literal["clips", "classes"] | None = None
    """Play half of the training clips backwards; or add every video backwards, with classes of its own."""
    min_crop: CropShare | None = None
    """The least share of each side that a training crop keeps. By default 0.75."""
