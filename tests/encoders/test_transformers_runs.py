"""A run opens under any version of transformers, and weights that it loads only in part give no answer."""

import json
import shutil

import numpy as np
import pytest
import torch
from paths import TESTS
from runs import Crash, crash, loss_that, record_of
from safetensors.torch import load_file, save_file
from small_models import same_weights, tiny_transformer
from torch.nn.functional import cross_entropy

import reelwright as rw
from reelwright.encoders import transformers_library
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors

transformers = pytest.importorskip("transformers")

OLD_RUNS = TESTS / "formats" / "transformers-runs-v1"
"""Each was trained and scored under the version of transformers in its name."""
FEATURES = json.loads(OLD_RUNS.with_suffix(".expected.json").read_text())
CLIP = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (1, 4, 16, 16, 3))).movedim(-1, 2) / 255


@pytest.fixture
def clips(tmp_path):
    videos = np.random.default_rng(0).integers(0, 256, (12, 6, 32, 32, 3), np.uint8)
    np.savez(tmp_path / "clips.npz", video=videos, label=np.arange(12) % 2)
    return tmp_path / "clips.npz"


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "changed.safetensors", {"format": "pt"})
    (folder / "changed.safetensors").replace(folder / "model.safetensors")


@pytest.mark.parametrize("name", FEATURES)
def test_a_run_from_another_version_of_transformers_answers_as_it_did(name, tmp_path):
    run = shutil.copytree(OLD_RUNS / name, tmp_path / name)
    shutil.copy(run / "model.safetensors", run / "step-2.safetensors")
    for checkpoint in (None, 2):
        features = rw.load(run, checkpoint=checkpoint).module.forward_features(CLIP)
        assert features[0].tolist() == pytest.approx(FEATURES[name], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["videomae-5.12.1", "vivit-5.27.1"])
def test_such_a_run_is_taken_whole_as_first_weights(name, clips, tmp_path, capsys):
    model = rw.train(clips, tmp_path / "run", weights=OLD_RUNS / name, steps=1, freeze_backbone=True, precision="fp32")
    record = record_of(model.run)
    assert (record["weights"]["missing"], record["weights"]["unused"]) == ([], [])
    assert "not loaded" not in capsys.readouterr().err
    assert model.module.forward_features(CLIP)[0].tolist() == pytest.approx(FEATURES[name], abs=1e-4)


@pytest.mark.parametrize("kind", ["videomae", "vivit"])
def test_tensors_have_their_published_names_by_transformers_own_renamings(kind, tmp_path, monkeypatch):
    """Without our table of past renamings, as for one that a later version brings."""
    monkeypatch.setattr(transformers_library, "_RENAMED", {})
    network = rw.create_model(str(tiny_transformer(kind, tmp_path)), num_classes=3)
    published = load_file(OLD_RUNS / f"{kind}-5.0.0" / "model.safetensors")
    assert {name for name in network.state_dict() if ".layer.1." not in name} == set(published)


@pytest.mark.slow
def test_a_run_resumes_when_transformers_orders_its_layers_differently(clips, tmp_path, monkeypatch):
    options = {"model": str(tiny_transformer("vivit", tmp_path / "vivit")), "steps": 4, "checkpoint_steps": 2}
    options |= {"lr": 0.01, "average": 0.9, "precision": "fp32", "clip_grad": 1e9}
    whole = rw.train(clips, tmp_path / "whole", loss=cross_entropy, **options)
    with pytest.raises(Crash):
        rw.train(clips, tmp_path / "run", loss=loss_that(crash, 4), **options)
    (checkpoint,) = (tmp_path / "run").rglob("*.last.safetensors")
    assert not [name for name in read_tensors(checkpoint)[0] if "q_proj" in name]

    layer = transformers.models.vivit.modeling_vivit.VivitLayer
    build = layer.__init__

    def reordered(self, config):
        build(self, config)
        self._modules["attention"] = self._modules.pop("attention")

    monkeypatch.setattr(layer, "__init__", reordered)
    assert same_weights(rw.train(clips, tmp_path / "run", loss=cross_entropy, **options).module, whole.module)


@pytest.mark.slow
def test_an_unfinished_run_with_the_layers_own_names_resumes(clips, tmp_path, monkeypatch):
    """That is how version 1 of the run folder has it, with no list of the optimiser's parameters."""
    options = {"model": str(tiny_transformer("vivit", tmp_path / "vivit")), "steps": 4, "checkpoint_steps": 2}
    options |= {"pretrained": False, "lr": 0.01, "average": 0.9, "precision": "fp32"}
    whole = rw.train(clips, tmp_path / "whole", loss=cross_entropy, **options)
    with monkeypatch.context() as patch:
        patch.setattr(transformers_library.PublishedNames, "use_in_state_dict", lambda *arguments: None)
        with pytest.raises(Crash):
            rw.train(clips, tmp_path / "run", loss=loss_that(crash, 4), **options)
    (checkpoint,) = (tmp_path / "run").rglob("*.last.safetensors")
    tensors, metadata = read_tensors(checkpoint)
    assert any("q_proj" in name for name in tensors)
    write_tensors(checkpoint, tensors, {"position": metadata["position"]})
    assert same_weights(rw.train(clips, tmp_path / "run", loss=cross_entropy, **options).module, whole.module)


def test_videomaes_published_biases_reach_its_attention(tmp_path):
    folder = tiny_transformer("videomae", tmp_path)
    rewrite(folder, lambda tensors: tensors | {"videomae.encoder.layer.0.attention.attention.v_bias": torch.ones(48)})
    values = rw.load(folder).module.backbone.get_submodule("videomae.encoder.layer.0.attention.attention.value")
    assert values(torch.zeros(48)).tolist() == [1] * 48


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("layer.1.output.dense.bias", "", "finds no values for 1 tensor"),
        ("q_bias", "query_offset", "has no place for 2 tensors, such as .*query_offset"),
    ],
)
def test_a_checkpoint_that_loads_only_in_part_is_refused(old, new, fault, tmp_path):
    folder = tiny_transformer("videomae", tmp_path)
    rewrite(folder, lambda tensors: {k.replace(old, new): v for k, v in tensors.items() if new or old not in k})
    with pytest.raises(rw.ReelwrightError, match=fault):
        rw.load(folder)
    with pytest.raises(rw.ReelwrightError, match=fault):
        rw.create_model(str(folder), num_classes=2)


def test_a_checkpoint_from_pretraining_can_be_trained_but_does_not_answer_through_random_layers(tmp_path):
    folder = tiny_transformer("videomae", tmp_path)
    decoder = {"decoder.head.weight": torch.ones(2, 2), "mask_token": torch.ones(2)}
    rewrite(folder, lambda tensors: {k: v for k, v in tensors.items() if k.startswith("videomae.")} | decoder)
    assert rw.create_model(str(folder), num_classes=2)(torch.rand(1, 6, 3, 32, 32)).shape == (1, 2)
    with pytest.raises(rw.ReelwrightError, match=r"has no values for 2 tensors, such as backbone\.fc_norm"):
        rw.load(folder)


def test_vivit_names_the_classes_of_kinetics_and_keeps_its_own_colours_with_no_processor(tmp_path):
    folder = tiny_transformer("vivit", tmp_path, classes=[f"LABEL_{number}" for number in range(400)])
    for file in folder.glob("*processor*.json"):
        file.unlink()
    model = rw.load(folder)
    assert model.classes[116] == "eating spaghetti"  # what transformers' own example shows, and calls LABEL_116
    assert model.module.normalise(torch.tensor([0.0, 1]).expand(3, 1, 2)).tolist() == [[[-1, 1]]] * 3


@pytest.mark.slow
def test_a_model_whose_tensors_are_renamed_exports(tmp_path):
    model = rw.load(OLD_RUNS / "vivit-5.0.0", precision="fp32")
    session = pytest.importorskip("onnxruntime").InferenceSession(model.export(tmp_path / "model.onnx"))
    found = session.run(None, {"frames": (255 * CLIP).round().byte().movedim(2, -1).numpy()})[0]
    assert found[0] == pytest.approx(model.module(CLIP).softmax(1)[0].tolist(), abs=1e-4)
