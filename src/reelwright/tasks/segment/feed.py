"""Samples on their way to a segmenter."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.data.loader.batches import Loader
from reelwright.data.loader.clips import ClipKey
from reelwright.engine.loop import Batches
from reelwright.media.masks import VOID
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.segment.models.flow import backward_flow
from reelwright.tasks.segment.samples.geometry import MEAN_PIXEL
from reelwright.tasks.segment.samples.sampler import SampleGenerator

_BYTES_A_PIXEL = 3 + 2 + 8


def batch_of(samples: SampleGenerator, with_flow: bool, draws: Sequence[ClipKey]) -> list[Tensor]:
    """Frames (B, T, H, W, 3), ids, previous masks and perhaps the flow, padded to one size."""
    made = [samples.make(draw.row, draw.epoch or 0) for draw in draws]
    height, width = np.max([sample.previous.shape for sample in made], 0).tolist()
    frames = np.empty((len(made), samples.sampling.frames, height, width, 3), np.uint8)
    frames[:] = np.full((height, width, 3), MEAN_PIXEL, np.uint8)
    ids, previous = np.full(frames.shape[:4], VOID, np.int16), np.full((len(made), height, width), VOID, np.int16)
    for number, sample in enumerate(made):
        rows, columns = map(slice, sample.previous.shape)
        frames[number, :, rows, columns], ids[number, :, rows, columns] = sample.frames, sample.ids
        previous[number, rows, columns] = sample.previous
    arrays: list[NDArray[np.generic]] = [frames, ids, previous]
    if with_flow:
        arrays.append(np.array([list(itertools.starmap(backward_flow, itertools.pairwise(own[1:]))) for own in frames]))
    return list(map(torch.from_numpy, arrays))


def training_batches(
    samples: SampleGenerator,
    jobs: Iterator[list[ClipKey]],
    with_flow: bool,
    hardware: Hardware,
    hard_share: Callable[[], float],
) -> Batches:
    """As a `SegmentationLoss` takes them."""
    jobs = map(distributed.local_batch, jobs)
    how, first = samples.sampling, next(jobs)
    batch_bytes = _BYTES_A_PIXEL * len(first) * how.frames * math.prod(how.crop or (how.short_side, 2 * how.short_side))
    make = functools.partial(batch_of, samples, with_flow)
    with closing(Loader(make, batch_bytes, hardware.workers, hardware.device == "cuda", True)) as loader:
        for frames, ids, previous, *flow in loader.load(itertools.chain([first], jobs)):
            yield (frames.movedim(4, 2), ids, previous, torch.tensor(hard_share()), *flow), torch.empty(0)
