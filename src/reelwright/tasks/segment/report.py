"""A segmenter's report, and the words that go with its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from reelwright.media.drawing.overlays import BRIGHT
from reelwright.runtime.plots import as_svg, curves, tidy
from reelwright.runtime.report import Page, page

TITLES = {"jf": "J&F", "j": "J, region overlap", "f": "F, boundary accuracy"}
_MOST_ROWS, _MOST_IN_A_LEGEND, _MOST_POINTS = 100, 10, 500


def verdict(scores: Mapping[str, Any]) -> str:
    if scores["jf"] is None:
        return "Nothing was scored."
    if (gain := scores["jf"] - scores["repeat_first"]["jf"]) <= 0:
        return "The masks do not beat repeating the first one."
    return f"J&F is {gain:.3f} higher than that of repeating the first mask."


def void_note(scores: Mapping[str, Any]) -> str:
    if not (plain := scores.get("void_as_background")):
        return ""
    figures = "J&F is {jf:.3f}, J {j:.3f} and F {f:.3f}".format(**plain)
    return f"Void pixels are left out. With them as background, as in DAVIS's own tool, {figures}."


def unscored_text(entry: Mapping[str, Any]) -> str:
    return entry["video"] + (f", object {entry['object']}" if entry["object"] else "") + f": {entry['reason']}"


@dataclass(frozen=True)
class Followed:
    name: str
    jf: float
    pictures: Mapping[int, bytes]
    """JPEGs, by frame."""
    tracks: Mapping[int, NDArray[np.float64]]
    """For each object, a row for each scored frame: its number, J, and the J of repeating the first mask."""

    def plot(self) -> bytes:
        figure = Figure(figsize=(11, 1.9), layout="constrained")
        axes = figure.subplots()
        for number, track in self.tracks.items():
            frames, model, repeating = _thinned(track).T
            style: dict[str, Any] = {"color": BRIGHT[number] / 255, "marker": "." * (len(frames) < 15)}
            axes.plot(frames, model, label=f"object {number}", **style)
            axes.plot(frames, repeating, linestyle=":", linewidth=1, **style)
        for frame in self.pictures:
            axes.axvline(frame, color="#a8a29e", linewidth=0.8, zorder=0)
        axes.set(xlabel="frame", ylabel="J", ylim=(-0.03, 1.03))
        tidy(axes)
        axes.grid(visible=False, axis="x")
        if len(self.tracks) <= _MOST_IN_A_LEGEND:
            figure.legend(frameon=False, loc="outside right upper", ncols=1 + (len(self.tracks) > 5))
        return as_svg(figure)


def _thinned(track: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each stretch of a long video keeps its lowest J, so that no failure is smoothed away."""
    return np.stack([part[part[:, 1].argmin()] for part in np.array_split(track, min(len(track), _MOST_POINTS))])


@dataclass(frozen=True)
class SegmentReport(Page):
    worst: Sequence[Followed]

    def html(self) -> str:
        return page(
            "segment",
            **vars(self),
            titles=TITLES,
            verdict=verdict(self.scores),
            void_note=void_note(self.scores),
            rows=sorted(self.scores["per_object"], key=lambda row: row["jf"])[:_MOST_ROWS],
            unscored=list(map(unscored_text, self.scores["unscored"][:_MOST_ROWS])),
            curves=curves(self.records),
        )
