"""Encodes videos on a Ray cluster, a shard's worth to a task.

The tasks send their tracks back, and this process writes them in the data's order, as it does on one machine. So the
pack is the same byte for byte, and the nodes need to see only the sources.
"""

import math
import os
import socket
from collections.abc import Generator, Iterator, Sequence
from contextlib import chdir, closing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import av

import reelwright
from reelwright.data.packs import shards
from reelwright.data.packs.jobs import Encoded, KeyedJob, encode_here, track_key
from reelwright.data.packs.tracks import Track
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import warn
from reelwright.io.ray_cluster import RESUME, RETRIES, cores_of_nodes, joined

_TASKS_A_SLOT = 2
"""Running, or finished and waiting for their turn. This bounds what Ray's object store holds."""


@dataclass
class _Task:
    jobs: Sequence[KeyedJob]
    count: Any = None
    """Ray's reference to the number of jobs that fitted into one shard. It is small, so it is fetched early."""
    results: Any = None
    finished: bool = False


def encode_on_ray(jobs: Sequence[KeyedJob], address: str, videos_a_shard: int) -> Generator[Encoded, None, None]:
    """One for each job, in order."""
    tasks = _tasks(jobs, videos_a_shard)
    with joined(address, len(tasks)) as ray:
        try:
            yield from _run(ray, tasks)
        finally:
            for task in tasks:
                if task.count is not None and not task.finished:
                    with suppress(Exception):  # the cluster may be gone
                        ray.cancel(task.count, force=True)


def _tasks(jobs: Sequence[KeyedJob], videos_a_task: int) -> list[_Task]:
    tasks, start, videos = [], 0, 0
    for end, job in enumerate(jobs, 1):
        videos += len(job.keys)
        if videos >= videos_a_task or end == len(jobs):
            tasks.append(_Task(jobs[start:end]))
            start, videos = end, 0
    return tasks


def _run(ray: Any, tasks: list[_Task]) -> Iterator[Encoded]:
    remote = ray.remote(num_returns=2, max_retries=RETRIES)(_encode_shard)
    planned, same = len(tasks), (os.getcwd(), _versions())
    while tasks:
        cores = cores_of_nodes(ray) or [1]  # nodes come and go
        # With fewer shards than cores, a task reads several videos at a time.
        processes = max(1, min(sum(cores) // planned, min(cores)))
        for task in tasks[: _TASKS_A_SLOT * math.ceil(sum(cores) / processes)]:
            if task.count is None:
                task.count, task.results = remote.options(num_cpus=processes).remote(
                    task.jobs, processes, shards.SHARD_BYTES, *same
                )
        running = {task.count: task for task in tasks if task.count is not None and not task.finished}
        if running:
            for ready in ray.wait(list(running), timeout=0 if tasks[0].finished else 5)[0]:
                running[ready].finished = True
                _split(tasks, running[ready], ray.get(ready))
        if (first := tasks[0]).finished:
            node, results = ray.get(first.results)
            _split(tasks, first, len(results))  # a task that was run again may have stopped elsewhere
            del tasks[0]
            yield from _confirmed(node, first.jobs, results[: len(first.jobs)])


def _split(tasks: list[_Task], task: _Task, done: int) -> None:
    """Long videos fill a shard early. The rest becomes tasks of about the size that fitted."""
    if rest := task.jobs[done:]:
        task.jobs, after = task.jobs[:done], 1 + next(at for at, other in enumerate(tasks) if other is task)
        tasks[after:after] = _tasks(rest, sum(len(job.keys) for job in task.jobs))


def _confirmed(node: str, jobs: Sequence[KeyedJob], results: list[Encoded]) -> Iterator[Encoded]:
    """A video is called bad only if it fails here too. With --skip-bad, a node's fault would else cost good videos."""
    with closing(encode_here([job for job, got in zip(jobs, results, strict=True) if got.failed])) as again:
        for result in results:
            own = next(again) if result.failed else result
            if result.failed and not own.failed:
                problem = result.tracks[0]
                assert isinstance(problem, Problem)
                if not result.crashed:
                    raise _blind(node, problem.finding)
                warn(f"{problem.finding}, on the Ray node {node}. This machine read it.")
            yield own


def _encode_shard(
    jobs: Sequence[KeyedJob], processes: int, most_bytes: int, folder: str, versions: str
) -> tuple[int, tuple[str, list[Encoded]]]:
    """The task. Decoders run in helper processes here too, so that a crash costs one file and no worker."""
    node, results, size = socket.gethostname(), [], 0
    if _versions() != versions:
        raise ReelwrightError(
            f"The Ray node {node} has {_versions()}, and this machine has {versions}. Install the same. {RESUME}"
        )
    # Names may be relative. Where the folder is not there, such a name fails the test below.
    with chdir(folder) if os.access(folder, os.X_OK) else nullcontext():
        for job in jobs:
            _require_same_source(node, job)
        with closing(encode_here(jobs, processes)) as encoded:
            for result in encoded:
                results.append(result)
                size += sum(len(one.mp4) + len(one.arrays) for one in result.tracks if isinstance(one, Track))
                if size >= most_bytes:
                    break
    return len(results), (node, results)


def _require_same_source(node: str, keyed: KeyedJob) -> None:
    job = keyed.job
    try:
        version = job.original.fingerprint()
    except (ReelwrightError, OSError) as error:
        problem = getattr(error, "problem", None)
        raise _blind(node, problem.finding if problem else str(error).rstrip(".")) from None
    if track_key(version, job.spans[0], job.settings) != keyed.keys[0]:
        raise _blind(node, f"{job.original.name}: has another size or date there, so it is a copy or has just changed")


def _blind(node: str, finding: str) -> ReelwrightError:
    return ReelwrightError(
        f"The Ray node {node} cannot read the sources as this machine does ({finding}). Mount them at the same path on "
        f"every node, and for compressed or generated data also REELWRIGHT_CACHE. {RESUME}"
    )


def _versions() -> str:
    return f"reelwright {reelwright.__version__} with PyAV {av.__version__}"
