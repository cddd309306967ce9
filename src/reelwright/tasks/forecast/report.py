"""Renders a forecaster's sections of the report: its scores by step, and examples beside the truth."""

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
from reelwright.tasks.forecast.metrics import METRICS, VideoErrors
from reelwright.tasks.forecast.pixels import MAX_CHANNELS
from reelwright.tasks.forecast.scorer import TITLES, conventions, verdict
from reelwright.tasks.forecast.scoring import forecast_batches
from reelwright.tasks.forecast.windows import Window, Windows

_EXAMPLES = 4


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
        examples[f"example {number}"] = units.to_unit_range(torch.cat([frames[0], predicted[0]])).movedim(1, -1).cpu()
    return examples | {"range": torch.tensor([units.low, units.high], dtype=torch.float64)}


def report_sections(outcome: Outcome[FrameRange, VideoErrors], validated: Sequence[FrameRange]) -> Markup:
    """Render the sections. `validated` are the videos of the fit that the examples come from."""
    spec = outcome.record.preprocessing
    scores = outcome.record.metrics
    examples = [
        pictures.Example(
            f"{Path(validated[video].recording.name).name}, from frame {start:,}",
            *np.split(outcome.examples[f"example {number}"].numpy(), [spec.context, spec.steps]),
        )
        for number, (video, start) in enumerate(outcome.examples["places"].tolist())
    ]
    series = examples[0].past.shape[1:3] == (1, 1)
    return outcome.render(
        __file__,
        pictures=spec.pictures,
        titles={name: title for name, title in TITLES.items() if scores[name] is not None},
        verdict=verdict(scores),
        conventions=conventions(scores),
        by_step=_plot_by_step(scores),
        lines=pictures.lines(examples, outcome.examples["range"].numpy()) if series else None,
        animation=None if series else pictures.animation(examples, spec.pictures),
        timeline=None if series else pictures.timeline(examples, spec.pictures),
        most_channels=MAX_CHANNELS,
    )


def _plot_by_step(scores: Mapping[str, Any]) -> bytes:
    figure = Figure(figsize=(11, 3), layout="constrained")
    names = ("frame_sse", "psnr", "mae" if scores["ssim"] is None else "ssim")
    sides = ((scores, "model", pictures.MODEL_COLOUR), (scores["repeat_last"], "repeat last", pictures.BASELINE_COLOUR))
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for side, label, colour in sides:
            values = side["per_step"][name]
            marker = "." if len(values) < 30 else ""
            axes.plot(range(1, len(values) + 1), values, color=colour, label=label, marker=marker)
        axes.set(title=TITLES[name], xlabel="steps ahead", ylim=(0 if name in ("frame_sse", "mae") else None, None))
        style_axes(axes)
    figure.axes[0].legend(frameon=False)
    return as_svg(figure)
