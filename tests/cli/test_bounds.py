"""An absurd number is refused with its bounds, by every command and function, before any data is read."""

import math
import typing

import numpy as np
import pytest
from configs import train_config

import reelwright as rw
from reelwright.api.options import list_options
from reelwright.cli.commands import build_app
from reelwright.config import input_size
from reelwright.io.errors import UsageError
from reelwright.media.writing import write_mp4
from reelwright.tasks import all_tasks

ARGUMENTS = {
    "check": ["absent"],
    "show": ["absent", "--out", "sheet.png"],
    "review": ["absent", "--out", "labels.csv", "--no-browser"],
    "train": ["absent", "--out", "run"],
    "eval": ["absent", "absent"],
    "predict": ["absent", "absent"],
    "features": ["absent", "absent", "--out", "f.npz"],
    "export": ["MODEL", "--out", "m.onnx"],
    "pack": ["absent", "--out", "pack"],
    "bench": ["absent"],
    "demo": ["absent"],
}


def numeric_options(command):
    return [option for option in list_options(command) if option.metavar in ("INT", "FLOAT")]


@pytest.mark.parametrize(
    "value", [10**400, -(10**12), 1e31, math.nan, math.inf, True, "three"], ids=lambda v: str(v)[:8]
)
def test_every_numeric_setting(value):
    checked = set()
    for task in all_tasks():
        for command, config in task.configs.items():
            for name in {option.name for option in numeric_options(command)} & config.options().keys():
                with pytest.raises(UsageError, match=rf"--{name.replace('_', '-')} is .*Give .*\d"):
                    task.config(command, {name: value})
                checked.add(name)
    assert len(checked) > 50


@pytest.mark.slow
@pytest.mark.parametrize("command", ARGUMENTS)
def test_every_numeric_flag_is_refused_before_any_data_is_looked_for(cli, command, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = [trained.run if word == "MODEL" else word for word in ARGUMENTS[command]]
    flags = build_app(everything=True)[command].assemble_argument_collection()
    own = {flag.name for flag in flags if {int, float} & {flag.hint, *typing.get_args(flag.hint)}}
    for flag in own | ({"--limit", "--frames", "--devices", "--minutes", "--every"} & {flag.name for flag in flags}):
        done = cli(command, *arguments, flag, 10**40)
        assert done.status == 2, (flag, done.err)
        assert f"{flag} is 1" in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"fps": 1e-30}, "1e-06 to 1,000,000"),
        ({"size": 100_000}, "1 to 8,192 pixels"),
        ({"crop": "64,100000"}, "1 to 8,192 pixels"),
        ({"task": "classify", "frames": 10_000, "size": 1000}, "would take 30.0 GB, past the limit"),
        ({"value_range": "0,1e308"}, "a difference of 1e-30 to"),
        ({"speed": 1e30}, "0.01 to 100"),
        ({"speed": "1e-30,1"}, "0.01 to 100"),
        ({"scale": "1,2,1e-30"}, "0.01 to 16"),
        ({"loss": "mse=1e300"}, "weights of 0 to"),
    ],
)
def test_tiny_values_products_and_numbers_within_text(options, said):
    with pytest.raises(UsageError, match=said):
        train_config(**options)


def test_the_keywords_of_functions(untrained, shapes):
    clips = rw.ClipDataset(shapes, 2000, size=256)
    for call, said in [
        (lambda: rw.ClipDataset("absent", 10**8), "1 to 10,000"),
        (lambda: rw.ClipDataset("absent", seed=2**64), "--seed is"),
        (lambda: clips.set_epoch(2**64), "--epoch is"),
        (lambda: rw.clip_loader(clips, workers=10**6), "0 to 256"),
        (lambda: rw.clip_loader(clips, batch_size=40), "would take 15.7 GB"),
        (lambda: rw.create_model("c3d", num_classes=10**12), "1 to 100,000"),
        (lambda: rw.create_model("drift", context=10**9), "1 to 10,000"),
        (lambda: untrained.stream(fps=1e-30), "--fps is 1e-30"),
        (lambda: untrained.predict("absent.mp4", frames=8, size=8000), "past the limit of 805,306,368 for one input"),
        (lambda: rw.show(shapes, "sheet.png", count=40, frames=2000, size=256), "would take 15.7 GB"),
    ]:
        with pytest.raises(UsageError, match=said):
            call()


@pytest.mark.parametrize("task", ["classify", "forecast"])
def test_a_batch_that_the_machine_cannot_hold(task, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(input_size, "usable_memory", lambda: 10**9)
    with pytest.raises(UsageError, match=r"60,000 clips .* the limit on this machine is 1.0 GB. Lower --batch-size"):
        rw.train(shapes, tmp_path / "run", task=task, pretrained=False, batch_size=60_000, limit=20)


@pytest.mark.parametrize("options", [{"fps": 0.001}, {"fps": 100_000}, {"stride": 5000}])
def test_a_pace_at_which_a_clip_is_one_frame(untrained, shapes, tmp_path, options):
    for call in (
        lambda: untrained.predict(min(shapes.rglob("*.mp4")), **options),
        lambda: untrained.timeline(min(shapes.rglob("*.mp4")), **options),
        lambda: untrained.evaluate(shapes, split="all", **options),
        lambda: rw.show(shapes, tmp_path / "sheet.png", frames=4, **options),
    ):
        with pytest.raises(rw.ReelwrightError, match="only one frame"):
            call()
    assert untrained.predict(np.zeros((1, 48, 48, 3), np.uint8)).label in untrained.classes


def test_hourly_frames_are_written_at_a_rate_that_a_video_can_have(tmp_path):
    write_mp4(tmp_path / "radar.mp4", np.zeros((3, 16, 16, 3), np.uint8), 1 / 3600)
    assert rw.open_video(tmp_path / "radar.mp4").timestamps.tolist() == [0, 100, 200]


def test_a_size_whose_first_layers_would_not_fit_is_refused(untrained, monkeypatch):
    monkeypatch.setattr("reelwright.config.input_size.usable_memory", lambda: 16 * 10**9)
    with pytest.raises(ValueError, match=r"3 frames of 8192x8192 need at least 29\.0 GB"):
        untrained.predict("absent.mp4", frames=3, size=8192)
