"""Provides collective operations for distributed training and scoring. Each also works in a single process.

All ranks must call them in the same order. `launch` starts the process group.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

Item = TypeVar("Item")

_group: Any = None
"""This process group is for waits that can take hours. It is None in a single process."""


@contextmanager
def process_group(group: Any) -> Iterator[None]:
    global _group
    earlier = _group
    _group = group
    try:
        yield
    finally:
        _group = earlier


def single_process() -> AbstractContextManager[None]:
    """Return a context for work that each process does by itself."""
    return process_group(None)


def world_size() -> int:
    return 1 if _group is None else dist.get_world_size()


def rank() -> int:
    return 0 if _group is None else dist.get_rank()


def batch_rows(batch_size: int) -> range:
    """Return this rank's rows of a batch. It is empty if there are more processes than samples."""
    return range(-(-batch_size * rank() // world_size()), -(-batch_size * (rank() + 1) // world_size()))


def local_batch(batch: Sequence[Item]) -> list[Item]:
    """Return this rank's samples. A rank with no rows takes one all the same, which the step gives no weight."""
    return [batch[row] for row in batch_rows(len(batch))] or [batch[0]]


def shard(items: Sequence[Item]) -> Sequence[Item]:
    """Return this rank's items. Each item goes to exactly one rank."""
    return items[rank() :: world_size()]


def gather_shards(results: Sequence[Item]) -> list[Item]:
    """Take a result for each item of this rank's `shard`, and return those of all items in their order."""
    parts = all_gather(results)
    return [parts[at % len(parts)][at // len(parts)] for at in range(sum(map(len, parts)))]


def all_gather(value: Item) -> list[Item]:
    """Return every rank's value, in the order of the ranks."""
    values = [value] * world_size()
    if world_size() > 1:
        _barrier()
        dist.all_gather_object(values, value, _group)
    return values


def _barrier() -> None:
    """Wait for all ranks in short spells, since Python sees Ctrl-C only between them."""
    arrival = dist.barrier(_group, async_op=True)
    while not arrival.is_completed():
        with suppress(RuntimeError):
            arrival.wait(timedelta(seconds=0.2))
    arrival.wait()


def all_reduce_sum(values: Sequence[float]) -> list[float]:
    if world_size() == 1:
        return list(values)
    sums = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(sums)
    return sums.tolist()


def run_on_rank0(work: Callable[[], Item]) -> Item:
    """Do the work on rank 0 alone and broadcast its result, so that only rank 0 needs the run folder."""
    is_source = rank() == 0
    with single_process():
        result: list[Any] = [work() if is_source else None]
    if world_size() > 1:
        dist.broadcast_object_list(result, 0, _group)
    return result[0]


def run_rank0_first(work: Callable[[], Item]) -> Item:
    """Do the work on each rank alone: first on rank 0, which fills the cache, and then on the others."""
    if rank():
        all_gather(None)
    with single_process():
        result = work()
    if not rank():
        all_gather(None)
    return result


def broadcast_buffers(network: nn.Module) -> None:
    """Copy rank 0's buffers to all, since BatchNorm's statistics come from each rank's own samples."""
    if world_size() > 1:
        buffers = list(network.buffers())
        for local, source in zip(buffers, run_on_rank0(lambda: [buffer.cpu() for buffer in buffers]), strict=True):
            if not torch.equal(local.cpu(), source):  # a constant one may be a view that cannot be written
                local.detach().copy_(source)
