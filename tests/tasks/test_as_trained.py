"""A model of any task reads new data as its run's data was described, and a flag undoes the run's setting."""

import json
import shutil

import numpy as np
import pytest
from drawn import write_video
from paths import TESTS
from small_models import Tiny
from torch import nn

import reelwright as rw
from reelwright.config.clips import ClipConfig
from reelwright.config.data import PackSettings
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.loader.sampling import Sampling
from reelwright.data.loader.views import Views

SEGMENTER = TESTS / "formats" / "segment-run-v1"


class Repeater(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, past):
        return past[:, -1:] + 0 * self.bias


def test_a_segmenter_keeps_its_range_of_values_and_its_rate(tmp_path, capsys):
    file = shutil.copytree(SEGMENTER, tmp_path / "run") / "run.json"
    record = json.loads(file.read_text())
    record["settings"] |= {"value_range": "0,25500", "source_fps": 7.0}
    file.write_text(json.dumps(record))
    frames, mask = np.full((3, 48, 48, 3), 20, np.uint8), np.zeros((48, 48), np.uint8)
    mask[10:26, 10:26] = 1
    for step in range(3):
        frames[step, 10:26, 10 + 4 * step : 26 + 4 * step] = (120, 30, 60)
    model, numbers = rw.load(file.parent, precision="fp32"), frames * np.float32(100)
    wanted = rw.load(SEGMENTER, precision="fp32").predict(frames, mask=mask).masks
    found = model.predict(numbers, mask=mask, out=tmp_path / "masks")
    assert "As in training: --source-fps 7.0 --value-range 0,25500" in capsys.readouterr().err
    assert np.array_equal(found.masks, wanted)
    assert rw.open_video(found.overlay).fps == pytest.approx(7)
    stream = model.stream()
    assert np.array_equal([stream.step(frame, None if n else mask) for n, frame in enumerate(numbers)], wanted)


def test_no_loop_and_no_segments_undo_the_run():
    pace = Sampling(8, fps=2.5)
    run = Preprocessing(Sampling(8, segments=True, loop=True), (32, 32), Views(), PackSettings(), pace)
    assert run.changed_by(ClipConfig()).sampling == run.sampling
    assert run.changed_by(ClipConfig(loop=False)).sampling == Sampling(8, segments=True)
    assert run.changed_by(ClipConfig(segments=False)).sampling == Sampling(8, fps=2.5, loop=True)
    assert run.changed_by(ClipConfig(segments=False, loop=False, stride=3)).sampling == Sampling(8, stride=3)


def test_region_none_undoes_the_run(untrained, shapes, tmp_path):
    file = shutil.copytree(untrained.run, tmp_path / "run") / "run.json"
    record = json.loads(file.read_text())
    record["preprocessing"]["pack"]["region"] = [0, 0, 16, 16]
    file.write_text(json.dumps(record))
    cropping, video = rw.load(file.parent, module=Tiny(), precision="fp32"), min(shapes.rglob("*.mp4"))
    whole = untrained.predict(video).probabilities
    assert cropping.predict(video).probabilities != whole
    assert cropping.predict(video, region="none").probabilities == whole


def test_frames_with_no_rate_are_taken_to_have_that_of_the_training_videos(untrained):
    def answer(frames, **options):
        return list(untrained.predict(frames, **options).probabilities.values())

    frames = np.random.default_rng(0).integers(0, 256, (10, 24, 24, 3), np.uint8)
    every_third = pytest.approx(answer(frames[::3], stride=1), abs=1e-6)
    assert answer(frames, fps=5) == every_third  # the training videos have 15 fps
    assert answer(frames[::3], fps=5) == every_third
    assert answer(frames, fps=5, source_fps=5) != every_third


@pytest.mark.slow
def test_a_forecaster_takes_videos_of_mixed_rates_at_the_slowest(tmp_path):
    for name, rate in {"a": 10, "b": 30, "c": 30}.items():
        write_video(tmp_path / "data" / f"{name}.mp4", rate + ord(name), rate=rate)
    options = {"task": "forecast", "model": Repeater(), "context": 2, "horizon": 1, "size": 16, "steps": 1}
    assert "at 10 fps" in repr(rw.train(tmp_path / "data", tmp_path / "run", **options))
    assert "at stride 1" in repr(rw.train(tmp_path / "data", tmp_path / "every", stride=1, **options))
