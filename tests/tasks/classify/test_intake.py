"""The clips of `review` come in parts, with the groups and splits that `train` would read."""

from annotated_data import write_lines

from reelwright.api.reviewing import open_review
from reelwright.tasks import get_task
from reelwright.tasks.assistant import Assignment
from reelwright.tasks.classify import intake


def test_rows_keep_their_places_and_clips_of_one_recording_one_group(noise_recordings, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_FIRST_PART", 2)
    rows = ["a.mp4,0,1,unreviewed", "gone.mp4,0,1,unreviewed", "a.mp4,5,6,x", "b.mp4,0,1,y", "c.mp4,0,1,unreviewed"]
    data = write_lines(tmp_path / "in.csv", "path,start,end,label", *rows)
    review = open_review(data, tmp_path / "labels.csv", None, {"task": "classify", "root": noise_recordings})
    items, own = review.listing.items, review.listing.rows
    assignment = Assignment("classify", review.name, items, own, 5, review.config, None, review.out, review.run)
    clips = intake.Intake(assignment, get_task("classify").config("train", {"encoders": "correlations"}), None)
    assert clips.items == [2, 3], "labelled clips come first"
    clips.add([0])
    clips.add_more()
    assert (clips.items, clips.waiting, clips.has_failed([1])) == ([2, 3, 0, 4], [], True)
    first, second, third, fourth = clips.pool.groups
    assert (first == third, len({first, second, fourth})) == (True, 3)
    clips.regroup([(rows[0].model_copy(update={"cells": {"split": "Validation"}}),) for rows in own])
    assert clips.pool.pack.column("split") == ["val"] * 4
