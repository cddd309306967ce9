"""Renders a segmenter's sections of the report: its scores, its worst videos and its objects."""

from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from numpy.typing import NDArray

from reelwright.engine.job import Outcome
from reelwright.media.drawing.overlays import OBJECT_COLOURS
from reelwright.runtime.plots import as_svg, style_axes
from reelwright.tasks.segment.metrics import MODEL, REPEATING, VideoScores
from reelwright.tasks.segment.scorer import TITLES, unscored_text, verdict, void_note
from reelwright.tasks.segment.scoring import drop_extra_pictures

_MAX_ROWS = 100
_MAX_LEGEND_ENTRIES = 10
_MAX_POINTS = 500


def _plot_j(video: VideoScores) -> bytes:
    """Return an SVG of each object's J by frame, beside the J of repeating the first mask."""
    figure = Figure(figsize=(11, 1.9), layout="constrained")
    axes = figure.subplots()
    table = np.column_stack([video.frames, video.values[:, [MODEL, REPEATING], 0]])
    for number in video.scored:
        frames, model, repeating = _subsample(table[video.objects == number]).T
        style: dict[str, Any] = {"color": OBJECT_COLOURS[number] / 255, "marker": "." if len(frames) < 15 else ""}
        axes.plot(frames, model, label=f"object {number}", **style)
        axes.plot(frames, repeating, linestyle=":", linewidth=1, **style)
    for frame in video.pictures:
        axes.axvline(frame, color="#a8a29e", linewidth=0.8, zorder=0)
    axes.set(xlabel="frame", ylabel="J", ylim=(-0.03, 1.03))
    style_axes(axes)
    axes.grid(visible=False, axis="x")
    if len(video.scored) <= _MAX_LEGEND_ENTRIES:
        figure.legend(frameon=False, loc="outside right upper", ncols=2 if len(video.scored) > 5 else 1)
    return as_svg(figure)


def _subsample(track: NDArray[np.float64]) -> NDArray[np.float64]:
    """Keep the frame with the lowest J in each part of a long video, so that no failure is smoothed away."""
    return np.stack([part[part[:, 1].argmin()] for part in np.array_split(track, min(len(track), _MAX_POINTS))])


def report_sections(outcome: Outcome[Any, VideoScores]) -> Markup:
    metrics = outcome.record.metrics
    pictured = [video for video in drop_extra_pictures(outcome.results.values()) if video.scored and video.pictures]
    return outcome.render(
        __file__,
        worst=sorted(pictured, key=lambda video: video.jf),
        plot=_plot_j,
        titles=TITLES,
        verdict=verdict(metrics),
        void_note=void_note(metrics),
        rows=sorted(metrics["per_object"], key=lambda row: row["jf"])[:_MAX_ROWS],
        unscored=list(map(unscored_text, metrics["unscored"][:_MAX_ROWS])),
    )
