"""Windows on their way to a network: to learn from, or to be scored."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.data.loader.batches import Loader, batched
from reelwright.engine.loop import Batches
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.forecast.inference import VALUES_A_BATCH, scoring_batch_size
from reelwright.tasks.forecast.metrics import VideoErrors
from reelwright.tasks.forecast.windows import Window, Windows


def training_batches(
    windows: Windows, jobs: Iterator[list[Window]], hardware: Hardware, chances: Callable[[], float] | None
) -> Batches:
    """`chances` gives each batch's chance of a true frame, for a network that is taught."""
    jobs = map(distributed.local_batch, jobs)
    reading, first = windows.reading, next(jobs)
    size = windows.variation.crop or windows.size_of(first[0])
    batch_bytes = 4 * len(first) * reading.steps * reading.channels * math.prod(size)
    with closing(Loader(windows.batch, batch_bytes, hardware.workers, hardware.device == "cuda", True)) as loader:
        for frames in loader.load(itertools.chain([first], jobs)):
            past, future = frames[:, : reading.context], frames[:, reading.context :]
            chance = chances() if chances else 0
            yield ((past, future, torch.tensor(chance)) if chance else (past,)), future


def forecasts(
    network: nn.Module, windows: Windows, chosen: Sequence[Window], hardware: Hardware
) -> Iterator[tuple[Sequence[Window], Tensor, Tensor]]:
    """This process's batches of whole windows, each with what the network makes of its past alone."""
    reading, jobs = windows.reading, list[Sequence[Window]]()
    for size, alike in itertools.groupby(chosen, windows.size_of):
        jobs += batched(list(alike), scoring_batch_size(reading.steps, reading.channels, size))
    jobs = list(distributed.shard(jobs))
    network.to(hardware.device).eval()
    with closing(Loader(windows.batch, 4 * VALUES_A_BATCH, 0, False, False)) as loader:
        for job, frames in zip(jobs, loader.load(jobs), strict=True):
            frames = frames.to(hardware.device)
            with torch.no_grad(), hardware.autocast():
                predicted = network(frames[:, : reading.context])
            yield job, frames, predicted


def errors_of(network: nn.Module, windows: Windows, chosen: Sequence[Window], hardware: Hardware) -> list[VideoErrors]:
    errors = VideoErrors.zeros(len(windows.stretches), windows.reading)
    with ProgressBar("Scoring", len(chosen)) as bar:
        for job, frames, predicted in forecasts(network, windows, chosen, hardware):
            if not predicted.isfinite().all():
                name = windows.stretches[
                    job[int(predicted.isfinite().flatten(1).all(1).int().argmin())].stretch
                ].recording.name
                raise ReelwrightError(f"{name}: its forecast is not finite. Check its units, or lower --horizon.")
            errors.add([window.stretch for window in job], frames, predicted, windows.reading)
            bar.advance(len(job) * distributed.world_size())
    totals = (np.sum(parts, 0) for parts in zip(*distributed.all_gather(errors), strict=True))
    return list(map(VideoErrors, *totals))
