"""X-CLIP classifies by words, and published weights answer from a video file as they do in transformers."""

import csv
import shutil
import sys

import cv2
import numpy as np
import pytest
import torch
from drawn import write_video
from small_models import tiny_transformer, tiny_xclip
from transformers_reference import classifier_probabilities, sampled_frames, xclip_output, xclip_probabilities

import reelwright as rw
from reelwright.io.errors import UsageError
from reelwright.tasks.classify.phrases import parse_classes, phrases_of_labels

pytest.importorskip("transformers")

PHRASES = ["a dog running", "an empty room", "rain, at night"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_xclip(tmp_path_factory.mktemp("xclip"))


@pytest.fixture(scope="module")
def model(folder):
    return rw.load(folder, precision="fp32")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Fine, coloured texture in frames that are larger than the models' input, so that any other scaling shows."""
    home = tmp_path_factory.mktemp("videos")
    rng = np.random.default_rng(0)
    for name, size in {"sit_down/a": (90, 142), "sit_down/b": (130, 74), "StandUp/c": (90, 142)}.items():
        frames = [cv2.resize(rng.integers(0, 256, (20, 30, 3), np.uint8), size[::-1]) for _ in range(20)]
        write_video(home / f"{name}.mp4", frames=20, size=size, draw=lambda number, *_, all_=frames: all_[number])
    return home


def probabilities(prediction):
    return list(prediction.probabilities.values())


@pytest.mark.parametrize("name", ["sit_down/a.mp4", "sit_down/b.mp4"])
def test_a_file_gets_the_probabilities_of_transformers(model, folder, videos, name):
    expected = xclip_probabilities(folder, sampled_frames(model, videos / name), PHRASES)
    found = model.predict(videos / name, classes=PHRASES)
    assert np.log(probabilities(found)) == pytest.approx(np.log(expected), abs=1e-4)
    assert found.label == PHRASES[expected.argmax()]
    assert model.classes == ()


@pytest.mark.parametrize(("kind", "processor"), [("vjepa2", {}), ("videomae", {"resample": 3})])
def test_so_it_does_from_a_model_with_a_head(kind, processor, videos, tmp_path):
    model = rw.load(tiny_transformer(kind, tmp_path, **processor), precision="fp32")
    video = videos / "sit_down/a.mp4"
    expected = classifier_probabilities(tmp_path, sampled_frames(model, video))
    assert probabilities(model.predict(video, clips=1)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_so_it_does_from_the_real_weights(real_data):
    video = real_data / "skateboard/Ollie/Ollie18.mov"
    phrases = ["a skateboarder doing a kickflip", "a skateboarder doing an ollie", "a dog running"]
    model = rw.load("xclip-base", precision="fp32")
    expected = xclip_probabilities("microsoft/xclip-base-patch32", sampled_frames(model, video), phrases)
    assert np.log(probabilities(model.predict(video, classes=phrases))) == pytest.approx(np.log(expected), abs=1e-3)
    assert expected[2] < 0.01


def test_ten_crops_are_torchvisions(model, videos):
    from torchvision.transforms.v2 import functional

    video = videos / "sit_down/a.mp4"
    seen = []
    with model.module.normalise.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model.predict(video, classes=PHRASES, crops=10)
    frames = torch.from_numpy(np.stack(sampled_frames(model, video))).permute(0, 3, 1, 2)
    crops = functional.five_crop(functional.resize(frames, [36]), [32, 32])
    assert torch.equal(torch.cat(seen), torch.stack([*crops, *(crop.flip(-1) for crop in crops)]) / 255)


def test_the_command_takes_names_and_escaped_commas(model, folder, videos, cli):
    video = videos / "sit_down/a.mp4"
    words = r"dog=a dog running, an empty room,rain\, at night"
    (found,) = cli("predict", folder, video, "--classes", words, "--precision", "fp32", "--json").json["predictions"]
    assert list(found["probabilities"]) == ["dog", "an empty room", "rain, at night"]
    assert list(found["probabilities"].values()) == pytest.approx(probabilities(model.predict(video, classes=PHRASES)))


def test_only_text_is_split():
    assert parse_classes(r"e\=mc,a=b=c") == {"e=mc": "e=mc", "a": "b=c"}
    assert parse_classes(["a, b", "c=d"]) == {"a, b": "a, b", "c=d": "c=d"}


def test_a_timeline_scores_its_window_as_transformers_does(model, folder, videos, tmp_path):
    video = videos / "sit_down/a.mp4"
    events = model.timeline(video, classes=PHRASES, stride=5, threshold=0, scores=tmp_path / "scores.csv")
    assert {event.label for event in events} == set(PHRASES)
    first = next(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    expected = xclip_probabilities(folder, list(rw.open_video(video).frames([0, 5, 10, 15])), PHRASES)
    assert [float(first[f"p({phrase})"]) for phrase in PHRASES] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("classes", "phrases"),
    [
        (None, {"sit_down": "sit down", "StandUp": "stand up"}),
        ("standup=rising,sit_down=resting,dog", {"standup": "rising", "sit_down": "resting", "dog": "dog"}),
    ],
)
def test_eval_answers_as_predict_does(model, videos, tmp_path, classes, phrases):
    scores = model.evaluate(videos, classes=classes, out=tmp_path / "rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    right = []
    for row in rows:
        expected = model.predict(row["path"], classes=phrases)
        assert [float(row[f"p({name})"]) for name in phrases] == pytest.approx(probabilities(expected), abs=1e-5)
        right.append(f"/{expected.label}/".lower() in row["path"].lower())
    assert (scores.videos, scores.metrics["accuracy"]) == (3, pytest.approx(np.mean(right)))


def test_eval_scores_each_interval_on_its_own_frames(model, folder, videos, tmp_path):
    video = videos / "sit_down/a.mp4"
    (tmp_path / "list.csv").write_text(f"path,start_frame,end_frame,label\n{video},0,4,dog\n{video},12,16,dog\n")
    scores = model.evaluate(tmp_path / "list.csv", classes="dog,cat")
    for found, start in zip(scores.predictions, (0, 12), strict=True):
        frames = list(rw.open_video(video).frames(range(start, start + 4)))
        assert probabilities(found) == pytest.approx(xclip_probabilities(folder, frames, ["dog", "cat"]), abs=1e-5)


def test_features_are_the_videos_embedding(model, folder, videos):
    assert model.features(videos).features.shape == (3, 16)
    video = videos / "sit_down/a.mp4"
    expected = xclip_output(folder, sampled_frames(model, video), PHRASES).video_embeds.numpy()
    found = model.features(video).features
    assert found / np.linalg.norm(found) == pytest.approx(expected, abs=0.02)
    clip = torch.rand(1, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0)).mul(255).byte()
    expected = xclip_output(folder, list(clip[0].permute(0, 2, 3, 1).numpy()), PHRASES).video_embeds
    picture = torch.nn.functional.interpolate(clip[0], 36, mode="bilinear", antialias=True)[None, ..., 2:34, 2:34]
    for network in (model.module, rw.create_model(str(folder), num_classes=2).eval()):
        embedding = network.forward_features(picture / 255).detach()
        torch.testing.assert_close(embedding / embedding.norm(), expected)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (None, "has no classes until you give them in words: --classes"),
        ("a dog", "two classes or more"),
        ([], "two classes or more"),
        ("a dog,,a cat", "Entry 2 of --classes is empty"),
        ("a dog,cat=", "Entry 2 of --classes is empty"),
        ("a dog,A  Dog", "has 'A  Dog' twice"),
        ("one=a dog,two=a dog", "has 'a dog' twice"),
        ("one=a dog,one=a cat", "has 'one' twice"),
        (["a dog", "caf\udce9"], "bytes that are not UTF-8"),
        ([1, 2], "Give phrases as text"),
        ("a dog," + "a" * 31, "has 33 tokens, and the model reads at most 32"),
    ],
)
def test_classes_that_cannot_work_are_refused(model, videos, classes, message):
    with pytest.raises(UsageError, match=message):
        model.predict(videos, classes=classes)


def test_other_mistakes_are_refused(model, untrained, videos):
    for call, message in [
        (lambda: untrained.predict(videos, classes=PHRASES), "does not take classes in words"),
        (lambda: model.evaluate(videos, classes="sit_down,standing"), "labels that --classes lacks: 'StandUp'"),
        (lambda: model.evaluate(videos, classes=PHRASES, method="svm"), "leave out --classes"),
        (lambda: model.predict(videos, classes=PHRASES, frames=1, clips=4), "made for 4 frames"),
        (lambda: phrases_of_labels("a.csv", ["sit_down", "sitDown"]), "a.csv: its labels do not make two"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()


def test_a_folder_with_no_tokenizer_is_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(rw.ReelwrightError, match="its tokenizer has"):
        rw.load(copy)


def test_without_transformers_the_extra_is_named(monkeypatch, videos, cli):
    monkeypatch.setitem(sys.modules, "transformers", None)
    result = cli("predict", "xclip-base", videos, "--classes", "a,b")
    assert result.status == 1
    assert 'pip install ".[transformers]"' in result.err


@pytest.mark.slow
def test_its_video_tower_trains_and_the_run_needs_no_folder(folder, shapes, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    trained = rw.train(shapes, tmp_path / "run", model=str(copy), steps=3, freeze_stages=1, precision="fp32")
    assert (trained.record.weights["missing"], trained.record.weights["unused"]) == (
        ["head.linear.weight", "head.linear.bias"],
        [],
    )
    shutil.rmtree(copy)
    video = min(shapes.rglob("*.mp4"))
    assert rw.load(tmp_path / "run", precision="fp32").predict(video) == trained.predict(video)
    with pytest.raises(UsageError, match="does not take classes in words"):
        trained.with_classes(PHRASES)


@pytest.mark.slow
def test_an_export_has_the_classes_inside(model, tmp_path):
    session = pytest.importorskip("onnxruntime").InferenceSession(model.export(tmp_path / "a.onnx", classes=PHRASES))
    clips = torch.randint(0, 256, (3, 4, 32, 32, 3), dtype=torch.uint8)
    expected = model.with_classes(PHRASES).module(clips.movedim(-1, 2) / 255).softmax(1).detach()
    assert session.run(None, {"frames": clips.numpy()})[0] == pytest.approx(expected.numpy(), abs=1e-4)
