import cv2
import numpy as np
import pytest
import timm
import torch
from small_models import QUICK

import reelwright as rw
from reelwright.encoders import motion


@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (2, 3, 33, 47), (5, 3, 64, 64), (40, 3, 48, 96)])
def test_any_clip_gives_finite_features_even_a_black_one(trained, shape):
    clips = torch.stack([torch.zeros(shape), torch.rand(shape)])
    with torch.no_grad():
        assert trained.module.forward_features(clips).isfinite().all()
        assert torch.allclose(trained.module(clips)[1:], trained.module(clips[1:]), rtol=1e-3, atol=1e-3)


def test_flow_recovers_a_known_shift():
    texture = cv2.GaussianBlur(np.random.default_rng(0).random((64, 64), np.float32), (0, 0), 2) * 6
    shifted = cv2.warpAffine(texture, np.float32([[1, 0, 0.5], [0, 1, -0.25]]), (64, 64), flags=cv2.INTER_CUBIC)
    down, right = motion.lucas_kanade(torch.from_numpy(np.stack([texture, shifted]))[None])
    assert (down.median().item(), right.median().item()) == pytest.approx((-0.25, 0.5), abs=0.08)


def test_the_window_closes_in_on_what_moves():
    grey = torch.zeros(2, 4, 100, 100)
    grey[0, ::2, 20:30, 60:70] = 1
    centre, half = motion.motion_window(grey)
    assert centre.tolist() == [pytest.approx([-0.5, 0.3], abs=0.02), pytest.approx([0, 0], abs=0.02)]
    assert half.tolist() == [pytest.approx([0.3, 0.3]), [1, 1]]
    close = motion.crop_window(grey, centre, half, 30)[0, 0]
    assert close[11:19, 11:19].min() > 0.99
    assert close.sum().item() == pytest.approx(100, rel=0.02)


@pytest.mark.slow
def test_a_head_on_frozen_features_learns_and_scores_as_the_whole_model_does(stand_in_weights, shapes, tmp_path):
    options = QUICK | {"frames": 12, "size": 48, "steps": 200}
    model = rw.train(shapes, tmp_path / "run", freeze_backbone=True, **options)
    assert model.metrics["accuracy"] >= 0.75
    assert model.evaluate(shapes, split="val").metrics == model.metrics


def test_a_failed_download_names_the_way_out(monkeypatch, shapes, tmp_path, cli):
    def offline(name, pretrained, **options):
        assert pretrained
        raise OSError("no network")

    monkeypatch.setattr(timm, "create_model", offline)
    result = cli("train", shapes, "--out", tmp_path / "run")
    assert result.status == 1
    assert "--no-pretrained" in result.err
    assert not (tmp_path / "run").exists()
