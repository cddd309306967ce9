"""A segmenter's sections of the report: its scores, its worst videos and its objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from numpy.typing import NDArray

from reelwright.engine.job import Outcome
from reelwright.media.drawing.overlays import OBJECT_COLOURS
from reelwright.runtime.plots import as_svg, tidy
from reelwright.runtime.report import render
from reelwright.tasks.segment.metrics import MODEL, REPEATING, VideoScores
from reelwright.tasks.segment.scorer import TITLES, unscored_text, verdict, void_note
from reelwright.tasks.segment.scoring import with_few_pictures

_MOST_ROWS, _MOST_IN_A_LEGEND, _MOST_POINTS = 100, 10, 500


@dataclass(frozen=True)
class TrackedVideo:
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
            style: dict[str, Any] = {"color": OBJECT_COLOURS[number] / 255, "marker": "." * (len(frames) < 15)}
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


def report_sections(outcome: Outcome[Any, VideoScores]) -> Markup:
    metrics = outcome.record.metrics
    pictured = [video for video in with_few_pictures(outcome.results.values()) if video.scored and video.pictures]
    return render(
        Path(__file__).with_name("report.html.jinja"),
        scores=metrics,
        curves=outcome.curves,
        worst=sorted(map(_tracked, pictured), key=lambda video: video.jf),
        titles=TITLES,
        verdict=verdict(metrics),
        void_note=void_note(metrics),
        rows=sorted(metrics["per_object"], key=lambda row: row["jf"])[:_MOST_ROWS],
        unscored=list(map(unscored_text, metrics["unscored"][:_MOST_ROWS])),
    )


def _tracked(video: VideoScores) -> TrackedVideo:
    table = np.column_stack([video.frames, video.values[:, [MODEL, REPEATING], 0]])
    return TrackedVideo(
        video.name, video.jf, video.pictures, {one: table[video.objects == one] for one in video.scored}
    )
