"""Works on videos in the further processes of `--devices`, each with a GPU or a share of the cores."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import torch

from reelwright.io.errors import ReelwrightError
from reelwright.io.processes import HelperProcess, ProcessFailure
from reelwright.io.progress import redirect_progress
from reelwright.io.ray_cluster import RESUME_ADVICE
from reelwright.tasks.parallel.jobs import VideoJob, WorkFactory
from reelwright.tasks.parallel.layout import Layout
from reelwright.tasks.parallel.sending import deserialise, serialise, start_work
from reelwright.tasks.parallel.threads import Slot, local_slot

if TYPE_CHECKING:
    from reelwright.tasks.trained_model import TrainedModel

_POLL_SECONDS = 0.01
_server: _Server
"""In a further process, this does the work."""


@contextmanager
def other_processes(
    model: TrainedModel[Any], make_work: WorkFactory, jobs: Sequence[VideoJob], layout: Layout, stop: threading.Event
) -> Iterator[list[Slot]]:
    """Yield a slot for each further process. They end with this one, however that ends."""
    call = serialise((model, make_work, jobs, layout))
    with ExitStack() as stack:
        environments = device_environments(model.hardware.device, layout.processes - 1)
        yield [stack.enter_context(closing(_Client(call, one, jobs, stop))).run for one in environments]


def device_environments(device: str, count: int) -> list[dict[str, str]]:
    """Return the variables for each further process. One that sees only its own GPU uses that in every thread."""
    if device != "cuda":
        return [{}] * count
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = named.split(",") if named else list(map(str, range(torch.cuda.device_count())))
    del gpus[torch.cuda.current_device()]
    return [{"CUDA_VISIBLE_DEVICES": gpu.strip()} for gpu in gpus[:count]]


class _Client:
    """Lets several threads have one process work on a video each. It answers one call at a time, so they poll."""

    def __init__(
        self, call: bytes, environment: dict[str, str], jobs: Sequence[VideoJob], stop: threading.Event
    ) -> None:
        self._unsent: bytes | None = call
        self._helper = HelperProcess(environment)
        self._lock = threading.Lock()
        self._jobs = jobs
        self._stop = stop

    def run(self, place: int) -> Iterator[Any]:
        with self._lock:
            if call := self._unsent:
                self._unsent = None
                self._ask(place, _load, call)
        while True:
            with self._lock:
                results, finished = self._ask(place, _poll, place, self._stop.is_set())
            yield from results
            if finished:
                return
            time.sleep(_POLL_SECONDS)

    def _ask(self, place: int, function: Any, *arguments: object) -> Any:
        self._helper.submit(function, *arguments)
        answer = ProcessFailure("has ended") if self._helper.killed else self._helper.result()
        if isinstance(answer, ProcessFailure):
            raise ReelwrightError(
                f"The process that had {self._jobs[place].name} {answer.cause}. If memory ran out, give fewer "
                f"--devices. {RESUME_ADVICE}"
            )
        return answer

    def close(self) -> None:
        self._helper.kill()


class _Server:
    def __init__(self, model: Any, make_work: WorkFactory, jobs: Sequence[VideoJob], layout: Layout) -> None:
        device = model.hardware.device
        self._stop = threading.Event()
        work = start_work(model, make_work, device, layout.threads)
        self._slot = local_slot(work, jobs, self._stop, device, layout.cores)
        self._pool = ThreadPoolExecutor(layout.videos)
        self._running: dict[int, tuple[deque[Any], Future[None]]] = {}
        self._for_good = ExitStack()
        self._for_good.enter_context(redirect_progress(lambda share: None))

    def poll(self, place: int, stop: bool) -> tuple[list[Any], bool]:
        """Start the job if it is new. Return its results since the last call, and whether they are the last."""
        if stop:
            self._stop.set()
        if place not in self._running:
            waiting: deque[Any] = deque()
            self._running[place] = waiting, self._pool.submit(waiting.extend, self._slot(place))
        waiting, call = self._running[place]
        if finished := call.done():
            del self._running[place]
            call.result()
        return [waiting.popleft() for _ in range(len(waiting))], finished


def _load(call: bytes) -> None:
    global _server
    _server = _Server(*deserialise(call))


def _poll(place: int, stop: bool) -> tuple[list[Any], bool]:
    return _server.poll(place, stop)
