"""A task that is one file, with one line in `TASKS`, gets all that the built-in ones have."""

import re

import numpy as np
import pytest
from paths import ROOT
from runs import Crash, rows_of
from small_models import same_weights
from torch.nn.functional import mse_loss

import reelwright as rw
from reelwright.media.writing import write_mp4
from reelwright.tasks import TASKS

SMALL = {"task": "speed", "frames": 4, "size": 32, "precision": "fp32"}


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(TASKS, "speed", "speed_task")


@pytest.fixture(scope="module")
def speeds(tmp_path_factory):
    """Waves that travel at 0 to 3 pixels a frame, each in a direction of its own."""
    folder = tmp_path_factory.mktemp("speeds")
    rng = np.random.default_rng(0)
    rows = ["path,label"]
    for number in range(30):
        speed = round(rng.uniform(0, 3), 2)
        angle, phase = rng.uniform(0, 2 * np.pi, 2)
        y, x = np.mgrid[:32, :32]
        along = x * np.cos(angle) + y * np.sin(angle)
        waves = np.stack([128 + 100 * np.sin((along - speed * step) / 3 + phase) for step in range(6)])
        write_mp4(folder / f"{number}.mp4", waves.astype(np.uint8)[..., None].repeat(3, 3), 15)
        rows.append(f"{number}.mp4,{speed}")
    (folder / "speeds.csv").write_text("\n".join(rows))
    return folder / "speeds.csv"


@pytest.mark.slow
def test_it_trains_scores_reports_and_exports(speeds, tmp_path, cli):
    run = tmp_path / "run"
    flags = [word for name, value in SMALL.items() for word in (f"--{name}", value)]
    trained = cli("train", speeds, "--out", run, "--steps", 80, "--width", 4, *flags, "--json").json
    assert trained["metrics"]["mae"] < trained["metrics"]["median_mae"] / 3
    assert len(rows_of(run / "predictions.csv")) == trained["videos"] >= 4
    assert f"mae<b>{trained['metrics']['mae']:.4g}</b>" in (run / "report.html").read_text()

    scored = cli("eval", run, speeds, "--precision", "fp32", "--json").json
    assert (scored["videos"], scored["left_out"]) == (trained["videos"], 30 - trained["videos"])
    assert scored["metrics"] == pytest.approx(trained["metrics"], abs=1e-4)

    assert "give the same results" in cli("export", run, "--out", tmp_path / "speed.onnx").err
    assert rw.load(run).module.conv.out_channels == 4


def test_it_resumes_its_folds_exactly(speeds, tmp_path):
    calls = iter(range(10**6))

    def crashing(values, truth):
        if next(calls) == 15:
            raise Crash
        return mse_loss(values, truth)

    options = SMALL | {"steps": 10, "folds": 2, "checkpoint_steps": 2}
    whole = rw.train(speeds, tmp_path / "whole", **options)
    with pytest.raises(Crash):
        rw.train(speeds, tmp_path / "broken", loss=crashing, **options)
    resumed = rw.train(speeds, tmp_path / "broken", loss=crashing, **options)
    assert next(calls) == 16 + 6 + 10
    assert same_weights(resumed.module, whole.module)
    assert resumed.metrics == whole.metrics
    (compared,) = rw.compare(whole.run, resumed.run).differences
    assert (compared.shared, compared.difference, compared.score) == (30, 0, pytest.approx(whole.metrics["mae"]))


def test_its_own_option_is_a_flag_that_other_tasks_refuse(speeds, tmp_path, cli):
    assert "hidden layer" in cli("train", "--task", "speed", "--help").out
    assert "for --task speed: --width" in cli("train", speeds, "--out", tmp_path / "run", "--width", 4).err


def test_the_docs_show_it_as_it_is():
    shown = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.DOTALL)
    source = (ROOT / "tests" / "support" / "speed_task.py").read_text()
    assert [block in source for block in shown] == [True, True]
