import shutil
from pathlib import Path

import pytest
from annotated_data import annotated, features, write_lines

import reelwright as rw
from reelwright.data.annotations.findings import survey_annotated
from reelwright.data.splits.annotated import max_folds, split_annotated


@pytest.fixture
def folder(tmp_path, noise_recordings):
    return shutil.copytree(noise_recordings, tmp_path / "data")


def items_of(folder, *rows, steps=100):
    features(folder, *{row.partition(",")[0] for row in rows}, steps=steps)
    return annotated(write_lines(folder / "list.csv", "path,start,end,label,subject", *rows), source_fps=10).items


def held_out(split):
    return sorted("".join(sorted(Path(part.recording.name).stem for part in fold.val)) for fold in split.folds)


@pytest.mark.parametrize("seed", range(3))
def test_subjects_stay_whole_and_each_class_is_in_every_fold(tmp_path, seed):
    rows = ["a.npy,1,2,x,m1", "b.npy,1,2,y,m1", "c.npy,1,2,x,m2", "d.npy,1,2,x,m3", "e.npy,1,2,y,m4", "f.npy,1,2,y,m5"]
    items = items_of(tmp_path, *rows)
    split = split_annotated(items, None, 3, seed)
    assert held_out(split) in (["ab", "ce", "df"], ["ab", "cf", "de"])
    assert all(len({part.recording for part in (*fold.train, *fold.val)}) == 6 for fold in split.folds)
    assert (max_folds(items, None), split.caution, split.one_recording) == (5, None, False)
    with pytest.raises(rw.ReelwrightError, match="Give --folds 5"):
        split_annotated(items, None, 6, seed)


def test_folds_are_balanced_by_reviewed_time(tmp_path):
    rows = [f"{name}.npy,1,2,x," for name in "abc"] + [f"{name}.npy,5,,unreviewed," for name in "ac"]
    assert held_out(split_annotated(items_of(tmp_path, *rows), None, 2, 0)) == ["ac", "b"]


def test_one_subject_is_split_by_recording_with_a_caution(tmp_path):
    items = items_of(tmp_path, "a.npy,1,2,x,m1", "a.npy,3,4,x,m2", "b.npy,1,2,x,m2")
    split = split_annotated(items, None, 2, 0)
    assert held_out(split) == ["a", "b"]
    assert "one subject" in split.caution


def test_a_copy_stays_with_its_original(folder):
    shutil.copy(folder / "a.mp4", folder / "d.mp4")
    data = annotated(write_lines(folder / "list.csv", "path,start,end,label", *(f"{n}.mp4,1,2,x" for n in "abcd")))
    survey = survey_annotated(data)
    assert max_folds(data.items, survey) == 3
    assert held_out(split_annotated(data.items, survey, 3, 0)) == ["ad", "b", "c"]


def test_one_recording_is_split_by_time_with_a_gap_and_between_events(tmp_path):
    items = items_of(tmp_path, "a.npy,5,10,x,", "a.npy,28,35,x,", "a.npy,40,45,x,", "a.npy,55,57,x,", steps=900)
    split = split_annotated(items, None, 3, 0)
    # Even thirds would cut the second event at 30 s, and leave no event after 60 s.
    assert [[part[1:] for part in fold.val] for fold in split.folds] == [[(0, 280)], [(280, 550)], [(550, 900)]]
    assert [part[1:] for part in split.folds[1].train] == [(0, 260), (570, 900)]
    assert (split.method, split.one_recording) == ("by time, with a gap of 2 seconds", True)
    assert max_folds(items, None) == 1


def test_blocks_share_the_reviewed_time_and_too_few_frames_are_refused(tmp_path):
    split = split_annotated(items_of(tmp_path, "a.npy,1,2,x,", "a.npy,3,4,x,", "a.npy,5,,unreviewed,"), None, 2, 0)
    assert [fold.val[0][1:] for fold in split.folds] == [(0, 25), (25, 100)]
    with pytest.raises(rw.ReelwrightError, match="too few to split by time"):
        split_annotated(items_of(tmp_path, "a.npy,0,0.1,x,", steps=2), None, 3, 0)
