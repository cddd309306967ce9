"""Runs one call in a distributed process group, and stops every rank, with the cause, when one fails."""

import functools
import itertools
import json
import os
import sys
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from reelwright.io import ranks
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.runtime import distributed
from reelwright.runtime.hardware import take_own_gpu
from reelwright.runtime.local_ranks import LocalRanks, rank_environment
from reelwright.runtime.watchdog import watchdog

Result = TypeVar("Result")

_STEP_TIMEOUT = timedelta(minutes=30)
_LONG_TIMEOUT = timedelta(days=20)
_FAILURE_KEY = "failure"
_launch_numbers = itertools.count()


def launch(work: Callable[[], Result], devices: int | None, device: str) -> Result:
    """Call `work` in each process: those of torchrun or srun, or else this one and `devices` - 1 new ones."""
    process = ranks.rank_info()
    if process.size > 1 and devices != 1:
        if devices and process.size % devices:
            raise UsageError(f"--devices is {devices}, and {process.size} processes were launched. Leave it out.")
        return _run_in_group(work, dist.PrefixStore(f"reelwright{next(_launch_numbers)}", _launcher_store()), device)
    if devices is None or devices == 1:
        return work()
    present = torch.cuda.device_count() if device == "cuda" else 1
    if device != "cpu" and devices > present:
        raise ReelwrightError(f"--devices is {devices}, and there are only {present}. Give fewer, or --device cpu.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, _as_rank0(devices, device):

        def run_rank(others: LocalRanks | None = None) -> Result:
            return _run_in_group(work, dist.FileStore(os.path.join(folder, "store"), -1), device, others)

        with closing(LocalRanks(run_rank, devices)) as others:
            return run_rank(others)


@contextmanager
def _as_rank0(devices: int, device: str) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // devices))
    try:
        with (
            _set_environment(rank_environment(0, devices)),
            torch.cuda.device(0) if device == "cuda" else nullcontext(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _set_environment(changes: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in earlier.items():
            del os.environ[name]
            if value is not None:
                os.environ[name] = value


@functools.cache
def _launcher_store() -> Any:
    missing = {"MASTER_ADDR", "MASTER_PORT"} - os.environ.keys()
    defaults = {}
    if missing:
        if "SLURM_PROCID" not in os.environ:
            raise UsageError("RANK and WORLD_SIZE are set. Set MASTER_ADDR and MASTER_PORT too, or give --devices 1.")
        address, port = ranks.slurm_master_address()
        defaults = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}
    process = ranks.rank_info()
    with _set_environment({name: defaults[name] for name in missing}):
        store = next(dist.rendezvous("env://", process.rank, process.size, timeout=_STEP_TIMEOUT))[0]
    return dist.PrefixStore(_agree_on_prefix(dist.PrefixStore("reelwright", store), process), store)


def _agree_on_prefix(store: Any, process: ranks.RankInfo) -> str:
    """Agree on a new prefix for the store's keys.

    After a restart, torchrun's store still has the addresses of the dead. Its count of restarts differs by node.
    """
    if process.rank:
        name: str = store.get(f"answer{store.add('questions', 1)}").decode()
        store.add(name, 1)
        return name
    name = uuid.uuid4().hex
    answered = 0
    deadline = time.monotonic() + _STEP_TIMEOUT.total_seconds()
    while (arrived := store.add(name, 0)) < process.size - 1:
        if time.monotonic() > deadline:
            raise ReelwrightError(f"Only {arrived + 1} of {process.size} processes have come. See the others' logs.")
        for question in range(answered + 1, store.add("questions", 0) + 1):
            store.set(f"answer{question}", name)
            answered = question
        time.sleep(0.02)
    return name


def _run_in_group(work: Callable[[], Result], store: Any, device: str, others: LocalRanks | None = None) -> Result:
    process = ranks.rank_info()
    owns_group = not dist.is_initialized()
    if process.rank:
        ranks.silence_this_rank()
    if device == "cuda":
        take_own_gpu()
    on_nccl = device == "cuda" and dist.is_nccl_available()
    new_gloo_group = functools.partial(dist.new_group, timeout=_LONG_TIMEOUT, backend="gloo")
    try:
        with _silence_stdout():
            if owns_group:
                backend = "cpu:gloo,cuda:nccl" if on_nccl else "gloo"
                dist.init_process_group(backend, None, _STEP_TIMEOUT, process.size, process.rank, store)
            long_wait_group = new_gloo_group()
            watching = watchdog(new_gloo_group(), _abort) if on_nccl else nullcontext()
        with distributed.process_group(long_wait_group), watching, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do not match")
            result = work()
            distributed.all_gather(None)
        return result
    except (Exception, KeyboardInterrupt) as error:
        if on_nccl and owns_group:
            _abort()  # or closing the group would wait for collectives that never end
        if (cause := _other_ranks_error(error, store, others)) is not None:
            raise cause from error
        _record_failure(error, store, process.rank)
        raise
    finally:
        if others:
            others.close()
        if owns_group and dist.is_initialized():
            dist.destroy_process_group()


def _abort() -> None:
    """End every wait inside NCCL. The next collective then raises, before any weight changes."""
    if (world := dist.group.WORLD) is not None:
        with suppress(RuntimeError):
            world.abort()


def _record_failure(error: BaseException, store: Any, rank: int) -> None:
    """Leave the error in the store for the other ranks, unless one of them failed first."""
    message = str(error) if isinstance(error, ReelwrightError) else f"{type(error).__name__}: {error}"
    with suppress(RuntimeError):
        store.compare_set(_FAILURE_KEY, "", json.dumps([rank, isinstance(error, KeyboardInterrupt), message]))


def _other_ranks_error(error: BaseException, store: Any, others: LocalRanks | None) -> BaseException | None:
    """Return the error that another rank left in the store, if `error` only says that a rank has gone."""
    peer_left = isinstance(error, RuntimeError) and (isinstance(error, dist.DistError) or "gloo" in str(error).lower())
    if not peer_left and not (isinstance(error, KeyboardInterrupt) and others and others.interrupted_main):
        return None
    with suppress(RuntimeError):
        if store.check([_FAILURE_KEY]):
            rank, interrupted, message = json.loads(store.get(_FAILURE_KEY))
            return KeyboardInterrupt() if interrupted else ReelwrightError(f"Process {rank} stopped: {message}")
    cause = (others and others.describe_failure()) or "Another process has ended, or its machine is out of reach"
    return ReelwrightError(
        f"{cause}, so all have stopped. Run the same command again to go on. If memory ran out, give fewer --workers "
        "or --devices."
    )


@contextmanager
def _silence_stdout() -> Iterator[None]:
    """Silence stdout, where gloo announces each connection and only the result belongs."""
    sys.stdout.flush()
    original = os.dup(1)
    with open(os.devnull, "wb") as devnull:
        os.dup2(devnull.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)
