"""Encodes videos on a Ray cluster, a shard's worth to a task.

The tasks send their tracks back, and this process writes them in the data's order, as it does on one machine. So the
pack is the same byte for byte, and the nodes need to see only the sources.
"""

import math
import socket
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from reelwright.data.packs import shards
from reelwright.data.packs.jobs import JobResult, encode_locally, track_key
from reelwright.data.packs.tracks import Job, Track
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import warn
from reelwright.io.ray_cluster import RETRIES, DriverEnvironment, connect_to_ray, cores_per_node, node_access_error

_TASKS_PER_SLOT = 2
"""This counts tasks that run or wait for their turn to be written, and so bounds what Ray's object store holds."""


@dataclass
class _Task:
    jobs: Sequence[Job]
    count: Any = None
    """Ray's reference to the number of jobs that fitted into one shard. It is small, so it is fetched early."""
    results: Any = None
    finished: bool = False


def encode_on_ray(jobs: Sequence[Job], address: str, videos_per_shard: int) -> Generator[JobResult, None, None]:
    """Yield one result for each job, in order."""
    tasks = _make_tasks(jobs, videos_per_shard)
    with connect_to_ray(address, len(tasks)) as ray:
        try:
            yield from _run(ray, tasks)
        finally:
            for task in tasks:
                if task.count is not None and not task.finished:
                    with suppress(Exception):  # the cluster may be gone
                        ray.cancel(task.count, force=True)


def _make_tasks(jobs: Sequence[Job], videos_per_task: int) -> list[_Task]:
    tasks = []
    start = 0
    videos = 0
    for end, job in enumerate(jobs, 1):
        videos += len(job.keys)
        if videos >= videos_per_task or end == len(jobs):
            tasks.append(_Task(jobs[start:end]))
            start = end
            videos = 0
    return tasks


def _run(ray: Any, tasks: list[_Task]) -> Iterator[JobResult]:
    remote = ray.remote(num_returns=2, max_retries=RETRIES)(_encode_shard)
    planned = len(tasks)
    environment = DriverEnvironment.current()
    while tasks:
        cores = cores_per_node(ray) or [1]  # nodes come and go
        # With fewer shards than cores, a task reads several videos at a time.
        processes = max(1, min(sum(cores) // planned, min(cores)))
        for task in tasks[: _TASKS_PER_SLOT * math.ceil(sum(cores) / processes)]:
            if task.count is None:
                task.count, task.results = remote.options(num_cpus=processes).remote(
                    task.jobs, processes, shards.SHARD_BYTES, environment
                )
        running = {task.count: task for task in tasks if task.count is not None and not task.finished}
        if running:
            for ready in ray.wait(list(running), timeout=0 if tasks[0].finished else 5)[0]:
                running[ready].finished = True
                _split(tasks, running[ready], ray.get(ready))
        first = tasks[0]
        if first.finished:
            node, results = ray.get(first.results)
            _split(tasks, first, len(results))  # a task that was run again may have stopped elsewhere
            del tasks[0]
            yield from _retry_failures(node, first.jobs, results[: len(first.jobs)])


def _split(tasks: list[_Task], task: _Task, done: int) -> None:
    """Requeue the jobs that did not fit into a task's shard, as tasks of about the size that fitted."""
    if rest := task.jobs[done:]:
        task.jobs = task.jobs[:done]
        after = 1 + next(index for index, other in enumerate(tasks) if other is task)
        tasks[after:after] = _make_tasks(rest, sum(len(job.keys) for job in task.jobs))


def _retry_failures(node: str, jobs: Sequence[Job], results: list[JobResult]) -> Iterator[JobResult]:
    """Retry failed jobs on this machine. With --skip-bad, a node's fault would otherwise cost good videos."""
    with closing(encode_locally([job for job, result in zip(jobs, results, strict=True) if result.failed])) as retries:
        for result in results:
            final = next(retries) if result.failed else result
            if result.failed and not final.failed:
                problem = result.tracks[0]
                assert isinstance(problem, Problem)
                if not result.crashed:
                    raise node_access_error(problem.finding, node)
                warn(f"{problem.finding}, on the Ray node {node}. This machine read it.")
            yield final


def _encode_shard(
    jobs: Sequence[Job], processes: int, max_bytes: int, environment: DriverEnvironment
) -> tuple[int, tuple[str, list[JobResult]]]:
    """Run one Ray task. Decoders run in helper processes here too, so a crash costs one file and no worker."""
    node = socket.gethostname()
    results = []
    size = 0
    with environment.entered():
        for job in jobs:
            _require_same_source(job)
        with closing(encode_locally(jobs, processes)) as encoded:
            for result in encoded:
                results.append(result)
                size += sum(track.nbytes for track in result.tracks if isinstance(track, Track))
                if size >= max_bytes:
                    break
    return len(results), (node, results)


def _require_same_source(job: Job) -> None:
    try:
        version = job.original.fingerprint()
    except (ReelwrightError, OSError) as error:
        problem = getattr(error, "problem", None)
        raise node_access_error(problem.finding if problem else str(error).rstrip(".")) from None
    if track_key(version, job.spans[0], job.settings) != job.keys[0]:
        raise node_access_error(
            f"{job.original.name}: has another size or date there, so it is a copy or has just changed"
        )
