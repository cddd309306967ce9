"""What is done where nothing is asked for."""

import numpy as np
import onnxruntime
import pytest
from small_models import QUICK

import reelwright as rw
from reelwright.data.loader.clips import ClipKey

FRAMES = np.random.default_rng(0).integers(0, 256, (12, 24, 24, 3), np.uint8)


@pytest.fixture(scope="module")
def causal(shapes, tmp_path_factory):
    options = {"model": "lstm-test_resnet", "pretrained": False, "steps": 1, "limit": 20, "batch_size": 2}
    return rw.train(shapes, tmp_path_factory.mktemp("causal"), **options, **QUICK)


def last_answer(stream):
    return np.array(list(stream.step(FRAMES).probabilities.values()))


def test_training_clips_are_mirrored_only_when_asked(numbered):
    def flips(**options):
        clips = rw.ClipDataset(numbered, 2, size=24, train=True, **options)
        return {clips.choose(ClipKey(0, epoch), clips.pack.video(0))[1].flipped for epoch in range(20)}

    assert flips() == {False}
    assert flips(flip=True) == {False, True}


def test_a_stream_forgets(causal):
    answer = last_answer(causal.stream())
    assert np.array_equal(answer, last_answer(causal.stream(forget=True)))
    assert np.abs(answer - last_answer(causal.stream(forget=False))).max() > 1e-4


@pytest.mark.slow
def test_the_exported_step_forgets(causal, cli, tmp_path):
    assert cli("export", causal.run, "--stateful", "--out", tmp_path / "m.onnx").status == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for frame in FRAMES:
        found, state = session.run(None, {"frames": frame[None, None], "state": state})
    assert found[0] == pytest.approx(last_answer(causal.stream(forget=True)), abs=1e-5)
    assert found[0] != pytest.approx(last_answer(causal.stream(forget=False)), abs=1e-4)
