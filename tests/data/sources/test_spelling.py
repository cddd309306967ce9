"""Labels and groups that differ only in case or space are one, and groups that say nothing are dropped."""

import json
import shutil

import numpy as np
import pytest
from drawn import write_video
from paths import TESTS
from small_models import Tiny
from source_helpers import described, touch

import reelwright as rw
from reelwright.config.data import DataConfig, PackSettings
from reelwright.data.opening import open_data, open_validation
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.detect import open_source


def listed(path, *rows, header="path,label,group"):
    path.write_text("\n".join([header, *rows]))
    return path


def test_a_list_takes_its_most_usual_spelling_and_says_so(tmp_path, capsys):
    rows = ("a.mp4,Right,Person2", "b.mp4,right,person2", "c.mp4,right;RIGHT,person2", "d.mp4,left,p3")
    data = rw.open_dataset(listed(tmp_path / "list.csv", *rows))
    assert [row[1:3] for row in described(data)] == [(("right",), "person2")] * 3 + [(("left",), "p3")]
    said = capsys.readouterr().err
    assert "'Right' is read as 'right'" in said
    assert "'Person2' is read as 'person2'" in said


def test_folders_arrays_and_joined_data(tmp_path):
    folder = touch(tmp_path / "videos", "train/right/a.mp4", "train/right/b.mp4", "val/Right /c.mp4")
    assert rw.open_dataset(folder).classes == ("right",)
    assert rw.open_dataset([listed(tmp_path / "more.csv", "d.mp4,RIGHT,"), folder]).classes == ("right",)
    videos = np.zeros((3, 4, 8, 8, 3), np.uint8)
    arrays = rw.open_dataset({"video": videos, "label": ["Up", "up", "up"], "recording": ["a", "A", "b"]})
    assert [row[1:3] for row in described(arrays)] == [(("up",), "a"), (("up",), "a"), (("up",), "b")]


def test_validation_data_is_spelt_as_the_training_data(tmp_path):
    train = rw.open_dataset(listed(tmp_path / "train.csv", "a.mp4,right,p1", "b.mp4,left,p2"))
    val = open_validation(listed(tmp_path / "val.csv", "c.mp4,Right,P1", "d.mp4,Right,P3"), DataConfig(), train)
    assert [row[1:3] for row in described(val)] == [(("right",), "p1"), (("right",), "P3")]


def test_the_background_joins_a_class_of_its_name(tmp_path):
    write_video(tmp_path / "a.mp4", 100)
    rows = ("a.mp4,0,1,Rest", "a.mp4,1,2,Rest", "a.mp4,2,3,go")
    data = rw.open_dataset(listed(tmp_path / "list.csv", *rows, header="path,start,end,label"), background="rest")
    assert data.column("labels") == [("rest",), ("rest",), ("go",), ("rest",)]


def test_a_pack_that_holds_two_spellings(tmp_path):
    for name in "abc":
        write_video(tmp_path / f"{name}.mp4", 4)
    path = listed(tmp_path / "list.csv", "a.mp4,left,q", "b.mp4,right,p", "c.mp4,Right,P")
    assert (
        len(write_pack(open_source(path, DataConfig()), tmp_path / "pack", PackSettings(), skip_bad=False).classes) == 3
    )
    assert rw.open_dataset(tmp_path / "pack").classes == ("left", "right")
    data = open_data(tmp_path / "pack", DataConfig())
    assert [row[1:3] for row in described(data[::-2])] == [(("right",), "p"), (("left",), "q")]


@pytest.mark.parametrize(
    ("subjects", "groups"),
    [
        (["No focal subject"] * 3, ["a.mp4", "a.mp4", "b.mp4"]),
        (["mouse", "Mouse", "mouse"], ["a.mp4", "a.mp4", "b.mp4"]),
        (["m1", "unknown", "m2"], ["m1", "m1", "m2"]),
        (["m1", "m2", "-"], ["m1", "m2", "b.mp4"]),
    ],
)
def test_a_group_that_says_nothing_leaves_the_recordings_as_groups(tmp_path, subjects, groups):
    rows = map(",".join, zip(["a.mp4,0,1", "a.mp4,1,2", "b.mp4,0,1"], subjects, strict=True))
    assert (
        rw.open_dataset(listed(tmp_path / "list.csv", *rows, header="path,start,end,Subject")).column("group") == groups
    )


def test_one_group_in_each_of_several_lists_is_kept(tmp_path):
    paths = [
        listed(tmp_path / f"{who}.csv", f"{who}1.mp4,0,1,{who}", f"{who}2.mp4,0,1,{who}", header="path,start,end,group")
        for who in "pq"
    ]
    assert rw.open_dataset(paths).column("group") == ["p", "p", "q", "q"]


def test_a_column_of_recordings_outranks_one_of_placeholders(tmp_path):
    rows = ("a.mp4,n/a,r1", "b.mp4,n/a,r1", "c.mp4,n/a,r2")
    data = rw.open_dataset(listed(tmp_path / "list.csv", *rows, header="path,subject,recording"))
    assert data.column("group") == ["r1", "r1", "r2"]


def test_a_model_scores_data_whatever_its_letter_case(tmp_path):
    """The kept run has the classes a and b. A copy that calls both of them one name is right about every video."""
    run = shutil.copytree(TESTS / "formats" / "run-v1", tmp_path / "run")
    for number in range(2):
        write_video(tmp_path / f"{number}.mp4", 30 + number)
    model = rw.load(run, module=Tiny(2))
    scores = [
        model.evaluate(listed(tmp_path / "list.csv", f"0.mp4,{a},", f"1.mp4,{b},"), split="all").metrics
        for a, b in ("ab", "AB")
    ]
    assert scores[0] == scores[1]
    record = json.loads((run / "run.json").read_text()) | {"classes": ["Right", "right"]}
    (run / "run.json").write_text(json.dumps(record))
    model = rw.load(run, module=Tiny(2))
    result = model.evaluate(listed(tmp_path / "list.csv", "0.mp4,right,", "1.mp4,Right,"), split="all")
    assert (model.classes, result.metrics["accuracy"]) == (("Right", "right"), 1)
    assert result.predictions[0].probabilities == {"Right": pytest.approx(1)}
