"""The list of `review` holds what it was given, and `train` reads it as it is."""

import numpy as np
import pytest
from annotated_data import annotated, timelines, write_lines
from drawn import write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from reviewing import table

import reelwright as rw
from reelwright.api.resolving import task_for
from reelwright.api.reviewing import Listing, Row, class_name, list_bytes, open_review, read_list
from reelwright.data.labelling.drafts import Draft
from reelwright.io.errors import UsageError


def rewritten(data, out, **options):
    review = open_review(data, out, None, options)
    out.parent.mkdir(exist_ok=True)
    out.write_bytes(list_bytes(review.listing, review.task))
    again = read_list(review.out, review.task, review.config)
    assert (again.rows, again.headings) == (review.listing.rows, review.listing.headings)
    return review


def is_class(name):
    try:
        return class_name(name, "classify", ()) == name
    except UsageError:
        return False


_AWKWARD = ["NA", "=1+1", "-x", "'=a", "a;b", "a|b", "a, b", '["a"]', "[1]", "0", "1", "x.mp4", "1:00-2:00", "# a"]
_names = (st.sampled_from(_AWKWARD) | st.text(max_size=8)).filter(is_class)


@settings(max_examples=120)
@given(names=st.lists(_names, min_size=2, max_size=3, unique_by=str.casefold))
def test_any_class_comes_back_as_it_was_typed(tmp_path_factory, names):
    folder = tmp_path_factory.getbasetemp() / "classes"
    data = write_lines(folder / "in.csv", "path,label", "a.mp4,x", "b.mp4,y")
    items = open_review(data, folder / "out.csv", None, {}).listing.items
    labels = [tuple(names[:1]), tuple(names[1:])]
    (folder / "list.csv").write_bytes(
        list_bytes(Listing(items, [(Row(labels=one),) for one in labels], []), "classify")
    )
    assert rw.open_dataset(folder / "list.csv").column("labels") == labels


def test_other_columns_are_carried_over_and_never_get_a_role(tmp_path):
    data = write_lines(
        tmp_path / "data" / "in.csv",
        "My clips",
        "Datei;Art;label;Camera;Notiz;Notiz;t1;t2",
        "a.mp4;walk;old;north;=SUM(A1);second;1;2",
        'b.mp4;;;south;"two; parts";;3;4',
    )
    out = tmp_path / "out" / "labels.csv"
    rewritten(data, out, columns="path=Datei,label=Art,start=,end=")
    first, second = table(out)
    assert first == {
        "path": "../data/a.mp4",
        "label": "walk",
        "label_origin": "given",
        "picked_by": "",
        "group": "north",
        "label_original": "old",
        "Camera": "north",
        "Notiz": "'=SUM(A1)",
        "Notiz_2": "second",
        "t1": "1",
        "t2": "2",
    }
    assert (second["label"], second["Notiz"], second["group"]) == ("unreviewed", "two; parts", "south")
    (example,) = rw.open_dataset(out)
    assert (example.id, example.labels, example.group) == ("../data/a.mp4", ("walk",), "north")


def test_recordings_give_the_same_events_and_imply_their_task(tmp_path, noise_recordings):
    data = write_lines(
        tmp_path / "in.csv",
        "video,start,end,behaviour,subject,comment",
        "a.mp4,1,2.5,walk,m1,limps",
        "a.mp4,3,3,jump,m1,",
        "a.mp4,6,,Not reviewed,m1,",
        "b.mp4,,,,m2,",
        "c.mp4,0,4,rest,m2,",
        "c.mp4,2,5,walk;sniff,m2,",
    )
    options = {"root": noise_recordings, "background": "rest"}
    review = rewritten(data, out := tmp_path / "labels.csv", **options)
    assert review.task == "events"
    assert [item.cells for item in review.listing.items] == [{"group": m, "subject": m} for m in ("m1", "m2", "m2")]
    assert list(timelines(annotated(out)).values()) == list(timelines(annotated(data, **options)).values())
    assert task_for(rw.open_dataset(out), None, {}).name == "events"
    assert table(out)[0]["comment"] == "limps"


def test_frame_numbers_become_the_frames_own_times(tmp_path):
    write_video(tmp_path / "uneven.mp4", stamps=[0, 1, 2, 10, 11, 30, 31], options={"bf": "0"})
    data = write_lines(tmp_path / "in.csv", "path,start_frame,end_frame,label", "uneven.mp4,3,5,a", "uneven.mp4,0,2,b")
    rewritten(data, tmp_path / "events.csv")
    assert [(row["start"], row["end"]) for row in table(tmp_path / "events.csv")] == [("0.4", "1.2"), ("0", "0.08")]
    rewritten(data, tmp_path / "clips.csv", task="classify")
    clips = rw.open_dataset(tmp_path / "clips.csv")
    assert clips.column("id") == ["uneven.mp4#3-5f", "uneven.mp4#0-2f"]
    assert task_for(clips, None, {}).name == "classify"


def test_videos_with_no_labels_are_unreviewed_and_never_background(tmp_path, noise_recordings):
    rewritten(noise_recordings, out := tmp_path / "labels.csv", task="events")
    assert [(row["start"], row["end"], row["label"]) for row in table(out)] == [("", "", "unreviewed")] * 3
    with pytest.raises(rw.ReelwrightError, match="all of its time is unreviewed"):
        annotated(out)


def test_paths_hold_through_a_linked_folder(tmp_path, noise_recordings):
    (tmp_path / "deep" / "down").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "down")
    data = write_lines(tmp_path / "in.csv", "path,label", f"{noise_recordings / 'a.mp4'},x")
    rewritten(data, tmp_path / "link" / "labels.csv")
    assert len(rw.open_dataset(tmp_path / "link" / "labels.csv")[0].video) == 100


def test_check_says_how_a_model_helped(tmp_path, noise_recordings):
    rows = ["a.mp4,x,accepted,model", "b.mp4,y,person,model", "c.mp4,y,person,random"]
    data = write_lines(tmp_path / "labels.csv", "path,label,label_origin,picked_by", *rows)
    picked, accepted = rw.open_dataset(data, root=noise_recordings).warnings
    assert "a model picked 2 of" in picked.message
    assert "1 accepted prediction" in accepted.message


def test_neither_a_folders_name_nor_a_prediction_becomes_an_event_or_a_label(tmp_path):
    write_video(tmp_path / "videos" / "2024" / "a.mp4", frames=3)
    rewritten(tmp_path / "videos", tmp_path / "events.csv", task="events")
    data = write_lines(tmp_path / "found.csv", "path,label,confidence,p(cat),p(dog)", "a.mp4,cat,0.9,0.9,0.1")
    rewritten(data, tmp_path / "clips.csv")
    rows = [*table(tmp_path / "events.csv"), *table(tmp_path / "clips.csv")]
    assert [(row["label"], row["label_original"]) for row in rows] == [("unreviewed", "2024"), ("unreviewed", "cat")]


def test_given_masks_of_255_are_an_object_with_a_free_number(tmp_path):
    write_video(tmp_path / "a.mp4", frames=2)
    (tmp_path / "a").mkdir()
    Image.fromarray(np.pad(np.full((8, 8), 255, np.uint8), ((0, 56), (0, 88)))).save(tmp_path / "a" / "00000.png")
    review = open_review(tmp_path / "a.mp4", tmp_path / "labels.csv", None, {})
    draft = Draft(review.folder, review.out, review.listing.items[0], review.listing.rows[0][0], 2, None)
    assert (review.task, draft.saved_objects, draft.ids(0).sum(), draft.ids(1)) == ("segment", [1], 64, None)
