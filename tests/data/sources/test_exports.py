"""Annotation tools' exports. The files are typed here in the layouts that the tools' own writers give."""

import csv
import io
import json
import shutil

import openpyxl
import pytest
from drawn import numbers_of, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from source_helpers import touch
from tool_exports import AGGREGATED, GESTURES, aligned, annotation, eaf

import reelwright as rw

TABULAR = "Observation id,Source,Time offset (s),Media duration (s),FPS,Subject,Behavior,Modifier #1,Behavior type,Time"
OLD_TABULAR = "Time,Media file path,Total length,FPS,Subject,Behavior,Behavioral category,Comment,Status"
VIA_HEADER = "# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata"
VIA_ATTRIBUTES = {
    "1": {"aname": "Activity", "type": 4, "desc": "what, roughly", "options": {"0": "nod", "1": "shrug"}},
    "2": {"aname": "Place", "type": 1, "options": {}},
}
NOD_AND_SHRUG = [("a.mp4#1.2-3.4s", "nod"), ("a.mp4#5-7.25s", "shrug")]


@pytest.fixture(scope="module")
def ten_seconds(tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "video.mp4"
    write_video(path, frames=100, rate=10, size=(16, 32))
    return path


@pytest.fixture
def opened(tmp_path, ten_seconds):
    """Opens an export beside a.mp4 and b.mp4, whose frames show their numbers."""
    for name in ("a.mp4", "b.mp4"):
        shutil.copy(ten_seconds, tmp_path / name)

    def open_(content, name="export.csv", **options):
        lines = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(lines, encoding="utf-8")
        return rw.open_dataset(tmp_path / name, **options)

    return open_


def clips(data):
    return [(example.id, *example.labels) for example in data]


def lines(*rows):
    return "\n".join(rows) + "\n"


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def tabular(*events, source="player #1:a.mp4", lengths="10.000", offset=0):
    return lines(TABULAR, *(f"obs,{source},{offset},{lengths},10.000;10.000,{event}" for event in events))


def test_boris_pairs_by_subject_behaviour_and_modifier_in_any_order(opened):
    events = ["m1,dig,,START,1", "m2,dig,,START,2", "m1,rear,up,START,2.5", "m1,rear,wall,START,3", "m2,dig,,STOP,4"]
    events += ["m1,rear,up,STOP,5", "m1,dig,,STOP,6", "m1,dig,,START,6", "m1,rear,wall,STOP,7", "m1,dig,x,STOP,8"]
    expected = [("1-6", "dig"), ("2-4", "dig"), ("2.5-5", "rear"), ("3-7", "rear"), ("6-8", "dig")]
    expected = [(f"a.mp4#{times}s", label) for times, label in expected]
    assert clips(opened(tabular(*events))) == expected
    assert sorted(clips(opened(tabular(*reversed(events))))) == expected


@settings(max_examples=20)
@given(
    st.lists(st.lists(st.integers(0, 99), unique=True, min_size=2, max_size=6), min_size=1, max_size=3), st.randoms()
)
def test_boris_finds_every_interval_among_shuffled_rows(tmp_path_factory, tracks, random):
    wanted = [
        (f"b{n}", *pair)
        for n, times in enumerate(map(sorted, tracks))
        for pair in zip(*[iter(times)] * 2, strict=False)
    ]
    events = [f",{label},,{edge}" for label, start, end in wanted for edge in (f"START,{start}", f"STOP,{end}")]
    random.shuffle(events)
    path = touch(tmp_path_factory.getbasetemp() / "shuffled", "a.mp4") / "export.csv"
    path.write_text(tabular(*events))
    data = rw.open_dataset(path)
    assert {(label, e.footage.span.start, e.footage.span.end) for e in data for label in e.labels} == set(wanted)


def test_boris_names_unpaired_rows_and_can_go_on_without_them(opened):
    export = tabular("m1,dig,,START,1", "m1,dig,,START,2", "m1,dig,,STOP,3", "m2,dig,,STOP,4")
    with pytest.raises(rw.ReelwrightError) as refusal:
        opened(export)
    assert "line 2: the START of 'dig' of m1 at 1 s has no STOP" in str(refusal.value)
    assert "line 5: the STOP of 'dig' of m2 at 4 s has no START" in str(refusal.value)
    assert clips(opened(export, skip_bad=True)) == [("a.mp4#2-3s", "dig")]


def test_a_point_event_is_the_second_around_it(opened):
    expected = [("a.mp4#0-0.7s", "peck"), ("a.mp4#3.5-4.5s", "peck")]
    assert clips(opened(tabular(",peck,,POINT,0.2", ",peck,,POINT,4"))) == expected
    assert clips(opened(lines(AGGREGATED, *(f"o,a.mp4,10,10,,peck,POINT,{t},{t}" for t in (0.2, 4))))) == expected


@pytest.mark.parametrize(
    "export",
    [
        tabular(
            *(f",dig,,{edge}" for edge in ("START,108", "STOP,112", "START,115", "STOP,116")),
            source=r"player #1:C:\lab\a.mp4;C:\lab\b.mp4|player #2:C:\lab\side.mp4",
            lengths="10.000;10.000|20.000",
            offset=100,
        ),
        lines(
            "Observation id,obs",
            "Player #1,/lab/a.mp4",
            "Player #1,/lab/b.mp4",
            "Player #2,/lab/side.mp4",
            "Observation date,2020-01-01",
            "Time offset (s),-1",
            *(f"variable {n},{n}" for n in range(300)),
            OLD_TABULAR,
            "7,/lab/a.mp4,20,10,,dig,,,START",
            *(f"{time},/lab/b.mp4,20,10,,dig,,,{edge}" for time, edge in ((11, "STOP"), (14, "START"), (15, "STOP"))),
        ),
        lines(AGGREGATED, "obs,/lab/a.mp4,20,10,,dig,STATE,8,12", "obs,/lab/b.mp4,20,10,,dig,STATE,15,16"),
    ],
    ids=["tabular", "old tabular", "old aggregated"],
)
def test_boris_times_run_across_the_files_of_an_observation(opened, export):
    data = opened(export)
    assert clips(data) == [("a.mp4#8-10s", "dig"), ("b.mp4#0-2s", "dig"), ("b.mp4#5-6s", "dig")]
    assert numbers_of(data[2].video) == list(range(50, 60))
    assert len(set(data.column("group"))) == 1


def test_boris_refuses_times_that_start_in_a_file_which_it_does_not_name(opened):
    with pytest.raises(rw.ReelwrightError, match=r"line 2: .* files that the export does not name"):
        opened(lines(AGGREGATED, "obs,b.mp4,20,10,,dig,STATE,11,12"))


@pytest.mark.parametrize(
    ("subjects", "groups"),
    [
        (["No focal subject"] * 3, ["a.mp4", "b.mp4", "c.mp4"]),
        (["m1", "M1", "m2"], ["m1", "m1", "m2"]),
        (["m1 m2", "m2 m3", "m4"], ["m1 + m2 + m3", "m1 + m2 + m3", "m4"]),
        (["male female"] * 3, ["a.mp4", "b.mp4", "c.mp4"]),
    ],
)
def test_boris_never_parts_a_recording_or_a_subject(opened, tmp_path, subjects, groups):
    touch(tmp_path, "c.mp4")
    rows = [
        f"{name},{name}.mp4,10,10,{subject},dig,STATE,{n},{n + 1}"
        for name, cell in zip("abc", subjects, strict=True)
        for n, subject in enumerate([cell] if "focal" in cell else cell.split())
    ]
    found = {(example.id[:5], example.group) for example in opened(lines(AGGREGATED, *rows))}
    assert found == set(zip(["a.mp4", "b.mp4", "c.mp4"], groups, strict=True))


def test_columns_choose_within_an_export_or_outrank_it(opened, capsys):
    export = lines(f"{AGGREGATED},Cage,Split,Start (s) checked", "o,a.mp4,10,10,m1,dig,STATE,1,2,c7,Testing,1.5")
    example = opened(export)[0]
    assert (example.id, example.labels, example.split) == ("a.mp4#1-2s", ("dig",), "test")
    said = "read as BORIS aggregated events, with path=Media file, label=Behavior, start=Start (s), end=Stop (s)"
    assert said in capsys.readouterr().err
    assert clips(opened(export, columns="label=Subject")) == [("a.mp4#1-2s", "m1")]
    assert clips(opened(export, columns="-,path,-,-,-,label,-,-,end,-,-,start")) == [("a.mp4#1.5-2s", "dig")]
    with pytest.raises(rw.ReelwrightError, match="has no column 'Pen'"):
        opened(export, columns="group=Pen")


def test_a_workbook_may_have_a_sheet_for_each_observation(opened, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    for name in "ab":
        sheet = book.create_sheet(name)
        sheet.append(AGGREGATED.split(","))
        sheet.append([name, f"{name}.mp4", 10, 10, "", "dig", "STATE", 1.5, 2])
    book.save(tmp_path / "export.xlsx")
    assert clips(rw.open_dataset(tmp_path / "export.xlsx")) == [("a.mp4#1.5-2s", "dig"), ("b.mp4#1.5-2s", "dig")]


def test_videos_of_another_machine_are_found_by_name_and_nearest_folders(opened, tmp_path):
    root = touch(tmp_path / "videos", "day1/cam.mp4", "day2/cam.mp4", "deep/er/Pen 3.MP4")

    def export(*paths):
        return lines(AGGREGATED, *(f"o{n},{path},,10,,dig,STATE,1,2" for n, path in enumerate(paths)))

    data = opened(export(r"D:\lab\day2\cam.mp4", "/Users/x/day1/cam.mp4", r"\\nas\pen 3.mp4"), root=root)
    assert [example.id[:-5] for example in data] == ["day2/cam.mp4", "day1/cam.mp4", "deep/er/Pen 3.MP4"]
    with pytest.raises(rw.ReelwrightError, match=r"line 2: .*may be day1/cam.mp4 or day2/cam.mp4"):
        opened(export("/lab/cam.mp4"), root=root)
    with pytest.raises(rw.ReelwrightError, match="both lead to the one file"):
        opened(export("/lab/day1/Pen 3.mp4", "/lab/day2/Pen 3.mp4"), root=root)


def test_the_options_of_a_plain_list_apply(opened):
    data = opened(tabular(",Dig,,START,0", ",dig,,STOP,4", ",dig,,START,8", ",dig,,STOP,10"), background="rest")
    assert [example.id for example in data] == ["a.mp4#0-4s", "a.mp4#4-8s", "a.mp4#8-10s"]
    assert [label.lower() for label in data.classes] == ["dig", "rest"]
    assert opened(tabular(",dig/eat,,POINT,1"), label_separator="/").classes == ("dig", "eat")


def test_an_eaf_gives_its_tiers_in_the_videos_own_time(opened):
    tiers = {
        "phase": [
            annotation("REF_ANNOTATION", "down", annotation_id="r2", annotation_ref="a1", previous_annotation="r1"),
            annotation("REF_ANNOTATION", "up", annotation_id="r1", annotation_ref="a1"),
        ],
        "hand": [annotation("REF_ANNOTATION", "left", annotation_id="r3", annotation_ref="a2")],
        "part": [aligned("p1", 5000, "free", "rise"), aligned("p2", "free", 7250, "fall")],
        "smile": [aligned("s1", 3400, 5000, "")],
    } | GESTURES
    assert sorted(clips(opened(eaf(tiers, origin=1000), "talk.eaf"))) == [
        ("a.mp4#2.2-3.3s", "up"),
        ("a.mp4#2.2-4.4s", "nod"),
        ("a.mp4#3.3-4.4s", "down"),
        ("a.mp4#4.4-6s", "smile"),
        ("a.mp4#6-7.125s", "rise"),
        ("a.mp4#6-8.25s", "left", "shrug"),
        ("a.mp4#7.125-8.25s", "fall"),
    ]
    assert clips(opened(eaf(tiers), "talk.eaf", columns="label=Gesture")) == NOD_AND_SHRUG


MEDIA_LINE = (
    '"#file:///C:/My%20Talks/a.mp4 -- offset: 0, duration: 00:00:10.000 / 10.000 / 10000, ms per sample: 100.0"'
)
ELAN_TEXTS = {
    "every spelling": lines(
        MEDIA_LINE,
        "gesture\t\t00:00:01.200\t1.2\t1200\t00:00:03.400\t3.4\t3400\t00:00:02.200\t2.2\t2200\tnod",
        "gesture\t\t00:00:05.000\t5.0\t5000\t00:00:07.250\t7.25\t7250\t00:00:02.250\t2.25\t2250\tshrug",
    ),
    "milliseconds": lines("g\t01\t1200\t3400\tnod\ttalk.eaf", "g\t01\t5000\t7250\tshrug\ttalk.eaf"),
    "milliseconds as pandas saves them": lines("g\t1200.0\t3400.0\tnod\ta.eaf", "g\t5000.0\t7250.0\tshrug\ta.eaf"),
    "thousands marks": lines(
        MEDIA_LINE, "g\t00:00:01.200\t1,200\t00:00:03.400\t3,400\tnod", "g\t0:05.0\t5,000\t0:07.3\t7,250\tshrug"
    ),
    "a line for the eaf": lines('"#talk.eaf"', "g\t1.2\t3.4\tnod", "g\t5.0\t7.25\tshrug"),
    "only empty annotations": lines(MEDIA_LINE, "nod\t\t1.2\t3.4\t", "shrug\t\t5.0\t7.25\t"),
    "a column for each tier": lines(
        "Begin Time - hh:mm:ss.ms\tEnd Time - hh:mm:ss.ms\thead\tarms\tFile\tFile Path",
        "00:00:01.200\t00:00:03.400\tnod\t\ttalk.eaf\tC:\\My Talks\\talk.eaf",
        "00:00:05.000\t00:00:07.250\t\tshrug\ttalk.eaf\tC:\\My Talks\\talk.eaf",
    ),
    "a duration": lines(MEDIA_LINE, "Begin Time - msec\tDuration - msec\tg", "1200\t2200\tnod", "5000\t2250\tshrug"),
    "French": lines(
        "Temps de départ - ss.msec\ttemps de fin - ss.msec\tg\tFichier", "1.2\t3.4\tnod\ta.eaf", "5\t7.25\tshrug\ta.eaf"
    ),
}


@pytest.mark.parametrize("form", ELAN_TEXTS)
def test_each_form_of_elans_text_gives_the_same_clips(opened, tmp_path, form):
    (tmp_path / "talk.eaf").write_text(eaf(GESTURES))
    assert clips(opened(ELAN_TEXTS[form], "export.txt")) == NOD_AND_SHRUG


def test_elans_text_is_matched_to_its_videos(opened):
    assert clips(opened(lines("g\t\t1.2\t3.4\t7", "g\t\t5.0\t7.25\t8"), "b.txt")) == [
        ("b.mp4#1.2-3.4s", "7"),
        ("b.mp4#5-7.25s", "8"),
    ]
    two = lines(MEDIA_LINE, "g\t1.2\t3.4\tnod", "", MEDIA_LINE.replace("a.mp4", "b.mp4"), "g\t1.0\t2.0\tnod")
    assert clips(opened(two, "export.txt")) == [("a.mp4#1.2-3.4s", "nod"), ("b.mp4#1-2s", "nod")]
    timecodes = lines("Begin Time - PAL\tEnd Time - PAL\tg", "00:00:01:05\t00:00:03:10\tnod")
    assert clips(opened(timecodes, "a.txt")) == NOD_AND_SHRUG[:1]


def timeline(label, start, end):
    return {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}


def task(video, *annotations, **data):
    return {"id": 1, "data": {"video": video, **data}, "annotations": list(annotations)}


def done(*values, control="videoLabels", **about):
    return {"result": [{"from_name": control, "value": value} for value in values], **about}


def flat(video, **controls):
    return {"video": video, "id": 1, "annotator": 1, "annotation_id": 4, **controls, "lead_time": 3.5}


UPLOAD = "/data/upload/3/0a1b2c3d-a.mp4"
RANGES = [timeline("nod", 1, 10), timeline("shrug", 31, 31)]
LABEL_STUDIO_CSV = as_csv([flat(UPLOAD, tags="").keys(), flat(UPLOAD, tags=json.dumps(RANGES)).values()])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (
            [
                task(
                    UPLOAD,
                    done(*RANGES, {"choices": ["indoors"]}, updated_at="2024-02"),
                    done(timeline("older", 1, 5), updated_at="2024-01"),
                    done(timeline("cancelled", 1, 5), was_cancelled=True, updated_at="2024-03"),
                ),
                task("/data/upload/3/0a1b2c3d-b.mp4"),
            ],
            "export.json",
        ),
        ([flat("/data/local-files/?d=my%20videos/a.mp4", tags=RANGES, source="phone")], "export.json"),
        (LABEL_STUDIO_CSV, "export.csv"),
        (lines("// one task a line", json.dumps(task(UPLOAD, done(*RANGES))), json.dumps(task("b.mp4"))), "x.jsonl"),
    ],
    ids=["JSON", "JSON-MIN", "CSV", "JSON Lines"],
)
def test_label_studio_counts_frames_from_one_and_includes_the_end(opened, content, name):
    data = opened(content, name)
    assert [(e.id[:5], e.labels, numbers_of(e.video)) for e in data] == [
        ("a.mp4", ("nod",), list(range(10))),
        ("a.mp4", ("shrug",), [30]),
    ]


def test_label_studio_counts_at_the_projects_rate_where_that_is_known(opened):
    assert clips(opened([task(UPLOAD, done(timeline("nod", 25, 48)), fps=24)], "x.json")) == [("a.mp4#1-2s", "nod")]
    data = opened([task(UPLOAD, done(timeline("nod", 25, 48)))], "x.json", source_fps=24)
    assert numbers_of(data[0].video) == list(range(10, 20))


def test_the_length_that_a_box_states_gives_label_studios_rate(opened):
    box = {"labels": ["car"], "sequence": [], "framesCount": 241, "duration": 10.02}
    tasks = [task("a.mp4", done(timeline("nod", 25, 48))), task("b.mp4", done(box))]
    assert clips(opened(tasks, "x.json")) == [("a.mp4#1-2s", "nod")]


def test_a_range_past_the_last_frame_shows_that_label_studio_counted_at_another_rate(opened):
    tasks = [task("a.mp4", done(timeline("nod", 25, 48), timeline("shrug", 73, 120)))]
    with pytest.raises(rw.ReelwrightError, match=r"ends at frame 120, and its video has 100.*--source-fps 24"):
        opened(tasks, "x.json")
    assert clips(opened(tasks, "x.json", source_fps=24)) == [("a.mp4#1-2s", "nod"), ("a.mp4#3-5s", "shrug")]


def test_a_signed_url_is_found_by_name_and_its_secret_is_never_shown(opened, capsys):
    tasks = [
        task(f"https://bob:SECRET@example.invalid/x/{name}.mp4?Signature=SECRET", done(*RANGES[:1])) for name in "ac"
    ]
    assert opened(tasks, "x.json").column("id") == ["a.mp4#0-10f", "c.mp4#0-10f"]
    said = capsys.readouterr().err
    assert "1 of its 2 videos cannot be found" in said
    assert "SECRET" not in said


def test_label_studios_choices_label_whole_videos(opened, tmp_path):
    touch(tmp_path, "my clip (2).mp4")
    upload = "/data/upload/3/0a1b2c3d-my_clip_2.mp4"
    expected = [("my clip (2).mp4", "cat", "dog")]
    assert clips(opened([task(upload, done({"choices": ["cat", "dog"]}))], "x.json")) == expected
    assert clips(opened([flat(upload, animal={"choices": ["cat", "dog"]})], "x.json")) == expected
    assert clips(opened([flat(UPLOAD, animal="cat")], "x.json")) == [("a.mp4", "cat")]
    assert clips(opened([flat(UPLOAD, animal="cat", by="x")], "x.json", columns="label=animal")) == [("a.mp4", "cat")]


VIA_ENTRIES = [([1.2, 3.4], [], {"1": "0"}), ([5, 7.25], [], {"1": "1"}), ([2], [2, 1, 1, 5, 5], {"2": "box"})]
VIA_ENTRIES += [([], [], {"2": "hall"})]
VIA_CSV = lines("# Exported using VGG Image Annotator", f"# ATTRIBUTE = {json.dumps(VIA_ATTRIBUTES)}", VIA_HEADER)
VIA_CSV = VIA_CSV.replace('": ', '":').replace(', "', ',"')
VIA_CSV += as_csv([n, '["a.mp4"]', 0, *map(json.dumps, entry)] for n, entry in enumerate(VIA_ENTRIES))


def test_via_gives_its_options_by_name(opened):
    project = {
        "attribute": VIA_ATTRIBUTES,
        "file": {"7": {"fname": "a.mp4", "src": ""}},
        "view": {"1": {"fid_list": [7]}},
        "metadata": {f"1_{n}": {"vid": "1", "z": z, "xy": xy, "av": av} for n, (z, xy, av) in enumerate(VIA_ENTRIES)},
    }
    assert clips(opened(VIA_CSV)) == clips(opened(project, "project.json")) == NOD_AND_SHRUG
    assert clips(opened(VIA_CSV, columns="label=Place")) == [("a.mp4", "hall")]


def test_activitynet_ids_find_their_downloads_and_keep_their_subsets(opened, tmp_path):
    touch(tmp_path, "clips/v_x-1.mkv")
    database = {
        "x-1": {"subset": "validation", "annotations": [{"segment": [1.5, 2], "label": "Long jump"}]},
        "a": {"subset": "Training", "annotations": [{"segment": ["1", "2"], "label": "Diving"}]},
        "b": {"subset": "testing", "annotations": []},
    }
    data = opened({"version": "1.3", "taxonomy": [], "database": database}, "x.json")
    assert clips(data) == [("clips/v_x-1.mkv#1.5-2s", "Long jump"), ("a.mp4#1-2s", "Diving")]
    assert data.column("split") == ["val", "train"]


def test_charades_has_groups_and_can_skip_its_reversed_times(opened):
    export = lines("id,subject,actions", "a,P1,c001 0.0 3.6;c002 5.0 2.0", "b,P2,c003 1 2", "c,P2,")
    with pytest.raises(rw.ReelwrightError, match="line 2: runs from 5 to 2"):
        opened(export)
    data = opened(export, skip_bad=True)
    assert (clips(data), data.column("group")) == ([("a.mp4#0-3.6s", "c001"), ("b.mp4#1-2s", "c003")], ["P1", "P2"])


TABLES = {
    "BORIS": tabular(",nod,,START,1.2", ",nod,,STOP,3.4", ",shrug,,START,5", ",shrug,,STOP,7.25"),
    "ELAN": as_csv(csv.reader(ELAN_TEXTS["every spelling"].splitlines(), delimiter="\t")),
    "ELAN's columns": ELAN_TEXTS["French"].replace("\t", ","),
    "VIA": VIA_CSV,
    "Label Studio": LABEL_STUDIO_CSV,
    "Charades": lines("id,actions", "a,nod 1.2 3.4;shrug 5.0 7.25"),
}


@pytest.mark.parametrize("tool", TABLES)
def test_a_table_reads_alike_after_a_spreadsheet_saved_it(opened, tmp_path, tool):
    expected = clips(opened(TABLES[tool]))
    assert [label for _, label in expected] == ["nod", "shrug"]
    rows = [["Study 4"], [], *csv.reader(TABLES[tool].splitlines()), []]
    padded = [row + [""] * (20 - len(row)) for row in rows]
    commas = [[cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell for cell in row] for row in padded]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "saved.xlsx")
    (tmp_path / "saved.csv").write_text(as_csv(commas, ";"), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "saved.txt").write_text(as_csv(padded, "\t"), encoding="utf-16", newline="\r\n")
    for name in ("saved.xlsx", "saved.csv", "saved.txt"):
        assert clips(rw.open_dataset(tmp_path / name)) == expected, name


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (tabular(",dig,,START,soon"), "x.csv", "x.csv, line 2: 'soon' is not a time"),
        (tabular(",dig,,BEGIN,1"), "x.csv", "line 2: the status is 'BEGIN'"),
        (tabular(',"dig,,START,1', ",dig,,STOP,2"), "x.csv", "line 2: a quote is never closed"),
        (lines("Observation id,Media file,Behavior", "o,a.mp4,dig"), "x.csv", "line 1: has no column 'Time'"),
        (lines("Observation id,o", "Player #1,a.mp4", "Observation date,2020"), "x.csv", "ends before its header"),
        (lines(AGGREGATED), "x.csv", "with no label"),
        (eaf(GESTURES)[:-30], "x.eaf", "line 6: is not valid XML"),
        (eaf({"g": [aligned("a1", 1200, "free", "nod")]}), "x.eaf", "annotation a1 of the tier 'g': has no time"),
        (lines("g\t\t1.2\t3.4\t2.2\tnod"), "x.txt", "line 1: this ELAN export names no video"),
        (ELAN_TEXTS["a duration"].replace("offset: 0", "offset: 900"), "x.txt", "line 3: .* include that offset"),
        (lines(MEDIA_LINE, "g\t00:00:01:05\t00:00:02:00\tnod"), "x.txt", "line 2: .* PAL or NTSC"),
        (LABEL_STUDIO_CSV.replace('}]"', '"'), "x.csv", "line 2: the cell .* is not JSON"),
        ([flat(UPLOAD, animal="cat", by="x")], "x.json", "any of animal, by may hold the labels"),
        ([task(UPLOAD, done({"labels": ["car"], "sequence": []}))], "x.json", "Boxes and other shapes are not read"),
        ([task(UPLOAD, done({"timelinelabels": ["a"], "ranges": [{}]}))], "x.json", "entry 1: .*'start' is missing"),
        (VIA_CSV.replace("[5, 7.25]", "[5, 7"), "x.csv", "line 5: column 4"),
        (VIA_CSV.replace('{"0":"nod","1":"shrug"}', '["nod"]'), "x.csv", "line 4: is not as the tool writes it"),
        (VIA_CSV.replace("ATTRIBUTE = ", "ATTRIBUTE = [1]\n# "), "x.csv", "line 2: is not as the tool writes it"),
        (
            lines("Observation id,Source,Behavior,Behavior type,Time", "o,player #1:x.mp4;y.mp4,nod,START,1"),
            "x.csv",
            "line 2: the START of 'nod' at 1 s has no STOP",
        ),
        ({"a": {"annotations": [{"label": "x"}]}}, "x.json", "entry 'a': .* is no annotation"),
        (lines("id,actions", "a,c001 1.0 2.0;c002 3.0"), "x.csv", "line 2: 'c002 3.0' is no action"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_an_export_that_cannot_be_read_is_refused_with_the_cause(opened, content, name, message):
    with pytest.raises(rw.ReelwrightError, match=message):
        opened(content, name)


@pytest.mark.parametrize(
    "content",
    [
        "a.mp4\t1.2\t3.4\tnod\n",
        "nod,1.2,3.4,a.mp4\n",
        "video,Behavior,Start (s),Stop (s)\na.mp4,nod,1.2,3.4\n",
        '[{"video": "a.mp4", "label": "nod", "start": 1.2, "end": 3.4}]',
    ],
)
def test_a_plain_list_is_not_taken_for_an_export(opened, capsys, content):
    assert clips(opened(content, "a.txt")) == NOD_AND_SHRUG[:1]
    assert not any(tool in capsys.readouterr().err for tool in ["ELAN", "BORIS"])
