import json

import numpy as np
import onnxruntime
import pytest
import torch
from small_models import QUICK, Tiny

import reelwright as rw

pytestmark = pytest.mark.slow


def test_the_default_model_exports_as_the_contract_says(trained, shapes, tmp_path, cli):
    assert cli("export", trained.run, "--out", tmp_path / "m.onnx", "--json").json == {
        "output": str(tmp_path / "m.onnx")
    }
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    described = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert [described[key] for key in ("classes", "frames", "size", "fps", "resize")] == [
        list(trained.classes),
        7,
        [48, 48],
        15,
        "stretch",
    ]
    assert (session.get_inputs()[0].type, session.get_inputs()[0].shape) == ("tensor(uint8)", ["batch", 7, 48, 48, 3])
    videos = sorted(shapes.rglob("*000.mp4"))
    found = session.run(None, {"frames": np.stack([rw.open_video(video).frames(range(2, 9)) for video in videos])})[0]
    assert found == pytest.approx(
        np.array([list(one.probabilities.values()) for one in trained.predict(videos, clips=1)]), abs=1e-3
    )
    still = np.repeat(rw.open_video(videos[0]).frames([0]), 7, 0)
    wanted = list(trained.predict(still).probabilities.values())
    assert session.run(None, {"frames": still[None]})[0][0] == pytest.approx(wanted, abs=1e-3)
    assert rw.__file__.encode()[:-12] not in (tmp_path / "m.onnx").read_bytes()


def test_a_sliding_window_exports_with_its_state(shapes, tmp_path):
    model = rw.train(shapes, tmp_path / "run", model=Tiny(), steps=20, lr=0.01, **QUICK)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx", stateful=True))
    frames, state = (
        np.random.default_rng(0).integers(0, 256, (9, 24, 24, 3), np.uint8),
        np.zeros((1, session.get_inputs()[1].shape[1]), np.float32),
    )
    for frame in frames:
        found, state = session.run(None, {"frames": frame[None, None], "state": state})
    assert found[0] == pytest.approx(list(model.predict(frames[-4:]).probabilities.values()), abs=1e-5)


class Guarded(Tiny):
    def forward(self, clips):
        change = (clips - clips[:, :1]).abs().mean((1, 2, 3, 4))[:, None]
        return super().forward(clips) * (change / (change + 1e-9))


def test_a_tiny_constant_that_guards_a_division_is_kept(shapes, tmp_path):
    model = rw.train(shapes, tmp_path / "run", model=Guarded(), steps=1, **QUICK)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    assert session.run(None, {"frames": np.zeros((1, 4, 24, 24, 3), np.uint8)})[0][0] == pytest.approx([0.25] * 4)


class Changeable(Tiny):
    def forward(self, clips):
        return super().forward(clips) + torch.arange(4) * torch.compiler.is_exporting()


class Branching(Tiny):
    def forward(self, clips):
        return super().forward(clips if clips.mean() > 0.5 else 1 - clips)


@pytest.mark.parametrize(("module", "message"), [(Changeable, "disagrees"), (Branching, "cannot be exported")])
def test_an_export_that_is_not_the_model_is_not_written(module, message, shapes, tmp_path):
    model = rw.train(shapes, tmp_path / "run", model=module(), steps=1, **QUICK)
    with pytest.raises(rw.ReelwrightError, match=message):
        model.export(tmp_path / "m.onnx")
    assert not list(tmp_path.glob("m.*"))
