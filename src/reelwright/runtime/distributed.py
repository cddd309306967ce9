"""The processes that train or score together. Alone, each of these functions does the plain thing.

All processes must call them in the same order. `launching` forms the team.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

Item = TypeVar("Item")

_patient: Any = None
"""The process group for waits that can take hours, or None when alone."""


@contextmanager
def process_group(group: Any) -> Iterator[None]:
    global _patient
    earlier, _patient = _patient, group
    try:
        yield
    finally:
        _patient = earlier


def single_process() -> AbstractContextManager[None]:
    """A context for work that each process does by itself."""
    return process_group(None)


def world_size() -> int:
    return 1 if _patient is None else dist.get_world_size()


def rank() -> int:
    return 0 if _patient is None else dist.get_rank()


def batch_rows(batch_size: int) -> range:
    """This process's part of a batch. It is empty if there are more processes than samples."""
    return range(-(-batch_size * rank() // world_size()), -(-batch_size * (rank() + 1) // world_size()))


def local_batch(batch: Sequence[Item]) -> list[Item]:
    """A process with no part takes a sample all the same, which the step gives no weight."""
    return [batch[row] for row in batch_rows(len(batch))] or [batch[0]]


def shard(items: Sequence[Item]) -> Sequence[Item]:
    """Each goes to exactly one process."""
    return items[rank() :: world_size()]


def gather_shards(results: Sequence[Item]) -> list[Item]:
    """From a result for each `shard` item, those of all items in their order."""
    parts = all_gather(results)
    return [parts[at % len(parts)][at // len(parts)] for at in range(sum(map(len, parts)))]


def all_gather(value: Item) -> list[Item]:
    """Every process's."""
    values = [value] * world_size()
    if world_size() > 1:
        _wait_for_all()
        dist.all_gather_object(values, value, _patient)
    return values


def _wait_for_all() -> None:
    """In short spells, since Python sees Ctrl-C only between them."""
    arrival = dist.barrier(_patient, async_op=True)
    while not arrival.is_completed():
        with suppress(RuntimeError):
            arrival.wait(timedelta(seconds=0.2))
    arrival.wait()


def all_reduce_sum(values: Sequence[float]) -> list[float]:
    if world_size() == 1:
        return list(values)
    dist.all_reduce(sums := torch.tensor(values, dtype=torch.float64))
    return sums.tolist()


def run_on_rank0(work: Callable[[], Item]) -> Item:
    """The first process does the work alone, and all get its result. So only it needs the run folder."""
    first, result = rank() == 0, list[Any]([None])
    with single_process():
        result[0] = work() if first else None
    if world_size() > 1:
        dist.broadcast_object_list(result, 0, _patient)
    return result[0]


def run_rank0_first(work: Callable[[], Item]) -> Item:
    """Each process does the work alone, the others once the first has filled the cache."""
    if rank():
        all_gather(None)
    with single_process():
        result = work()
    if not rank():
        all_gather(None)
    return result


def broadcast_buffers(network: nn.Module) -> None:
    """BatchNorm's statistics come from each process's own samples."""
    if world_size() > 1:
        buffers = list(network.buffers())
        for own, first in zip(buffers, run_on_rank0(lambda: [one.cpu() for one in buffers]), strict=True):
            if not torch.equal(own.cpu(), first):  # a constant one may be a view that cannot be written
                own.detach().copy_(first)
