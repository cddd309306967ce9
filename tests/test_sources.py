import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def described(data):
    return [(example.id, example.labels, example.group, example.split) for example in data]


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


def test_a_list_resolves_against_its_folder_or_the_root(numbered, tmp_path):
    (numbered / "list.csv").write_text("path,label,group,split\na/1.mp4,x,g,train\nb/0.mp4,y,,val\n")
    data = rw.open_dataset(numbered / "list.csv")
    assert described(data) == [("a/1.mp4", ("x",), "g", "train"), ("b/0.mp4", ("y",), None, "val")]
    assert len(data[0].video) == 9
    moved = (numbered / "list.csv").rename(tmp_path / "list.csv")
    assert len(rw.open_dataset(moved, root=numbered)[-1].video) == 33


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("path,label\n", "only a header"),
        ("colour,size\nred,3\n", "line 1"),
        ("path,label\na.mp4,x\nb,c.mp4,y\n", "line 3"),
        ("path,label\na.mp4,x\n,y\n", "line 3: the path is empty"),
        ("path,label,split\na.mp4,x,later\n", "line 2: the split is 'later'"),
        ('path,label\na.mp4,"x\nb.mp4,y\n', "quote"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(rw.ReelwrightError, match=message):
        rw.open_dataset(tmp_path / "list.csv")


words = st.text("abé ,;\"'#<", min_size=1, max_size=6).map(lambda text: f"x{text}y")


@given(
    st.lists(st.tuples(words, words), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator, encoding, newline):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(
        [("Label", "Path"), *((label, f"{name}.mp4") for label, name in rows)]
    )
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert [(example.labels[0], example.id[:-4]) for example in rw.open_dataset(path)] == rows


@given(st.binary(max_size=60), st.integers(0, 30))
def test_a_damaged_list_raises_only_our_error(tmp_path_factory, noise, at):
    clean, path = b"path,label\na.mp4,x\nb.mp4,y\n", tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(clean[:at] + noise + clean[at:])
    try:
        assert len(rw.open_dataset(path)) > 0
    except rw.ReelwrightError as error:
        assert str(path) in str(error)  # noqa: PT017
