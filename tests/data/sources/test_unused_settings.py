"""A flag that describes data is refused where no source has a use for it."""

import json
import shutil

import numpy as np
import pytest
from drawn import write_video
from paths import TESTS
from small_models import Tiny
from source_helpers import touch

import reelwright as rw
from reelwright.io.errors import UsageError

FLAGS = {
    "root": ".",
    "background": "rest",
    "official_split": 2,
    "axes": "NTHWC",
    "columns": "path,label",
    "davis_year": 2017,
    "davis_resolution": "480p",
    "encoding": "cp1252",
    "label_separator": ";",
    "keys": "video=pixels",
    "shape": "4,8,8,3",
    "labels": "y.txt",
    "source_fps": 30,
    "value_range": "0,1",
    "mask_255": "void",
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_folder_of_videos_takes_none_of_them(tmp_path, name):
    with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} does not apply to .*it is for"):
        rw.open_dataset(touch(tmp_path, "a/1.mp4", "b/2.mp4"), **{name: FLAGS[name]})


@pytest.mark.parametrize("command", ["check", "pack", "show", "train"])
def test_each_command_refuses(cli, tmp_path, command):
    folder = touch(tmp_path / "videos", "a/1.mp4", "b/2.mp4")
    out = {"check": [], "show": ["--out", tmp_path / "out.png"]}.get(command, ["--out", tmp_path / "out"])
    result = cli(command, folder, *out, "--background", "rest")
    assert (result.status, "--background does not apply" in result.err) == (2, True)


def test_a_flag_applies_if_any_source_uses_it(tmp_path):
    write_video(tmp_path / "videos" / "go" / "a.mp4", 50)
    (clips := tmp_path / "clips.csv").write_text("path,start,end,label\ngo/a.mp4,0,1,go")
    (whole := tmp_path / "whole.csv").write_text("path,label\ngo/a.mp4,go")
    options = {"root": tmp_path / "videos", "background": "rest"}
    assert rw.open_dataset([tmp_path / "videos", whole, clips], limit=4, **options).classes == ("go", "rest")
    assert rw.check(tmp_path / "videos", val=clips, **options).classes == {"go": 2, "rest": 1}
    with pytest.raises(UsageError, match=r"--background .*rows cut clips"):
        rw.open_dataset(whole, **options)


def test_flags_for_frames_and_arrays_apply_through_a_list(tmp_path):
    np.save(tmp_path / "b.npy", np.zeros((4, 8, 8, 3), np.float32))
    (tmp_path / "list.csv").write_text("path,label\na.mp4,x\nb.npy,y")
    data = rw.open_dataset(tmp_path / "list.csv", axes="THWC", source_fps=5, value_range=(0, 1))
    assert data[1].video.fps == 5


def test_data_that_is_open_takes_only_what_it_was_opened_with(tmp_path):
    (tmp_path / "list.csv").write_text("path,label\na.mp4,x")
    data = rw.open_dataset(tmp_path / "list.csv", root=tmp_path)
    assert len(rw.open_dataset(data, root=tmp_path)) == 1
    with pytest.raises(UsageError, match=r"--root .*open already"):
        rw.open_dataset(data, root=tmp_path.parent)


def test_a_model_refuses_what_the_user_gave_and_not_what_its_run_fills_in(tmp_path):
    run = shutil.copytree(TESTS / "formats" / "run-v1", tmp_path / "run")
    record = json.loads((run / "run.json").read_text()) | {"value_range": [0, 1]}
    record["settings"] |= {"axes": "NTHWC", "source_fps": 5.0, "background": "b", "columns": "path,label"}
    (run / "run.json").write_text(json.dumps(record))
    model = rw.load(run, module=Tiny(2))
    video = write_video(tmp_path / "videos" / "a" / "1.mp4", 30)
    for use, data in [(model.predict, video), (model.evaluate, tmp_path / "videos"), (model.timeline, video)]:
        with pytest.raises(UsageError, match="--axes does not apply"):
            use(data, axes="THWC")
    assert model.predict(video).label in ("a", "b")
    assert model.evaluate(tmp_path / "videos", split="all").videos == 1
