"""Pools the probabilities of a video's clips into the video's.

The mean suits a video that shows one thing. In a long one it would bury a short event under all the time in which
nothing happens. So where the model can say that nothing happens, a long video is labelled by what does.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from reelwright.config.clips import Pool
from reelwright.data.loader.preprocessing import InputSpec, Preprocessing
from reelwright.data.packs.reader import Pack
from reelwright.io.errors import Problem

Probabilities = NDArray[np.float64]
Spans = NDArray[np.float64]
"""The seconds at which each part of a long video starts and ends, as (parts, 2)."""

_EVENT_SECONDS = 2.2
"""Neighbouring clips are averaged over up to this time, so that one odd clip is no event."""
_PRESENT = 0.5
_CLEAR = 0.7
_MAX_PARTS_NAMED = 3
_BACKGROUND_NAMES = {"background", "none", "nothing", "idle", "empty", "noaction", "noactivity", "noevent", "nomotion"}
_RESTING_NAMES = {"still", "static", "stationary", "rest", "resting", "normal"}
"""These name the background if no class has one of the `_BACKGROUND_NAMES`."""


def background_class(classes: Sequence[str], named: str | None) -> int | None:
    """Return the class that means that nothing happens: the named one, or the only one whose own name says so."""
    normalised = [re.sub(r"[\W_]", "", name).casefold() for name in classes]
    if named is not None:
        same = [place for place, name in enumerate(classes) if name.casefold() == named.strip().casefold()]
    else:
        negations = (
            {prefix + name for name in normalised for prefix in ("no", "non", "not")} if len(normalised) == 2 else set()
        )
        same = [place for place, name in enumerate(normalised) if name in _BACKGROUND_NAMES | negations]
        same = same or [place for place, name in enumerate(normalised) if name in _RESTING_NAMES]
    return same[0] if len(same) == 1 else None


@dataclass(frozen=True)
class Pooling:
    pool: Pool = "mean"
    multi_label: bool = False
    background: int | None = None
    spec: Preprocessing | None = None
    """The preprocessing, which is set only if a long video is labelled by its events."""

    @classmethod
    def of(
        cls, spec: InputSpec, classes: Sequence[str], multi_label: bool, background: str | None, pool: str | None
    ) -> Self:
        """Choose the pooling. `background` and `pool` are the flags of the training run."""
        views = spec.views
        background_index = background_class(classes, background)
        uses_default_pooling = views.uses_default_pooling and not pool and (multi_label or background_index is not None)
        if isinstance(spec, Preprocessing) and uses_default_pooling:
            return cls(views.pool, multi_label, background_index, spec)
        return cls(views.pool, multi_label)

    def spans_in(self, pack: Pack, row: int) -> Spans | None:
        return long_video_spans(self.spec, pack.timestamps(row), pack.is_timed(row)) if self.spec else None

    def __call__(self, views: Probabilities, spans: Spans | None = None) -> Probabilities:
        """Pool probabilities (views, classes). `spans` are those of a long video's parts, whose views are in order."""
        found = views.max(0) if self.pool == "max" else views.mean(0)
        if self.spec and spans is not None:
            windows = _window_means(views, spans)[0]
            if self.multi_label:
                found = windows.max(0)
                if self.background is not None:
                    found[self.background] = windows[:, self.background].min()
            elif (events := (windows.argmax(1) != self.background) & (windows[:, self.background] < _PRESENT)).any():
                found = windows[events].mean(0)
        return found if self.multi_label else found / found.sum()


def long_video_spans(spec: Preprocessing, timestamps: NDArray[np.float64], timed: bool) -> Spans | None:
    """Return the spans of a long video's parts, or None for a short one."""
    return spec.views.spans(spec.sampling, spec.sampling.clock(timestamps, timed))


def _window_means(views: Probabilities, spans: Spans) -> tuple[Probabilities, Spans]:
    """Return the mean over each run of neighbouring parts, and its span."""
    parts = views.reshape(len(spans), -1, views.shape[1]).mean(1)
    # A run that is longer than an event could not lie wholly within it.
    within = spans[:, 1] - spans[0, 0] <= _EVENT_SECONDS
    count = max(1, int(within.sum()))
    means = sliding_window_view(parts, count, axis=0).mean(-1)
    return means, np.stack([spans[: len(means), 0], spans[count - 1 :, 1]], axis=1)


def mixed_class_warnings(name: str, views: Probabilities, spans: Spans | None, classes: Sequence[str]) -> list[Problem]:
    """Return a warning if parts of a long video are clearly of different classes."""
    if spans is None:
        return []
    windows, times = _window_means(views, spans)
    clear = np.where(windows.max(1) >= _CLEAR, windows.argmax(1), -1)
    longest: dict[int, tuple[float, float]] = {}
    for label, places in itertools.groupby(range(len(clear)), key=clear.__getitem__):
        run = list(places)
        start, end = times[run[0], 0], times[run[-1], 1]
        if label >= 0 and end - start >= np.ptp(longest.get(label, (0, 0))):
            longest[label] = (start, end)
    if len(longest) < 2:
        return []
    named = sorted(longest.items(), key=lambda item: -np.ptp(item[1]))[:_MAX_PARTS_NAMED]
    parts = ", ".join(f"{classes[label]!r} from {start:.0f} s to {end:.0f} s" for label, (start, end) in named)
    message = f"its parts are of different classes, such as {parts}"
    return [Problem(name, "mixed-classes", message, "Give --timeline to see what happens when.", "warning")]
