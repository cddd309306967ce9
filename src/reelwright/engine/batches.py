"""Brings batches to a step: loads them ahead, splits them into pieces, and copies them to the GPU."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

import torch
from torch import Tensor

from reelwright.data.loader.batches import Loader
from reelwright.engine.train_step import Batch, Batches, Piece
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware

Key = TypeVar("Key")
Loaded = TypeVar("Loaded")


def load_batches(
    make: Callable[[list[Key]], Loaded], jobs: Iterator[list[Key]], sample_bytes: int, hardware: Hardware
) -> Generator[Loaded, None, None]:
    """Yield this process's part of each batch, which `make` loads from its keys in the workers."""
    jobs = map(distributed.local_batch, jobs)
    first = next(jobs)
    with closing(Loader(make, len(first) * sample_bytes, hardware.workers, hardware.device == "cuda", True)) as loader:
        yield from loader.load(itertools.chain([first], jobs))


def in_pieces(batches: Batches, pieces: Callable[[Sequence[Tensor], Tensor], Iterator[Piece]]) -> Batches:
    with closing(batches):
        for batch in batches:
            assert isinstance(batch, tuple)
            yield pieces(*batch)


def copied_ahead(batches: Iterator[Batch], device: str) -> Batches:
    """Copy each batch during the step before. Micro-batches are left where they are, as together they may not fit."""
    if device != "cuda":
        yield from batches
        return
    copy_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    main = torch.cuda.current_stream()

    def begin(batch: Batch) -> tuple[Batch, torch.cuda.Event | None]:
        if not isinstance(batch, tuple):
            return batch, None
        with torch.cuda.stream(copy_stream):
            targets, *inputs = (tensor.to(device, non_blocking=True) for tensor in (batch[1], *batch[0]))
        for tensor in (targets, *inputs):
            tensor.record_stream(main)  # or its memory could go to the next copy while the step still reads it
        return (inputs, targets), copy_stream.record_event()

    for begun, _ in itertools.pairwise(itertools.chain(map(begin, batches), [None])):
        assert begun is not None
        batch, copied = begun
        if copied is not None:
            main.wait_event(copied)
        yield batch
