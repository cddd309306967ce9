"""Gives a forecaster's scores in numbers and words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reelwright.data.packs.recordings import FrameRange
from reelwright.engine.evaluator import Metrics, Scorer
from reelwright.io.progress import format_count, format_list
from reelwright.io.tables import format_table
from reelwright.runtime.video_scores import VideoScore
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.metrics import METRICS, VideoErrors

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
_MAX_RANGES = 4
_MAX_STEPS = 20


@dataclass
class FrameScorer(Scorer[FrameRange, VideoErrors]):
    spec: WindowSpec
    spacing: str
    """Where the scored windows lie."""
    result_type = VideoErrors

    def metrics(self, results: Mapping[FrameRange, VideoErrors]) -> Metrics:
        errors = VideoErrors(*map(np.stack, zip(*results.values(), strict=True)))
        return errors.metrics(self.spec) if errors.windows.any() else {}

    def is_scored(self, result: VideoErrors) -> bool:
        return bool(result.windows)

    def video_score(self, item: FrameRange, result: VideoErrors) -> VideoScore:
        truth = {"times": str(item.first), "sizes": str(self.spec.scaled_size(item.recording.size))}
        return VideoScore(float(result.means()[0, METRICS.index("mse")]), float(result.windows), truth)

    def headline(self, metrics: Metrics) -> str:
        if not metrics:
            return ""
        return f"MSE {_cell(metrics['mse'])}, against {_cell(metrics['repeat_last']['mse'])} for repeating"

    def protocol(self, metrics: Metrics) -> str:
        return f"in {format_count(metrics['windows'], 'window')} {self.spacing} ({self.spec})"

    def table(self, results: Mapping[FrameRange, VideoErrors]) -> tuple[list[str], list[list[object]]]:
        header = ["path", "first_frame", "windows", *METRICS, *(f"repeat_last_{name}" for name in METRICS)]
        rows = []
        for video, errors in results.items():
            if errors.windows:
                scores = [f"{value:.6g}" if np.isfinite(value) else "" for value in errors.means().flat]
                rows.append([video.recording.name, video.first, int(errors.windows), *scores])
        return header, rows

    def format(self, metrics: Metrics, detailed: bool) -> str:
        baseline = metrics["repeat_last"]
        names = [name for name in TITLES if metrics[name] is not None]
        overall = [["", "Model", "Repeat last"], *([TITLES[n], _cell(metrics[n]), _cell(baseline[n])] for n in names)]
        names = [name for name in names if name in ("frame_sse", "psnr", "ssim")]
        horizon = len(metrics["per_step"]["mse"])
        by_step = [["Step", *names]]
        for step in sorted({*range(0, horizon, math.ceil(horizon / _MAX_STEPS)), horizon - 1}):
            cells = [f"{_cell(metrics['per_step'][n][step])} ({_cell(baseline['per_step'][n][step])})" for n in names]
            by_step.append([str(step + 1), *cells])
        heading = "By step, with repeating the last frame in brackets; --json gives every metric:"
        summary = f"{verdict(metrics)} {conventions(metrics)}"
        return "\n".join([format_table(overall), "", heading, format_table(by_step), "", summary])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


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
    listed = format_list(ranges, _MAX_RANGES)
    return f"Errors are in the data's own units. PSNR and SSIM take each channel's range as {listed}."
