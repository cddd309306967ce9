"""Loads batches of samples for a segmenter's training."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.data.loader.clips import ClipKey
from reelwright.engine.batches import load_batches
from reelwright.engine.train_step import Batches
from reelwright.media.masks import VOID
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.segment.models.flow import backward_flow
from reelwright.tasks.segment.samples.geometry import MEAN_PIXEL
from reelwright.tasks.segment.samples.sampler import SampleGenerator

_BYTES_PER_PIXEL = 3 + 2 + 8


def make_batch(samples: SampleGenerator, with_flow: bool, keys: Sequence[ClipKey]) -> list[Tensor]:
    """Return frames (B, T, H, W, 3), ids, previous masks and perhaps the flow, padded to one size."""
    batch = [samples.make(key.row, key.epoch or 0) for key in keys]
    height, width = np.max([sample.previous.shape for sample in batch], 0).tolist()
    frames = np.empty((len(batch), samples.sampling.frames, height, width, 3), np.uint8)
    frames[:] = np.full((height, width, 3), MEAN_PIXEL, np.uint8)
    ids = np.full(frames.shape[:4], VOID, np.int16)
    previous = np.full((len(batch), height, width), VOID, np.int16)
    for number, sample in enumerate(batch):
        rows, columns = map(slice, sample.previous.shape)
        frames[number, :, rows, columns] = sample.frames
        ids[number, :, rows, columns] = sample.ids
        previous[number, rows, columns] = sample.previous
    arrays: list[NDArray[np.generic]] = [frames, ids, previous]
    if with_flow:
        flows = [[backward_flow(*pair) for pair in itertools.pairwise(clip[1:])] for clip in frames]
        arrays.append(np.array(flows))
    return list(map(torch.from_numpy, arrays))


def training_batches(
    samples: SampleGenerator,
    jobs: Iterator[list[ClipKey]],
    with_flow: bool,
    hardware: Hardware,
    hard_pixel_shares: Iterable[float],
) -> Batches:
    """Yield batches as a `SegmentationLoss` takes them."""
    sampling = samples.sampling
    size = sampling.crop or (sampling.short_side, 2 * sampling.short_side)
    sample_bytes = _BYTES_PER_PIXEL * sampling.frames * math.prod(size)
    with closing(load_batches(partial(make_batch, samples, with_flow), jobs, sample_bytes, hardware)) as batches:
        for (frames, ids, previous, *flow), share in zip(batches, hard_pixel_shares, strict=False):
            yield (frames.movedim(4, 2), ids, previous, torch.tensor(share), *flow), torch.empty(0)
