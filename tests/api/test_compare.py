"""`compare` pairs the videos of runs by their content, and claims no more than they show."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from paths import TESTS
from runs import record_of, rows_of
from small_feelvos import SMALL
from small_models import QUICK, Extrapolator, Tiny

import reelwright as rw
from reelwright.data.sources.moving_shapes import draw_annotated_shapes
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.video_scores import read_scores, write_scores

FORMATS = TESTS / "formats"
slow = pytest.mark.slow


def changed_copy(run, target, change=lambda videos: videos, **fields):
    """A copy of a run, with other scores of its videos or other fields in its run.json."""
    folder = RunFolder(shutil.copytree(run, target))
    if folder.scores.exists():
        write_scores(folder, change(read_scores(folder)))
    folder.record_file.write_text(json.dumps(record_of(run) | fields))
    return target


def with_values(value, count=12):
    def change(videos):
        score = replace(videos[0].score, value=value)
        return [replace(videos[0], footage=str(number), group=number, score=score) for number in range(count)]

    return change


def against(*runs):
    (found,) = rw.compare(*runs).differences
    return found


def test_a_run_against_itself(untrained, cli):
    found = cli("compare", untrained.run, untrained.run, "--json").json
    own, difference = found["runs"][0], found["differences"][0]
    assert (found["settings"], found["resolved"], found["metric"]) == ({}, {}, "accuracy")
    assert (own["score"], own["baseline"]) == (untrained.metrics["accuracy"], untrained.metrics["majority_baseline"])
    assert (difference["score"], difference["shared"]) == (
        own["score"],
        len(rows_of(untrained.run / "predictions.csv")),
    )
    assert (difference["verdict"], difference["same_videos"]) == ("cannot be told apart", True)
    assert difference["interval"][0] < -0.2


def test_each_later_run_gets_a_verdict(untrained, tmp_path, cli):
    wrong, right = (changed_copy(untrained.run, tmp_path / str(value), with_values(value)) for value in (0, 1))
    few = changed_copy(untrained.run, tmp_path / "few", with_values(1, count=5))
    found = rw.compare([wrong, right, few])
    assert [one.verdict for one in found.differences] == ["better", "cannot be told apart"]
    assert against(right, wrong).verdict == "worse"
    assert (found.differences[1].shared, found.differences[1].only_first, found.differences[1].only_this) == (5, 7, 0)
    text = cli("compare", wrong, right, few).out
    assert text == f"{found}\n"
    assert "scored on different videos: 5 in both, 7 only in" in text
    assert "differ on only 5 groups" in text


def test_with_no_shared_video_there_is_no_interval(untrained, tmp_path):
    found = against(untrained.run, changed_copy(untrained.run, tmp_path / "other", with_values(1)))
    assert (found.verdict, found.difference, found.interval, found.same_videos) == ("not comparable", None, None, False)
    assert "the same --seed or the same --val, or with --folds" in found.notes[0]


def test_other_classes_are_not_comparable_and_names_stay_text(untrained, tmp_path):
    found = rw.compare(untrained.run, changed_copy(untrained.run, tmp_path / "a&b", classes=["<i>", "up"]))
    assert (found.differences[0].verdict, found.differences[0].difference) == ("not comparable", None)
    assert "classes (&lt;i&gt;, up) against (down, " in found._repr_html_()
    assert "<i>" not in found._repr_html_()
    assert "a&b" not in found._repr_html_()


def test_only_settings_that_matter_are_shown(untrained, tmp_path):
    record = record_of(untrained.run)
    settings = record["settings"] | {"overwrite": True, "workers": 3, "lr": 0.5, "steps": None, "minutes": 2}
    optimisation = record["optimisation"] | {"lr": 0.5}
    other = changed_copy(untrained.run, tmp_path / "other", settings=settings, optimisation=optimisation, steps=70)
    found = rw.compare(untrained.run, other)
    assert found.settings == {"minutes": [None, 2], "steps": [1, None], "lr": [None, 0.5]}
    assert found.resolved == {"steps": [1, 70], "optimisation.lr": [0.001, 0.5]}
    given, resolved, *_ = (section.splitlines() for section in str(found).split("\n\n"))
    assert (given[0], given[-1].split()) == ("Given settings that differ:", ["--lr", "-", "0.5"])
    assert (resolved[0], resolved[2].split()) == ("Resolved differently:", ["steps", "1", "70"])


def test_what_a_budget_bought_is_shown(untrained, tmp_path):
    other = changed_copy(untrained.run, tmp_path / "other", plan=record_of(untrained.run)["plan"] | {"views": 4})
    assert rw.compare(untrained.run, other).resolved == {"random_clips": [0, 4]}


def test_mistakes_are_named(untrained, tmp_path, cli):
    run = untrained.run
    unfinished = changed_copy(run, tmp_path / "unfinished", finished=False)
    damaged = changed_copy(run, tmp_path / "damaged")
    (damaged / "scores.npz").write_bytes(b"PK\x03\x04")
    old = changed_copy(FORMATS / "run-v1", tmp_path / "old")
    (old / "predictions.csv").write_text("path\nclip.mp4\n")
    for runs, status, message in [
        ([run], 2, "two runs or more, and got 1"),
        ([run, FORMATS / "forecast-run-v1"], 2, "its task is forecast"),
        ([run, tmp_path], 1, "is not a run folder"),
        ([run, unfinished], 1, "did not finish"),
        ([run, damaged], 1, "scores.npz is damaged"),
        ([run, old], 1, "predictions.csv is missing or damaged"),
    ]:
        result = cli("compare", *runs)
        assert (result.status, message in result.err) == (status, True), result.err
    with pytest.raises(rw.ReelwrightError, match="give its `run`"):
        rw.compare(untrained, untrained)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("name", "key"), [("run", "accuracy"), ("forecast-run", "mse"), ("segment-run", "jf")])
def test_a_run_with_only_its_table_pairs_after_its_data_moved(name, key, version, tmp_path):
    run = FORMATS / f"{name}-v{version}"
    table = changed_copy(run, tmp_path / "moved") / "predictions.csv"
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([header, *(f"elsewhere/{row}" for row in rows)]))
    found = against(run, table.parent)
    assert (found.same_videos, found.difference) == (True, 0)
    assert found.score == pytest.approx(record_of(run)["metrics"][key], rel=1e-5)
    assert ("paired by name" in found.notes[0]) == ((name, version) != ("run", 1))


def test_equal_names_of_other_content_do_not_pair():
    assert against(FORMATS / "segment-run-v1", FORMATS / "segment-run-v2").shared == 0


def test_a_forecast_of_another_horizon_or_size_is_not_comparable(tmp_path):
    run = FORMATS / "forecast-run-v1"
    spec = record_of(run)["preprocessing"] | {"horizon": 5, "size": [8, 16]}
    found = against(run, changed_copy(run, tmp_path / "other", preprocessing=spec))
    assert (found.verdict, found.difference) == ("not comparable", None)
    assert "horizon 5 against 2; size 16x8 against 1x1" in found.notes[0]


def test_it_imports_no_torch():
    runs = [FORMATS / f"{name}-v1" for name in ("run", "forecast-run", "segment-run")]
    script = "import sys, reelwright as rw; [str(rw.compare(run, run)) for run in sys.argv[1:]]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, *runs], text=True).split()
    assert "reelwright.tasks.segment.comparing" in modules
    assert not {"torch", "av", "sklearn"} & set(modules)


def write_list(shapes, folder, label=lambda number, name: name):
    """A copy of 24 videos under new names, in eight groups."""
    folder.mkdir()
    rows = ["path,label,group"]
    for number, video in enumerate(video for name in sorted(shapes.glob("*/")) for video in sorted(name.iterdir())[:6]):
        shutil.copy(video, folder / f"{folder.name}{number}.mp4")
        rows.append(f"{folder.name}{number}.mp4,{label(number, video.parent.name)},g{number % 8}")
    (folder / "list.csv").write_text("\n".join(rows))
    return folder / "list.csv"


@slow
def test_folds_pair_moved_videos_and_leave_out_a_corrected_label(shapes, tmp_path):
    lists = write_list(shapes, tmp_path / "a"), write_list(shapes, tmp_path / "b", lambda k, name: name if k else "up")
    runs = [tmp_path / "first", tmp_path / "second"]
    for seed, (data, run) in enumerate(zip(lists, runs, strict=True)):
        rw.train(data, run, model=Tiny(), steps=3, folds=2, seed=seed, **QUICK)
    found = against(*runs)
    assert (found.same_videos, found.shared, found.changed, found.groups) == (True, 23, 1, 8)
    assert "other labels for them: 1 video" in found.notes[0]
    assert "b0.mp4" in found.notes[0]
    for run, score in zip(runs, (found.first_score, found.score), strict=True):
        kept = [row for row in rows_of(run / "predictions.csv") if not row["path"].endswith(("a0.mp4", "b0.mp4"))]
        assert score == pytest.approx(np.mean([int(row["correct"]) for row in kept]))


@slow
def test_several_labels_compare_by_map_also_from_the_table(shapes, tmp_path):
    data = write_list(shapes, tmp_path / "a", lambda number, name: f"{name};=odd" if number % 2 else name)
    models = [rw.train(data, tmp_path / str(steps), model=Tiny(5), steps=steps, folds=2, **QUICK) for steps in (1, 9)]
    expected = [model.metrics["map"] for model in models]
    found = against(*(model.run for model in models))
    assert [found.first_score, found.score] == pytest.approx(expected)
    (models[0].run / "scores.npz").unlink()
    found = against(*(model.run for model in models))
    assert [found.first_score, found.score, found.groups] == pytest.approx([*expected, 8], abs=1e-3)
    assert "did not store its own" in found.notes[1]


@slow
def test_a_run_of_the_release_pairs_by_content_with_a_new_one(tmp_path):
    pack = rw.open_dataset(FORMATS / "pack-v1")
    rw.train(pack, tmp_path / "new", model=Tiny(2), steps=1, **QUICK)
    found = against(FORMATS / "run-v1", tmp_path / "new")
    assert (found.shared, found.first_score) == (2, 0.5)
    assert not any("by name" in note for note in found.notes)


@slow
@pytest.mark.parametrize("one_recording", [False, True])
def test_a_lower_error_is_better(one_recording, tmp_path):
    waves = np.sin(np.arange(40) * np.linspace(0.2, 0.4, 10)[:, None]).astype(np.float32)[..., None]
    np.save(data := tmp_path / "waves.npy", np.sin(np.arange(400.0) / 4)[:, None] if one_recording else waves)
    options = {"context": 2, "horizon": 1, "steps": 1, "lr": 1e-6, "axes": "TF" if one_recording else "NTF"}
    models = [
        rw.train(data, tmp_path / name, model=Extrapolator(weights), folds=6 if one_recording else 2, **options)
        for name, weights in {"repeats": [0, 1], "extends": [-1, 2]}.items()
    ]
    found = against(*(model.run for model in models))
    assert (found.verdict, found.groups) == ("better", 6 if one_recording else 10)
    assert [found.first_score, found.score] == pytest.approx([model.metrics["mse"] for model in models])


@slow
def test_segmenters_leave_out_a_video_whose_masks_changed(tmp_path):
    for name, seed in (("train", 0), ("val", 1)):
        draw_annotated_shapes(tmp_path / name, videos=3, size=48, frames=5, seed=seed)
    options = SMALL | {"frames": 3, "batch_size": 1, "steps": 1, "val": tmp_path / "val"}
    first = rw.train(tmp_path / "train", tmp_path / "first", **options)
    assert against(first.run, first.run).score == pytest.approx(first.metrics["jf"])
    masks = sorted(min((tmp_path / "val").glob("*/")).glob("*.png"))
    shutil.copy(masks[1], masks[2])
    found = against(first.run, rw.train(tmp_path / "train", tmp_path / "second", **options).run)
    assert (found.shared, found.changed) == (2, 1)
    assert "other masks" in found.notes[0]
