"""Small inputs that are easy to misread. Each folder of cases/ draws its media and states the right values."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from paths import TESTS

import reelwright as rw

CASES = TESTS / "cases"
VOID = 255


def seen_in(example):
    """For each key that an expected example may have, how to measure it."""
    video = example.video
    return {
        "video": lambda: example.id.partition("#")[0],
        "labels": lambda: list(example.labels),
        "split": lambda: example.split,
        "frames": lambda: len(video),
        "start_s": lambda: pytest.approx(example.footage.span.start),
        "end_s": lambda: pytest.approx(example.footage.span.end),
        "first_frame": lambda: getattr(video, "numbers", [0])[0],
        "frame_0_min": lambda: video.frames([0]).min(),
        "frame_0_max": lambda: video.frames([0]).max(),
        "annotated_frames": lambda: len(example.mask_frames),
        "objects": lambda: len(set(example.masks.ravel().tolist()) - {0, VOID}),
        "pixel_0_0": lambda: "void" if (example.masks[:, 0, 0] == VOID).all() else "not void",
    }


def check_dataset(data, options, examples, task=None, or_refused_with=None):
    try:
        opened = rw.open_dataset(data, **options)
    except rw.ReelwrightError as error:
        if or_refused_with is None or or_refused_with not in str(error):
            raise
        return
    assert len(opened) == len(examples)
    for example, expected in zip(opened, examples, strict=True):
        measures = seen_in(example)
        assert {key: measures[key]() for key in expected} == expected
    assert opened.has_masks() == (task == "segment" or "masks" in options)


def check_video(data, frames, read, every_pixel_equals):
    with rw.open_video(data) as video:
        assert len(video) == frames
        for number, value in zip(read, every_pixel_equals, strict=True):  # one at a time, so that each is a seek
            assert set(video.frames([number]).ravel().tolist()) == {value}


@pytest.mark.parametrize("name", sorted(folder.name for folder in CASES.iterdir()))
def test_a_case_gives_its_expected_values(name, ffmpeg, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CASES / name, tmp_path / name))
    subprocess.run(["sh", "make.sh"], check=True, env=os.environ | {"PYTHON": sys.executable})
    expected = json.loads(Path("expected.json").read_text())
    check = {"open_dataset": check_dataset, "open_video": check_video}[expected.pop("call")]
    check(**{key: value for key, value in expected.items() if key not in ("note", "basis")})
