"""The values that each numeric flag and keyword may take. docs/limits.md states them."""

import numbers
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Bounds:
    least: float
    most: float
    whole: bool = False
    least_excluded: bool = False
    most_excluded: bool = False

    def __contains__(self, value: Any) -> bool:
        """NaN lies within no bounds, and True is no number."""
        if isinstance(value, bool) or not isinstance(value, numbers.Integral if self.whole else numbers.Real):
            return False
        number: Any = value
        above = number > self.least if self.least_excluded else number >= self.least
        below = number < self.most if self.most_excluded else number <= self.most
        return bool(above and below)

    @property
    def noun(self) -> str:
        return "a whole number" if self.whole else "a number"

    def refusal(self, flag: str, value: Any) -> str:
        shown = str(value) if isinstance(value, numbers.Real) else repr(value)
        return f"{flag} is {shown}. Give {self.noun}: {self}."

    def __str__(self) -> str:
        least = _number_text(self.least)
        most = _number_text(self.most)
        if self.least_excluded:
            return f"more than {least}, and at most {most}"
        if self.most_excluded:
            return f"{least} or more, and less than {most}"
        return f"{least} to {most}"


def _number_text(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:g}"


def _whole(least: int, most: int) -> Bounds:
    return Bounds(least, most, whole=True)


def _positive(most: float) -> Bounds:
    return Bounds(0, most, least_excluded=True)


SIDE = _whole(1, 8192)
"""Of `size` and `crop`, in pixels."""
SPEED = Bounds(0.01, 100)
SCALE = Bounds(0.01, 16)
VALUE_SPAN = Bounds(1e-30, 1e30)
"""From black to white in `value_range`. Frames are scaled as float32."""
LOSS_WEIGHT = Bounds(0, 10**9)

_THOUSAND = 10**3
_MILLION = 10**6
_BILLION = 10**9
_NAMES_BY_BOUNDS = (
    (_whole(1, 10_000), "frames context horizon clips unroll"),
    (_whole(1, 100_000), "stride"),
    (_whole(-100_000, 10_000), "overlap"),
    (Bounds(1e-6, _MILLION), "fps source_fps every"),
    (Bounds(1e-6, _BILLION), "duration"),
    (_whole(0, 10), "crops"),
    (Bounds(0.01, 1), "crop_share min_crop"),
    (_whole(1, 200), "count"),
    (_whole(1, _THOUSAND), "rounds official_split"),
    (_whole(2, _THOUSAND), "folds"),
    (_whole(2000, 2100), "davis_year"),
    (_whole(0, 100_000), "min_side finetune_steps keep_checkpoints"),
    (_whole(1, _BILLION), "limit steps checkpoint_steps"),
    (_whole(0, _BILLION), "checkpoint epoch"),
    (_whole(1, _MILLION), "epochs early_stop"),
    (Bounds(0.001, _MILLION), "minutes"),
    (_whole(1, 65_536), "batch_size accumulate"),
    (_whole(1, 64), "devices neighbours window"),
    (_whole(0, 256), "workers freeze_stages"),
    (_whole(8, 16), "output_stride"),
    (_whole(0, 2**32 - 1), "seed"),
    (_whole(1, 100_000), "num_classes channels"),
    # Ten times this is still a float32. A rate that is merely too high ends the run with its own message.
    (_positive(1e30), "lr head_lr slow_start"),
    (Bounds(1e-30, _THOUSAND), "epsilon"),
    (_positive(_THOUSAND), "decay bias_gradient"),
    (Bounds(0, _THOUSAND), "weight_decay"),
    (Bounds(0, _BILLION), "clip_grad motion"),
    (Bounds(1e-6, 1), "decay_every hard_pixels"),
    (Bounds(0, 1), "threshold synthetic paste scheduled_sampling hard_pixels_after"),
    (Bounds(0, 1, most_excluded=True), "jitter warmup label_smoothing momentum average dropout drop_path"),
)
BOUNDS = {name: bounds for bounds, names in _NAMES_BY_BOUNDS for name in names.split()}
"""By the name of the keyword. A name has the same bounds wherever it is taken."""
