"""Forms a team of processes around one call, and stops them all, with the cause, when one fails."""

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
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from reelwright.config.settings import require_within_bounds
from reelwright.io import ranks
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.runtime import distributed
from reelwright.runtime.hardware import take_own_gpu
from reelwright.runtime.watchdog import watchdog
from reelwright.runtime.worker_processes import Companions, companion_environment

Result = TypeVar("Result")

_STEP_PATIENCE, _PATIENCE = timedelta(minutes=30), timedelta(days=20)
_FAILURE = "failure"
_meetings = itertools.count()


def launch(work: Callable[[], Result], devices: int | None, device: str) -> Result:
    """Calls `work` in each process: those of torchrun or srun, or else this one and `devices` - 1 new ones."""
    place = ranks.launched_place()
    require_within_bounds(devices=devices)
    if place.size > 1 and devices != 1:
        if devices and place.size % devices:
            raise UsageError(f"--devices is {devices}, and {place.size} processes were launched. Leave it out.")
        return _in_team(work, dist.PrefixStore(f"reelwright{next(_meetings)}", _launchers_store()), device)
    if (devices := devices or 1) == 1:
        return work()
    if device != "cpu" and devices > (present := torch.cuda.device_count() if device == "cuda" else 1):
        raise ReelwrightError(f"--devices is {devices}, and there are only {present}. Give fewer, or --device cpu.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, _as_first_of(devices, device):
        meeting = str(Path(folder, "store"))
        with closing(Companions(functools.partial(_accompany, work, meeting, device), devices)) as companions:
            return _in_team(work, dist.FileStore(meeting, -1), device, companions)


def _accompany(work: Callable[[], object], meeting: str, device: str) -> None:
    _in_team(work, dist.FileStore(meeting, -1), device)


@contextmanager
def _as_first_of(devices: int, device: str) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // devices))
    try:
        with (
            _environment(companion_environment(0, devices)),
            torch.cuda.device(0) if device == "cuda" else nullcontext(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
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
def _launchers_store() -> Any:
    missing = {"MASTER_ADDR", "MASTER_PORT"} - os.environ.keys()
    usual = {}
    if missing:
        if "SLURM_PROCID" not in os.environ:
            raise UsageError("RANK and WORLD_SIZE are set. Set MASTER_ADDR and MASTER_PORT too, or give --devices 1.")
        address, port = ranks.slurm_meeting_point()
        usual = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}
    place = ranks.launched_place()
    with _environment({name: usual[name] for name in missing}):
        store = next(dist.rendezvous("env://", place.rank, place.size, timeout=_STEP_PATIENCE))[0]
    return dist.PrefixStore(_name_of_attempt(dist.PrefixStore("reelwright", store), place), store)


def _name_of_attempt(store: Any, place: ranks.Place) -> str:
    """After a restart, torchrun's store still has the addresses of the dead. Its count of restarts differs by node."""
    if place.rank:
        name: str = store.get(f"answer{store.add('questions', 1)}").decode()
        store.add(name, 1)
        return name
    name, answered, end = uuid.uuid4().hex, 0, time.monotonic() + _STEP_PATIENCE.total_seconds()
    while (others := store.add(name, 0)) < place.size - 1:
        if time.monotonic() > end:
            raise ReelwrightError(f"Only {others + 1} of {place.size} processes have come. See the others' logs.")
        for question in range(answered + 1, store.add("questions", 0) + 1):
            store.set(f"answer{question}", name)
            answered = question
        time.sleep(0.02)
    return name


def _in_team(work: Callable[[], Result], store: Any, device: str, companions: Companions | None = None) -> Result:
    place, ours = ranks.launched_place(), not dist.is_initialized()
    if place.rank:
        ranks.follow()
    if device == "cuda":
        take_own_gpu()
    on_nccl = device == "cuda" and dist.is_nccl_available()
    try:
        with _without_stdout():
            if ours:
                backend = "cpu:gloo,cuda:nccl" if on_nccl else "gloo"
                dist.init_process_group(backend, None, _STEP_PATIENCE, place.size, place.rank, store)
            patient = dist.new_group(timeout=_PATIENCE, backend="gloo")
            watched = watchdog(dist.new_group(timeout=_PATIENCE, backend="gloo"), _abort) if on_nccl else nullcontext()
        with distributed.process_group(patient), watched, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do not match")
            result = work()
            distributed.all_gather(None)
        return result
    except (Exception, KeyboardInterrupt) as error:
        if on_nccl and ours:
            _abort()  # or closing the group would wait for exchanges that never end
        if (cause := _cause_elsewhere(error, store, companions)) is not None:
            raise cause from error
        message = str(error) if isinstance(error, ReelwrightError) else f"{type(error).__name__}: {error}"
        with suppress(RuntimeError):
            store.compare_set(_FAILURE, "", json.dumps([place.rank, isinstance(error, KeyboardInterrupt), message]))
        raise
    finally:
        if companions:
            companions.close()
        if ours and dist.is_initialized():
            dist.destroy_process_group()


def _abort() -> None:
    """Ends every wait inside NCCL. The next exchange then raises, before any weight changes."""
    if (everyone := dist.group.WORLD) is not None:
        with suppress(RuntimeError):
            everyone.abort()


def _cause_elsewhere(error: BaseException, store: Any, companions: Companions | None) -> BaseException | None:
    """A process that fails leaves its message in the store. The others notice only that it has gone."""
    parted = isinstance(error, RuntimeError) and (isinstance(error, dist.DistError) or "gloo" in str(error).lower())
    if not parted and not (isinstance(error, KeyboardInterrupt) and companions and companions.interrupted_us):
        return None
    with suppress(RuntimeError):
        if store.check([_FAILURE]):
            rank, interrupted, message = json.loads(store.get(_FAILURE))
            return KeyboardInterrupt() if interrupted else ReelwrightError(f"Process {rank} stopped: {message}")
    cause = (companions and companions.first_death()) or "Another process has ended, or its machine is out of reach"
    return ReelwrightError(
        f"{cause}, so all have stopped. Run the same command again to go on. If memory ran out, give fewer --workers "
        "or --devices."
    )


@contextmanager
def _without_stdout() -> Iterator[None]:
    """Gloo announces each connection there, where only the result belongs."""
    sys.stdout.flush()
    kept = os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
