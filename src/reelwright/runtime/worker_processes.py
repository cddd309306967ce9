"""The further processes of `--devices`. They end with the first one, however that ends.

Fabric's own launchers run the user's whole script again, or need a `__main__` guard and leave the caller's module
untrained. Here the caller is the first process, and the others are handed only the call.
"""

import _thread
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import cloudpickle
import torch

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.interrupts import immediate_interrupts
from reelwright.io.machine import take_over_process
from reelwright.runtime.hardware import take_own_gpu

_START = "import sys; sys.path[:] = sys.argv[1:]; from reelwright.runtime.worker_processes import serve; serve()"
_READY = b"ready\n"
_GRACE_SECONDS = 10.0


def companion_environment(rank: int, devices: int) -> dict[str, str]:
    """As torchrun would set it. They talk over loopback alone."""
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": devices, "LOCAL_WORLD_SIZE": devices}
    loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    interface = {"GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", loopback)} if loopback else {}
    return {name: str(number) for name, number in numbers.items()} | interface


def packed_call(work: Callable[[], object]) -> bytes:
    """Through torch, so that the receiver can choose where the tensors go."""
    torch.save(work, buffer := io.BytesIO(), cloudpickle, pickle.HIGHEST_PROTOCOL)
    return buffer.getvalue()


def unpacked_call(call: bytes) -> Callable[[], object]:
    """What was on the first process's GPU goes to this one's own. The bytes come from that process, through a pipe."""

    def placed(storage: torch.UntypedStorage, location: str) -> object:
        if not location.startswith("cuda"):
            return None
        take_own_gpu()
        return storage.cuda()

    work: Callable[[], object] = torch.load(io.BytesIO(call), placed, weights_only=False)  # type: ignore[arg-type]
    return work


class Companions:
    def __init__(self, work: Callable[[], object], devices: int) -> None:
        try:
            call = packed_call(work)
        except Exception as error:  # whatever a user's object raises
            raise UsageError(
                f"The data, module or loss cannot be sent to other processes ({error}). Pack the data first, or start "
                "your script with torchrun in place of devices=."
            ) from error
        self._closed, self.interrupted_us = threading.Event(), False
        self._processes = [
            subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ
                | companion_environment(rank, devices)
                | {"OMP_NUM_THREADS": str(torch.get_num_threads())},
                start_new_session=True,  # Ctrl-C is for the first process, which tells the others
            )
            for rank in range(1, devices)
        ]
        try:
            self._hand_over(call)
        except BaseException:
            self.close()
            raise
        if threading.current_thread() is threading.main_thread():
            threading.Thread(target=self._watch, daemon=True).start()

    def _hand_over(self, call: bytes) -> None:
        for process in self._processes:
            assert process.stdin is not None
            with suppress(OSError):
                pickle.dump(call, process.stdin)
                process.stdin.flush()
        for rank, process in enumerate(self._processes, 1):
            assert process.stdout is not None
            if (answer := process.stdout.readline()) != _READY:
                cause = answer.decode(errors="replace").strip() or self.first_death()
                raise ReelwrightError(
                    f"Process {rank} could not start ({cause}). Give fewer --devices, or use torchrun."
                )

    def _watch(self) -> None:
        """The first process notices a death at its next exchange, but it may be packing for hours before that."""
        while not self._closed.wait(0.5):
            if any(process.poll() for process in self._processes) and not self._closed.wait(_GRACE_SECONDS):
                self.interrupted_us = True
                _thread.interrupt_main()

    def first_death(self) -> str | None:
        for _ in range(20):  # its connections close a moment before it has ended
            ended = [(status, rank) for rank, one in enumerate(self._processes, 1) if (status := one.poll())]
            if ended:
                status, rank = min(ended)  # one that was killed is the cause of those that then gave up
                return f"Process {rank} " + (
                    f"was killed by signal {-status}" if status < 0 else f"ended with {status}"
                )
            time.sleep(0.1)
        return None

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        for process in self._processes:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()  # with its loaders
            with suppress(OSError), process:
                pass


def serve() -> None:
    call, answers = pickle.load(sys.stdin.buffer), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    take_over_process()
    threading.Thread(target=_end_with_the_first, daemon=True).start()
    try:
        work = unpacked_call(call)
    except Exception as error:
        answers.write(f"{error!r}\n".encode())
        os._exit(1)
    answers.write(_READY)
    try:
        with immediate_interrupts():
            work()
    except BaseException:  # the first process tells the cause
        os._exit(1)
    os._exit(0)


def _end_with_the_first() -> None:
    os.read(0, 1)
    os._exit(1)
