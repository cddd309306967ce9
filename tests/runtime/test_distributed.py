"""Several processes learn and score what one does."""

import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from commands import Command, finished, free_port, on_linux
from drawn import gliding
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from small_feelvos import SMALL
from small_models import QUICK, Tiny
from torch.nn.functional import cross_entropy

import reelwright as rw
from reelwright.data.sources.moving_shapes import draw_annotated_shapes
from reelwright.io import ranks
from reelwright.io.interrupts import immediate_interrupts
from reelwright.runtime import distributed, launch

EXACT = {"freeze_norm": True, "optimizer": "sgd", "precision": "fp32", "steps": 4}
CLASSIFIER = {"model": "tsm-test_resnet", "pretrained": False, "frames": 3, "size": 32, "dropout": 0, "lr": 0.05}


def flags(options):
    named = {name.replace("_", "-"): value for name, value in options.items()}
    return [
        f"--{name}={value}" if not isinstance(value, bool) else f"--{'no-' * (not value)}{name}"
        for name, value in named.items()
    ]


def distance(one, other):
    one, other = (load_file(run / "model.safetensors") for run in (one, other))
    return max(float((one[name].double() - other[name].double()).abs().max()) for name in one)


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def data(shapes, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("distributed"), np.random.default_rng(0)
    np.save(folder / "blobs.npy", gliding(21))
    draw_annotated_shapes(folder / "annotated", videos=5, size=48, frames=6)
    for index in range(30):
        np.save(folder / f"{index}.npy", rng.normal(index % 2, 1, (rng.integers(3, 20), 4)).astype(np.float32))
    (folder / "features.csv").write_text("path,label\n" + "".join(f"{n}.npy,c{n % 2}\n" for n in range(30)))
    names = {"forecast": "blobs.npy", "segment": "annotated", "features": "features.csv"}
    return {"classify": shapes} | {kind: folder / name for kind, name in names.items()}


@pytest.fixture(scope="module")
def alone(shapes, tmp_path_factory):
    return rw.train(shapes, tmp_path_factory.mktemp("alone") / "run", **EXACT | CLASSIFIER)


@given(st.integers(1, 40), st.integers(1, 9))
def test_every_sample_goes_to_one_process(batch_size, size):
    rows = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "world_size", lambda: size)
        for rank in range(size):
            patch.setattr(distributed, "rank", lambda rank=rank: rank)
            rows.append(list(distributed.batch_rows(batch_size)))
    assert [row for own in rows for row in own] == list(range(batch_size))
    assert max(map(len, rows)) - min(map(len, rows)) <= 1


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[07-09,12],other", "gpu07"), ("a,b[1-2]", "a"), ("r[1-2]n[03,05]", "r1n03")]
)
def test_slurms_first_node_is_the_meeting_point(monkeypatch, nodes, first):
    monkeypatch.setenv("SLURM_STEP_NODELIST", nodes)
    assert ranks.slurm_master_address()[0] == first


def test_a_batch_script_without_srun_is_one_process(monkeypatch):
    for name, value in {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "8"}.items():
        monkeypatch.setenv(name, value)
    assert ranks.rank_info().size == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert ranks.rank_info().size == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("classify", CLASSIFIER | {"batch_size": 5, "accumulate": 2, "flip": True, "jitter": 0.3, "speed": "1.5"}),
        ("features", {"model": "features-lstm", "unroll": 4, "dropout": 0, "batch_size": 4, "lr": 0.05, "folds": 2}),
        ("forecast", {"context": 4, "horizon": 3, "batch_size": 3, "crop": 16, "lr": 0.05}),
        ("forecast", {"context": 4, "horizon": 3, "batch_size": 4, "model": "convlstm", "unroll": 2, "lr": 0.05}),
        # At 0.05, rounding grows past the bound on these videos, as docs/scaling.md says.
        ("segment", SMALL | {"frames": 3, "batch_size": 2, "lr": 0.01}),
        ("segment", SMALL | {"frames": 3, "batch_size": 1, "lr": 0.05}),
    ],
    ids=["classify", "features", "forecast", "convlstm", "segment", "an idle process"],
)
def test_two_processes_learn_and_score_as_one(data, tmp_path, kind, options):
    one = rw.train(data[kind], tmp_path / "one", **EXACT | options)
    two = rw.train(data[kind], tmp_path / "two", devices=2, workers=1, **EXACT | options)
    rw.train(data[kind], tmp_path / "unmoved", **EXACT | options | {"lr": 1e-12, "steps": 1})
    assert distance(one.run, two.run) < 1e-5 < 1e-3 < distance(one.run, tmp_path / "unmoved")
    assert losses(two.run) == pytest.approx(losses(one.run), rel=1e-4)
    score = {"forecast": "frame_sse", "segment": "jf"}.get(kind, "auc")
    assert two.metrics[score] == pytest.approx(one.metrics[score], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [("classify", CLASSIFIER), ("forecast", {"context": 4, "horizon": 3}), ("segment", SMALL | {"frames": 3})],
    ids=["classify", "forecast", "segment"],
)
def test_evaluation_counts_each_video_once(data, cli, tmp_path, kind, options):
    run = rw.train(data[kind], tmp_path / "run", **EXACT | options | {"steps": 1}).run
    command = ("eval", run, data[kind], "--split=all", "--precision=fp32", "--json", "--out")
    one, two = cli(*command, tmp_path / "one.csv").json, cli(*command, tmp_path / "two.csv", "--devices=2").json
    assert one["videos"] == two["videos"] == len(rw.open_dataset(data[kind]))
    scores = {name: value for name, value in one["metrics"].items() if isinstance(value, int | float)}
    assert {name: two["metrics"][name] for name in scores} == pytest.approx(scores, rel=1e-5)
    names = ([row.split(",")[0] for row in (tmp_path / f"{n}.csv").read_text().splitlines()] for n in ("one", "two"))
    assert next(names) == next(names)


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_two_machines_that_share_no_disk(shapes, alone, tmp_path, launcher):
    port, nodes = free_port(), []
    with ExitStack() as stack:
        for rank in range(2):
            (home := tmp_path / f"node{rank}").mkdir()
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"]
            torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--no-python"]
            srun = {"SLURM_PROCID": rank, "SLURM_LOCALID": 0, "SLURM_NODEID": rank, "SLURM_STEP_NUM_TASKS": 2}
            srun |= {"SLURM_NTASKS": 2, "SLURM_STEP_NODELIST": "127.0.0.[1-2]", "MASTER_PORT": port}
            how = {"launcher": torchrun} if launcher == "torchrun" else srun
            words = ("train", shapes, "--out=run", "--json", *flags(EXACT | CLASSIFIER))
            nodes.append(stack.enter_context(Command(*words, cwd=home, REELWRIGHT_CACHE=home / "cache", **how)))
        assert [node.status() for node in nodes] == [0, 0], [node.err for node in nodes]
        assert (json.loads(nodes[0].out)["steps"], nodes[1].out) == (4, "")
    assert distance(tmp_path / "node0" / "run", alone.run) < 1e-5
    assert not (tmp_path / "node1" / "run").exists()


@pytest.mark.slow
@on_linux
def test_one_process_packs_and_one_speaks(shapes, alone, tmp_path):
    words = ("train", shapes, "--out", tmp_path / "run", "--json", "--devices=2", *flags(EXACT | CLASSIFIER))
    out, err = finished(*words, REELWRIGHT_CACHE=tmp_path / "cache")
    assert json.loads(out)["metrics"]["accuracy"] == alone.metrics["accuracy"]
    assert (err.count("Reading and packing"), err.count("in 2 processes")) == (1, 1)
    assert not any(word in err for word in ("[rank", "site-packages"))  # a library's warning


def test_processes_that_torchrun_restarts_meet_under_a_new_name():
    store, places = torch.distributed.HashStore(), [ranks.RankInfo(rank, 3) for rank in range(3)]
    with ThreadPoolExecutor(3) as pool:
        earlier = set(pool.map(launch._agree_on_prefix, [store] * 3, places))
        store.add("questions", 1)  # of one that died as it waited
        later = set(pool.map(launch._agree_on_prefix, [store] * 3, places[::-1]))
    assert (len(earlier), len(later), len(earlier | later)) == (1, 1, 2)


@pytest.mark.slow
@on_linux
def test_the_first_process_can_be_stopped_while_it_waits_for_another(tmp_path):
    def work():
        distributed.all_gather(None)
        if distributed.rank():
            time.sleep(30)
            (tmp_path / "waited for").touch()
        else:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
        distributed.all_gather(None)

    with immediate_interrupts(), pytest.raises(KeyboardInterrupt):
        launch.launch(work, 2, "cpu")
    assert not (tmp_path / "waited for").exists()


@pytest.mark.slow
@on_linux
def test_what_one_process_scores_is_told_once_under_a_launcher(data, alone):
    masks = next(data["segment"].rglob("*.png")).parents[1]
    evals = [(alone.run, data["classify"], "--method=svm"), (masks, data["segment"], "--split=all")]
    evals = [["eval", *map(str, words), "--json"] for words in evals]
    script = [sys.executable, "-c", f"from reelwright.cli.main import main; exit(max(map(main, {evals})))"]
    meeting = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with ExitStack() as stack:
        both = [stack.enter_context(Command(launcher=script, RANK=n, LOCAL_RANK=n, **meeting)) for n in range(2)]
        assert [one.status() for one in both] == [0, 0], [one.err for one in both]
        assert ([json.loads(line)["videos"] for line in both[0].out.splitlines()], both[1].out) == ([8, 5], "")


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def killed_on_rank1():
    if distributed.rank():
        os.kill(os.getpid(), signal.SIGKILL)
    distributed.all_gather(None)


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    ("work", "cause"),
    [(Unloadable(), r"could not start \(ValueError.*no number"), (killed_on_rank1, "was killed by signal 9")],
    ids=["unloadable", "killed"],
)
def test_a_rank_that_cannot_start_or_is_killed_is_named(work, cause):
    with pytest.raises(rw.ReelwrightError, match=f"Process 1 {cause}"):
        launch.launch(work, 2, "cpu")


def failing_at(step, rank=0):
    steps = iter(range(1, 10**6))

    def loss(logits, labels):
        if logits.requires_grad and next(steps) == step and ranks.rank_info().rank == rank:
            raise ZeroDivisionError("by design")
        return cross_entropy(logits, labels)

    return loss


def undropped():
    module = Tiny()
    module.head[1].p = 0
    return module


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [(2, 1), (1, 3)])
def test_a_run_resumes_on_another_number_of_processes(shapes, tmp_path, capsys, first, then):
    options = QUICK | EXACT | {"steps": 6, "checkpoint_steps": 2, "lr": 0.05}
    rw.train(shapes, tmp_path / "whole", model=undropped(), loss=cross_entropy, **options)
    with pytest.raises(Exception, match="Process 1 stopped: ZeroDivisionError: by design" if first > 1 else "design"):
        rw.train(shapes, tmp_path / "run", model=undropped(), loss=failing_at(4, first - 1), devices=first, **options)
    rw.train(shapes, tmp_path / "run", model=(own := undropped()), loss=cross_entropy, devices=then, **options)
    assert "resuming after step 2" in capsys.readouterr().err
    assert distance(tmp_path / "run", tmp_path / "whole") < 1e-5
    assert torch.equal(own.head[2].weight, load_file(tmp_path / "run" / "model.safetensors")["head.2.weight"])
