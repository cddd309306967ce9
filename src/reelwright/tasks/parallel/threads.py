"""Works on several videos at once in threads, and gives their results in order."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import torch

from reelwright.io.machine import sharing_cores
from reelwright.tasks.parallel.jobs import VideoJob, Work, run_job

Slot = Callable[[int], Iterator[Any]]
"""Yields the results of the job at a place. It is called for one job at a time."""

_JOBS_AHEAD_PER_SLOT = 16
"""Results wait in memory for their turn, so a long video lets only this many others pass it."""
_END = object()


def local_slot(work: Work, jobs: Sequence[VideoJob], stop: threading.Event, device: str, cores: int | None) -> Slot:
    """Return a slot in this process. All the jobs that are under way divide the `cores`, if those are given."""
    gpu = torch.cuda.current_device() if device == "cuda" else None

    def run(place: int) -> Iterator[Any]:
        if gpu is not None:  # a thread does not inherit it
            torch.cuda.set_device(gpu)
        with sharing_cores(cores) if cores else nullcontext():
            yield from run_job(work, jobs[place], stop)

    return run


def map_in_slots(
    slots: Sequence[Slot], places: Iterable[int], stop: threading.Event
) -> Generator[Iterator[Any], None, None]:
    """Yield an iterator over each job's results. Closing this early sets `stop`, and waits for the threads."""
    free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
    for slot in slots:
        free.put(slot)

    def run(place: int, results: queue.SimpleQueue[Any]) -> None:
        slot = free.get()
        try:
            for result in () if stop.is_set() else slot(place):
                results.put(result)
        finally:
            free.put(slot)
            results.put(_END)

    pending: deque[Iterator[Any]] = deque()
    pool = ThreadPoolExecutor(len(slots))
    try:
        for place in places:
            results: queue.SimpleQueue[Any] = queue.SimpleQueue()
            pending.append(_as_they_come(results, pool.submit(run, place, results)))
            if len(pending) > _JOBS_AHEAD_PER_SLOT * len(slots):
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _as_they_come(results: queue.SimpleQueue[Any], call: Future[None]) -> Iterator[Any]:
    while (result := results.get()) is not _END:
        yield result
    call.result()
