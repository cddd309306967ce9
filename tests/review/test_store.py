"""No edit is lost, whoever else writes the list."""

import errno
import os
import shutil

import pytest
from annotated_data import write_lines
from paths import TESTS
from reviewing import table

from reelwright.api.reviewing import Row, open_review
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.review.store import ConflictError, Edit, LabelStore


@pytest.fixture
def data(tmp_path):
    return write_lines(tmp_path / "in.csv", "path,label,note", "a.mp4,cat,blurred", "b.mp4,,", "c.mp4,dog,")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.csv"


def opened(data, out, **options):
    review = open_review(data, out, None, options)
    review.folder.mkdir(exist_ok=True)
    return LabelStore(review)


def relabelled(store, item, label):
    before = store.rows(item)
    return Edit(item=item, before=before, after=[before[0].model_copy(update={"labels": (label,), "origin": "person"})])


def labels(path):
    return {row["path"]: row["label"] for row in table(path)}


def test_an_edit_is_on_disk_and_the_input_is_untouched(data, out):
    original = data.read_bytes()
    store = opened(data, out)
    store.apply([relabelled(store, 0, "dog"), relabelled(store, 1, "bird")])
    assert labels(out) == {"a.mp4": "dog", "b.mp4": "bird", "c.mp4": "dog"}
    assert (table(out)[0]["note"], data.read_bytes()) == ("blurred", original)
    again = opened(data, out)
    assert again.all_rows() == store.all_rows()
    assert again.notes.classes == ["cat", "dog", "bird"]


def test_a_stale_edit_is_refused_whole_and_a_repeated_one_is_not(data, out):
    store = opened(data, out)
    first, stale, beside = relabelled(store, 0, "dog"), relabelled(store, 0, "bird"), relabelled(store, 1, "bird")
    store.apply([first])
    store.apply([first])
    with pytest.raises(ConflictError, match=r"a\.mp4 was changed elsewhere"):
        store.apply([beside, stale])
    assert labels(out) == {"a.mp4": "dog", "b.mp4": "unreviewed", "c.mp4": "dog"}


def test_what_a_spreadsheet_saved_meanwhile_is_kept(data, out):
    store = opened(data, out)
    ours = out.read_bytes()
    edit = relabelled(store, 1, "bird")
    theirs = "\ufeffPath;Label;label_origin;Rating\r\nc.mp4;fox;given;5\r\nb.mp4;unreviewed;;\r\nz.mp4;cat;;1\r\n"
    out.write_text(theirs, newline="")
    store.apply([edit])
    assert labels(out) == {"b.mp4": "bird", "c.mp4": "fox", "z.mp4": "cat"}
    assert [row["Rating"] for row in table(out)] == ["5", "", "1"]
    assert {copy.read_bytes() for copy in out.parent.glob("labels.review/earlier/*")} == {ours, theirs.encode()}
    assert "changed 3 items" in store.notice["text"]
    assert not opened(data, out).rows(0)[0].is_reviewed, "the row that was removed must not come back"


def test_a_save_between_our_check_and_our_rename_is_kept(data, out, monkeypatch):
    store = opened(data, out)
    fsync = os.fsync

    def interfere(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        out.write_text(out.read_text().replace("dog", "fox"))

    monkeypatch.setattr(os, "fsync", interfere)
    store.apply([relabelled(store, 1, "bird")])
    assert labels(out) == {"a.mp4": "cat", "b.mp4": "bird", "c.mp4": "fox"}


def test_a_list_that_cannot_be_read_is_left_alone_until_it_is_mended(data, out):
    store = opened(data, out)
    good = out.read_bytes()
    out.write_bytes(broken := good.replace(b"dog", b"caf\xe9"))
    with pytest.raises(ReelwrightError, match=r"line 4: is not UTF-8.*Nothing is saved"):
        store.apply([relabelled(store, 1, "bird")])
    assert out.read_bytes() == broken
    out.write_bytes(good)
    store.apply([relabelled(store, 1, "bird")])
    assert (store.fault, labels(out)["b.mp4"]) == (None, "bird")


def test_a_full_disk_changes_nothing(data, out, monkeypatch):
    store = opened(data, out)
    before = out.read_bytes(), store.all_rows()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ReelwrightError, match="No space left"):
        store.apply([relabelled(store, 1, "bird")])
    assert (out.read_bytes(), store.all_rows()) == before


def test_other_data_joins_the_list_and_takes_nothing_from_it(data, out, tmp_path):
    store = opened(data, out)
    store.apply([relabelled(store, 0, "bird")])
    opened(write_lines(tmp_path / "more.csv", "path,label", "d.mp4,dog", "a.mp4,cat"), out)
    assert labels(out) == {"a.mp4": "bird", "b.mp4": "unreviewed", "c.mp4": "dog", "d.mp4": "dog"}
    assert list(labels(out)) == ["a.mp4", "b.mp4", "c.mp4", "d.mp4"], "the rows keep their order"


def test_a_plain_list_of_the_users_is_continued_and_kept(data, out):
    own = write_lines(out, "My labels", "file,class", "a.mp4,fox").read_bytes()
    opened(data, out)
    assert labels(out) == {"a.mp4": "fox", "b.mp4": "unreviewed", "c.mp4": "dog"}
    assert [copy.read_bytes() for copy in out.parent.glob("labels.review/earlier/*")] == [own]


def test_classes_keep_their_keys_and_one_spelling(data, out):
    store = opened(data, out)
    assert [store.change_class(None, name) for name in (" DOG ", "owl")] == ["dog", "owl"]
    assert store.change_class("cat", "Cat") == "Cat"
    assert store.notes.classes == ["Cat", "dog", "owl"]
    store.change_class("owl", None)
    assert store.notes.classes == ["Cat", "dog"]
    for old, new, message in [("dog", None, "in use"), (None, "Not reviewed", "nobody"), (None, " ", "needs a name")]:
        with pytest.raises(UsageError, match=message):
            store.change_class(old, new)


def test_a_class_is_renamed_in_the_rows_of_other_data_too(data, out, tmp_path):
    opened(data, out)
    store = opened(write_lines(tmp_path / "more.csv", "path,label", "d.mp4,dog", "e.mp4,cat"), out)
    store.change_class("dog", "hound")
    assert list(labels(out).values()) == ["cat", "unreviewed", "hound", "hound", "cat"]
    assert (store.notes.classes, store.notes.renamed) == (["cat", "hound"], {"dog": "hound"})


def test_a_clip_with_long_decimals_keeps_its_label(out, tmp_path):
    data = write_lines(tmp_path / "in.csv", "path,start,end,label", "a.mp4,3.336670003,4.004004004,cat")
    store = opened(data, out, task="classify")
    store.apply([relabelled(store, 0, "dog")])
    assert [rows[0].labels for rows in opened(data, out).all_rows()] == [("dog",)]


def test_an_edit_cannot_point_at_other_files(data, out):
    store = opened(data, out)
    with pytest.raises(UsageError, match="cannot name others"):
        store.apply([Edit(item=0, before=store.rows(0), after=[Row(masks="../private")])])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "in.csv"], "is the input, which is never changed"),
        (["--out", "link.csv"], "is the input, which is never changed"),
        (["--out", "labels.xlsx"], "ends in .csv"),
        (["--out", "x.csv", "--task", "forecast"], "needs no labels"),
        (["--out", "x.csv", "--model", "track", "--task", "events"], "--model is for segment"),
        (["--out", "x.csv", "--model", "runs/none"], "is not a run folder"),
        (["--out", "x.csv", "--port", "70000"], "--port is 70000"),
        (["--out", "x.csv", "--steps", "3"], "--steps"),
        (["--out", "events.csv", "--task", "classify"], "has labels for events"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(data, cli, monkeypatch, flags, message):
    monkeypatch.chdir(data.parent)
    os.link(data, "link.csv")
    write_lines(data.with_name("events.csv"), "path,start,end,label,event_origin", "a.mp4,0,1,x,person")
    before = sorted(data.parent.iterdir())
    result = cli("review", data, *flags)
    assert result.status
    assert message in result.err
    assert sorted(data.parent.iterdir()) == before


def test_data_with_no_files_of_its_own_is_refused(tmp_path, cli):
    result = cli("review", TESTS / "formats" / "pack-v3", "--out", tmp_path / "labels.csv", "--task", "classify")
    assert result.status == 1
    assert "Give video files or folders of frames" in result.err


def test_the_first_format_opens(tmp_path):
    home = shutil.copytree(TESTS / "formats" / "review-v1", tmp_path / "home")
    store = opened(write_lines(home / "in.csv", "path", "day.mp4"), home / "labels.csv")
    assert [(row.start, row.end, *row.labels, row.origin, row.picked_by) for row in store.rows(0)] == [
        (1.0, 2.5, "walk", "person", "person"),
        (3.0, 4.0, "=jump", "accepted", "model"),
        (4.0, 5.0, "background", "rejected: walk", "model"),
        (6.0, None, "unreviewed", "", ""),
    ]
    assert store.notes.classes == ["walk", "unused", "=jump"]
    assert store.notes.scores[0]["value"] == 0.5
