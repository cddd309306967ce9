import csv
import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import unusual_videos
from drawn import write_video
from PIL import Image
from small_models import QUICK, Tiny

import reelwright as rw
from reelwright.config.data import PackSettings
from reelwright.data.checks.neighbours import near_pairs
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.cache import cached_pack
from reelwright.data.splits.grouping import detect_groups


def filmed(path, scene, action, frames=range(30), size=(96, 128), **how):
    """Three discs that wander over a fixed scene."""
    ground = cv2.resize(np.random.default_rng([0, scene]).integers(40, 200, (9, 12, 3), np.uint8), (128, 96))
    rng = np.random.default_rng([1, action])
    paths = rng.uniform(20, 90, (3, 2)) + (rng.normal(0, 1, (3, 2)) + rng.normal(0, 1.5, (60, 3, 2))).cumsum(0)

    def draw(number, size):
        frame = ground.copy()
        for centre in paths[frames[number]]:
            cv2.circle(frame, centre.astype(int) % (128, 96), 9, (250, 250, 250), -1)
        return cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)

    return write_video(path, len(frames), draw=draw, size=size, **how)


def found(report, *codes):
    return sorted((p.code, os.path.basename(p.path)) for p in report.problems if not codes or p.code in codes)


def test_sound_data_has_no_findings_and_is_summarised(cli, shapes):
    result = cli("check", shapes, "--json")
    assert (result.status, result.json["problems"], result.json["task"], result.json["videos"]) == (
        0,
        [],
        "classify",
        40,
    )
    assert result.json["classes"] == {"down": 10, "left": 10, "right": 10, "up": 10}
    summary = result.json["summary"]
    assert (summary["sizes"], summary["codecs"], summary["frames"]["median"]) == ({"48x48": 40}, {"h264": 40}, 12)


@pytest.mark.slow
def test_no_sound_file_is_an_error(tmp_path):
    for name, (make, _) in unusual_videos.SOUND.items():
        make(tmp_path / name)
    report = rw.check(tmp_path)
    assert (report.ok, report.videos) == (True, len(unusual_videos.SOUND))
    assert {"alpha", "bit-depth", "too-short"} <= {problem.code for problem in report.problems}


def test_every_bad_video_is_named_and_kinds_are_folded(cli, tmp_path):
    data = filmed(tmp_path / "good.mkv", 0, 0).read_bytes()
    (tmp_path / "cut.mkv").write_bytes(data[: len(data) * 3 // 4])
    (tmp_path / "empty.mp4").touch()
    unusual_videos.audio(tmp_path / "audio.mp4")
    filmed(tmp_path / "short.mp4", 1, 1, range(3))
    filmed(tmp_path / "frozen.mp4", 2, 2, [0, 1, *[2] * 28])
    write_video(tmp_path / "black.mp4", 30, draw=lambda _, size: np.zeros((*size, 3), np.uint8))
    names = [*sorted(path.name for path in tmp_path.iterdir()), "gone1.mp4", "gone2.mp4"]
    (tmp_path / "list.csv").write_text("\n".join(["path", *names]))
    result = cli("check", tmp_path / "list.csv", "--json")
    assert result.status == 1
    assert {os.path.basename(p["path"]): (p["severity"], p["code"]) for p in result.json["problems"]} == {
        **dict.fromkeys(("gone1.mp4", "gone2.mp4"), ("error", "missing")),
        **dict.fromkeys(("empty.mp4", "audio.mp4"), ("error", "unreadable")),
        "cut.mkv": ("error", "damaged"),
        "short.mp4": ("warning", "too-short"),
        "frozen.mp4": ("warning", "frozen"),
        "black.mp4": ("warning", "black"),
    }
    assert all(problem["remedy"] for problem in result.json["problems"])
    (line,) = (line for line in cli("check", tmp_path / "list.csv").out.splitlines() if "[missing]" in line)
    assert "2 files" in line
    assert "gone2.mp4" in cli("check", tmp_path / "list.csv", "--all").out


@pytest.mark.slow
def test_findings_about_labels(cli, tmp_path):
    rows = [*(f"{n}.mp4,high five,train" for n in range(6)), "6.mp4,High_five,val", "7.mp4,<b>,val", "0.mp4,<b>,train"]
    for n in range(8):
        filmed(tmp_path / f"{n}.mp4", n, n)
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *rows, rows[1]]))
    report = rw.check(tmp_path / "list.csv")
    assert found(report) == [
        ("class-absent", "list.csv"),
        ("class-absent", "list.csv"),
        ("duplicate", "1.mp4"),
        ("imbalance", "list.csv"),
        ("label-conflict", "0.mp4"),
        ("label-spelling", "6.mp4"),
    ]
    assert cli("check", tmp_path / "list.csv").status == 0
    assert "&lt;b&gt;" in report._repr_html_()


@pytest.mark.slow
def test_leaks_name_both_files_and_stand_beside_the_score(tmp_path):
    train, val = tmp_path / "data" / "train", tmp_path / "data" / "val"
    for n in range(8):
        filmed(train / "ab"[n % 2] / f"t{n}.mp4", n, n)
    filmed(val / "a" / "clean.mp4", 20, 20)
    shutil.copy(train / "a" / "t0.mp4", val / "a" / "copy.mp4")
    filmed(val / "b" / "smaller.avi", 1, 1, size=(48, 64), codec="mpeg4")
    filmed(val / "a" / "trimmed.mp4", 2, 2, range(11, 50))
    filmed(val / "b" / "slower.mp4", 3, 3, range(0, 30, 2), rate=12)
    filmed(val / "a" / "scene.mp4", 4, 21)
    filmed(val / "b" / "same moves.mp4", 22, 5)
    report = rw.check(tmp_path / "data")
    partners = {"copy.mp4": "t0", "smaller.avi": "t1", "trimmed.mp4": "t2", "slower.mp4": "t3"}
    assert found(report, "leak") == sorted(("leak", name) for name in partners)
    assert found(report, "shared-scene") == [("shared-scene", "scene.mp4")]
    for leak in (problem for problem in report.problems if problem.code == "leak"):
        assert leak.path in leak.message
        assert f"{partners[os.path.basename(leak.path)]}.mp4" in leak.message
    assert found(rw.check(train, val=val), "leak") == found(report, "leak")
    model = rw.train(tmp_path / "data", tmp_path / "run", model=Tiny(2), steps=1, **QUICK)
    top = (model.run / "report.html").read_text(encoding="utf-8").partition("Curves")[0]
    assert all(text in top for text in ("Leak", "copy.mp4", "t0.mp4", "3 more"))
    assert "srcdoc" in model._repr_html_()


def test_a_group_on_both_sides_is_a_leak(tmp_path):
    for n in range(3):
        filmed(tmp_path / f"{n}.mp4", n, n)
    (tmp_path / "list.csv").write_text("path,group,split\n0.mp4,g,test\n1.mp4,g,train\n2.mp4,h,val")
    (leak,) = rw.check(tmp_path / "list.csv").problems
    assert (leak.code, leak.severity, leak.path[-5:], "1.mp4 in train" in leak.message) == (
        "leak",
        "warning",
        "0.mp4",
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("scenes", [6, 1])
def test_scenes_become_groups_if_enough_remain(tmp_path, scenes):
    for n in range(24):
        filmed(tmp_path / "data" / "ab"[n // 12] / f"{n}.mp4", n % scenes, n, range(12))
    model = rw.train(tmp_path / "data", tmp_path / "run", model=Tiny(2), steps=1, **QUICK)
    with (model.run / "predictions.csv").open() as file:
        held = [int(os.path.basename(row["path"])[:-4]) for row in csv.DictReader(file)]
    if scenes == 1:
        assert held == [10, 11, 22, 23]
        assert "by order" in json.loads((model.run / "run.json").read_text())["split"]
    else:
        assert held == [n for n in range(24) if n % scenes in {one % scenes for one in held}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "how"),
    [
        ("resolution", {"size": (64, 64)}),
        ("frame rate", {"rate": 24}),
        ("length", {"frames": range(20)}),
        ("codec", {"codec": "mpeg4"}),
    ],
)
def test_a_shortcut_is_named(tmp_path, what, how):
    for n in range(10):
        filmed(tmp_path / "ab"[n % 2] / f"{n}.mp4", n, n, **{"frames": range(8 + n // 2)} | (how if n % 2 else {}))
    (problem,) = (problem for problem in rw.check(tmp_path).problems if problem.code == "shortcut")
    assert f"the {what} alone" in problem.message


def test_the_index_finds_near_hashes_and_bounds_the_pairs():
    rng = np.random.default_rng(0)
    bits = rng.random((5000, 128)) < 0.5
    hashes = np.packbits(np.concatenate([bits, bits ^ (rng.random(bits.shape) < 0.06)]), axis=1).view(np.uint64)
    search = {
        "owners": np.arange(10_000),
        "sides": np.zeros(10_000, int),
        "radius": 0.16,
        "passes": 16,
        "window": 3,
        "top_k": 4,
    }
    one, other = near_pairs(hashes, **search)
    assert set(np.abs(one - other)) == {5000}
    assert len(one) > 4950
    assert len(near_pairs(hashes * np.uint64(0), **search)[0]) <= 40_000


def test_a_changed_shard_is_found(numbered, tmp_path):
    pack = rw.pack(numbered, tmp_path / "pack")
    assert rw.check(pack.path).ok
    with (pack.path / "shard-000000.tar").open("r+b") as file:
        file.seek(2000)
        file.write(b"other")
    assert found(rw.check(pack.path), "damaged") == [("damaged", "0.mp4")]


def test_check_needs_no_torch(numbered):
    script = "import sys; from reelwright.cli.main import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "check", numbered], capture_output=True, text=True)
    assert (done.stdout.split()[:2], done.stdout.split()[-1]) == (["Videos", "4"], "False")


def test_show_draws_the_clips_that_training_gets(cli, shapes, tmp_path):
    options = ("--frames", 5, "--size", 144, "--count", 1, "--seed", 3, "--stride", 2)
    video = shapes / "up" / "up000.mp4"
    for name, *more in (["a.png"], ["b.png", "--no-augment"], ["c.png", "--timeline"], ["d.gif"]):
        assert cli("show", video, "--out", tmp_path / name, *options, *more).status == 0
    for name, train in (("a.png", True), ("b.png", False)):
        clip = rw.ClipDataset(video, 5, stride=2, size=144, seed=3, train=train, flip=False)[0]
        assert np.array_equal(np.array(Image.open(tmp_path / name))[25:169, 8:152], clip.frames[0].permute(1, 2, 0))
    with Image.open(tmp_path / "d.gif") as animation:
        assert animation.n_frames == 5
    assert cli("show", shapes, "--out", tmp_path / "a.mp4").status == 2


@pytest.mark.slow
@pytest.mark.xdist_group("fight")
def test_found_groups_agree_with_the_recordings_of_real_clips(real_data):
    pack = cached_pack(rw.open_dataset(real_data / "fight.csv"), PackSettings.for_size(None), skip_bad=False)
    ours, given = detect_groups([None] * len(pack), Survey(pack).similar)[1], np.array(pack.column("group"))
    said, true = (np.triu(groups[:, None] == groups, 1) for groups in (ours, given))
    assert (said & true).sum() / said.sum() > 0.9
    assert (said & true).sum() / true.sum() > 0.28
