"""Runs jobs in helper processes, so that a decoder that crashes or hangs costs one file and is named.

The standard pools fall short here. A crash breaks the whole pool without saying which job caused it, a single job
cannot be stopped, and spawning imports the user's script again, which fails unless it guards `__main__`.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from reelwright.io.errors import ReelwrightError

Job = TypeVar("Job")
Result = TypeVar("Result")

_START = "import sys; sys.path[:] = sys.argv[1:]; from reelwright.io.processes import serve; serve()"
_JOBS_AHEAD = 8
_replies: IO[bytes] | None = None
_last_beat = 0.0


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a job whose process died or fell silent."""

    cause: str


def heartbeat() -> None:
    """Called by a long job to show that it is alive. Does nothing outside a helper process."""
    global _last_beat
    if _replies is not None and time.monotonic() - _last_beat > 0.2:
        _last_beat = time.monotonic()
        _reply("beat", None)


def map_in_processes(
    function: Callable[[Job], Result], jobs: Iterable[Job], processes: int, silence_seconds: float
) -> Generator[Result | Lost, None, None]:
    """Yield `function(job)` for each job in order. The function must be importable."""
    helpers = [_Helper() for _ in range(processes)]
    idle: queue.SimpleQueue[_Helper] = queue.SimpleQueue()
    for helper in helpers:
        idle.put(helper)

    def run(job: Job) -> Any:
        helper = idle.get()
        try:
            return helper.call(function, job, silence_seconds)
        finally:
            idle.put(helper)

    try:
        yield from map_ahead(run, jobs, processes, processes * _JOBS_AHEAD, wait=False)
    finally:
        for helper in helpers:
            helper.retire()


def map_ahead(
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


class _Helper:
    """One process, started when it is first needed and again after it was lost."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._lock, self._retired = threading.Lock(), False

    def call(self, function: Callable[[Any], Any], job: Any, silence_seconds: float) -> Any:
        with self._lock:
            if self._retired:
                return Lost("was stopped")
            process = self._process or self._start()
        assert process.stdin is not None
        with suppress(OSError, ValueError):  # a dead process is reported through the inbox
            pickle.dump((function, job), process.stdin)
            process.stdin.flush()
        while True:
            try:
                kind, value = self._inbox.get(timeout=silence_seconds)
            except queue.Empty:
                self._stop()
                return Lost(f"gave no frame for {silence_seconds:g} seconds")
            if kind == "result":
                return value
            if kind == "error":
                raise value
            if kind == "ended":
                self._stop()
                return Lost(f"crashed with exit status {process.returncode}")

    def retire(self) -> None:
        with self._lock:
            self._retired = True
        self._stop()

    def _start(self) -> subprocess.Popen[bytes]:
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | one_thread,
            start_new_session=True,  # Ctrl-C is for the parent, which then stops its helpers
        )
        self._inbox = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(self._process.stdout, self._inbox), daemon=True).start()
        return self._process

    def _stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process is not None and process.stdin is not None:
                process.kill()
                process.wait()
                with suppress(OSError):
                    process.stdin.close()


def _forward(pipe: IO[bytes], inbox: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(pipe))
    inbox.put(("ended", None))


def _reply(kind: str, value: Any) -> None:
    assert _replies is not None
    try:
        pickle.dump((kind, value), _replies)
        _replies.flush()
    except OSError:  # the parent is gone
        os._exit(1)


def serve() -> None:
    """The helper's main loop. It ends when the parent closes the pipe, or dies."""
    global _replies
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not land among the replies
    while True:
        try:
            function, job = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            _reply("result", function(job))
        except ReelwrightError as error:
            _reply("error", error)
        except Exception:
            _reply("error", RuntimeError(f"A helper process failed:\n{traceback.format_exc()}"))
