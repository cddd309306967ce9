"""Runs several generators at once, and joins what they yield in order."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

Job = TypeVar("Job")
Item = TypeVar("Item")

_SPARE_JOBS = 2
"""With more jobs than threads under way, a long one does not leave the other threads idle."""


@dataclass(frozen=True)
class _End:
    error: BaseException | None = None


def chain_in_threads(
    worker: Callable[[], AbstractContextManager[Callable[[Job], Iterable[Item]]]],
    jobs: Iterable[Job],
    threads: int,
    items_ahead: int,
) -> Generator[Item, None, None]:
    """Yield the items of each job in turn, and raise a job's error in its place.

    Each thread enters `worker()` once, for the function that does its jobs. A job waits while `items_ahead` of its
    items do. The threads are daemons, as a pool's would keep a program that abandons this generator from ending.
    """
    waiting: queue.SimpleQueue[tuple[Job, queue.Queue[Any]] | None] = queue.SimpleQueue()
    stop = threading.Event()

    def work() -> None:
        with ExitStack() as resources:
            run = None
            while (task := waiting.get()) and not stop.is_set():
                job, output = task
                try:
                    run = run or resources.enter_context(worker())
                    for item in run(job):
                        output.put(item)
                        if stop.is_set():
                            return
                    output.put(_End())
                except BaseException as error:  # raised again in the thread that waits
                    output.put(_End(error))
                    return

    outputs: deque[queue.Queue[Any]] = deque()
    started: list[threading.Thread] = []

    def first_output() -> Generator[Item, None, None]:
        while not isinstance(item := outputs[0].get(), _End):
            yield item
        if item.error:
            raise item.error
        outputs.popleft()

    try:
        for job in jobs:
            outputs.append(queue.Queue(max(2, items_ahead)))
            waiting.put((job, outputs[-1]))
            if len(started) < threads:
                started.append(threading.Thread(target=work, daemon=True))
                started[-1].start()
            if len(outputs) >= threads + _SPARE_JOBS:
                yield from first_output()
        while outputs:
            yield from first_output()
    finally:
        stop.set()
        for output in outputs:
            with suppress(queue.Empty):
                while True:
                    output.get_nowait()
        for _ in started:
            waiting.put(None)
        for thread in started:
            if thread is not threading.current_thread():  # the garbage collector may close this anywhere
                thread.join(1)
