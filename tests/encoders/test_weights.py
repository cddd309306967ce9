"""Weights from other systems give those systems' logits, and a file of weights never runs code."""

import json
import os
import pickle
import shutil
import tarfile

import numpy as np
import pytest
import seeded
import torch
from hypothesis import given
from hypothesis import strategies as st
from paths import TESTS
from safetensors.torch import save_file
from small_models import QUICK, Tiny
from torch.nn import functional
from vmz_networks import Caffe2

import reelwright as rw
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.pickles import read_pickled_arrays
from reelwright.encoders.weights.tensorflow import read_index
from reelwright.tasks.classify.models import catalogue, movinet

MOVINETS = TESTS / "movinets"


def checkpoint(name, folder):
    """TensorFlow wrote the index. Its checksums show that the data is what TensorFlow had."""
    folder.mkdir(parents=True)
    shutil.copy(MOVINETS / f"{name}.index", folder / "ckpt-1.index")
    with (folder / "ckpt-1.data-00000-of-00001").open("wb") as file:
        for key, variable in read_index((folder / "ckpt-1.index").read_bytes())[1].items():
            if variable.dtype == 1:
                file.seek(variable.offset)
                file.write(seeded.variable(key, tuple(dim.size for dim in variable.shape.dims)).tobytes())
    (folder / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/ckpt-1"\n')
    return folder


@pytest.fixture(scope="module")
def a0(tmp_path_factory):
    return checkpoint("a0_base", tmp_path_factory.mktemp("a0") / "movinet_a0_base")


def assert_tensorflows_logits(network, name):
    with torch.no_grad():
        ours = network.eval()(torch.from_numpy(seeded.clips()).movedim(-1, 2)).numpy()
    assert ours == pytest.approx(np.array(json.loads((MOVINETS / f"{name}.json").read_text())), abs=1e-4)


@pytest.mark.parametrize("name", seeded.MOVINETS)
def test_a_movinet_checkpoint_gives_tensorflows_logits(name, tmp_path):
    model, weights = f"movinet-{name.replace('_', '-').removesuffix('-base')}", checkpoint(name, tmp_path / name)
    assert_tensorflows_logits(rw.create_model(model, num_classes=seeded.CLASSES, weights=weights), name)


@pytest.mark.parametrize("part", ["ckpt-1", "ckpt-1.index", "ckpt-1.data-00000-of-00001", "checkpoint", ".."])
def test_a_checkpoint_is_found_from_any_of_its_names(a0, part):
    assert "layers.14.rezero" in read_weights(a0 / part).tensors


def test_a_damaged_or_partial_checkpoint_is_named(a0, tmp_path):
    data = (folder := shutil.copytree(a0, tmp_path / "a0")) / "ckpt-1.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:5000] + b"?" + data.read_bytes()[5001:])
    with pytest.raises(rw.ReelwrightError, match="fails its checksum"):
        read_weights(folder)
    data.unlink()
    with pytest.raises(rw.ReelwrightError, match=r"ckpt-1\.data.*together"):
        read_weights(folder)


@pytest.mark.slow
def test_published_weights_download_once_and_predict_by_name(a0, served, shapes, monkeypatch, tmp_path):
    (folder, address), archive = served, served[0] / "movinet_a0_base.tar.gz"
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(movinet, "CHECKPOINTS", address)
    monkeypatch.setattr(movinet, "LABELS", f"{address}/labels.txt")
    with pytest.raises(rw.ReelwrightError, match="--no-pretrained"):
        rw.create_model("movinet-a0", num_classes=2)
    archive.write_text("<html>Sign in</html>")
    with pytest.raises(rw.ReelwrightError, match="fetches it again"):
        rw.create_model("movinet-a0", num_classes=2)
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        tar.add(a0, a0.name)
    assert_tensorflows_logits(rw.create_model("movinet-a0", num_classes=seeded.CLASSES), "a0_base")
    archive.unlink()
    (folder / "labels.txt").write_text("".join(f"action {k}\n" for k in range(seeded.CLASSES)))
    assert rw.load("movinet-a0").predict(shapes / "up" / "up000.mp4").label.startswith("action ")


@pytest.mark.slow
def test_weights_tell_their_model_and_get_a_new_head(a0, shapes, tmp_path, cli):
    result = cli("train", shapes, "--weights", a0, "--out", tmp_path / "run", "--steps", 2, "--size", 32)
    assert result.status == 0
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (record["model"], record["weights"]["missing"], record["weights"]["unused"]) == ("movinet-a0", [], [])
    assert sorted(record["weights"]["replaced"]) == ["head.linear.bias", "head.linear.weight"]
    wrong = cli("train", shapes, "--weights", a0, "--model", "movinet-a0-stream", "--out", tmp_path / "other")
    assert (wrong.status, "give --model movinet-a0." in wrong.err) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "depth", "blocks"), [("r2plus1d", 18, [2] * 4), ("ir-csn", 50, [3, 4, 6, 3]), ("ip-csn", 26, [2] * 4)]
)
def test_vmz_blobs_give_the_logits_of_its_definition(kind, depth, blocks, tmp_path, capsys):
    clips, caffe2 = torch.rand(2, 8, 3, 48, 48), Caffe2(kind)
    wanted = caffe2(clips, blocks)
    blobs = caffe2.blobs | {"conv1_w_momentum": np.zeros(3), "stray_w": np.zeros(3), "lr": 0.1}
    (tmp_path / "vmz.pkl").write_bytes(pickle.dumps({"blobs": blobs}, protocol=2))
    network = rw.create_model(f"{kind}-{depth}", num_classes=7, weights=tmp_path / "vmz.pkl").eval()
    torch.testing.assert_close(network(clips), wanted, atol=1e-4, rtol=1e-4)
    assert "not used: stray_w." in capsys.readouterr().err
    assert catalogue.model_for(read_weights(tmp_path / "vmz.pkl")) == f"{kind}-{depth}"


@pytest.mark.slow
def test_mpacts_c3d_gives_the_logits_of_its_definition(tmp_path):
    random, layers, clips = np.random.default_rng(0), {}, torch.rand(1, 16, 3, 112, 112)

    def layer(name, *shape):
        kernel = (random.standard_normal(shape, np.float32) * (2 / np.prod(shape[:-1])) ** 0.5).astype(np.float32)
        layers[name] = {"kernel:0": kernel, "bias:0": random.standard_normal(shape[-1], np.float32)}
        return map(torch.from_numpy, layers[name].values())

    x = clips.movedim(2, -1)[..., [2, 1, 0]] * 255 - torch.tensor([90, 98, 102])
    for name, width in zip(
        "c1 c2 c3a c3b c4a c4b c5a c5b".split(), [64, 128, 256, 256, 512, 512, 512, 512], strict=True
    ):
        kernel, bias = layer(name, 3, 3, 3, x.shape[-1], width)
        x = functional.conv3d(x.movedim(-1, 1), torch.einsum("thwio->oithw", kernel), bias, padding=1).relu()
        if "a" not in name:
            x = functional.max_pool3d(functional.pad(x, [0, x.shape[-1] % 2] * 2), (1 + (name != "c1"), 2, 2))
        x = x.movedim(1, -1)
    x = x.reshape(1, 8192)
    for name, width in {"d1": 4096, "d2": 4096, "out": 5}.items():
        kernel, bias = layer(name, x.shape[1], width)
        x = (x @ kernel + bias).clamp(min=0 if name != "out" else -torch.inf)
    layers["c1"]["kernel"] = {"Momentum:0": np.zeros(3)}
    np.save(tmp_path / "checkpoint-9.npy", {"my_scope": layers})
    network = rw.create_model("c3d", num_classes=5, weights=tmp_path / "checkpoint-9.npy").eval()
    torch.testing.assert_close(network(clips), x, atol=1e-2, rtol=1e-3)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["w.pkl", "w.npy", "w.pt"])
def test_a_pickle_that_would_run_code_is_refused(name, tmp_path):
    content, path = {"blobs": {"comp_0_conv_1_w": Trap(tmp_path / "ran")}}, tmp_path / name
    {
        "pkl": lambda: path.write_bytes(pickle.dumps(content)),
        "npy": lambda: np.save(path, content),
        "pt": lambda: torch.save(content, path),
    }[name[2:]]()
    with pytest.raises(rw.ReelwrightError, match="run any code"):
        read_weights(path)
    assert not (tmp_path / "ran").exists()


ARRAYS = {
    "c": np.arange(6, dtype=">f8").reshape(2, 3),
    "f": np.asfortranarray(np.arange(6, dtype="f4").reshape(2, 3)),
    "e": np.zeros(0),
}
PYTHON_2 = (
    b"(dp0\nS'w'\np1\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I1\ntcnumpy\ndtype\n"
    b"(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\x00\\x00\\x80?'\ntbs."
)


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_arrays_come_back_as_they_were(protocol, tmp_path):
    (path := tmp_path / "w.pkl").write_bytes(pickle.dumps(ARRAYS, protocol))
    np.testing.assert_equal(read_pickled_arrays(path), ARRAYS)
    path.write_bytes(PYTHON_2)
    np.testing.assert_equal(read_pickled_arrays(path), {"w": np.ones(1)})


@given(st.sampled_from(["w.pkl", "w.index"]), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_damaged_weights_raise_only_our_error(tmp_path_factory, name, place, inserted, cut):
    sound = pickle.dumps(ARRAYS, 2) if name == "w.pkl" else (MOVINETS / "a0_base.index").read_bytes()
    at, path = int(place * len(sound)), tmp_path_factory.mktemp("damaged") / name
    path.write_bytes(sound[:at] + inserted + (b"" if cut else sound[at + len(inserted) :]))
    with pytest.raises(rw.ReelwrightError, match=name):  # not even the sound ones are whole weights
        read_weights(path)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain.pt", "wrapped.ckpt", "old.pth", "w.safetensors"])
def test_a_state_dict_loads_however_it_is_wrapped(form, shapes, tmp_path):
    tensors, path = (source := Tiny(9)).state_dict(), tmp_path / form
    tensors["body.0.weight"] += 1
    if form == "wrapped.ckpt":
        tensors = {"epoch": 3, "state_dict": {f"module.{name}": value for name, value in tensors.items()}}
    save_file(tensors, path) if "safe" in form else torch.save(
        tensors, path, _use_new_zipfile_serialization=form != "old.pth"
    )
    model = rw.train(
        shapes, tmp_path / "run", model=Tiny(4), weights=path, steps=1, lr=1e-20, freeze_norm=True, **QUICK
    )
    torch.testing.assert_close(model.module.body.state_dict(), source.body.state_dict())
    assert json.loads((tmp_path / "run" / "run.json").read_text())["weights"]["missing"] == [
        "head.2.weight",
        "head.2.bias",
    ]


@pytest.mark.slow
def test_another_run_gives_its_model_and_clip_and_keeps_its_head_for_the_same_classes(trained, shapes, tmp_path):
    again = rw.train(
        shapes, tmp_path / "same", weights=trained.run, steps=1, lr=1e-20, freeze_norm=True, precision="fp32"
    )
    assert again.metrics == trained.metrics
    renamed = shutil.copytree(shapes, tmp_path / "renamed")
    (renamed / "up").rename(renamed / "aloft")
    other = rw.train(renamed, tmp_path / "other", weights=trained.run, steps=1, lr=1e-20)
    assert other.module.head.linear.weight.abs().max() < 1e-9
    with pytest.raises(rw.ReelwrightError, match="would be lost"):
        rw.train(shapes, tmp_path / "same", weights=tmp_path / "same", overwrite=True)


def test_videos_that_the_weights_were_trained_on_are_remembered(shapes, tmp_path):
    first = rw.train(shapes, tmp_path / "first", model=Tiny(), steps=1, **QUICK)
    second = rw.train(shapes, tmp_path / "second", model=Tiny(), weights=first.run, seed=1, steps=1, **QUICK)
    unseen = {found.path for found in first.evaluate(shapes).predictions}
    scored = {found.path for found in second.evaluate(shapes).predictions}
    assert scored < unseen
    assert f"{8 - len(scored)} of 8 videos" in (second.run / "report.html").read_text(encoding="utf-8")
