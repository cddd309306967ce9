"""Clusters and GPUs, through stand-ins: launchers' variables, control groups, and what several GPUs need."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from commands import on_linux
from torch import nn

from reelwright.engine import train_step
from reelwright.engine.optimisers import Optimisation
from reelwright.io import machine, ranks
from reelwright.runtime import distributed, local_ranks, watchdog

STEP = {"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_ID": 0}
POD = {"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "job-master-0", "MASTER_PORT": 23456}


def place_with(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return tuple(ranks.rank_info())


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (POD, (1, 2, 0)),
        (POD | {"WORLD_SIZE": 16, "PET_NNODES": 2, "PET_NPROC_PER_NODE": 8}, (1, 2, 0)),
        (POD | {"RANK": 11, "WORLD_SIZE": 16, "LOCAL_RANK": 3, "PET_NNODES": 2}, (11, 16, 3)),
        ({"RANK": 1, "WORLD_SIZE": 2}, (0, 1, 0)),
        (STEP, (0, 4, 0)),
        (STEP | {"SLURM_PTY_PORT": 40405}, (0, 1, 0)),
        (STEP | {"SLURM_STEP_ID": 4294967290}, (0, 1, 0)),
        (STEP | {"SLURM_PTY_PORT": 40405, "SLURM_PROCID": 2}, (2, 4, 0)),
    ],
)
def test_a_launchers_variables_give_the_place(monkeypatch, variables, place):
    assert place_with(monkeypatch, variables) == place


@on_linux
def test_a_command_typed_in_sruns_shell_is_alone_and_an_srun_typed_there_is_not(monkeypatch):
    terminal = STEP | {"SLURM_PTY_PORT": 40405}
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, process_group=0) as shell:
        typed = place_with(monkeypatch, terminal | {"SLURM_TASK_PID": shell.pid})
        shell.communicate(b"\n")
    assert typed == (0, 1, 0)
    assert place_with(monkeypatch, terminal | {"SLURM_TASK_PID": os.getpid()}) == (0, 4, 0)


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/slurm/job_7/step_0/task_0\n",
            {
                "slurm/cpu.max": "800000 100000",
                "slurm/job_7/cpu.max": "300000 100000",
                "slurm/job_7/memory.max": "5000",
                "slurm/job_7/step_0/memory.max": "9000",
                "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
                "slurm/job_7/step_0/task_0/memory.max": "max",
                "slurm/job_8/memory.max": "1",
            },
        ),
        (
            "5:memory:/job_7/task_0\n4:cpu,cpuacct:/job_7\n1:name=systemd:/job_8\n",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job_7/cpu.cfs_quota_us": "150000",
                "cpu/job_7/cpu.cfs_period_us": "50000",
                "memory/job_7/memory.limit_in_bytes": "5000",
                "memory/job_8/memory.limit_in_bytes": "1",
            },
        ),
        ("0::/docker/not-mounted\n", {"cpu.max": "300000 100000", "memory.max": "5000"}),
    ],
)
def test_the_tightest_limit_above_the_process_holds(monkeypatch, tmp_path, memberships, files):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MOUNT", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.usable_cores() == 3
    assert machine.usable_memory() == 5000


@on_linux
@pytest.mark.parametrize("other", ["ends", "fails", "dies"])
def test_a_process_that_waits_on_its_gpu_is_freed_when_another_fails(monkeypatch, other):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(watchdog, "_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(watchdog, "_GRACE_SECONDS", 60 if other == "ends" else 0.05)
    store = dist.HashStore()
    aborted = threading.Event()
    last_exchange = threading.Barrier(2)

    def group(rank):
        return dist.ProcessGroupGloo(store, rank, 2, timedelta(seconds=60))

    def second():
        own = group(1)
        if other != "dies":
            with suppress(MemoryError), watchdog.watchdog(own, lambda: None):
                if other == "fails":
                    raise MemoryError
                last_exchange.wait()
        return own if other == "fails" else None  # only a death closes its connections

    with ThreadPoolExecutor(1) as pool:
        peer = pool.submit(second)
        with watchdog.watchdog(group(0), aborted.set):
            last_exchange.wait() if other == "ends" else aborted.wait(60)
        peer.result()
    assert aborted.is_set() == (other != "ends")


def test_another_rank_puts_the_first_gpus_tensors_on_its_own(monkeypatch):
    weights = torch.arange(3.0)
    frames = torch.arange(5.0)
    steps = []
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0" if storage.size() == 12 else "cpu")
        call = local_ranks.serialise_call(partial(lambda *tensors: tensors, weights, frames))
    place_with(monkeypatch, {"RANK": 2, "WORLD_SIZE": 4, "LOCAL_RANK": 2})
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", steps.append)
    monkeypatch.setattr(
        torch.UntypedStorage, "cuda", lambda storage: steps.append(("moved", storage.size())) or storage
    )
    assert [tensor.tolist() for tensor in local_ranks.deserialise_call(call)()] == [[0, 1, 2], [0, 1, 2, 3, 4]]
    assert steps == [2, ("moved", 12)]


def test_all_parameters_of_a_shared_step_lie_on_one_device(monkeypatch):
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    wrapped = train_step._WithObjective(nn.Linear(1, 1, device="meta"), dict, torch.device("meta"))
    assert [parameter.device.type for parameter in wrapped.parameters()] == ["meta"] * 3


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_an_optimiser_that_cannot_be_fused_still_updates_its_tensors_together(monkeypatch, name):
    adam = sys.modules["torch.optim.adam"]
    calls = []
    monkeypatch.setattr(adam, "_default_to_fused_or_foreach", lambda *_, **__: (False, True))  # as on a GPU
    monkeypatch.setattr(adam, "_multi_tensor_adam", lambda *_, **__: calls.append("foreach"))
    network = nn.Linear(2, 2)
    optimiser = Optimisation(name, 0.1, 0, 0, 0).build(network, fused=False)
    network(torch.ones(2)).sum().backward()
    optimiser.step()
    assert "foreach" in calls
