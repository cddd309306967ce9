"""The code blocks of the docs run: page by page and in order, on tiny data, and with the training cut short.

A new command is run unless `NOT_RUN` says why it cannot be. Its inputs go into `docs_inputs.py`.
"""

import re
import runpy
import shlex
import shutil
import socket
import sys
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from configs import train_config
from conftest import made_once
from docs_inputs import SHAPE, given_names, write_inputs, write_vmz_weights
from paths import ROOT
from small_models import tiny_xclip
from small_sam2 import small_sam2
from test_docs import PAGES

from reelwright.api import training
from reelwright.data.sources import drawn_events, moving_shapes
from reelwright.tasks.classify.models.transformers_video import NAMED

USER_PAGES = [page for page in PAGES if page.name != "architecture.md"]
"""That page only quotes from tests/support/speed_task.py, which has its own tests."""

NOT_RUN = {
    r"^make ": "builds a virtual environment, or runs these tests",
    r"^pip install ": "installs from a registry",
    r"^(torchrun|srun) ": "needs a cluster",
    r"^ray start | --ray ": "needs a Ray cluster",
    r" s3://": "needs object storage",
    r"^reelwright (review |demo .*--review)": "serves until it is interrupted; tests/review runs it",
    r"^ssh ": "needs another machine",
    r" rtsp://| camera:0 ": "needs a camera",
}
"""Where one of these is a reelwright command, test_docs.py still parses it."""

VALUES = {"--devices": "1", "--shape": ",".join(map(str, SHAPE))}
"""What these flags get in place of the docs' values. Each further process would import torch again."""

SCRIPT_VALUES = {"--frames": "18"}
"""Likewise, for the scripts in examples/."""

WORDS = {"moving-mnist": ["moving-mnist:digits"], "tsn-resnet18": ["tsn-test_resnet", "--size", "32"]}
"""Likewise, for a download and for a large model."""

_SMALL = {"frames": 4, "size": 32}
SMALLER = {
    None: _SMALL | {"model": "tsn-test_resnet"},
    "movinet-a0-stream": {"model": "lstm-test_resnet", "frames": 20, "size": 32},
    "movinet-a2-stream": _SMALL | {"model": "movinet-a0-stream", "pretrained": False},
    "i3d": {"frames": 8, "size": 32, "pretrained": False},
    "r2plus1d-34": _SMALL | {"model": "r2plus1d-10", "clips": 1},
    "convlstm": {"limit": 2},
    "feelvos": {"backbone": "test_resnet", "size": 32},
    "feelvos-paper": {"backbone": "test_resnet", "crop": "32", "window": 2},
    "weights": _SMALL | {"clips": 1},
}
"""Further options of `train`: by the model that it is asked for, where None is the default classifier."""

FIRST = {
    "cache.md": "reelwright check videos",
    "evaluation.md": "reelwright train DATA --out runs/a",
    "events-outputs.md": "reelwright train ward.csv --task events --out runs/ward",
    "onnx.md": "reelwright train DATA --out runs/a",
    "streams.md": "reelwright train DATA --out runs/a",
}
"""What these pages take as done."""

_OUTPUTS = ("--out", "--draw", "--scores", "--cut")


def steps_in(page):
    """Each command of the sh blocks, and each Python block whole, as (language, text)."""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            yield language, block
        else:
            lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
            yield from ((language, shlex.join(words)) for words in lines if words)


def runnable(page):
    return [(language, text) for language, text in steps_in(page) if not any(re.search(why, text) for why in NOT_RUN)]


def test_all_that_is_not_run_has_a_reason():
    steps = [text for page in USER_PAGES for _, text in steps_in(page)]
    assert [why for why in NOT_RUN if not any(re.search(why, text) for text in steps)] == []
    for page in USER_PAGES:
        for language, text in runnable(page):
            assert language == "python" or text.startswith(("reelwright ", "python examples/")), (page.name, text)
        assert not re.search(r"^```\w*(?<!sh)\n\$? ?reelwright ", page.read_text(), re.MULTILINE), page.name


@pytest.fixture
def home(tmp_path_factory, tmp_path, monkeypatch):
    shutil.copytree(made_once(tmp_path_factory, "docs", write_inputs), home := tmp_path / "home")
    monkeypatch.chdir(home)
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))  # one page clears it
    yield home
    shutil.rmtree(home / "runs", ignore_errors=True)


@pytest.fixture
def offline(monkeypatch):
    """Random weights stand in for the downloads."""
    import timm

    def refuse(host, *_, **__):
        pytest.fail(f"The docs reach for {host}.")

    def create(name, pretrained=False, create=timm.create_model, **options):
        return create(name, pretrained=False, **options)

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(timm, "create_model", create)
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: small_sam2())


@pytest.fixture
def cut_short(monkeypatch):
    """Under the command line, the demo and `rw.train` alike."""

    def shortened(data, out, config, options, train=training._train):
        plain = {name: value for name, value in options.items() if isinstance(value, str | int | float | Path)}
        asked = train_config(config, **plain)  # this also validates the options as they were written
        if options.get("task") == "events" or "observations" in str(data):
            small = {"encoders": "correlations", "minutes": None, "steps": 2, "batch_size": 2, "folds": 2}
            return train(data, out, config, options | small)
        if options.get("encoders"):
            return train(data, out, config, options | {"minutes": 0.001, "precision": "fp32"})
        if asked.model or asked.weights:
            smaller = SMALLER.get(asked.model or "weights", {})
        elif callable(options.get("model")) or asked.needs.raw_arrays:
            smaller = {}
        else:
            smaller = SMALLER["feelvos" if re.search("DAVIS|annotated|masks", str(data)) else None]
        options |= {"minutes": None, "epochs": None, "steps": 2, "batch_size": 2, "precision": "fp32"}
        return train(data, out, config, options | smaller)

    def fewer(draw, most, *arguments, **options):
        draw(*arguments, **options | {name: min(value, options.get(name, value)) for name, value in most.items()})

    monkeypatch.setattr(training, "_train", shortened)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"<svg/>"))  # of reports
    for name, most in {
        "draw_moving_shapes": {"videos_a_class": 3, "size": 32},
        "draw_annotated_shapes": {"videos": 5, "size": 48, "frames": 5},
    }.items():
        monkeypatch.setattr(moving_shapes, name, partial(fewer, getattr(moving_shapes, name), most))
    most = {"recordings": 2, "size": 32}
    monkeypatch.setattr(drawn_events, "draw_event_recordings", partial(fewer, drawn_events.draw_event_recordings, most))
    # An untrained model finds whatever is above the threshold, and the docs' outputs must not be empty.
    monkeypatch.setattr("reelwright.tasks.events.tuning.Tuner.tune", lambda _, decoding: eager(decoding))


def eager(decoding):
    return replace(decoding, rules=tuple(replace(rule, threshold=0.01) for rule in decoding.rules))


def arguments_of(text, values):
    _, *words = shlex.split(text)
    return [values.get(flag, word) for flag, word in zip(["", *words], words, strict=False)]


def run_script(text, monkeypatch):
    monkeypatch.setattr(sys, "argv", arguments_of(text, SCRIPT_VALUES))
    runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")


def run_command(text, cli):
    words = arguments_of(text, VALUES)
    result = cli(*(part for word in words for part in WORDS.get(word, [word])))
    assert result.status == 0, f"{text}\n{result.err}"
    return result, [word for flag, word in pairwise(words) if flag in _OUTPUTS]


def holds_something(path):
    return any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size > 0


@pytest.mark.slow
@pytest.mark.usefixtures("offline", "cut_short")
@pytest.mark.parametrize("page", [page for page in USER_PAGES if runnable(page)], ids=lambda page: page.name)
def test_the_page_runs(page, home, cli, monkeypatch):
    if page.name in FIRST:
        run_command(FIRST[page.name], cli)
    if "r2plus1d_34.pkl" in page.read_text():
        write_vmz_weights(home / "r2plus1d_34.pkl")
    if any("xclip-base" in text for _, text in runnable(page)):
        monkeypatch.setitem(NAMED, "xclip-base", (str(tiny_xclip(home.parent / "xclip")), {}))
    names = given_names(page.name)
    for language, text in runnable(page):
        assert "://" not in text, "FFmpeg would open this address itself. Add it to NOT_RUN."
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
            outputs = re.findall(r'\bout="(.*?)"', text)
        elif text.startswith("python "):
            run_script(text, monkeypatch)
            outputs = []  # the page's next commands read them
        else:
            result, outputs = run_command(text, cli)
            for suggested in re.findall(r"^ *(reelwright predict .*)", result.err, re.MULTILINE):  # by the demo
                outputs += run_command(suggested, cli)[1]
        assert [output for output in outputs if not holds_something(Path(output))] == [], text
