import json
import pickle

import numpy as np
import pytest
from drawn import numbers_of, picture
from PIL import Image
from small_models import QUICK, Tiny
from source_helpers import described, touch

import reelwright as rw


def test_class_folders(tmp_path, capsys):
    touch(tmp_path, "cat/10.mp4", "cat/2.MOV", "dog/day 1/a.avi", "dog/notes.txt", "empty/.keep")
    touch(tmp_path, "cat/._2.MOV", "cat/Thumbs.db", "__MACOSX/cat/a.mp4", ".hidden/a.mp4")
    assert described(rw.open_dataset(tmp_path)) == [
        ("cat/2.MOV", ("cat",), None, None),
        ("cat/10.mp4", ("cat",), None, None),
        ("dog/day 1/a.avi", ("dog",), None, None),
    ]
    said = capsys.readouterr().err
    assert "1 file with no video extension" in said
    assert "empty: holds no videos" in said


def test_split_folders(tmp_path):
    touch(tmp_path, "train/cat/a.mp4", "Validation/cat/b.mp4", "test/dog/c.mp4")
    found = {(example.labels, example.split) for example in rw.open_dataset(tmp_path)}
    assert found == {(("cat",), "train"), (("cat",), "val"), (("dog",), "test")}
    touch(tmp_path, "extra/cat/d.mp4")
    with pytest.raises(rw.ReelwrightError, match="beside them videos in extra"):
        rw.open_dataset(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    assert rw.open_dataset(touch(tmp_path, "train/a.mp4", "bus/b.mp4")).classes == ("bus", "train")


def test_a_link_loop_ends(tmp_path):
    (touch(tmp_path, "cat/a.mp4") / "cat" / "again").symlink_to(tmp_path)
    assert len(rw.open_dataset(tmp_path)) == 1


def test_limit_takes_each_class_in_turn(tmp_path):
    touch(tmp_path, *(f"{label}/{index}.mp4" for label in "ab" for index in range(5)))
    assert [example.id for example in rw.open_dataset(tmp_path, limit=3)] == ["a/0.mp4", "a/1.mp4", "b/0.mp4"]


def write_frames(folder, names):
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        Image.fromarray(picture(number)).save(folder / name)


def test_folders_of_frames_are_in_the_order_of_their_numbers(tmp_path):
    write_frames(tmp_path / "wave" / "one", [f"{n}.jpg" for n in range(1, 13)])
    write_frames(tmp_path / "jump" / "two", [f"img_{n}.PNG" for n in (0, 1, 2, 9, 10)])
    touch(tmp_path, "wave/one/._1.jpg", "wave/one/Thumbs.db")
    two, one = rw.open_dataset(tmp_path)
    assert [(e.id, e.labels) for e in (one, two)] == [("wave/one", ("wave",)), ("jump/two", ("jump",))]
    assert (numbers_of(one.video), one.video.timed) == (list(range(12)), False)
    assert np.array_equal(two.video.frames([4])[0], picture(4))
    assert [warning.code for warning in two.video.warnings] == ["frame-gaps"]
    assert rw.open_dataset(tmp_path, source_fps=10)[0].video.timestamps[3] == pytest.approx(0.3)


@pytest.mark.slow
def test_frames_with_no_rate_are_sampled_by_number_and_the_run_records_it(tmp_path):
    for index in range(6):
        write_frames(tmp_path / "data" / "ab"[index % 2] / str(index), [f"{n}.png" for n in range(8 + index)])
    assert np.diff(rw.ClipDataset(tmp_path / "data", 4, fps=5, size=24)[0].indices).tolist() == [1, 1, 1]
    timed = rw.open_dataset(tmp_path / "data", source_fps=10)
    assert np.diff(rw.ClipDataset(timed, 4, fps=5, size=24)[0].indices).tolist() == [2, 2, 2]
    model = rw.train(tmp_path / "data", tmp_path / "run", model=Tiny(2), steps=1, **QUICK)
    record = json.loads((model.run / "run.json").read_text())
    assert (record["sampled_by_frame_number"], record["preprocessing"]["sampling"]["stride"]) == (6, 1)
    assert model.predict(tmp_path / "data" / "a" / "0").label in "ab"


def test_a_data_set_is_filtered_joined_and_shown_in_a_notebook(numbered):
    data = rw.open_dataset(numbered)
    long = data.filter(lambda example: len(example.video) > 35)
    assert [example.id for example in rw.open_dataset([long, numbered / "a" / "1.mp4"])] == [
        "a/0.mp4",
        "b/1.mp4",
        "1.mp4",
    ]
    (numbered / "a").rename(numbered / "<b>")
    page = rw.open_dataset(numbered)._repr_html_()
    assert (page.count("<img"), "<b>" in page, "&lt;b&gt; (2)" in page) == (4, False, True)


def test_frames_named_by_seconds_or_beside_depth_and_a_folder_with_none(tmp_path):
    write_frames(tmp_path / "a" / "1", ["0.0.png", "0.04.png", "0.2.png"])
    write_frames(tmp_path / "a" / "2", ["rgb_0.png", "rgb_1.png", "depth_0.png", "depth_1.png"])
    (tmp_path / "a" / "3").mkdir()
    assert [numbers_of(example.video) for example in rw.open_dataset(tmp_path)[:2]] == [[0, 1, 2], [0, 1]]
    assert [(p.path[-1], p.code) for p in rw.check(tmp_path).problems if p.severity == "error"] == [("3", "unreadable")]
    with pytest.raises(rw.ReelwrightError, match="holds the input's frames"):
        rw.show(tmp_path, tmp_path / "a" / "1" / "0.0.png")


def test_a_data_set_can_be_pickled_for_spawned_workers(numbered):
    (numbered / "list.csv").write_text("path,start,end,label\na/0.mp4,0,1,x\nb/0.mp4,0.4,0.6,y")
    for source, frames in ((numbered, range(40)), (numbered / "list.csv", range(10, 15))):
        data = rw.open_dataset(source)[1:]
        copy = pickle.loads(pickle.dumps(data))
        assert (described(copy), numbers_of(copy[-1].video)) == (described(data), list(frames))
