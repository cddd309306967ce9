"""Whole recordings from lists and exports. Every expected time is worked out from the file that is typed here."""

import json
import pickle
import shlex
import shutil

import pytest
from annotated_data import EVENTS, annotated, features, noise_video, timelines, write_lines
from hypothesis import given
from hypothesis import strategies as st
from tool_exports import AGGREGATED, GESTURES, eaf

import reelwright as rw
from reelwright.config.data import DataConfig
from reelwright.data.annotations.opening import is_annotation_export, open_annotated
from reelwright.data.annotations.placing import merge_periods
from reelwright.data.opening import open_data, open_validation
from reelwright.data.splits.split import named_split
from reelwright.io.errors import BadVideosError
from reelwright.io.files import write_csv

HEADER = "path,start,end,label"


@pytest.fixture
def folder(tmp_path, noise_recordings):
    return shutil.copytree(noise_recordings, tmp_path / "data")


@pytest.fixture
def listed(tmp_path):
    """Writes a list beside a.npy to e.npy, each of 100 steps."""
    features(tmp_path, *(f"{name}.npy" for name in "abcde"))
    return lambda *lines: write_lines(tmp_path / "list.csv", *lines)


def test_a_list_gives_whole_recordings_with_merged_events_points_and_unreviewed_time(folder, capsys):
    rows = ["a.mp4,3,4,dig", "a.mp4,1,3,Dig", "./a.mp4,3.5,5,dig", "a.mp4,2,2,jump", "a.mp4,0.2,0.2,jump"]
    rows += ["a.mp4,8,,Not reviewed", "a.mp4,8.5,9,dig", "b.mp4,,,", "c.mp4,,,sleep"]
    path = write_lines(folder / "list.csv", HEADER, *rows)
    clips = rw.open_dataset(path, region=(0, 0, 16, 24))
    assert clips.classes == ("dig", "jump", "sleep")
    assert [example.id for example in clips][3:5] == ["a.mp4#1.5-2.5s", "a.mp4#0-0.7s"]
    data = open_annotated(pickle.loads(pickle.dumps(clips)), skip_bad=False)
    assert timelines(data) == {
        "a": [("jump", 0.2, 0.2), ("dig", 1, 5), ("jump", 2, 2), ("?", 8, 10)],
        "b": [],
        "c": [("sleep", 0, 10)],
    }
    assert [(item.seconds, item.recording.row, item.recording.group) for item in data.items] == [
        (10, row, None) for row in range(3)
    ]
    with data.items[0].footage.open() as video:
        assert (len(video), video.size) == (100, (24, 16))
    assert capsys.readouterr().err.count("counts as background") == 1
    assert not is_annotation_export(clips)


def test_frames_become_seconds_by_the_real_timestamps(tmp_path):
    noise_video(tmp_path / "a.mp4", 0, stamps=[*range(10), *range(30, 40)])
    path = write_lines(tmp_path / "list.csv", "path,start_frame,end_frame,label", "a.mp4,5,12,dig", "a.mp4,15,15,jump")
    assert timelines(annotated(path)) == {"a": [("dig", 0.5, 3.2), ("jump", 3.5, 3.5)]}


def test_features_count_rows_unless_they_have_a_rate(listed):
    data = annotated(listed("path,start_frame,end_frame,label", "a.npy,20,100,dig"))
    assert (timelines(data), data.items[0].recording.fps, data.pack) == ({"a": [("dig", 20, 100)]}, None, None)
    assert timelines(annotated(data.name, source_fps=20)) == {"a": [("dig", 1, 5)]}
    assert [problem.code for problem in annotated(listed(HEADER, "a.npy,2,4,dig")).warnings] == ["no-rate"]
    with pytest.raises(BadVideosError, match="Give --source-fps"):
        annotated(listed(HEADER, "a.npy,2.5,4,dig"))


def test_the_products_own_events_file_reads_back_exactly(listed):
    labels = ["=1+1", "-x", "a;b", "1 2", "NA", "'quoted", "[a, b]"]
    path = listed()
    rows = [("a.npy", label, index, index + index % 2 / 2, 0.9) for index, label in enumerate(labels)]
    write_csv(path, ["path", "label", "start", "end", "confidence"], rows)
    assert timelines(annotated(path, source_fps=10)) == {"a": [row[1:4] for row in rows]}


def test_a_lone_time_holds_points_and_starts_alone_are_states_unless_a_label_follows_itself(listed):
    rows = ["a.npy,1,goal", "a.npy,4,goal", "a.npy,6,foul"]
    points = {"a": [("goal", 1, 1), ("goal", 4, 4), ("foul", 6, 6)]}
    assert timelines(annotated(listed("path,Time (s),label", *rows), source_fps=10, needs=EVENTS)) == points
    path = listed("path,start,label", *rows)
    with pytest.raises(rw.ReelwrightError, match=r"(?s)line 3.*start=start,end=start .*start=start,end= "):
        annotated(path, source_fps=10)
    assert timelines(annotated(path, source_fps=10, columns="start=start,end=start")) == points
    states = {"a": [("goal", 1, 6), ("foul", 6, 10)]}
    assert timelines(annotated(path, source_fps=10, columns="start=start,end=")) == states
    assert timelines(annotated(listed("path,start,label", rows[0], rows[2]), source_fps=10)) == states


@pytest.mark.parametrize("needs", [{}, {"needs": EVENTS}])
def test_background_names_a_label_that_is_no_event(folder, needs):
    rows = ["a.mp4,0,2,Rest", "a.mp4,2,4,dig", "a.mp4,4,5,background", "a.mp4,5,8,unreviewed"]
    path = write_lines(folder / "list.csv", HEADER, *rows)
    assert timelines(annotated(path, background="rest", **needs)) == {"a": [("dig", 2, 4), ("?", 5, 8)]}
    gaps = [example.id for example in rw.open_dataset(path, background="gap") if example.labels == ("gap",)]
    assert gaps == ["a.mp4#8-10s"]


def test_a_limit_or_a_selection_keeps_recordings_whole(listed):
    rows = [f"{name}.npy,{start},{start + 1},{label}" for name in "abc" for start, label in [(1, "x"), (5, "y")]]
    path = listed(HEADER, *rows)
    both = [("x", 1, 2), ("y", 5, 6)]
    assert timelines(annotated(path, limit=1)) == {"a": both}
    assert timelines(annotated(path, limit=2)) == {"a": both, "b": both}
    data = rw.open_dataset(path)
    assert timelines(open_annotated(data[3:5], False)) == {"b": both, "c": both}
    renamed = data.with_column("labels", [(labels[0] * 2,) for labels in data.column("labels")])
    assert timelines(open_annotated(renamed[:1], False)) == {"a": [("xx", 1, 2), ("yy", 5, 6)]}


def test_a_recording_of_several_groups_or_splits_gives_no_leak(listed):
    rows = ["a.npy,1,2,x,m1,train", "a.npy,3,4,x,m2,val", "b.npy,1,2,x,M2,train", "c.npy,1,2,x,m3,train"]
    data = annotated(listed(f"{HEADER},subject,split", *rows, "d.npy,1,2,x,,train"), source_fps=10)
    found = [(item.recording.group and item.recording.group.lower(), item.recording.split) for item in data.items]
    assert found == [("m1 + m2", "val"), ("m1 + m2", "train"), ("m3", "train"), (None, "train")]
    assert [problem.code for problem in data.warnings] == ["several-splits"]


@pytest.mark.parametrize(
    ("header", "scale", "unit"), [(HEADER, 10, "frame numbers"), (HEADER, 1000, "milliseconds"), ("", 10, "frame")]
)
def test_times_in_another_unit_are_refused_with_the_columns_that_read_them(listed, header, scale, unit):
    times = [("a", 2, 3), ("a", 6, 9), ("b", 4, 5), ("c", 0, 1)]
    path = listed(header, *(f"{name}.npy,{start * scale},{end * scale},dig" for name, start, end in times))
    with pytest.raises(BadVideosError, match=f"look like {unit}") as raised:
        annotated(path, source_fps=10, skip_bad=True)
    columns = shlex.split(raised.value.problems[0].remedy)[2]
    assert timelines(annotated(path, source_fps=10, columns=columns)) == {
        "a": [("dig", 2, 3), ("dig", 6, 9)],
        "b": [("dig", 4, 5)],
        "c": [("dig", 0, 1)],
    }


def test_times_that_may_be_minutes_get_a_warning(listed):
    path = listed(HEADER, *(f"a.npy,0.{n},0.{n}5,dig" for n in range(1, 6)))
    assert "start_min=start,end_min=end" in annotated(path, source_fps=1).warnings[0].remedy
    assert not annotated(path, source_fps=10).warnings


def test_an_interval_past_the_end_is_an_error_and_an_overhang_is_clipped(listed):
    rows = ["a.npy,1,2,dig", "a.npy,9,10.3,dig", "b.npy,9,12,dig", "b.npy,10.5,11,rear", "b.npy,1,2,dig"]
    path = listed(HEADER, *rows)
    with pytest.raises(BadVideosError, match=r"'rear' at 10.5-11s lies past the end"):
        annotated(path, source_fps=10)
    data = annotated(path, source_fps=10, skip_bad=True)
    assert timelines(data) == {name: [("dig", 1, 2), ("dig", 9, 10)] for name in "ab"}
    assert [(problem.code, problem.path[-5:]) for problem in data.warnings] == [("past-end", "b.npy")]


def test_a_recording_that_lacks_most_of_its_events_is_left_out_whole(listed):
    rows = ["a.npy,1,2,dig", "a.npy,3,4,dig", "a.npy,5,6,dig", "b.npy,11,12,dig", "c.npy,50,60,dig"]
    data = annotated(listed(HEADER, *rows), source_fps=10, skip_bad=True)
    assert list(timelines(data)) == ["a"]
    assert [problem.code for problem in data.skipped] == ["past-end", "time-unit"]
    assert "--columns" not in data.skipped[1].remedy  # which would misread the other recordings


def test_rows_that_are_skipped_leave_their_time_unreviewed(folder):
    events = ["dig,START,1", "dig,START,3", "dig,STOP,4", "rear,POINT,5", "rear,START,8"]
    rows = [f"o,a.mp4,m1,{event}" for event in events] + ["p,b.mp4,m2,dig,STOP,2", "p,b.mp4,m2,rear,POINT,6"]
    path = write_lines(
        folder / "boris.csv", "Observation id,Media file name,Subject,Behavior,Behavior type,Time", *rows
    )
    with pytest.raises(BadVideosError, match="has no STOP"):
        annotated(path)
    data = annotated(path, skip_bad=True)
    assert timelines(data) == {
        "a": [("dig", 3, 4), ("rear", 5, 5), ("?", 1, 3), ("?", 8, 10)],
        "b": [("rear", 6, 6), ("?", 0, 2)],
    }
    assert [problem.code for problem in data.skipped] == ["unpaired"] * 3
    assert [item.recording.group for item in data.items] == ["m1", "m2"]


def test_the_pack_holds_only_the_recordings_that_are_used(folder):
    rows = ["a.mp4,,,unreviewed", "lost.mp4,1,2,dig", "c.mp4,1,2,dig"]
    data = annotated(write_lines(folder / "list.csv", HEADER, *rows), skip_bad=True)
    assert (data.pack.column("id"), data.items[0].recording.row) == (["c.mp4"], 0)
    assert [problem.code for problem in data.skipped] == ["missing"]


def test_a_file_of_an_observation_with_no_events_is_background(folder):
    path = write_lines(folder / "boris.csv", AGGREGATED, "o,a.mp4;b.mp4;c.mp4,30,10,,dig,STATE,8,12")
    data = annotated(path)
    assert timelines(data) == {"a": [("dig", 8, 10)], "b": [("dig", 0, 2)], "c": []}
    assert {item.recording.group for item in data.items} == {"a.mp4"}


def test_reviewed_videos_with_no_events_go_with_their_split(folder):
    dig = [{"segment": [1, 2], "label": "dig"}]
    entries = {"a": ("training", dig), "b": ("validation", dig), "c": ("validation", []), "d": ("testing", [])}
    document = {name: {"subset": subset, "annotations": found} for name, (subset, found) in entries.items()}
    data = rw.open_dataset(write_lines(folder / "list.json", json.dumps(document)))
    assert len(data) == 2
    assert list(timelines(open_annotated(data, False))) == ["a", "b", "c"]
    assert list(timelines(open_annotated(named_split(data, "train")[0], False))) == ["a"]
    val = open_validation(data.name, DataConfig(), data)
    assert timelines(open_annotated(val, False)) == {"b": [("dig", 1, 2)], "c": []}


def test_label_studio_tells_a_submitted_task_from_an_untouched_one(folder):
    def task(name, *results):
        return {"data": {"video": name}, "annotations": [{"result": found} for found in results]}

    dig = {"from_name": "t", "value": {"ranges": [{"start": 11, "end": 20}], "timelinelabels": ["dig"]}}
    path = write_lines(folder / "ls.json", json.dumps([task("a.mp4", [dig]), task("b.mp4", []), task("c.mp4")]))
    assert timelines(annotated(path)) == {"a": [("dig", 1, 2)], "b": []}
    assert is_annotation_export(rw.open_dataset(path))
    write_lines(path, json.dumps([task("a.mp4", [{"from_name": "c", "value": {"choices": ["dig"]}}])]))
    assert not is_annotation_export(rw.open_dataset(path))


def test_several_sources_are_joined(folder):
    files = [write_lines(folder / f"{name}.eaf", eaf(GESTURES).replace("a.mp4", f"{name}.mp4")) for name in "ab"]
    files.append(write_lines(folder / "more.csv", HEADER, "c.mp4,,,", "b.mp4,3,4,NOD"))
    assert timelines(annotated(files)) == {
        "a": [("nod", 1.2, 3.4), ("shrug", 5, 7.25)],
        "b": [("nod", 1.2, 4), ("shrug", 5, 7.25)],
        "c": [],
    }
    assert timelines(annotated(files[:2], limit=1)) == {"a": [("nod", 1.2, 3.4), ("shrug", 5, 7.25)]}
    assert is_annotation_export(open_data(files, DataConfig()))


def test_a_pack_of_clips_is_refused_and_one_of_whole_videos_is_read(folder):
    rw.pack(write_lines(folder / "list.csv", HEADER, "a.mp4,1,2,dig"), folder / "clips")
    with pytest.raises(rw.ReelwrightError, match="Give the list or the export itself"):
        annotated(folder / "clips")
    rw.pack(write_lines(folder / "list.csv", "path,label", "a.mp4,dig", "b.mp4,"), folder / "whole")
    assert timelines(annotated(folder / "whole")) == {"a": [("dig", 0, 10)], "b": []}


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5))))
def test_merged_periods_cover_the_same_times_and_lie_apart(pairs):
    def halves(periods):
        return {half for start, end in periods for half in range(2 * start, 2 * end + 1)}

    periods = [(start, start + length) for start, length in pairs]
    merged = merge_periods(periods)
    assert halves(merged) == halves(periods)
    assert all(merged[n][1] < merged[n + 1][0] for n in range(len(merged) - 1))
