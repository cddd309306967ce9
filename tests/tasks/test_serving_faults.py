"""A trained model runs out of memory, overflows, or is asked for what its task lacks."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from colour_segmenter import save_mask, squares
from drawn import gliding
from small_feelvos import small_feelvos
from small_models import tiny_transformer

import reelwright as rw
from reelwright.media.writing import write_mp4


@contextmanager
def short_of_memory(remedy):
    """The allocator itself refuses, so the error has its real words."""
    with (
        torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8)),
        pytest.raises(rw.ReelwrightError, match=f": the memory ran out.*{remedy}"),
    ):
        yield


@pytest.mark.parametrize("use", ["predict", "evaluate", "features", "timeline"])
def test_a_classifier_names_the_remedy(trained, shapes, use):
    with short_of_memory("lower --frames or --size"):
        getattr(trained, use)(shapes)


def test_a_model_of_one_shape_tells_it_from_a_wrong_shape(tmp_path):
    model, frames = rw.load(tiny_transformer("videomae", tmp_path / "model")), squares(8)[0]
    write_mp4(video := tmp_path / "clip.mp4", frames, 10)
    with short_of_memory("take a smaller model"):
        model.predict(video)
    with pytest.raises(rw.ReelwrightError, match="it is made for 6 frames of 32x32"):
        model.predict(video, size=48)


def test_a_forecaster_names_the_remedy(tmp_path):
    np.save(data := tmp_path / "blobs.npy", gliding(8))
    model = rw.train(data, tmp_path / "run", model="convlstm", context=2, horizon=1, size=8, steps=1, batch_size=1)
    for use in (model.predict, model.evaluate):
        with short_of_memory("lower --horizon or --size"):
            use(data)


def test_a_segmenter_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: small_feelvos())
    model, (frames, ids) = rw.load("sam2.1-tiny"), squares(4)
    write_mp4(video := tmp_path / "clip.mp4", frames, 10)
    (masks := tmp_path / "masks").mkdir()
    for number, mask in enumerate(ids):
        save_mask(masks / f"{number:05}.png", mask)
    for use in (model.predict, model.evaluate):
        with short_of_memory("track fewer objects"):
            use(video, masks=masks)
        with short_of_memory("leave out --finetune-steps"):
            use(video, masks=masks, finetune_steps=1)


@pytest.mark.parametrize("use", ["predict", "evaluate"])
def test_an_output_that_is_not_finite_names_the_remedy(untrained, shapes, use):
    with (
        untrained.module.register_forward_hook(lambda module, inputs, logits: logits * torch.nan),
        pytest.raises(rw.ReelwrightError, match=r"\.mp4: the model's output is not finite.*--precision fp32"),
    ):
        getattr(untrained, use)(shapes)


def test_a_classifier_refuses_a_mask_that_is_an_array(untrained, shapes):
    with pytest.raises(rw.ReelwrightError, match="what is for --task segment: --mask"):
        untrained.predict(shapes, mask=np.ones((4, 4)))


def test_a_segmenter_refuses_an_export_before_it_looks_at_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: small_feelvos())
    with pytest.raises(rw.ReelwrightError, match="is a segmenter, and cannot be exported"):
        rw.load("sam2.1-tiny").export(tmp_path / "model.pt")
