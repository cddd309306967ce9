"""CVAT, DeepEthogram, THUMOS and a label for each frame. The files are typed in the layouts of the tools' writers."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from annotated_data import annotated, timelines, write_lines
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tool_exports import GESTURES, eaf

import reelwright as rw
from reelwright.data.annotations.opening import is_annotation_export
from reelwright.io.errors import BadVideosError

reusing_folder = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def folder(tmp_path, noise_recordings):
    return shutil.copytree(noise_recordings, tmp_path / "data")


def frames_of(data):
    """Gives every pair of a label and a frame that the clips cover."""
    spans = [(example.labels, example.footage.span) for example in data]
    return {(label, n) for labels, span in spans for label in labels for n in range(int(span.start), int(span.end))}


def test_a_boris_project_pairs_a_states_rows_in_turn_across_its_files(folder):
    rows = [(3, "m1", "dig"), (4, "m2", "dig"), (5, "m1", "dig"), (6, "m1", "jump"), (13, "m2", "dig")]
    files = ["D:/lab/a.mp4", "D:/lab/b.mp4"]
    first = {"file": {"1": files, "2": []}, "media_info": {"length": dict.fromkeys(files, 10.0)}, "time offset": 1.0}
    first["events"] = [[*row, "", ""] for row in rows]
    second = {"file": {"1": ["c.mp4"]}, "observation time interval": [2, 8], "time offset": 100}
    second["events"] = [[103.5, "", "jump", "", "", 35], [107, "", "dig", "", "", 70]]
    project = {
        "behaviors_conf": {"0": {"code": "dig", "type": "State event"}, "1": {"code": "jump", "type": "Point event"}},
        "observations": {"one": first, "two": second, "three": {"file": {"1": ["d.mp4"]}, "events": []}},
    }
    data = annotated(write_lines(folder / "mice.boris", json.dumps(project)), skip_bad=True)
    assert timelines(data) == {
        "a": [("dig", 2, 10), ("jump", 5, 5)],
        "b": [("dig", 0, 2)],
        "c": [("jump", 3.5, 3.5), ("?", 0, 2), ("?", 7, 10)],
    }
    assert [item.recording.group for item in data.items] == ["m1 + m2", "m1 + m2", None]
    assert [problem.code for problem in data.skipped] == ["unpaired"]


def test_an_elan_annotation_of_one_millisecond_is_a_point(folder):
    path = write_lines(folder / "a.eaf", eaf(GESTURES).replace('TIME_VALUE="3400"', 'TIME_VALUE="1201"'))
    assert timelines(annotated(path)) == {"a": [("nod", 1.2, 1.2), ("shrug", 5, 7.25)]}


def task(number=1, video="a.mp4", size=100, start=0, step=1, subset="default", tag="task"):
    source = f"<source>{video}</source>" if tag == "task" else ""
    return (
        f"<{tag}><id>{number}</id><size>{size}</size><subset>{subset}</subset><start_frame>{start}</start_frame>"
        f"<frame_filter>{f'step={step}' if step > 1 else ''}</frame_filter>{source}</{tag}>"
    )


def track(label, *shapes, number=1):
    boxes = "".join(
        f'<box frame="{frame}" keyframe="1" outside="{outside}" xtl="0">'
        + "".join(f'<attribute name="act">{act}</attribute>' for act in acts)
        + "</box>"
        for frame, outside, *acts in shapes
    )
    return f'<track id="0" label="{label}" task_id="{number}">{boxes}</track>'


def cvat(folder, meta, *elements, name="annotations.xml"):
    head = f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version><meta>{meta}</meta>'
    return write_lines(folder / name, head, *elements, "</annotations>")


def test_cvat_tracks_last_until_they_are_outside_and_lone_tags_are_points(folder):
    dig = track("dig", (10, 0), (11, 0), (20, 1), (50, 0), (60, 1))
    path = cvat(folder, task(), dig, track("rear", (90, 0)), '<tag label="jump" frame="30"/>')
    assert timelines(annotated(path)) == {"a": [("dig", 1, 2), ("jump", 3, 3), ("dig", 5, 6), ("rear", 9, 10)]}
    assert is_annotation_export(rw.open_dataset(path))


def test_cvat_images_join_their_tags_and_frames_that_were_not_shown_are_unreviewed(folder):
    images = [f'<image id="{n}" name="frame_{n:06d}"><tag label="dig"/></image>' for n in (30, 35, 40, 60)]
    path = cvat(folder, task(size=10, start=20, step=5), '<image id="20" name="frame_000020"/>', *images)
    assert timelines(annotated(path)) == {"a": [("dig", 3, 4.5), ("dig", 6, 6.5), ("?", 0, 2), ("?", 7, 10)]}


def test_a_cvat_project_numbers_the_frames_of_a_subset_in_one_run(folder):
    tasks = [task(1, "c.mp4", subset="Test"), task(2, subset="Train"), task(3, "b.mp4", subset="Train"), task(4, "d")]
    tracks = [track("dig", (first, 0), (first + 10, 1), number=n) for n, first in [(1, 10), (2, 20), (3, 130)]]
    data = annotated(cvat(folder, f"<project><tasks>{''.join(tasks)}</tasks></project>", *tracks))
    assert timelines(data) == {"c": [("dig", 1, 2)], "a": [("dig", 2, 3)], "b": [("dig", 3, 4)]}
    assert [item.recording.split for item in data.items] == ["test", "train", "train"]


def test_a_cvat_job_is_named_like_its_video_and_an_attribute_may_be_the_label(folder):
    mouse = track("mouse", (0, 0, "dig"), (15, 0, "__undefined__"), (20, 0, "rear"), (40, 1, "rear"))
    path = cvat(folder, task(tag="job"), mouse, name="b.xml")
    assert timelines(annotated(path, columns="label=Act")) == {"b": [("dig", 0, 1.5), ("rear", 2, 4)]}


@pytest.mark.parametrize(
    ("meta", "element", "message"),
    [
        (task(tag="job"), track("dig", (1, 0)), "names no video"),
        (task(), track("dig", (100, 0)), "frame 100, which the task of a.mp4 does not have"),
        (task(), track("dig", ("x", 0)), "is not as the tool writes it"),
        (task(), '<image id="0" name="cat.jpg"><tag label="cat"/></image>', "single pictures"),
        (task(), "<track>", "line 4: is not valid XML"),
        ("", "", "describes no task"),
    ],
)
def test_cvat_names_what_it_cannot_read(folder, meta, element, message):
    with pytest.raises(rw.ReelwrightError, match=message):
        rw.open_dataset(cvat(folder, meta, element))


def test_cvat_reads_no_other_file_through_an_entity_and_asks_for_its_archive_to_be_unpacked(folder):
    path = cvat(folder, task(video="&other;"), track("dig", (1, 0)))
    entity = f'<!DOCTYPE annotations [<!ENTITY other SYSTEM "{write_lines(folder / "name.txt", "a.mp4").as_uri()}">]>'
    path.write_text(path.read_text().replace("<annotations>", entity + "<annotations>"))
    with pytest.raises(rw.ReelwrightError, match="not valid XML"):
        rw.open_dataset(path)
    with zipfile.ZipFile(folder / "task.zip", "w") as archive:
        archive.write(path, path.name)
    with pytest.raises(rw.ReelwrightError, match="Unpack it"):
        rw.open_dataset(folder / "task.zip")


@reusing_folder
@given(st.lists(st.booleans(), max_size=20))
def test_a_cvat_track_covers_the_frames_in_which_it_is_visible(tmp_path, visible):
    visible = [True, True, *visible]
    path = cvat(tmp_path, task(size=len(visible)), track("x", *((n, int(not v)) for n, v in enumerate(visible))))
    assert frames_of(rw.open_dataset(path)) == {("x", n) for n, v in enumerate(visible) if v}


def ethogram(path, *runs):
    rows = [flags for count, flags in runs for _ in range(count)]
    return write_lines(path, ",background,dig,rear", *(f"{n},{flags}" for n, flags in enumerate(rows)))


def test_deepethogram_as_a_file_or_a_project(folder, tmp_path):
    for name in "ab":
        (tmp_path / "project/DATA" / name).mkdir(parents=True)
        shutil.copy(folder / f"{name}.mp4", tmp_path / "project/DATA" / name)
    runs = [(10, "1,0,0"), (10, "0,1,0"), (10, "0,1,1"), (50, "1,0,0"), (10, "0,0,-1"), (10, "-1,-1,-1")]
    path = ethogram(tmp_path / "project/DATA/a/a_labels.csv", *runs)
    ethogram(tmp_path / "project/DATA/b/b_labels.csv", (98, "1,0,0"))
    expected = {"a": [("dig", 1, 3), ("rear", 2, 3), ("?", 8, 10)]}
    assert timelines(annotated(path)) == expected
    assert rw.open_dataset(path).classes == ("background", "dig", "rear")
    for data in ("project", "project/DATA"):
        assert timelines(annotated(tmp_path / data)) == expected | {"b": [("?", 9.8, 10)]}


def test_deepethogram_names_a_wrong_count_a_missing_row_and_a_wrong_flag(folder):
    path = ethogram(folder / "a_labels.csv", (50, "0,1,0"))
    with pytest.raises(BadVideosError, match="has 100 frames, and its file of labels has 50"):
        annotated(path)
    text = path.read_text()
    path.write_text(text.replace("rear\n0,0,1,0", "rear,notes\n0,0,1,0,seen twice"))
    assert rw.open_dataset(path).classes == ("dig",)
    for row, message in [("", "line 9: is numbered '8', where 7 is due"), ("7,0,2,0\n", "line 9: column 3 is '2'")]:
        path.write_text(text.replace("\n7,0,1,0\n", f"\n{row}"))
        with pytest.raises(rw.ReelwrightError, match=message):
            rw.open_dataset(path)


@reusing_folder
@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(-1, 1)), min_size=1, max_size=20))
def test_deepethogram_covers_the_frames_that_are_flagged(tmp_path, frames):
    frames = [(0, 0), *frames]
    path = ethogram(tmp_path / "a_labels.csv", *((1, f"0,{dig},{rear}") for dig, rear in frames))
    rows = rw.open_dataset(path).interval_lists[0].rows
    tests = {"dig": lambda f: f[0] == 1, "rear": lambda f: f[1] == 1, "unreviewed": lambda f: -1 in f}
    tests["background"] = lambda f: f == (0, 0)
    assert frames_of(rows) == {(name, n) for name, test in tests.items() for n, f in enumerate(frames) if test(f)}


def test_thumos_has_a_file_for_each_class_and_ambiguous_time_is_unreviewed(folder):
    first, second = "video_validation_0000051", "video_test_0000004"
    (folder / "a.mp4").rename(folder / f"{first}.mp4")
    (folder / "b.mp4").rename(folder / f"{second}.mp4")
    lines = {"Diving_val": f"{first}  1.0 2.5", "Ambiguous_val": f"{first} 3.0 4.0", "Long_Jump_test": f"{second} 5 6"}
    files = [write_lines(folder / f"annotation/{name}.txt", line) for name, line in lines.items()]
    diving = {first: [("Diving", 1, 2.5), ("?", 3, 4)]}
    for data in (folder, folder / "annotation", files):
        opened = annotated(data, root=folder)
        assert timelines(opened) == diving | {second: [("Long_Jump", 5, 6)]}
        assert [item.recording.split for item in opened.items] == ["train", "test"]
    assert timelines(annotated(files[0], root=folder)) == diving
    events = [{"segment": [1, 2.5], "label": "Diving"}, {"segment": [3, 4], "label": "Ambiguous"}]
    assert timelines(annotated(write_lines(folder / "th.json", json.dumps({first: {"annotations": events}})))) == diving


def test_a_label_for_each_frame_beside_features_with_its_mapping_and_splits(tmp_path, monkeypatch):
    names = ["P03_cam01_P03_tea", "P03_webcam01_P03_tea", "P16_cam01_P16_tea"]
    values = np.random.default_rng(0).random((3, 40, 30), np.float32)
    (tmp_path / "features").mkdir()
    for name, array in zip(names, (values[0], values[1].T, values[2]), strict=True):
        np.save(tmp_path / f"features/{name}.npy", array)
        write_lines(tmp_path / f"groundTruth/{name}.txt", *["SIL"] * 5, *["pour"] * 10, *["2"] * 15)
    write_lines(tmp_path / "mapping.txt", "0 SIL", "1 pour", "2 stir")
    for number, test in [(1, names[2:]), (2, names[:2])]:
        write_lines(tmp_path / f"splits/test.split{number}.bundle", *(f"{name}.txt" for name in test))
        write_lines(tmp_path / f"splits/train.split{number}.bundle", *(f"{n}.txt" for n in names if n not in test))
    data = annotated(tmp_path)
    assert timelines(data) == {name: [("pour", 5, 15), ("stir", 15, 30)] for name in names}
    found = [(item.recording.group, item.recording.split) for item in data.items]
    assert found == [("P03", "train"), ("P03", "train"), ("P16", "test")]
    for item, array in zip(data.items, values, strict=True):
        assert np.array_equal(item.recording.read(np.arange(30))[:, 0, 0], array.T)
    monkeypatch.chdir(tmp_path / "groundTruth")
    assert [item.recording.split for item in annotated(".", official_split=2).items] == ["test", "test", "train"]
    assert timelines(annotated(f"{names[0]}.txt", source_fps=10)) == {names[0]: [("pour", 0.5, 1.5), ("stir", 1.5, 3)]}


def test_a_label_for_each_frame_beside_videos_may_be_a_few_frames_off(folder):
    for name, count in {"a": 103, "b": 200}.items():
        write_lines(folder / f"groundTruth/{name}.txt", *["background"] * 40, *["dig"] * (count - 40))
    data = annotated(folder, skip_bad=True)
    assert timelines(data) == {"a": [("dig", 4, 10)]}
    assert [problem.code for problem in data.skipped] == ["label-count"]


def test_other_files_with_such_names_are_read_as_before(folder):
    for name, label in zip("abc", ("dig", "rear", "dig"), strict=True):
        (folder / label).mkdir(exist_ok=True)
        (folder / f"{name}.mp4").rename(folder / label / f"{name}.mp4")
    write_lines(folder / "groundTruth/a.txt", *["1,2,30,40"] * 9)
    lists = [write_lines(folder / "all_labels.csv", "path,label", "dig/a.mp4,0", "rear/b.mp4,1")]
    lists.append(write_lines(folder / "list_val.txt", "dig/a.mp4 0 3", "rear/b.mp4 1 2"))
    assert [rw.open_dataset(data).classes for data in (folder, *lists)] == [("dig", "rear"), tuple("01"), tuple("0123")]


def test_a_plain_list_finds_the_recordings_of_another_machine_by_name(folder):
    path = write_lines(folder / "list.csv", "path,start,end,label", r"C:\lab\a.mp4,1,2,dig", "/mnt/lab/b.mp4,3,4,dig")
    assert timelines(annotated(path)) == {"a": [("dig", 1, 2)], "b": [("dig", 3, 4)]}
    write_lines(path, "path,start,end,label", "/day1/a.mp4,1,2,dig", "/day2/a.mp4,3,4,dig")
    with pytest.raises(BadVideosError, match="missing"):
        annotated(path)
