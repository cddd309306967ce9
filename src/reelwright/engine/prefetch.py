"""Copies the next batch to a GPU while the step on this one is computed."""

import itertools
from collections.abc import Generator, Iterator

import torch

from reelwright.engine.train_step import Batch


def copied_ahead(batches: Iterator[Batch], device: str) -> Generator[Batch, None, None]:
    """Yield the batches on the device. Micro-batches are left where they are, since together they may not fit."""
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
