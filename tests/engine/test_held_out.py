"""No score counts footage that the model was trained on, unless that is asked for and labelled."""

import json
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from drawn import gliding, waves, write_video
from hypothesis import given
from hypothesis import strategies as st
from small_feelvos import SMALL
from small_models import QUICK, Extrapolator, Tiny

import reelwright as rw
from reelwright.data.checks.overlap import find_overlaps
from reelwright.data.sources.moving_shapes import draw_annotated_shapes
from reelwright.media.fingerprint import Fingerprint, clip_digest, from_arrays, to_arrays
from reelwright.media.signature import Signature

RATE = 10


@pytest.fixture(scope="module", autouse=True)
def _quickly():
    """The reports' plots would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"<svg/>"))
        yield


def filmed(path, seed, frames=20, start=0, camera=0, **options):
    """One fixed camera, before which a disc wanders as the seed has it."""
    ground = cv2.resize(np.random.default_rng(camera).integers(60, 170, (6, 6, 3), np.uint8), (64, 64))
    stops = np.random.default_rng(seed).uniform(10, 54, (60, 2))

    def draw(number, size):
        centre = [round(np.interp((start + number) / 3, range(60), axis)) for axis in stops.T]
        return cv2.circle(ground.copy(), centre, 8, (255, 255, 255), -1)

    return write_video(path, frames, size=(64, 64), rate=RATE, draw=draw, **options)


def remuxed(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in reader.demux(video=0):
            if packet.size:
                packet.stream = stream
                writer.mux(packet)
    return target


def classes(folder, seeds):
    for seed in seeds:
        filmed(folder / "ab"[seed % 2] / f"{seed}.mp4", seed)
    return folder


def fit(data, out, **options):
    return rw.train(data, out, model=Tiny(2), steps=1, **QUICK | options)


def record_of(model):
    return json.loads((model.run / "run.json").read_text())


def names(results):
    return sorted(Path(result.path).name for result in results)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`copies` has four kinds of copy of a training video and two new videos. `fresh` has two others."""
    home = tmp_path_factory.mktemp("held-out")
    classes(home / "train", range(4))
    classes(home / "fresh", [6, 7])
    classes(home / "copies", [10, 11])
    shutil.copy(home / "train/a/0.mp4", home / "copies/a/same.mp4")
    remuxed(home / "train/b/1.mp4", home / "copies/b/remux.mkv")
    filmed(home / "copies/a/encoded.avi", 2, codec="mpeg4")
    filmed(home / "copies/b/later.mp4", 3, start=7)
    return home


@pytest.fixture(scope="module")
def model(home):
    """Its training files are gone."""
    data = shutil.copytree(home / "train", home / "gone")
    model = fit(data, home / "run", val=home / "copies", keep_checkpoints=1)
    shutil.rmtree(data)
    return model


def test_copies_in_a_given_split_are_left_out_of_the_score(model):
    record = record_of(model)
    assert (record["videos"], record["left_out"], record["official"]) == (2, 4, None)
    rows = (model.run / "predictions.csv").read_text().splitlines()[1:]
    assert [Path(row.split(",")[0]).name for row in rows] == ["10.mp4", "11.mp4"]
    assert "4 of 6 videos" in (model.run / "report.html").read_text(encoding="utf-8")


def test_a_split_of_nothing_but_copies_stops_before_training(home, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(home / "train", tmp_path / "data" / split)
    with pytest.raises(rw.ReelwrightError, match=r"no validation video is left.*is the same file as"):
        fit(tmp_path / "data", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_eval_leaves_out_every_kind_of_copy_and_not_the_same_camera(model, home):
    result = model.evaluate(home / "copies")
    assert (result.videos, result.left_out, result.trained_on) == (2, 4, 0)
    assert names(result.predictions) == ["10.mp4", "11.mp4"]
    assert names(result.left_out_videos) == ["encoded.avi", "later.mp4", "remux.mkv", "same.mp4"]
    assert result.metrics == model.metrics
    everything = model.evaluate(home / "copies", split="all")
    assert (everything.videos, everything.left_out, everything.trained_on) == (6, 0, 4)
    assert "not a held-out score" in everything.cautions[0]
    with pytest.raises(rw.ReelwrightError, match=r"nothing is left to score.*--split all"):
        model.evaluate(home / "train")


def test_the_interval_counts_the_cameras_of_held_out_videos(home, tmp_path):
    for seed in range(20, 36):
        filmed(tmp_path / "val" / "ab"[seed % 2] / f"{seed}.mp4", seed, camera=seed // 4)
    model = fit(home / "train", tmp_path / "run", val=tmp_path / "val")
    for metrics in (model.metrics, model.evaluate(tmp_path / "val").metrics):
        # Wilson's limits are the two shares from which the accuracy of four cameras is 1.96 standard errors away.
        low, high = metrics["accuracy_interval"]
        assert low < high
        for limit in (low, high):
            assert (metrics["accuracy"] - limit) ** 2 == pytest.approx(1.96**2 * limit * (1 - limit) / 4, abs=1e-4)


def test_the_command_says_what_it_left_out_and_labels_the_rest(model, home, cli, monkeypatch):
    monkeypatch.setattr("reelwright.api.models.load", lambda *_, **__: model)  # its module is our own
    command = ("eval", model.run, home / "copies")
    result = cli(*command, "--json").json
    assert (result["videos"], result["left_out"], len(result["left_out_videos"])) == (2, 4, 4)
    assert "4 of 6 videos" in cli(*command).out
    assert "6 videos (4 trained on)" in cli(*command, "--split=all").out
    assert cli("eval", model.run, home / "train").status == 1


@pytest.mark.parametrize("file", ["", "model.safetensors", "step-1.safetensors"])
@pytest.mark.slow
def test_what_was_seen_passes_on_through_weights(model, home, tmp_path, file):
    second = fit(home / "fresh", tmp_path / "second", val=home / "copies", weights=model.run / file)
    assert (record_of(second)["videos"], record_of(second)["left_out"]) == (2, 4)
    if not file:
        third = fit(classes(tmp_path / "new", [12, 13]), tmp_path / "third", val=home / "copies", weights=second.run)
        assert third.evaluate([home / "copies", home / "fresh"]).left_out == 6


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "forecast"])
def test_another_seed_still_holds_out_what_the_weights_have_not_seen(tmp_path, task):
    train, data = forecaster, gliding(10)
    if task == "classify":
        rows = [
            f"{path},{path.parent.name},{path.stem}" for path in sorted(classes(tmp_path, range(10)).rglob("*.mp4"))
        ]
        train, data = fit, tmp_path / "list.csv"
        data.write_text("\n".join(["path,label,group", *rows]))
    first = train(data, tmp_path / "first")
    for seed in (1, 2, 3):
        second = train(data, tmp_path / str(seed), weights=first.run, seed=seed)
        scored = record_of(second)["videos"]
        assert 0 < scored == second.evaluate(data).videos
        assert scored + record_of(second)["left_out"] == 2


def test_a_damaged_record_stops_a_score_that_needs_it(model, home, tmp_path):
    shutil.copytree(model.run, tmp_path / "run")
    (tmp_path / "run/trained_on.npz").write_bytes(b"PK")
    damaged = rw.load(tmp_path / "run", module=Tiny(2))
    with pytest.raises(rw.ReelwrightError, match=r"trained_on\.npz is missing or damaged.*--split all"):
        damaged.evaluate(home / "copies")
    assert damaged.evaluate(home / "copies", split="all").videos == 6


def test_a_run_with_only_digests_knows_its_files_and_their_intervals(model, home, tmp_path):
    shutil.copytree(model.run, tmp_path / "run")
    used = json.loads((model.run / "videos.json").read_text())
    (tmp_path / "run/videos.json").write_text(json.dumps({side: used[side] for side in ("train", "val")}))
    (tmp_path / "run/trained_on.npz").unlink()
    rows = ["train/a/0.mp4,a,0.5,1.5", "copies/b/11.mp4,b,0.5,1.5"]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,start,end", *rows]))
    old = rw.load(tmp_path / "run", module=Tiny(2))
    assert names(old.evaluate(home / "copies").left_out_videos) == ["same.mp4"]
    assert names(old.evaluate(tmp_path / "list.csv", root=home).predictions) == ["11.mp4#0.5-1.5s"]


def test_only_overlapping_intervals_of_a_trained_recording_are_left_out(tmp_path):
    filmed(tmp_path / "day.mp4", 0, frames=120)
    remuxed(tmp_path / "day.mp4", tmp_path / "day.mkv")
    rows = ["day.mp4,a,0,2,train", "day.mp4,b,2,4,train", "day.mp4,a,3.9,6,val", "day.mp4,b,4,6,val"]
    rows += ["day.mkv,a,0.1,2.1,test", "day.mkv,b,8,10,test", "day.mp4,a,10,12,test"]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,start,end,split", *rows]))
    model = fit(tmp_path / "list.csv", tmp_path / "run")
    assert (record_of(model)["videos"], record_of(model)["left_out"]) == (1, 1)
    assert names(model.evaluate(tmp_path / "list.csv").predictions) == ["day.mkv#8-10s", "day.mp4#10-12s"]


def test_blank_pauses_are_copies_only_in_a_copy_of_their_recording(tmp_path):
    def listed(name, *videos):
        (tmp_path / name).write_text("path,label,start,end\n" + "".join(f"{video},in,1,2\n" for video in videos))
        return tmp_path / name

    for take in range(4):

        def draw(number, size, row=10 + 14 * take):
            blank = np.full((*size, 3), 90, np.uint8)
            return cv2.circle(blank, (4 * number - 28, row), 8, (255, 255, 255), -1) if 10 <= number < 20 else blank

        write_video(tmp_path / f"{take}.mp4", 20, size=(64, 64), rate=RATE, draw=draw, options={"qp": "0"})
    remuxed(tmp_path / "0.mp4", tmp_path / "0.mkv")
    takes = listed("train.csv", "0.mp4", "1.mp4")
    assert "duplicate" not in {problem.code for problem in rw.check(takes, background="rest").problems}
    model = fit(takes, tmp_path / "run", val=listed("val.csv", "2.mp4"), background="rest")
    assert (record_of(model)["videos"], record_of(model)["left_out"]) == (2, 0)
    result = model.evaluate(listed("test.csv", "3.mp4", "0.mkv"))
    assert names(result.predictions) == ["3.mp4#0-1s", "3.mp4#1-2s"]


def test_eval_makes_the_background_and_splits_labels_as_training_did(tmp_path):
    for seed, name in enumerate(("train", "val", "test")):
        filmed(tmp_path / f"{name}.mp4", seed, frames=40)
        (tmp_path / f"{name}.csv").write_text(f"path,label,start,end\n{name}.mp4,in;out,1,2")
    how = {"background": "rest", "label_separator": "none"}
    model = fit(tmp_path / "train.csv", tmp_path / "run", val=tmp_path / "val.csv", **how)
    result = model.evaluate(tmp_path / "test.csv")
    assert (result.videos, result.metrics["majority_baseline"]) == (4, 0.75)
    assert sorted(model.features(tmp_path / "test.csv").labels) == [("in;out",), ("rest",), ("rest",), ("rest",)]
    filmed(tmp_path / "folders/rest/0.mp4", 5)
    assert model.evaluate(tmp_path / "folders").videos == 1


@pytest.mark.slow
def test_an_official_split_keeps_its_published_score(home, tmp_path):
    for name, folder in {"trainlist01.txt": "train", "testlist01.txt": "copies"}.items():
        videos = sorted((home / folder).glob("*/*"))
        (tmp_path / name).write_text("\n".join(path.relative_to(home).as_posix() for path in videos))
    model = fit(tmp_path / "trainlist01.txt", tmp_path / "run", val=tmp_path / "testlist01.txt", root=home)
    everything = model.evaluate(home / "copies", split="all").metrics
    packed = rw.pack(tmp_path, tmp_path / "pack", root=home)
    for result in (record_of(model), vars(model.evaluate(packed.path))):
        assert (result["videos"], result["official"]["benchmark"], result["official"]["videos"]) == (2, "UCF101", 6)
        assert result["official"]["metrics"]["auc"] == everything["auc"]
        assert any("official UCF101 score" in caution for caution in result["cautions"])
    assert model.evaluate(tmp_path / "testlist01.txt", root=home, limit=5).official is None


@pytest.mark.slow
def test_eval_takes_the_official_split_and_the_columns_of_training(home, tmp_path):
    videos = [path.relative_to(home).as_posix() for name in ("train", "fresh") for path in home.glob(f"{name}/*/*")]
    for name, rows in {
        "train01": videos[2:],
        "test01": videos[:2],
        "train02": videos[:4],
        "test02": videos[4:],
    }.items():
        (tmp_path / f"{name[:-2]}list{name[-2:]}.txt").write_text("\n".join(rows))
    model = fit(tmp_path, tmp_path / "run", root=home, official_split=2)
    assert names(model.evaluate(tmp_path, root=home).predictions) == ["6.mp4", "7.mp4"]
    assert model.evaluate(tmp_path, root=home, official_split=1, split="all").trained_on == 2

    for name, rows in {"learn": videos[:4], "score": videos[4:]}.items():
        lines = [f"{video},other,{Path(video).parent.name}" for video in rows]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,fine", *lines]))
    model = fit(tmp_path / "learn.csv", tmp_path / "fine", root=home, columns="label=fine")
    assert model.evaluate(tmp_path / "score.csv", root=home).videos == 2
    (tmp_path / "plain.csv").write_text("path,label\nfresh/a/6.mp4,a")
    assert model.evaluate(tmp_path / "plain.csv", root=home).videos == 1


@pytest.mark.slow
def test_groups_on_both_sides_get_a_second_score_without_them(home, tmp_path):
    rows = ["train/a/0.mp4,a,ann,train", "train/b/1.mp4,b,ann,train", "fresh/a/6.mp4,a,ann,val"]
    rows += ["fresh/b/7.mp4,b,bo,val"]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group,split", *rows]))
    model = fit(tmp_path / "list.csv", tmp_path / "run", root=home)
    right = model.predict(home / "fresh/b/7.mp4").label == "b"
    assert f"give 1 of the 2 scored. The other 1 alone get accuracy {right:.3f}." in record_of(model)["cautions"][0]


@pytest.mark.parametrize("name", ["f.npz", "f.h5"])
@pytest.mark.slow
def test_a_head_is_not_scored_on_what_its_encoder_saw(model, home, tmp_path, name):
    model.features(home / "copies", out=tmp_path / name)
    model.features(home / "fresh", out=tmp_path / "fresh.npz")
    head = rw.train(tmp_path / "fresh.npz", tmp_path / "head", val=tmp_path / name, steps=1)
    assert (record_of(head)["videos"], record_of(head)["left_out"]) == (2, 4)
    filmed(tmp_path / "again/a/6.mp4", 6, start=5)
    model.features(tmp_path / "again", out=tmp_path / "again.npz")
    assert head.evaluate([tmp_path / name, tmp_path / "again.npz"]).left_out == 5


@pytest.mark.slow
def test_the_svm_is_not_scored_on_what_it_or_the_model_saw(model, home, tmp_path):
    shutil.copytree(home / "fresh", tmp_path / "train")
    shutil.copytree(home / "copies", tmp_path / "val")
    remuxed(home / "fresh/a/6.mp4", tmp_path / "val/a/6.mkv")
    result = model.evaluate(tmp_path, method="svm")
    assert (names(result.predictions), result.left_out) == (["10.mp4", "11.mp4"], 5)
    with pytest.raises(rw.ReelwrightError, match="nothing is left to score"):
        model.evaluate(home / "train", method="svm")


def forecaster(data, out, **options):
    return rw.train(data, out, task="forecast", model=Extrapolator([0, 1]), context=2, horizon=1, steps=1, **options)


def test_a_forecaster_remembers_arrays_through_its_weights(tmp_path):
    seen, other, new = (gliding(count, seed=seed) for seed, count in enumerate((3, 3, 2)))
    first = forecaster(seen, tmp_path / "first", val=np.concatenate([seen[:1], new]))
    assert (record_of(first)["videos"], record_of(first)["left_out"]) == (2, 1)
    second = forecaster(other, tmp_path / "second", val=new, weights=first.run)
    result = second.evaluate(np.concatenate([seen, new])[:, 1:])
    assert (result.videos, result.left_out) == (2, 3)
    assert result.metrics == second.evaluate(new[:, 1:]).metrics
    with pytest.raises(rw.ReelwrightError, match="which the --weights were trained on"):
        forecaster(other, tmp_path / "third", val=seen, weights=second.run)


@pytest.mark.slow
def test_of_a_recording_that_was_split_by_time_the_end_is_scored(tmp_path):
    np.save(data := tmp_path / "tides.npy", waves(200))
    model = forecaster(data, tmp_path / "run")
    result = model.evaluate(data)
    assert (result.metrics["windows"], result.trained_on) == (38, 0)
    assert "first 160 frames are left out" in result.cautions[0]
    assert model.evaluate(data, split="all").metrics["windows"] == 198


@pytest.mark.slow
def test_a_forecaster_knows_copies_of_its_videos(home, tmp_path):
    model = forecaster(home / "train", tmp_path / "run", val=home / "copies")
    assert (record_of(model)["videos"], record_of(model)["left_out"]) == (2, 4)
    assert names(model.evaluate(home / "copies").left_out_videos) == [
        "encoded.avi",
        "later.mp4",
        "remux.mkv",
        "same.mp4",
    ]


@pytest.mark.slow
def test_a_segmenter_knows_a_remux_through_its_weights(tmp_path):
    for seed, name in enumerate(("x", "y", "mixed")):
        draw_annotated_shapes(tmp_path / name, videos=2, size=48, frames=10, seed=seed)
    remuxed(tmp_path / "x/shapes000.mp4", tmp_path / "mixed/remux.mkv")
    shutil.copytree(tmp_path / "x/shapes000", tmp_path / "mixed/remux")
    how = SMALL | {"frames": 3, "batch_size": 1, "steps": 1, "val": tmp_path / "mixed"}
    first = rw.train(tmp_path / "x", tmp_path / "first", **how)
    second = rw.train(tmp_path / "y", tmp_path / "second", weights=first.run, **how)
    assert [(record_of(run)["videos"], record_of(run)["left_out"]) for run in (first, second)] == [(2, 1)] * 2
    result = second.evaluate(tmp_path / "mixed")
    assert (result.videos, names(result.left_out_videos)) == (2, ["remux.mkv"])
    assert second.evaluate(tmp_path / "mixed", split="all").trained_on == 1
    with pytest.raises(rw.ReelwrightError, match="nothing is left to score"):
        second.evaluate(tmp_path / "x")


intervals = st.lists(st.tuples(st.sampled_from("xy"), st.integers(0, 12), st.integers(1, 4)), max_size=5)


@given(intervals, intervals)
def test_intervals_overlap_where_they_share_a_frame(new, known):
    def fingerprints(clips):
        return [Fingerprint.of("", clip_digest(name, range(at, at + count)), count) for name, at, count in clips]

    def frames(name, at, count):
        return {(name, frame) for frame in range(at, at + count)}

    trained = set().union(*(frames(*clip) for clip in known))
    wanted = [place for place, clip in enumerate(new) if frames(*clip) & trained]
    assert list(find_overlaps(fingerprints(new), fingerprints(known))) == wanted


@pytest.mark.parametrize(("region", "shared"), [((9, 9, 5, 5), True), ((10, 0, 5, 5), False), (None, True)])
def test_another_region_of_a_recording_is_other_footage(region, shared):
    known = Fingerprint.of("", "x", 9, region=(0, 0, 10, 10))
    assert bool(find_overlaps([Fingerprint.of("", "x", 9, region=region)], [known])) == shared


def test_footprints_come_back_from_their_arrays():
    signature = Signature(np.arange(10, dtype=np.uint64).reshape(2, 5), np.full((3, 16, 16), 7, np.uint8))
    video = Fingerprint.of(
        "走.mp4", clip_digest("x", range(4, 6)), 2, fps=12.5, region=(1, 2, 3, 4), signature=signature
    )
    first, array, second = from_arrays(
        to_arrays([video, Fingerprint.of("a", "y", 3, steps=np.uint64([5, 2**63])), video])
    )
    assert repr(first) == repr(second) == repr(video)
    np.testing.assert_equal(vars(second.signature), vars(signature))
    assert (array.signature, array.steps.tolist(), second.steps) == (None, [5, 2**63], None)
