"""A run.json that lacks a key, or has a wrong value, is refused with the file, the key and the remedy."""

import json
import os
import shutil

import pytest
import torch
from commands import on_linux
from paths import TESTS
from runs import Crash, crash, loss_that
from small_models import QUICK, Tiny

import reelwright as rw

FORMATS = TESTS / "formats"
ABSENT = object()


@pytest.mark.parametrize(
    ("run", "key", "value", "said"),
    [
        ("run-v1", "classes", ABSENT, 'it lacks "classes"'),
        ("run-v1", "classes", "ab", '"classes" is "ab" (input should be a valid array)'),
        ("run-v1", "classes", ["a", 2], '"classes[1]" is 2 (input should be a valid string)'),
        ("run-v1", "finished", ABSENT, 'it lacks "finished"'),
        ("run-v1", "task", "dance", "has classify, events, forecast, segment"),
        ("run-v1", "multi_label", "no", "valid boolean"),
        ("run-v1", "preprocessing.sampling.frames", 1.5, '"preprocessing.sampling.frames" is 1.5'),
        ("run-v1", "preprocessing.size", [10**6, 10**6], "less than or equal to 8192"),
        ("run-v1", "preprocessing.views.colour", 1, "colour"),
        ("run-v1", "settings", None, '"settings" is null'),
        ("run-v1", "findings", [{}], 'it lacks "findings[0].path"'),
        ("forecast-run-v1", "preprocessing.units", ABSENT, 'it lacks "preprocessing.units"'),
        ("forecast-run-v1", "metrics", [], '"metrics" is []'),
        ("segment-run-v1", "preprocessing.pack.region", "all", '"preprocessing.pack.region" is "all"'),
        ("segment-run-v1", "architecture.depth", 3, "depth"),
        ("segment-run-v1", "architecture.backbone", 3, "does not describe a model"),
    ],
)
def test_the_message(tmp_path, run, key, value, said):
    file = shutil.copytree(FORMATS / run, tmp_path / "run") / "run.json"
    within = record = json.loads(file.read_text())
    *above, last = key.split(".")
    for name in above:
        within = within[name]
    within[last] = value
    if value is ABSENT:
        del within[last]
    file.write_text(json.dumps(record))
    with pytest.raises(rw.ReelwrightError) as caught:
        rw.load(file.parent)
    assert str(caught.value).startswith(f"{file}: ")
    assert said in str(caught.value)
    assert "Restore the file" in str(caught.value)


@pytest.mark.slow
@on_linux
def test_a_run_resumes_and_loads_with_names_that_are_not_utf8(shapes, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    data = shutil.copytree(shapes, folder / "data")
    (data / "up" / f"{folder.name}.mp4").write_bytes(b"no video")
    torch.save(Tiny().state_dict(), folder / "first.pt")
    options = QUICK | {"steps": 3, "skip_bad": True, "weights": folder / "first.pt"}
    with pytest.raises(Crash):
        rw.train(data, tmp_path / "run", model=Tiny(), loss=loss_that(crash, 2), **options)
    rw.train(data, tmp_path / "run", model=Tiny(), loss=loss_that(crash, 0), **options)
    model = rw.load(tmp_path / "run", module=Tiny(), precision="fp32")
    assert model.evaluate(data, skip_bad=True).metrics == model.metrics
