"""A forecaster's report, and the words that go with its scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from reelwright.runtime.plots import as_svg, curves, tidy
from reelwright.runtime.report import Page, page
from reelwright.tasks.forecast import pictures as forecasts

TITLES = {
    "mse": "MSE, per pixel",
    "frame_sse": "frame_sse, summed over a frame",
    "mae": "MAE, per pixel",
    "frame_sae": "frame_sae, summed over a frame",
    "psnr": "PSNR, dB",
    "ssim": "SSIM",
    "ssim_uniform": "SSIM, uniform 7x7 window",
    "sharpness": "Sharpness difference, dB",
}
_MOST_RANGES = 4


def verdict(scores: Mapping[str, Any]) -> str:
    if (skill := scores["skill"]) is None:
        return "Nothing changes in these windows, so repeating the last frame is exact."
    if skill <= 0:
        return f"The model does not beat repeating the last frame: its MSE is {-skill:.1%} higher."
    return f"The model's MSE is {skill:.1%} lower than that of repeating the last frame."


def _range_text(low: float, high: float) -> str:
    digits = 4 + math.floor(math.log10(max(1, abs(low) / (high - low))))
    return f"{low:.{digits}g} to {high:.{digits}g}"


def conventions(scores: Mapping[str, Any]) -> str:
    ranges = list(dict.fromkeys(_range_text(low, high) for low, high in scores["range"]))
    if ranges == ["0 to 1"]:
        return "Values run from 0 to 1, which is also the range of PSNR and SSIM."
    listed = ", ".join(ranges[:_MOST_RANGES]) + (" and others" if len(ranges) > _MOST_RANGES else "")
    return f"Errors are in the data's own units. PSNR and SSIM take each channel's range as {listed}."


@dataclass(frozen=True)
class ForecastReport(Page):
    examples: Sequence[forecasts.Example]
    pictures: bool
    ranges: NDArray[np.float64]
    """(2, channels): what 0 and 1 stand for in the examples."""

    def html(self) -> str:
        series = self.examples[0].past.shape[1:3] == (1, 1)
        return page(
            "forecast",
            **vars(self),
            titles={name: title for name, title in TITLES.items() if self.scores[name] is not None},
            verdict=verdict(self.scores),
            conventions=conventions(self.scores),
            by_step=self._by_step(),
            lines=forecasts.lines(self.examples, self.ranges) if series else None,
            animation=None if series else forecasts.animation(self.examples, self.pictures),
            timeline=None if series else forecasts.timeline(self.examples, self.pictures),
            most_channels=forecasts.MOST_CHANNELS,
            curves=curves(self.records),
        )

    def _by_step(self) -> bytes:
        figure = Figure(figsize=(11, 3), layout="constrained")
        names = ("frame_sse", "psnr", "mae" if self.scores["ssim"] is None else "ssim")
        sides = (
            (self.scores, "model", forecasts.MODEL_COLOUR),
            (self.scores["repeat_last"], "repeat last", forecasts.BASELINE_COLOUR),
        )
        for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
            for scores, label, colour in sides:
                values = scores["per_step"][name]
                axes.plot(range(1, len(values) + 1), values, color=colour, label=label, marker="." * (len(values) < 30))
            axes.set(title=TITLES[name], xlabel="steps ahead", ylim=(0 if name in ("frame_sse", "mae") else None, None))
            tidy(axes)
        figure.axes[0].legend(frameon=False)
        return as_svg(figure)
