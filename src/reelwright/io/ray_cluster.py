"""Joins a running Ray cluster, and explains its errors."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import av

import reelwright
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.extras import import_extra
from reelwright.io.progress import format_count, info
from reelwright.io.redaction import redact_url

RETRIES = 3
"""A task whose worker or node dies is tried this many more times."""
RESUME_ADVICE = "Then run the same command again: what is done is kept."

_CONNECT_SECONDS = 10
Result = TypeVar("Result")


def require_ray(address: str) -> Any:
    if address in ("", "local"):
        raise UsageError(f"--ray is {address!r}. Give a running cluster's HOST:PORT or auto, or leave it out.")
    url = address if "://" in address else f"ray://{address}"
    if (name := redact_url(url)) != url:
        raise UsageError(f"--ray is {name}, with credentials or parameters. Give HOST:PORT, and set RAY_AUTH_TOKEN.")
    return import_extra("ray", "ray", "--ray")


@contextmanager
def connect_to_ray(address: str, tasks: int) -> Iterator[Any]:
    """Connect to the cluster, and yield the module `ray`."""
    ray = require_ray(address)
    with _connection(ray, address):
        cores = cores_per_node(ray)
        where = f"{format_count(sum(cores), 'core')} on {format_count(len(cores), 'node')}"
        waiting = "" if cores else " Waiting for a node."
        info(f"Ray at {address} has {where}, for {format_count(tasks, 'task')}.{waiting}")
        try:
            yield ray
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), ReelwrightError):
                raise cause from None
            raise ReelwrightError(
                f"{address}: Ray gave up on a task ({type(cause or error).__name__}: {_summarise(cause or error)}). "
                f"See that the nodes are up, have memory to spare, and have reelwright installed. {RESUME_ADVICE}"
            ) from error


def map_on_ray(
    function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], address: str
) -> Generator[Result, None, None]:
    """Yield the calls' results in order. All are submitted at once, so the results should be small."""
    with connect_to_ray(address, len(calls)) as ray:
        remote = ray.remote(max_retries=RETRIES)(function)
        yield from map(ray.get, [remote.remote(*arguments) for arguments in calls])


def cores_per_node(ray: Any) -> list[int]:
    """Count the cores of each node that is up and has some."""
    return [cores for node in ray.nodes() if node["Alive"] and (cores := int(node["Resources"].get("CPU", 0)))]


@dataclass(frozen=True)
class DriverEnvironment:
    """Holds what a task needs of the command's own process, in order to read the sources as that does."""

    folder: str
    versions: str

    @classmethod
    def current(cls) -> Self:
        return cls(os.getcwd(), _versions())

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Refuse a node with other versions, and go to the folder. Where that is missing, relative names will be."""
        if _versions() != self.versions:
            raise ReelwrightError(
                f"The Ray node {socket.gethostname()} has {_versions()}, and this machine has {self.versions}. "
                f"Install the same. {RESUME_ADVICE}"
            )
        with chdir(self.folder) if os.access(self.folder, os.X_OK) else nullcontext():
            yield


def _versions() -> str:
    return f"reelwright {reelwright.__version__} with PyAV {av.__version__}"


def node_access_error(finding: str, node: str | None = None) -> ReelwrightError:
    """Return the error for a source that a node cannot read. By default that is this machine."""
    return ReelwrightError(
        f"The Ray node {node or socket.gethostname()} cannot read the sources as this machine does ({finding}). Mount "
        "them at the same path on every node, and for compressed or generated data also REELWRIGHT_CACHE. "
        + RESUME_ADVICE
    )


def _summarise(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    return (lines[-1] if any("Traceback" in line for line in lines) else lines[0])[:300].rstrip(".")


@contextmanager
def _connection(ray: Any, address: str) -> Iterator[None]:
    """Connect for the length of the block. A program's own connection is used, and left open."""
    if ray.is_initialized():
        yield
        return
    handler = signal.getsignal(signal.SIGTERM)
    try:
        host, _, port = address.rpartition("://")[2].rpartition(":")
        if port.isdecimal():  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, OverflowError) as error:
        ray.shutdown()
        raise ReelwrightError(
            f"{address}: no Ray cluster can be joined there ({_summarise(error)}). "
            "Give the HOST:PORT that `ray start --head` printed, and run this on one of the cluster's nodes."
        ) from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray puts its own in place
    with redirect_stdout(sys.stderr):  # Ray reports a lost node on stdout, which is for our result
        try:
            yield
        finally:
            ray.shutdown()
