"""Notices that another process has failed, while this one may be waiting for it inside NCCL.

Gloo raises as soon as a peer's connection closes. NCCL goes on waiting on the GPU, where Python cannot interrupt it,
until its timeout ends the process with no cause. So a thread keeps asking the others over gloo.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist

_INTERVAL_SECONDS = 1.0
_GRACE_SECONDS = 10.0


class _State(IntEnum):
    WORKING = 0
    DONE = 1
    FAILED = 2


@contextmanager
def watchdog(group: Any, abort: Callable[[], None]) -> Iterator[None]:
    """Call `abort` from a thread if another process fails or dies, and the block does not then end by itself.

    `group` is a gloo group that nothing else uses. The block must end with a collective of all ranks.
    """
    state = _State.WORKING
    ended = threading.Event()

    def watch() -> None:
        with suppress(RuntimeError):  # a connection has closed
            worst = _State.WORKING
            while worst == _State.WORKING:
                ended.wait(_INTERVAL_SECONDS)
                states = torch.tensor([state.value])
                dist.all_reduce(states, dist.ReduceOp.MAX, group)
                worst = _State(int(states))
            if worst == _State.DONE:
                return
        if not ended.wait(_GRACE_SECONDS):
            abort()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
        state = _State.DONE
    except BaseException:
        state = _State.FAILED
        raise
    finally:
        ended.set()
        thread.join(_GRACE_SECONDS)
