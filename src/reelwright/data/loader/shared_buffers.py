"""Hands a worker's batches over in shared memory that is used again, since fresh pages cost as much as decoding.

A worker lends a buffer with each large tensor. The buffer's first byte says whether it is lent, and the receiving
process clears it once the last view of that tensor is gone. So a batch that is kept is never written to again: the
worker takes another buffer, and in time forgets the kept one.
"""

import dataclasses
import math
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reelwright.media.conversion import Pixels

BATCHES_KEPT = 4
"""A worker has two batches on their way, while the consumer holds one and receives the next."""

_HEADER_BYTES = 64  # one byte is used, and the rest keep the tensor aligned
_FREE = 0
_LENT = 1
_MAX_PICKLED_BYTES = 2**15
"""Passing a file descriptor takes longer than sending a tensor of this size through the pipe."""

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


class _Parcel:
    """Becomes a tensor when it is unpickled."""

    def __init__(self, rebuild: Callable[..., Tensor], memory: Tensor | Pixels, like: Tensor) -> None:
        self._call = rebuild, (memory, like.dtype, tuple(like.shape), like.stride())

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _from_bytes(memory: Pixels, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    return torch.from_numpy(memory).view(dtype).as_strided(shape, strides)


def _borrow(buffer: Tensor, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    whole = buffer.numpy()
    memory = whole[_HEADER_BYTES:]  # the tensor's storage holds this array, and every view holds the storage
    weakref.finalize(memory, _give_back, whole, _forks).atexit = False
    return _from_bytes(memory, dtype, shape, strides)


def _give_back(buffer: Pixels, forks_before: int) -> None:
    if _forks == forks_before:  # or the other side of a fork may still be reading it
        buffer[0] = _FREE


class BufferPool:
    """Holds one worker's buffers, the least recently lent first."""

    def __init__(self, batches_kept: int) -> None:
        self._batches_kept = batches_kept
        self._buffers: list[Tensor] = []
        self._unsent: list[Tensor] = []

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return a tensor for part of the next batch, which `send` then need not copy."""
        self._unsent.append(buffer := self._take(math.prod(shape) * dtype.itemsize))
        return buffer[_HEADER_BYTES:].view(dtype).view(tuple(shape))

    def send(self, batch: Any) -> Any:
        """Return what unpickles as this batch.

        The memory is taken now. A failure in the queue's own thread would lose the batch, and hang the loader.
        """
        lent: list[Tensor] = []
        sent = _map_tensors(batch, lambda tensor: self._wrap(tensor, lent))
        self._unsent.clear()
        del self._buffers[: max(0, len(self._buffers) - self._batches_kept * len(lent))]
        return sent

    def _take(self, nbytes: int) -> Tensor:
        size = _HEADER_BYTES + nbytes
        for place, buffer in enumerate(self._buffers):
            if len(buffer) == size and buffer[0] == _FREE:
                del self._buffers[place]
                break
        else:
            storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
            buffer = torch.empty(0, dtype=torch.uint8).set_(storage)
        buffer[0] = _LENT
        self._buffers.append(buffer)
        return buffer

    def _wrap(self, tensor: Tensor, lent: list[Tensor]) -> Tensor | _Parcel:
        if type(tensor) is not Tensor or tensor.requires_grad or tensor.layout != torch.strided or not tensor.numel():
            return tensor.share_memory_()  # type: ignore[no-untyped-call, no-any-return]
        for place, buffer in enumerate(self._unsent):
            if tensor.data_ptr() == buffer.data_ptr() + _HEADER_BYTES:
                lent.append(self._unsent.pop(place))  # each is lent once, as the first return frees it
                return _Parcel(_borrow, buffer, tensor)
        if tensor.is_shared():  # torch's own batching put it there
            return tensor
        strides = torch.empty_like(tensor, device="meta").stride()
        if tensor.nbytes <= _MAX_PICKLED_BYTES:
            memory = np.empty(tensor.nbytes, np.uint8)
            return _Parcel(_from_bytes, memory, _from_bytes(memory, tensor.dtype, tensor.shape, strides).copy_(tensor))
        lent.append(buffer := self._take(tensor.nbytes))
        target = buffer[_HEADER_BYTES:].view(tensor.dtype).as_strided(tensor.shape, strides)
        return _Parcel(_borrow, buffer, target.copy_(tensor))


def _map_tensors(batch: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(batch, Tensor):
        return function(batch)
    if type(batch) in (tuple, list):
        return type(batch)(_map_tensors(part, function) for part in batch)
    if isinstance(batch, tuple) and hasattr(batch, "_make"):
        return batch._make(_map_tensors(part, function) for part in batch)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return dataclasses.replace(batch, **{name: _map_tensors(part, function) for name, part in vars(batch).items()})
    return batch
