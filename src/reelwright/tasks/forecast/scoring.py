"""Runs a forecaster on whole windows, and sums its errors."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.data.loader.batches import Loader, batched
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.forecast.config import ForecastScoreConfig
from reelwright.tasks.forecast.distribution import Distribution
from reelwright.tasks.forecast.inference import VALUES_PER_BATCH, Rollout, scoring_batch_size, without_unseen
from reelwright.tasks.forecast.metrics import VideoErrors
from reelwright.tasks.forecast.spread import Spread
from reelwright.tasks.forecast.verification import score_distribution
from reelwright.tasks.forecast.windows import Window, Windows


def forecast_batches(
    network: nn.Module, windows: Windows, chosen: Sequence[Window], hardware: Hardware
) -> Iterator[tuple[Sequence[Window], Tensor, Tensor]]:
    """Yield this process's batches of whole windows, each with the network's forecast from its past.

    A place that the whole past lacks gets no forecast, so it is missing in the window's future too.
    """
    spec = windows.spec
    jobs = list[Sequence[Window]]()
    for size, alike in itertools.groupby(chosen, windows.frame_size):
        jobs += batched(list(alike), scoring_batch_size(spec.steps, spec.channels, size))
    jobs = list(distributed.shard(jobs))
    network.to(hardware.device).eval()
    with closing(Loader(windows.batch, 4 * VALUES_PER_BATCH, 0, False, False)) as loader:
        for job, frames in zip(jobs, loader.load(jobs), strict=True):
            frames = frames.to(hardware.device)
            with torch.no_grad(), hardware.autocast():
                predicted = network(frames[:, : spec.context])
            yield job, frames if spec.pictures else without_unseen(frames, frames[:, : spec.context]), predicted


def require_values(name: str, sets: Iterable[tuple[Windows, Sequence[Window]]], remedy: str) -> None:
    """Refuse to score if no window has a place that is known both in its past and in its future."""
    for windows, chosen in sets:
        context = windows.spec.context
        for frames in (windows.batch([window]) for window in chosen):
            if without_unseen(frames[:, context:], frames[:, :context]).isfinite().any():
                return
    raise ReelwrightError(f"{name}: all that is to be scored of it is missing. {remedy}")


def compute_errors(
    network: Rollout,
    windows: Windows,
    chosen: Sequence[Window],
    hardware: Hardware,
    config: ForecastScoreConfig,
    spread: Spread | None,
) -> list[VideoErrors]:
    spec = windows.spec
    errors = VideoErrors.zeros(len(windows.ranges), spec, config)
    with ProgressBar("Scoring", len(chosen)) as bar:
        for job, frames, predicted in forecast_batches(network, windows, chosen, hardware):
            if not predicted.isfinite().all():
                window = job[int(predicted.isfinite().flatten(1).all(1).int().argmin())]
                name = windows.ranges[window.range_index].recording.name
                raise ReelwrightError(f"{name}: its forecast is not finite. Check its units, or lower --horizon.")
            videos = [window.range_index for window in job]
            errors.add(videos, frames, predicted, spec, config)
            if spread and (config.members or config.quantiles):
                distribution = Distribution(spread, network, frames[:, : spec.context], predicted, spec)
                np.add.at(errors.ensemble, videos, score_distribution(distribution, frames[:, spec.context :], config))
            bar.advance(len(job) * distributed.world_size())
    totals = (np.sum(parts, 0) for parts in zip(*distributed.all_gather(errors), strict=True))
    return list(map(VideoErrors, *totals))
