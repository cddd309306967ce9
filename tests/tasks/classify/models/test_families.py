"""The smallest member of every family learns classes that only motion reveals, and then does all that a model does."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from drawn import bar, bars
from small_models import tiny_transformer

import reelwright as rw
from reelwright.tasks.classify.models import c3d, catalogue

pytestmark = pytest.mark.slow

SMALLEST = {
    "motion-resnet18": {"steps": 10},
    "movinet-a0": {"size": 48, "steps": 80},
    "movinet-a0-stream": {"size": 48, "steps": 80},
    "r2plus1d-10": {},
    "r3d-10": {},
    "ir-csn-26": {"size": 48},
    "ip-csn-26": {"size": 48},
    "c3d": {"steps": 60, "lr": 3e-4},
    "i3d": {},
    "tsn-diff-resnet18": {},
    "tsm-resnet18": {},
    "lstm-resnet18": {"steps": 120},
    "torchvision-s3d": {"frames": 13, "batch_size": 6},
    "videomae": {"frames": 6, "steps": 600, "lr": 1e-3},
}


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moving")
    return {"train": bars(folder, 40, seed=0), "test": bars(folder, 20, seed=1)}


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in SMALLEST])
def model(request, moving, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("run"), request.param
    options = {"steps": 50, "frames": 4, "size": 32, "clips": 2, "pretrained": False, "precision": "fp32"} | SMALLEST[
        name
    ]
    name = str(tiny_transformer("videomae", folder / "videomae")) if name == "videomae" else name
    with pytest.MonkeyPatch.context() as patch:
        # At its published width, C3D spends minutes on updating weights that these small frames do not need.
        patch.setattr(c3d, "_CONVS", {layer: min(width, 128) for layer, width in c3d._CONVS.items()})
        patch.setattr(c3d, "_DENSE", 1024)
        yield rw.train(moving["train"], folder / "run", model=name, val=moving["test"], **options)


def clip_for(model, moving):
    """At the model's size, so that nothing is scaled."""
    described = json.loads((model.run / "run.json").read_text())["preprocessing"]
    clips = rw.ClipDataset(moving["test"], described["sampling"]["frames"], size=described["size"])
    return clips[20].frames.permute(0, 2, 3, 1).contiguous().numpy()


def probabilities_for(model, clip):
    with torch.no_grad():
        return model.module(torch.from_numpy(clip).movedim(-1, 1)[None] / 255).softmax(1)[0].numpy()


def test_every_family_is_here():
    """The probe has its own tests, as it makes no steps."""
    assert {entry.family for entry in catalogue.built_in_models().values()} - {"features", "probe"} == {
        catalogue.find_model(name).family for name in SMALLEST if name != "videomae"
    }


def test_it_learns_motion(model):
    assert model.metrics["accuracy"] >= 0.9


def test_it_saves_and_loads(model, moving):
    assert (
        rw.load(model.run, precision="fp32").evaluate(moving["test"]).metrics["accuracy"] == model.metrics["accuracy"]
    )


def test_its_features_tell_the_classes_apart(model, moving):
    found = model.features(moving["test"])
    assert found.features.shape[0] == len(found.ids) == 40
    layer = "head.lstm" if "lstm" in repr(model.module) else None
    assert model.evaluate(moving["test"], method="svm", split="all", layer=layer).metrics["accuracy"] >= 0.8


def test_it_streams(model, moving):
    clip, stream = clip_for(model, moving), model.stream()
    last = [stream.step(frame) for frame in clip][-1]
    assert list(last.probabilities.values()) == pytest.approx(probabilities_for(model, clip), abs=1e-4)


def test_it_exports(model, moving, tmp_path):
    clip, session = clip_for(model, moving), onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    assert session.run(None, {"frames": np.stack([clip] * 5)})[0][4] == pytest.approx(
        probabilities_for(model, clip), abs=1e-3
    )


@pytest.mark.parametrize("forget", [False, True])
@pytest.mark.parametrize("name", ["movinet-a0-stream", "lstm-test_resnet", "tsn-test_resnet"])
def test_the_one_frame_step_exports(name, forget, moving, tmp_path):
    options = {"steps": 5, "frames": 4, "size": 32, "limit": 20, "pretrained": False, "precision": "fp32"}
    model = rw.train(moving["train"], tmp_path / "run", model=name, **options)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx", stateful=True, forget=forget))
    state, stream = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), model.stream(forget=forget)
    # A barely trained MoViNet amplifies rounding: PyTorch's own float32 is up to 7e-4 from its float64.
    rounding = 5e-3 if name.startswith("movinet") else 1e-4
    for frame in bar(np.random.default_rng(2), 1, 12):
        found, state = session.run(None, {"frames": frame[None, None], "state": state})
        assert found[0] == pytest.approx(list(stream.step(frame).probabilities.values()), abs=rounding)
