"""Works on videos on a Ray cluster, a video to a task.

The model travels to the nodes and the results come back, so the nodes need to see only the videos.
"""

from __future__ import annotations

import sys
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from reelwright.config.types import Device
from reelwright.io.machine import sharing_cores
from reelwright.io.ray_cluster import RETRIES, DriverEnvironment, connect_to_ray, cores_per_node, node_access_error
from reelwright.tasks.parallel.jobs import VideoJob, Work, WorkFactory, is_error, run_job
from reelwright.tasks.parallel.sending import deserialise, serialise, start_work
from reelwright.tasks.parallel.threads import Slot

if TYPE_CHECKING:
    from reelwright.tasks.trained_model import TrainedModel

_TASKS_AHEAD_PER_WORKER = 8
_WORKERS_ON_A_GPU = 4
_POLL_SECONDS = 0.5
_loaded: dict[str, Work] = {}
"""In a worker, this holds the latest command's work, so that the model is loaded once."""


def map_on_cluster(
    model: TrainedModel[Any],
    make_work: WorkFactory,
    jobs: Sequence[VideoJob],
    places: Sequence[int],
    address: str,
    stop: threading.Event,
    finish: Callable[[int, Sequence[Any]], None],
    here: Slot,
) -> Generator[Iterator[Any], None, None]:
    """Yield the results of the jobs at these places in order. `finish` gets each good one as soon as it is done.

    A video that fails on a node is tried again `here`, as a node's fault would otherwise cost a good video.
    """
    stdout = sys.stdout
    running: dict[Any, int] = {}
    done: dict[int, list[Any] | None] = {}
    with connect_to_ray(address, len(places)) as ray:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        task = ray.remote(max_retries=RETRIES, num_gpus=1 / _WORKERS_ON_A_GPU if gpus else 0, max_calls=0)(_run_video)
        # Inside a list, Ray hands over the reference and does not fetch the model for every task.
        shared = uuid.uuid4().hex, [ray.put(serialise((model, make_work)))], "cuda" if gpus else "cpu"
        environment = DriverEnvironment.current()
        sent = 0
        try:
            for number, place in enumerate(places):
                workers = gpus * _WORKERS_ON_A_GPU or max(1, sum(cores_per_node(ray)))  # nodes come and go
                for later in places[sent : number + _TASKS_AHEAD_PER_WORKER * workers]:
                    running[task.remote(serialise(jobs[later]), jobs[later].version(), environment, *shared)] = later
                    sent += 1
                while place not in done and not stop.is_set():
                    for ready in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                        finished = running.pop(ready)
                        results = ray.get(ready)
                        done[finished] = None if any(map(is_error, results)) else results
                        if done[finished] is not None:
                            finish(finished, results)
                results = done.pop(place, [])
                with redirect_stdout(stdout):  # which the connection has taken from Ray's reports
                    yield here(place) if results is None else iter(results)
        finally:
            for reference in running:
                with suppress(Exception):  # the cluster may be gone
                    ray.cancel(reference, force=True)


def _run_video(
    sent: bytes, version: str | None, environment: DriverEnvironment, command: str, call: list[Any], device: Device
) -> list[Any]:
    import ray

    with environment.entered():
        if command not in _loaded:
            _loaded.clear()
            model, make_work = deserialise(ray.get(call[0]))
            _loaded[command] = start_work(model, make_work, device, 1)
        job = deserialise(sent)
        if job.version() != version:
            raise node_access_error(f"{job.name}: is missing there, or has another size or date")
        with sharing_cores(1):  # which is what Ray gave this task
            return list(run_job(_loaded[command], job, threading.Event()))
