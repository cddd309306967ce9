"""A type checker knows the keywords, and using a model imports no training code."""

import subprocess
import sys

import pytest
from paths import ROOT, TESTS

from reelwright.api import write_keywords


def test_the_keywords_are_those_of_the_configs():
    assert write_keywords.FILE.read_text() == write_keywords.keywords_source(), "Run `make generated`."


@pytest.mark.slow
def test_mypy_rejects_a_misspelt_keyword_and_a_wrong_type(tmp_path):
    lines = [
        "import reelwright as rw",
        'rw.train("d", out="r", minuets=3)',
        'rw.train("d", out="r", minutes="three")',
        'rw.load("r").evaluate("d", spilt="val")',
        'rw.train("d", out="r", minutes=3, size=(64, 96), task="forecast", loss={"mse": 1}).predict("v", horizon=2)',
    ]
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "src/reelwright/__init__.py", script]
    errors = [
        line
        for line in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
        if "error:" in line
    ]
    assert [int(error.split(":")[1]) for error in errors] == [2, 3, 4], errors
    assert '"minuets"' in errors[0]


_USE = """
import sys
import numpy as np
import reelwright as rw
classifier, segmenter, video, out = sys.argv[1:]
frames = np.zeros((4, 48, 48, 3), np.uint8)
model = rw.load(classifier)
model.predict(video, out=out), model.timeline(video), model.stream().step(frames), model.features(video)
rw.load(segmenter).predict(frames, mask=np.eye(48, dtype=np.uint8))
import reelwright.tasks.forecast.model
print(*sys.modules)
"""


@pytest.mark.slow
def test_using_a_model_imports_no_training_code(trained, shapes, tmp_path):
    arguments = [trained.run, TESTS / "formats" / "segment-run-v2", min(shapes.rglob("*.mp4")), tmp_path]
    modules = subprocess.check_output([sys.executable, "-c", _USE, *arguments], text=True).split()
    assert "reelwright.tasks.segment.tracking" in modules
    assert not [
        name for name in modules if name.startswith(("reelwright.engine", "lightning", "sklearn", "matplotlib"))
    ]
