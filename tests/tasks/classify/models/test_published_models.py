"""Published weights get the clips that their authors use, and answer only if every tensor was loaded."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import reelwright as rw
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.tasks.classify.models import catalogue


@pytest.mark.parametrize(
    ("name", "video_fps", "frames", "stride"),
    [
        ("timesformer-base", 30, 8, 32),
        ("videomae-base", 30, 16, 4),
        ("vivit-base", 25, 32, 2),
        ("vjepa2-large", 12, 16, 4),
        ("torchvision-s3d", 15, 128, 1),
        ("torchvision-r3d_18", 15, 16, 1),
        ("movinet-a0", 25, 50, 5),
        ("movinet-a2-stream", 25, 50, 5),
        ("movinet-a3", 24, 120, 2),
        ("movinet-a4", 24, 80, 3),
    ],
)
def test_the_frames_are_those_of_the_authors_configuration(name, video_fps, frames, stride):
    entry = catalogue.find_model(name)
    sampling = Preprocessing.published(entry.published_clip or entry.defaults.clip).sampling
    assert sampling.at(0, np.arange(300) / video_fps).tolist() == list(range(0, frames * stride, stride))


@pytest.fixture
def published(monkeypatch):
    """The tensors that movinet-a0 downloads."""
    entry = catalogue.MODELS["movinet-a0"]
    tensors = entry.build(2).state_dict()
    stand_in = replace(entry, published=lambda: StoredWeights("a0.tar.gz", tensors, ("a", "b")))
    monkeypatch.setitem(catalogue.MODELS, "movinet-a0", stand_in)
    return tensors


def test_a_short_video_fills_the_long_clip_by_repeating(published):
    model, seen = rw.load("movinet-a0", precision="fp32"), []
    model.module.stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    video = np.arange(0, 250, 25, dtype=np.uint8)[:, None, None, None] * np.ones((32, 32, 3), np.uint8)
    model.predict(video, size=32)
    assert (255 * torch.cat(seen).mean((1, 2, 3))).tolist() == pytest.approx(list(range(0, 250, 25)) * 5, abs=3)


@pytest.mark.parametrize("name", ["layers.3.rezero", "head.hidden.weight"])
def test_a_layer_that_is_left_random_is_refused(published, name):
    del published[name]
    with pytest.raises(rw.ReelwrightError, match=f"a0.tar.gz: has no values for 1 tensor, such as {name}"):
        rw.load("movinet-a0")


def test_a_tensor_that_is_dropped_is_refused(published):
    published["layers.3.offset"] = torch.ones(3)
    with pytest.raises(rw.ReelwrightError, match=r"no place for its 1 tensor, such as layers\.3\.offset"):
        rw.load("movinet-a0")
