"""The command line in processes of its own."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
PROGRAM = str(Path(sys.executable).with_name("reelwright"))
PATIENCE = 180
"""Seconds after which a command counts as hung."""


class Command:
    def __init__(self, *arguments, launcher=(), cwd=None, before=None, **environment):
        self._out, self._err = (tempfile.TemporaryFile("a+") for _ in range(2))  # noqa: SIM115
        self._mark = f"{os.getpid()}-{id(self)}-{time.time()}"
        environment |= {"TEST_COMMAND": self._mark, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
        self.process = subprocess.Popen(
            [*map(str, (*launcher, PROGRAM, *arguments))],
            stdout=self._out,
            stderr=self._err,
            cwd=cwd,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            start_new_session=True,
            preexec_fn=before,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        self._out.close(), self._err.close()

    @property
    def out(self):
        return os.pread(self._out.fileno(), 2**20, 0).decode()

    @property
    def err(self):
        return os.pread(self._err.fileno(), 2**20, 0).decode()

    def status(self):
        return self.process.wait(PATIENCE)

    def processes(self, holding=""):
        """All that it started, wherever they have gone since, and itself. `holding` is a setting of theirs."""
        wanted, found = {f"TEST_COMMAND={self._mark}".encode(), holding.encode()}, []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if wanted <= set(file.read_bytes().split(b"\0")):
                    found.append(int(file.parent.name))
        return sorted(found)

    def wait_until(self, condition):
        assert happens(lambda: condition() or self.process.poll() is not None), self.err
        assert self.process.poll() is None, self.err

    def leaves_no_process(self):
        return happens(lambda: not self.processes(), 30)


def happens(condition, seconds=PATIENCE):
    end = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < end:
        time.sleep(0.002)
    return found


def finished(*arguments, **how):
    with Command(*arguments, **how) as command:
        assert command.status() == 0, command.err
        return command.out, command.err


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
