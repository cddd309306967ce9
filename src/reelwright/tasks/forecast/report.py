"""Renders a forecaster's sections of the report: its scores by step, and examples beside the truth."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from markupsafe import Markup
from matplotlib.figure import Figure
from torch import Tensor, nn

from reelwright.data.packs.recordings import FrameRange
from reelwright.engine.job import Outcome
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.plots import as_svg, style_axes
from reelwright.tasks.forecast import pictures
from reelwright.tasks.forecast.colours import Colouring
from reelwright.tasks.forecast.inference import without_unseen
from reelwright.tasks.forecast.metrics import METRICS, VideoErrors
from reelwright.tasks.forecast.pixels import MAX_CHANNELS
from reelwright.tasks.forecast.score_text import conventions, score_rows, side_titles, verdict
from reelwright.tasks.forecast.scoring import forecast_batches
from reelwright.tasks.forecast.windows import Window, Windows

_EXAMPLES = 4
_PLOTS_ACROSS = 3


def draw_examples(
    network: nn.Module,
    windows: Windows,
    scored: Sequence[Window],
    errors: Mapping[FrameRange, VideoErrors],
    hardware: Hardware,
) -> dict[str, Tensor]:
    """Forecast windows from the best video to the worst, so that the pictures are representative."""
    mse = {video: video_errors.means()[0, METRICS.index("mse")] for video, video_errors in errors.items()}
    ranked = sorted(scored, key=lambda window: mse[windows.ranges[window.range_index]])
    places = np.unique(((np.arange(_EXAMPLES) + 0.5) * len(ranked) / _EXAMPLES).astype(int))[: len(ranked)]
    units = windows.spec.units
    examples = {"places": torch.tensor([ranked[place][:2] for place in places])}
    for number, place in enumerate(places):
        ((_, frames, predicted),) = forecast_batches(network, windows, [ranked[place]], hardware)
        shown = torch.cat([frames, without_unseen(predicted, frames[:, : windows.spec.context])], 1)[0]
        examples[f"example {number}"] = units.to_unit_range(shown).movedim(1, -1).cpu()
    return examples | {"range": torch.tensor([units.low, units.high], dtype=torch.float64)}


def report_sections(outcome: Outcome[FrameRange, VideoErrors], validated: Sequence[FrameRange]) -> Markup:
    """Render the sections. `validated` are the videos of the fit that the examples come from."""
    spec = outcome.record.preprocessing
    scores = outcome.record.metrics
    low, high = outcome.examples["range"].numpy()
    colouring = Colouring.of(spec)
    examples = [
        pictures.Example(
            f"{Path(validated[video].recording.name).name}, from frame {start:,}",
            *np.split(low + (high - low) * outcome.examples[f"example {number}"].numpy(), [spec.context, spec.steps]),
        )
        for number, (video, start) in enumerate(outcome.examples["places"].tolist())
    ]
    series = examples[0].past.shape[1:3] == (1, 1)
    return outcome.render(
        __file__,
        pictures=spec.pictures,
        rows=score_rows(scores),
        sides=side_titles(scores),
        verdict=verdict(scores),
        conventions=conventions(scores),
        by_step=_plot_by_step(scores),
        lines=pictures.lines(examples) if series else None,
        animation=None if series else pictures.animation(examples, colouring),
        timeline=None if series else pictures.timeline(examples, colouring),
        most_channels=MAX_CHANNELS,
    )


def _plot_by_step(scores: Mapping[str, Any]) -> bytes:
    rows = [row for row in score_rows(scores) if row.is_main]
    down = math.ceil(len(rows) / _PLOTS_ACROSS)
    figure = Figure(figsize=(11, 3 * down), layout="constrained")
    colours = (pictures.MODEL_COLOUR, pictures.BASELINE_COLOUR, pictures.FLOW_COLOUR)
    for number, row in enumerate(rows, 1):
        axes = figure.add_subplot(down, _PLOTS_ACROSS, number)
        for values, label, colour in zip(row.per_step, side_titles(scores), colours, strict=False):
            marker = "." if len(values) < 30 else ""
            axes.plot(range(1, len(values) + 1), np.array(values, float), color=colour, label=label, marker=marker)
        is_error = row.name in ("frame_sse", "mse", "mae", "crps")
        axes.set(title=row.title, xlabel="steps ahead", ylim=(0 if is_error else None, None))
        style_axes(axes)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=3, frameon=False)
    return as_svg(figure)
