"""No command loses a file that the user wrote, changed or gave as an input."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from colour_segmenter import save_mask, squares
from commands import PROGRAM, on_linux
from drawn import write_video
from hypothesis import given
from hypothesis import strategies as st
from paths import TESTS

import reelwright as rw
from reelwright.data.input_files import InputFiles
from reelwright.io.output_manifest import MANIFEST_NAME
from reelwright.io.outputs import Outputs
from reelwright.media.writing import write_mp4

CLASSIFIER, FORECASTER = "run", "forecaster"
SEGMENTER = TESTS / "formats" / "segment-run-v1"


def write(path, content, kind="note", overwrite=False, inputs=()):
    with Outputs(kind, InputFiles(inputs), overwrite).file(path).writing() as partial:
        partial.write_bytes(content)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def forecaster(shapes, tmp_path_factory):
    small = {"model": "convlstm", "context": 2, "horizon": 1, "size": 8, "steps": 1, "batch_size": 1, "limit": 4}
    return rw.train(shapes, tmp_path_factory.mktemp("forecaster"), **small)


@pytest.fixture(scope="module")
def classifier(shapes, tmp_path_factory):
    small = {"model": "tsn-test_resnet", "pretrained": False, "frames": 2, "size": 32, "steps": 1, "batch_size": 2}
    return rw.train(shapes, tmp_path_factory.mktemp("classifier"), **small)


@pytest.fixture
def here(tmp_path, monkeypatch, classifier, forecaster):
    """Two runs, a video with a mask for each frame, and a list that names it."""
    (tmp_path / CLASSIFIER).symlink_to(classifier.run)
    (tmp_path / FORECASTER).symlink_to(forecaster.run)
    monkeypatch.chdir(tmp_path)
    frames, ids = squares(10)
    write_mp4(Path("data/a.mp4"), frames, 10)
    for number, mask in enumerate(ids):
        save_mask(Path(f"data/a/{number:05}.png"), mask)
    shutil.copy("data/a.mp4", "clip.mp4")
    Path("list.csv").write_text(f"path,label\nclip.mp4,{classifier.classes[0]}\n")
    return tmp_path


@given(
    st.lists(
        st.tuples(st.sampled_from(["write", "force", "edit", "delete", "other kind"]), st.binary(max_size=2)),
        max_size=6,
    )
)
def test_a_file_is_replaced_only_while_it_is_as_it_was_written(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("steps") / "a.txt"
    on_disk = ours = None
    for step, content in steps:
        if step == "edit":
            path.write_bytes(on_disk := b"mine" + content)
        elif step == "delete":
            path.unlink(missing_ok=True)
            on_disk = None
        elif step == "force" or on_disk is None or (step == "write" and on_disk == ours):
            write(path, content, overwrite=step == "force")
            on_disk = ours = content
        else:
            with pytest.raises(ValueError, match=r"a\.txt.*would be lost.*--overwrite"):
                write(path, content, kind="picture" if step == "other kind" else "note")
        assert (path.read_bytes() if path.exists() else None) == on_disk


def test_a_change_of_the_same_size_and_date_is_noticed_and_a_copied_folder_is_still_ours(tmp_path):
    write(path := tmp_path / "out" / "a.txt", b"one")
    copy = shutil.copytree(path.parent, tmp_path / "copy", copy_function=shutil.copy) / "a.txt"
    write(copy, b"new")
    dates = path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    with pytest.raises(ValueError, match="would be lost"):
        write(path, b"new")
    assert (path.read_bytes(), copy.read_bytes()) == (b"two", b"new")


def test_what_the_user_saves_during_the_work_stays(tmp_path):
    def work():
        with Outputs("note", InputFiles(()), False).file(path).writing() as partial:
            partial.write_text("ours")
            path.write_text("mine")

    path = tmp_path / "a.txt"
    with pytest.raises(ValueError, match="would be lost"):
        work()
    assert contents(tmp_path) == {path: b"mine"}


@on_linux
def test_an_input_is_known_under_any_name_and_a_private_file_stays_private(tmp_path):
    write(path := tmp_path / "data" / "a.txt", b"one")
    (tmp_path / "link").symlink_to(path.parent)
    with pytest.raises(ValueError, match="is an input"):
        write(tmp_path / "link" / "a.txt", b"two", overwrite=True, inputs=[path])
    path.chmod(0o600)
    write(path, b"two")
    assert path.stat().st_mode & 0o777 == 0o600


def test_two_commands_may_share_a_folder_and_not_a_file(tmp_path):
    with Outputs("note", InputFiles(()), False).file(tmp_path / "a.txt").locked():
        write(tmp_path / "b.txt", b"b")
        with pytest.raises(rw.ReelwrightError, match="another command is writing"):
            write(tmp_path / "a.txt", b"a", overwrite=True)
    write(tmp_path / "a.txt", b"a")
    assert sorted(os.listdir(tmp_path)) == [MANIFEST_NAME, "a.txt", "b.txt"]


def test_the_manifest_stays_small_and_survives_a_line_that_was_cut_short(tmp_path):
    for number in range(150):
        write(tmp_path / "a.txt", b"%d" % number)
    assert (tmp_path / MANIFEST_NAME).read_bytes().count(b"\n") < 110
    with (tmp_path / MANIFEST_NAME).open("a") as manifest:
        manifest.write('\n["a.txt", "no')
    for content in (b"one", b"two"):
        write(tmp_path / "a.txt", content)


_KILLED = """
import os, sys
from pathlib import Path
from reelwright.io.outputs import Outputs

class Nothing:
    includes = surrounds = may_include = lambda self, path: False

file = Outputs("note", Nothing(), False).file(Path(sys.argv[1]))
if sys.argv[2] == "appending":
    with file.appending() as append:
        append(b"row")
        os._exit(9)
replace = Path.replace
Path.replace = lambda *paths: (sys.argv[2] == "renamed" and replace(*paths), os._exit(9))
with file.writing() as partial:
    partial.write_text("new")
"""


@pytest.mark.parametrize(("moment", "left"), [("written", b"old"), ("renamed", b"new"), ("appending", b"row")])
def test_after_a_kill_the_file_is_whole_and_the_next_command_tidies_up(tmp_path, moment, left):
    write(path := tmp_path / "a.txt", b"old")
    assert subprocess.run([sys.executable, "-c", _KILLED, path, moment]).returncode == 9
    assert path.read_bytes() == left
    write(path, b"again")
    assert sorted(os.listdir(tmp_path)) == [MANIFEST_NAME, "a.txt"]


COMMANDS = {
    "mine.csv": ["predict", CLASSIFIER, "clip.mp4", "--out"],
    "scored.csv": ["eval", CLASSIFIER, "list.csv", "--out"],
    "events.jsonl": ["predict", CLASSIFIER, "clip.mp4", "--timeline", "--out"],
    "scores.csv": ["predict", CLASSIFIER, "clip.mp4", "--timeline", "--scores"],
    "drawn.mp4": ["predict", CLASSIFIER, "clip.mp4", "--timeline", "--draw"],
    "mine.npz": ["features", CLASSIFIER, "list.csv", "--out"],
    "wedding.mp4": ["predict", FORECASTER, "clip.mp4", "--out"],
    "mine.npy": ["predict", FORECASTER, "clip.mp4", "--out"],
    "errors.csv": ["eval", FORECASTER, "clip.mp4", "--out"],
    "objects.csv": ["eval", "data/a", "data", "--out"],
    "mine.png": ["show", "list.csv", "--size=32", "--frames=2", "--out"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_replaces_its_own_output_and_another_only_if_told(here, cli, name):
    words = [*COMMANDS[name], name]
    assert [cli(*words).status for _ in range(2)] == [0, 0]
    Path(name).write_bytes(mine := Path(name).read_bytes() + b"my notes")
    refused = cli(*words)
    assert (refused.status, Path(name).read_bytes()) == (2, mine)
    assert f"{name}: is there already" in refused.err
    assert cli(*words, "--overwrite").status == 0
    assert b"my notes" not in Path(name).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("run", [CLASSIFIER, FORECASTER])
def test_export_is_refused_before_its_work(here, cli, run):
    Path("other.onnx").write_text("another model")
    refused = cli("export", run, "--out", "other.onnx")
    assert (refused.status, "Exporting" in refused.err, Path("other.onnx").read_text()) == (2, False, "another model")


@pytest.mark.parametrize(
    "words",
    [
        ["show", "data", "--out", "data/a/00000.png"],
        ["show", "data", "--out", "data/a/sheet.png"],
        ["predict", "run", "list.csv", "--out", "list.csv"],
        ["eval", "run", "list.csv", "--out", "run"],
        ["predict", "run", "list.csv", "--timeline", "--draw", "clip.mp4"],
        ["predict", "run", "clip.mp4", "--timeline", "--out", "run/metrics.jsonl"],
        ["predict", FORECASTER, "list.csv", "--out", "clip.mp4"],
        ["predict", FORECASTER, "data", "--out", "data"],
        ["predict", SEGMENTER, "data", "--out", "data"],
        ["predict", SEGMENTER, "clip.mp4", "--mask", "data/a/00000.png", "--out", "data/a"],
    ],
)
def test_not_even_overwrite_replaces_an_input(here, cli, words):
    before = contents(here)
    refused = cli(*words, "--overwrite")
    assert (refused.status, "input" in refused.err) == (2, True), refused.err
    assert contents(here) == before


@pytest.mark.parametrize(
    "words",
    [
        ["show", "data", "--size=32", "--out", "data/made/sheet.gif"],
        ["predict", CLASSIFIER, "data", "--timeline", "--draw", "data/made"],
        ["predict", FORECASTER, "data", "--out", "data/made"],
        ["predict", SEGMENTER, "data", "--out", "data/made"],
    ],
)
def test_outputs_inside_the_data_do_not_become_data(here, cli, words):
    assert [cli(*words).status for _ in range(2)] == [0, 0]
    assert [example.id for example in rw.open_dataset("data")] == ["a.mp4"]
    assert len(rw.open_dataset("data/made")) == 1
    Path("data/made", MANIFEST_NAME).unlink()
    assert len(rw.open_dataset("data")) == 2


def test_masks_are_written_again_after_a_full_disk(here, cli, monkeypatch):
    def full(descriptor):
        if Path("out/00001.png").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    write_mp4(Path("short.mp4"), squares(4)[0], 10)
    words = ["predict", SEGMENTER, "short.mp4", "--mask", "data/a/00000.png", "--out", "out"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "00002.png: cannot be written (No space left" in cli(*words).err
    assert sorted(os.listdir("out")) == [MANIFEST_NAME, "00000.png", "00001.png"]
    assert cli(*words).status == 0
    assert len(os.listdir("out")) == len([MANIFEST_NAME, "overlay.mp4", "tracks.csv", "paths.jpg"]) + 4


def test_a_second_timeline_on_one_file_is_refused_and_the_first_stays_whole(here):
    def second(*_):
        with pytest.raises(rw.ReelwrightError, match="another command is writing"):
            rw.load(CLASSIFIER).timeline("clip.mp4", out="events.jsonl")
        tried.append(True)

    model, tried = rw.load(CLASSIFIER), []
    model.module.head.register_forward_hook(second)
    events = model.timeline("clip.mp4", out="events.jsonl", threshold=0)
    assert tried
    assert len([json.loads(line) for line in Path("events.jsonl").read_text().splitlines()]) == len(events) > 0


def test_the_record_of_a_stream_is_not_replaced_unasked(served, here, cli):
    write_video(served[0] / "live.h264", frames=12)
    words = ["predict", CLASSIFIER, f"{served[1]}/live.h264", "--timeline", "--threshold=0", "--out", "out"]
    assert [cli(*words).status, cli(*words).status, cli(*words, "--overwrite").status] == [0, 2, 0]


@pytest.mark.slow
@on_linux
def test_the_files_are_finished_when_nobody_reads_stdout_or_stderr(here):
    nobody, pipe = os.pipe()
    os.close(nobody)
    words = [PROGRAM, "predict", CLASSIFIER, "clip.mp4", "--timeline", "--threshold=0", "--draw", "drawn.mp4"]
    assert subprocess.run(words, stdout=pipe, stderr=pipe).returncode == 0
    assert len(rw.open_video("drawn.mp4")) == 10


@pytest.mark.slow
def test_packing_again_leaves_the_users_files_in_the_pack(numbered, tmp_path):
    rw.pack(np.zeros((2, 3, 8, 8, 3), np.uint8), folder := tmp_path / "pack")
    mine = [folder / name for name in ("shard-backup.tar", "index-old.arrow", "manifest.txt.partial")]
    for path in mine:
        path.write_text("mine")
    rw.pack(numbered, folder, overwrite=True)
    assert [path.read_text() for path in mine] == ["mine"] * 3
