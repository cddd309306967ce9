"""Runs calls in helper processes, so that a decoder that crashes or hangs costs one file and is named.

The standard pools fall short here. A crash breaks the whole pool without saying which job caused it, a single job
cannot be stopped, and spawning imports the user's script again, which fails unless it guards `__main__`.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar, cast

from reelwright.io.errors import ReelwrightError

Job = TypeVar("Job")
Result = TypeVar("Result")

_ENTRY_POINT = "import sys; sys.path[:] = sys.argv[1:]; from reelwright.io.processes import serve; serve()"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_JOBS_AHEAD = 8
_reply_pipe: IO[bytes] | None = None
_reply_lock = threading.Lock()
_last_heartbeat = 0.0
_is_in_background = False
_NICENESS = 5


@dataclass(frozen=True)
class ProcessFailure:
    """Stands for the result of a job whose process died or timed out."""

    cause: str


def heartbeat() -> None:
    """Show that a long job is alive. Outside a helper process this does nothing."""
    global _last_heartbeat
    if _reply_pipe is not None and time.monotonic() - _last_heartbeat > 0.2:
        _last_heartbeat = time.monotonic()
        _reply("heartbeat", None)


def run_in_background() -> None:
    """Let this helper process, and those that it starts, give way to other programs."""
    global _is_in_background
    _is_in_background = True
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    # Linux shares the cores among sessions first, and weighs a process only within its own.
    with suppress(OSError), open("/proc/self/autogroup", "w", encoding="ascii") as session:
        session.write(str(_NICENESS))


def map_in_processes(
    function: Callable[[Job], Result], jobs: Iterable[Job], processes: int, silence_seconds: float
) -> Generator[Result | ProcessFailure, None, None]:
    """Yield `function(job)` for each job in order. The function must be importable."""
    helpers_by_thread: dict[int, HelperProcess] = {}
    lock = threading.Lock()
    stopped = False

    def run(job: Job) -> Any:
        with lock:
            if stopped:
                return ProcessFailure("was stopped")
            helper = helpers_by_thread.get(threading.get_ident())
            if helper is None or helper.killed:
                helper = helpers_by_thread[threading.get_ident()] = HelperProcess(_ONE_THREAD)
        helper.submit(function, job)
        return helper.result(silence_seconds)

    try:
        yield from prefetch_map(run, jobs, processes, processes * _JOBS_AHEAD, wait=False)
    finally:
        with lock:
            stopped = True
        for helper in helpers_by_thread.values():
            helper.kill()


def prefetch_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int, ahead: int = 2, wait: bool = True
) -> Generator[Result, None, None]:
    """Yield `function(job)` in order, from threads that work a bounded number of jobs ahead."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=wait, cancel_futures=True)


class HelperProcess:
    """A new Python process that runs the calls that it is sent, one at a time."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _ENTRY_POINT, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
            # Either way Ctrl-C is for the parent, which then stops its helpers.
            start_new_session=not _is_in_background,
            process_group=0 if _is_in_background and os.name == "posix" else None,
        )
        self._calls = cast(IO[bytes], self._process.stdin)
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.killed = False
        threading.Thread(target=self._read_replies, daemon=True).start()

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def submit(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(OSError, ValueError):  # `result` reports a dead process
            pickle.dump((function, arguments), self._calls)
            self._calls.flush()

    def result(self, timeout_seconds: float | None = None) -> Any:
        """Return the call's result, or a `ProcessFailure` if the process dies. A heartbeat restarts the timeout."""
        while True:
            try:
                kind, value = self._replies.get(timeout=timeout_seconds)
            except queue.Empty:
                self.kill()
                return ProcessFailure(f"gave no frame for {timeout_seconds:g} seconds")
            if kind == "result":
                return value
            if kind == "error":
                raise value
            if kind == "ended":
                self.kill()
                return ProcessFailure(f"crashed with exit status {self.exit_status}")

    def kill(self) -> None:
        """Kill the process and those that it started, such as loader workers."""
        if not self.killed:
            self.killed = True
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL) if os.name == "posix" else self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._calls.close()

    def _read_replies(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(("ended", None))


def _reply(kind: str, value: Any) -> None:
    assert _reply_pipe is not None
    try:
        with _reply_lock:  # any thread may send a heartbeat
            pickle.dump((kind, value), _reply_pipe)
            _reply_pipe.flush()
    except OSError:  # the parent is gone
        os._exit(1)


def serve() -> None:
    """Run the helper's main loop, until the parent closes the pipe or dies."""
    global _reply_pipe
    _reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not land among the replies
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # and not after the threads that a call left working
        try:
            _reply("result", function(*arguments))
        except ReelwrightError as error:
            _reply("error", error)
        except Exception:
            _reply("error", RuntimeError(f"A helper process failed:\n{traceback.format_exc()}"))
