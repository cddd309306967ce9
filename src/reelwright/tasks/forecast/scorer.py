"""Gives a forecaster's scores to the trainer and the evaluator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from reelwright.data.packs.recordings import FrameRange
from reelwright.engine.evaluator import Metrics, Scorer
from reelwright.io.progress import format_count
from reelwright.runtime.video_scores import VideoScore
from reelwright.tasks.forecast.baselines import BASELINES
from reelwright.tasks.forecast.config import ForecastScoreConfig
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.metrics import METRICS, VideoErrors
from reelwright.tasks.forecast.score_text import cell, format_scores


@dataclass
class FrameScorer(Scorer[FrameRange, VideoErrors]):
    spec: WindowSpec
    spacing: str
    """Where the scored windows lie."""
    config: ForecastScoreConfig
    result_type = VideoErrors

    def metrics(self, results: Mapping[FrameRange, VideoErrors]) -> Metrics:
        errors = VideoErrors(*map(np.stack, zip(*results.values(), strict=True)))
        return errors.metrics(self.spec, self.config) if errors.windows.any() else {}

    def is_scored(self, result: VideoErrors) -> bool:
        return bool(result.windows)

    def video_score(self, item: FrameRange, result: VideoErrors) -> VideoScore:
        truth = {"times": str(item.first), "sizes": str(self.spec.scaled_size(item.recording.size))}
        return VideoScore(float(result.means()[0, METRICS.index("mse")]), float(result.windows), truth)

    def headline(self, metrics: Metrics) -> str:
        if not metrics:
            return ""
        text = f"MSE {cell(metrics['mse'])}, against {cell(metrics['repeat_last']['mse'])} for repeating"
        return text + (f" and {cell(flow['mse'])} for optical flow" if (flow := metrics["optical_flow"]) else "")

    def protocol(self, metrics: Metrics) -> str:
        return f"in {format_count(metrics['windows'], 'window')} {self.spacing} ({self.spec})"

    def table(self, results: Mapping[FrameRange, VideoErrors]) -> tuple[list[str], list[list[object]]]:
        header = [
            "path",
            "first_frame",
            "windows",
            *METRICS,
            *(f"{side}_{name}" for side in BASELINES for name in METRICS),
        ]
        rows = []
        for video, errors in results.items():
            if errors.windows:
                scores = [f"{value:.6g}" if np.isfinite(value) else "" for value in errors.means().flat]
                rows.append([video.recording.name, video.first, int(errors.windows), *scores])
        return header, rows

    def format(self, metrics: Metrics, detailed: bool) -> str:
        return format_scores(metrics)

    def from_tensors(self, tensors: Mapping[str, Tensor]) -> list[VideoErrors]:
        """Version 1 of the run folder has a fit's sums with no gaps, and without the optical flow."""
        errors = VideoErrors.zeros(len(tensors["windows"]), self.spec, self.config)
        errors.known[:] = tensors["windows"].numpy()[:, None, None]
        errors.by_step[:] = errors.by_channel[:] = np.nan
        for name, sums in errors._asdict().items():
            if name in tensors:
                sums[tuple(map(slice, tensors[name].shape))] = tensors[name].numpy()
        return list(map(VideoErrors, *errors))
