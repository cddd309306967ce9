"""A program that calls the library keeps its own settings, and needs no `__main__` guard."""

import json
import subprocess
import sys

import pytest
import torch
from commands import PATIENCE, on_linux
from torch import nn

import reelwright as rw
from reelwright.io import machine
from reelwright.runtime import hardware
from reelwright.runtime.tf32 import full_float32

BACKENDS = torch.backends
OPERATIONS = (BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul)


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


def rounds():
    return bool({"tf32", "bf16"} & set(precisions()))


@pytest.fixture
def rounding_allowed():
    earlier = precisions()
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")
    for operation, precision in zip(OPERATIONS, earlier, strict=True):
        operation.fp32_precision = precision


def test_fp32_is_not_rounded_in_either_pass_and_the_switches_come_back(shapes, tmp_path, rounding_allowed):
    seen = {"forward": set(), "backward": set()}

    class Probe(nn.Linear):
        def forward(self, clips):
            seen["forward"].add(rounds())
            logits = super().forward(clips.mean((1, 3, 4)))
            if logits.requires_grad:
                logits.register_hook(lambda _: seen["backward"].add(rounds()))
            return logits

    before = precisions()
    assert rounds()
    model = rw.train(shapes, tmp_path / "run", model=Probe(3, 4), steps=2, frames=2, size=16, precision="fp32")
    model.predict(next(shapes.rglob("*.mp4")))
    assert seen == {"forward": {False}, "backward": {False}}
    assert precisions() == before
    assert torch.get_float32_matmul_precision() == "medium"


def test_the_older_switches_can_be_read_meanwhile_and_nesting_keeps_them_off(rounding_allowed):
    with full_float32():
        with full_float32():
            assert not BACKENDS.cudnn.allow_tf32
        assert not BACKENDS.cuda.matmul.allow_tf32
        assert not rounds()
    assert BACKENDS.cudnn.allow_tf32


@pytest.mark.parametrize("own", [False, True])
def test_malloc_is_tuned_only_in_a_process_of_our_own(trained, monkeypatch, own):
    calls = []
    monkeypatch.setattr(hardware, "reuse_freed_memory", lambda: calls.append("tuned"))
    if own:
        monkeypatch.setattr(machine, "_owns_process", True)
    rw.load(trained.run, device="cpu")
    assert bool(calls) == own


def run_script(path, text, *arguments):
    path.write_text(text)
    return subprocess.run([sys.executable, path, *arguments], capture_output=True, text=True, timeout=PATIENCE)


SETTINGS = """
import ctypes, json, logging, multiprocessing, os, random, signal, sys, warnings
import av.logging, cv2, lightning_fabric, numpy, sklearn.metrics, timm, torch, torch._dynamo
import reelwright as rw

def maps_a_large_block():
    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]
    info = ctypes.CDLL(None).mallinfo2
    info.restype = Info
    before = info().counts[3]
    block = numpy.empty(2**30, numpy.uint8)
    return info().counts[3] > before

def settings():
    return {
        "malloc": maps_a_large_block(),
        "environment": dict(os.environ),
        "signals": [repr(signal.getsignal(number)) for number in signal.Signals],
        "threads": [torch.get_num_threads(), cv2.getNumThreads()],
        "random": [hash(random.getstate()), int(numpy.random.get_state()[1].sum())],
        "torch's random": hash(torch.get_rng_state().numpy().tobytes()),
        "logging": [logging.root.level, logging.root.manager.disable, len(logging.root.handlers)],
        "FFmpeg": av.logging.get_level(),
        "fabric": logging.getLogger("lightning_fabric.utilities.rank_zero").level,
        "warnings": repr(warnings.filters),
        "torch": [torch.backends.cudnn.allow_tf32, torch.is_grad_enabled(), torch.backends.cudnn.benchmark],
        "start": multiprocessing.get_start_method(allow_none=True),
    }

train, load = rw.train, rw.load  # with the imports of other libraries, which have effects of their own
print(json.dumps(settings()))
train(sys.argv[1], sys.argv[2], pretrained=False, steps=2, frames=3, size=32, workers=1, precision="fp32")
load(sys.argv[2]).evaluate(sys.argv[1], split="val")
print(json.dumps(settings()))
"""


@pytest.mark.slow
@on_linux
def test_training_and_loading_leave_the_process_as_it_was(shapes, tmp_path):
    result = run_script(tmp_path / "script.py", SETTINGS, shapes, tmp_path / "run")
    assert result.returncode == 0, result.stderr
    before, after = map(json.loads, result.stdout.splitlines())
    assert before["malloc"]
    assert after == before


UNGUARDED = """
import multiprocessing, sys
import reelwright as rw

print("started", flush=True)
multiprocessing.set_start_method(sys.argv[2], force=True)

class Own(rw.ClipDataset):
    pass

clips = {"ours": rw.ClipDataset, "own": Own}[sys.argv[3]](sys.argv[1], 2, size=16)
print(sum(len(batch.ids) for batch in rw.clip_loader(clips, workers=1)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=on_linux)])
def test_workers_that_are_not_forked_do_not_run_the_script_again(shapes, tmp_path, method):
    result = run_script(tmp_path / "script.py", UNGUARDED, shapes, method, "ours")
    assert result.stdout.split() == ["started", "40"], result.stderr


@pytest.mark.slow
def test_a_class_from_a_script_with_no_guard_gets_an_error_that_says_so(shapes, tmp_path):
    result = run_script(tmp_path / "script.py", UNGUARDED, shapes, "spawn", "own")
    assert 'under `if __name__ == "__main__":`' in result.stderr.splitlines()[-1]
