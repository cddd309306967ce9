"""Draws random numbers inside a network. A sample gets the same ones however its batch is divided among processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_shard: ContextVar[tuple[torch.Generator, range, int] | None] = ContextVar("shard", default=None)


@contextmanager
def use_generator(generator: torch.Generator, rows: range, batch_size: int) -> Iterator[None]:
    """Makes `rand_per_sample` draw for the whole batch from `generator`, and keep this process's `rows`."""
    token = _shard.set((generator, rows, batch_size))
    try:
        yield
    finally:
        _shard.reset(token)


def rand_per_sample(like: Tensor) -> Tensor:
    """Draws a uniform number for each row of `like`, shaped to broadcast with it. A sample may have several rows."""
    if (shard := _shard.get()) is None:
        values = torch.rand(len(like))
    else:
        generator, rows, batch_size = shard
        values = torch.rand(batch_size, len(like) // len(rows), generator=generator)[rows.start : rows.stop]
    return values.view(-1, *[1] * (like.ndim - 1)).to(like.device)
