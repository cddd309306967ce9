"""Says how a recording is cut into steps, and chooses that from the recordings and their labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low
from typing import Self

from pydantic import PositiveFloat, PositiveInt

from reelwright.config.base import no_other_keys
from reelwright.config.data import PackSettings
from reelwright.data.annotations.recordings import AnnotatedRecording
from reelwright.data.packs.recordings import PackedRecording, Recording
from reelwright.encoders.features.steps import STEP_FRAMES
from reelwright.io.errors import video_error
from reelwright.io.progress import format_count
from reelwright.media.container import unreadable
from reelwright.tasks.events.classes import EventClasses, typical_lengths

_USUAL_STEP = 0.25
_BRIEF_SECONDS = 0.45
"""Events that are shorter than this get steps of half the length."""
_STEPS_IN_AN_EVENT = 16
_STEPS_IN_A_DELAY = 8
_MAX_COARSENING = 8
_PIXELS = 192 * 256
_MIN_SIDE = 32


@no_other_keys
@dataclass(frozen=True, kw_only=True)
class StepSpec:
    fps: PositiveFloat
    """The rate at which frames are taken, or that of the rows of features."""
    frames: PositiveInt
    """The frames or rows from one step to the next. Of a long step the encoders see the end."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width that frames are stretched to."""
    width: PositiveInt | None = None
    """The number of features in a row, if the recordings are features and not pictures."""
    timed: bool = True
    """Whether times are seconds. Those of features with no rate count rows."""
    pack: PackSettings

    @property
    def seconds(self) -> float:
        return self.frames / self.fps

    def count(self, seconds: float) -> int:
        """Return the number of steps in a recording of this length."""
        return max(1, math.ceil(seconds / self.seconds - 1e-6))

    def __str__(self) -> str:
        if self.size:
            return f"{self.seconds:.3g} s, from frames of {self.size[1]}x{self.size[0]} at {self.fps:.4g} a second"
        return f"{format_count(self.frames, 'row')} of {format_count(self.width or 0, 'feature')}"

    @classmethod
    def choose(
        cls,
        items: Sequence[AnnotatedRecording],
        classes: EventClasses,
        pack: PackSettings,
        step: float | None = None,
        delay: float = math.inf,
    ) -> Self:
        """Come near `step`, or else take one that suits the briefest class and a causal model's `delay`."""
        first = items[0].recording
        lengths = typical_lengths(event for item in items for event in item.events)
        shortest = min((lengths[name] for name in lengths if name not in classes.points), default=1)
        longest_step = min(0 if classes.points else shortest / _STEPS_IN_AN_EVENT, delay / _STEPS_IN_A_DELAY)
        if not isinstance(first, PackedRecording):
            rate = first.fps or 1
            rows = max(1, round(step * rate)) if step else _power_of_two(longest_step * rate)
            return cls(fps=rate, frames=rows, width=first.channels, timed=bool(first.fps), pack=pack)
        if step is None:
            step = _USUAL_STEP * min(_MAX_COARSENING, _power_of_two(longest_step / _USUAL_STEP))
            step = _USUAL_STEP / 2 if min(shortest, delay / 2) < _BRIEF_SECONDS else step
        recordings = [item.recording for item in items]
        return cls.for_videos([one.size for one in recordings], [one.fps or 1 for one in recordings], pack, step)

    @classmethod
    def for_videos(
        cls, sizes: Sequence[tuple[int, int]], rates: Sequence[float], pack: PackSettings, step: float | None
    ) -> Self:
        """Come near `step`, or the usual one, for videos of these heights and widths and frame rates."""
        step = step or _USUAL_STEP
        fps = _even_rate(STEP_FRAMES / min(step, _USUAL_STEP), median_low(rates))
        frames = STEP_FRAMES * max(1, round(step * fps / STEP_FRAMES))
        return cls(fps=fps, frames=frames, size=_frame_size(sizes), pack=pack)

    def require_fit(self, recording: Recording) -> None:
        """Raise if a recording is of another kind than this."""
        name = recording.name
        if isinstance(recording, PackedRecording):
            if not self.size:
                raise unreadable(name, "is a video, and the model takes features", "Give features alone.")
            if not recording.fps:
                raise video_error(
                    name, "bad-times", "has no frame rate, so its events would have no times", "Give --source-fps."
                )
        elif self.size or recording.size != (1, 1):
            wanted = "videos" if self.size else "features of shape (rows, features)"
            raise unreadable(name, "is an array of another kind than the model takes", f"Give {wanted} alone.")
        elif recording.channels != self.width:
            cause = f"has {format_count(recording.channels, 'feature')} in a row, and the model takes {self.width}"
            raise unreadable(name, cause, "Give features from one encoder, and --axes FT if time is their second axis.")
        elif (recording.fps or 1) != self.fps:
            remedy = f"Give features at {self.fps:g} rows a second." if self.timed else "Leave out --source-fps."
            raise video_error(name, "bad-times", "has another rate than the features that the model takes", remedy)


def _power_of_two(limit: float) -> int:
    """Round down to one, so that an edited label seldom changes the step and makes the cached features useless."""
    return int(2 ** int(math.log2(max(1, limit))))


def _even_rate(wanted: float, rate: float) -> float:
    """Return a rate near the wanted one that takes every n-th frame, as uneven gaps would pass for jerks.

    Of a slow video each frame is taken, and at least once a step.
    """
    rate = round(rate, 1) if abs(rate - round(rate)) > 0.05 or rate < 1 else round(rate)
    if rate >= 0.75 * wanted:
        return rate / max(1, math.floor(rate / wanted + 0.5))
    return max(rate, 0.1) * min(STEP_FRAMES, round(wanted / max(rate, 0.1)))


def _frame_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    height, width = (median(size[axis] for size in sizes) for axis in range(2))
    scale = min(1.0, math.sqrt(_PIXELS / height / width))
    return max(_MIN_SIDE, round(height * scale / 8) * 8), max(_MIN_SIDE, round(width * scale / 8) * 8)
