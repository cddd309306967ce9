"""Random numbers inside a network. A sample gets the same ones however its batch is divided among processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_part: ContextVar[tuple[torch.Generator, range, int] | None] = ContextVar("part", default=None)


@contextmanager
def drawn_for(generator: torch.Generator, rows: range, batch_size: int) -> Iterator[None]:
    token = _part.set((generator, rows, batch_size))
    try:
        yield
    finally:
        _part.reset(token)


def chances(like: Tensor) -> Tensor:
    """A number from 0 to 1 for each of its rows, shaped to go with it. Each sample may have several rows."""
    if (part := _part.get()) is None:
        drawn = torch.rand(len(like))
    else:
        generator, rows, batch_size = part
        drawn = torch.rand(batch_size, len(like) // len(rows), generator=generator)[rows.start : rows.stop]
    return drawn.view(-1, *[1] * (like.ndim - 1)).to(like.device)
