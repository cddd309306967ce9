"""A long video's answer comes from all of it."""

import json

import numpy as np
import pytest
import torch
from drawn import write_video
from hypothesis import given
from hypothesis import strategies as st
from paths import TESTS
from torch import nn

import reelwright as rw
from reelwright.data.loader.sampling import Sampling
from reelwright.data.loader.views import Views
from reelwright.tasks.classify.pooling import background_class
from reelwright.tasks.classify.record import ClassifierRecord

RATE = 5


class Brightness(nn.Module):
    """Says the first class of a bright clip and the second of a dark one, however it is trained."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))

    def forward(self, clips):
        lead = 20 * (clips.mean((1, 2, 3, 4)) - 0.5) + 0 * self.unused
        return torch.stack([lead, -lead], 1)


def lit(path, seconds, flash=(0, 0)):
    """A dim noisy picture, which is bright from one time to another."""
    rng = np.random.default_rng(list(path.name.encode()))

    def draw(number, size):
        level = 200 if flash[0] <= number / RATE < flash[1] else 30
        return (level + rng.integers(0, 30, (*size, 3))).astype(np.uint8)

    return write_video(path, seconds * RATE, size=(16, 16), rate=RATE, draw=draw)


def trained_on_flashes(folder, dark, **options):
    for number in range(3):
        lit(folder / "data" / "flash" / f"f{number}.mp4", 1, (0, 1))
        lit(folder / "data" / dark / f"d{number}.mp4", 1)
    return rw.train(folder / "data", folder / "run", model=Brightness(), steps=1, size=16, precision="fp32", **options)


@given(
    st.sampled_from(
        [
            Sampling(16, fps=15),
            Sampling(8, fps=1),
            Sampling(16, stride=2),
            Sampling(8, segments=True, window=2),
            Sampling(8, segments=True, window=45),
            Sampling(3, segments=True),
        ]
    ),
    st.integers(11, 200),
    st.booleans(),
)
def test_no_part_of_a_long_video_goes_unseen(sampling, seconds, uneven):
    steps = np.where(np.arange(seconds * 25) < 100, 0.12 if uneven and sampling.fps else 0.04, 0.04)
    times = np.cumsum([0, *steps])
    starts = Views().starts(sampling, times)
    seen = times[np.unique([sampling.at(start, times) for start in starts])]
    assert np.diff([0, *seen, times[-1]]).max() <= (2.1 if sampling.segments else 0.13 + 1 / (sampling.fps or 12.5))
    assert len(starts) <= 5 + times[-1]


def test_a_short_video_keeps_its_five_clips_and_a_count_stays_as_given():
    times = np.arange(251) / 25
    assert Views().starts(Sampling(11), times) == [0, 60, 120, 180, 240]
    assert Views().starts(Sampling(4, segments=True, window=1), times) == [0.5]
    assert Views(clips=3).starts(Sampling(11), np.arange(1511) / 25) == [0, 750, 1500]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, *(pytest.param({name: True}, marks=pytest.mark.slow) for name in ("segments", "multi_label"))]
)
def test_four_seconds_in_a_minute_give_the_label(tmp_path, options):
    dark = "still" if "multi_label" in options else "nothing"
    model = trained_on_flashes(tmp_path, dark, **options)
    videos = [lit(tmp_path / "test" / "flash" / f"at{at}.mp4", 60, (at, at + 4)) for at in (0, 21, 56)]
    quiet = lit(tmp_path / "test" / dark / "quiet.mp4", 60)
    assert ["flash" in one.labels for one in model.predict([*videos, quiet])] == [True, True, True, False]
    scored = model.evaluate(tmp_path / "test").predictions
    assert ["flash" in one.labels for one in scored] == [True, True, True, False]
    assert model.predict(videos[1], pool="mean").probabilities["flash"] == pytest.approx(4 / 60, abs=0.02)


@pytest.mark.slow
def test_without_a_class_for_nothing_the_mean_is_given_and_the_parts_are_named(tmp_path, capsys):
    model = trained_on_flashes(tmp_path, "shade")
    video = lit(tmp_path / "minute.mp4", 60, (21, 25))
    capsys.readouterr()
    assert model.predict(video).probabilities["flash"] == pytest.approx(4 / 60, abs=0.02)
    said = capsys.readouterr().err
    assert "'flash' from 21 s to 25 s" in said
    assert "--timeline" in said
    assert model.predict(video, background="shade").label == "flash"
    assert model.predict(video, clips=2).probabilities["flash"] < 1e-3
    with pytest.raises(rw.ReelwrightError, match="has no class"):
        model.predict(video, background="sun")


@pytest.mark.slow
def test_validation_sees_all_of_a_long_video(tmp_path):
    lit(tmp_path / "val" / "flash" / "event.mp4", 60, (21, 25))
    lit(tmp_path / "val" / "noFlash" / "quiet.mp4", 60)
    assert trained_on_flashes(tmp_path, "noFlash", val=tmp_path / "val").metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("classes", "named", "wanted"),
    [
        (["fight", "noFight"], None, 1),
        (["Background", "fall", "walk"], None, 0),
        (["moving", "Still"], None, 1),
        (["background", "rest", "run"], None, 0),
        (["rest", "run", "still"], None, None),
        (["sit", "run"], None, None),
        (["sit", "run"], "Sit", 0),
        (["ice", "notice", "sign"], None, None),
    ],
)
def test_which_class_means_that_nothing_happens(classes, named, wanted):
    assert background_class(classes, named) == wanted


def test_slowed_segments_come_from_anywhere_in_the_video():
    times = np.arange(200) / 25
    clips = np.array([Sampling(4, segments=True).random(times, np.random.default_rng(n), 0.5) for n in range(200)])
    assert clips.min() < 20
    assert clips.max() > 180
    assert np.ptp(clips, axis=1).max() <= 100


def test_an_earlier_run_with_segments_takes_its_window_from_its_pace():
    clip = {"frames": 8, "stride": None, "fps": None, "segments": True, "loop": False}
    stored = {"sampling": clip, "pace": clip | {"segments": False, "fps": 4.0}, "size": [8, 8], "views": {}, "pack": {}}
    values = json.loads((TESTS / "formats" / "run-v1" / "run.json").read_text()) | {"preprocessing": stored}
    assert ClassifierRecord.parse(TESTS, values).preprocessing.sampling.window == 2
