"""Training is killed, stopped, or runs out of something."""

import json
import os
import random
import re
import shlex
import signal
import time

import pytest
import torch
from commands import Command, finished, on_linux
from safetensors import safe_open
from safetensors.torch import load_file
from small_models import QUICK, Tiny
from torch.nn.functional import cross_entropy

import reelwright as rw
from reelwright.encoders.weights import tensor_files
from reelwright.engine import budget, loop
from reelwright.runtime import out_of_memory
from reelwright.tasks.classify import feeds

SMALL = ["--model=tsm-test_resnet", "--no-pretrained", "--frames=3", "--size=32", "--precision=fp32", "--flip"]


def last_checkpoint(run):
    return run / "checkpoints" / "final.last.safetensors"


def saved_step(run):
    """From the header alone, since polling must be quicker than a save."""
    try:
        with safe_open(last_checkpoint(run), "pt", backend="pread") as file:
            return json.loads(file.metadata()["position"])["step"]
    except FileNotFoundError:
        return 0


def logged(run):
    return (run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("devices", [1, 2])
def test_after_kill_9_at_any_moment_the_run_ends_as_an_undisturbed_one(shapes, tmp_path, devices):
    words = ["train", shapes, *SMALL, "--steps=30", "--checkpoint-steps=3", "--average=0.9", f"--devices={devices}"]
    finished(*words, "--out", whole := tmp_path / "whole")
    run, rng = tmp_path / "run", random.Random(0)
    moments = {
        "before the first step": (run / "run.json").exists,
        "while saving": lambda: saved_step(run) >= 6 and any((run / "checkpoints").glob("*.partial")),
        "at random": lambda: saved_step(run) >= 15 and not time.sleep(rng.uniform(0, 0.1)),
        "while concluding": (run / "model.safetensors").exists,
    }
    for name in moments if devices == 1 else ["at random"]:
        with Command(*words, "--out", run, "--workers=1") as command:
            command.wait_until(moments[name])
            command.process.kill()
            assert command.leaves_no_process(), name
    if not json.loads((run / "run.json").read_text())["finished"]:
        assert "Resuming" in finished(*words, "--out", run)[1]
    for name in ("model.safetensors", "metrics.jsonl", "predictions.csv"):
        assert (run / name).read_bytes() == (whole / name).read_bytes(), name
    assert sorted(os.listdir(run)) == sorted(os.listdir(whole))


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(("number", "devices"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_leaves_a_checkpoint_no_process_and_the_command_to_resume(shapes, tmp_path, number, devices):
    run = tmp_path / "my run; echo"
    words = ["train", str(shapes), "--out", str(run), *SMALL, "--steps=400", "--workers=1", f"--devices={devices}"]
    with Command(*words, "--overwrite", before=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as command:
        command.wait_until(lambda: logged(run) >= 1)
        os.killpg(command.process.pid, number)
        assert command.status() == 130, command.err
        assert command.leaves_no_process()
        assert shlex.split(command.err.partition("To resume:\n")[2]) == ["reelwright", *words]
        assert "Traceback" not in command.err
    assert 8 <= saved_step(run) < 400


@pytest.mark.slow
@on_linux
def test_when_one_process_dies_all_stop_with_the_cause(shapes, tmp_path):
    with Command("train", shapes, "--out", tmp_path, *SMALL, "--steps=99999", "--devices=2") as command:
        command.wait_until(lambda: saved_step(tmp_path))
        os.kill(command.processes("RANK=1")[0], signal.SIGKILL)
        assert command.status() == 1
        assert "Process 1 was killed by signal 9" in command.err
        assert command.leaves_no_process()
        assert "Traceback" not in command.err


@on_linux
@pytest.mark.parametrize(("second", "saved"), [(signal.SIGTERM, 3), (signal.SIGINT, 1)])
def test_only_ctrl_c_cuts_the_last_step_short(shapes, tmp_path, second, saved):
    steps = iter(range(1, 99))

    def signalled(logits, labels):
        if logits.requires_grad and next(steps) == 3:  # as from SLURM, and again from torchrun
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(second)
        return cross_entropy(logits, labels)

    with pytest.raises(KeyboardInterrupt):
        rw.train(shapes, tmp_path, model=Tiny(), loss=signalled, steps=50, **QUICK)
    assert saved_step(tmp_path) == saved


@on_linux
def test_a_signal_while_saving_does_not_wait_for_validation(shapes, tmp_path, monkeypatch):
    save = loop.save_checkpoint
    monkeypatch.setattr(loop, "save_checkpoint", lambda *what: (save(*what), signal.raise_signal(signal.SIGTERM)))
    with pytest.raises(KeyboardInterrupt):
        rw.train(shapes, tmp_path, model=Tiny(), steps=5, **QUICK)
    assert (saved_step(tmp_path), logged(tmp_path)) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "earlier"), [("step-2.safetensors", None), ("model.safetensors", "step-3.safetensors")]
)
def test_a_kill_while_weights_are_written_leaves_no_stray_file(shapes, tmp_path, monkeypatch, name, earlier):
    save, options = tensor_files.save_file, QUICK | {"steps": 3, "checkpoint_steps": 2, "keep_checkpoints": 2}

    def killed(tensors, path, metadata):
        if ".staged." in path.name and (earlier is None or (tmp_path / earlier).exists()):
            path.with_name(".tmpA1b2C3").write_bytes(b"half")  # safetensors writes there first
            raise SystemExit
        save(tensors, path, metadata)

    monkeypatch.setattr(tensor_files, "save_file", killed)
    with pytest.raises(SystemExit):
        rw.train(shapes, tmp_path, model=Tiny(), **options)
    monkeypatch.setattr(tensor_files, "save_file", save)
    rw.train(shapes, tmp_path, model=Tiny(), **options)
    assert ((tmp_path / name).exists(), list(tmp_path.rglob(".tmp*"))) == (True, [])


@pytest.mark.slow
def test_stored_features_stay_with_their_videos_on_other_hardware(shapes, tmp_path, monkeypatch):
    options = QUICK | {"model": "tsm-test_resnet", "steps": 5}
    start = rw.train(shapes, tmp_path / "start", pretrained=False, **options).run
    options |= {"weights": start, "freeze_backbone": True}
    whole, write = rw.train(shapes, tmp_path / "whole", **options).run, feeds.write_tensors
    monkeypatch.setattr(feeds, "write_tensors", lambda *what: (write(*what), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        rw.train(shapes, tmp_path / "run", **options)
    monkeypatch.setattr(feeds, "write_tensors", write)
    monkeypatch.setattr(budget, "default_batch_size", lambda *_: 4)
    resumed = load_file(rw.train(shapes, tmp_path / "run", **options).run / "model.safetensors")
    assert all((resumed[name] - one).abs().max() < 1e-4 for name, one in load_file(whole / "model.safetensors").items())


def test_on_a_full_disk_the_last_checkpoint_still_loads(shapes, tmp_path):
    resource = pytest.importorskip("resource")
    usual, steps = resource.getrlimit(resource.RLIMIT_FSIZE), iter(range(1, 99))

    def filling(logits, labels):
        if logits.requires_grad and next(steps) == 3:  # no file can pass 50 kB from here on
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))
        return cross_entropy(logits, labels)

    options, run = QUICK | {"steps": 6, "checkpoint_steps": 2}, tmp_path / "run"
    try:
        with pytest.raises(rw.ReelwrightError, match=r"final.last.safetensors: cannot be written.*Free some space"):
            rw.train(shapes, run, model=Tiny(), loss=filling, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list((run / "checkpoints").iterdir()) == [last_checkpoint(run)]
    assert load_file(last_checkpoint(run))["optimizer.0.step"] == 2
    rw.train(shapes, run, model=Tiny(), loss=cross_entropy, **options)


def test_a_batch_that_the_memory_cannot_hold_gets_a_remedy(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(out_of_memory, "usable_memory", lambda: 2_000_000)
    with pytest.raises(rw.ReelwrightError, match=r"needs more than.*--batch-size.*--accumulate"):
        rw.train(shapes, tmp_path / "run", model=Tiny(), steps=1, batch_size=16, **QUICK)
    rw.train(shapes, tmp_path / "run", model=Tiny(), steps=1, batch_size=2, accumulate=8, overwrite=True, **QUICK)


@pytest.mark.slow
@on_linux
def test_so_does_one_that_is_refused_its_memory(shapes, tmp_path):
    import resource

    words = ["train", shapes, "--out", tmp_path, "--model=tsm-resnet50", "--no-pretrained", "--batch-size=32"]
    capped = lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)  # noqa: E731
    with Command(*words, "--size=224", "--frames=8", "--steps=1", before=capped) as command:
        assert command.status() == 1
        assert re.search(r"memory.*--batch-size", command.err, re.DOTALL), command.err


@pytest.mark.parametrize("begun", [False, True], ids=["trial", "validation"])
def test_so_does_memory_that_runs_out_between_steps(shapes, tmp_path, begun):
    def greedy(module, _):
        if not module.training and last_checkpoint(tmp_path).exists() == begun:
            torch.empty(2**60, dtype=torch.uint8)

    (model := Tiny()).register_forward_pre_hook(greedy)
    with pytest.raises(rw.ReelwrightError, match=r"memory ran out\. Lower --frames"):
        rw.train(shapes, tmp_path, model=model, steps=2, **QUICK)


def test_an_unfinished_run_of_a_newer_version_is_left_alone(shapes, tmp_path):
    (tmp_path / "run.json").write_text(text := json.dumps({"format": "reelwright-run", "format_version": 99}))
    for use in (lambda: rw.train(shapes, tmp_path, model=Tiny(), steps=1, **QUICK), lambda: rw.load(tmp_path)):
        with pytest.raises(rw.ReelwrightError, match=r"version 99.*Upgrade"):
            use()
    assert (tmp_path / "run.json").read_text() == text


def test_tensorboard_has_each_step_of_a_resumed_run_once(shapes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    steps = iter(range(1, 99))

    def failing(logits, labels):
        assert not (logits.requires_grad and next(steps) == 4)
        return cross_entropy(logits, labels)

    options = QUICK | {"steps": 5, "checkpoint_steps": 2, "tensorboard": True}
    with pytest.raises(AssertionError):
        rw.train(shapes, tmp_path, model=Tiny(), loss=failing, **options)
    rw.train(shapes, tmp_path, model=Tiny(), loss=cross_entropy, **options)
    events = EventAccumulator(str(tmp_path / "tensorboard" / "final")).Reload().Scalars("loss")
    records = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [event.step for event in events] == [1, 2, 3, 4, 5]
    assert [event.value for event in events] == pytest.approx([record["loss"] for record in records])
