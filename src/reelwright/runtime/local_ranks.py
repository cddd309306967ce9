"""Runs ranks 1 and up of `--devices` in helper processes. The caller is rank 0, so its module is trained in place.

Each library's launcher breaks a promise of docs/scaling.md. Those of torch.multiprocessing and Fabric run the user's
script again. That of torch.distributed.elastic keeps its handlers for SIGINT and SIGTERM after it has closed. A busy
worker of loky outlives a parent that is killed.
"""

import _thread
import io
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable

import cloudpickle
import torch

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.interrupts import immediate_interrupts
from reelwright.io.machine import take_over_process
from reelwright.io.processes import HelperProcess, ProcessFailure, prefetch_map
from reelwright.runtime.hardware import take_own_gpu

_GRACE_SECONDS = 10.0
_work: Callable[[], object]
"""In a helper process, this is the call that it was sent."""


def rank_environment(rank: int, devices: int) -> dict[str, str]:
    """Return the variables that torchrun would set, and keep gloo to the loopback interface."""
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": devices, "LOCAL_WORLD_SIZE": devices}
    loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    interface = {"GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", loopback)} if loopback else {}
    return {name: str(number) for name, number in numbers.items()} | interface


def pickle_with_tensors(value: object, subject: str, remedy: str) -> bytes:
    """Pickle through torch, so that the receiver can choose where the tensors go."""
    buffer = io.BytesIO()
    try:
        torch.save(value, buffer, cloudpickle, pickle.HIGHEST_PROTOCOL)
    except Exception as error:  # whatever a user's object raises
        raise UsageError(f"{subject} cannot be sent to other processes ({error}). {remedy}") from error
    return buffer.getvalue()


def serialise_call(work: Callable[[], object]) -> bytes:
    remedy = "Pack the data first, or start your script with torchrun in place of devices=."
    return pickle_with_tensors(work, "The data, module or loss", remedy)


def deserialise_call(call: bytes) -> Callable[[], object]:
    """Unpickle what rank 0 sent through a pipe. Tensors that were on its GPU go to this rank's GPU."""

    def map_location(storage: torch.UntypedStorage, location: str) -> object:
        if not location.startswith("cuda"):
            return None
        take_own_gpu()
        return storage.cuda()

    return torch.load(io.BytesIO(call), map_location, weights_only=False)  # type: ignore[arg-type]


class LocalRanks:
    """The processes of the other ranks. They end with rank 0, however that ends."""

    def __init__(self, work: Callable[[], object], devices: int) -> None:
        call = serialise_call(work)
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        self._closed = threading.Event()
        self.interrupted_main = False
        self._helpers = {rank: HelperProcess(rank_environment(rank, devices) | threads) for rank in range(1, devices)}
        try:
            self._start(call)
        except BaseException:
            self.close()
            raise
        if threading.current_thread() is threading.main_thread():
            threading.Thread(target=self._watch, daemon=True).start()

    def _start(self, call: bytes) -> None:
        # A helper imports torch before it reads the rest of a large call, so each is sent its own from a thread.
        count = len(self._helpers)
        list(prefetch_map(lambda helper: helper.submit(_load_work, call), self._helpers.values(), count, count, False))
        for rank, helper in self._helpers.items():
            if failure := helper.result():
                raise ReelwrightError(
                    f"Process {rank} could not start ({failure.cause}). Give fewer --devices, or use torchrun."
                )
            helper.submit(_run_work)

    def _watch(self) -> None:
        """Interrupt rank 0 when a rank dies. It would notice at its next collective, but may first pack for hours."""
        while not self._closed.wait(0.5):
            if self._failures() and not self._closed.wait(_GRACE_SECONDS):
                self.interrupted_main = True
                _thread.interrupt_main()

    def _failures(self) -> list[tuple[int, int]]:
        return [(status, rank) for rank, helper in self._helpers.items() if (status := helper.exit_status)]

    def describe_failure(self) -> str | None:
        for _ in range(20):  # a process's connections close a moment before it has ended
            if failures := self._failures():
                status, rank = min(failures)  # one that was killed is the cause of those that then gave up
                ending = f"was killed by signal {-status}" if status < 0 else f"ended with {status}"
                return f"Process {rank} {ending}"
            time.sleep(0.1)
        return None

    def close(self) -> None:
        self._closed.set()
        for helper in self._helpers.values():
            helper.kill()


def _load_work(call: bytes) -> ProcessFailure | None:
    global _work
    take_over_process()
    try:
        _work = deserialise_call(call)
    except Exception as error:
        return ProcessFailure(repr(error))
    return None


def _run_work() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        with immediate_interrupts():
            _work()
    except BaseException:  # rank 0 reports the cause
        os._exit(1)
    os._exit(0)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
