"""Features out of a model, and models on features."""

import itertools

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from small_models import QUICK, Tiny

import reelwright as rw
from reelwright.data.loader.sequences import SequenceBatch, SequenceLoader
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.layers import vectors_from
from reelwright.tasks.classify.models import catalogue


@pytest.fixture(scope="module")
def tiny(shapes, tmp_path_factory):
    return rw.train(shapes, tmp_path_factory.mktemp("tiny") / "run", model=Tiny(), steps=10, **QUICK)


def test_a_layers_features_are_its_mean_output(tiny, shapes, tmp_path):
    shapes = rw.pack(shapes, tmp_path / "pack", limit=4).path  # whose pixels are those of a ClipDataset
    clip = rw.ClipDataset(shapes, 4, size=24)[3].frames[None] / 255
    wanted = tiny.module.body[0](clip.transpose(1, 2)).mean((0, 2, 3, 4))
    assert tiny.features(shapes, layer="body.0", clips=1).features[3] == pytest.approx(wanted.tolist(), abs=1e-5)
    before_the_head = torch.from_numpy(tiny.features(shapes, clips=1).features[3])
    torch.testing.assert_close(tiny.module.head[2](before_the_head), tiny.module(clip)[0])
    with pytest.raises(rw.ReelwrightError, match=r"no layer 'bdy'.*body\.3"):
        tiny.features(shapes, layer="bdy")


def test_features_are_what_predict_feeds_the_head_and_nothing_is_packed(tiny, numbered, tmp_path, monkeypatch):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    logits = tiny.module.head[2](torch.from_numpy(tiny.features(numbered, clips=1).features))
    wanted = [list(found.probabilities.values()) for found in tiny.predict(numbered, clips=1)]
    np.testing.assert_allclose(logits.softmax(1).detach(), wanted, atol=1e-6)
    assert {any(shard.read_bytes()) for shard in (tmp_path / "cache").rglob("*.tar")} == {False}  # empty archives


@pytest.mark.parametrize("name", ["f.npz", "f.h5"])
def test_the_file_has_ids_and_labels_and_opens_as_data(tiny, numbered, tmp_path, name):
    found, videos = tiny.features(numbered, per="clip", stride=2, out=tmp_path / name), rw.open_dataset(numbered)
    with (np.load if name == "f.npz" else h5py.File)(tmp_path / name) as file:
        assert np.array(file["labels"]).astype(str).tolist() == ["a"] * 9 + ["b"] * 9
        assert np.array(file["starts"])[:3] == pytest.approx([0, 8 / 25, 16 / 25])
    again = rw.open_dataset(tmp_path / name)
    assert [(e.id, e.labels) for e in again] == [(e.id, e.labels) for e in videos]
    assert [len(example.features) for example in again] == [8, 1, 4, 5]
    np.testing.assert_equal(np.concatenate([example.features for example in again]), found.features)
    assert again[0].group == again[2].group is not None  # the same footage


def test_features_never_replace_another_file(tiny, shapes, tmp_path):
    np.savez(tmp_path / "mine.npz", video=np.zeros(3))
    with pytest.raises(rw.ReelwrightError, match="would be lost"):
        tiny.features(shapes, out=tmp_path / "mine.npz")


def test_the_svm_is_mpacts(tiny, shapes):
    train, val = (tiny.features(shapes, split=split, layer="body") for split in ("train", "val"))
    svm = LinearSVC().fit(normalize(train.features), np.ravel(train.labels))
    result = tiny.evaluate(shapes, method="svm", layer="body")
    assert [found.label for found in result.predictions] == svm.predict(normalize(val.features)).tolist()
    assert tiny.evaluate(shapes, method="svm", split="all").videos == 40


@pytest.mark.slow
def test_the_svm_scores_what_the_run_held_out_of_a_train_split(tiny, shapes):
    held = sorted(found.path for found in tiny.evaluate(shapes, split="val").predictions)
    rows = [{"path": str(path), "label": path.parent.name, "split": "train"} for path in sorted(shapes.glob("*/*.mp4"))]
    next(row for row in rows if row["path"] not in held)["split"] = "test"
    result = tiny.evaluate(rows, method="svm", layer="body", split="val")
    assert (sorted(found.path for found in result.predictions), result.trained_on) == (held, 0)


class Lengths:
    def __init__(self, lengths):
        self.column = lambda name: lengths


@given(st.lists(st.integers(1, 300), min_size=1, max_size=200), st.integers(1, 9), st.integers(0, 30))
def test_buckets_lose_no_sequence_and_resume_anywhere(lengths, batch_size, first):
    loader, rows = SequenceLoader(Lengths(lengths), batch_size), range(len(lengths))
    jobs = list(itertools.islice(loader.training_jobs(rows, 0, 0), 60 + 2 * len(lengths) // batch_size))
    assert sorted(draw.row for job in jobs for draw in job if draw.epoch == 0) == list(rows)
    assert list(itertools.islice(loader.training_jobs(rows, 0, first), 20)) == jobs[first : first + 20]


def test_buckets_need_little_padding():
    lengths = np.random.default_rng(0).integers(1, 300, 2000).tolist()
    jobs = itertools.islice(SequenceLoader(Lengths(lengths), 16).training_jobs(range(2000), 0, 0), 96)
    sizes = np.array([[lengths[draw.row] for draw in job] for job in jobs])
    assert sizes.mean() / sizes.max(1).mean() > 0.9


@pytest.mark.parametrize("name", ["features-pool", "features-lstm"])
def test_padding_changes_nothing(name):
    network = catalogue.find_model(name, architecture={"width": 6}).build(3).eval()
    sequences = [torch.randn(length, 6) - 3 for length in (9, 1, 4)]
    for output in (network, network.forward_last_step):
        alone = torch.cat([output(*SequenceBatch.of([sequence]).inputs) for sequence in sequences])
        torch.testing.assert_close(output(*SequenceBatch.of(sequences).inputs), alone)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["features-pool", "features-lstm"])
def test_a_head_learns_what_only_the_order_reveals_and_exports(name, tmp_path):
    import onnxruntime

    rng, sequences = np.random.default_rng(0), {}
    for index in range(160):
        ramp = np.linspace(-1, 1, rng.integers(5, 40))[:: 1 if index % 2 else -1]
        values = 50 + rng.normal(0, 0.3, (len(ramp), 8)) + ramp[:, None] * (np.arange(8) < 2)
        sequences[f"{'rising' if index % 2 else 'falling'}/{index}"] = values.astype(np.float32)
    for key, values in sequences.items():
        (tmp_path / key).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{key}.npy", values)
    (tmp_path / "list.csv").write_text(
        "path,label\n" + "".join(f"{key}.npy,{key.split('/')[0]}\n" for key in sequences)
    )
    trained = rw.train(tmp_path / "list.csv", tmp_path / "run", model=name, pool="last", precision="fp32")
    assert trained.metrics["accuracy"] >= 0.95
    model = rw.load(trained.run, precision="fp32")
    assert model.evaluate(tmp_path / "list.csv", split="val").metrics == trained.metrics
    model.export(tmp_path / "first.onnx")  # which must not fix the length of the next
    session, values = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx")), sequences["rising/1"]
    found = session.run(None, {"features": values[None], "lengths": np.array([len(values)])})[0][0]
    assert found == pytest.approx(list(model.predict(tmp_path / "rising/1.npy").probabilities.values()), abs=1e-4)


@pytest.mark.slow
def test_a_models_features_train_a_head(trained, shapes, tmp_path, cli):
    assert (
        cli("features", trained.run, shapes, "--per", "clip", "--out", tmp_path / "f.npz", "--json").json["videos"]
        == 40
    )
    result = cli("train", tmp_path / "f.npz", "--out", tmp_path / "run", "--json")
    assert result.json["metrics"]["accuracy"] >= 0.75
    assert "takes features" in cli("predict", tmp_path / "run", shapes, "--timeline").err
    assert "`reelwright features`" in cli("predict", tmp_path / "run", shapes).err


@pytest.mark.slow
def test_youtube_8m_records_train_as_they_are(real_data, tmp_path):
    records = real_data / "records" / "yt8m_frames.tfrecord"
    data = rw.open_dataset(records)
    other = np.random.default_rng(0).normal(size=data[0].features.shape).astype(np.float32)
    held = {"video": [other], "label": [data[0].labels]}  # as a copy would not be scored
    model = rw.train(records, tmp_path / "run", val=held, steps=100)
    assert model.evaluate(records, split="all").metrics["map"] == 1
    assert [set(found.labels) for found in model.predict(records)] == [set(e.labels) for e in rw.open_dataset(records)]


def test_a_map_as_wide_as_a_gate_is_still_averaged_over_space():
    network = Uint8Input(rw.create_model("movinet-a0", num_classes=2, pretrained=False))
    assert vectors_from(network, "layers.1")(torch.zeros(1, 2, 3, 64, 192, dtype=torch.uint8)).shape == (1, 32)


def test_pictures_and_features_are_not_taken_for_each_other(tiny, shapes, tmp_path):
    tiny.features(shapes, out=tmp_path / "f.npz", limit=4)
    for verb in (tiny.evaluate, tiny.features, tiny.predict):
        with pytest.raises(rw.ReelwrightError, match="holds features"):
            verb(tmp_path / "f.npz")
