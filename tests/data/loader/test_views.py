"""Which clips and crops a video is scored on, and what a training clip's augmentation does."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from configs import train_config
from drawn import numbers_of
from hypothesis import given
from hypothesis import strategies as st
from small_models import QUICK, Tiny

import reelwright as rw
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.cropping import Crop
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.loader.sampling import Sampling
from reelwright.data.loader.views import Views
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.scorer import pool_logits


def clips_of(views, sampling, count):
    times = np.arange(count) / 25
    return [sampling.at(start, times).tolist() for start in views.starts(sampling, times)]


@given(st.integers(1, 300), st.integers(1, 16), st.integers(1, 4))
def test_ten_clips_start_where_vmzs_do(count, frames, stride):
    last_start = max(0, count - ((frames - 1) * stride + 1))
    starts = [clip[0] for clip in clips_of(Views(clips=10), Sampling(frames, stride), count)]
    assert starts == [i * last_start // 9 for i in range(10)]


@given(st.integers(1, 200), st.integers(2, 16), st.integers(-8, 1), st.sampled_from([{"stride": 1}, {"fps": 25}]))
def test_consecutive_clips_are_mpacts(count, length, overlap, how):
    hop = length - overlap
    wanted = [[(k * hop + t) % count for t in range(length)] for k in range(max(1, (count - length) // hop + 1))]
    assert clips_of(Views(overlap=overlap), Sampling(length, loop=True, **how), count) == wanted


def test_consecutive_clips_end_with_the_video_unless_it_loops():
    assert [len(clips_of(Views(clips=10, overlap=0), Sampling(16, loop=loop), 40)) for loop in (False, True)] == [2, 10]


def test_random_offsets_vary_and_repeat():
    each = [clips_of(Views(clips=6, offset="clip"), Sampling(4), 100) for _ in range(2)]
    assert each[0] == each[1]
    assert len({clip[0] for clip in each[0]}) > 3
    firsts = [clips_of(Views(clips=2, offset="video"), Sampling(4, loop=True), count) for count in range(50, 60)]
    assert len({clips[0][0] for clips in firsts}) > 3
    assert all(clips[1][0] == (clips[0][0] + 4) % count for count, clips in enumerate(firsts, 50))


def test_crops_are_the_published_ones():
    ten = Views(crops=10).crop_boxes((256, 340), (224, 224))
    assert [(crop.top, crop.left) for crop in ten] == [(0, 0), (0, 116), (32, 0), (32, 116), (16, 58)] * 2
    assert [(crop.height, crop.width, crop.flipped) for crop in ten] == [(224, 224, False)] * 5 + [(224, 224, True)] * 5
    assert Views(crops=3).crop_boxes((340, 256), (256, 256)) == [Crop(top, 0, 256, 256) for top in (0, 42, 84)]


@pytest.mark.parametrize(("pool", "wanted"), [("mean", [0.4, 0.6]), ("max", [0.5, 0.5])])
def test_pooling_and_clip_accuracy_worked_out_by_hand(pool, wanted):
    logits = torch.tensor([[0.9, 0.1], [0.2, 0.8], [0.1, 0.9], [0.3, 0.7]]).log()
    draws = [ClipKey(0, None, 0), ClipKey(0, None, 1), ClipKey(0, None, 2), ClipKey(1, None, 0)]
    pack = SimpleNamespace(column={"source": ["one.mp4", "two.mp4"]}.get)
    data = LabelledVideos(pack, ("a", "b"), np.array([0, 1]), np.arange(2))
    probabilities, clips, right = zip(*pool_logits(logits, draws, data, Pooling(pool)).values(), strict=True)
    assert np.array(probabilities) == pytest.approx(np.array([wanted, [0.3, 0.7]]))
    assert (clips, right) == ((3, 1), (1, 1))


@pytest.mark.slow
def test_eval_and_predict_take_the_same_views(shapes, tmp_path):
    pack = rw.pack(shapes, tmp_path / "pack", limit=8)
    model = rw.train(pack, tmp_path / "run", model=Tiny(), steps=20, lr=0.01, **QUICK)
    options = {"frames": 6, "segments": True, "clips": 2, "crops": 10, "pool": "max"}
    result = model.evaluate(pack, split="all", **options)
    assert (result.videos, result.metrics["clips"]) == (8, 160)
    for scored, predicted, usual in zip(
        result.predictions, model.predict(pack, **options), model.predict(pack), strict=True
    ):
        assert scored.probabilities == pytest.approx(predicted.probabilities, abs=1e-5)
        assert scored.probabilities != pytest.approx(usual.probabilities, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_the_last_frame_is_what_tsn_says_of_it_alone(stand_in_weights, shapes, tmp_path, frozen):
    model = rw.train(
        shapes, tmp_path / "run", model="tsn-resnet18", steps=5, pool="last", freeze_backbone=frozen, **QUICK
    )
    assert model.evaluate(shapes, split="val").metrics["auc"] == model.metrics["auc"]
    frames = np.random.default_rng(0).integers(0, 256, (4, 24, 24, 3), np.uint8)
    alone = model.predict(frames[-1:], pool="mean", axes="THWC").probabilities
    assert model.predict(frames).probabilities == pytest.approx(alone, abs=1e-5)
    assert model.predict(frames, pool="mean").probabilities != pytest.approx(alone, abs=1e-5)


def training_clips(numbered, tmp_path, **options):
    settings, pack = train_config(frames=5, size="64,96", min_crop=1, **options), rw.pack(numbered, tmp_path / "pack")
    clips = Preprocessing.choose(settings, pack).dataset(pack, Augmentation.of(settings))
    return [clips.load(ClipKey(0, epoch)).frames.permute(0, 2, 3, 1) for epoch in range(30)]


@pytest.mark.parametrize("how", [{"stride": 4}, {"fps": 6.25}])
def test_speed_and_reversal_change_which_frames_come(numbered, tmp_path, how):
    steps = [np.diff(numbers_of(clip)) for clip in training_clips(numbered, tmp_path, speed=2, reverse="clips", **how)]
    assert all(np.ptp(step) <= 1 for step in steps)
    speeds = np.mean(steps, 1) / 4
    assert 0.5 <= np.abs(speeds).min() < 0.7
    assert 1.5 < np.abs(speeds).max() <= 2
    assert 8 < (speeds < 0).sum() < 22


def test_jitter_is_one_change_for_the_whole_clip():
    greys, colours = [], []
    for seed in range(30):
        clip = np.tile(np.uint8([[100, 100, 100], [160, 80, 60]]), (3, 4, 4, 1))
        Augmentation(jitter=0.3).recolour(clip, np.random.default_rng(seed))
        assert (clip == clip[0]).all()
        assert np.ptp(clip[0, 0, 0]) <= 1
        greys, colours = (
            [*greys, clip[0, 0, 0, 0]],
            [*colours, (int(clip[0, 0, 1, 1]) - clip[0, 0, 1, 2].item()) / np.ptp(clip[0, 0, 1])],
        )
    assert 69 <= min(greys) < 80
    assert 120 < max(greys) <= 131
    assert np.ptp(colours) > 0.2
