"""The default classifier learns, scores honestly, knows its limits, and computes each feature once."""

import csv
import shutil
import signal

import numpy as np
import onnxruntime
import pytest
import torch
from commands import Command, finished, on_linux
from drawn import bar
from runs import Crash, record_of, rows_of
from small_models import same_weights

import reelwright as rw
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipKey, ContentClips
from reelwright.data.sources.moving_shapes import draw_moving_shapes
from reelwright.encoders.features import extraction
from reelwright.tasks.classify.familiarity import Familiarity
from reelwright.tasks.classify.metrics import calibration_error
from reelwright.tasks.classify.models.probe import TIERS
from reelwright.tasks.classify.probing import fitting, planning, saliency

CHEAP = {"encoders": "kinematics", "minutes": 0.001, "overwrite": True}
"""It downloads nothing, and leaves no time for random clips."""


def write_list(path, rows, header=("path", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def rows_for(folder):
    return [[video, video.parent.name] for video in sorted(folder.glob("*/*.mp4"))]


@pytest.fixture(scope="module")
def probe(shapes, tmp_path_factory):
    return rw.train(shapes, tmp_path_factory.mktemp("probe") / "run", folds=3, **CHEAP)


@pytest.fixture
def encoded(monkeypatch):
    """The number of clips in each batch that was encoded."""
    counts = []

    def encode(encoders, hardware, frames, names, encode=extraction._encode):
        counts.append(len(frames))
        return encode(encoders, hardware, frames, names)

    monkeypatch.setattr(extraction, "_encode", encode)
    return counts


def test_it_learns_direction_and_so_the_order_of_time(probe, shapes):
    assert probe.metrics["accuracy"] >= 0.95
    frames = np.stack(list(rw.open_video(min(shapes.glob("left/*.mp4")))))
    assert [rw.load(probe.run).predict(clip).label for clip in (frames, frames[::-1])] == ["left", "right"]


@pytest.mark.parametrize(("most", "chosen"), [(40, "probe"), (39, "motion-resnet18")])
def test_it_is_not_the_default_for_more_videos_than_memory_holds(most, chosen, shapes, tmp_path, monkeypatch):
    def stop_before_the_download(name, entry):
        raise Crash(name)

    monkeypatch.setattr("reelwright.tasks.classify.models.probe.MOST_VIDEOS", most)
    monkeypatch.setattr("reelwright.tasks.classify.models.catalogue.published_weights", stop_before_the_download)
    with pytest.raises(Crash, match=f"^{chosen}$"):
        rw.train(shapes, tmp_path / "run")


def test_the_report_has_its_plots_and_no_training_curves(probe):
    page = (probe.run / "report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Reliability", "Would more labels help?", "Each of the 40 videos"))
    assert "Curves" not in page
    assert "Optimiser" not in page


def test_a_correction_another_split_or_a_copy_computes_nothing_and_a_new_video_only_itself(
    probe, shapes, tmp_path, encoded
):
    rows = rows_for(shutil.copytree(shapes, tmp_path / "moved"))
    rows[0][1] = "up"
    rw.train(write_list(tmp_path / "list.csv", rows), tmp_path / "run", seed=5, **CHEAP)
    assert encoded == []
    draw_moving_shapes(tmp_path / "new", videos_a_class=1, size=48, frames=14, seed=9)
    rw.train(write_list(tmp_path / "list.csv", rows_for(tmp_path / "new")[:1] + rows), tmp_path / "run", **CHEAP)
    assert encoded == [1]


def test_damaged_or_stale_features_are_computed_again(shapes, tmp_path, monkeypatch, encoded, cli):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    first = rw.train(shapes, tmp_path / "first", limit=8, **CHEAP)
    file = max((tmp_path / "cache" / "features").rglob("*.safetensors"), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    second = rw.train(shapes, tmp_path / "second", limit=8, **CHEAP)
    assert sum(encoded) == 9
    torch.testing.assert_close(first.module.state_dict(), second.module.state_dict(), atol=1e-3, rtol=1e-3)
    rw.train(shapes, tmp_path / "second", limit=8, size=40, **CHEAP)
    assert sum(encoded) == 17
    assert len([one for one in cli("cache", shapes, "--json").json["entries"] if "cache/features/" in one["path"]]) == 1


@pytest.mark.slow
def test_other_weights_get_other_features(shapes, tmp_path, encoded):
    for seed in (1, 1, 2):
        rw.train(shapes, tmp_path / "run", limit=8, **CHEAP | {"encoders": "differences"}, pretrained=False, seed=seed)
    assert sum(encoded) == 16


def test_the_validation_labels_choose_nothing_and_a_wrong_label_anywhere_is_found(probe, shapes, tmp_path):
    rows = [[*row, "val" if place % 5 == 0 else "train"] for place, row in enumerate(rows_for(shapes))]
    rows[1][1] = "up"
    header = ("path", "label", "split")
    first = rw.train(write_list(tmp_path / "list.csv", rows, header), tmp_path / "first", **CHEAP)
    rows[10][1] = "up"
    second = rw.train(write_list(tmp_path / "list.csv", rows, header), tmp_path / "second", **CHEAP)
    assert same_weights(first.module, second.module)
    issues = rows_of(second.run / "label_issues.csv")
    assert len(issues) == 40
    assert {(one["path"], one["given_label"], one["predicted_label"]) for one in issues[:3]} > {
        (str(rows[1][0]), "up", "down"),
        (str(rows[10][0]), "up", "left"),
    }


def test_labels_that_mean_nothing_get_neither_a_score_nor_confidence(probe, shapes, tmp_path):
    labels = np.random.default_rng(0).permutation(list("abcd") * 10)
    rows = [[video, label] for (video, _), label in zip(rows_for(shapes), labels, strict=True)]
    model = rw.train(write_list(tmp_path / "list.csv", rows), tmp_path / "run", folds=4, **CHEAP)
    assert model.metrics["accuracy"] < 0.45
    assert np.mean([float(row["confidence"]) for row in rows_of(model.run / "predictions.csv")]) < 0.45


@pytest.mark.slow
def test_several_labels_reversed_classes_and_augmentation(probe, shapes, tmp_path):
    names = {"left": "across;back", "right": "across", "up": "along;back", "down": "along"}
    rows = [[video, names[label]] for video, label in rows_for(shapes)]
    several = rw.train(write_list(tmp_path / "list.csv", rows), tmp_path / "run", **CHEAP)
    assert several.metrics["map"] > 0.95
    assert set(several.predict(rows[10][0]).labels) == {"across", "back"}
    some = rw.open_dataset(shapes)[:20:2]
    both = rw.train(some, tmp_path / "run", reverse="classes", jitter=0.2, **CHEAP)
    assert record_of(both.run)["plan"]["views"] == 2
    assert both.predict(rows[-1][0]).label == "down (reversed)"


def test_a_video_of_several_times_the_usual_length_is_taken_at_its_own_pace(tmp_path):
    rng = np.random.default_rng(0)

    def clip(speed, frames):
        return bar(rng, speed, frames)

    clips = [(clip(speed, 8), name) for _ in range(8) for name, speed in (("slow", 0.25), ("fast", 1))]
    model = rw.train(iter(clips), tmp_path / "run", source_fps=8, **CHEAP)
    assert model.predict(clip(0.25, 32)).label == "slow"


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_recovers_the_slope_that_drew_the_labels(multi_label):
    rng = np.random.default_rng(0)
    scores = rng.normal(0.3, 0.3, (4000, 3))
    if multi_label:
        truth = rng.logistic(size=scores.shape) < 5 * scores - 2
    else:
        truth = np.eye(3, dtype=bool)[(5 * scores + rng.gumbel(size=scores.shape)).argmax(1)]
    slope, offset = fitting._platt_scaling(scores, truth, multi_label)
    assert slope == pytest.approx(5, rel=0.08)
    assert not multi_label or offset == pytest.approx(-2, abs=0.15)


def test_the_calibration_error_of_a_case_worked_out_by_hand():
    right = np.array([1, 0, 1, 1, 0, 0], bool)
    assert calibration_error(np.array([0.5, 0.5, 0.7, 0.7, 0.9, 0.9]), right) == pytest.approx((0 + 0.3 + 0.9) / 3)


def test_new_groups_of_one_kind_are_familiar_and_another_kind_is_not():
    generator = torch.Generator().manual_seed(0)
    kind, other = torch.randn(2, 64, generator=generator)

    def recordings(centre, count):
        scenes = centre + torch.randn(count, 1, 64, generator=generator)
        return (scenes + 0.05 * torch.randn(count, 6, 64, generator=generator)).flatten(0, 1)

    known = Familiarity.of(recordings(kind, 40), np.arange(240) // 6)
    assert np.mean([known.is_unfamiliar(one[None]) for one in recordings(kind, 100)]) < 0.15
    assert np.mean([known.is_unfamiliar(one[None]) for one in recordings(other, 20)]) > 0.9


def test_every_trained_classifier_says_whether_a_video_is_unfamiliar(trained, shapes, tmp_path, cli):
    video = min(shapes.glob("up/*.mp4"))
    (found,) = cli("predict", trained.run, video, "--json", "--out", tmp_path / "out.csv").json["predictions"]
    assert found["unfamiliar"] is False
    assert rows_of(tmp_path / "out.csv")[0]["unfamiliar"] == "0"
    assert trained.predict(np.random.default_rng(0).integers(256, size=(12, 48, 48, 3), dtype=np.uint8)).unfamiliar
    (shutil.copytree(trained.run, tmp_path / "run") / "familiar.safetensors").unlink()
    assert rw.load(tmp_path / "run").predict(video).unfamiliar is None


@pytest.mark.parametrize(
    ("videos", "minutes", "tier", "views"),
    [(200, 0.1, 0, 0), (200, 2, 1, 0), (200, 10, 3, 0), (30, 2.6, 3, 2), (30, 60, 3, 5)],
)
def test_the_budget_buys_richer_encoders_and_then_more_clips(videos, minutes, tier, views):
    seconds = {name: 0.25 if "dino" in name else 0.1 for names in TIERS for name in names}
    choice = planning.choose(TIERS, planning.Timings(seconds, 10), videos, videos, 1, minutes, augmented=False)
    assert (choice.encoders, choice.views) == (TIERS[tier], views)
    assert tier == 0 or choice.seconds <= minutes * 60


def test_a_cached_tier_is_kept_whatever_the_budget():
    timed = planning.Timings({name: 1 for names in TIERS for name in names}, 10, frozenset(TIERS[2]))
    assert planning.choose(TIERS, timed, 200, 200, 1, minutes=0.1, augmented=False).encoders == TIERS[2]


def test_random_clips_and_streams_of_long_videos_keep_the_pace_of_their_windows(tmp_path):
    rng = np.random.default_rng(0)
    clips = ((bar(rng, way, 160, 16), str(way)) for way in [-1, 1] * 3)
    spec = rw.train(clips, tmp_path / "run", source_fps=2, frames=8, **CHEAP).spec
    assert (spec.sampling.window, spec.pace.fps) == (16, 0.5)
    pack = rw.pack(iter([(bar(rng, 1, 160, 16), "1")]), tmp_path / "pack", source_fps=2)
    drawn = ContentClips(pack, spec.sampling, spec.size, spec.views, Augmentation(), 0, 1)
    spans = [drawn.load(ClipKey(0, epoch)).indices for epoch in range(8)]
    assert max(map(np.ptp, spans)) <= 33
    assert np.ptp(spans) > 64


def test_a_cache_that_cannot_be_written_stops_nothing(shapes, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path))
    (tmp_path / "features").touch()
    result = cli(
        "train", shapes, "--out", tmp_path / "run", "--limit", 8, "--encoders", "kinematics", "--minutes", 0.001
    )
    assert result.status == 0
    assert result.err.count("features are not being kept") == 1


@pytest.mark.slow
def test_weights_of_the_same_classes_go_on_from_what_they_learnt(probe, tmp_path):
    draw_moving_shapes(tmp_path / "few", videos_a_class=2, size=48, frames=12, seed=3)
    draw_moving_shapes(tmp_path / "new", videos_a_class=4, size=48, frames=12, seed=4)
    model = rw.train(tmp_path / "few", tmp_path / "run", weights=probe.run, val=tmp_path / "new", minutes=0.05)
    assert record_of(model.run)["steps"] > 0
    assert model.metrics["accuracy"] >= 0.85


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoders motion --model c3d", "Only --model probe has encoders"),
        ("--ray auto --steps 3", "leave out --ray"),
        ("--encoders motion,", "names with commas"),
    ],
)
def test_what_cannot_apply_is_refused(flags, message, shapes, tmp_path, cli):
    result = cli("train", shapes, "--out", tmp_path / "run", *flags.split())
    assert result.status == 2
    assert message in result.err


def speck(rng, kind, side=160):
    """A ring or a bar of 7 pixels, which drifts or hovers in a sky of any brightness."""
    y, x = np.mgrid[:side, :side]
    start, speed = rng.uniform(50, side - 50, 2), rng.normal(0, 2, 2) * rng.integers(2)
    sky = rng.uniform(40, 120) + rng.uniform(-30, 30) * np.sin(y / 40 + rng.uniform(0, 6)) + 10 * np.sin(x / 25)
    frames = []
    for top, left in start + np.arange(8)[:, None] * speed:
        ring = np.abs(np.hypot(y - top, x - left) - 2.7) < 0.8
        frames.append(sky + 100 * (ring if kind == "ring" else (np.abs(y - top) < 1) & (np.abs(x - left) < 3.5)))
    return (np.array(frames) + rng.normal(0, 1, (8, side, side))).astype(np.uint8)[..., None].repeat(3, 3)


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """A probe on real weights, with each kind of encoder."""
    rng = np.random.default_rng(0)
    clips = ((speck(rng, kind), kind) for kind in ["ring", "bar"] * 12)
    encoders = "kinematics,correlations,differences@subject,dinov2-small,dinov2-small@spot"
    run = tmp_path_factory.mktemp("specks") / "run"
    return rw.train(clips, run, folds=3, precision="fp32", **CHEAP | {"encoders": encoders})


@pytest.mark.slow
@pytest.mark.xdist_group("specks")
class TestOnRealWeights:
    def test_a_subject_of_a_few_pixels_is_told_by_its_shape(self, specks):
        assert specks.metrics["accuracy"] >= 0.9
        assert "Where the model looked" in (specks.run / "report.html").read_text(encoding="utf-8")

    def test_the_evidence_lies_on_the_subject(self, specks):
        clip = speck(np.random.default_rng(5), "ring")
        frames = torch.from_numpy(clip).movedim(-1, 1) / 255
        maps, shown = saliency.evidence_maps(specks.module, frames, specks.classes.index("ring"))
        peak = np.array(np.unravel_index(int(maps[2].argmax()), maps[2].shape)) * 160 / maps.shape[1]
        assert np.abs(peak - np.unravel_index(clip[shown[2], ..., 0].argmax(), (160, 160))).max() < 24

    def test_black_noise_and_other_videos_are_unfamiliar(self, specks, shapes):
        rng = np.random.default_rng(1)
        black = np.zeros((8, 160, 160, 3), np.uint8)
        others = [black, rng.integers(256, size=black.shape, dtype=np.uint8), min(shapes.glob("up/*.mp4"))]
        assert [specks.predict(video).unfamiliar for video in others] == [True] * 3
        assert sum(specks.predict(speck(rng, "bar")).unfamiliar for _ in range(4)) <= 1
        assert specks.stream().step(black).unfamiliar

    def test_its_export_answers_as_it_does(self, specks, tmp_path):
        clip = speck(np.random.default_rng(2), "ring")
        session = onnxruntime.InferenceSession(specks.export(tmp_path / "model.onnx"))
        expected = list(specks.predict(clip).probabilities.values())
        assert session.run(None, {"frames": clip[None]})[0][0] == pytest.approx(expected, abs=0.02)

    def test_its_run_can_be_tuned_by_steps(self, specks, tmp_path):
        rng = np.random.default_rng(3)
        clips = ((speck(rng, kind), kind) for kind in ["ring", "bar"] * 3)
        tuned = rw.train(clips, tmp_path / "run", weights=specks.run, steps=2, batch_size=2, precision="fp32")
        before, after = specks.module.state_dict(), tuned.module.state_dict()
        changed = [name for name in before if not torch.equal(before[name], after[name])]
        assert any("blocks.11" in name for name in changed)
        assert not any("blocks.0" in name for name in changed)
        assert tuned.metrics["accuracy"] == 1


@pytest.mark.slow
@on_linux
def test_after_a_kill_two_runs_at_once_and_two_processes_get_the_same_model(shapes, tmp_path):
    flags = [shapes, "--encoders", "kinematics", "--minutes", 60, "--limit", 20, "--out"]

    def features(cache):
        return len(list((tmp_path / cache).glob("features/*/*/*.safetensors")))

    with Command("train", *flags, tmp_path / "killed", REELWRIGHT_CACHE=tmp_path / "shared") as killed:
        killed.wait_until(lambda: features("shared") > 8)
        killed.process.send_signal(signal.SIGKILL)
    assert features("shared") < 120
    with (
        Command("train", *flags, tmp_path / "killed", REELWRIGHT_CACHE=tmp_path / "shared") as resumed,
        Command("train", *flags, tmp_path / "beside", REELWRIGHT_CACHE=tmp_path / "shared") as beside,
    ):
        assert (resumed.status(), beside.status()) == (0, 0), resumed.err + beside.err
        assert "Resuming" in resumed.err
        assert "The cache has the features of" in resumed.err
    finished("train", *flags, tmp_path / "two", "--devices", 2, REELWRIGHT_CACHE=tmp_path / "own")
    assert features("shared") == features("own") == 121
    first, *others = (
        [float(row["confidence"]) for row in rows_of(tmp_path / run / "predictions.csv")]
        for run in ("two", "killed", "beside")
    )
    assert others == [pytest.approx(first, abs=1e-3)] * 2
