import base64
import csv
import io
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from configs import train_config
from PIL import Image
from small_models import QUICK, Tiny

import reelwright as rw

TINY_RUN = ("--no-pretrained", "--steps", 2, "--frames", 4, "--size", 32, "--batch-size", 2, "--precision", "fp32")


def test_help_imports_nothing_heavy():
    script = "import sys; from reelwright.cli.main import main; main(['train', '--help']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--minutes" in out
    assert not {"torch", "av", "numpy"} & set(out.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "DATA"),
        ("tarin x", "train"),
        ("train x --out y --minuts 3", "--minutes"),
        ("train x --out y --minutes 3 --steps 4", "only one"),
        ("train x --out y --stride 2 --fps 5", "only one"),
        ("train x --out y --minutes nan", "0.001 to 1,000,000"),
        ("train x --out y --folds 1", "2 to 1,000"),
        ("train x --out y --size big", "180,320"),
        ("train x --out y --model resnet", "motion-resnet18"),
        ("predict run", "nothing to predict"),
        ("train data", "train needs --out"),
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments, message):
    result = cli(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_traceback_needs_debug(cli, tmp_path):
    result = cli("eval", tmp_path, tmp_path)
    assert result.status == 1
    assert "not a run folder" in result.err
    with pytest.raises(rw.ReelwrightError):
        cli("eval", tmp_path, tmp_path, "--debug")


@pytest.mark.slow
def test_train_lists_every_bad_file_or_records_skipping_them(cli, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "up" / "empty.mp4").touch()
    (data / "left" / "junk.mp4").write_text("junk" * 50)
    before = sorted(data.rglob("*"))
    refused = cli("train", data, "--out", tmp_path / "run", *TINY_RUN)
    assert refused.status == 1
    assert all(word in refused.err for word in ("empty.mp4", "junk.mp4", "--skip-bad"))
    result = cli("train", data, "--out", tmp_path / "run", *TINY_RUN, "--skip-bad", "--json")
    assert (result.status, result.json["run"], result.json["steps"]) == (0, str(tmp_path / "run"), 2)
    assert "accuracy" in result.json["metrics"]
    assert len(json.loads((tmp_path / "run" / "run.json").read_text())["skipped"]) == 2
    assert "junk.mp4" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert sorted(data.rglob("*")) == before


@pytest.mark.slow
def test_flags_outrank_a_settings_file(cli, trained, shapes, tmp_path):
    saved = trained.run / "settings.toml"
    assert train_config(saved).steps == 40
    result = cli("train", shapes, "--out", tmp_path / "run", "--config", saved, "--epochs=1", "--batch-size", 16)
    assert result.status == 0
    used = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (used["steps"], used["settings"]["pretrained"], used["settings"]["frames"]) == (2, False, 7)
    for text, message in {"minuts = 3": "Did you mean 'minutes'", 'steps = "x"': "whole number", "[": "TOML"}.items():
        (tmp_path / "bad.toml").write_text(text)
        result = cli("train", shapes, "--out", tmp_path / "other", "--config", tmp_path / "bad.toml")
        assert result.status == 2
        assert message in result.err


@pytest.mark.slow
def test_predict_on_originals_agrees_with_eval_on_their_pack(cli, trained, shapes, tmp_path):
    run = shutil.copytree(trained.run, tmp_path / "moved")
    scored = cli("eval", run, shapes, "--split=all", "--json", "--out", tmp_path / "eval.csv", "--precision", "fp32")
    assert (scored.json["task"], scored.json["videos"], scored.json["trained_on"]) == ("classify", 40, 32)
    assert "32 of 40 videos" in scored.err
    predicted = cli("predict", run, shapes, "--json", "--out", tmp_path / "out", "--precision", "fp32").json[
        "predictions"
    ]
    tables = [
        list(csv.DictReader(p.read_text().splitlines()))
        for p in (tmp_path / "eval.csv", tmp_path / "out/predictions.csv")
    ]
    assert (
        [row["path"] for row in tables[0]] == [row["path"] for row in tables[1]] == [one["path"] for one in predicted]
    )
    assert np.mean([row["label"] == one["label"] for row, one in zip(tables[0], predicted, strict=True)]) >= 0.95
    assert all(sum(one["probabilities"].values()) == pytest.approx(1) for one in predicted)


def test_eval_of_the_held_out_videos_repeats_the_runs_score(trained, shapes):
    result = trained.evaluate(shapes, split="val")
    assert (result.videos, result.trained_on, result.metrics) == (8, 0, trained.metrics)


def test_eval_refuses_labels_that_the_model_lacks(cli, trained, numbered):
    result = cli("eval", trained.run, numbered)
    assert result.status == 1
    assert "'a', 'b'" in result.err


def test_one_bad_file_does_not_cost_the_other_predictions(cli, trained, shapes, tmp_path):
    inputs = (shapes / "up" / "up000.mp4", tmp_path / "gone.mp4")
    result = cli("predict", trained.run, *inputs, "--json")
    assert (result.status, len(result.json["predictions"])) == (1, 1)
    assert "gone.mp4" in result.err
    assert cli("predict", trained.run, *inputs, "--skip-bad").status == 0
    assert trained.predict(inputs[0]).label == result.json["predictions"][0]["label"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_labels_stay_text(shapes, tmp_path):
    names = {"up": "<script>x</script>", "down": "=1+1", "left": "$\\bad{$ 日本", "right": "-1"}
    with (tmp_path / "list.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *((p, names[p.parent.name]) for p in shapes.rglob("*.mp4"))])
    model = rw.train(tmp_path / "list.csv", tmp_path / "run", model=Tiny(), steps=2, **QUICK)
    page = Page((model.run / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert all(name in page.text for name in names.values())
    assert all(address.startswith("data:image/") for address in page.addresses)
    films = [Image.open(io.BytesIO(base64.b64decode(a.split(",")[1]))) for a in page.addresses if "webp" in a[:20]]
    assert len(films) == round(8 * (1 - model.metrics["accuracy"])) > 0
    assert all(film.n_frames > 1 for film in films)
    rows = csv.DictReader((model.run / "predictions.csv").read_text(encoding="utf-8").splitlines())
    assert {row["true_label"] for row in rows} == {*names.values(), "'=1+1"} - {"=1+1"}


def test_bench_compares_on_the_same_clips(cli, numbered, monkeypatch):
    asked = []

    def peer(path, indices):
        asked.append(indices)
        return rw.open_video(path).frames(indices)

    monkeypatch.setattr("reelwright.api.bench.installed_peers", lambda: ({"peer": peer}, {"other": "not installed"}))
    result = cli("bench", numbered, "--frames", 3, "--stride", 2, "--size", 32, "--rounds", 1, "--json").json
    ours, plain, _ = (row["ms_per_clip"] for row in result["readers"])
    assert result["speedup"]["plain copies"] == plain / ours
    assert asked[1:5] == [clip.indices for clip in rw.ClipDataset(numbered, 3, stride=2, train=True)]
    assert result["luma_psnr"]["lowest"] > 36
    assert result["not_timed"] == {"other": "not installed"}


def test_models_are_listed(cli):
    resnet18_without_head = 11_689_512 - 513_000 + 9_600  # with its statistics
    default, listed, *_ = cli("models", "--json").json["models"]
    assert default["name"] == "probe"
    assert (listed["name"], listed["task"], listed["pretrained"]) == ("motion-resnet18", "classify", True)
    assert 0 < listed["parameters"] - 2 * resnet18_without_head < 10_000


def test_out_never_replaces_a_file_of_the_users_or_the_runs(cli, trained, shapes, tmp_path):
    (listed := tmp_path / "list.csv").write_text(text := f"path,label\n{shapes}/up/up000.mp4,up\n")
    for out in (listed, trained.run):
        assert [cli(verb, trained.run, listed, "--out", out).status for verb in ("eval", "predict")] == [2, 2]
    assert listed.read_text() == text
    assert [cli("predict", trained.run, listed, "--out", tmp_path).status for _ in range(2)] == [0, 0]
    (tmp_path / "run.json").write_text("{}")
    assert "not a run" in cli("train", shapes, "--out", tmp_path, "--overwrite").err


def test_an_error_is_json_too(cli, tmp_path):
    (tmp_path / "list.csv").write_text("a.mp4,x\nb.mp4,y")
    result = cli("train", tmp_path / "list.csv", "--out", tmp_path / "run", "--no-pretrained", "--json")
    assert (result.status, [problem["code"] for problem in result.json["problems"]]) == (1, ["missing"] * 2)


def test_a_table_for_object_storage_is_refused_before_any_work(cli, tmp_path):
    result = cli("eval", tmp_path / "no run", tmp_path / "no data", "--out", "s3://bucket/scores.csv")
    assert (result.status, "Give a local --out" in " ".join(result.err.split())) == (2, True)


def test_the_help_fits_a_screen_and_the_rest_is_sorted_by_task(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short = cli("train", "--help").out
    assert len(short.splitlines()) <= 24
    assert "--minutes FLOAT" in short
    assert "--help-all" in short
    one_task = cli("train", "--task=forecast", "--help").out
    assert [flag in one_task for flag in ("--lr", "--grey", "--paste", "--dropout")] == [True, True, False, False]
    everything = cli("train", "--help-all").out
    assert all(flag in everything for flag in ("--lr", "--grey", "--paste", "--dropout"))


def test_flags_that_the_short_help_leaves_out_are_parsed_and_suggested(cli, tmp_path):
    assert "absent" in cli("train", "absent", "--out", tmp_path / "run", "--no-overwrite", "--lr", 0.1).err
    assert "--weight-decay" in cli("train", "absent", "--out", tmp_path / "run", "--weight-decy", 0.1).err


def test_a_mistake_with_no_task_yet_gets_each_tasks_remedy(cli, tmp_path):
    message = cli("train", "absent", "--out", tmp_path / "run", "--loss", "dise").err
    assert ["To forecast:" in message, "To segment:" in message, "To classify:" in message] == [True, True, False]
    assert "dice" in message
