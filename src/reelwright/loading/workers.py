"""Turns the death of a loader's worker, and a lack of shared memory, into errors that name the remedy."""

import dataclasses
import re
import signal
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling

from reelwright.core.errors import ReelwrightError
from reelwright.core.machine import is_out_of_memory

_LESS = "Lower --workers or --batch-size"
_NO_SHARED_MEMORY = f"ran out of shared memory. {_LESS}, or enlarge /dev/shm (docker run --shm-size)."
_ABOUT_SHARED_MEMORY = re.compile(r"shared memory|</torch_")


def watched(loader: DataLoader[Any]) -> Iterator[Any]:
    running: Any = iter(loader)
    # Torch would raise from a signal handler, in the middle of whatever runs then. Without it, it raises below.
    if getattr(running, "_worker_pids_set", False):
        signal_handling._remove_worker_pids(id(running))  # type: ignore[attr-defined]
        running._worker_pids_set = False
    while True:
        try:
            result = next(running)
        except StopIteration:
            return
        except (RuntimeError, OSError, EOFError) as error:
            for worker in running._workers:
                worker.join(0.2)  # its socket closes before its status is known
            if not (dead := [worker for worker in running._workers if worker.exitcode is not None]):
                raise
            for worker in running._workers:  # the dead one may hold a lock that they wait for
                worker.kill()
            running._shutdown_workers()
            loader._iterator = None
            raise ReelwrightError(f"A loader worker (process {dead[0].pid}) {_cause(dead[0].exitcode)}") from error
        yield result


def _cause(status: int) -> str:
    name = next((number.name for number in signal.Signals if number == -status), None)
    if name == "SIGBUS":
        return f"died of a bus error, so it most likely {_NO_SHARED_MEMORY}"
    if name == "SIGKILL":
        return f"was killed, which the system does when memory runs out. {_LESS}, or add memory, and run it again."
    ending = f"died of {name}" if name else f"ended with status {status}"
    return f"{ending}. Run the same command again, and if it recurs, give --workers 0 to see the cause."


def share(made: object) -> None:
    """Left to the queue's own thread, a failure to do this would lose the batch, and the loader would wait for ever."""
    if isinstance(made, Tensor):
        made.share_memory_()  # type: ignore[no-untyped-call]
    elif isinstance(made, tuple | list):
        for part in made:
            share(part)
    elif dataclasses.is_dataclass(made):
        share([getattr(made, field.name) for field in dataclasses.fields(made)])


def lack_of_memory(error: Exception) -> ReelwrightError | None:
    if _ABOUT_SHARED_MEMORY.search(str(error)):
        return ReelwrightError(f"A loader worker {_NO_SHARED_MEMORY}")
    if is_out_of_memory(error):
        return ReelwrightError(f"The loader ran out of memory. {_LESS}, or add memory.")
    return None
