"""Starts a loader's workers, and turns their death or a lack of shared memory into errors that name the remedy."""

import multiprocessing
import pickle
import re
import signal
import sys
import types
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling

from reelwright.io.errors import ReelwrightError
from reelwright.io.machine import is_out_of_memory

_REMEDY = "Lower --workers or --batch-size"
_NO_SHARED_MEMORY = f"ran out of shared memory. {_REMEDY}, or enlarge /dev/shm (docker run --shm-size)."
_ABOUT_SHARED_MEMORY = re.compile(r"shared memory|</torch_")
_NEEDS_GUARD = (
    "ended while it imported your script, which it does because the data uses a class or a function from there. "
    'Put what the script does under `if __name__ == "__main__":`, or use no workers.'
)


def iterate_checked(loader: DataLoader[Any]) -> Iterator[Any]:
    iterator, imports_script = _start_workers(loader)
    # Torch would raise from a signal handler, in the middle of whatever runs then. Without it, it raises below.
    if getattr(iterator, "_worker_pids_set", False):
        signal_handling._remove_worker_pids(id(iterator))  # type: ignore[attr-defined]
        iterator._worker_pids_set = False
    while True:
        try:
            result = next(iterator)
        except StopIteration:
            return
        except (RuntimeError, OSError, EOFError) as error:
            for worker in iterator._workers:
                worker.join(0.2)  # its socket closes before its status is known
            if not (dead := [worker for worker in iterator._workers if worker.exitcode is not None]):
                raise
            for worker in iterator._workers:  # the dead one may hold a lock that they wait for
                worker.kill()
            iterator._shutdown_workers()
            loader._iterator = None
            cause = _NEEDS_GUARD if imports_script and dead[0].exitcode == 1 else _describe_exit(dead[0].exitcode)
            raise ReelwrightError(f"A loader worker (process {dead[0].pid}) {cause}") from error
        yield result


def _start_workers(loader: DataLoader[Any]) -> tuple[Any, bool]:
    """Return the loader's iterator, and whether its workers import the user's script.

    A worker that is not forked would run the script again, with all that no `__main__` guard holds back. So the script
    is hidden from multiprocessing, unless the data cannot be pickled without it.
    """
    script = sys.modules["__main__"]
    # Starting workers would also fix the program's start method, and install torch's handler for SIGCHLD.
    method = multiprocessing.get_start_method(allow_none=True)
    has_handler = signal_handling._SIGCHLD_handler_set
    signal_handling._SIGCHLD_handler_set = True
    try:
        if (loader.multiprocessing_context or multiprocessing).get_start_method() != "fork":
            sys.modules["__main__"] = types.ModuleType("__main__")
        return iter(loader), False
    except pickle.PicklingError:
        sys.modules["__main__"] = script
        return iter(loader), True
    finally:
        sys.modules["__main__"] = script
        signal_handling._SIGCHLD_handler_set = has_handler
        multiprocessing.set_start_method(method, force=True)


def _describe_exit(status: int) -> str:
    name = next((number.name for number in signal.Signals if number == -status), None)
    if name == "SIGBUS":
        return f"died of a bus error, so it most likely {_NO_SHARED_MEMORY}"
    if name == "SIGKILL":
        return f"was killed, which the system does when memory runs out. {_REMEDY}, or add memory, and run it again."
    ending = f"died of {name}" if name else f"ended with status {status}"
    return f"{ending}. Run the same command again, and if it recurs, give --workers 0 to see the cause."


def explain_memory_error(error: Exception) -> ReelwrightError | None:
    if _ABOUT_SHARED_MEMORY.search(str(error)):
        return ReelwrightError(f"A loader worker {_NO_SHARED_MEMORY}")
    if is_out_of_memory(error):
        return ReelwrightError(f"The loader ran out of memory. {_REMEDY}, or add memory.")
    return None
